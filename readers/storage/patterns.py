"""Glob patterns, on the local disk and in stores that are listed folder by folder."""

import glob
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from ..errors import log
from .urls import shown


def local_matches(pattern: str) -> list[str]:
    """The path itself if it exists, or else its matches, sorted alike on all systems.

    Brackets count as themselves in a folder that exists by that name, and wherever nothing else matches.
    """
    if os.path.exists(pattern):
        return [pattern]
    folder = os.path.dirname(pattern)
    while not os.path.isdir(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    in_folder = glob.escape(folder) + pattern[len(folder) :] if pattern.startswith(folder) else pattern
    for reading in dict.fromkeys([in_folder, pattern, with_plain_brackets(pattern)]):
        if matches := sorted(glob.glob(reading, recursive=True), key=lambda path: path.replace(os.sep, "/")):
            _warn_of_unlisted(reading)
            return matches
    return []


def with_plain_brackets(pattern: str) -> str:
    return pattern.replace("[", "[[]")


def _warn_of_unlisted(pattern: str) -> None:
    """`glob` passes over a folder that it cannot list."""
    parent, name = os.path.split(pattern)
    if not glob.has_magic(parent):
        return
    _warn_of_unlisted(parent)
    for folder in glob.glob(os.path.join(parent, ""), recursive=True):
        try:
            if glob.has_magic(name):
                os.scandir(folder).close()
            else:
                os.stat(os.path.join(folder, os.curdir))
        except OSError as error:
            log.warning(
                "%s cannot be listed (%s), so its files are not read. Check its rights.", folder, error.strerror
            )


def listed_matches(pattern: str, ls: Callable[[str], list[dict[str, Any]]]) -> list[str]:
    """What fsspec's `glob` gives, except that a listing that fails raises, where that leaves its folder out."""
    from fsspec.utils import glob_translate

    root = pattern[: re.split(r"[*?[]", pattern)[0].rfind("/") + 1]
    parts = pattern[len(root) :].split("/")
    # A folder is listed only if a match can lie in it. From `**` on, any can.
    anywhere = next((number for number, part in enumerate(parts) if "**" in part), None)
    ways = [root + "/".join(parts[:count]) for count in range(1, len(parts) if anywhere is None else anywhere + 1)]
    if anywhere is not None:
        ways.append(root + "/".join([*parts[:anywhere], "**"]))
    wanted, leads_on = re.compile(glob_translate(pattern)), [re.compile(glob_translate(way)) for way in ways]

    def below(folder: str) -> Iterator[str]:
        for entry in ls(folder):
            name, is_folder = entry["name"].rstrip("/"), entry["type"] == "directory"
            if name == folder.rstrip("/") or os.path.basename(name) in (".", ".."):
                continue
            if wanted.match(name):
                yield name
            if is_folder and any(way.match(name) for way in leads_on):
                try:
                    yield from below(name)
                except FileNotFoundError:
                    log.warning("%s is listed as a folder, but has no listing, so its files are not read.", shown(name))

    return sorted(set(below(root)))
