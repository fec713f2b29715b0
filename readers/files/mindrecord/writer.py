"""Writes MindRecord files of version 3.0, each with the SQLite index that MindSpore insists on."""

import contextlib
import glob
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...engine import Field, Sample
from ...errors import ConfigError, DataError, ReaderError, require, require_choice, require_count
from ...host.imports import optional
from ...storage.locations import PathName
from ..writer import BUFFER_BYTES, ROW_OVERHEAD, Writer, folder_and_name, writer_spec
from .file import LARGEST_HEADER, LARGEST_PAGE, PREFIX, MindRecordFile
from .rows import TYPES, RowCodec, check_schema, is_blob, plain

_PLACE_COLUMNS = (
    *("ROW_ID", "PAGE_ID_RAW", "PAGE_OFFSET_RAW", "PAGE_OFFSET_RAW_END"),
    *("ROW_GROUP_ID", "PAGE_ID_BLOB", "PAGE_OFFSET_BLOB", "PAGE_OFFSET_BLOB_END"),
)
_SQL_TYPES = {"i": "INTEGER", "f": "NUMERIC", "U": "TEXT"}


class MindRecordWriter(Writer):
    """Writes a MindRecord set. Use it in a `with` block, and call `write` with each row.

    `schema` gives each field's type and shape. `index_fields` are the scalars that MindSpore can search and sample
    by; by default, the integers and strings. Rows are dealt in turn to `num_shards` files: `path`, or with several,
    `path` and a number. A row must fit in `page_size` bytes. The two sizes default to MindSpore's.
    """

    def __init__(
        self,
        path: PathName,
        schema: Mapping[str, Any],
        index_fields: Sequence[str] | None = None,
        num_shards: int = 1,
        overwrite: bool = False,
        description: str = "",
        header_size: int = 1 << 24,
        page_size: int = 1 << 25,
    ) -> None:
        spec = dict(sorted(writer_spec(schema).items()))
        check_schema(spec)
        for option, value, least, most in (
            ("num_shards", num_shards, 1, 1000),
            ("header_size", header_size, 1 << 14, LARGEST_HEADER),
            ("page_size", page_size, 1 << 15, LARGEST_PAGE),
        ):
            require_count(option, value, least)
            require(value <= most, f"{option} can be {most:,} at most, not {value:,}.")
        if index_fields is None:
            index_fields = [name for name, field in spec.items() if not is_blob(field) and field.dtype.kind != "f"]
        self._index_fields, self._create_table = list(index_fields), _table_statement(index_fields, spec)
        self._codec = RowCodec(spec, [name for name, field in spec.items() if is_blob(field)], packed=True)
        folder, self._stem = folder_and_name(path)
        names = _shard_names(self._stem, num_shards)
        self._shards = [_Pages(number, int(header_size), int(page_size)) for number in range(num_shards)]
        self._buffered = 0
        self._header: dict[str, Any] = {
            "version": "3.0",
            "header_size": int(header_size),
            "page_size": int(page_size),
            "schema": [
                {
                    "desc": str(description),
                    "blob_fields": self._codec.blobs,
                    "schema": {name: _declared(field) for name, field in spec.items()},
                }
            ],
            "index_fields": [{"index_field": name, "schema_id": 0} for name in index_fields] or None,
            "shard_addresses": names,
            "compression_size": 0,
            "statistics": None,
        }
        self._header_bytes(self._shards[-1])
        # The first shard appears last.
        super().__init__(folder, [*(f"{name}.db" for name in names), *reversed(names)], spec, overwrite)

    def _encode(self, sample: Sample) -> tuple[bytes, bytes, list[Any]]:
        raw, blob = self._codec.encode(sample)
        if (size := PREFIX + max(len(raw), len(blob))) > self._header["page_size"]:
            raise DataError(f"it takes {size:,} bytes, and page_size is {self._header['page_size']:,}. Raise that.")
        values = [plain(sample[name]) for name in self._index_fields]
        if any(value != value for value in values):
            raise DataError("an index field is NaN, which SQLite cannot hold. Leave it out of index_fields.")
        return raw, blob, [item for value in values for item in (0, value)]

    def _append(self, encoded: tuple[bytes, bytes, list[Any]]) -> None:
        self._shards[self._count % len(self._shards)].add(*encoded)
        self._buffered += 2 * len(encoded[0]) + len(encoded[1]) + ROW_OVERHEAD
        if self._buffered > BUFFER_BYTES:
            self._flush()

    def _flush(self) -> None:
        """Files are open only here, and one at a time, so a thousand shards need no thousand descriptors."""
        for name, shard in zip(self._header["shard_addresses"], self._shards, strict=True):
            new = not os.path.exists(self._staged(name))
            with open(self._staged(name), "wb" if new else "rb+") as file:
                for offset, data in shard.unwritten.values():
                    file.seek(offset)
                    file.write(data)
            with _database(self._staged(f"{name}.db")) as database:
                if new:
                    database.execute(self._create_table)
                    database.execute("CREATE TABLE SHARD_NAME(NAME TEXT NOT NULL)")
                    database.execute("INSERT INTO SHARD_NAME VALUES(?)", [name])
                marks = ",".join("?" * (len(_PLACE_COLUMNS) + 2 * len(self._index_fields)))
                database.executemany(f"INSERT INTO INDEXES VALUES({marks})", shard.unindexed)
            shard.unwritten, shard.unindexed = {}, []
        self._buffered = 0

    def _finish(self) -> None:
        self._flush()
        for name, shard in zip(self._header["shard_addresses"], self._shards, strict=True):
            with open(self._staged(name), "rb+") as file:
                file.write(self._header_bytes(shard))

    def _header_bytes(self, shard: "_Pages") -> bytes:
        header = {**self._header, "shard_id": shard.number, "page": shard.pages or None}
        data = _prefixed(json.dumps(header, separators=(",", ":")).encode())
        require(
            len(data) <= shard.header_size,
            f"The header takes {len(data):,} bytes, and header_size is {shard.header_size:,}. Raise it, or page_size.",
        )
        return data

    def _claimed(self) -> Sequence[str]:
        """Also a set that was written to this path with another number of shards: a glob would read both."""
        names = set(self._header["shard_addresses"])
        for name in glob.glob(glob.escape(self._stem) + "*", root_dir=self._folder):
            if re.fullmatch(r"\d{0,3}", name[len(self._stem) :]):
                with contextlib.suppress(ReaderError, OSError):
                    old = MindRecordFile(self._final(name)).addresses
                    if name in old and old == _shard_names(self._stem, len(old)):
                        names.add(name)
        return [name + suffix for suffix in ("", ".db") for name in sorted(names)]


