"""Looks at samples outside of a pass, for a spec or for labels, and leaves nothing open that workers could inherit.

Users' code opens its connections when it first reads. So it runs on what a worker would get: a forked process, or
a copy of the chain.
"""

import contextlib
import itertools
import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from ..host.descriptors import unshare_file_positions
from ..host.tuning import flush_prints, tune_process
from .chain import Step, StepT, by_uid, runs_users_code, walk
from .chunk import Sample
from .job import Outcome, Task, TaskRunner
from .randomness import Epoch
from .run import Run
from .sending import dump_chain
from .spec import Spec, infer_spec

T = TypeVar("T")
USUAL_START = "fork" if sys.platform == "linux" else "spawn"
_PROBED_ROWS, _MOST_PROBES = 8, 128


def set_workers(reader: Step, start_method: str, always: bool = False) -> None:
    """Record how a chain's workers start, for the steps of which that is not known. "": it has none."""
    for step in walk(reader):
        if step.facts.workers is None or always or (start_method and not step.facts.workers):
            step.facts.workers = start_method


def look(reader: StepT, work: Callable[[StepT], T], only_forked: bool = False) -> T:
    """`work(reader)`. If it fails elsewhere it runs here, where it raises with its own traceback."""
    start = USUAL_START if reader.facts.workers is None else reader.facts.workers
    if start and runs_users_code(reader):
        with contextlib.suppress(Exception):
            if start == "fork" and hasattr(os, "fork"):
                return _in_a_fork(reader, work)
            if not only_forked:
                twin = pickle.loads(dump_chain(reader))
                set_workers(twin, "", always=True)
                return work(twin)
    return work(reader)


def _in_a_fork(reader: StepT, work: Callable[[StepT], T]) -> T:
    flush_prints()
    near, far = os.pipe()
    with open(near, "rb") as answer, open(far, "wb") as pipe:
        if not (child := os.fork()):
            try:
                answer.close()
                unshare_file_positions()
                tune_process()
                set_workers(reader, "", always=True)
                result = pickle.dumps(work(reader), protocol=5)
                flush_prints()
                pipe.write(result)
                pipe.close()
            finally:
                os._exit(0)
        pipe.close()
        try:
            return pickle.load(answer)  # type: ignore[no-any-return]
        finally:
            with contextlib.suppress(OSError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def _perform(task: Task, described_only: bool, reader: Step) -> Outcome:
    outcome = TaskRunner(by_uid(reader)).perform(task)
    for name, column in outcome.chunk.columns.items() if described_only else ():
        try:
            pickle.dumps(column[:1])
        except Exception:  # A decoder, say, that a later step is going to use. It stays where it was opened.
            outcome.chunk.columns[name] = [object()] * len(column)
    return outcome


def _outcomes(run: Run, reader: Step, start: int, rows: int, last: bool = False) -> Iterator[Outcome]:
    """The tickets are made here, since a user's stream may run only in the calling process."""
    elsewhere = last and reader.facts.workers != "" and runs_users_code(reader)
    for tickets in run.tickets(reader, start, rows):
        yield look(reader, partial(_perform, run.task(reader, tickets), elsewhere))


def looking_run(epoch: Epoch) -> Run:
    """A pass beside the reader's own, without its workers."""
    return Run(epoch, executor=_outcomes, probing=True)


def probe(reader: Step) -> list[Sample]:
    """A few good rows from the start."""
    run, rows = looking_run(Epoch()), 1 if reader.batched else _PROBED_ROWS
    samples: list[Sample] = []
    first_failure = None
    for outcome in itertools.islice(_outcomes(run, reader, 0, rows, last=True), _MOST_PROBES):
        samples.extend(outcome.chunk.samples())
        first_failure = first_failure or outcome.failure
        if len(samples) >= rows or (outcome.failure and not outcome.failure.skippable):
            break
    if first_failure and not samples:
        raise first_failure.exception()
    return samples


def probed_spec(reader: Step) -> Spec:
    known: dict[str, Any] = reader.facts.known
    if "probed" not in known:
        known["probed"] = infer_spec(probe(reader))
    return dict(known["probed"])
