"""The members of a tar file, which may be damaged, and the files that its hard links stand for."""

import re
import tarfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

from ..errors import DataError
from ..storage.offsets import cached_offsets
from ..storage.ranges import RangeFile
from ..storage.scanning import BAD_HEADER, CUT, BadCompression, Cursor

BLOCK, ZEROS = tarfile.BLOCKSIZE, bytes(tarfile.BLOCKSIZE)
_EXTENSIONS = (b"L", b"K", b"x", b"X", b"g")  # Headers whose body describes what follows.
_LONGEST_EXTENSION = 1 << 20
_MEMBER_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)", re.DOTALL)


class Member(NamedTuple):
    start: int
    end: int = 0
    damage: int = 0
    #: None for folders, hidden files and files without an extension.
    key: str | None = None
    extension: str = ""
    #: None where the body is not the file's content.
    size: int | None = None
    head: bytes = b""
    body: bytes = b""
    name: str = ""
    #: For a hard link, the name of its file.
    link: str = ""


def parse_header(block: bytes) -> tarfile.TarInfo | None:
    try:
        header = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return None
    return header if 0 <= header.size < (_LONGEST_EXTENSION if header.type in _EXTENSIONS else 1 << 62) else None


def members(cursor: Cursor) -> Iterator[Member]:
    """Header by header, because iterating a TarFile ends silently at a damaged one."""
    ended, head, overrides = False, b"", dict[bytes, bytes]()
    while block := cursor.read(BLOCK):
        start = cursor.offset - len(block) - len(head)
        if ended := not head and block == ZEROS[: len(block)] and (ended or len(block) == BLOCK):
            continue  # Another archive may follow.
        if (header := parse_header(block)) is None:
            yield Member(start, damage=BAD_HEADER if len(block) == BLOCK or not start else CUT)
            ended, head, overrides = True, b"", {}
            continue
        if header.type in _EXTENSIONS and len(head) < _LONGEST_EXTENSION:
            text = cursor.read(header.size + -header.size % BLOCK)
            head += block + text
            if header.type != b"g":
                overrides.update(_overrides(header.type, text[: header.size]))
            continue
        size = int(given) if (given := overrides.get(b"size", b"")[:18]).isdigit() else header.size
        size = 0 if header.isdir() or header.islnk() or header.issym() else size
        if (body := cursor.body(size + -size % BLOCK)) is None:
            yield Member(start, damage=CUT)
            return
        name = overrides[b"path"].decode(errors="surrogateescape") if b"path" in overrides else header.name
        match = None if header.isdir() else _MEMBER_NAME.fullmatch(name)
        key, extension = (match[1], match[2].lower()) if match else (None, "")
        plain = header.isreg() and not header.issparse() and not any(b"sparse" in word for word in overrides)
        damage = BAD_HEADER if b"" in overrides else 0
        link = ""
        if header.islnk():
            link = overrides.get(b"linkpath", b"").decode(errors="surrogateescape") or header.linkname
        content = size if plain else None
        yield Member(start, cursor.offset, damage, key, extension, content, head + block, body, name, link)
        head, overrides = b"", {}
    if not ended:
        yield Member(cursor.offset, damage=CUT)


def _overrides(kind: bytes, text: bytes) -> Iterator[tuple[bytes, bytes]]:
    """A long name, or pax's lines of `LENGTH KEY=VALUE`. An empty key stands for a malformed line."""
    if kind in b"LK":
        yield b"path" if kind == b"L" else b"linkpath", text.rstrip(b"\0")
        return
    at = 0
    while at < len(text):
        match = re.match(rb"(\d{1,7}) ([^=]+)=", text[at : at + 1024])
        end = at + int(match[1]) if match else 0
        if not match or end <= at + match.end() or text[end - 1 : end] != b"\n":
            yield b"", b""
            return
        yield match[2], text[at + match.end() : end - 1]
        at = end


class HardLinks:
    """A tar file stores a hard-linked file once. Finding it takes a pass over the headers, so that awaits a link."""

    def __init__(self, file: RangeFile, cursor: Callable[[int], AbstractContextManager[Cursor]], most: int) -> None:
        self._file, self._most = file, most
        table = cached_offsets(file, "tar-links", 3, lambda: _link_targets(cursor))
        #: The start of a link -> the start and size of its file's content.
        self._targets = {link: (start, size) for link, start, size in table.tolist()}
        #: For a compressed file, which has no random access: contents by their start.
        self._contents: dict[int, bytes] | None = None
        with cursor(most) as unpacked, suppress(BadCompression):
            if unpacked.size is None:
                self._contents = {}
                self._collect(unpacked, self._contents)

    def _collect(self, cursor: Cursor, contents: dict[int, bytes]) -> None:
        room = self._most
        for start, size in sorted(set(self._targets.values())):
            if size <= room:
                cursor.keep, cursor.longest = 0, None
                cursor.body(start - cursor.offset)
                cursor.keep, room = size, room - size
                contents[start] = cursor.body(size) or b""

    def content(self, link: Member, offset: int) -> bytes:
        """`offset` is where the record begins that `link.start` counts from."""
        if (target := self._targets.get(offset + link.start)) is None:
            problem = "which is no plain file earlier in the archive"
        elif self._contents is None and target[1] <= self._most:
            return self._file.read(*target)
        elif self._contents and target[0] in self._contents:
            return self._contents[target[0]]
        else:
            problem = "and the linked files take more than max_record_bytes"
        raise DataError(
            f"the member {link.name} is a link to {link.link}, {problem}. Pack with tar --hard-dereference.",
            "bad member",
        )


def _link_targets(cursor: Callable[[int], AbstractContextManager[Cursor]]) -> Iterator[tuple[int, int, int]]:
    files: dict[str, tuple[int, int]] = {}
    with cursor(0) as unpacked, suppress(BadCompression):
        for member in members(unpacked):
            if member.damage:  # The lost member may have been a newer file of any name.
                files.clear()
            elif member.size is not None:
                files[member.name] = member.end - member.size - -member.size % BLOCK, member.size
            elif member.link in files:
                files[member.name] = files[member.link]
                yield member.start, *files[member.link]
