"""The durations and rates of sounds and clips."""

from typing import Any

from ....readers import ReaderError
from ....readers.engine import Sample
from .findings import Findings

MEASURES = ("seconds", "sample_rate", "frame_rate")


def measure_recording(step: Any, findings: Findings, sample: Sample, origin: int) -> None:
    """As the file has them, before the step resamples it or takes a random part."""
    try:
        recorded = step.recorded(sample)
    except (ReaderError, KeyError):
        return  # The step will say what is wrong.
    findings.sizes.update((name, round(value, 2)) for name, value in recorded.items())
