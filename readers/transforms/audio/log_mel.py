"""Samples into a spectrogram."""

from typing import Any, Literal

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Field, Role, Sample, Spec, note
from ...errors import DataError, require, require_choice, require_count
from ...host.opencv import load_opencv
from .base import SoundTransform, Timed
from .filter_bank import FilterBank

_USUAL = {"scale": "slaney", "low": 0, "preemphasis": 0, "floor": 1e-10, "time_first": True, "seconds": None}
_PRESETS: dict[str | None, dict[str, Any]] = {
    None: _USUAL,
    "whisper": {**_USUAL, "time_first": False, "seconds": 30},
    "kaldi": {**_USUAL, "scale": "kaldi", "low": 20, "preemphasis": 0.97, "floor": 2**-23},
}


class LogMel(SoundTransform):
    """Adds `input_features`, the natural logarithm of a sound's mel spectrogram, as frames x bands.

    `input_features_length` counts the frames of the sound, without padding. For plain frames x bands, it is `batch`'s
    `pad` that adds it.

    Args:
        preset: `whisper` gives what Whisper takes, as bands x 3000. `kaldi` gives Kaldi's fbank without dither.
        bands: The number of mel bands. Whisper large-v3 has 128.
        window_ms: The length of a frame.
        hop_ms: The distance between frames.
        n_fft: The size of the transform. By default the window's, and for `kaldi` the next power of two.
        low: The lowest frequency in Hz: 0, and for `kaldi` 20.
        high: The highest frequency, by default half of the rate.
        scale: `slaney` has filters of equal area, as in librosa. `htk` has equal heights, as in torchaudio.
        power: 2 for energies, and 1 for magnitudes.
        preemphasis: The share of each sample that is taken from the next one: 0, and for `kaldi` 0.97.
        floor: The least energy: 1e-10, and for `kaldi` 1.2e-7.
        normalize: Gives each band a mean of 0 and a variance of 1 over the sound.
        seconds: Pads the sound with silence to this length: 30 for `whisper`.
        too_long: What becomes of a sound beyond `seconds`. A cut one may no longer fit its transcript.
        time_first: False gives bands x frames.
        field: The sound.
        rate: Its rate, if it is not from `decode_audio`.
        output: The field of the result.

    Example:
        - log_mel: {preset: whisper}
    """

    def __init__(
        self,
        source: ReaderBase,
        preset: Literal["whisper", "kaldi"] | None = None,
        bands: int = 80,
        window_ms: float = 25,
        hop_ms: float = 10,
        n_fft: int | None = None,
        low: float | None = None,
        high: float | None = None,
        scale: Literal["slaney", "htk"] | None = None,
        power: float = 2,
        preemphasis: float | None = None,
        floor: float | None = None,
        normalize: bool = False,
        seconds: float | None = None,
        too_long: Literal["refuse", "cut"] = "refuse",
        time_first: bool | None = None,
        field: str = "audio",
        rate: int | None = None,
        output: str = "input_features",
    ) -> None:
        require_choice("preset", preset or "whisper", ("whisper", "kaldi"))
        require_choice("scale", scale or "htk", ("slaney", "htk"))
        require_choice("too_long", too_long, ("refuse", "cut"))
        require(not (preset and scale), f"The preset {preset} has its own scale. Remove one of the two.")
        require(preset != "whisper" or rate in (None, 16000), "Whisper takes 16000 Hz. Use decode_audio to resample.")
        require_count("bands", bands)
        load_opencv()
        self.use_field(field, 16000 if preset == "whisper" else rate, changes=False)
        given: dict[str, Any] = {
            "scale": scale,
            "low": low,
            "preemphasis": preemphasis,
            "floor": floor,
            "seconds": seconds,
        }
        given["time_first"] = time_first
        chosen = _PRESETS[preset] | {name: value for name, value in given.items() if value is not None}
        window, hop = (int(self.rate * ms / 1000 + 1e-6) for ms in (window_ms, hop_ms))
        require(window > 1 and hop > 0, "window_ms and hop_ms are in milliseconds, and must span some samples.")
        n_fft = n_fft or (1 << (window - 1).bit_length() if preset == "kaldi" else window)
        require(n_fft >= window, f"n_fft must be at least the window's {window} samples. Raise it, or lower window_ms.")
        low, high = float(chosen["low"]), self.rate / 2 if high is None else high
        require(0 <= low < high <= self.rate / 2, f"low and high must rise, from 0 to at most {self.rate / 2:g} Hz.")
        require(power > 0 and chosen["floor"] > 0, "power and floor must be above 0.")
        self.bank = FilterBank(
            self.rate, bands, window, hop, n_fft, low, high, chosen["scale"], power, chosen["preemphasis"]
        )
        self.size = None if chosen["seconds"] is None else round(chosen["seconds"] * self.rate)
        require(self.size is None or self.size >= max(n_fft, hop), "seconds must span at least one frame.")
        self.preset, self.floor, self.time_first = preset, chosen["floor"], chosen["time_first"]
        self.normalize, self.too_long, self.output = normalize, too_long, output
        roles: dict[str, Role] = {
            output: Timed("value", of=field, rate=self.rate / hop, bands=bands, time_first=self.time_first)
        }
        self.counts = bool(self.size) or not self.time_first
        self.set_traits(roles=roles | ({f"{output}_length": Role("value", of=output)} if self.counts else {}))

    def output_spec(self, spec: Spec) -> Spec:
        shape = (self._frames(self.size) if self.size else None, self.bank.bands)
        length = {f"{self.output}_length": Field(np.int64)} if self.counts else {}
        return {**spec, self.output: Field(np.float32, shape if self.time_first else shape[::-1]), **length}

    def _frames(self, samples: int) -> int:
        bank = self.bank
        if self.preset == "whisper":
            return -(-samples // bank.hop)
        return 1 + (samples - (bank.window if self.preset == "kaldi" else bank.n_fft % 2)) // bank.hop

    def apply(self, sample: Sample) -> Sample:
        sound = self._within_size(self.sound_of(sample))
        length, total = self._frames(len(sound)), self._frames(self.size or len(sound))
        if length < 1:
            raise DataError(f"the sound's {len(sound)} samples do not fill one frame. Remove it.", "sound too short")
        values = np.maximum(self.bank.energies(self._framed(sound))[:, :total], np.float32(self.floor))
        values, silence = np.log(values, out=values), np.log(self.floor)
        if self.preset == "whisper":  # Decimal logarithms within 8 of the highest, scaled to about -1 to 1.
            values = values * np.float32(0.25 / np.log(10)) + np.float32(1)
            silence = max(silence * 0.25 / np.log(10) + 1, values.max() - 2)
            np.maximum(values, np.float32(silence), out=values)
        if self.normalize:
            values, silence = values[:, :length], 0
            values = (values - values.mean(axis=1, keepdims=True)) / (values.std(axis=1, keepdims=True) + 1e-5)
        features = np.empty((total, len(values)) if self.time_first else (len(values), total), np.float32)
        by_band = features.T if self.time_first else features
        by_band[:, : values.shape[1]], by_band[:, values.shape[1] :] = values, silence
        return {**sample, self.output: features, **({f"{self.output}_length": length} if self.counts else {})}

    def _within_size(self, sound: Array) -> Array:
        if self.size and len(sound) > self.size:
            if self.too_long == "refuse":
                raise DataError(
                    f"the sound lasts {len(sound) / self.rate:.2f} s, and log_mel takes {self.size / self.rate:g} s. "
                    "Split or filter such samples. If no transcript has to fit them, set too_long: cut.",
                    "too long",
                )
            note(f"sound cut to {self.size / self.rate:g} s")
        return sound[: self.size]

    def _framed(self, sound: Array) -> Array:
        """With its margins, and only as much of the silence as shares a frame with it."""
        bank = self.bank
        if bank.preemphasis and self.preset != "kaldi":
            sound = np.concatenate([sound[:1], sound[1:] - np.float32(bank.preemphasis) * sound[:-1]])
        if self.size:
            sound = np.pad(sound, (0, min(self.size - len(sound), 2 * bank.n_fft)))
        return sound if self.preset == "kaldi" else np.pad(sound, bank.n_fft // 2, "reflect")
