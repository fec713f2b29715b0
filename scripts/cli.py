"""The `feedline` command. Each module in `commands` is a subcommand, with `add_arguments` and `run`.

One that runs a user's program sets `RUNS_A_PROGRAM = True`, and its output is then left as it is.
"""

import argparse
import ast
import importlib
import importlib.util
import pkgutil
import sys
from collections.abc import Sequence
from typing import Any

from . import commands


def main(arguments: Sequence[str] | None = None) -> int:
    """Only the chosen command is imported, so that `--help` answers at once."""
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(prog="feedline", description="Feeds training jobs from YAML configs.")
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    subparsers = parser.add_subparsers(metavar="COMMAND")
    command = None
    for found in pkgutil.iter_modules(commands.__path__):
        module = f"{commands.__name__}.{found.name}"
        summary = _summary(module)
        subparser = subparsers.add_parser(found.name, help=summary, description=summary)
        if found.name in arguments[:1]:
            command = importlib.import_module(module)
            command.add_arguments(subparser)
    options = parser.parse_args(arguments)
    if options.version:
        from .. import __version__

        print("feedline", __version__)
        return 0
    if command is None:
        parser.error("choose a COMMAND; `feedline --help` lists them")
    from .running import run

    return run(command, options)


def _summary(module: str) -> str | None:
    spec: Any = importlib.util.find_spec(module)
    return ast.get_docstring(ast.parse(spec.loader.get_source(module)))


if __name__ == "__main__":
    sys.exit(main())
