"""Steps that change one sample at a time."""

from functools import cached_property
from typing import Any

from .base import DecoratedReader
from .engine.chunk import Array, Chunk, Sample
from .engine.job import Job
from .engine.overrides import stands_in_for
from .engine.randomness import Epoch, uniforms
from .engine.seeding import takes
from .engine.spec import Field, Spec, infer_spec, missing_field
from .errors import ConfigError


class Transform(DecoratedReader):
    """Subclasses define `apply(sample)`, which returns the changed sample. It runs in the workers.

    For chance, `apply` may take `rng`, a NumPy generator, or `draws`, a list of `self.draws` numbers in [0, 1)
    that are drawn for a whole chunk at once. With neither, `random` and `np.random` are seeded for each sample
    unless `random` is False. `apply` must not write into the arrays that it is given.
    """

    random = True
    draws = 0
    #: Whether `apply` may return None, to drop the sample.
    drops = False
    #: The fields that the step reads, checked to give a clear error.
    needs: tuple[str, ...] = ()

    def apply(self, *args: Any, **kwargs: Any) -> Sample | None:
        raise ConfigError(f"{type(self).__name__} needs a method apply(self, sample).")

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk | None:
        """An optional fast path that equals `apply` on each row. It declines with None, and may raise on bad data."""
        return None

    def output_spec(self, spec: Spec) -> Spec:
        """The spec after this step. Unless a subclass states it, it is inferred from the first few samples."""
        before, after = infer_spec(self.source.probe()), self._probed_spec
        if self.drops and not after:
            return spec
        return {name: _inherit(field, before.get(name), spec.get(name)) for name, field in after.items()}

    @cached_property
    def spec(self) -> Spec:
        spec = self.source.spec
        self._check_needs(spec)
        return self.output_spec(spec)

    @property
    def lossy(self) -> bool:
        return self.drops or self.source.lossy

    @property
    def deferred(self) -> bool:
        return True

    def row_count(self, epoch: Epoch) -> int | None:
        return None if self.drops else super().row_count(epoch)

    def source_cursor(self, cursor: int) -> int:
        return cursor

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        chunk = job.load(self.source, tickets)
        if not len(chunk):
            return chunk
        self._check_needs(chunk.columns)
        draws = uniforms(chunk.keys, self.salt, self.draws) if self.draws else chunk.keys[:0]
        if stands_in_for(self, "apply_chunk", "apply"):
            done = job.try_fast_path(self, lambda: self.apply_chunk(chunk, draws, job))
            if done is not None:
                return done
        if self.draws:
            rows = draws.tolist()
            kept, samples = job.each(self, chunk, lambda row: self._checked(self.apply(chunk.sample(row), rows[row])))
        else:
            kept, samples = job.each_seeded(
                self, chunk, lambda row, **rng: self._checked(self.apply(chunk.sample(row), **rng)), self.takes_rng
            )
        if self.drops:
            kept = kept.take([row for row, sample in enumerate(samples) if sample is not None])
        return kept.with_samples([sample for sample in samples if sample is not None])

    @cached_property
    def takes_rng(self) -> bool:
        return takes(self.apply, "rng")

    def _check_needs(self, fields: dict[str, Any]) -> None:
        for name in self.needs:
            if name not in fields:
                raise missing_field(name, fields, self.step_name)

    def _checked(self, result: Any) -> Sample | None:
        if isinstance(result, dict) or (result is None and self.drops):
            return result
        if hasattr(result, "keys"):
            return dict(result)
        hint = "Is a `return` missing? To drop samples, use `filter`." if result is None else ""
        raise ConfigError(f"{self.step_name} must return a dict of fields, not {type(result).__name__}. {hint}".strip())


def _inherit(seen: Field, seen_before: Field | None, before: Field | None) -> Field:
    """A few samples cannot show that a dimension is free; the source's spec can, if the shapes came through."""
    if before is None or seen_before is None or seen.shape != seen_before.shape or seen.numeric != before.numeric:
        return seen
    return Field(seen.dtype, before.shape, before.lod_level)
