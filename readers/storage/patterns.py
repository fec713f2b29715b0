"""Glob patterns, on the local disk and in stores that are listed folder by folder."""

import fnmatch
import glob
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from ..errors import ConfigError
from .archives import ZIP_END, Archive, inside
from .urls import shown


def local_matches(pattern: str) -> list[str]:
    """The path itself if it exists, or else its matches, sorted alike on all systems.

    Brackets count as themselves in a folder that exists by that name, and wherever nothing else matches.
    """
    if os.path.exists(pattern):
        return [pattern]
    if zipped := _zipped_matches(pattern):
        return zipped
    folder = os.path.dirname(pattern)
    while not os.path.isdir(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    in_folder = glob.escape(folder) + pattern[len(folder) :] if pattern.startswith(folder) else pattern
    for reading in dict.fromkeys([in_folder, pattern, with_plain_brackets(pattern)]):
        if matches := sorted(glob.glob(reading, recursive=True), key=lambda path: path.replace(os.sep, "/")):
            _require_listed(reading)
            return matches
    return []


def with_plain_brackets(pattern: str) -> str:
    return pattern.replace("[", "[[]")


def _zipped_matches(pattern: str) -> list[str]:
    for end in (found.end() for found in ZIP_END.finditer(pattern) if found.end() < len(pattern)):
        matches = []
        for outer in local_matches(pattern[:end]):
            if zipped := inside(outer + pattern[end:]):
                archive, name = zipped
                if archive.row_of(name) is not None or archive.is_folder(name):
                    matches.append(outer + pattern[end:])
                else:
                    parts = name.decode(errors="surrogateescape").split("/")
                    matches += [f"{outer}/{match}" for match in sorted(set(_members(archive, "", parts)))]
        if matches:
            return matches
    return []


def _members(archive: Archive, folder: str, parts: list[str]) -> Iterator[str]:
    """As in `glob`, a wildcard passes over hidden names."""
    part, *rest = parts
    if part == "**" and rest:
        yield from _members(archive, folder, rest)
    for name, is_folder in archive.entries(folder.rstrip("/").encode(errors="surrogateescape")):
        if name == part or (fnmatch.fnmatchcase(name, part) and (name[:1] != "." or part[:1] == ".")):
            if not rest:
                yield folder + name
            if is_folder and (rest or part == "**"):
                yield from _members(archive, f"{folder}{name}/", parts if part == "**" else rest)


def unlisted(folder: str, error: OSError) -> ConfigError:
    return ConfigError(
        f"{shown(folder)} cannot be listed ({error.strerror}), so its files would be left out. Check its rights, or "
        "give a path that does not cover it."
    )


def _require_listed(pattern: str) -> None:
    """`glob` passes over a folder that it cannot list."""
    parent, name = os.path.split(pattern)
    if name == "**":
        parent = pattern
    elif not glob.has_magic(parent):
        return
    else:
        _require_listed(parent)
    for folder in glob.glob(os.path.join(parent, ""), recursive=True):
        try:
            if glob.has_magic(name):
                os.scandir(folder).close()
            else:
                os.stat(os.path.join(folder, os.curdir))
        except OSError as error:
            if os.path.basename(os.path.dirname(folder)) != "lost+found":
                raise unlisted(folder, error) from None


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
                    raise ConfigError(
                        f"{shown(name)} is listed as a folder, but has no listing, so its files would be left out. "
                        "Give a pattern that does not cover it."
                    ) from None

    return sorted(set(below(root)))
