"""Files with one JSON object on each line."""

import codecs
import itertools
import json
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ...engine import (
    Chunk,
    Column,
    Field,
    Job,
    Run,
    Sample,
    Spec,
    Traits,
    detached,
    probed_spec,
    stands_in_for,
)
from ...engine.origins import origin_codes
from ...errors import DataError, require
from ...file_reader import checked_spec
from ...storage.compression import is_damage, until_damage
from ...storage.locations import Paths
from ...storage.scanning import BAD_COMPRESSION, DAMAGE, Found
from ...storage.textfile import as_utf8
from ..shard_stream import CACHE_MB, Record, ShardStream
from ..writer import narrowed
from .json_types import FieldType, Kinds, add_kinds, settled
from .text_file import MARK, TextFile
from .text_table import TextTable
from .values import as_numbers, missing_value, parse_types, require_columns

#: Not strict, so that a tab may stand in a string as it is.
_DECODER = json.JSONDecoder(strict=False)
_BLANK = " \t\r\n\x1a"
_BETWEEN_RECORDS = re.compile(r"[\s,]*")
_RECORDS_AT_ONCE, _BYTES_AT_ONCE = 2048, 1 << 20
_MOST_KEYS = 10_000
#: Deeper values cannot be sent between processes.
_DEEPEST = 100
#: Stands between lines that are parsed at once. No file holds it, so it shows if lines run into each other.
_BETWEEN = secrets.randbits(59)
_ORIGIN_BITS = 40


