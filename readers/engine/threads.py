"""A file reader's reads, several at a time, for storage that keeps it waiting."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ..errors import ConfigError
from .chain import Step
from .chunk import Chunk
from .copies import private_results
from .job import Job, adopt
from .seeding import Reseeder


def each_on_threads(job: Job, step: Step, chunk: Chunk, work: Callable[..., Any], takes_rng: bool) -> tuple[Chunk, Any]:
    """As `Job.each_seeded`, with the same results."""
    job.waits_for_network()
    keys = job.row_keys(step, chunk)
    read = private_results(lambda row: work(row, rng=Reseeder()(keys[row])) if takes_rng else work(row), chunk)

    def all_rows() -> tuple[Chunk, Any]:
        with ThreadPoolExecutor(step.facts.threads, "feedline-read", adopt, (job,)) as pool:
            begun: dict[int, Future[Any]] = {row: pool.submit(read, row) for row in range(len(chunk))}
            try:
                return job.each(step, chunk, lambda row: begun.pop(row).result() if row in begun else read(row), False)
            finally:
                pool.shutdown(cancel_futures=True)

    if (done := all_rows() if takes_rng else job.without_draws(step, all_rows)) is None:
        raise ConfigError(
            f"{step.step_name} draws from `random`, `np.random` or another generator that its threads would share. "
            "Let `read` take `rng` and draw from that, or remove `threads`."
        )
    return done
