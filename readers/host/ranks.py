"""Which of a job's processes this is, from PyTorch's process group or the launcher's environment variables."""

import os
import sys

from ..errors import ConfigError, log

#: (rank, number of ranks) by torchrun, Paddle and Slurm's srun. The first that is set counts.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


def rank_and_world_size() -> tuple[int, int]:
    # Ranks that a program starts itself, as with torch.multiprocessing.spawn, have a group but no variables.
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    for rank, size in _LAUNCHERS:
        if size in os.environ and rank in os.environ:
            if size == "SLURM_NTASKS" and _number(size) > 1 and _outside_srun():
                log.warning(
                    "This process counts as one of Slurm's %d tasks, but srun did not start it. If it is the only "
                    "one, set RANK=0 and WORLD_SIZE=1, or a shard will hold only a part of the data.",
                    _number(size),
                )
            return _number(rank), _number(size)
    if "WORLD_SIZE" in os.environ and _number("WORLD_SIZE") > 1:
        raise ConfigError("WORLD_SIZE is set but RANK is not. Set both, or give `shard` its num_shards and shard_id.")
    return 0, 1


def _outside_srun() -> bool:
    """An sbatch script runs once, yet has the variables of the job's first task."""
    return "SLURM_JOB_ID" in os.environ and "SLURM_STEP_ID" not in os.environ


def _number(variable: str) -> int:
    try:
        return int(os.environ[variable])
    except ValueError:
        raise ConfigError(
            f"The environment variable {variable} must be a number, not {os.environ[variable]!r}."
        ) from None
