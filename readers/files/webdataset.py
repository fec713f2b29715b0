"""Tar shards in which neighbouring members with one key make a sample: `a/7.jpg` and `a/7.cls`."""

import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from ..engine import Sample, Traits
from ..errors import ConfigError, DataError, require, warn_once
from ..storage.locations import Paths, expand, is_url
from ..storage.scanning import BAD_HEADER, DAMAGE, REMARK, Cursor, Found
from ..storage.textfile import as_text
from .record_files import MAX_RECORD_BYTES, RecordFiles, ShardBy
from .shard_stream import CACHE_MB
from .tar_members import BLOCK, ZEROS, HardLinks, Member, members, parse_header

_KEY = "__key__"
_NUMBER_RANGE, _CHOICES = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}"), re.compile(r"\{([^{}]*,[^{}]*)\}")
#: WebDataset keeps top-level names of the form `__x__`, and all below them, for metadata.
_METADATA_NAME = re.compile(r"__[^/]*__(?:/|$)")
_APART, _METADATA = REMARK, REMARK - 1
_MOST_SHARDS = 10**6
#: So many of a file's first keys are remembered, to notice one that comes again.
_WATCHED_KEYS = 1 << 17
#: So many files' links are kept at a time. For a compressed file that includes their contents.
_MOST_LINK_TABLES = 2


class WebDataset(RecordFiles):
    """Tar shards, named by a glob, a list or `shard-{000..099}.tar`. Members with one key make a sample.

    Yields `__key__` and a field for each extension: `cls` is a number, `txt` is text, and the rest are bytes.

    Args:
        path: A file, a pattern, a URL or a range in braces, or a list of them.
        columns: Selects and names the fields, as in `{image: [jpg, png], label: cls}`.
        num_samples: The most samples in an epoch, for each shard.
        shuffle_files: Gives the files a new order each epoch.
        shard_by: Deals whole `files`, or equal runs of `rows`, to the launcher's ranks.
        num_shards: Their number, if it is not the launcher's.
        shard_id: Which of them this is.
        max_record_bytes: A larger record is a bad sample.
        read_metadata: Makes samples of top-level names of the form `__x__` too.
        cache_mb: The room in the temporary folder for files that workers inflate. With 0, the main process does.

    Example:
        reader_function: webdataset
        path: train-{000..099}.tar
        columns: {image: jpg, label: cls}
    """

    kind = "tar"
    # States from before there was `read_metadata` count the metadata, and must load with it.
    traits = Traits(unsaved=(*RecordFiles.traits.unsaved, "read_metadata"))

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
        read_metadata: bool = False,
        cache_mb: int = CACHE_MB,
    ) -> None:
        self.read_metadata, self._index_version = read_metadata, "3-all" if read_metadata else "3"
        require(columns is None or (columns and not isinstance(columns, str)), "columns must list at least one field.")
        named = columns if isinstance(columns, Mapping) else {name: name for name in columns or ()}
        self.columns = {name: [given] if isinstance(given, str) else given for name, given in named.items()}
        for name, given in self.columns.items():
            sound = isinstance(given, (list, tuple)) and given and all(isinstance(item, str) for item in given)
            require(sound, f"columns.{name} must be an extension or a list of them, not {given!r}.")
        patterns = path if isinstance(path, (list, tuple)) else [path]
        try:
            paths = expand(_names(patterns, choices=False))
        except ConfigError:  # Only now, since a file's own name may hold `{a,b}` or `::`.
            if _names(patterns, choices=True) == _names(patterns, choices=False):
                raise
            paths = expand(_names(patterns, choices=True))
        self._links: dict[int, HardLinks] = {}
        super().__init__(paths, num_samples, shuffle_files, shard_by, num_shards, shard_id, max_record_bytes, cache_mb)

    def _starts_plainly(self, start: bytes) -> bool:
        return parse_header(start[:BLOCK]) is not None

    def _members(self, cursor: Cursor) -> Iterator[Member]:
        return members(cursor) if self.read_metadata else _without_metadata(members(cursor))

    def _scan(self, cursor: Cursor) -> Iterator[Found]:
        """Damage spoils the samples on both sides of it, as either may have lost a member."""
        key: str | None = None
        start = end = damage = 0
        parts: list[bytes] = []
        for member in self._members(cursor) if self.read_metadata else _with_remark(self._members(cursor)):
            if member.damage <= REMARK:
                yield Found(member.start, member.damage)
            elif member.damage:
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

    def _remark(self, which: int, offset: int, remark: int) -> None:
        file = self.files[which]
        if remark == _METADATA:
            warn_once(
                ("tar metadata", self.files[0].path, self.files[0].version),
                f"{file.name}: members under a top-level name of the form __x__, first at offset {offset}, are passed "
                "over as metadata. To read them as samples, or to go on from a state that was saved when they were, "
                "set read_metadata: true.",
            )
            return
        raise ConfigError(
            f"{file.name}: members with one key lie apart, first at offset {offset}, so they would make separate, "
            "incomplete samples. Pack the members of a sample side by side (tar --sort=name)."
        )

    def _decode_at(self, which: int, offset: int, record: bytes) -> Sample:
        return self._decode(record, lambda link: self._links_of(which).content(link, offset))

    def _links_of(self, which: int) -> HardLinks:
        if (links := self._links.get(which)) is None:
            links = HardLinks(self.files[which], partial(self._cursor, which), self.max_record_bytes)
            kept = list(self._links.items())[1 - _MOST_LINK_TABLES :] if self.compressed else self._links.items()
            self._links = dict([*kept, (which, links)])
        return links

    def _decode(self, record: bytes, linked: Callable[[Member], bytes] | None = None) -> Sample:
        sample: Sample = {}
        for member in self._members(Cursor(io.BytesIO(record + ZEROS), len(record) + BLOCK, len(record))):
            if member.damage == _METADATA:
                continue
            if member.damage or (member.key and sample.setdefault(_KEY, member.key) != member.key):
                raise DataError(f"{DAMAGE[BAD_HEADER]}. The file has changed: build the reader anew.", "changed file")
            if member.key is None:
                continue
            if member.link and linked:
                member = member._replace(body=(content := linked(member)), size=len(content))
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


