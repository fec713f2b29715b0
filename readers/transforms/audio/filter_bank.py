"""The arithmetic of a mel spectrogram."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...engine import Array
from ...host.opencv import cv2

#: So many frames are transformed at once, which fits the processor's cache, and so many are filtered at once.
_BLOCK_FRAMES, _SPAN_FRAMES = 128, 2048
#: Slaney's scale is linear up to 1000 Hz, which is 15 mels, and then rises by this logarithm for each mel.
_SLANEY_STEP = np.log(6.4) / 27


@dataclass(frozen=True)
class FilterBank:
    """`LogMel` describes the settings. Sizes are in samples."""

    rate: int
    bands: int
    window: int
    hop: int
    n_fft: int
    low: float
    high: float
    scale: str
    power: float
    preemphasis: float

    def _mels(self, hertz: Array) -> Array:
        if self.scale != "slaney":
            return np.asarray(1127 * np.log1p(hertz / 700))
        return np.where(hertz < 1000, hertz * 0.015, 15 + np.log(np.maximum(hertz, 1) / 1000) / _SLANEY_STEP)

    def _hertz(self, mels: Array) -> Array:
        if self.scale != "slaney":
            return np.asarray(700 * np.expm1(mels / 1127))
        return np.where(mels < 15, mels / 0.015, 1000 * np.exp((mels - 15) * _SLANEY_STEP))

    @cached_property
    def filters(self) -> list[tuple[int, Array]]:
        """Each band's first bin and its weights. Nearly all of the full matrix would be zeros."""
        low, high = self._mels(np.array([self.low, self.high], float))
        edges, bins = np.linspace(low, high, self.bands + 2), np.fft.rfftfreq(self.n_fft, 1 / self.rate)
        edges, bins = (edges, self._mels(bins)) if self.scale == "kaldi" else (self._hertz(edges), bins)
        filters = []
        for left, middle, right in sliding_window_view(edges, 3):
            weights = np.minimum((bins - left) / (middle - left), (right - bins) / (right - middle))
            weights *= 2 / (right - left) if self.scale == "slaney" else 1
            filters.append((int(np.argmax(weights > 0)), weights[weights > 0].astype(np.float32)))
        return filters

    @cached_property
    def taper(self) -> Array:
        if self.scale == "kaldi":  # Povey's window, on samples of 16 bits.
            return np.hanning(self.window) ** 0.85 * 32768
        before = (self.n_fft - self.window) // 2
        return np.pad(np.hanning(self.window + 1)[:-1], (before, self.n_fft - self.window - before))

    def energies(self, sound: Array) -> Array:
        """Bands x frames, for each frame that lies wholly within `sound`."""
        # In float32, the quiet bands beside a loud tone would be off by more than 1e-4.
        frames = sliding_window_view(sound.astype(np.float64), len(self.taper))[:: self.hop]
        energies = np.empty((self.bands, len(frames)), np.float32)
        for start in range(0, len(frames), _SPAN_FRAMES):
            spectrum = self._spectrum(frames[start : start + _SPAN_FRAMES])
            # A matrix product would start threads, whose number could change the rounding.
            for row, (first, weights) in zip(energies[:, start : start + _SPAN_FRAMES], self.filters, strict=True):
                np.einsum("b,bt->t", weights, spectrum[first : first + len(weights)], out=row)
        return energies

    def _spectrum(self, frames: Array) -> Array:
        """Bins x frames."""
        bins = self.n_fft // 2 + 1
        spectrum, block = np.empty((bins, len(frames)), np.float32), np.empty((_BLOCK_FRAMES, self.n_fft))
        for start in range(0, len(frames), _BLOCK_FRAMES):
            some = frames[start : start + _BLOCK_FRAMES]
            if self.scale == "kaldi":
                some = some - some.mean(axis=1, keepdims=True)
                some -= self.preemphasis * np.concatenate([some[:, :1], some[:, :-1]], axis=1)
            rows = block[: len(some)]
            np.einsum("ts,s->ts", some, self.taper, out=rows[:, : len(self.taper)])
            rows[:, len(self.taper) :] = 0
            # OpenCV packs a row as the first real part, pairs of real and imaginary parts, and the last real part.
            parts = cv2.transpose(cv2.dft(rows, rows, cv2.DFT_ROWS).astype(np.float32))
            parts *= parts
            parts[1:-1:2] += parts[2::2]
            spectrum[0, start : start + len(some)], spectrum[1:, start : start + len(some)] = parts[0], parts[1::2]
        return spectrum if self.power == 2 else spectrum ** np.float32(self.power / 2)
