"""Telling URLs from paths, and naming them without their secrets."""

import os
import re

from ..errors import ReaderError

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(://|::.*://)")
_SIGN_IN, _QUERY = re.compile(r"(?<=://)[^/?]*@"), re.compile(r"(https?://[^?]*)\?.*|\?[^/=]*=.*")


def is_url(path: str | os.PathLike[str]) -> bool:
    """Whether fsspec opens `path`, as it does `s3://bucket/key`. A URL must stay a str: `Path` would fold its `//`."""
    return isinstance(path, str) and "://" in path and _URL.match(path) is not None


def shown(path: str | os.PathLike[str]) -> str:
    """A path for messages. A URL loses its user, password and query, which can hold secrets."""
    name = os.fspath(path)
    return _QUERY.sub(r"\1", _SIGN_IN.sub("", name)) if is_url(name) else name


class ChangedError(ReaderError):
    """A source is gone, or is not what the reader was built from. No sample is to blame, so `on_error` lets it by."""

    def __init__(self, path: str, what: str = "changed while it was being read") -> None:
        super().__init__(f"{shown(path)} {what}. Restore it, or build the reader again to read the data as it is now.")
