"""Runs a subcommand, with readable errors and exit codes."""

import argparse
import contextlib
import logging
import os
import sys
import traceback
from collections.abc import Iterator
from typing import Any, TextIO

from ..readers import ReaderError
from ..readers.errors import printable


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


def run(command: Any, options: argparse.Namespace) -> int:
    logging.basicConfig(format="%(levelname)s: %(message)s")
    for stream in (sys.stdout, sys.stderr):  # Labels may be in any script, whatever the terminal can show.
        getattr(stream, "reconfigure", lambda errors: None)(errors="backslashreplace")
    with contextlib.nullcontext() if getattr(command, "RUNS_A_PROGRAM", False) else _printable_output():
        return _exit_code(command, options)


def _exit_code(command: Any, options: argparse.Namespace) -> int:
    try:
        code = command.run(options) or 0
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
