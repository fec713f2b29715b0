"""Counts a video's frames, and decodes only what the chosen ones need."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

from ...engine import Array
from ...errors import DataError
from ..audio.container import damaged, opened_stream, require_no_gaps, require_within, stated_seconds
from .pixels import Pixels

#: Gives the numbers of the wanted frames, from how many there are.
Choice = Callable[[int], list[int]]
#: In these formats each packet has the time at which its frame is shown.
_TIMED = ("mov", "matroska", "flv")
#: A frame is stored at most so many packets after one that is shown later.
_REORDERED = 32


class Part(NamedTuple):
    """From `start` to `end` in seconds, and at most `frames` of them."""

    start: float = 0
    end: float = math.inf
    frames: int | None = None


class Packet(NamedTuple):
    pts: int
    key: bool
    #: A file that was cut without encoding holds packets that only others need.
    shown: bool


class Footage:
    def __init__(self, file: BinaryIO, max_pixels: int, max_seconds: float) -> None:
        self.file, self.max_pixels, self.max_seconds = file, max_pixels, max_seconds
        #: Where the frames that were last counted end, in seconds.
        self.reached = 0.0

    @contextmanager
    def opened(self, strict: bool = True) -> Iterator[Any]:
        # Decoders compare the limit with a size that they have rounded up.
        most = str(min(2 * self.max_pixels + 2**16, 2**31 - 1))
        with opened_stream(self.file, "video", strict, max_pixels=most) as stream:
            self._require_size(stream.codec_context)
            yield stream

    def _require_size(self, picture: Any) -> None:
        if not 0 < picture.width * picture.height <= self.max_pixels:
            raise DataError(
                f"the frames have no size, or more than max_pixels ({self.max_pixels:,}). Shrink the video, or raise "
                "the limit.",
                "too many pixels",
            )

    def frames(self, stream: Any, part: Part, choose: Choice) -> list[Array]:
        """The chosen frames of a part, from a stream that was just opened. An empty part gives none."""
        if part.frames is None:
            require_within(min(part.end, stated_seconds(stream)) - part.start, self.max_seconds)
        # VP8 has packets that show nothing.
        timed = stream.container.format.name.startswith(_TIMED) and stream.codec_context.name != "vp8"
        origin, unit = stream.start_time or 0, float(stream.time_base)
        first, end = (origin + (time - 1e-4) / unit for time in part[:2])
        packets: list[Packet] = []
        inside, beyond, timed_all = 0, 0, timed
        for packet in self._packets(stream, part.start if timed else 0):
            pts = packet.pts
            if pts is None:  # Matroska has no times before 0. Anywhere else, the times are of no use.
                pts, timed_all = len(packets) - 2**62, timed_all and 0 < len(packets) < _REORDERED
            packets.append(Packet(pts, packet.is_keyframe, not packet.is_discard))
            inside += pts >= first and not packet.is_discard
            beyond += pts >= end or inside > (part.frames or inside)
            if beyond > _REORDERED:
                break
        if part == Part():
            require_no_gaps(stream, self.file)
            if stream.container.format.name == "avi" and len(packets) < len(stream.index_entries):
                raise damaged("frames are missing")
        opening = next((packet.pts for packet in packets if packet.key), math.inf)
        times = sorted(p.pts for p in packets if p.shown and max(first, opening) <= p.pts < end)[: part.frames]
        if times:
            require_within((times[-1] - times[0]) * unit, self.max_seconds)
        if timed_all and len({packet.pts for packet in packets}) == len(packets):
            if not (wanted := [times[number] for number in choose(len(times))] if times else []):
                return []
            self.reached = (times[-1] - origin + (times[-1] - times[-2] if times[1:] else 0)) * unit
            try:
                found = self._by_packets(packets, set(wanted), part.start, strict=True)
            except DataError:
                if stream.codec_context.name != "h264":
                    raise
                # After the key frame of an open group, its decoder misses earlier frames that nothing needs.
                found = self._by_packets(packets, set(wanted), part.start, strict=False)
            if found.keys() >= set(wanted):
                return [found[pts] for pts in wanted]
        return self._by_decoding(part, choose, len(times) or len(packets))

    def _packets(self, stream: Any, start: float) -> Iterator[Any]:
        if start > 1:  # Earlier, since the first frames after a key frame may need the one before it.
            stream.container.seek((stream.start_time or 0) + int((start - 1) / stream.time_base), stream=stream)
        for packet in stream.container.demux(stream):
            if packet.is_corrupt:
                raise damaged("a packet is incomplete")
            if packet.size:
                yield packet

    def _decoded(self, codec: Any, packet: Any) -> Iterator[Any]:
        for frame in codec.decode(packet):
            if frame.is_corrupt:
                raise damaged("a frame cannot be decoded in full")
            self._require_size(frame)
            yield frame

    def _by_packets(self, packets: list[Packet], wanted: set[int], start: float, strict: bool) -> dict[int, Array]:
        """Unless the decoder is `strict`, it skips nothing, and gives nothing if a packet yields no frame."""
        runs, found, pixels, owed = _runs(packets, wanted), {}, Pixels(), set[int]()
        with self.opened(strict) as stream:
            codec = stream.codec_context
            for number, packet in enumerate(self._packets(stream, start)):
                first, last = runs[0]
                if number < first or packets[number].pts < packets[first].pts:
                    continue
                if not strict and not packet.is_discard:
                    owed.add(packet.pts)
                # In HEVC, a higher layer may need a frame that is marked as not needed.
                if strict and codec.name == "h264":
                    codec.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
                for sent in (packet, None) if number == last else (packet,):
                    for frame in self._decoded(codec, sent):
                        owed.discard(frame.pts)
                        if frame.pts in wanted:
                            found[frame.pts] = pixels(frame)
                if number == last:
                    codec.flush_buffers()
                    if not (runs := runs[1:]):
                        break
        return {} if owed else found

    def _by_decoding(self, part: Part, choose: Choice, guess: int) -> list[Array]:
        """Where packets do not tell the frames. If the guess at their number was wrong, it takes a second pass."""
        found, count = self._pass(part, set(choose(guess)) if guess else set())
        if not count:
            return []
        if not found.keys() >= set(wanted := choose(count)):
            found, _ = self._pass(part, set(wanted))
        return [found[number] for number in wanted]

    def _pass(self, part: Part, wanted: set[int]) -> tuple[dict[int, Array], int]:
        found, count, pixels = dict[int, Array](), 0, Pixels()
        with self.opened() as stream:
            for time, duration, frame in self._in_order(stream):
                if time >= part.end - 1e-4 or count == part.frames:
                    break
                require_within(time - part.start, self.max_seconds)
                if time >= part.start - 1e-4:
                    if count in wanted:
                        found[count] = pixels(frame)
                    count, self.reached = count + 1, time + duration
        return found, count

    def _in_order(self, stream: Any) -> Iterator[tuple[float, float, Any]]:
        """Each frame with its time and duration. AVI and raw streams have only a rate."""
        step, number, started = 1 / float(stream.guessed_rate or 25), 0, False
        by_rate = stream.start_time is None or stream.container.format.name == "avi"
        for packet in itertools.chain(self._packets(stream, 0), [None]):
            if started := started or packet is None or packet.is_keyframe:
                for frame in self._decoded(stream.codec_context, packet):
                    counted = by_rate or frame.pts is None
                    time = number * step if counted else float((frame.pts - stream.start_time) * stream.time_base)
                    yield time, step, frame
                    number += 1


def _runs(packets: list[Packet], wanted: set[int]) -> list[tuple[int, int]]:
    """The first and last numbers of the stretches of packets to decode. Each starts at a key frame."""
    keys = [number for number, packet in enumerate(packets) if packet.key]
    runs: list[tuple[int, int]] = []
    for number, packet in enumerate(packets):
        if packet.pts in wanted:
            at = max(0, bisect.bisect_right(keys, number) - 1)
            first = keys[at - 1] if at and packets[keys[at]].pts > packet.pts else keys[at]
            while runs and first <= runs[-1][1]:
                first = min(first, runs.pop()[0])
            runs.append((first, number))
    return runs
