"""What `feedline check` learns about samples: measured in the workers, and added up in the caller."""

import array
import hashlib
import pickle
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ....readers import DecoratedReader, EncodeText, ReaderBase
from ....readers.engine import Array, Chunk, Job, Sample


@dataclass
class Findings:
    read: int = 0
    #: Three numbers for each sample of a file reader: its origin, and hashes of its image and of its label.
    identities: "array.array[int]" = field(default_factory=lambda: array.array("q"))
    #: The origins of the samples that came through all steps.
    good: "array.array[int]" = field(default_factory=lambda: array.array("q"))
    #: How often each value occurs, for the measures "height", "width" and "label_length".
    sizes: Counter[tuple[str, int]] = field(default_factory=Counter)
    missing_characters: Counter[str] = field(default_factory=Counter)
    long_labels: int = 0
    #: For each batch step and field that it stacks, up to two shapes, with the origin of one sample each.
    shapes: dict[tuple[str, str], dict[tuple[int, ...], int]] = field(default_factory=dict)

    def add(self, other: "Findings") -> None:
        self.read += other.read
        self.long_labels += other.long_labels
        self.identities += other.identities
        self.good += other.good
        self.sizes.update(other.sizes)
        self.missing_characters.update(other.missing_characters)
        for key, shapes in other.shapes.items():
            for shape, origin in shapes.items():
                self.saw_shape(key, shape, origin)

    def saw_shape(self, key: tuple[str, str], shape: tuple[int, ...], origin: int) -> None:
        if len(shapes := self.shapes.setdefault(key, {})) < 2:
            shapes.setdefault(shape, origin)

    def delivered(self) -> Array:
        """The rows of `identities` for the good samples, sorted by image."""
        rows = np.array(self.identities, np.int64).reshape(-1, 3)
        rows = rows[np.isin(rows[:, 0], np.array(self.good, np.int64))]
        return rows[np.argsort(rows[:, 1], kind="stable")]  # type: ignore[no-any-return]

    def spread(self, measure: str) -> dict[str, int] | None:
        pairs = sorted((value, count) for (name, value), count in self.sizes.items() if name == measure)
        if not pairs:
            return None
        reached = np.cumsum([count for _, count in pairs])
        shares = {"min": 0, "p5": 0.05, "median": 0.5, "p95": 0.95, "max": 1}
        return {name: pairs[np.searchsorted(reached, share * reached[-1])][0] for name, share in shares.items()}


Measure = Callable[[Findings, Sample, int], None]


class Gauge(DecoratedReader):
    """Calls `measure` with the findings, each passing sample and its origin."""

    deferred = True

    def __init__(self, source: ReaderBase, measure: Measure, counts: bool = False) -> None:
        self.measure, self.counts = measure, counts

    def __getattr__(self, name: str) -> Any:
        """A user's step may look at the reader that it wraps, for its `classes` say."""
        if name == "source" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.source, name)

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        chunk = job.load(self.source, tickets)
        findings = Findings(len(tickets) if self.counts else 0)
        for sample, origin in zip(chunk.samples(), chunk.origins.tolist(), strict=True):
            self.measure(findings, sample, origin)
        job.report.findings.append(findings)
        return chunk


def identify(findings: Findings, sample: Sample, origin: int) -> None:
    """By content, so that copies under other names are found, and any file reader can take part."""
    files = (sample[name] for name in ("audio", "video") if isinstance(sample.get(name), bytes))
    content = sample.get("image", sample if "offset" in sample else next(files, sample))
    try:
        findings.identities.extend([origin, _hash(content), _hash(sample.get("label"))])
    except (pickle.PicklingError, TypeError, AttributeError):
        return  # It holds a handle or the like, which has no content to compare.


def _hash(value: Any) -> int:
    if isinstance(value, dict):
        value = [(name, _hash(item)) for name, item in value.items()]
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        value = value.tobytes() + (b"" if value.ndim == 1 else str(value.shape).encode())
    data = value if isinstance(value, bytes) else pickle.dumps(value)
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little", signed=True)


def measure_image(name: str, findings: Findings, sample: Sample, origin: int) -> None:
    if isinstance(image := sample.get(name), np.ndarray) and image.ndim in (2, 3):
        findings.sizes.update([("height", image.shape[0]), ("width", image.shape[1])])


def measure_label(step: EncodeText, findings: Findings, sample: Sample, origin: int) -> None:
    """The step itself stops at a label's first fault, and this counts them all."""
    try:
        text = step.text_of(sample[step.field])
    except (KeyError, ValueError):
        return  # The step will say what is wrong.
    missing = [character for character in text if character not in step.codec.ids]
    findings.missing_characters.update(missing)
    findings.sizes["label_length", len(text)] += 1
    findings.long_labels += len(text) - len(missing) * (step.unknown == "drop") > step.max_length


def measure_texts(findings: Findings, sample: Sample, origin: int) -> None:
    """For chains that encode no text."""
    texts = sample.get("texts", [sample.get("label")])
    for text in texts if isinstance(texts, list) else ():
        if isinstance(text, str):
            findings.sizes["label_length", len(text)] += 1


def count_good(findings: Findings, sample: Sample, origin: int) -> None:
    findings.good.append(origin)


def measure_shapes(step: str, free: list[str], findings: Findings, sample: Sample, origin: int) -> None:
    for name, value in sample.items():
        if name not in free and isinstance(value, np.ndarray) and value.dtype.kind not in "OUS":
            findings.saw_shape((step, name), value.shape, origin)


def repeated(rows: Array) -> Iterator[Array]:
    """The groups of `delivered` rows that have one image."""
    _, starts, counts = np.unique(rows[:, 1], return_index=True, return_counts=True)
    for start, count in zip(starts[counts > 1].tolist(), counts[counts > 1].tolist(), strict=True):
        yield rows[start : start + count]
