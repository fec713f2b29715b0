"""Which of the steps the fused kernel can stand in for."""

import inspect
from functools import lru_cache
from typing import Any

import numpy as np

from ...engine import is_built_in
from ...errors import DataError
from ...kernels import jpeg, render
from ...transform import Transform
from .placements import Placements, Unplaceable

#: A subclass may define these, since they have no part in what becomes of a uint8 image.
_HARMLESS = frozenset(
    ("__init__", "output_spec", "output_size", "step_name", "fingerprint", "_from_other_dtype", "_levels_to_undo")
)
_TRIAL_SIDE = 1024


def is_unaltered(step: Any, method: str) -> bool:
    """Whether the step has this method from a built-in class, and nothing of that class has been overridden."""
    methods = _inherited_methods(type(step), method)  # type: ignore[arg-type]
    return methods is not None and methods.isdisjoint(vars(step))


@lru_cache(maxsize=1024)
def _inherited_methods(cls: type, method: str) -> frozenset[str] | None:
    owner = next((base for base in cls.__mro__ if method in vars(base)), object)
    if not is_built_in(owner):
        return None
    methods = frozenset(name for name, _ in inspect.getmembers(owner, inspect.isfunction)) - _HARMLESS
    return methods if all(getattr(cls, name) is getattr(owner, name) for name in methods) else None


def geometric_steps(source: Any, field: str) -> list[Any]:
    """The steps that end in `source` and can describe their work, in the chain's order."""
    steps: list[Any] = []
    while is_unaltered(source, "place") and source.places_field(field):
        steps.insert(0, source)
        source = source.source
    return steps


def placeable_count(steps: list[Any]) -> int:
    """How many of the last steps go together: not two resizes, for one. A trial on one image tells."""
    for first in range(len(steps)):
        places = Placements(1, _TRIAL_SIDE, _TRIAL_SIDE, render.resizes())
        try:
            for step in steps[first:]:
                step.place(places, np.zeros((1, step.traits.draws)))
        except Unplaceable:
            continue
        except DataError:  # It is about that image.
            pass
        return len(steps) - first
    return 0


def is_plain_decoder(step: Any, field: str) -> bool:
    """Whether the step does nothing to a JPEG but decode it, as the kernel would."""
    plain = is_unaltered(step, "_decode") and type(step).load_rows is Transform.load_rows and step.field == field
    return plain and jpeg.decodes()
