"""Masks on a spectrogram."""

from collections.abc import Sequence

import numpy as np

from ...base import ReaderBase
from ...engine import Sample, Spec, describe
from ...errors import ConfigError, require, require_count
from ...transform import Transform
from .base import timed_roles


class SpecAugment(Transform):
    """Hides random runs of bands and of frames in a spectrogram. Its padding stays as it is.

    Args:
        band_masks: How many runs of bands are hidden.
        band_width: The most bands in one.
        time_masks: How many runs of frames are hidden.
        time_width: The most frames in one.
        time_share: The largest share of the sound's frames in one.
        fill: The value of what is hidden. By default it is the spectrogram's mean.
        prob: The share of samples that are changed.
        field: The spectrogram. If it is not from `log_mel`, it must be frames x bands.

    Example:
        - spec_augment: {time_masks: 10, time_share: 0.05}
    """

    def __init__(
        self,
        source: ReaderBase,
        band_masks: int = 2,
        band_width: int = 27,
        time_masks: int = 2,
        time_width: int = 100,
        time_share: float = 0.2,
        fill: float | None = None,
        prob: float = 1,
        field: str = "input_features",
    ) -> None:
        require(not source.batched, "spec_augment works on single samples. Put it before batch.")
        counts = {"band_masks": band_masks, "band_width": band_width, "time_masks": time_masks}
        for name, count in (counts | {"time_width": time_width}).items():
            require_count(name, count, 0)
        require(0 <= time_share <= 1 and 0 <= prob <= 1, "time_share and prob must lie between 0 and 1.")
        self.band_masks, self.band_width = band_masks, band_width
        self.time_masks, self.time_width = time_masks, time_width
        self.time_share, self.fill, self.prob, self.field = time_share, fill, prob, field
        role = timed_roles(source).get(field)
        self.time_first = role is None or role.time_first
        self.set_traits(needs=(field,), draws=1 + 2 * (band_masks + time_masks), chance="keys")

    def output_spec(self, spec: Spec) -> Spec:
        return spec

    def apply(self, sample: Sample, draws: Sequence[float]) -> Sample:
        features = np.array(sample[self.field])
        if features.ndim != 2 or features.dtype.kind != "f":
            raise ConfigError(f"spec_augment needs a spectrogram, not {describe(features)}. Put log_mel before it.")
        frames = (features if self.time_first else features.T)[: sample.get(f"{self.field}_length")]
        if draws[0] >= self.prob or not frames.size:
            return sample
        fill = frames.mean() if self.fill is None else self.fill
        longest = min(self.time_width, int(self.time_share * len(frames)))
        masks = [(frames.T, self.band_width)] * self.band_masks + [(frames, longest)] * self.time_masks
        for (rows, most), size, place in zip(masks, draws[1::2], draws[2::2], strict=True):
            width = int(size * (min(most, len(rows)) + 1))
            start = int(place * (len(rows) - width + 1))
            rows[start : start + width] = fill
        return {**sample, self.field: features}
