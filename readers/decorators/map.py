"""A user's function on each sample."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..base import ReaderBase
from ..engine import Sample, Spec, Traits, takes
from ..engine.copies import writable
from ..engine.spec import parse_spec
from ..errors import ConfigError, DataError, require
from ..transform import Transform
from .columns import field_names


class FunctionStep(Transform):
    """What `Map` and `Filter` share."""

    traits = Traits(users_code=True, paths=("options",))

    def __init__(
        self,
        source: ReaderBase,
        function: Callable[..., Any],
        options: Mapping[str, Any] | None = None,
        random: bool = True,
        input_columns: Sequence[str] | None = None,
    ) -> None:
        require(callable(function), f"function must be callable, not {function!r}. Names work in configs only.")
        self.function, self.options = function, dict(options or {})
        needs = () if input_columns is None else field_names("input_columns", input_columns)
        takes_epoch = takes(function, "epoch", after=len(needs) or 1) and "epoch" not in self.options
        self.set_traits(
            chance="rng" if takes(function, "rng") else "globals" if random else "none",
            needs=needs,
            takes_epoch=takes_epoch,
            reads="plan" if takes_epoch else "sample",
        )

    @property
    def step_name(self) -> str:
        return f"{super().step_name}({getattr(self.function, '__name__', type(self.function).__name__)})"

    def call(self, sample: Sample, rng: dict[str, Any]) -> Any:
        for name in self.traits.needs:
            if name not in sample:
                raise DataError(f"the sample lacks the field '{name}', which {self.step_name} needs.", "missing field")
        if self.traits.needs:
            return self.function(
                *writable({name: sample[name] for name in self.traits.needs}).values(), **self.options, **rng
            )
        return self.function(writable(sample), **self.options, **rng)


class Map(FunctionStep):
    """Replaces each sample with what your function returns for it, a dict. After `batch`, it gets whole batches.

    A function that takes `epoch` gets the epoch's number, and one that takes `rng` a NumPy generator for the sample.
    Otherwise `random` and `np.random` are seeded for the sample.

    Args:
        function: A function of the sample. In a config, `"module,name"`.
        options: Further keyword arguments for it.
        random: False promises that it draws no random numbers, which saves seeding them.
        spec: Types and roles of the fields that it makes. By default the types are inferred from the first samples.
        input_columns: Pass it the values of these fields in place of the sample. Its result, a tuple if there are
            several, takes their place.
        output_columns: Names for that result. By default, those in `input_columns`.

    Example:
        - map: {function: "mine,smudge", options: {amount: 0.2}, input_columns: [image]}
    """

    traits = Traits(unsaved=("spec",))

    def __init__(
        self,
        source: ReaderBase,
        function: Callable[..., Any],
        options: Mapping[str, Any] | None = None,
        random: bool = True,
        spec: Mapping[str, Any] | None = None,
        input_columns: Sequence[str] | None = None,
        output_columns: Sequence[str] | None = None,
    ) -> None:
        super().__init__(source, function, options, random, input_columns)
        require(
            self.traits.needs or output_columns is None,
            "output_columns needs input_columns: name the function's inputs.",
        )
        self.outputs = self.traits.needs if output_columns is None else field_names("output_columns", output_columns)
        declared, roles = parse_spec(spec or {})
        self.set_traits(declared=declared, roles=roles)

    def apply(self, sample: Sample, **rng: Any) -> Any:
        if not self.traits.needs:
            return self.function(writable(sample), **self.options, **rng)
        result = self.call(sample, rng)
        made = dict(zip(self.outputs, self._values(result), strict=True))
        if self.outputs == self.traits.needs:
            return {**sample, **made}
        changed: Sample = {}
        for name, value in sample.items():
            if name in self.traits.needs:
                changed.update(made)
            elif name not in made:
                changed[name] = value
        return changed

    def _values(self, result: Any) -> Sequence[Any]:
        if result is None:
            raise ConfigError(f"{self.step_name} returned None for {list(self.outputs)}. Is a `return` missing?")
        several = isinstance(result, tuple) or (isinstance(result, list) and len(self.outputs) > 1)
        values = result if several else (result,)
        if len(values) != len(self.outputs):
            raise ConfigError(
                f"{self.step_name} returned {len(values)} value(s) for the fields {list(self.outputs)}. "
                "Give output_columns one name for each."
            )
        return values  # type: ignore[no-any-return]


class Filter(FunctionStep):
    """Keeps the samples for which your function is true. Batches stay full, and the length becomes unknown.

    Args:
        function: A function of the sample, which may take `rng` and `epoch` as in `map`. In a config, `"module,name"`.
        options: Further keyword arguments for it.
        random: False promises that it draws no random numbers, which saves seeding them.
        input_columns: Pass it the values of these fields in place of the sample.

    Example:
        - filter: {function: "mine,is_legible", input_columns: [label]}
    """

    traits = Traits(rows="drops")

    def apply(self, sample: Sample, **rng: Any) -> Sample | None:
        verdict = self.call(sample, rng)
        if isinstance(verdict, Mapping) or (isinstance(verdict, np.ndarray) and verdict.size != 1):
            raise ConfigError(f"{self.step_name} must return one truth value, not {verdict!r:.60}.")
        return sample if verdict else None

    def output_spec(self, spec: Spec) -> Spec:
        return spec
