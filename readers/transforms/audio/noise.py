"""Noise under a sound."""

import os
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Field, Sample, Spec, Traits
from ...errors import ConfigError, DataError, require
from ...storage.locations import Paths, entries, expand, is_folder, is_url, shown
from ...storage.roots import Root
from ..image.base import interval
from .base import SoundTransform
from .container import media_file
from .recording import recording

_SUFFIXES = (".flac", ".m4a", ".mp3", ".ogg", ".opus", ".wav")


class AddNoise(SoundTransform):
    """Adds white noise, or a random part of a random recording, at a random level. The sum is not clipped.

    Args:
        snr: [min, max] of the sound's power over the noise's, in decibels, or one value.
        noise: A folder, pattern or list of recordings. One that is too short is repeated.
        prob: The share of samples that are changed.
        field: The sound.
        rate: Its rate, if it is not from `decode_audio`.

    Example:
        - add_noise: {noise: musan/noise, snr: [5, 20], prob: 0.5}
    """

    traits = Traits(draws=4, unsaved=("noise",))

    def __init__(
        self,
        source: ReaderBase,
        snr: float | Sequence[float] = (10, 30),
        noise: Paths | None = None,
        prob: float = 1,
        field: str = "audio",
        rate: int | None = None,
    ) -> None:
        require(0 <= prob <= 1, f"prob must lie between 0 and 1, not {prob}.")
        self.use_field(field, rate)
        self.snr, self.prob = interval("snr", snr if np.ndim(snr) else [snr, snr], -100, 200), prob
        self._root = Root("")
        self.files = [] if noise is None else [file for path in expand(noise) for file in _recordings(path)]
        require(noise is None or self.files, f"{noise} has no recordings. They must end in {', '.join(_SUFFIXES)}.")

    def fingerprint(self) -> Any:
        names = "\n".join(os.path.basename(shown(file)) for file in self.files)
        return f"{zlib.crc32(os.fsencode(names)):08x}" if names else None

    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, self.field: Field(np.float32, spec[self.field].shape)}

    def apply(self, sample: Sample, draws: Sequence[float]) -> Sample:
        sound, (chance, level, choice, place) = self.sound_of(sample), draws
        if chance < self.prob:
            if self.files:
                noise = self._part(self.files[int(choice * len(self.files))], place, len(sound))
            else:
                noise = np.random.default_rng(int(choice * 2**53)).standard_normal(len(sound), np.float32)
            snr = self.snr[0] + level * (self.snr[1] - self.snr[0])
            if power := _power(noise):
                sound = sound + noise * np.float32(np.sqrt(_power(sound) / power) * 10 ** (-snr / 20))
        return {**sample, self.field: sound}

    def _part(self, path: str, place: float, count: int) -> Array:
        seconds = count / self.rate
        try:
            with media_file(path, "noise", self._root) as file:
                with recording(file) as noise:
                    room = max(0, noise.length() / max(1, noise.rate) - seconds)
                with recording(file) as noise:
                    part = noise.read(self.rate, place * room, seconds, np.inf)
        except DataError as error:  # The sample is not to blame, so `on_error` must not drop it.
            raise ConfigError(f"add_noise cannot use {shown(path)}: {error}") from None
        return np.resize(part if room else np.roll(part, -int(place * len(part))), count)


def _power(sound: Array) -> float:
    return float(np.square(sound).mean(dtype=np.float64))


def _recordings(path: str) -> Iterator[str]:
    if is_url(path) or not is_folder(path):
        yield path
        return
    for name, has_entries in entries(path):
        if not name.startswith(".") and (has_entries or name.lower().endswith(_SUFFIXES)):
            yield from _recordings(os.path.join(path, name))