class JSONL(ShardStream, TextTable):
    """One JSON object on each line of a file, or of a list, pattern or folder of them. Compressed files are a stream.

    Each sample has every key that occurs. One cached pass over the files settles each field's type, and lists of
    numbers become arrays. An absent or null value is NaN among floats, and otherwise None.

    Args:
        path: A file, a pattern, a folder or a URL, or a list of them.
        columns: The keys to read. By default all.
        types: By field: a dtype, `str`, or `object` for the values as JSON has them.
        fill: By field, the value for a missing one.
        encoding: For a file that is not UTF-8 and has no mark.
        scan: False spares a stream the first pass. Values then stay as JSON has them.
        shuffle_files: Gives a stream's files a new order each epoch.
        max_line_bytes: A longer line is an error.
        cache_mb: The room in the temporary folder for files that workers inflate. With 0, the main process does.

    Example:
        reader_function: jsonl
        path: corpus/*.jsonl.zst
        columns: [text]
    """

    traits = Traits(unsaved=(*TextTable.traits.unsaved, "cache_mb"))

    def __init__(
        self,
        path: Paths,
        columns: Sequence[str] | None = None,
        types: Mapping[str, Any] | None = None,
        fill: Mapping[str, Any] | None = None,
        encoding: str = "utf-8",
        scan: bool = True,
        shuffle_files: bool = False,
        max_line_bytes: int = 256 << 20,
        cache_mb: int = CACHE_MB,
    ) -> None:
        super().__init__(path, (".jsonl", ".ndjson", ".jsonlines", ".json"), encoding, max_line_bytes)
        self.compressed, self.shuffle_files = any(text.unpack for text in self.texts), shuffle_files
        self.set_traits(order="by_epoch" if shuffle_files else "kept")
        require(self.compressed or scan, "scan: false is for compressed files. Plain ones are scanned for their index.")
        require(self.compressed or not shuffle_files, "shuffle_files is for compressed files. Use the step `shuffle`.")
        dtypes, fill, where = parse_types(types), fill or {}, self.texts[0].name
        for text in self.texts:
            _put_on_single_lines(text)
        kind = f"jsonl-{codecs.lookup(encoding).name}-{max_line_bytes}"
        self._set_shards([text.file for text in self.texts], [text.unpack for text in self.texts], kind, cache_mb)
        places = self._scan_all() if scan else {name: {} for name in (*(columns or ()), *dtypes, *fill)}
        require_columns("types", dtypes, places, where)
        require_columns("fill", fill, places, where)
        self._all_keys = not scan and columns is None
        self._readers, fields, self._nan_is_null = {}, {}, set()
        for name in self._stored_columns(columns, places):
            field, convert = _declared(dtypes[name], places[name]) if name in dtypes else settled(name, places[name])
            self._readers[name] = convert, (missing := missing_value(name, field, fill))
            if field.dtype.kind != "f" and (name not in dtypes or dtypes[name].kind != "O"):
                self._nan_is_null.add(name)
            gaps = "null" in places[name] or "nan" in places[name]
            fields[name] = Field(object) if missing is None and gaps else field
        self._fields = fields if scan else {}

    def _scan_all(self) -> dict[str, dict[str, str]]:
        """For each field, where each kind of value first occurs."""
        found = [text.index("jsonl2", None, partial(_scan, text)) for text in self.texts]
        self._number_rows()
        if self._bounds[-1] == 1 and not self.compressed:
            _require_no_table(next(filter(len, self.texts)))
        places: dict[str, dict[str, str]] = {name: {} for facts in found for name in facts["kinds"]}
        for text, facts in zip(self.texts, found, strict=True):
            if len(text) and not facts["first"]:
                line = next(line for line in text.lines() if line.removeprefix(MARK).strip(_BLANK))
                try:
                    _record(line.encode("latin-1"))
                except DataError as error:
                    if not places:
                        raise DataError(f"{text.name}:{text.line_number(0)}: {error}", error.reason) from None
            for name, known in places.items() if facts["first"] else ():
                for kind, line in facts["kinds"].get(name, {"null": facts["first"]}).items():
                    known.setdefault(kind, f"{text.name}:{line}")
        return places

    @property
    def indexed(self) -> bool:
        return not self.compressed

    def natural_spec(self) -> Spec:
        return super().natural_spec() if self._fields else probed_spec(self)

    def _sample(self, which: int, row: bytes, names: Sequence[str] | None = None) -> Sample:
        record = _record(row)
        sample = record if self._all_keys else {}
        for name in self._readers if names is None else names:
            sample[name] = self._value(name, record.get(name))
        return sample

    def _value(self, name: str, value: Any) -> Any:
        convert, missing = self._readers[name]
        if value is None or (type(value) is float and value != value and name in self._nan_is_null):
            return detached(missing)
        try:
            return convert(value) if convert else value
        except (ValueError, OverflowError):
            raise DataError(
                f"the field '{name}' is {value!r:.60}, which does not fit its type. Correct it, or `types`.",
                "wrong type",
            ) from None

    def _columns(self, which: int, rows: list[bytes], names: Sequence[str]) -> dict[str, Column] | None:
        if (records := _records(rows)) is None:
            return None
        return {name: self._column(name, list(map(dict.get, records, itertools.repeat(name)))) for name in names}

    def _column(self, name: str, values: list[Any]) -> Column:
        convert, kinds, field = self._readers[name][0], set(map(type, values)), self._fields[name]
        if kinds == {str} and convert in (None, _as_text):
            return values
        if field.numeric and kinds in ({int}, {float}):
            with suppress(ValueError, OverflowError):
                wide = np.fromiter(values, np.int64 if kinds == {int} else np.float64, len(values))
                return wide if wide.dtype == field.dtype else narrowed(name, wide, field.dtype)
        return [self._value(name, value) for value in values]

    # As a stream. A record's offset is its line, and its origin is its file and line in one number.

    @property
    def _line_bits(self) -> int:
        return _ORIGIN_BITS - (len(self.texts) - 1).bit_length()

    def _shard_records(self, which: int) -> Iterator[Found]:
        number = 0
        try:
            for number, line in enumerate(self.texts[which].lines(), 1):
                if line[0] == "{" or line.removeprefix(MARK).strip(_BLANK):
                    yield Found(number, len(line), line.encode("latin-1"))
        except Exception as error:
            if not is_damage(error):
                raise
            yield Found(number + 1, BAD_COMPRESSION)

    def parse(self, record: Record) -> Sample:
        which, _, found = record
        if found.length < 0:
            raise DataError(f"{DAMAGE[found.length]}. Copy the file again, or set on_error.", "damaged file")
        return self._whole_sample(which, found.data)

    def _decode_together(self, records: Any) -> dict[str, Column]:
        which, names = np.array([record[0] for record in records]), [*self._fields, *self._partitions]
        return self._table(which, lambda _, places: [records[place][2].data for place in places.tolist()], names)

    def _parsed(self, tickets: Chunk, job: Job) -> Chunk:
        if self._fields and not checked_spec(self) and stands_in_for(self, "_decode_together", "parse"):
            columns = job.try_fast_path(self, lambda: self._decode_together(tickets.columns["record"]))
            if columns is not None:
                return tickets.with_columns(columns)
        return super()._parsed(tickets, job)

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        for chunk in super().tickets(run, start, rows):
            if self.compressed:
                bits = self._line_bits
                places = [(which << bits) + found[0] for which, _, found in chunk.columns["record"]]
                chunk.origins = origin_codes(self.facts.uid, np.array(places, np.int64))
            yield chunk

    def origin(self, index: int) -> str:
        if not self.compressed:
            return super().origin(index)
        which, line = divmod(index, 1 << self._line_bits)
        return f"{self.texts[which].name}:{line}"


