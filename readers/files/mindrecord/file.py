"""One file of a set: a JSON header, then pages of length-prefixed rows. It has no magic number and no checksum."""

import itertools
import json
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from ...engine import Field
from ...errors import DataError
from ...storage.ranges import RangeFile
from .rows import TYPES, RowCodec, check_schema, is_blob

PREFIX = 8
LARGEST_HEADER, LARGEST_PAGE = 1 << 27, 1 << 28
#: In place of a row's length.
LOST = -1


class _Group(NamedTuple):
    """Neighbouring rows. Their raw parts fill one range of the file, and their blob parts another."""

    rows: int
    raw: range
    blob: range


class MindRecordFile:
    def __init__(self, path: str) -> None:
        self.path, self.file = path, RangeFile(path)
        try:
            self._parse(json.loads(self._header_text()))
        except DataError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:300].rstrip(".")
            raise DataError(
                f"{self.file.name}: the header at offset 0 is unusable: {problem}. The file is damaged, encrypted "
                "or no MindRecord shard. Correct the path, or copy it again."
            ) from None
        finally:
            self.file.close()
        first = 0
        for group in self._groups:
            if (end := max(group.raw.stop, group.blob.stop)) > self.file.size:
                raise DataError(
                    f"{self.file.name} is cut short: it ends at offset {self.file.size}, and the pages of record "
                    f"{first} reach {end}. Copy it again."
                )
            first += group.rows
        if self.file.original:
            ends = self._groups[:1] + self._groups[1:][-1:]
            self.file.original.also_compare(span.start for group in ends for span in (group.raw, group.blob))

    def _header_text(self) -> str:
        size = self.file.size
        length = int.from_bytes(self.file.read(0, PREFIX), "little") if size >= PREFIX else 0
        if not 0 < length <= min(size - PREFIX, LARGEST_HEADER):
            raise ValueError(f"it claims {length} bytes, in a file of {size}")
        return self.file.read(PREFIX, length).decode()

    def _parse(self, header: dict[str, Any]) -> None:
        if header["version"] not in ("2.0", "3.0"):
            raise ValueError(f"its version is {header['version']!r}, and only 2.0 and 3.0 are known")
        [schema] = header["schema"]
        spec = {}
        for name, field in sorted(schema["schema"].items()):
            if field["type"] not in TYPES:
                raise ValueError(f"'{name}' has the unknown type {field['type']!r}")
            spec[name] = Field(field["type"], field.get("shape", ()))
        check_schema(spec)
        blobs = schema["blob_fields"] or []
        if sorted(blobs) != [name for name in spec if is_blob(spec[name])]:
            raise ValueError("its blob fields do not match its schema")
        self.codec = RowCodec(spec, blobs, packed=header["version"] == "3.0")
        self.addresses: list[str] = [address.rpartition("/")[2] for address in header["shard_addresses"]]
        self.number = _number(header, "shard_id", len(self.addresses) - 1)
        self._groups = list(_groups(header))

    def scan(self) -> Iterator[tuple[int, int, int, int]]:
        """The offset and length of each row's raw part, and those of its blob part."""
        with self.file.open() as file:
            for rows, raw, blob in self._groups:
                for one, other in zip(_walk(file, raw, rows), _walk(file, blob, rows), strict=True):
                    yield *one, *other


def _number(entry: dict[str, Any], key: str, most: int = 1 << 31) -> int:
    if type(value := entry[key]) is not int or not 0 <= value <= most:
        raise ValueError(f"{key} is {value!r:.30}")
    return value


def _groups(header: dict[str, Any]) -> Iterator[_Group]:
    header_size, page_size = _number(header, "header_size", LARGEST_HEADER), _number(header, "page_size", LARGEST_PAGE)
    pages = header["page"] or []
    if sorted(_number(page, "page_id") for page in pages) != list(range(len(pages))):
        raise ValueError("its pages are not numbered through")
    raws, blobs = {}, []
    for page in pages:
        start, used = header_size + page["page_id"] * page_size, _number(page, "page_size", page_size)
        if page["page_type"] == "BLOB_DATA":
            blobs.append(
                (_number(page, "start_row_id"), _number(page, "end_row_id"), page["page_type_id"], start, used)
            )
            continue
        places = sorted((_number(group, "offset", used), group["id"]) for group in page["row_group_ids"])
        for (offset, group), (end, _) in itertools.pairwise([*places, (used, None)]):
            raws[group] = range(start + offset, start + end)
    count = 0
    for first, last, group, start, used in sorted(blobs):
        raw = raws.pop(group, range(0))
        if first != count or not 0 <= (last - first) * PREFIX <= min(used, len(raw)) or (first == last and used):
            raise ValueError(f"its pages disagree about the rows from record {count} on")
        yield _Group(last - first, raw, range(start, start + used))
        count = last
    if any(raws.values()):
        raise ValueError(f"it lists no blob page for the rows from record {count} on")


def _walk(file: BinaryIO, span: range, count: int) -> list[tuple[int, int]]:
    """Unless the lengths add up to the span, any of them may be the wrong one, so all its rows are lost."""
    rows: list[tuple[int, int]] = []
    at = span.start
    while len(rows) < count and at + PREFIX <= span.stop:
        file.seek(at)
        length = int.from_bytes(file.read(PREFIX), "little")
        rows.append((at + PREFIX, length))
        at += PREFIX + length
    return rows if (len(rows), at) == (count, span.stop) else [(span.start + PREFIX, LOST)] * count
