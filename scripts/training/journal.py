"""metrics.jsonl: a line for each step and each evaluation."""

import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any


class Journal:
    """It drops what a killed run wrote after its last checkpoint, since those steps are made again."""

    def __init__(self, path: Path, kept_bytes: int) -> None:
        self._file = open(path, "ab")  # noqa: SIM115
        self._file.truncate(min(kept_bytes, self._file.tell()))
        self._file.seek(0, os.SEEK_END)

    def write(self, line: dict[str, Any]) -> None:
        self._file.write(as_json(line).encode() + b"\n")
        self._file.flush()

    def secure(self) -> int:
        """Its length, once all of it is on the disk."""
        os.fsync(self._file.fileno())
        return self._file.tell()

    def close(self) -> None:
        self._file.close()


def as_json(value: Any) -> str:
    """JSON has no NaN or infinity, so they become null."""

    def finite(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: finite(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return list(map(finite, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(finite(value), ensure_ascii=False).encode(errors="backslashreplace").decode()


def lines_of(path: Path) -> Iterator[dict[str, Any]]:
    with open(path, "rb") as file:
        yield from map(json.loads, file)
