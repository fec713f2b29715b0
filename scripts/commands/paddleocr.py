"""Run PaddleOCR's tools/train.py or tools/eval.py, unedited, with feedline as its data loader."""

import argparse
import runpy
import sys
from pathlib import Path

from ...readers.errors import require
from ...registry.paddleocr import build_dataloader
from ...registry.paddleocr.v2.foreign import import_ppocr
from ...registry.paddleocr.v2.loader import STOCK_NAME

RUNS_A_PROGRAM = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", help="such as tools/train.py")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")


def run(options: argparse.Namespace) -> None:
    script = Path(options.script).resolve()
    require(script.is_file(), f"{options.script}: no such script. Relative paths start at {Path.cwd()}.")
    # The script's own checkout comes before any other ppocr.
    checkout = [str(folder) for folder in script.parents if (folder / "ppocr" / "data").is_dir()][:1]
    sys.path[:0] = [str(script.parent), *checkout]
    sys.argv = [options.script, *options.arguments]
    data = import_ppocr("ppocr.data", f"To run {options.script},")
    vars(data).setdefault(STOCK_NAME, data.build_dataloader)
    data.build_dataloader = build_dataloader
    data.set_signal_handlers = lambda: None  # Its handlers kill the whole process group, and our workers need none.
    runpy.run_path(options.script, run_name="__main__")
