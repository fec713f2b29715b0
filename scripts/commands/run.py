"""Read one epoch, and print the chain, the spec, the counts and the speed."""

import argparse
import itertools
import time
from typing import Any

from ...readers.engine import walk
from ...readers.kernels import path_in_use
from ...registry import reader_main
from ..common import add_config_arguments, config_from, samples_in, with_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("-n", "--batches", type=int, help="stop after this many batches")


def run(options: argparse.Namespace) -> None:
    read_epoch(config_from(options), options.mode, options.batches)


def read_epoch(config: dict[str, Any], mode: str, most_batches: int | None = None) -> None:
    with reader_main(config, mode) as reader:
        print(f"{mode}: {' > '.join(step.step_name for step in walk(reader.reader))}")
        for name, field in reader.spec.items():
            print(f"  {name}: {field}")
        start = time.perf_counter()
        limit = None if most_batches is None else max(0, most_batches)
        sizes = [samples_in(reader, batch) for batch in itertools.islice(with_progress(reader, mode), limit)]
        seconds = time.perf_counter() - start
        batches = f" in {len(sizes):,} batches" if reader.reader.batched else ""
        bad = f", {sum(reader.bad_samples.values()):,} bad" if reader.bad_samples else ""
        print(f"  through {path_in_use()}")
        print(f"  {sum(sizes):,} samples{batches}{bad}, {seconds:.2f} s, {sum(sizes) / seconds:,.0f} samples/s")
