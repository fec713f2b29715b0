"""Write a trained model's prediction for each sample of the config's TestReader."""

import argparse
from pathlib import Path

from . import train

RUNS_A_PROGRAM = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    train.add_arguments(parser)
    train.add_checkpoint_argument(parser)
    parser.add_argument("--out", type=Path, help="default: predictions.jsonl in Trainer.output")


def run(options: argparse.Namespace) -> None:
    launch, sections = train.opened(options)
    launch.launched(sections, lambda job: launch.predict(job, options.checkpoint, options.out))
