"""Tar shards in which neighbouring members with one key make a sample: `a/7.jpg` and `a/7.cls`."""

import io
import re
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..engine.chunk import Sample
from ..errors import DataError, require
from ..storage.locations import Paths, expand
from ..storage.scanning import BAD_HEADER, CUT, DAMAGE, Cursor, Found
from .record_files import MAX_RECORD_BYTES, RecordFiles, ShardBy

_KEY = "__key__"
_BLOCK, _ZEROS = tarfile.BLOCKSIZE, bytes(tarfile.BLOCKSIZE)
_EXTENSIONS = (b"L", b"K", b"x", b"X", b"g")  # Headers whose body describes what follows.
_LONGEST_EXTENSION = 1 << 20
_MEMBER_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)", re.DOTALL)
_NUMBER_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}")


class WebDataset(RecordFiles):
    """Tar shards, named by a glob, a list or `shard-{000..099}.tar`. Members with one key make a sample.

    Yields `__key__` and a field for each extension: `cls` is a number, `txt` is text, and the rest are bytes.
    `columns` selects and names them, as in `{image: [jpg, png], label: cls}`. The other options are `tfrecord`'s.
    """

    kind = "tar"

    def __init__(
        self,
        path: Paths,
        columns: Mapping[str, str | Sequence[str]] | Sequence[str] | None = None,
        num_samples: int | None = None,
        shuffle_files: bool = False,
        shard_by: ShardBy = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        max_record_bytes: int = MAX_RECORD_BYTES,
    ) -> None:
        require(columns is None or (columns and not isinstance(columns, str)), "columns must list at least one field.")
        named = columns if isinstance(columns, Mapping) else {name: name for name in columns or ()}
        self.columns = {name: [given] if isinstance(given, str) else given for name, given in named.items()}
        for name, given in self.columns.items():
            sound = isinstance(given, (list, tuple)) and given and all(isinstance(item, str) for item in given)
            require(sound, f"columns.{name} must be an extension or a list of them, not {given!r}.")
        patterns = path if isinstance(path, (list, tuple)) else [path]
        paths = expand([name for pattern in patterns for name in _numbered(pattern)])
        super().__init__(paths, num_samples, shuffle_files, shard_by, num_shards, shard_id, max_record_bytes)

    def _starts_plainly(self, start: bytes) -> bool:
        return _header(start[:_BLOCK]) is not None

    def _scan(self, cursor: Cursor) -> Iterator[Found]:
        """Damage spoils the samples on both sides of it, as either may have lost a member."""
        key: str | None = None
        start = end = damage = 0
        parts: list[bytes] = []
        for member in _members(cursor):
            if member.damage:
                start = start if key or damage else member.start
                key, damage = None, damage or member.damage
            elif member.key is not None:
                if member.key != key and (key or not damage):
                    if key:
                        yield Found(start, damage or end - start, b"".join(parts))
                    start, end, damage, parts = member.start, member.start, 0, []
                if member.end - start <= cursor.keep:
                    parts += [member.head, member.body]
                key, end = member.key, member.end
        if key or damage:
            yield Found(start, damage or end - start, b"".join(parts))

    def _decode(self, record: bytes) -> Sample:
        sample: Sample = {}
        for member in _members(Cursor(io.BytesIO(record + _ZEROS), len(record) + _BLOCK, len(record))):
            if member.damage or (member.key and sample.setdefault(_KEY, member.key) != member.key):
                raise DataError(f"{DAMAGE[BAD_HEADER]}. The file has changed: build the reader anew.", "changed file")
            if member.key is None:
                continue
            if member.size is None or member.extension in sample:
                problem = "is a link or a sparse file" if member.size is None else "occurs twice"
                raise DataError(
                    f"the member {member.key}.{member.extension} {problem}. Pack each file once, as a plain file.",
                    "bad member",
                )
            sample[member.extension] = member.body[: member.size]
        if not sample:
            raise DataError("the sample is gone. The file has changed: build the reader anew.", "changed file")
        if not self.columns:
            return {extension: _value(extension, data) for extension, data in sample.items()}
        return {name: _first_of(extensions, sample) for name, extensions in self.columns.items()}


def _first_of(extensions: Sequence[str], sample: Sample) -> Any:
    for extension in map(str.lower, extensions):
        if extension in sample:
            return _value(extension, sample[extension])
    raise DataError(
        f"the sample {sample[_KEY]!r} has no {' or '.join(extensions)}, only {list(sample)[1:]}. Correct `columns`, "
        "or pack the members of a sample side by side (tar --sort=name).",
        "missing member",
    )


def _value(extension: str, data: bytes) -> Any:
    kind = extension.rpartition(".")[2]
    try:
        return int(data) if kind == "cls" else data.decode() if kind == "txt" else data
    except ValueError:
        wanted = "a whole number" if kind == "cls" else "UTF-8"
        raise DataError(f"the member .{extension} must be {wanted}, not {data[:40]!r}.", "bad label") from None


def _numbered(pattern: Any) -> Iterator[Any]:
    if not isinstance(pattern, str) or not (match := _NUMBER_RANGE.search(pattern)):
        yield pattern
        return
    first, last = match.groups()
    require(0 <= int(last) - int(first) < 10**6, f"{match[0]} must count upwards, through under a million shards.")
    for number in range(int(first), int(last) + 1):
        yield from _numbered(pattern[: match.start()] + str(number).zfill(len(first)) + pattern[match.end() :])


class _Member(NamedTuple):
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


def _header(block: bytes) -> tarfile.TarInfo | None:
    try:
        header = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return None
    return header if 0 <= header.size < (_LONGEST_EXTENSION if header.type in _EXTENSIONS else 1 << 62) else None


def _members(cursor: Cursor) -> Iterator[_Member]:
    """Header by header, because iterating a TarFile ends silently at a damaged one."""
    ended, head, overrides = False, b"", dict[bytes, bytes]()
    while block := cursor.read(_BLOCK):
        start = cursor.offset - len(block) - len(head)
        if ended := not head and block == _ZEROS[: len(block)] and (ended or len(block) == _BLOCK):
            continue  # Another archive may follow.
        if (header := _header(block)) is None:
            yield _Member(start, damage=BAD_HEADER if len(block) == _BLOCK or not start else CUT)
            ended, head, overrides = True, b"", {}
            continue
        if header.type in _EXTENSIONS and len(head) < _LONGEST_EXTENSION:
            text = cursor.read(header.size + -header.size % _BLOCK)
            head += block + text
            if header.type != b"g":
                overrides.update(_overrides(header.type, text[: header.size]))
            continue
        size = int(given) if (given := overrides.get(b"size", b"")[:18]).isdigit() else header.size
        size = 0 if header.isdir() or header.islnk() or header.issym() else size
        if (body := cursor.body(size + -size % _BLOCK)) is None:
            yield _Member(start, damage=CUT)
            return
        name = overrides[b"path"].decode(errors="surrogateescape") if b"path" in overrides else header.name
        match = None if header.isdir() else _MEMBER_NAME.fullmatch(name)
        key, extension = (match[1], match[2].lower()) if match else (None, "")
        plain = header.isreg() and not header.issparse() and not any(b"sparse" in word for word in overrides)
        damage = BAD_HEADER if b"" in overrides else 0
        yield _Member(start, cursor.offset, damage, key, extension, size if plain else None, head + block, body)
        head, overrides = b"", {}
    if not ended:
        yield _Member(cursor.offset, damage=CUT)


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
