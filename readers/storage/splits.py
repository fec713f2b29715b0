"""Folders that hold a training set and a held-out one, which must not be read as one."""

import re
from collections.abc import Iterable

_WORD = r"(train|test|val|dev|eval)(?:ing|id|idation|uation)?"
_FOLDER = re.compile(rf"(?:split=|seg_)?{_WORD}(?:[-_ ]?(?:set|data|images?|imgs?|\d+))?", re.IGNORECASE)
_IN_NAME = re.compile(rf"(?<![a-z]){_WORD}(?:set|data)?(?![a-z])", re.IGNORECASE)


def splits_of_folders(folders: Iterable[str]) -> list[str]:
    """A folder for each split, where whole names say so: `bullet train` and `test tube` are classes."""
    found = {match[1].lower(): name for name in sorted(folders, reverse=True) if (match := _FOLDER.fullmatch(name))}
    return _training_first(found)


def splits_of_files(paths: Iterable[str]) -> list[str]:
    """A file for each split, by the last word of its path that names one."""
    return _training_first(
        {words[-1].lower(): path for path in sorted(paths, reverse=True) if (words := _IN_NAME.findall(path))}
    )


def _training_first(found: dict[str, str]) -> list[str]:
    return [found[word] for word in sorted(found, key=lambda word: (word != "train", word))]
