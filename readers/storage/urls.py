"""Telling URLs from paths, and naming them without their secrets."""

import os
import re

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(://|::.*://)")
_SIGN_IN, _QUERY = re.compile(r"(?<=://)[^/?]*@"), re.compile(r"(https?://[^?]*)\?.*|\?[^/=]*=.*")


def is_url(path: str | os.PathLike[str]) -> bool:
    """Whether fsspec opens `path`, as it does `s3://bucket/key`. A URL must stay a str: `Path` would fold its `//`."""
    return isinstance(path, str) and "://" in path and _URL.match(path) is not None


def shown(path: str | os.PathLike[str]) -> str:
    """A path for messages. A URL loses its user, password and query, which can hold secrets."""
    name = os.fspath(path)
    return _QUERY.sub(r"\1", _SIGN_IN.sub("", name)) if is_url(name) else name
