"""Render a small data set of words with its config, and read it in all three modes."""

import argparse
import json
from importlib import resources
from pathlib import Path

from ....readers.errors import require, require_count
from ....readers.host.system import shell_quoted
from ....registry import load_config
from ....registry.config.keys import SECTIONS
from ..run import read_epoch
from .words import write_words

_MARKER = ".feedline-demo"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", nargs="?", type=Path, default=Path("feedline-demo"), help="default: feedline-demo")
    parser.add_argument("--words", type=int, default=2048, help="the number of training words; default: 2048")


def run(options: argparse.Namespace) -> None:
    folder: Path = options.dir
    require_count("--words", options.words, 64)
    config = folder / "demo.yml"
    if not (folder / _MARKER).exists():
        taken = [
            name for name in (config.name, *SECTIONS, *(f"{mode}.txt" for mode in SECTIONS)) if (folder / name).exists()
        ]
        require(
            not taken, f"{folder} already holds {', '.join(taken)}, which the demo would replace. Name a new folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    write_words(folder, {"train": options.words, "eval": max(32, options.words // 8), "test": 32})
    if not config.exists():  # The user may have changed it.
        template = (resources.files("feedline.configs") / "demo.yml").read_text(encoding="utf-8")
        data = json.dumps(str(folder.resolve()).replace("${", "$${"), ensure_ascii=False)
        config.write_text(template.replace("data: feedline-demo", f"data: {data}"), encoding="utf-8")
    for mode in SECTIONS:
        read_epoch(load_config(config), mode)
    print(f"Next: edit {config}, and run `feedline run -c {shell_quoted(str(config))}`.")
