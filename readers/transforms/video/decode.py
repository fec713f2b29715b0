"""Video files into clips."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Field, Role, Sample, Spec, Traits, note
from ...errors import DataError, require, require_count
from ...host.imports import optional
from ...storage.locations import PathName
from ...storage.roots import Root
from ...transform import Transform
from ..audio.container import media_file, require_reached, seconds_in, stated_seconds
from .footage import Footage, Part

#: Beyond so many seconds, a clip's start is drawn as a time, which spares counting all the frames.
_LONG = 60
#: By how many seconds a manifest's times may be off. They are often whole numbers.
_SLACK = 1


class DecodeVideo(Transform):
    """Replaces a video file with `image`: a uint8 array of frames x height x width x 3, upright and RGB.

    Frames are counted, not taken from the header. A file that is cut short, or damaged where it is decoded, is a bad
    sample. A video with too few frames repeats some. The image steps treat all frames of a clip alike.

    Args:
        frames: How many frames. Without `stride`, they are the middles of so many equal parts of the video.
        stride: Takes every so-manyth frame: from a random start in training, and else around the middle.
        field: Holds the file's bytes, its path, or a Hugging Face video column.
        output: The field of the clip.
        root: The folder, zip archive or URL at which paths start.
        offset: The field with the start of the sample's part in seconds, if it has one. Null: none.
        duration: The field with the length of that part. Null: none. It counts only beside an offset.
        max_pixels: A video with larger frames is a bad sample.
        max_seconds: A longer stretch to choose frames from is a bad sample. With `stride`, the file may be longer.
        mode: The section's mode, which a config supplies.

    Example:
        - decode_video: {frames: 16, stride: 4}
    """

    traits = Traits(opens_files=True, unsaved=("root", "max_pixels", "max_seconds", "mode"))

    def __init__(
        self,
        source: ReaderBase,
        frames: int = 8,
        stride: int | None = None,
        field: str = "video",
        output: str = "image",
        root: PathName = "",
        offset: str | None = "offset",
        duration: str | None = "duration",
        max_pixels: int = 36_000_000,
        max_seconds: float = 3600,
        mode: str | None = None,
    ) -> None:
        require(not source.batched, "decode_video works on single samples. Put it before batch.")
        require_count("frames", frames)
        require_count("stride", 1 if stride is None else stride)
        require_count("max_pixels", max_pixels)
        require(max_seconds > 0, f"max_seconds must be above 0, not {max_seconds}.")
        optional("av", "decode_video")
        self.frames, self.stride, self.field, self.output, self._root = frames, stride, field, output, Root(root)
        self.offset, self.duration, self.max_pixels, self.max_seconds = offset, duration, max_pixels, max_seconds
        named = [name for name in (offset, duration) if name not in (None, "offset", "duration")]
        self._cuts_alone = duration in named
        self.set_traits(needs=(field, *named), roles={output: Role("image")})
        if stride and mode == "train":
            self.set_traits(draws=1, chance="keys")

    def output_spec(self, spec: Spec) -> Spec:
        others = {name: field for name, field in spec.items() if name != self.field}
        return {**others, self.output: Field(np.uint8, (self.frames, None, None, 3))}

    def apply(self, sample: Sample, draws: Sequence[float] = (0.5,)) -> Sample:
        require(
            self.output == self.field or self.output not in sample,
            f"decode_video would replace the field '{self.output}'. Leave that out first, or set `output`.",
        )
        with media_file(sample.pop(self.field), self.field, self._root) as file:
            frames = self._decode(Footage(file, self.max_pixels, self.max_seconds), self._part(sample), draws[0])
        if not frames:
            raise DataError("there are no frames in the file, or in this part of it. Remove the sample.", "no frames")
        return {**sample, self.output: np.stack(frames)}

    def recorded(self, sample: Sample) -> dict[str, float]:
        """What `feedline check` reports of the sample as it is stored."""
        with (
            media_file(sample[self.field], self.field, self._root) as file,
            Footage(file, self.max_pixels, self.max_seconds).opened() as stream,
        ):
            part, rate, size = self._part(sample), float(stream.guessed_rate or 0), stream.codec_context
            end = stated_seconds(stream) or sum(p.size > 0 for p in stream.container.demux(stream)) / (rate or 25)
            seconds = min(part.end, end) - part.start
            return {"seconds": seconds, "frame_rate": rate, "height": size.height, "width": size.width}

    def _part(self, sample: Sample) -> Part:
        offset = seconds_in(sample, self.offset)
        # A table's plain `duration` is often that of the source from which the clip was cut.
        duration = seconds_in(sample, self.duration) if offset is not None or self._cuts_alone else None
        return Part(offset or 0, (offset or 0) + (duration or math.inf))

    def _decode(self, footage: Footage, part: Part, draw: float) -> list[Array]:
        with footage.opened() as stream:
            seconds = min(part.end, stated_seconds(stream)) - part.start
            span = (self.frames - 1) * (self.stride or 0) + 1
            room = seconds - (span + 1) / float(stream.guessed_rate or 25)
            if not (self.stride and seconds > _LONG and room > 0):
                return self._from_all(footage, stream, part, draw)
            numbers = list(range(0, span, self.stride))
            window = Part(part.start + draw * room, part.end, span)
            if frames := footage.frames(stream, window, lambda count: numbers if count >= span else []):
                return frames
        with footage.opened() as stream:  # The header promised more frames than there are.
            return self._from_all(footage, stream, part, draw)

    def _from_all(self, footage: Footage, stream: Any, part: Part, draw: float) -> list[Array]:
        frames = footage.frames(stream, part, partial(self._numbers, draw))
        if frames and part.end < math.inf:
            require_reached(footage.reached, part.end, _SLACK)
        if len(set(map(id, frames))) < len(frames):
            note("short video with repeated frames")
        return frames

    def _numbers(self, draw: float, count: int) -> list[int]:
        if self.stride is None:
            return [(2 * at + 1) * count // (2 * self.frames) for at in range(self.frames)]
        start = int(draw * max(0, count - (self.frames - 1) * self.stride))
        return [min(start + at * self.stride, count - 1) for at in range(self.frames)]
