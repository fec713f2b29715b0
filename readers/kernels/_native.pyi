from typing import Any

from numpy.typing import NDArray

def choose_instructions(vectors: bool, /) -> bool:
    """Whether AVX2 is in use from now on."""

def jpeg_sizes(files: tuple[object, ...], out: NDArray[Any], /) -> None:
    """Give each file a row of int32: height, width and whether it may have EXIF. Zeros for one that is declined."""

def decode_jpeg(file: bytes, color: int, shrink: int, window: tuple[int, int, int, int], out: NDArray[Any], /) -> bool:
    """Decode the pixels in (top, left, height, width) at 1 / `shrink` scale. `color` is a place in `COLORS`."""

def render(
    images: tuple[Any, ...] | NDArray[Any],
    color: int,
    filter: int,
    axes: NDArray[Any],
    levels: NDArray[Any],
    shape: tuple[int, int, int],
    channels_first: bool,
    as_bytes: bool,
    out: NDArray[Any],
    done: NDArray[Any],
    /,
) -> float:
    """Write a stack, or images that are each an array, a JPEG, (JPEG, shrink) or None; see src/render.h. `shape` is
    the output's height, width and channels. `done` says which rows were not declined. Returns the seconds of decoding.
    """

def look_up(values: NDArray[Any], step: int, table: NDArray[Any], out: NDArray[Any], /) -> None:
    """Map every `step`-th byte through the table, into the same place of `out`."""

def parse_records(records: tuple[bytes, ...], /) -> list[tuple[bytes, int, Any, bytearray]]:
    """Each feature's name, kind, values end to end, and int64 counts. No features, or None as values, declines."""

def read_file(path: str, /) -> bytes | int | None:
    """A file's content; an unread descriptor if it is of an unusual kind; or None, to let Python try."""

def slices(file: Any, ranges: bytes, /) -> list[bytes]:
    """Parts of a buffer. `ranges` holds a start and a length for each, as int64."""
