"""A user's function on each sample."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..base import ReaderBase
from ..engine.chunk import Sample
from ..engine.seeding import takes
from ..engine.spec import Spec, parse_spec
from ..errors import ConfigError, DataError, require
from ..transform import Transform
from .columns import field_names


class FunctionStep(Transform):
    """What `Map` and `Filter` share."""

    _step_path_options = ("options",)
    _step_calls_users_code = True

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
        self.random = random or self.takes_rng
        self.needs = () if input_columns is None else field_names("input_columns", input_columns)

    @property
    def step_name(self) -> str:
        return f"{super().step_name}({getattr(self.function, '__name__', type(self.function).__name__)})"

    @cached_property
    def takes_rng(self) -> bool:
        return takes(self.function, "rng")

    def call(self, sample: Sample, rng: dict[str, Any]) -> Any:
        for name in self.needs or sample:
            if name not in sample:
                raise DataError(f"the sample lacks the field '{name}', which {self.step_name} needs.", "missing field")
            # Users' functions do write in place, so they get their own copy of a view of a cache or a file.
            if type(value := sample[name]) is np.ndarray and not value.flags.writeable:
                sample[name] = value.copy()
        if self.needs:
            return self.function(*(sample[name] for name in self.needs), **self.options, **rng)
        return self.function(sample, **self.options, **rng)


class Map(FunctionStep):
    """Replaces each sample with `function(sample, **options)`, which is a dict.

    With `input_columns` the function gets those fields' values instead, and its result, a tuple if there are
    several, takes their place under the names in `output_columns` (by default the same names).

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
        input_columns: Sequence[str] | None = None,
        output_columns: Sequence[str] | None = None,
    ) -> None:
        super().__init__(source, function, options, random, input_columns)
        require(self.needs or output_columns is None, "output_columns needs input_columns: name the function's inputs.")
        self.outputs = self.needs if output_columns is None else field_names("output_columns", output_columns)
        self.corrections = parse_spec(spec or {})

    def apply(self, sample: Sample, **rng: Any) -> Any:
        result = self.call(sample, rng)
        if not self.needs:
            return result
        made = dict(zip(self.outputs, self._values(result), strict=True))
        if self.outputs == self.needs:
            return {**sample, **made}
        changed: Sample = {}
        for name, value in sample.items():
            if name in self.needs:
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

    def output_spec(self, spec: Spec) -> Spec:
        return {**super().output_spec(spec), **self.corrections}


class Filter(FunctionStep):
    """Keeps the samples for which `function(sample, **options)` is true, so the length becomes unknown.

    `input_columns`, `rng` and `random` work as in `map`.
    """

    drops = True

    def apply(self, sample: Sample, **rng: Any) -> Sample | None:
        verdict = self.call(dict(sample), rng)
        if isinstance(verdict, Mapping) or (isinstance(verdict, np.ndarray) and verdict.size != 1):
            raise ConfigError(f"{self.step_name} must return one truth value, not {verdict!r:.60}.")
        return sample if verdict else None

    def output_spec(self, spec: Spec) -> Spec:
        return spec
