"""Class names into numbers."""

import re
from collections.abc import Sequence

import numpy as np

from ...base import ReaderBase
from ...engine import Field, Role, Sample, Spec
from ...errors import DataError, require, suggest
from ...storage.textfile import as_text, quoting_advice
from ...transform import Transform


class EncodeClass(Transform):
    """Replaces a label with its position in `classes`, comparing them as text. Any other label is a bad sample.

    Args:
        classes: The names, in the order of their numbers.
        field: The field that holds the label.

    Example:
        - encode_class: {classes: [cat, dog]}
    """

    def __init__(self, source: ReaderBase, classes: Sequence[str | int], field: str = "label") -> None:
        self.numbers = {str(name): number for number, name in enumerate(classes)}
        hint = " YAML reads yes, no, on and off as booleans: put them in quotes." * (bool in map(type, classes))
        require(0 < len(classes) == len(self.numbers), f"classes must name each class once, not {classes}.{hint}")
        self.classes, self.field = classes, field
        self.set_traits(needs=(field,), roles={field: Role("class", classes=tuple(self.numbers))})

    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, self.field: Field(np.int64)}

    def apply(self, sample: Sample) -> Sample:
        label = sample[self.field]
        name = as_text(label) if isinstance(label, bytes) else str(label)
        if name not in self.numbers and re.fullmatch(r"-?\d+\.0+", name):  # pandas makes floats of a column with gaps.
            name = name.partition(".")[0]
        if name not in self.numbers:
            advice = quoting_advice(self.classes, name) or f" {suggest(name, self.numbers)}"
            raise DataError(f"the label {name!r} is no known class.{advice}", "unknown class")
        sample[self.field] = self.numbers[name]
        return sample
