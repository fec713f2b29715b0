"""Sounds, spectrograms and clips."""

from ....readers import ReaderBase
from ....readers.engine import Sample

STYLE = ""


def figures(sample: Sample, reader: ReaderBase) -> dict[str, str]:
    """HTML for each field that this module shows."""
    return {}
