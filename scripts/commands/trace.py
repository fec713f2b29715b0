"""Show where one batch's samples came from, and what each step made of one of them."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ...readers.engine import Chunk, Epoch, Outcome, Run, Sample, Step, TaskRunner, by_uid, describe, detached
from ...readers.errors import require, without_secrets
from ...readers.finding import origins_of, row_at
from ...registry import reader_main
from ..common import add_config_arguments, config_from
from .preview.readable import summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--step", type=int, required=True, help="the batch's number in its epoch, from 0")
    parser.add_argument("--epoch", type=int, default=0, help="default: 0")
    parser.add_argument("--sample", type=int, help="its number in the batch; default: the first that is not finite")


def run(options: argparse.Namespace) -> None:
    config = config_from(options)
    config["Global"] = {**(config.get("Global") or {}), "num_workers": 0}  # So that breakpoint() works.
    with reader_main(config, options.mode) as holder:
        holder.epoch = options.epoch
        reader, epoch = holder.reader, Epoch(holder.seed, options.epoch)
        row = row_at(reader, Run(epoch, probing=True), options.step)
        origins, batch = origins_of(reader, row.sources()), row.sample(0)
        flawed = _not_finite(batch, len(origins)) if reader.batched else []
        print(f"Step {options.step} of epoch {options.epoch} has {len(origins)} sample(s):")
        for number, origin in enumerate(origins):
            print(f"{number:6}  {origin}" + "  <- has NaN or infinity" * (number in flawed))
        chosen = min(flawed, default=0) if options.sample is None else options.sample
        require(0 <= chosen < len(origins), f"--sample must be from 0 to {len(origins) - 1}.")

        tracing = Tracing(int(np.frombuffer(row.sources(), np.int64)[chosen]))
        row_at(reader, Run(epoch, executor=tracing.executor, probing=True), options.step)
        print(f"\nSample {chosen}, {origins[chosen]}:")
        for uid, step in by_uid(reader).items():
            if uid in tracing.seen and (not step.upstream or step.traits.order == "kept") and not step.traits.neutral:
                _print_fields(f"after {step.step_name}", tracing.seen[uid])
        if reader.batched:
            _print_fields("the whole batch", batch)


def _not_finite(batch: Sample, count: int) -> list[int]:
    floats = [
        v for v in batch.values() if isinstance(v, np.ndarray) and v.dtype.kind == "f" and v.shape[:1] == (count,)
    ]
    return [row for row in range(count) if not all(np.isfinite(values[row]).all() for values in floats)]


def _print_fields(title: str, sample: Sample) -> None:
    print(f"  {title}")
    for name, value in sample.items():
        text = summary(value)
        if isinstance(value, np.ndarray) and value.size and value.dtype.kind in "biuf":
            finite = value[np.isfinite(value)]
            text = f"all {value.size:,} values are NaN or infinite"
            if finite.size:
                text = f"{finite.min():.4g} to {finite.max():.4g}"
                text += f", and {value.size - finite.size:,} NaN or infinite" * (finite.size < value.size)
        print(f"    {name}: {describe(value)}  {without_secrets(text)}")


@dataclass
class Tracing:
    """Keeps what each step makes of the sample with this origin."""

    origin: int
    seen: dict[int, Sample] = field(default_factory=dict)

    def executor(self, run: Run, reader: Step, start: int, rows: int) -> Iterator[Outcome]:
        runner = TaskRunner(by_uid(reader), watcher=self._loaded)
        for tickets in run.tickets(reader, start, rows):
            yield runner.perform(run.task(reader, tickets)._replace(row_by_row=True))

    def _loaded(self, step: Step, chunk: Chunk) -> None:
        for row in np.flatnonzero(chunk.origins == self.origin)[:1].tolist() if not step.batched else ():
            self.seen[step.facts.uid] = detached(chunk.sample(row))
