"""A sound file as mono samples. libsndfile reads plain WAV and FLAC, and FFmpeg all other formats."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from ...engine import Array
from ...errors import DataError
from ...host.imports import optional
from .container import damaged, opened_stream, require_no_gaps, require_within, stated_seconds
from .headers import is_plain, mp3_frame_bytes, mp3_states_length

_BLOCK_VALUES = 1 << 20
_HIGHEST_RATE = 768_000
#: Seconds that are decoded before a part, since a lossy frame builds on those before it.
_RUN_UP = 1
#: In these formats FFmpeg reads the length, and does not guess it.
_EXACT_LENGTH = ("aiff", "au", "caf", "flac", "nistsphere", "ogg", "wv")
_TAGS = (b"ID3", b"TAG", b"LYRICS")


class Recording:
    """Mono samples that are in memory already. Subclasses decode a file."""

    def __init__(self, samples: Array, rate: int) -> None:
        self.samples, self.rate, self.stated = samples, rate, len(samples)

    def length(self) -> int:
        return self.stated

    def blocks(self, start: int) -> Iterator[Array]:
        yield self.samples[start:]

    def read(self, rate: int, offset: float, seconds: float | None, limit: float) -> Array:
        """A part at `rate`. It is shorter if the file ends before it does."""
        if not 0 < self.rate <= _HIGHEST_RATE:
            raise damaged(f"it states a rate of {self.rate} Hz")
        start, done = round(offset * self.rate), 0
        count = None if seconds is None else round(seconds * self.rate)
        stated = self.stated / self.rate - offset
        require_within(stated if seconds is None else min(seconds, stated), limit)
        resampler = None
        if rate != self.rate:
            resampler = optional("soxr", "Resampling").ResampleStream(self.rate, rate, 1)
        parts = [np.zeros(0, np.float32)]
        for block in self._until(start, count):
            done += len(block)
            require_within(done / self.rate, limit)
            if not np.isfinite(block).all():
                raise damaged("some samples are not finite")
            parts.append(resampler.resample_chunk(block) if resampler else block)
        if resampler:
            parts.append(resampler.resample_chunk(parts[0], last=True))
        return np.concatenate(parts)

    def _until(self, start: int, count: int | None) -> Iterator[Array]:
        for block in self.blocks(start):
            yield block[:count]
            if count is not None and (count := count - len(block)) <= 0:
                return


class _Plain(Recording):
    def __init__(self, sound: Any) -> None:
        self.sound, self.rate, self.stated = sound, sound.samplerate, sound.frames

    def _until(self, start: int, count: int | None) -> Iterator[Array]:
        end = self.stated if count is None else min(self.stated, start + count)
        if 0 < start < end:
            self.sound.seek(start)
        for place in range(start, end, step := _BLOCK_VALUES // self.sound.channels):
            block = self.sound.read(wanted := min(step, end - place), "float32", always_2d=True)
            if len(block) < wanted:
                raise damaged("it has fewer samples than its header states")
            yield mono(block.T)


class _Compressed(Recording):
    def __init__(self, stream: Any, file: BinaryIO, exact: bool) -> None:
        self.stream, self.container, self.file = stream, stream.container, file
        self.frames = self._decoded()
        # Only a decoded frame tells the true rate, and the time at which the sound starts.
        if (first := next(self.frames, None)) is None:
            raise DataError("the file holds no sound. Remove the sample.", "empty sound")
        self.frames = itertools.chain([first], self.frames)
        self.rate, self.origin = first.sample_rate, (first.pts or 0) * stream.time_base
        self.stated, self.exact = round(stated_seconds(stream) * self.rate), exact
        if not exact and self.container.format.name in ("mp3", "aac"):
            self.stated = 0  # The guess can be many times too long.

    def _decoded(self) -> Iterator[Any]:
        kind = self.container.format.name
        for packet in self.container.demux(self.stream):
            if packet.is_corrupt and kind not in ("wav", "mp3", "w64", "au"):  # There it marks a short last read.
                raise damaged("a packet is incomplete")
            if kind == "mp3" and packet.size and packet.size < mp3_frame_bytes(bytes(packet)):
                raise damaged("it ends within a frame")
            try:
                yield from packet.decode()
            except ValueError:
                if kind != "mp3" or not (any(tag in bytes(packet) for tag in _TAGS) or self._is_padding(packet)):
                    raise

    def _is_padding(self, packet: Any) -> bool:
        return not any(bytes(packet)) and packet.pos + packet.size >= self.container.size - 128

    def _place(self, timestamp: int) -> int:
        return round(float(timestamp * self.stream.time_base - self.origin) * self.rate)

    def _seek(self, place: int) -> None:
        self.container.seek(int((self.origin + place / self.rate) / self.stream.time_base), stream=self.stream)

    def length(self) -> int:
        """By the last packet, since headers misstate it. Open the file anew to read it after this."""
        if self.exact:
            return self.stated
        if self.stated > 30 * self.rate:
            self._seek(self.stated - 10 * self.rate)
        ends = (p.pts + (p.duration or 0) for p in self.container.demux(self.stream) if p.pts is not None)
        return max(0, self._place(max(ends, default=0)))

    def blocks(self, start: int) -> Iterator[Array]:
        place, frames, numbered = 0, self.frames, self.container.format.name == "flac"
        if start > 2 * _RUN_UP * self.rate:
            self._seek(start - _RUN_UP * self.rate)
            if (first := next(frames := self._decoded(), None)) is None:
                return
            if first.pts is not None and (found := self._place(first.pts)) <= start:
                place, frames = found, itertools.chain([first], frames)
            else:  # The index is too coarse.
                self._seek(0)
                frames = self._decoded()
        for frame in frames:
            if frame.sample_rate != self.rate:
                raise damaged(f"its rate changes from {self.rate} to {frame.sample_rate} Hz")
            if numbered and frame.pts is not None and self._place(frame.pts) != place:
                raise damaged("frames are missing")
            if place + frame.samples > start:
                values = frame.to_ndarray()
                values = values if frame.format.is_planar else values.reshape(frame.samples, -1).T
                yield mono(values)[max(0, start - place) :]
            place += frame.samples
        if not self.stated or place < self.stated - 0.1 * self.rate:
            require_no_gaps(self.stream, self.file)
        if self.exact and place < self.stated - 0.1 * self.rate:
            raise damaged(f"its header states {self.stated / self.rate:.2f} s, and it has {place / self.rate:.2f} s")


def mono(channels: Array) -> Array:
    """The mean of channels x samples, as float32 from -1 to 1. FFmpeg's own mix is 1.41 times as loud."""
    values: Array = channels[0].astype(np.float32, copy=len(channels) > 1)
    for channel in channels[1:]:
        values += channel
    full = 2 ** (8 * channels.itemsize - 1) if channels.dtype.kind in "iu" else 1
    if full * len(channels) > 1:
        values = values / np.float32(full * len(channels))
    return values - np.float32(1) if channels.dtype.kind == "u" else values


@contextmanager
def recording(file: BinaryIO) -> Iterator[Recording]:
    if is_plain(file):
        soundfile = optional("soundfile", "A WAV or FLAC file")
        file.seek(0)
        try:
            with soundfile.SoundFile(file, "r") as sound:
                yield _Plain(sound)
        except soundfile.LibsndfileError as error:
            raise damaged(error.error_string) from None
    else:
        counted = mp3_states_length(file)
        with opened_stream(file, "audio") as stream:
            kind = stream.container.format.name
            exact = bool(stream.duration) and (counted if kind == "mp3" else kind in _EXACT_LENGTH)
            yield _Compressed(stream, file, exact)
