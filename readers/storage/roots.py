"""Files that a list or a table names, from a root folder or URL."""

import errno
import functools
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress

from ..errors import ConfigError
from .locations import PathName, WorkingFolder, entries, is_file, is_folder, is_url, read_bytes, shown


class Root:
    """Finds an entry however another system spelt it."""

    def __init__(self, path: PathName) -> None:
        self.start, self.path = WorkingFolder(), os.path.expanduser(path)

    def joined(self, entry: str) -> str:
        """The path as samples and messages show it."""
        if is_url(entry):
            return entry
        if is_url(self.path):
            return f"{self.path.removesuffix('/')}/{entry.removeprefix('./').lstrip('/')}"
        return os.path.join(self.path, entry)

    def located(self, entry: str) -> str:
        return self.start.locate(self.joined(entry))

    def read(self, entry: str) -> tuple[str, bytes] | None:
        """The joined path and the bytes. None: there is no such file, although the root is there."""
        for spelling in self._spellings(entry):
            try:
                return self.joined(spelling), read_bytes(self.located(spelling))
            except (FileNotFoundError, IsADirectoryError, NotADirectoryError, UnicodeEncodeError):
                continue
            except OSError as error:
                if error.errno != errno.ENAMETOOLONG:
                    raise
        self.require_for(entry)
        return None

    def has(self, entry: str) -> bool:
        """Whether a local file has this name."""
        return not is_url(self.joined(entry)) and any(is_file(self.located(name)) for name in self._spellings(entry))

    def require_for(self, entry: str) -> None:
        """A root that is missing, or is an empty mount point, is no fault of a sample."""
        if not self.path or is_url(self.joined(entry)) or os.path.isabs(entry):
            return
        folder = self.start.locate(self.path)
        if not is_folder(folder) or _is_empty(folder):
            problem = "is empty" if is_folder(folder) else "is no folder on this host"
            raise ConfigError(f"root {shown(folder)!r} {problem}. Correct `root`, or mount the data.")

    def _spellings(self, entry: str) -> Iterator[str]:
        yield from spellings(entry)
        if not is_url(self.joined(entry)) and (found := self._in_another_case(_tidy(entry))):
            yield found

    def _in_another_case(self, entry: str) -> str | None:
        """Windows and macOS ignore the case of letters. It is found if only one name fits."""
        found = ""
        for part in re.split("(?<=/)", entry):
            folder, name = self.located(found) or os.curdir, part.removesuffix("/")
            if part != name and is_folder(os.path.join(folder, part)):
                found += part
            elif fitting := _by_folded_name(folder).get(_folded(name)):
                found += fitting + part[len(name) :]
            else:
                return None
        return found


def spellings(entry: str) -> Iterator[str]:
    """The entry as written, and then as other systems and editors would have meant it."""
    yield entry
    tidy = _tidy(entry)
    names = [tidy, unicodedata.normalize("NFC", tidy), unicodedata.normalize("NFD", tidy), tidy.lstrip("/")]
    # The names on disk are UTF-8, even where the locale says otherwise.
    names += [os.fsdecode(name.encode(errors="surrogateescape")) for name in names]
    yield from (name for name in dict.fromkeys(names) if name != entry)


def _is_empty(folder: str) -> bool:
    with suppress(OSError), os.scandir(folder) as found:
        return next(found, None) is None
    return False


def _tidy(entry: str) -> str:
    return entry.lstrip("\ufeff").strip().replace("\\", "/")  # Joining files leaves their marks in the middle.


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _by_folded_name(folder: str) -> dict[str, str | None]:
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        outer = folder
        while not os.path.exists(outer) and outer != os.path.dirname(outer):  # It may lie in an archive.
            outer = os.path.dirname(outer)
        status = os.stat(outer)
        if is_folder(folder):
            return _listing(folder, (status.st_dev, status.st_mtime_ns, status.st_size))
    return {}


@functools.lru_cache(maxsize=64)
def _listing(folder: str, version: object) -> dict[str, str | None]:
    """None stands for several names."""
    names: dict[str, str | None] = {}
    try:
        for name, _ in entries(folder):
            names[_folded(name)] = None if _folded(name) in names else name
    except ConfigError:  # Its files may be open to those who may not list it.
        return {}
    return names
