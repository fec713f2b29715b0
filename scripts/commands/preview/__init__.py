"""Write an HTML page of the first samples, as the model will get them."""

import argparse
import itertools
from pathlib import Path

from ....readers import ReaderHolder
from ....readers.engine import walk
from ....readers.errors import require, require_count
from ....registry import reader_main
from ...common import add_config_arguments, config_from
from ...unbatch import samples_of
from .page import render_page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("-n", "--samples", type=int, default=24, help="how many to show; default: 24")
    parser.add_argument("--epoch", type=int, default=0, help="another order and other random draws; default: 0")
    parser.add_argument("--step", type=int, help="show this batch of the epoch, counted from 0")
    parser.add_argument("--out", type=Path, default=Path("preview.html"), help="default: preview.html")


def run(options: argparse.Namespace) -> None:
    require_count("--samples", options.samples)
    require(options.out.suffix in (".html", ".htm"), f"--out must end in .html, and {options.out} does not.")
    opened = reader_main(config_from(options), options.mode)
    opened.epoch = options.epoch
    # A plain holder, because PaddleOCR's would drop the fields' names.
    with ReaderHolder(opened.reader, opened.seed) as holder:
        holder.epoch, reader = options.epoch, holder.reader
        if options.step is None:
            rows = itertools.chain.from_iterable(samples_of(batch, reader) for batch in holder)
            samples = list(itertools.islice(rows, options.samples))
        else:
            samples = samples_of(holder.batch_at(options.step, options.epoch), reader)
            origins = holder.origins_at(options.step, options.epoch)
            samples = (
                [{**sample, "came from": origin} for sample, origin in zip(samples, origins, strict=True)]
                if len(origins) == len(samples)
                else samples
            )
    title = f"{Path(options.config).name}: {len(samples)} {options.mode} samples of epoch {options.epoch}"
    title += "" if options.step is None else f", step {options.step}"
    page = render_page(title, " > ".join(step.step_name for step in walk(reader)), samples, reader)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_text(page, encoding="utf-8", errors="backslashreplace")  # A file name may not be Unicode.
    print(f"Wrote {len(samples)} samples to {options.out.resolve().as_uri()}")
