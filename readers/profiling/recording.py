"""Collects the timings of a running reader, in bounded memory."""

import os
import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass

from ..decorators.collate import batch_length
from ..engine import Sample, Step
from ..engine.run import Observer
from ..engine.tally import Report, Span

#: Totals cover the whole recording; of single events only the latest are kept.
_EVENTS_KEPT = 100_000


@dataclass
class Cost:
    """A step's own seconds, without those of the steps before it."""

    in_caller: float = 0.0
    in_workers: float = 0.0
    loaded_rows: int = 0
    ticket_rows: int = 0


class Recording(Observer):
    def __init__(self, batched: bool) -> None:
        self.costs: defaultdict[int, Cost] = defaultdict(Cost)
        #: For each step that works ahead: (time, results ready, capacity).
        self.queues: defaultdict[int, deque[tuple[float, int, int]]] = defaultdict(_events)
        #: Each span with the thread that ran it, or 0 in a worker.
        self.spans: deque[tuple[Span, int]] = _events()
        self.waits: deque[tuple[float, float]] = _events()
        self.batches = self.samples = self.first_samples = 0
        self.began = self.first_delivery = self.last_delivery = time.perf_counter()
        #: The first wait includes starting the workers, so it is kept out of `later_waits`.
        self.first_wait = self.later_waits = 0.0
        self._batched = batched
        self._unclaimed: defaultdict[int, deque[Span]] = defaultdict(_events)

    def reported(self, report: Report) -> None:
        local = bool(report.spans) and report.spans[0].pid == os.getpid()
        thread = threading.get_native_id() if local else 0
        unclaimed = self._unclaimed[thread] if local else deque()
        for span in report.spans:
            self._charge(span, thread, unclaimed).loaded_rows += span.rows

    def spent(self, span: Span) -> None:
        thread = threading.get_native_id()
        self._charge(span, thread, self._unclaimed[thread]).ticket_rows += span.rows

    def _charge(self, span: Span, thread: int, unclaimed: deque[Span]) -> Cost:
        """Spans arrive as they end, so those that began after this one lie inside it."""
        seconds = span.end - span.start
        while unclaimed and unclaimed[-1].start >= span.start:
            inner = unclaimed.pop()
            seconds -= inner.end - inner.start
        unclaimed.append(span)
        self.spans.append((span, thread))
        cost = self.costs[span.uid]
        if thread:
            cost.in_caller += seconds
        else:
            cost.in_workers += seconds
        return cost

    def queued(self, step: Step, ready: int, capacity: int) -> None:
        self.queues[step.facts.uid].append((time.perf_counter(), ready, capacity))

    def waited(self, start: float, end: float, batch: Sample) -> None:
        size = batch_length(batch) if self._batched else 1
        if self.batches:
            self.later_waits += end - start
        else:
            self.first_wait, self.first_delivery, self.first_samples = end - start, end, size
        self.batches, self.samples, self.last_delivery = self.batches + 1, self.samples + size, end
        self.waits.append((start, end))
        self._unclaimed[threading.get_native_id()].clear()


def _events() -> deque:  # type: ignore[type-arg]
    return deque(maxlen=_EVENTS_KEPT)
