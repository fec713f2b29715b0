"""What the steps on sound share."""

from dataclasses import dataclass

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Role, Sample, describe, roles_of, walk
from ...errors import ConfigError, DataError, require, require_count
from ...transform import Transform


@dataclass(frozen=True)
class Timed(Role):
    """The role of a sound, or of the spectrogram `of` one."""

    #: Samples or frames in a second.
    rate: float = 0
    #: For a spectrogram: its number of bands, and whether time is its first axis.
    bands: int = 0
    time_first: bool = True


def timed_roles(reader: ReaderBase) -> dict[str, Timed]:
    return {name: role for name, role in roles_of(reader).items() if isinstance(role, Timed)}


class SoundTransform(Transform):
    """A step on one field that holds mono samples."""

    def use_field(self, field: str, rate: int | None, changes: bool = True) -> None:
        name, roles = self.step_name, timed_roles(self.source)
        require(not self.source.batched, f"{name} works on single samples. Put it before batch.")
        for step in walk(self.source):
            rates = {found[field].rate for part in step.upstream if field in (found := timed_roles(part))}
            require(len(rates) < 2, f"The readers give '{field}' at the rates {sorted(rates)}. Decode all at one rate.")
        if field in roles:
            known = int(roles[field].rate)
            require(
                rate in (None, known), f"{name} needs {rate} Hz, but '{field}' has {known}. Set decode_audio's rate."
            )
            rate = known
        if rate is None:
            raise ConfigError(f"{name} needs a sound in '{field}'. Put decode_audio before it, or give its `rate`.")
        require_count("rate", rate)
        require(
            not changes or not any(role.bands and role.of == field for role in roles.values()),
            f"{name} would not change the spectrogram, which is made already. Put it before log_mel.",
        )
        self.field, self.rate = field, rate
        self.set_traits(needs=(field,))

    def sound_of(self, sample: Sample) -> Array:
        sound = np.asarray(sample[self.field])
        if sound.ndim != 1 or sound.dtype.kind != "f":
            raise ConfigError(
                f"{self.step_name} needs mono samples as floats, but '{self.field}' is {describe(sample[self.field])}. "
                "Put decode_audio before it."
            )
        if not len(sound):
            raise DataError("the sound is empty. Remove the sample.", "empty sound")
        return sound.astype(np.float32, copy=False)
