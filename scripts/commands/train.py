"""Train the config's Model on its TrainReader. The same command resumes."""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...readers import ReaderBase
from ...readers.engine import Sample
from ...readers.host.imports import optional
from ...registry.config.loading import as_config
from ...registry.names import import_plugins_of
from ..common import add_config_arguments, config_from
from ..training.sections import Sections, read_sections
from .preview.objects import color_of
from .preview.page import render_page

RUNS_A_PROGRAM = True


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


def render(title: str, description: str, samples: Sequence[Sample], reader: ReaderBase) -> str:
    """The preview's page, with a predicted mask as a picture in the colours of the true one."""
    colors = np.array([(0, 0, 0), *map(color_of, range(1, 256))], np.uint8)
    for sample in samples:
        if "predicted mask" in sample:
            sample["predicted mask"] = colors[sample["predicted mask"] % 256]
    return render_page(title, description, samples, reader)


def run(options: argparse.Namespace) -> None:
    launch, sections = opened(options)
    launch.launched(sections, lambda job: launch.train(job, render), training=True)
