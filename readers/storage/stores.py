"""The store that a URL names, and what its failures mean."""

import contextlib
import email.utils
import errno
import os
import re
import threading
import time
from collections.abc import Iterable
from typing import Any

from ..errors import ConfigError, Outage, ReaderError, require
from ..host.imports import MissingLibraryError, optional
from .hub_store import HubStore
from .store import Store
from .urls import shown

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "remote", "https": "remote"}
#: The providers' classes, by name since their packages are optional.
_REFUSALS = {"PermissionError", "NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "GoogleAuthError"}

# fsspec makes new file systems after a fork. The inherited ones must never be collected: they would close
# connections that the parent still uses.
_file_systems: dict[int, Any] = {}
_REQUESTS_VARIABLE, _DEFAULT_REQUESTS = "FEEDLINE_REMOTE_REQUESTS", 32
#: A URL's protocol and host, and whether it has a query. fsspec picks the file system by no more than that.
_SERVER = re.compile(r"([^/]*//[^/?]*)[^?]*(\??)")
_this_thread = threading.local()


def most_requests() -> int:
    given = os.environ.get(_REQUESTS_VARIABLE) or str(_DEFAULT_REQUESTS)
    require(
        given.isdecimal() and int(given), f"{_REQUESTS_VARIABLE} must be a whole number of 1 or more, not {given!r}."
    )
    return int(given)


class Connections(dict[object, Store]):
    """A store for each server, whose file system threads share. Left to itself, fsspec may open one for each."""

    @classmethod
    def to(cls, urls: Iterable[str]) -> "Connections | None":
        """None unless all are stores that take many requests over one client, as HTTP, S3 and Cloud Storage do."""
        connections = cls()
        for url in urls:
            if (server := _server(url)) in connections:
                continue
            if server is None:
                return None
            try:
                store = connections[server] = store_of(url)
                if not store.system.async_impl:
                    return None
                if "s3" in store.system.protocol:  # Or each of s3fs's first requests would make a client.
                    store.system.connect()
            except Exception:  # The first request raises it again, in its turn and with an explanation.
                return None
        return connections

    def store_of(self, url: str) -> Store | None:
        known = self.get(_server(url))
        return None if known is None else type(known)(url, known.system, known.system._strip_protocol(url))

    def use_in_this_thread(self) -> None:
        _this_thread.connections = self


def _server(url: str) -> object:
    """None for a chain of file systems."""
    match = _SERVER.match(url)
    return None if match is None or re.search(r"::\w+://", url) else match.groups()


def store_of(url: str) -> Store:
    connections: Connections | None = getattr(_this_thread, "connections", None)
    if connections and (shared := connections.store_of(url)) is not None:
        return shared
    protocol = url.partition(":")[0]
    package = f"'feedline[{_EXTRAS.get(protocol, 'remote')}]'"
    fsspec = optional("fsspec", f"Reading {shown(url)}", package)
    try:
        system, path = fsspec.core.url_to_fs(url)
    except ImportError as error:
        advice = f"Run: pip install {package}" if protocol in _EXTRAS else "Install it."
        raise MissingLibraryError(f"Reading {shown(url)} needs a missing package ({error}). {advice}") from None
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{shown(url)}: {_words(error)}. Correct the URL, or fsspec's options for it.") from None
    if "s3" in system.protocol and hasattr(system, "config_kwargs"):  # botocore's own limit is 10.
        settings = {"max_pool_connections": most_requests(), **system.config_kwargs}
        system = type(system)(**{**system.storage_options, "config_kwargs": settings})
    if protocol == "hf" and not path.startswith("buckets/"):
        return HubStore(url, _kept(system), path)
    if "http" not in system.protocol:
        return Store(url, _kept(system), path)
    from .http_store import HttpStore, session_options  # It imports urllib.request, which takes 20 ms.

    options = {**system.storage_options, "client_kwargs": session_options(system.client_kwargs)}
    return HttpStore(url, _kept(type(system)(**options)), path)


def _kept(system: Any) -> Any:
    return _file_systems.setdefault(id(system), system)


def explained(error: Exception, url: str) -> Exception:
    """A store's error in feedline's terms. Whatever is unknown is an outage, so that no sample is blamed for it."""
    if isinstance(error, (ReaderError, MemoryError)):
        return error
    kinds = {kind.__name__ for kind in type(error).__mro__}
    code = getattr(error, "status", None) or getattr(error, "code", None)
    code = code or getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, FileNotFoundError) or code in (404, 410):
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), shown(url))
    if isinstance(error, IsADirectoryError):
        return IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), shown(url))
    problem = f"HTTP {code}" if isinstance(code, int) else _words(error)
    if kinds & _REFUSALS or code in (401, 403, 407) or str(error).startswith("Forbidden"):
        hidden = code not in (401, 407) and not kinds & (_REFUSALS - {"PermissionError"})
        return ConfigError(
            f"{shown(url)}: access was refused ({problem}). Check the credentials, which come from the provider's "
            "environment variables or from fsspec's configuration."
            + (" A missing file gets this answer too, if they may not list the bucket (s3:ListBucket)." * hidden)
        )
    if kinds & {"SSLCertVerificationError", "InvalidURL", "ParamValidationError"} or code in (400, 405, 414):
        return ConfigError(f"{shown(url)} cannot be requested ({problem}). Check the URL and the server's set-up.")
    pause = _retry_after(error)
    problem += f", with Retry-After {pause:.0f} s" if pause else ""
    outage = Outage(f"{shown(url)} cannot be read now ({problem}). Check the network and the server.")
    outage.pause = pause
    return outage


def _retry_after(error: Exception) -> float:
    """The header holds seconds or a date. A date is taken against the server's own clock, if that is given."""
    with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError, OverflowError):
        headers = error.headers  # type: ignore[attr-defined]
        if (asked := headers["Retry-After"].strip()).isdecimal():
            return float(asked)
        now = _seconds(headers["Date"]) if "Date" in headers else time.time()
        return max(_seconds(asked) - now, 0.0)
    return 0.0


def _seconds(date: str) -> float:
    return email.utils.parsedate_to_datetime(date).timestamp()


def _words(error: Exception) -> str:
    """Libraries quote URLs in their messages, secrets and all."""
    return re.sub(r"\w+://\S+", lambda url: shown(url[0]), str(error)).rstrip(".") or type(error).__name__
