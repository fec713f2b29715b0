"""Train the config's Model on its TrainReader. The same command resumes."""

import argparse
from typing import Any

from ...readers.host.imports import optional
from ...registry.config.loading import as_config
from ...registry.names import import_plugins_of
from ..common import add_config_arguments, config_from
from ..training.sections import Sections, read_sections
from .preview.page import render_page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, mode=False)


def add_checkpoint_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--checkpoint", default="best", help="best, last or a file; default: best")


def opened(options: argparse.Namespace) -> tuple[Any, Sections]:
    """The launch's module and the config's sections. Those are checked first, since the imports take seconds."""
    config = as_config(config_from(options))
    sections = read_sections(config)
    for library in ("torch", "accelerate", "torchmetrics"):
        optional(library, "Training", "'feedline[train]'")
    import_plugins_of(config)
    from ..training import launch

    return launch, sections


def run(options: argparse.Namespace) -> None:
    launch, sections = opened(options)
    launch.launched(sections, lambda job: launch.train(job, render_page), training=True)
