"""Folders of sounds and clips. Each class listed here gets a config name."""

from .folders import AudioFolder, VideoFolder
from .librispeech import Librispeech

__all__ = ["AudioFolder", "Librispeech", "VideoFolder"]
