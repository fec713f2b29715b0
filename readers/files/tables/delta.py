"""Tables whose log says which of their files count. Delta Lake keeps removed files until a vacuum."""

import json
import re
import urllib.parse
from collections.abc import Iterator
from typing import Any

from ...errors import DataError, require
from ...host.imports import optional
from ...storage.locations import escaped, expand, open_binary, read_bytes, shown

LOG = "_delta_log"
_ENTRY = re.compile(r"[/\\](\d{20})\.(json|checkpoint(?:\.\d+\.(\d+))?\.parquet)$")
_EXPORT = "Export the table to plain Parquet files, and read those."


def live_files(table: str) -> set[str]:
    """The paths in the latest version, from the table's folder."""
    live: dict[str, Any] = {}
    settings: dict[str, str] = {}
    for action in _actions(table):
        if added := action.get("add"):
            live[added["path"]] = added.get("deletionVector")
        elif (removed := action.get("remove")) and live.get(removed["path"]) == removed.get("deletionVector"):
            live.pop(removed["path"], None)
        elif about := action.get("metaData"):
            settings = dict(about.get("configuration") or ())
        require(not action.get("sidecar"), f"{shown(table)}: the Delta log has sidecar files. {_EXPORT}")
    require(not any(live.values()), f"{shown(table)}: this Delta table marks rows as deleted in its files. {_EXPORT}")
    mapped = settings.get("delta.columnMapping.mode", "none") != "none"
    require(not mapped, f"{shown(table)}: this Delta table stores its columns under other names. {_EXPORT}")
    return set(map(urllib.parse.unquote, live))


def _actions(table: str) -> Iterator[dict[str, Any]]:
    commits, checkpoints = dict[int, str](), dict[tuple[int, int], list[str]]()
    for path in expand(f"{escaped(table)}/{LOG}/*"):
        if (entry := _ENTRY.search(path)) and entry[2] == "json":
            commits[int(entry[1])] = path
        elif entry:
            checkpoints.setdefault((int(entry[1]), int(entry[3] or 1)), []).append(path)
    start, parts = max(((key[0], own) for key, own in checkpoints.items() if len(own) == key[1]), default=(-1, []))
    for part in parts:
        with open_binary(part) as file:
            rows = optional("pyarrow.parquet", "A Delta table", "'feedline[arrow]'").ParquetFile(file)
            yield from rows.read(["add.path", "add.deletionVector", "metaData", "sidecar"], False).to_pylist()
    for version in range(start + 1, max([start, 0, *commits]) + 1):
        require(version in commits, f"{shown(table)}: the Delta log lacks version {version}. {_EXPORT}")
        try:
            yield from map(json.loads, filter(bytes.strip, read_bytes(commits[version]).splitlines()))
        except ValueError as error:
            raise DataError(f"{shown(commits[version])}: the Delta log is damaged ({error}). Copy it again.") from None
