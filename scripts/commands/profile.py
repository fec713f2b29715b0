"""Show where a reader's time goes, and name the bottleneck."""

import argparse
import logging
import time

from ...readers import Profiler, ReaderHolder
from ...readers.errors import log, require
from ...readers.kernels import path_in_use
from ...registry import reader_main
from ..common import add_config_arguments, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--seconds", type=float, default=5.0, help="read this long, over several epochs (default: 5)")
    parser.add_argument("-n", "--batches", type=int, help="read this many batches instead")
    parser.add_argument("--step-ms", type=float, default=0.0, help="pause after each batch, as a training step would")
    parser.add_argument("--json", metavar="FILE", help="also write the results as JSON")
    parser.add_argument("--trace", metavar="FILE", help="also write a trace for Perfetto")


def run(options: argparse.Namespace) -> None:
    require(options.batches is None or options.batches > 1, "--batches must be 2 or more.")
    require(options.seconds > 0 and options.step_ms >= 0, "--seconds must be above 0, and --step-ms at least 0.")
    with reader_main(config_from(options), options.mode) as reader, Profiler(reader) as profile:
        try:
            _read(reader, options)
        finally:
            log.removeFilter(_is_no_epoch_total)
    print(f"Through {path_in_use()}.\n")
    print(profile)
    if options.json:
        profile.write_json(options.json)
    if options.trace:
        profile.write_trace(options.trace)


def _read(reader: ReaderHolder, options: argparse.Namespace) -> None:
    count, deadline = 0, None
    while count < options.batches if options.batches else deadline is None or time.monotonic() < deadline:
        if reader.read_next() is None:
            require(count, "The reader has no samples, so there is nothing to profile.")
            log.addFilter(_is_no_epoch_total)  # Small data has hundreds of epochs, each with the same bad samples.
            reader.reinit()
            continue
        count += 1
        deadline = deadline or time.monotonic() + options.seconds
        if options.step_ms:
            time.sleep(options.step_ms / 1000)


def _is_no_epoch_total(record: logging.LogRecord) -> bool:
    return not record.getMessage().startswith("Epoch ")
