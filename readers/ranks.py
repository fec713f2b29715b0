"""Which of a job's processes this is, from its launcher's environment variables."""

import os

from .errors import ConfigError

#: (rank, number of ranks) by torchrun, Paddle and Slurm's srun. The first that is set counts.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


def rank_and_world_size() -> tuple[int, int]:
    for rank, size in _LAUNCHERS:
        if size in os.environ and rank in os.environ:
            return _number(rank), _number(size)
    if "WORLD_SIZE" in os.environ and _number("WORLD_SIZE") > 1:
        raise ConfigError("WORLD_SIZE is set but RANK is not. Set both, or give `shard` its num_shards and shard_id.")
    return 0, 1


def _number(variable: str) -> int:
    try:
        return int(os.environ[variable])
    except ValueError:
        raise ConfigError(
            f"The environment variable {variable} must be a number, not {os.environ[variable]!r}."
        ) from None