def _record(row: bytes) -> dict[str, Any]:
    try:
        text = row.decode().strip(_BLANK + "\ufeff")  # Joining files leaves their marks in the middle.
        record, end = _DECODER.raw_decode(text)
    except UnicodeDecodeError:
        raise DataError(
            "the line is not UTF-8. Set `encoding` (to gbk or cp1252, say), or save the file as UTF-8.",
            "wrong encoding",
        ) from None
    except (ValueError, RecursionError) as error:
        reason = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        advice = "If this is UTF-16, set `encoding`." if "\0" in text else "Correct it, or set on_error."
        raise DataError(
            f"the line is cut short or is not JSON ({reason}): {text[:60]!r}. {advice}", "not JSON"
        ) from None
    if type(record) is not dict or text[end:] not in ("", ","):
        raise DataError(f"a line must hold one JSON object, and this is {text[:60]!r}. Correct it.", "not JSON")
    if _too_deep(row, record):
        raise DataError(f"the line is nested more than {_DEEPEST} deep. Correct it, or set on_error.", "not JSON")
    return record


def _too_deep(row: bytes, record: Any) -> bool:
    if len(row) <= 2 * _DEEPEST or row.count(b"{") + row.count(b"[") <= _DEEPEST:
        return False
    level = [record]
    for _ in range(_DEEPEST):
        level = [v for x in level for v in (x.values() if type(x) is dict else x) if type(v) in (dict, list)]
    return bool(level)


def _records(rows: list[bytes]) -> list[dict[str, Any]] | None:
    """`_record` for many rows in one call of the parser. None: one of them needs a closer look."""
    try:
        values = _DECODER.decode((b"[%b]" % (b",%d," % _BETWEEN).join(rows)).decode())
    except (ValueError, RecursionError):
        return None
    records: list[dict[str, Any]] = values[::2]
    if values[1::2] != [_BETWEEN] * (len(rows) - 1) or set(map(type, records)) != {dict} or len(records) != len(rows):
        return None
    return None if max(map(len, rows)) > 2 * _DEEPEST and any(map(_too_deep, rows, records)) else records


