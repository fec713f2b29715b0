import os

from feedline.readers import Multiprocess
from feedline.readers.host.cores import fair_share_of_cores
from feedline.registry import reader_main
from support import numbers


def test_auto_respects_affinity_quotas_and_ranks(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    assert fair_share_of_cores(tmp_path) == 16
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert fair_share_of_cores(tmp_path) == 8
    files = {
        "proc/self/cgroup": "0::/pod/job",
        "sys/fs/cgroup/pod/job/cpu.max": "max 100000",
        "sys/fs/cgroup/pod/cpu.max": "650000 100000",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "400000",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert fair_share_of_cores(tmp_path) == 3
    (tmp_path / "proc/self/cgroup").write_text("3:memory:/a\n2:cpu,cpuacct:/docker/1\n")
    assert fair_share_of_cores(tmp_path) == 2
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(1))
    assert Multiprocess(reader_main(numbers(1), "train").reader, "auto").num_workers == 1
