"""How many workers this process can keep busy."""

import math
import os
from pathlib import Path

_LOCAL_RANK_COUNTS = ("LOCAL_WORLD_SIZE", "PADDLE_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")


def fair_share_of_cores(root: Path = Path("/")) -> int:
    """The cores that affinity and container quotas allow, split between the ranks on this host."""
    on_host = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else on_host
    ranks = next((int(os.environ[name]) for name in _LOCAL_RANK_COUNTS if os.environ.get(name, "").isdigit()), 1) or 1
    # Slurm can bind each rank to cores of its own; other launchers' ranks share one mask.
    bound = "SLURM_CPUS_PER_TASK" in os.environ and "LOCAL_WORLD_SIZE" not in os.environ and allowed * ranks <= on_host
    return max(1, math.floor(min(allowed if bound else allowed / ranks, _quota(root) / ranks)))


def _quota(root: Path) -> float:
    """The tightest CPU quota, in cores, of this process's control group and those above it."""
    quotas = [math.inf]
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
        for folder in (mount / part for part in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents)):
            limits = (
                _text(folder / "cpu.max")
                or f"{_text(folder / 'cpu.cfs_quota_us')} {_text(folder / 'cpu.cfs_period_us')}"
            )
            quota, _, period = limits.partition(" ")
            if quota.isdigit() and period.isdigit():
                quotas.append(int(quota) / int(period))
    return min(quotas)


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