def _require_no_table(text: TextFile) -> None:
    """pandas' `to_json` puts a whole table into one object, unless it is told otherwise."""
    record: dict[str, Any] = {}
    with suppress(DataError):
        record = _record(text.rows(np.array([0]))[0])
    inner = {tuple(value) if type(value) is dict else () for value in record.values()}
    by_index = len(inner) == 1 and () not in inner and any(all(map(str.isdecimal, keys)) for keys in (record, *inner))
    if by_index or record.keys() - {"index"} in ({"columns", "data"}, {"schema", "data"}):
        raise DataError(
            f"{text.name} holds a whole table as one object. Write one object on each line, as pandas does with "
            'to_json(orient="records", lines=True).'
        )


def _scan(text: TextFile, facts: dict[str, Any]) -> Iterator[tuple[int, int]]:
    kinds: Kinds = {}
    facts.update(kinds=kinds, first=0)
    records: list[dict[str, Any]] = []
    numbers: list[int] = []

    def take_in() -> None:
        if records:
            facts["first"] = facts["first"] or numbers[0]
            add_kinds(kinds, records, numbers, facts["first"])
        if len(kinds) > _MOST_KEYS:
            raise DataError(f"{text.name}: over {_MOST_KEYS:,} different keys. Move such keys into a nested object.")
        records.clear()
        numbers.clear()

    offset = taken = 0
    with until_damage():
        for number, line in enumerate(text.lines(), 1):
            if line[0] == "{" or line.removeprefix(MARK).strip(_BLANK):
                if not text.unpack or not taken + len(records):  # A stream needs no offsets.
                    yield offset, number
                try:
                    records.append(_record(line.encode("latin-1")))
                    numbers.append(number)
                except DataError:
                    pass
            offset += len(line)
            if len(records) == _RECORDS_AT_ONCE or offset - taken > _BYTES_AT_ONCE:
                take_in()
                taken = offset
    take_in()


def _put_on_single_lines(file: TextFile) -> None:
    """Rewrite one JSON array, or indented objects, in memory. Each record stays on the line where it starts."""
    with until_damage(), file.open() as opened:
        start = opened.read(256)
        if not re.match(rb"(\xef\xbb\xbf)?\s*(\[\s*\{|\{[ \t]*[\r\n])", start):
            return
        data = start + opened.read(file.max_line_bytes)
        if opened.read(1):
            raise DataError(
                f"{file.name} is one JSON array or holds indented objects, and is larger than max_line_bytes. "
                "Write one object on each line, as `jq -c '.[]'` does."
            )
        text, parts, last = as_utf8(data, file.name).decode(), list[str](), 0
        try:
            for begin, record in _values_in(text):
                line_ends = max(text.count("\n", last, begin), bool(parts))
                parts.append("\n" * line_ends + json.dumps(record, ensure_ascii=False))
                last = begin
        except (ValueError, RecursionError) as error:
            raise DataError(
                f"{file.name} begins as one JSON array or as indented objects, but is not valid ({error}). "
                "Correct it, or write one object on each line."
            ) from None
        file.hold("".join(parts).encode(errors="backslashreplace"))  # Half a surrogate pair stays an escape.


def _values_in(text: str) -> Iterator[tuple[int, Any]]:
    """The items of one array, or else the values that follow each other, each after its offset."""
    in_array = text.lstrip().startswith("[")
    at = text.index("[") + 1 if in_array else 0
    while (at := _BETWEEN_RECORDS.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        if in_array and text[at] == "]":
            if text[at + 1 :].strip(_BLANK):  # With a list on each line, the items are not the samples.
                raise json.JSONDecodeError("more follows the array", text, at)
            return
        record, end = _DECODER.raw_decode(text, at)
        yield at, record
        at = end
    if in_array:
        raise json.JSONDecodeError("it is cut short", text, at)


def _declared(dtype: np.dtype[Any], places: dict[str, str]) -> FieldType:
    if dtype.kind == "O":
        return FieldType(Field(object), None)
    if dtype.kind == "U":
        return FieldType(Field(str), _as_text)
    depth = max((kind.count("[") + 1 for kind in places if kind.endswith("list")), default=0)
    return FieldType(Field(dtype, [None] * depth), partial(as_numbers, dtype=dtype))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
