"""Parses an annotation file one annotation at a time.

As Python objects, a large file's annotations take gigabytes. Taken singly they can be packed at once, and their
places in the file let a worker read an object's outline when it needs it.
"""

import json
import re
from collections.abc import Callable
from typing import Any

from ...errors import DataError

_MARK = re.compile(r"[ \t\n\r]*(.?)[ \t\n\r]*", re.DOTALL)
_decode = json.JSONDecoder().raw_decode


def parse(utf8: bytes, name: str, take: Callable[[Any, int, int], None]) -> dict[str, Any]:
    """The file's members, with `annotations` empty. `take` gets each annotation, its start and its end."""
    text = utf8.decode("latin-1")  # So that a place in the text is a place in the bytes.
    members: dict[str, Any] = {}

    def value(start: int) -> tuple[Any, int]:
        found, end = _decode(text, start)
        return found if text[start:end].isascii() else json.loads(utf8[start:end]), end

    def after(at: int, *expected: str) -> tuple[str, int]:
        found = _MARK.match(text, at)
        if not found or found[1] not in expected:
            raise json.JSONDecodeError(
                f"Expecting {' or '.join(map(repr, expected))}", text, found.start(1) if found else at
            )
        return found[1], found.end()

    if text[:4096].lstrip().startswith("["):
        raise DataError(
            f"{name} is a list, such as a model's results. An annotation file has images, annotations and categories."
        )
    try:
        mark, at = after(0, "{")
        while mark != "}":
            key, at = value(at)
            at = after(at, ":")[1]
            if key == "annotations" and text.startswith(("[", "{"), at):  # Some files have them by id.
                last = "]" if text[at] == "[" else "}"
                members[key], (mark, at) = [], after(at, "[", "{")
                if text.startswith(last, at):
                    mark, at = after(at, last)
                while mark != last:
                    at = after(value(at)[1], ":")[1] if last == "}" else at
                    annotation, end = value(at)
                    take(annotation, at, end)
                    mark, at = after(end, ",", last)
            else:
                members[str(key)], at = value(at)
            mark, at = after(at, ",", "}")
        if at < len(text):
            raise json.JSONDecodeError("More follows the file's one object", text, at)
    except json.JSONDecodeError as error:
        raise DataError(
            f"{name}:{error.lineno}: the file is cut short, or is not JSON ({error.msg}, at byte {error.colno} of the "
            "line). Export or download it again."
        ) from None
    except RecursionError:
        raise DataError(f"{name}: the JSON is nested too deeply to be an annotation file.") from None
    return members