def _without_metadata(found: Iterator[Member]) -> Iterator[Member]:
    """Marks the first member that it leaves out."""
    marked = False
    for member in found:
        if member.damage or member.key is None or not _METADATA_NAME.match(member.name):
            yield member
        elif not marked:
            marked = True
            yield Member(member.start, damage=_METADATA)


def _with_remark(found: Iterator[Member]) -> Iterator[Member]:
    """Marks the first key that comes again with another extension. With the same one, it is just another sample."""
    seen: dict[str, list[str]] = {}
    key: str | None = None
    extensions: list[str] = []
    for member in found:
        if member.key is not None:
            if member.key != key:
                key, extensions = member.key, []
                if key in seen and member.extension not in seen[key]:
                    yield from (Member(member.start, damage=_APART), member)
                    yield from found
                    return
                if len(seen) < _WATCHED_KEYS:
                    seen.setdefault(key, extensions)
            extensions.append(member.extension)
        yield member


def _first_of(extensions: Sequence[str], sample: Sample) -> Any:
    for extension in map(str.lower, extensions):
        if extension in sample:
            return _value(extension, sample[extension])
    advice = "Correct `columns`, or pack the members of a sample side by side (tar --sort=name)."
    if any(name.endswith(f".{extension.lower()}") for name in sample for extension in extensions):
        advice = (
            "A key ends at the first dot of a file's name, and all the rest is its extension. "
            "Take the other dots out of the names, or give the whole extension in `columns`."
        )
    raise DataError(
        f"the sample {sample[_KEY]!r} has no {' or '.join(extensions)}, only {list(sample)[1:9]}. {advice}",
        "missing member",
    )


def _value(extension: str, data: bytes) -> Any:
    kind = extension.rpartition(".")[2]
    try:
        return int(as_text(data)) if kind == "cls" else as_text(data) if kind == "txt" else data
    except ValueError:
        wanted = "a whole number" if kind == "cls" else "UTF-8"
        raise DataError(f"the member .{extension} must be {wanted}, not {data[:40]!r}.", "bad label") from None


def _names(patterns: Sequence[Any], choices: bool) -> list[Any]:
    names = (name for pattern in patterns for part in _split(pattern, choices) for name in _braced(part, choices))
    found = list(itertools.islice(names, _MOST_SHARDS + 1))
    require(len(found) <= _MOST_SHARDS, "The braces in path must name under a million shards.")
    return found


def _split(pattern: Any, local_too: bool) -> list[Any]:
    """Between URLs of different protocols, `::` is fsspec's chain and separates nothing."""
    if not isinstance(pattern, str):
        return [pattern]
    parts = pattern.split("::")
    if not is_url(pattern):
        return parts if local_too else [pattern]
    return parts if all(part.startswith(pattern.partition(":")[0] + "://") for part in parts) else [pattern]


def _braced(pattern: Any, choices: bool) -> Iterator[Any]:
    numbers = isinstance(pattern, str) and _NUMBER_RANGE.search(pattern)
    listed = choices and isinstance(pattern, str) and _CHOICES.search(pattern)
    items: Iterable[str]
    if listed and not (numbers and numbers.start() < listed.start()):
        match, items = listed, listed[1].split(",")
    elif numbers:
        match, (first, last) = numbers, numbers.groups()
        sound = 0 <= int(last) - int(first) < _MOST_SHARDS
        require(sound, f"{match[0]} must count upwards, through under a million shards.")
        items = (str(number).zfill(len(first)) for number in range(int(first), int(last) + 1))
    else:
        yield pattern
        return
    for item in items:
        yield from _braced(pattern[: match.start()] + item + pattern[match.end() :], choices)
