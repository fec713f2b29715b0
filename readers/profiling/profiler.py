"""The profiler, and the forms that its results take."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from ..base import ReaderBase
from ..engine import by_uid
from ..errors import require
from ..holder import ReaderHolder
from .bottleneck import verdict
from .recording import Cost, Recording

_FORMAT_VERSION = 1
_BARS, _BARS_SHOWN = "_.:-=#", 30


class Profiler:
    """Times a reader for the length of a `with` block, which may begin and end in the middle of an epoch.

    `print` it for a table and the bottleneck. It changes no batch.
    """

    def __init__(self, reader: ReaderHolder) -> None:
        require(
            isinstance(reader, ReaderHolder),
            f"Profiler takes what reader_main returns, or a ReaderHolder, not {type(reader).__name__}.",
        )
        self._holder = reader
        self._recording = Recording(reader.reader.batched)

    def __enter__(self) -> "Profiler":
        require(self._holder._watch.observer is None, "This reader is being profiled already.")
        self._holder._watch.observer = self._recording = Recording(self._holder.reader.batched)
        return self

    def __exit__(self, *_: object) -> None:
        self._holder._watch.observer = None

    def summary(self) -> dict[str, Any]:
        """All results, as a dict that JSON can hold. Times are in seconds."""
        recording, chain = self._recording, self._holder.reader
        steps = by_uid(chain)
        # The time of a step that works ahead is waiting for the others.
        costs = {
            s: recording.costs[uid] for uid, s in steps.items() if uid in recording.costs.keys() - recording.queues
        }
        total = sum(cost.in_caller + cost.in_workers for cost in costs.values())
        seconds = recording.last_delivery - recording.first_delivery
        bottleneck, advice = verdict(chain, costs, seconds, recording.later_waits)
        return {
            "version": _FORMAT_VERSION,
            "batches": recording.batches,
            "samples": recording.samples,
            "first_batch_seconds": recording.first_wait,
            "seconds": seconds,
            "waited_seconds": recording.later_waits,
            "samples_per_second": _ratio(recording.samples - recording.first_samples, seconds),
            "steps": [self._step(step, cost, total) for step, cost in costs.items()],
            "queues": [
                {
                    "step": step.step_name,
                    "capacity": series[-1][2],
                    "ready": [[moment - recording.began, ready] for moment, ready, _ in series],
                }
                for uid, step in steps.items()
                if (series := list(recording.queues.get(uid, ())))
            ],
            "bottleneck": bottleneck,
            "advice": advice,
        }

    def _step(self, step: ReaderBase, cost: Cost, total: float) -> dict[str, Any]:
        seconds = cost.in_caller + cost.in_workers
        per_row = _ratio(self._recording.samples, self._recording.batches) if step.batched else 1
        samples = (cost.loaded_rows or cost.ticket_rows) * per_row
        return {
            "step": step.step_name,
            "runs_in": "workers" if cost.in_workers > cost.in_caller else "caller",
            "samples": round(samples),
            "seconds": seconds,
            "seconds_per_sample": _ratio(seconds, samples),
            "samples_per_second": _ratio(samples, seconds),
            "share": _ratio(seconds, total),
        }

    def __str__(self) -> str:
        summary = self.summary()
        width = max([4, *(len(step["step"]) for step in summary["steps"])])
        lines = [f"{'step':<{width}}  runs in   ms/sample  share  samples/s per core"]
        lines += [
            f"{step['step']:<{width}}  {step['runs_in']:<8}{step['seconds_per_sample'] * 1e3:>11.4f}"
            f"{step['share']:>7.1%}{step['samples_per_second']:>20,.0f}"
            for step in summary["steps"]
        ]
        lines += ["", *map(_queue_line, summary["queues"])]
        lines.append(
            f"{summary['samples']:,} samples. The first batch took {summary['first_batch_seconds']:.2f} s; then "
            f"{summary['samples_per_second']:,.0f} samples/s, with {summary['waited_seconds']:.2f} s "
            f"of {summary['seconds']:.2f} s spent waiting for data."
        )
        return "\n".join([*lines, summary["advice"]])

    def write_json(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(json.dumps(self.summary(), indent=1), encoding="utf-8")

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the latest events in Chrome's trace format, which Perfetto opens."""
        recording, caller = self._recording, os.getpid()
        names = {uid: step.step_name for uid, step in by_uid(self._holder.reader).items()}

        def moment(time: float) -> float:
            return round((time - recording.began) * 1e6, 3)

        def interval(name: str, start: float, end: float, pid: int, thread: int, **arguments: int) -> dict[str, Any]:
            times = {"ts": moment(start), "dur": round(moment(end) - moment(start), 3)}
            return {"ph": "X", "name": name, **times, "pid": pid, "tid": thread, "args": arguments}

        events = [interval("waiting for data", start, end, caller, caller) for start, end in list(recording.waits)]
        events += [
            interval(names.get(span.uid, "?"), span.start, span.end, span.pid, thread or span.pid, rows=span.rows)
            for span, thread in list(recording.spans)
        ]
        events += [
            {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": "caller" if pid == caller else "worker"}}
            for pid in {event["pid"] for event in events}
        ]
        events += [
            {"ph": "C", "name": f"{names.get(uid)} queue", "ts": moment(time), "pid": caller, "args": {"ready": ready}}
            for uid, series in list(recording.queues.items())
            for time, ready, _ in list(series)
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")


def _ratio(amount: float, per: float) -> float:
    return amount / per if per > 0 else 0.0


def _queue_line(queue: dict[str, Any]) -> str:
    ready, capacity = np.array(queue["ready"])[:, 1], queue["capacity"]
    fills = [part.mean() / capacity for part in np.array_split(ready, min(len(ready), _BARS_SHOWN))]
    bars = "".join(_BARS[round(fill * (len(_BARS) - 1))] for fill in fills)
    return f"{queue['step']} queue: {ready.mean():.1f} of {capacity} ready on average; over time [{bars}]"
