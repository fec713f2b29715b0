"""Finds the caches that feedline wrote on this machine, and removes them. It goes by their names and first bytes."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ...storage.cache_folder import cache_folder

_SAMPLES = re.compile(r"(\w+)\.v(\d+)\.cache")
_OFFSETS = re.compile(r"[0-9a-f]{32}\..+")
#: A block, a block that was being written, and a folder's count.
_REMOTE = re.compile(r"[0-9a-f]{32,}\S*|tally")


class Found(NamedTuple):
    kind: str
    path: Path
    files: list[Path]
    #: What the files take on the disk.
    size: int
    last_use: float


def remember(folder: str) -> None:
    """Note a folder of `cache` steps, so that it is found without being named. Without the note, it still works."""
    note = Path(cache_folder(), "folders") / hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]
    with contextlib.suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_bytes(os.fsencode(folder))


def in_folders(folders: Iterable[Path]) -> Iterator[Found]:
    for folder in dict.fromkeys(folder.resolve() for folder in folders):
        for file in _files(folder, _SAMPLES):
            name, _, version = file.stem.rpartition(".v")
            if _begins(file, f"feedline cache {version}\n{name}\0".encode()):
                yield from _found("samples", file, [file])


def everywhere() -> Iterator[Found]:
    home = Path(cache_folder())
    notes = _files(home / "folders", re.compile("[0-9a-f]{32}"))
    yield from in_folders(Path(os.fsdecode(named)) for note in notes if (named := note.read_bytes()))
    offsets, remote = home / "offsets", home / "remote-v1"
    yield from _found("offsets", offsets, [f for f in _files(offsets, _OFFSETS) if _begins(f, b"feedline offsets ")])
    yield from _found("arrays", home / "arrays", _files(home / "arrays", re.compile(r"[0-9a-f]{16}\.npy.*")))
    generations = [folder for folder in remote.glob("*") if folder.name.isdecimal() and not folder.is_symlink()]
    yield from _found("remote", remote, [file for folder in generations for file in _files(folder, _REMOTE)])


def remove(found: Found) -> None:
    """A job that has a file open goes on with it. Folders stay, since a job may be about to write there."""
    for file in found.files:
        file.unlink(missing_ok=True)


def _files(folder: Path, name: re.Pattern[str]) -> list[Path]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return sorted(Path(e) for e in entries if name.fullmatch(e.name) and e.is_file(follow_symlinks=False))
    return []


def _begins(file: Path, start: bytes) -> bool:
    with contextlib.suppress(OSError), file.open("rb") as opened:
        return opened.read(len(start)) == start
    return False


def _found(kind: str, path: Path, files: list[Path]) -> Iterator[Found]:
    size, times = 0, []
    for file in files:
        with contextlib.suppress(FileNotFoundError):  # Evicted meanwhile.
            status = file.stat()
            size += status.st_blocks * 512 if hasattr(status, "st_blocks") else status.st_size
            # Blocks are only read after they are written. Of the others, listing itself reads the first bytes.
            times.append(max(status.st_mtime, status.st_atime) if kind == "remote" else status.st_mtime)
    if times:
        yield Found(kind, path, files, size, max(times))
