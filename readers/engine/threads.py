"""A file reader's reads, several at a time, for storage that keeps it waiting."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

from ..errors import ConfigError
from .chain import Step
from .chunk import Chunk
from .copies import private_results
from .job import Job, adopt
from .seeding import Reseeder


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "feedline-read")


def each_on_threads(job: Job, step: Step, chunk: Chunk, work: Callable[..., Any], takes_rng: bool) -> tuple[Chunk, Any]:
    """As `Job.each_seeded`, with the same results."""
    job.waits_for_network()
    keys = job.row_keys(step, chunk)
    read = private_results(lambda row: work(row, rng=Reseeder()(keys[row])) if takes_rng else work(row), chunk)

    def on_a_thread(row: int) -> Any:
        adopt(job)
        try:
            return read(row)
        finally:
            adopt(None)

    def all_rows() -> tuple[Chunk, Any]:
        begun = {row: _pool(step.facts.threads, os.getpid()).submit(on_a_thread, row) for row in range(len(chunk))}
        try:
            return job.each(step, chunk, lambda row: begun.pop(row).result() if row in begun else read(row), False)
        finally:
            wait([future for future in begun.values() if not future.cancel()])

    if (done := all_rows() if takes_rng else job.without_draws(step, all_rows)) is None:
        raise ConfigError(
            f"{step.step_name} draws from `random`, `np.random` or another generator that its threads would share. "
            "Let `read` take `rng` and draw from that, or remove `threads`."
        )
    return done
