"""Opens the sound or video file that a field holds or names."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from ...engine import Absent, Sample, describe
from ...errors import ConfigError, DataError
from ...host.imports import optional
from ...storage.locations import is_file, is_url, open_binary, shown
from ...storage.roots import Root
from .headers import matroska_is_sound, require_whole

#: Formats that hold their own data. Playlists and scripts, which name other files or URLs, are not among them.
_FORMATS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dv,eac3,flac,flv,gif,h264,hevc,ivf,m4v,matroska,mov,mp3,mpeg,mpegts,"
    "mpegvideo,mxf,nistsphere,nut,ogg,w64,wav,wv,yuv4mpegpipe"
)


@contextmanager
def media_file(value: Any, field: str, root: Root) -> Iterator[BinaryIO]:
    """From bytes, a path, or Hugging Face's `{bytes, path}`. A local file is read only as far as it is needed."""
    if isinstance(value, dict) and value.keys() & {"bytes", "path"}:
        value = value.get("bytes") or value.get("path")
    if isinstance(value, (str, os.PathLike)):
        file = _named(os.fspath(value), field, root)
    elif isinstance(value, (bytes, bytearray, memoryview)):
        file = io.BytesIO(value)
    elif value is None or value is Absent.FIELD:
        raise DataError(f"the field '{field}' is missing. Correct the sample, or remove it.", "missing file")
    else:
        raise ConfigError(f"The field '{field}' must hold a file's bytes or its path, not {describe(value)}.")
    with file:
        require_whole(file)
        yield file


def _named(entry: str, field: str, root: Root) -> BinaryIO:
    if entry and "\0" not in entry:
        if not is_url(path := root.located(entry)) and is_file(path):
            return open_binary(path)
        if found := root.read(entry):
            return io.BytesIO(found[1])
    raise DataError(
        f"no file at {shown(root.joined(entry))[:500]!r}, which the field '{field}' names. Correct it, or `root`.",
        "missing file",
    )


@contextmanager
def opened_stream(file: BinaryIO, kind: str, strict: bool = True, **options: str) -> Iterator[Any]:
    """The file's main "audio" or "video" stream in PyAV. FFmpeg's errors inside the block make a bad sample."""
    av = optional("av", f"This {kind} file")
    allowed = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
    file.seek(0)
    try:
        container = av.open(_Unnamed(file), "r", options=options, container_options=allowed, metadata_errors="ignore")
    except av.FFmpegError as error:
        raise DataError(
            f"this is no {kind} file of a known format, or its header is damaged ({error.strerror}). Replace it.",
            f"not {kind}",
        ) from None
    with container:
        streams = [
            stream
            for stream in getattr(container.streams, kind)
            if stream.codec_context is not None and not stream.disposition & av.stream.Disposition.attached_pic
        ]
        if not streams:
            raise DataError(f"the file has no {kind} that can be decoded. Remove the sample.", f"not {kind}")
        stream = max(streams, key=lambda each: (av.stream.Disposition.default in each.disposition, _width(each)))
        for other in container.streams:
            if other.index != stream.index:
                other.discard = av.stream.Discard.all
        # By default the decoders conceal damage. Old MP3 encoders wrote wrong checksums.
        checks = "explode" if stream.codec_context.name.startswith("mp3") else "explode+crccheck"
        # A broadcast starts anywhere, so its first frames name others that are not there. It counts its own packets.
        strict = strict and (container.format.name, stream.codec_context.name) != ("mpegts", "h264")
        stream.codec_context.options = {**options, "err_detect": checks if strict else "0"}
        stream.codec_context.thread_count = 1
        try:
            yield stream
        except av.FFmpegError as error:
            raise damaged(error.strerror) from None


def _width(stream: Any) -> int:
    return getattr(stream.codec_context, "width", 0)


class _Unnamed:
    """A file without its name, so that only the content tells the format. A damaged index may point anywhere."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.read, self.tell = file, file.read, file.tell

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self.file.seek(offset, whence)
        except (OSError, ValueError):
            return -1


def stated_seconds(stream: Any) -> float:
    """What the header claims, or FFmpeg guesses. 0: nothing."""
    return float(stream.duration * stream.time_base if stream.duration else (stream.container.duration or 0) / 1e6)


def damaged(detail: str) -> DataError:
    return DataError(f"the file is damaged or cut short ({detail}). Replace it, or remove the sample.", "damaged file")


def require_no_gaps(stream: Any, file: BinaryIO) -> None:
    """This takes time by the length of the file, so it is for those that are read to their end."""
    if stream.container.format.name.startswith("matroska") and not matroska_is_sound(file):
        raise damaged("a stretch of it cannot be read")


def require_within(seconds: float, limit: float) -> None:
    if seconds > limit:
        raise DataError(
            f"it lasts {seconds:,.0f} s or more, and max_seconds is {limit:g}. Take a part of it, or raise the limit.",
            "too long",
        )


def seconds_in(sample: Sample, name: str | None) -> float | None:
    """A manifest's offset or duration. None: this sample has none."""
    value = None if name is None else sample.get(name)
    if value is None or value is Absent.FIELD or (isinstance(value, (float, np.floating)) and math.isnan(value)):
        return None
    try:
        if 0 <= (seconds := float(value)) < 1e9:
            return seconds
    except (TypeError, ValueError):
        pass
    raise DataError(
        f"the field '{name}' is {value!r:.60}, which is no time in seconds. Correct it, or set the step's `offset` or "
        "`duration` to another field or to null.",
        "bad time",
    )


def require_reached(end: float, wanted: float, slack: float) -> None:
    if end < wanted - slack:
        raise DataError(
            f"the file ends by {end:.2f} s, but the sample's offset and duration reach {wanted:.2f} s. Replace the "
            "file, or correct them. If those fields mean something else, set `offset` and `duration` to null.",
            "shorter than stated",
        )
