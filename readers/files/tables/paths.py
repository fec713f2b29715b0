"""The files of a table, which users name one by one, by a pattern or by their folder."""

import os
import re
import urllib.parse
from collections.abc import Sequence
from typing import Any

from ...errors import ConfigError, require
from ...storage.locations import NoMatchError, Paths, escaped, expand, is_folder, is_url, open_binary, shown
from ...storage.splits import splits_of_files
from . import delta

#: What Hugging Face's `datasets` keeps beside the data: descriptions, and the results of `map` and `filter`.
_NO_DATA = re.compile(r"dataset_infos?\.json|cache-[0-9a-f]{16}.*\.arrow")
_SHARD = re.compile(r"([a-z]+)-\d+-of-\d+[^/\\]*$")
_SEVERAL_RECORDS = re.compile(rb"(\xef\xbb\xbf)?\s*(\[\s*\{|\{[^\n]*\}\s*\n\s*\{|\{[^\n]{65000})")
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def listed(path: Paths) -> list[str]:
    return [os.fspath(name) for name in ([path] if isinstance(path, (str, os.PathLike)) else path)]


def table_files(path: Paths, suffixes: Sequence[str]) -> list[str]:
    """A folder stands for the files below it that have one of the suffixes. `_SUCCESS` and the like are left out."""
    files: list[str] = []
    for name in listed(path):
        matches = expand(name)
        if matches != [name := os.path.expanduser(name)]:
            fixed = re.split(r"[*?[]", name)[0]
            top = fixed[: max(fixed.rfind("/"), fixed.rfind(os.sep)) + 1]
            # What the pattern spells out is no clutter.
            matches = [m for m in matches if not any(map(_is_clutter, set(_parts(m[len(top) :])) - set(_parts(name))))]
            matches = _current(matches, [f"{top}{delta.LOG}/"] if _has_log(top) else [])
        for match in matches:
            named = match.lower().endswith(tuple(suffixes)) and is_url(match) and match != name
            files.extend([match] if named or not is_folder(match) else _below(match, suffixes))
    require(files, "path names no files. Name at least one.")
    return files


def _parts(path: str) -> list[str]:
    return re.split(r"[/\\]", path)


def _is_clutter(name: str) -> bool:
    return name.startswith((".", "_", "~$")) and "=" not in name and name not in (".", "..")


def _has_log(folder: str) -> bool:
    """A web server may answer anything for a folder that it lacks."""
    return not folder.startswith(("http://", "https://")) and is_folder(folder + delta.LOG)


def _below(folder: str, suffixes: Sequence[str]) -> list[str]:
    folder = folder.rstrip("/")
    try:
        entries = expand(f"{escaped(folder)}/**")
    except NoMatchError:
        entries = []
    files = [
        entry
        for entry in entries
        if entry.lower().endswith(tuple(suffixes))
        and not any(map(_is_clutter, _parts(entry[len(folder) :])))
        and not _NO_DATA.fullmatch(os.path.basename(entry))
        and (is_url(entry) or not is_folder(entry))
    ]
    if any(re.search(r"metadata[/\\][^/\\]*\.metadata\.json$", entry) for entry in entries) or (
        not is_url(folder) and is_folder(f"{folder}/.hoodie")
    ):
        raise ConfigError(
            f"{shown(folder)} is an Iceberg or Hudi table, whose folder also holds deleted rows. Export the table to "
            "plain Parquet files, and read those."
        )
    files = _without_descriptions(_current(files, entries))
    require(
        files,
        f"{shown(folder)}: no file here ends in {suffixes[0]}. Correct the path, or name the files by a pattern.",
    )
    _require_one_split(folder, [file[len(folder) + 1 :] for file in files])
    return files


def _current(files: list[str], entries: Sequence[str]) -> list[str]:
    """Without the files that a Delta log has removed or never added. The log is among `entries`, or else above."""
    tables = {found[1] for entry in entries if (found := re.match(rf"(.*[/\\]|){delta.LOG}[/\\]", entry))}
    if files and (partition := re.match(r"(.*?[/\\]|)[^/\\]+=[^/\\]*[/\\]", files[0])) and not tables:
        tables = {partition[1]} if _has_log(partition[1]) else set()
    for table in tables:
        live = delta.live_files(table.rstrip("/") or os.curdir)
        files = [
            file
            for file in files
            if not (file.startswith(table) and file.endswith(".parquet"))
            or "/".join(_parts(file[len(table) :])) in live
        ]
    return files


def _without_descriptions(files: list[str]) -> list[str]:
    """Beside JSON lines, a .json file with one object describes them, and would be read as one more sample."""
    others = [file for file in files if not file.lower().endswith(".json")]
    for file in sorted(set(files) - set(others)) if others else ():
        with open_binary(file) as opened:
            require(
                not _SEVERAL_RECORDS.match(opened.read(1 << 16)),
                f"{shown(file)} holds records too, beside files such as {shown(others[0])}. Say which are the data, "
                "by a pattern such as *.jsonl or *.json*.",
            )
    return others or files


def _require_one_split(folder: str, names: list[str]) -> None:
    shards = {found[1]: name for name in reversed(names) if (found := _SHARD.search(name))}
    for examples in (splits_of_files(names), sorted(shards.values())):
        if len(examples) > 1:
            raise ConfigError(
                f"{shown(folder)} holds several splits, as in {' and '.join(examples[:3])}, so held-out rows would be "
                "read too. Name one split's folder, or a pattern such as train*. To read all, give the pattern *."
            )


def partition_values(files: Sequence[str], given: Sequence[str]) -> list[dict[str, Any]]:
    """For each file, the columns that its folders hold, as in `year=2024/`. Those that the user named do not count."""
    named = {part for path in given for part in re.split(r"[/\\]", os.path.expanduser(path))}
    found: list[dict[str, Any]] = [
        {
            urllib.parse.unquote(key): None if value in (_NO_PARTITION, "NULL") else urllib.parse.unquote(value)
            for part in re.split(r"[/\\]", file)[:-1]
            if "=" in part[1:] and part not in named
            for key, value in [part.split("=", 1)]
        }
        for file in files
    ]
    for key in {key for values in found for key in values}:
        known = [values for values in found if values.get(key) is not None]
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", values[key]) for values in known):
            for values in known:
                values[key] = int(values[key])
    return found
