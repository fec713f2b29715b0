"""Sound files into samples."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Field, Sample, Spec, Traits
from ...errors import DataError, require, require_count
from ...storage.locations import PathName
from ...storage.roots import Root
from ...transform import Transform
from .base import Timed
from .container import media_file, require_reached, seconds_in
from .recording import Recording, mono, recording

#: By how many seconds a manifest's duration may be off, through rounding and an encoder's padding.
_SLACK = 0.1


class DecodeAudio(Transform):
    """Turns a sound file into float32 mono samples, and adds their duration as `audio_seconds`.

    The format is told by content, and channels are averaged. A file that is damaged, cut short, or shorter than the
    sample's `duration` is a bad sample.

    Args:
        rate: Samples in a second of the result.
        field: Holds the file's bytes, its path, or a Hugging Face audio column.
        root: The folder, zip archive or URL at which paths start.
        offset: The field with the start of the sample's part in seconds, if it has one. Null: none.
        duration: The field with the length of that part. Null: none.
        seconds: Takes at most so much: from a random place in training, and else from the middle.
        max_seconds: A longer result is a bad sample.
        mode: The section's mode, which a config supplies.

    Example:
        - decode_audio: {rate: 16000, seconds: 5}
    """

    traits = Traits(opens_files=True, unsaved=("root", "max_seconds", "mode"))

    def __init__(
        self,
        source: ReaderBase,
        rate: int = 16000,
        field: str = "audio",
        root: PathName = "",
        offset: str | None = "offset",
        duration: str | None = "duration",
        seconds: float | None = None,
        max_seconds: float = 1800,
        mode: str | None = None,
    ) -> None:
        require(not source.batched, "decode_audio works on single samples. Put it before batch.")
        require_count("rate", rate)
        require(rate >= 1000, f"rate counts samples in a second, such as 16000, and cannot be {rate}.")
        require(max_seconds > 0, f"max_seconds must be above 0, not {max_seconds}.")
        require(seconds is None or 0 < seconds <= max_seconds, f"seconds must lie between 0 and {max_seconds:g}.")
        self.rate, self.field, self._root = rate, field, Root(root)
        self.offset, self.duration, self.seconds, self.max_seconds = offset, duration, seconds, max_seconds
        named = [name for name in (offset, duration) if name not in (None, "offset", "duration")]
        self.set_traits(needs=(field, *named), roles={field: Timed("value", rate=rate)})
        if seconds and mode == "train":
            self.set_traits(draws=1, chance="keys")

    def output_spec(self, spec: Spec) -> Spec:
        offset = {self.offset: Field(np.float64)} if self.offset is not None and self.offset in spec else {}
        return {**spec, **offset, self.field: Field(np.float32, [None]), f"{self.field}_seconds": Field(np.float64)}

    def apply(self, sample: Sample, draws: Sequence[float] = (0.5,)) -> Sample:
        sound = self._decode(sample, draws[0])
        if not len(sound):
            raise DataError("there is no sound in the file, or in this part of it. Remove the sample.", "empty sound")
        if self.offset is not None and self.offset in sample:  # Manifests leave it out where it is 0.
            sample[self.offset] = seconds_in(sample, self.offset) or 0.0
        return {**sample, self.field: sound, f"{self.field}_seconds": len(sound) / self.rate}

    def recorded(self, sample: Sample) -> dict[str, float]:
        """What `feedline check` reports of the sample as it is stored."""
        with self._opened(sample[self.field]) as sound:
            rest = sound.length() / max(1, sound.rate) - (seconds_in(sample, self.offset) or 0)
            return {"seconds": seconds_in(sample, self.duration) or rest, "sample_rate": sound.rate}

    def _decode(self, sample: Sample, draw: float) -> Array:
        value, given = sample[self.field], seconds_in(sample, self.offset)
        offset, duration = given or 0, seconds_in(sample, self.duration) or None  # NeMo writes 0 for "all".
        # Without an offset, a duration may be the whole file's, rounded.
        rounded = given is None and isinstance(sample.get(self.duration or ""), (int, np.integer))
        slack = 1 if rounded else _SLACK
        if self.seconds:
            with self._opened(value) as sound:
                end = sound.length() / max(1, sound.rate)
            require_reached(end, offset + (duration or 0), slack)
            if (room := min(duration or end, end - offset) - self.seconds) > 0:
                part, count = self._read(value, offset + draw * room, self.seconds), round(self.seconds * self.rate)
                require_reached(len(part) / self.rate, self.seconds, _SLACK)
                return np.pad(part[:count], (0, max(0, count - len(part))))
        if duration is None:
            return self._read(value, offset, self.seconds)
        part = self._read(value, offset, self.seconds or duration + slack * (given is None))
        require_reached(offset + len(part) / self.rate, offset + duration, slack)
        whole = given is None and len(part) + 1 < (duration + slack) * self.rate
        return part if whole else part[: round(duration * self.rate)]

    def _read(self, value: Any, offset: float, seconds: float | None) -> Array:
        with self._opened(value) as sound:
            return sound.read(self.rate, offset, seconds, self.max_seconds)

    @contextmanager
    def _opened(self, value: Any) -> Iterator[Recording]:
        if isinstance(value, dict) and value.get("array") is not None and value.get("sampling_rate"):
            values = np.asarray(value["array"], None if hasattr(value["array"], "dtype") else np.float32)
            values = values[None] if values.ndim == 1 else values.T if len(values) > values.shape[-1] else values
            yield Recording(mono(values), int(value["sampling_rate"]))
        else:
            with media_file(value, self.field, self._root) as file, recording(file) as sound:
                yield sound
