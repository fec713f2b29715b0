"""What the subcommands share."""

import argparse
from collections.abc import Iterable
from typing import Any

from ..readers import ReaderHolder
from ..readers.decorators.collate import batch_length
from ..readers.engine import Epoch
from ..readers.errors import require, require_choice
from ..registry import load_config
from ..registry.config.keys import SECTIONS


def add_config_arguments(parser: argparse.ArgumentParser, mode: bool = True, required: bool = True) -> None:
    parser.add_argument("-c", "--config", required=required, help="the YAML file")
    if mode:
        parser.add_argument("-m", "--mode", choices=list(SECTIONS), default="train", help="default: train")
    parser.add_argument(
        "-o", "--opt", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="override keys of the config"
    )
    parser.add_argument(
        "--limit", action="append", default=[], metavar="NAME=N", help="raise max_bytes, max_depth or max_values"
    )


def config_from(options: argparse.Namespace) -> dict[str, Any]:
    limits = {}
    for name, _, number in (text.partition("=") for text in options.limit):
        require_choice("--limit", name, ("max_bytes", "max_depth", "max_values"))
        require(number.isdecimal(), f"--limit {name} needs a number, as in {name}=1000000.")
        limits[name] = int(number)
    return load_config(options.config, options.opt, **limits)


def with_progress(reader: ReaderHolder, description: str) -> Iterable[Any]:
    """One pass, with a progress bar where there is a terminal to show it."""
    from tqdm import tqdm

    # Its monitor thread would be running when the workers are forked.
    bar = type("Bar", (tqdm,), {"monitor_interval": 0})
    total = reader.reader.row_count(Epoch(reader.seed))
    unit = "batch" if reader.reader.batched else "sample"
    return bar(iter(reader), description, total, leave=False, unit=unit, disable=None)  # type: ignore[no-any-return]


def samples_in(reader: ReaderHolder, batch: Any) -> int:
    return batch_length(batch) if reader.reader.batched else 1