class _Pages:
    """Lays out one shard. A group of rows ends when either of its pages is full, so no row is ever moved."""

    def __init__(self, number: int, header_size: int, page_size: int) -> None:
        self.number, self.header_size, self.page_size = number, header_size, page_size
        self.rows = self.groups = 0
        self.pages: list[dict[str, Any]] = []
        self.raw: dict[str, Any] = {}
        self.blob: dict[str, Any] = {}
        #: By page: where its unwritten bytes start in the file, and those bytes.
        self.unwritten: dict[int, tuple[int, bytearray]] = {}
        self.unindexed: list[tuple[Any, ...]] = []

    def add(self, raw: bytes, blob: bytes, indexed: list[Any]) -> None:
        if raw_is_full := self._is_full(self.raw, raw):
            self.raw = self._new_page("RAW_DATA", len(self.pages) - self.groups, 0, [])
        if raw_is_full or self._is_full(self.blob, blob):
            self.raw["row_group_ids"].append({"id": self.groups, "offset": self.raw["page_size"]})
            self.blob = self._new_page("BLOB_DATA", self.groups, self.rows, [{"id": 0, "offset": 0}])
            self.groups += 1
        places = *self._put(self.raw, raw), self.groups - 1, *self._put(self.blob, blob)
        self.unindexed.append((self.rows, *places, *indexed))
        self.rows = self.blob["end_row_id"] = self.rows + 1

    def _is_full(self, page: dict[str, Any], part: bytes) -> bool:
        return not page or page["page_size"] + PREFIX + len(part) > self.page_size

    def _new_page(self, kind: str, number: int, first_row: int, groups: list[dict[str, int]]) -> dict[str, Any]:
        page = {"page_id": len(self.pages), "shard_id": self.number, "page_type": kind, "page_type_id": number}
        self.pages.append({**page, "start_row_id": first_row, "end_row_id": 0, "row_group_ids": groups, "page_size": 0})
        return self.pages[-1]

    def _put(self, page: dict[str, Any], part: bytes) -> tuple[int, int, int]:
        number, start = page["page_id"], page["page_size"]
        offset = self.header_size + number * self.page_size + start
        self.unwritten.setdefault(number, (offset, bytearray()))[1].extend(_prefixed(part))
        page["page_size"] += PREFIX + len(part)
        return number, start, page["page_size"]


def _shard_names(stem: str, count: int) -> list[str]:
    return [f"{stem}{number:0{len(str(count - 1))}}" for number in range(count)] if count > 1 else [stem]


def _prefixed(data: bytes) -> bytes:
    return len(data).to_bytes(PREFIX, "little") + data


def _declared(field: Field) -> dict[str, Any]:
    [kind] = (name for name, dtype in TYPES.items() if dtype == field.dtype)
    return {"type": kind, **({"shape": [int(size or -1) for size in field.shape]} if field.shape else {})}


def _table_statement(index_fields: Sequence[str], spec: Mapping[str, Field]) -> str:
    require(not isinstance(index_fields, str), f"The index fields are a list, as in [{index_fields!r}].")
    columns, key = [f"{name} INT NOT NULL" for name in _PLACE_COLUMNS], ["ROW_ID"]
    for number, name in enumerate(index_fields):
        require_choice("An index field", name, spec)
        require(not is_blob(spec[name]), f"'{name}' is a blob, and only single numbers and strings can be indexed.")
        columns += [f"INC_{number} INT", f'"{name}_0" {_SQL_TYPES[spec[name].dtype.kind]}']
        key.append(f"INC_{number}")
    if len({"inc", *map(str.lower, index_fields)}) <= len(index_fields):
        raise ConfigError(f"The index fields {list(index_fields)} must differ in more than case, and none can be inc.")
    return f"CREATE TABLE INDEXES({', '.join(columns)}, PRIMARY KEY({', '.join(key)}))"


@contextlib.contextmanager
def _database(path: str) -> Iterator[Any]:
    sqlite3 = optional("sqlite3", "Writing MindRecord")
    try:
        with contextlib.closing(sqlite3.connect(path)) as database:
            # A failed write is thrown away whole, and a finished one is synced before it is published.
            database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            yield database
            database.commit()
    except sqlite3.Error as error:
        raise OSError(f"{path}: the index cannot be written ({error})") from None
