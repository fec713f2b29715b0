"""An exception that one row caused, kept as data until the stream reaches that row."""

import errno
import pickle
import sys
import traceback
from dataclasses import dataclass
from typing import Any

from .errors import DataError, ReaderError

_PASSING_ERRNOS = {
    errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY, errno.EMFILE, errno.ENFILE,
    errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH,
}  # fmt: skip


def may_pass(error: BaseException) -> bool:
    """Whether an error is the storage's fault and not the sample's, so that trying again can help."""
    return isinstance(error, (ConnectionError, TimeoutError)) or (
        isinstance(error, OSError) and error.errno in _PASSING_ERRNOS
    )


class WorkerTraceback(Exception):
    """The cause attached to an exception from a worker: its traceback there."""


@dataclass
class Failure:
    position: int
    error: BaseException
    step: str
    origin: str
    #: Set on the way out of a worker, since pickling loses an exception's traceback.
    remote_traceback: str = ""

    @property
    def excusable(self) -> bool:
        """Whether the sample is to blame, so that `on_error` may skip or replace it."""
        if isinstance(self.error, ReaderError):
            return isinstance(self.error, DataError)
        return not (may_pass(self.error) or isinstance(self.error, (MemoryError, ImportError)))

    @property
    def reason(self) -> str:
        return self.error.reason if isinstance(self.error, DataError) else f"{type(self.error).__name__} in {self.step}"

    def exception(self) -> BaseException:
        """The error, with its own type, saying where it came from."""
        error = self.error
        place = f"in {self.step}" + (f", reading {self.origin}" if self.origin else "")
        if isinstance(error, ReaderError):
            if self.origin and self.origin not in str(error):
                error.args = (f"{self.origin}: {error}",)
        elif type(error).__str__ is BaseException.__str__ and [type(arg) for arg in error.args] in ([], [str]):
            error.args = (f"{error} ({place})".lstrip(),)
        elif sys.version_info >= (3, 11):
            error.add_note(f"Raised {place}.")
        elif not self.remote_traceback:
            error.__cause__ = error.__cause__ or ReaderError(f"Raised {place}.")
        if self.remote_traceback:
            error.__cause__ = WorkerTraceback(f"{place}\n{self.remote_traceback}")
        return error

    def __reduce__(self) -> tuple[Any, ...]:
        trace = self.remote_traceback or "".join(traceback.format_exception(self.error))
        return _revive, (self.position, _pickles(self.error), self.step, self.origin, trace)


def _pickles(error: BaseException) -> list[bytes]:
    """Ways to rebuild an error elsewhere, the most faithful first. The last always works."""
    import dill

    plain = {name: value for name, value in vars(error).items() if isinstance(value, (str, int, float, type(None)))}
    ways = []
    try:
        copy = pickle.loads(whole := pickle.dumps(error))
        if type(copy) is type(error) and str(copy) == str(error):
            ways.append(whole)
    except Exception:
        pass  # It holds a lock, say, or its __init__ has other arguments: the ways below cope.
    for kind in type(error).__mro__:
        if issubclass(kind, BaseException):
            for dumps in (pickle.dumps, dill.dumps):
                try:
                    ways.append(dumps((kind, str(error), plain)))
                    break
                except Exception:
                    continue
    return ways


def _revive(position: int, ways: list[bytes], step: str, origin: str, trace: str) -> Failure:
    for way in ways:
        try:
            error = pickle.loads(way)
            if isinstance(error, tuple):
                kind, message, attributes = error
                error = _local_twin(kind).__new__(_local_twin(kind))
                error.args = (message,)
                vars(error).update(attributes)
                str(error)  # Its __str__ may need something that stayed behind.
            return Failure(position, error, step, origin, trace)
        except Exception:
            continue
    raise AssertionError("BaseException itself can always be rebuilt")


def _local_twin(kind: type[BaseException]) -> type[BaseException]:
    """This process's own class for one that came by value, as those defined inside functions do."""
    classes: list[type[BaseException]] = [BaseException]
    for known in classes:
        if known is not kind and (known.__module__, known.__name__) == (kind.__module__, kind.__name__):
            return kind if getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind else known
        classes.extend(known.__subclasses__())
    return kind
