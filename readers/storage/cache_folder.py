"""The folder of the caches that feedline keeps by itself, and how a cache's file is written."""

import contextlib
import os
from collections.abc import Iterator


def cache_folder() -> str:
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "feedline")


@contextlib.contextmanager
def written_whole(path: str) -> Iterator[str]:
    """A name to write to. No reader sees the file at `path` before it is complete."""
    partial = f"{path}.{os.urandom(8).hex()}.part"
    try:
        yield partial
        os.replace(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise
