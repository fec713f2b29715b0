"""A user's function on each sample."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from ..base import ReaderBase
from ..chunk import Sample
from ..errors import require
from ..seeding import takes
from ..spec import Spec, parse_spec
from ..transform import Transform


class Map(Transform):
    """Replaces each sample with `function(sample, **options)`, which is a dict.

    A function that takes `rng` gets a NumPy generator for the sample. Otherwise `random` and `np.random` are
    seeded for it, unless `random` is false. The new spec is inferred from the first samples; `spec` corrects it.
    """

    neutral_options = ("spec",)

    def __init__(
        self,
        source: ReaderBase,
        function: Callable[..., Any],
        options: Mapping[str, Any] | None = None,
        random: bool = True,
        spec: Mapping[str, Any] | None = None,
    ) -> None:
        require(callable(function), f"function must be callable, not {function!r}. Names work in configs only.")
        self.function, self.options = function, dict(options or {})
        self.random = random or self.takes_rng
        self.corrections = parse_spec(spec or {})

    @property
    def step_name(self) -> str:
        return f"{super().step_name}({getattr(self.function, '__name__', type(self.function).__name__)})"

    @cached_property
    def takes_rng(self) -> bool:
        return takes(self.function, "rng")

    def apply(self, sample: Sample, **rng: Any) -> Any:
        return self.function(sample, **self.options, **rng)

    def output_spec(self, spec: Spec) -> Spec:
        return {**super().output_spec(spec), **self.corrections}
