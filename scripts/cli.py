"""The `feedline` command. Each module in `commands` is a subcommand, with `add_arguments` and `run`."""

import argparse
import importlib
import logging
import os
import pkgutil
import sys
from collections.abc import Sequence

from ..readers import ReaderError
from . import commands


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="feedline", description="Feeds training jobs from YAML configs.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(commands.__path__):
        command = importlib.import_module(f"{commands.__name__}.{found.name}")
        subparser = subparsers.add_parser(found.name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    options = parser.parse_args(arguments)
    logging.basicConfig(format="%(levelname)s: %(message)s")
    for stream in (sys.stdout, sys.stderr):  # Labels may be in any script, whatever the terminal can show.
        getattr(stream, "reconfigure", lambda errors: None)(errors="backslashreplace")
    try:
        code = options.run(options) or 0
        sys.stdout.flush()
        return int(code)
    except BrokenPipeError:  # As in `feedline list | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ReaderError, OSError) as error:
        print("error:", error, *getattr(error, "__notes__", ()), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main())
