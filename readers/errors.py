"""The errors that feedline raises, and the helpers that word them."""

import difflib
import logging
import re
from collections.abc import Hashable, Iterable

log = logging.getLogger("feedline")
_warned: set[Hashable] = set()
_URL = re.compile(r"""(://)(?:[^/?\s'"]*@)?([^?\s'"]*)(?:\?[^=\s'"]*=[^\s'"]*)?""")
_CONTROL_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Text whose control codes, but for tabs and line feeds, are spelt out, so that no terminal obeys them.

    Errors, log lines and the commands' output all pass through here. Valid JSON keeps its meaning.
    """
    return _CONTROL_CODES.sub(lambda code: (r"\x%02x" if code[0] < " " else r"\u%04x") % ord(code[0]), text)


def without_secrets(text: str) -> str:
    """Text whose URLs have lost their user, password and query. Errors, log lines and pages pass through here."""
    return _URL.sub(r"\1\2", text) if "://" in text else text


def _spell_out(record: logging.LogRecord) -> bool:
    if (shown := printable(without_secrets(message := record.getMessage()))) != message:
        record.msg, record.args = shown, ()
    return True


log.addFilter(_spell_out)


class ReaderError(Exception):
    """The base of every error that feedline itself raises."""

    def __str__(self) -> str:
        return printable(without_secrets(super().__str__()))


class ConfigError(ReaderError, ValueError):
    """A config, an option or a chain is wrong. `on_error` never hides it."""


class DataError(ReaderError, ValueError):
    """A file or a sample is bad. Samples with the same short `reason` are totalled together."""

    def __init__(self, message: str, reason: str = "bad data") -> None:
        super().__init__(message)
        self.reason = reason


class WorkerError(ReaderError):
    """A worker cannot start, keeps dying or has stalled."""


class StateError(ReaderError):
    """A saved state does not belong to this reader."""


class UnknownLengthError(ReaderError, TypeError):
    """`len()` has no answer. As a TypeError it lets `list()` and progress bars carry on without one."""


class Outage(ConnectionError):
    """A server cannot be reached. Requests are tried again where they are made, and nowhere else."""

    #: The seconds that the server asked to be left alone for.
    pause = 0.0


def warn_once(subject: Hashable, message: str) -> None:
    """Log a warning about a step or a file, unless this process has done so before."""
    if subject not in _warned:
        _warned.add(subject)
        log.warning("%s", message)


def require(condition: object, message: str) -> None:
    """Check an option."""
    if not condition:
        raise ConfigError(message)


def require_count(name: str, value: object, least: int = 1) -> None:
    whole = hasattr(value, "__index__") and not isinstance(value, bool)
    require(whole and value >= least, f"{name} must be a whole number of {least} or more, not {value!r}.")  # type: ignore[operator]


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    known = list(choices)
    require(value in known, f"{name} cannot be {value!r}. {suggest(value, known)}")


def suggest(wrong: object, known: Iterable[object]) -> str:
    """A sentence that gives the nearest of the known names, or else all of them."""
    names = sorted(map(str, known))
    nearest = difflib.get_close_matches(str(wrong), names, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."
