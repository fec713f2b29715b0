"""Which of a job's processes this is, from a framework's process group or the launcher's environment variables."""

import os
import re
import sys

from ..errors import ConfigError

#: (rank, number of ranks). These come before JAX, because asking JAX starts its backend.
_EXPLICIT = (("RANK", "WORLD_SIZE"), ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"), ("HOROVOD_RANK", "HOROVOD_SIZE"))
#: These come before Slurm's, which an mpirun inside a job passes on unchanged.
_MPI = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
)
#: The number of ranks on this host, from launchers that leave all their ranks the same cores.
_LOCAL_SHARING = ("LOCAL_WORLD_SIZE", "PADDLE_LOCAL_SIZE")
#: The same from launchers that can bind each rank to cores of its own. LOCAL_SIZE is DeepSpeed's.
_LOCAL_BINDING = (
    "LOCAL_SIZE",
    "HOROVOD_LOCAL_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
)


def rank_and_world_size() -> tuple[int, int]:
    if ranks := group_ranks() or _first_set(_EXPLICIT) or _jax_ranks():
        return ranks
    require_known_rank()
    return _scheduled_ranks() or (0, 1)


def group_ranks() -> tuple[int, int] | None:
    """Ranks that a program starts itself, as with torch.multiprocessing.spawn, have a group but no variables."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def awaits_group() -> bool:
    """Whether only a process group that is yet to be made can tell the rank, as under Lightning's own launcher."""
    return "LOCAL_RANK" in os.environ and _rank_is_missing()


def require_known_rank() -> None:
    if awaits_group():
        raise ConfigError(
            "WORLD_SIZE and LOCAL_RANK are set but RANK is not, as under Lightning's own launcher, so the rank is "
            "unknown until the process group exists. Build and read the reader after that, as in `train_dataloader`."
        )
    if _rank_is_missing():
        raise ConfigError("WORLD_SIZE is set but RANK is not. Set both, or give `shard` its num_shards and shard_id.")


def _rank_is_missing() -> bool:
    if "WORLD_SIZE" not in os.environ or _number("WORLD_SIZE") <= 1:
        return False
    if group_ranks() or _first_set(_EXPLICIT) or _jax_ranks():
        return False
    mpi, slurm = _first_set(_MPI), _slurm_ranks()
    scheduled = mpi or slurm
    if scheduled is None or scheduled[1] == 1:
        return True
    # Processes that one task starts itself all inherit that task's number.
    return "LOCAL_RANK" in os.environ and (scheduled[1] != _number("WORLD_SIZE") or (not mpi and _outside_srun()))


def _first_set(launchers: tuple[tuple[str, str], ...]) -> tuple[int, int] | None:
    for rank, size in launchers:
        if rank in os.environ and size in os.environ:
            return _number(rank), _number(size)
    return None


def _jax_ranks() -> tuple[int, int] | None:
    """JAX is asked only after `initialize`, which would fail once the question has started the backend."""
    is_initialized = getattr(sys.modules.get("jax.distributed"), "is_initialized", None)
    if is_initialized is None or not is_initialized():
        return None
    return sys.modules["jax"].process_index(), sys.modules["jax"].process_count()


def _scheduled_ranks() -> tuple[int, int] | None:
    mpi, slurm = _first_set(_MPI), _slurm_ranks()
    # srun's tasks may inherit "0 of 1" from the MPI plug-in of the shell that started them.
    return mpi if slurm is None or _outside_srun() or (mpi and mpi[1] > 1) else slurm


def _slurm_ranks() -> tuple[int, int] | None:
    """The step's own count comes first: the shell of `salloc -n 4` is a step of one task, with SLURM_NTASKS=4."""
    return _first_set((("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"), ("SLURM_PROCID", "SLURM_NTASKS")))


def _outside_srun() -> bool:
    """An sbatch script runs once, yet has the variables of the job's first task."""
    return "SLURM_JOB_ID" in os.environ and "SLURM_STEP_ID" not in os.environ


def ranks_on_host() -> tuple[int, bool]:
    """How many ranks run on this host, and whether their launcher may have bound each to cores of its own."""
    for name in (*_LOCAL_SHARING, *_LOCAL_BINDING):
        if count := count_in(name):
            return count, name in _LOCAL_BINDING
    # Lightning and torch.multiprocessing.spawn give no count. Ranks that meet on loopback are all on this host.
    if os.environ.get("MASTER_ADDR") in ("localhost", "127.0.0.1", "::1"):
        group = group_ranks()
        if (count := group[1] if group else count_in("WORLD_SIZE")) > max(1, _tasks_of_step()):
            return count, False
    return _tasks_of_step() or count_in("SLURM_NTASKS_PER_NODE") or 1, True


def _tasks_of_step() -> int:
    """srun lists each node's tasks in the form `2(x3),1`."""
    node = count_in("SLURM_NODEID")
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
        node -= int(nodes or 1)
        if node < 0:
            return int(tasks)
    return 0


def count_in(variable: str) -> int:
    """The variable's value, or 0 if it is unset or no count."""
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def _number(variable: str) -> int:
    try:
        return int(os.environ[variable])
    except ValueError:
        raise ConfigError(
            f"The environment variable {variable} must be a number, not {os.environ[variable]!r}."
        ) from None
