"""Steps that change one sample at a time."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from .base import DecoratedReader
from .engine import Array, Chunk, Epoch, Field, Job, Sample, Spec, probed_spec, roles_of, stands_in_for, uniforms
from .engine.chain import draw_salt
from .engine.spec import require_fields, with_roles
from .errors import ConfigError


class Transform(DecoratedReader):
    """Subclasses define `apply(sample)`, which returns the changed sample. It runs in the workers.

    For chance, `apply` may take `rng`, a NumPy generator, or `draws`, a list of `traits.draws` numbers in [0, 1)
    that are drawn for a whole chunk at once. With neither, `random` and `np.random` are seeded for each sample
    unless `random` is False. It may also take `epoch`.
    `apply` must not write into the arrays that it is given. A `spec` in the class gives
    the types or roles of the fields that the step makes.
    """

    deferred = True

    def apply(self, *args: Any, **kwargs: Any) -> Sample | None:
        raise ConfigError(f"{type(self).__name__} needs a method apply(self, sample).")

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk | None:
        """An optional fast path that equals `apply` on each row. It declines with None, and may raise on bad data."""
        return None

    def output_spec(self, spec: Spec) -> Spec:
        """The spec after this step. Unless a subclass states it, it is inferred from the first few samples."""
        before, after = probed_spec(self.source), probed_spec(self)
        if self.traits.rows == "drops" and not after:
            return spec
        return {name: _inherit(field, before.get(name), spec.get(name)) for name, field in after.items()}

    @cached_property
    def spec(self) -> Spec:
        spec = self.source.spec
        require_fields(self.traits.needs, spec, self.step_name)
        return with_roles({**self.output_spec(spec), **self.traits.declared}, roles_of(self))

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        chunk, traits = job.load(self.source, tickets), self.traits
        if not len(chunk):
            return chunk
        require_fields(traits.needs, chunk.columns, self.step_name)
        draws = draws_for(self, chunk, job.epoch)
        if stands_in_for(self, "apply_chunk", "apply"):
            done = job.try_fast_path(self, lambda: self.apply_chunk(chunk, draws, job))
            if done is not None:
                return done
        return apply_to_rows(self, chunk, job, draws.tolist() if traits.draws else None)


def draws_for(step: Transform, chunk: Chunk, epoch: Epoch) -> Array:
    return uniforms(chunk.keys, draw_salt(step, epoch), step.traits.draws) if step.traits.draws else chunk.keys[:0]


def apply_to_rows(step: Transform, chunk: Chunk, job: Job, extras: Sequence[Any] | None) -> Chunk:
    """`apply` on each row, with that row's entry of `extras` as its second argument."""
    drops = step.traits.rows == "drops"

    apply: Any = partial(step.apply, epoch=job.epoch.number) if step.traits.takes_epoch else step.apply

    def work(row: int, **rng: Any) -> Sample | None:
        sample = chunk.sample(row)
        result = apply(sample, **rng) if extras is None else apply(sample, extras[row], **rng)
        if isinstance(result, dict) or (result is None and drops):
            return result
        if hasattr(result, "keys"):
            return dict(result)
        hint = "Is a `return` missing? To drop samples, use `filter`." if result is None else ""
        raise ConfigError(f"{step.step_name} must return a dict of fields, not {type(result).__name__}. {hint}".strip())

    if step.traits.draws:
        kept, samples = job.each(step, chunk, work)
    else:
        kept, samples = job.each_seeded(step, chunk, work, step.traits.chance == "rng")
    if drops:
        kept = kept.take([row for row, sample in enumerate(samples) if sample is not None])
    return kept.with_samples([sample for sample in samples if sample is not None])


def _inherit(seen: Field, seen_before: Field | None, before: Field | None) -> Field:
    """A few samples cannot show that a dimension is free; the source's spec can, if the shapes came through."""
    if before is None or seen_before is None or seen.shape != seen_before.shape or seen.numeric != before.numeric:
        return seen
    return Field(seen.dtype, before.shape, before.lod_level)
