"""An exception that one row caused, kept as data until the stream reaches that row."""

import bdb
import contextlib
import errno
import importlib
import pickle
import re
import sys
import traceback
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import DataError, ReaderError, printable

_TRANSIENT_ERRNOS = {
    errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY, errno.EMFILE, errno.ENFILE,
    errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH,
}  # fmt: skip
#: How OpenCV, C++ and torch say it, none of them with a MemoryError.
_NO_MEMORY = re.compile(r"\(-4:Insufficient memory\)|\bbad.alloc|can't allocate memory|CUDA out of memory")


#: A mistake in the code, or the user leaving a debugger.
_NEVER_THE_DATA = (NameError, bdb.BdbQuit)


def is_transient(error: BaseException) -> bool:
    """Whether an error is the storage's fault and not the sample's, so that trying again can help."""
    return isinstance(error, (ConnectionError, TimeoutError)) or (
        isinstance(error, OSError) and error.errno in _TRANSIENT_ERRNOS
    )


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    native = isinstance(error, RuntimeError) or type(error).__module__ == "cv2"
    return isinstance(error, MemoryError) or (native and bool(_NO_MEMORY.search(str(error))))


def _blames_the_machine(error: BaseException) -> bool:
    full_disk = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return full_disk or is_transient(error) or is_out_of_memory(error) or isinstance(error, ImportError)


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
    def skippable(self) -> bool:
        """Whether the sample is to blame, so that `on_error` may skip or replace it."""
        if isinstance(self.error, ReaderError):
            return isinstance(self.error, DataError)
        return not (_blames_the_machine(self.error) or isinstance(self.error, _NEVER_THE_DATA))

    @property
    def may_be_a_bug(self) -> bool:
        """Data can cause these too, but not in every sample."""
        return isinstance(self.error, (TypeError, AttributeError, KeyError))

    @property
    def reason(self) -> str:
        return self.error.reason if isinstance(self.error, DataError) else f"{type(self.error).__name__} in {self.step}"

    def exception(self) -> BaseException:
        """The error, with its own type, saying where it came from."""
        error = self.error
        origin = printable(self.origin)
        place = printable(f"in {self.step}") + (f", reading {origin}" if origin else "")
        if isinstance(error, StopIteration):  # Python would replace it in the next generator, with no word of where.
            error = RuntimeError("StopIteration was raised, as by next() on an iterator that has nothing left")
            error.__cause__ = self.error
        if isinstance(error, ReaderError):
            if origin not in str(error):
                error.args = (f"{self.origin}: {error}",)
        elif type(error).__str__ is BaseException.__str__ and [type(arg) for arg in error.args] in ([], [str]):
            error.args = (f"{error} ({place})".lstrip(),)
        elif sys.version_info >= (3, 11):
            error.add_note(f"Raised {place}.")
        elif not self.remote_traceback:
            error.__cause__ = error.__cause__ or ReaderError(f"Raised {place}.")
        if self.remote_traceback:
            error.__cause__ = WorkerTraceback(f"{place}\n{printable(self.remote_traceback)}")
        return error

    def __reduce__(self) -> tuple[Any, ...]:
        trace = self.remote_traceback or "".join(traceback.format_exception(self.error))
        return _revive, (self.position, _PortableError.of(self.error), self.step, self.origin, trace)


def _revive(position: int, portable: "_PortableError", step: str, origin: str, trace: str) -> Failure:
    return Failure(position, portable.rebuilt(), step, origin, trace)


class _PortableError(NamedTuple):
    """Enough of an exception to rebuild it in another process, even if it holds a lock or its class is local."""

    pickled: bytes | None
    #: (module, name) of its class and of that class's bases.
    lineage: list[tuple[str, str]]
    message: str
    attributes: dict[str, Any]

    @classmethod
    def of(cls, error: BaseException) -> "_PortableError":
        try:
            pickled = pickle.dumps(error)
        except Exception:
            pickled = None
        lineage = [(kind.__module__.replace("__mp_main__", "__main__"), kind.__name__) for kind in type(error).__mro__]
        plain = {name: value for name, value in vars(error).items() if isinstance(value, (str, int, float, type(None)))}
        return cls(pickled, lineage, str(error), plain)

    def rebuilt(self) -> BaseException:
        with contextlib.suppress(Exception):
            error: BaseException = pickle.loads(self.pickled or b"")
            if str(error) == self.message:  # Not so if __init__ builds the message from other arguments.
                return error
        for module, name in self.lineage:
            with contextlib.suppress(Exception):
                kind = _exception_class(module, name)
                error = kind.__new__(kind)
                error.args = (self.message,)
                vars(error).update(self.attributes)
                str(error)  # Its __str__ may need something that stayed behind.
                return error
        return Exception(self.message)


def _exception_class(module: str, name: str) -> type[BaseException]:
    """The newest class of that name, since one that was defined inside a function cannot be imported."""
    with contextlib.suppress(ImportError):
        importlib.import_module(module)
    classes: list[type[BaseException]] = [BaseException]
    for known in classes:
        classes.extend(known.__subclasses__())
    return [known for known in classes if (known.__module__, known.__name__) == (module, name)][-1]
