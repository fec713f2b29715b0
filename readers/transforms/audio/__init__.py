"""Steps on sound. Each class listed here gets a config name."""

from .decode import DecodeAudio
from .log_mel import LogMel
from .noise import AddNoise
from .spec_augment import SpecAugment
from .speed import SpeedPerturb

__all__ = ["AddNoise", "DecodeAudio", "LogMel", "SpecAugment", "SpeedPerturb"]
