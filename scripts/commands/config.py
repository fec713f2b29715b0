"""Print a config as the readers get it: with its bases, overrides and references resolved."""

import argparse
import sys

from ...registry.config.yaml_file import dump
from ..common import add_config_arguments, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, mode=False)


def run(options: argparse.Namespace) -> None:
    in_unicode = (sys.stdout.encoding or "utf").lower().startswith("utf")
    print(dump(dict(config_from(options)), in_unicode), end="")
