"""What runs in a worker process."""

import contextlib
import itertools
import mmap
from collections import defaultdict
from typing import Any

import numpy as np

from ..base import ReaderBase
from ..engine import Outcome, Task, TaskRunner, by_uid
from ..engine.failures import Failure, is_out_of_memory
from ..engine.looking import set_workers
from ..engine.progress import Progress
from ..engine.tally import Report
from ..errors import WorkerError
from ..host.imports import load_plugin_sources
from ..host.system import Link, SharedMemory
from ..host.tuning import flush_prints, tune_process
from .channel import FEWER_DESCRIPTORS, Channel
from .memory import Packed, Slot, compact, mapped
from .pickling import UnreachableError, drop_inherited_slots, kept_mappings

#: The answer to a task whose references cannot be followed. It is then sent again, with the arrays in it.
UNREACHABLE = "unreachable"
_TASKS_BETWEEN_DROPS = 32


def serve(link: Link, inherited: ReaderBase | None) -> None:
    """Do tasks until the parent goes. A worker that was not forked is first sent the chain, and says that it has it."""
    channel = Channel(link)
    with contextlib.suppress(EOFError, ConnectionError):
        packed_chain, (progress, *chain_memory) = channel.receive()
        try:
            reader = inherited or _unpack_chain(packed_chain, chain_memory[0])
        except Exception as error:
            channel.send(Failure(-1, error, "a worker that was loading the reader", ""))
            return
        if inherited is None:
            channel.send(None)
        tune_process()
        set_workers(reader, "", always=True)
        runner = TaskRunner(by_uid(reader), progress=Progress(mapped(progress)), in_worker=True)
        drop_inherited_slots()
        slots: defaultdict[int, Slot] = defaultdict(Slot)
        for count in itertools.count(1):
            try:
                (serial, slot_number, *fields), _ = channel.receive()
            except UnreachableError:
                channel.send(UNREACHABLE)
                continue
            runner.progress.begin(serial)
            task = Task(*fields)
            if count % _TASKS_BETWEEN_DROPS == 0:
                kept_mappings.drop_idle()
            packed = _perform(runner, task, slots[slot_number])
            unsent = slots[slot_number].take_unsent()
            flush_prints()
            channel.send(tuple(packed), [] if unsent is None else [unsent])
            runner.progress.finish()
            if unsent is not None:
                unsent.close()
            del task, fields  # It may have other workers' slots mapped.


def _perform(runner: TaskRunner, task: Task, slot: Slot) -> Packed:
    slot.clear()
    runner.allocate = slot.allocate
    outcome = runner.perform(task)
    try:
        columns = {name: compact(column) for name, column in outcome.chunk.columns.items()}
        return slot.pack(_plain(outcome._replace(chunk=outcome.chunk.with_columns(columns))))
    except Exception as error:
        failure = Failure(-1, _why_unsent(error), "multiprocess", "")
    columns = {}  # The rows go first, and their memory.
    outcome = Outcome(task.tickets.take(slice(0)), failure, *outcome[2:])
    slot.clear()
    return slot.pack(_plain(outcome))


def _plain(outcome: Outcome) -> tuple[Any, ...]:
    """Each class in a pickle costs the parent an import."""
    chunk, failure, report, seconds = outcome
    return chunk, failure, None if report == Report() else report, seconds


def _why_unsent(error: Exception) -> Exception:
    if is_out_of_memory(error):
        return WorkerError("A worker has no memory left to send its result. Use a smaller batch or fewer workers.")
    if isinstance(error, OSError):
        return WorkerError(f"A worker cannot get shared memory for its result ({error}). {FEWER_DESCRIPTORS}")
    return WorkerError(f"A sample cannot be sent from a worker ({error}). Fields must be picklable.")


def _unpack_chain(packed_chain: tuple[dict[str, tuple[str, bytes]], Packed], memory: SharedMemory) -> Any:
    plugins, packed = packed_chain
    load_plugin_sources(plugins)
    # Copy on write: large indexes stay shared between the workers, as they do after a fork.
    return packed.unpack(np.frombuffer(mapped(memory, mmap.ACCESS_COPY), np.uint8))
