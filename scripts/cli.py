"""The `feedline` command. Each module in `commands` is a subcommand, with `add_arguments` and `run`.

One that runs a user's program sets `RUNS_A_PROGRAM = True`, and its output is then left as it is.
"""

import argparse
import contextlib
import importlib
import logging
import os
import pkgutil
import sys
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from ..readers import ReaderError
from ..readers.errors import printable
from ..readers.host.imports import installed_version
from . import commands


class _Printable:
    """A stream that spells out control codes, since file names, labels and field names may hold any."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        redraws_a_progress_bar = text.startswith("\r") and "\n" not in text
        self._stream.write("\r".join(map(printable, text.split("\r"))) if redraws_a_progress_bar else printable(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def _printable_output() -> Iterator[None]:
    with contextlib.redirect_stdout(_Printable(sys.stdout)), contextlib.redirect_stderr(_Printable(sys.stderr)):  # type: ignore[type-var]
        try:
            yield
        except Exception:  # Python prints its traceback once the streams are restored.
            sys.excepthook = lambda *raised: sys.stderr.write(printable("".join(traceback.format_exception(*raised))))
            raise


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="feedline", description="Feeds training jobs from YAML configs.")
    parser.add_argument("--version", action="version", version=f"feedline {installed_version() or '(not installed)'}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(commands.__path__):
        command = importlib.import_module(f"{commands.__name__}.{found.name}")
        subparser = subparsers.add_parser(found.name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run, runs_a_program=getattr(command, "RUNS_A_PROGRAM", False))
    options = parser.parse_args(arguments)
    logging.basicConfig(format="%(levelname)s: %(message)s")
    for stream in (sys.stdout, sys.stderr):  # Labels may be in any script, whatever the terminal can show.
        getattr(stream, "reconfigure", lambda errors: None)(errors="backslashreplace")
    with contextlib.nullcontext() if options.runs_a_program else _printable_output():
        return _run(options)


def _run(options: argparse.Namespace) -> int:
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
