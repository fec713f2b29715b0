"""Give a trained model's loss and Metrics on the config's EvalReader."""

import argparse

from . import train

RUNS_A_PROGRAM = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    train.add_arguments(parser)
    train.add_checkpoint_argument(parser)


def run(options: argparse.Namespace) -> None:
    launch, sections = train.opened(options)
    launch.launched(sections, lambda job: launch.evaluate(job, options.checkpoint))
