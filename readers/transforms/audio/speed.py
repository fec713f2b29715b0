"""A sound played faster or slower."""

from collections.abc import Sequence

import numpy as np

from ...base import ReaderBase
from ...engine import Field, Sample, Spec, Traits
from ...errors import require
from ...host.imports import optional
from .base import SoundTransform


class SpeedPerturb(SoundTransform):
    """Plays a sound at a random speed, which changes its pitch too, as in Kaldi. `audio_seconds` follows.

    Args:
        factors: The speeds to choose from. At 1.1 the sound gets shorter and higher.
        field: The sound.
        rate: Its rate, if it is not from `decode_audio`.

    Example:
        - speed_perturb: {factors: [0.9, 1, 1.1]}
    """

    traits = Traits(draws=1)

    def __init__(
        self,
        source: ReaderBase,
        factors: Sequence[float] = (0.9, 1, 1.1),
        field: str = "audio",
        rate: int | None = None,
    ) -> None:
        valid = len(factors) and all(0.25 <= factor <= 4 for factor in factors)
        require(valid, f"factors must be a list of speeds from 0.25 to 4, not {factors!r}.")
        optional("soxr", "speed_perturb")
        self.use_field(field, rate)
        self.factors = tuple(factors)

    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, self.field: Field(np.float32, [None])}

    def apply(self, sample: Sample, draws: Sequence[float]) -> Sample:
        sound, factor = self.sound_of(sample), self.factors[int(draws[0] * len(self.factors))]
        if factor != 1:
            sound = optional("soxr", "speed_perturb").resample(sound, self.rate * factor, self.rate)
        if f"{self.field}_seconds" in sample:
            sample[f"{self.field}_seconds"] = len(sound) / self.rate
        return {**sample, self.field: sound}
