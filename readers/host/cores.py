"""How many workers this process can keep busy."""

import math
import os
from pathlib import Path

from .ranks import count_in, ranks_on_host


def fair_share_of_cores(root: Path = Path("/")) -> int:
    """The cores that affinity and container quotas allow, split between the ranks on this host."""
    on_host = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else on_host
    ranks, may_bind = ranks_on_host()
    # Ranks have cores of their own only if the job has room on this host for that many masks of this size.
    bound = may_bind and allowed * ranks <= (count_in("SLURM_CPUS_ON_NODE") or on_host)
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
