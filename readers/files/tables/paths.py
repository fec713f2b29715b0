"""The files of a table, which users name one by one, by a pattern or by their folder."""

import glob
import os
import re
from collections.abc import Sequence

from ...errors import log, require
from ...storage.locations import NoMatchError, Paths, expand, is_folder, is_url, shown

_SPLIT = re.compile(r"(?<![a-z])(train|test|val|valid|validation|dev)(?![a-z])|([a-z]+)-\d+-of-\d+")
#: What Hugging Face's `datasets` keeps beside the data: descriptions, and the results of `map` and `filter`.
_NO_DATA = re.compile(r"dataset_infos?\.json|cache-[0-9a-f]{16}.*\.arrow")


def listed(path: Paths) -> list[str]:
    return [os.fspath(name) for name in ([path] if isinstance(path, (str, os.PathLike)) else path)]


def table_files(path: Paths, suffixes: Sequence[str]) -> list[str]:
    """A folder stands for the files below it that have one of the suffixes. `_SUCCESS` and the like are left out."""
    files: list[str] = []
    for name in listed(path):
        matches = expand(name)
        if len(matches) > 1:
            matches = [match for match in matches if not _is_clutter(os.path.basename(match))]
        for match in matches:
            named = match.lower().endswith(tuple(suffixes)) and is_url(match) and match != name
            files.extend([match] if named or not is_folder(match) else _below(match, suffixes))
    require(files, "path names no files. Name at least one.")
    return files


def _is_clutter(name: str) -> bool:
    return name.startswith((".", "_", "~$")) and "=" not in name


def _below(folder: str, suffixes: Sequence[str]) -> list[str]:
    folder = folder.rstrip("/")
    try:
        entries = expand(f"{folder if is_url(folder) else glob.escape(folder)}/**")
    except NoMatchError:
        entries = []
    files = [
        entry
        for entry in entries
        if entry.lower().endswith(tuple(suffixes))
        and not any(map(_is_clutter, re.split(r"[/\\]", entry[len(folder) :])))
        and not _NO_DATA.fullmatch(os.path.basename(entry))
        and (is_url(entry) or not is_folder(entry))
    ]
    # Beside JSON lines, a .json file describes them as a rule, and would be read as one more sample.
    if 0 < len(notes := [file for file in files if file.lower().endswith(".json")]) < len(files):
        log.warning("Passed over %d .json files, such as %s. If they are data, name them.", len(notes), shown(notes[0]))
        files = [file for file in files if not file.lower().endswith(".json")]
    require(
        files,
        f"{shown(folder)}: no file here ends in {suffixes[0]}. Correct the path, or name the files by a pattern.",
    )
    splits = {found[1] or found[2] for file in files if (found := _SPLIT.search(file[len(folder) :]))}
    if len(splits) > 1:
        log.warning(
            "%s holds the splits %s, and all of them are read. For one, name its folder, or a pattern such as train*.",
            shown(folder),
            ", ".join(sorted(splits)),
        )
    return files
