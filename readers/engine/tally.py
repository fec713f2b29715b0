"""What went wrong or was mended on the way: per piece of work, and in total for an epoch."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..errors import DataError, log, warn_once
from .failures import Failure

#: A share is judged as if at least this many samples had been read, so that early bad luck ends no run.
_FAIR_SAMPLE = 1000
_EXAMPLES_KEPT = 100
_ALIKE_FOR_A_BUG = 32


class BadSample(NamedTuple):
    origin: str
    step: str
    reason: str
    message: str


class Span(NamedTuple):
    """One call of `load_rows` or turn of `tickets`, the readers before included, by `time.perf_counter`."""

    uid: int
    start: float
    end: float
    rows: int
    pid: int


class BadSampleCount(NamedTuple):
    """How many rows one `OnError` saw, and how many of them were bad."""

    uid: int
    seen: int
    bad: int
    max_bad_share: float
    #: About how many rows of the epoch came before these.
    earlier: int = 0


@dataclass(slots=True)
class Report:
    """The side results of one piece of work."""

    bad: list[BadSample] = field(default_factory=list)
    bad_counts: list[BadSampleCount] = field(default_factory=list)
    notes: dict[str, int] = field(default_factory=dict)
    spans: list[Span] = field(default_factory=list)
    #: What steps have to tell an Observer: any values that pickle.
    findings: list[Any] = field(default_factory=list)
    #: A warning for each step whose fast path raised although all of its rows were good.
    broken_fast_paths: dict[int, str] = field(default_factory=dict)
    #: An I/O error outlasted its retries. The work has failed, so its other rows do not wait in turn.
    storage_down: bool = False
    #: A bad sample whose error looks like a mistake in the code.
    suspect: Failure | None = None

    def extend(self, other: "Report") -> None:
        self.bad += other.bad
        self.bad_counts += other.bad_counts
        self.spans += other.spans
        self.findings += other.findings
        self.broken_fast_paths.update(other.broken_fast_paths)
        self.suspect = self.suspect or other.suspect
        self.storage_down |= other.storage_down
        for what, count in other.notes.items():
            self.notes[what] = self.notes.get(what, 0) + count


class Tally:
    """The totals of one pass."""

    def __init__(self) -> None:
        self.bad: Counter[str] = Counter()
        self.notes: Counter[str] = Counter()
        self.examples: list[BadSample] = []
        #: For a resumed pass: the samples that it has jumped over, besides those that the steps report as `earlier`.
        self.jumped: int | None = None
        #: The origins of the samples in the row that was delivered last.
        self.sources = b""
        self._suspect: Failure | None = None
        self._bad_counts: dict[int, BadSampleCount] = {}

    def add(self, report: Report) -> None:
        for sample in report.bad:
            if sample.reason not in self.bad or len(self.examples) < _EXAMPLES_KEPT:
                self.examples.append(sample)
            self.bad[sample.reason] += 1
        self._suspect = self._suspect or report.suspect
        for uid, warning in report.broken_fast_paths.items():
            warn_once(("fast path", uid), warning)
        if report.notes:
            self.notes.update(report.notes)
        for new in report.bad_counts:
            old = self._bad_counts.get(new.uid, new._replace(seen=0, bad=0))
            self._bad_counts[new.uid] = total = old._replace(seen=old.seen + new.seen, bad=old.bad + new.bad)
            # What came before a resume counts as good, or a stretch that an unbroken run gets past could end this one.
            before = 0 if self.jumped is None else self.jumped + total.earlier
            self._raise_a_bug(total, _ALIKE_FOR_A_BUG)
            self._judge(total, max(_FAIR_SAMPLE, before + total.seen))

    def finish(self, epoch: int, whole: bool) -> None:
        """Judge and log a pass that ran to its end. `whole`: it also began at the start of the epoch."""
        for total in self._bad_counts.values() if whole else ():
            self._raise_a_bug(total, 2)
            self._judge(total, 0)
        if count := self.bad.total():
            log.warning("Epoch %d had %d bad sample%s: %s", epoch, count, "s" * (count > 1), self.by_reason())
        if self.notes:
            log.warning("Epoch %d: %s", epoch, "; ".join(f"{n} x {note}" for note, n in self.notes.most_common(20)))

    def by_reason(self) -> str:
        first = {sample.reason: sample for sample in reversed(self.examples)}
        return "".join(
            f"\n  {count} x {reason}, such as {first[reason].origin}: {first[reason].message}"
            for reason, count in self.bad.most_common()
        )

    def _raise_a_bug(self, total: BadSampleCount, fewest: int) -> None:
        """The same TypeError or the like in every sample is no bad data."""
        alike = total.bad == total.seen >= fewest and len({sample[1:] for sample in self.examples}) == 1
        if alike and self._suspect and self.jumped is None:
            raise self._suspect.exception()

    def _judge(self, total: BadSampleCount, least_seen: int) -> None:
        if total.bad > total.max_bad_share * max(total.seen, least_seen):
            raise DataError(
                f"{total.bad} of {total.seen} samples are bad, more than max_bad_share ({total.max_bad_share}) allows. "
                f"Mend the data or the config, or raise the limit.{self.by_reason()}",
                "too many bad samples",
            )
