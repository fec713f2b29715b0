"""The files that steps open while they make a sample, such as its mask. An entry on disk holds only while they stay."""

import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, wraps
from typing import Any, TypeVar

from ...engine import Chunk, Sample
from ...errors import DataError
from ...storage import archives
from ...storage.locations import is_url, size_and_version

T = TypeVar("T")
#: The field of a stored sample that lists them.
_FIELD = "\0files"
_WRITING = os.O_WRONLY | os.O_RDWR
#: A list of words or numbers is not searched to its end.
_MOST_NAMED = 64
_watch = threading.local()


@cache
def _listen() -> None:
    def heard(event: str, arguments: tuple[Any, ...]) -> None:
        paths = getattr(_watch, "paths", None) if event in ("open", "feedline.read") else None
        if paths is not None and isinstance(arguments[0], (str, os.PathLike)) and not arguments[2] & _WRITING:
            paths.append(arguments[0] if is_url(arguments[0]) else os.path.abspath(arguments[0]))

    sys.addaudithook(heard)


@contextmanager
def watched(on_disk: bool) -> Iterator[dict[int, list[str]]]:
    """Gives the paths by each sample's origin."""
    _watch.by_origin = found = dict[int, list[str]]()
    _watch.on_disk = on_disk
    if on_disk:
        _listen()
    with _imread_announced(sys.modules["cv2"]) if on_disk and "cv2" in sys.modules else nullcontext():
        yield found


@contextmanager
def _imread_announced(cv2: Any) -> Iterator[None]:
    """Of the functions that open a file unheard by Python, users' steps mostly call this one."""
    imread = cv2.imread

    @wraps(imread)
    def announced(filename: Any, *arguments: Any, **options: Any) -> Any:
        sys.audit("feedline.read", filename, "r", 0)
        return imread(filename, *arguments, **options)

    cv2.imread = announced
    try:
        yield
    finally:
        cv2.imread = getattr(imread, "__wrapped__", imread)


def noting(work: Callable[[int], T], chunk: Chunk, users_code: bool) -> Callable[[int], T]:
    """Users' code may open a file from C, unheard. So any file that its sample names counts as opened."""

    def noted(row: int) -> T:
        _watch.paths = _watch.by_origin.setdefault(int(chunk.origins[row]), [])
        if users_code and _watch.on_disk:
            _watch.paths += _named_files(chunk.sample(row).values())
        try:
            return work(row)
        finally:
            _watch.paths = None

    return noted


def _named_files(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, (str, os.PathLike)):
            yield from [os.path.abspath(value)] if os.path.isfile(value) else ()
        elif isinstance(value, (list, tuple, dict)):
            items = value.values() if isinstance(value, dict) else value
            yield from _named_files(itertools.islice(items, _MOST_NAMED))


def with_files(sample: Sample, paths: list[str]) -> Sample:
    data = [
        path
        for path in paths
        if not path.endswith((".py", ".pyc")) and not path.startswith(("/proc/", "/sys/", "/dev/"))
    ]
    return {**sample, _FIELD: {path: version_of(path) for path in data}} if data else sample


def if_current(sample: Sample | None) -> Sample | None:
    if sample is None or _FIELD not in sample:
        return sample
    return sample if all(version_of(path) == was for path, was in sample.pop(_FIELD).items()) else None


def version_of(path: str) -> str:
    try:
        if is_url(path) or archives.inside(path):
            return size_and_version(path)[1]
        status = os.stat(path)
    except (OSError, DataError):
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"
