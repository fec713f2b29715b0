"""Workers on a machine that is short of something."""

import gc
import os
import sys

import numpy as np
import psutil
import pytest

from feedline import reader_main
from feedline import readers as r
from support import config_of, encoded, numbers, picture, read, run_python, values

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these limits and counters are Linux's")


def test_the_memory_of_one_huge_result_is_given_back():
    def sized(sample):
        return {"x": np.ones(40 << 20 if sample["x"] == 0 else 1000, np.uint8)}

    def shared():
        return sum(child.memory_info().shared for child in psutil.Process().children())

    with r.ReaderHolder(r.Multiprocess(r.Batch(r.Map(r.Memory({"x": np.arange(5000)}), sized), 1), 1)) as reader:
        huge = reader.read_next()
        before = shared()
        assert huge["x"].all()
        del huge
        assert all(reader.read_next()["x"].sum() == 1000 for _ in range(300))
        assert shared() < before - (30 << 20)


def test_batches_stay_in_memory_where_python_lacks_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setattr("tempfile.tempdir", "/nowhere")
    assert values(read(numbers(4, {"batch": 2}, num_workers=1))) == [[0, 1], [2, 3]]


def test_a_result_without_memory_is_not_called_unpicklable():
    class Huge:
        def __reduce__(self):
            raise MemoryError

    with pytest.raises(r.WorkerError, match=r"no memory left.*smaller batch"):
        read(numbers(1, lambda _: {"x": Huge()}, num_workers=1))


PROGRAM = """
import resource, sys, multiprocess, numpy as np
from feedline import readers as r

def count(workers, prefetch):
    with r.ReaderHolder(r.Multiprocess(r.Batch(r.Memory({"x": np.arange(2000)}), 2), workers, prefetch)) as reader:
        return len(list(reader))

with multiprocess.Pool(1) as pool:
    print(pool.apply_async(count, (1, 2)).get(60))
resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
for workers, prefetch in (12, 1), (2, 24):
    try:
        count(workers, prefetch)
    except (OSError, r.WorkerError) as error:
        print(error)
"""


def test_workers_start_inside_a_pool_and_name_the_remedy_for_too_few_descriptors():
    done = run_python("-c", PROGRAM)
    in_pool, *refusals = done.stdout.splitlines()
    assert in_pool == "1000"
    assert ["ulimit -n" in refusal for refusal in refusals] == [True, True], done.stdout + done.stderr


def test_a_low_soft_limit_on_open_files_is_raised_and_a_high_one_is_left():
    program = """
import resource, numpy as np
from feedline import readers as r

for soft in 40, 1000:
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, 1024))
    with r.ReaderHolder(r.Multiprocess(r.Batch(r.Memory({"x": np.arange(2000)}), 2), 2, 24)) as reader:
        print(len(list(reader)), resource.getrlimit(resource.RLIMIT_NOFILE)[0] == soft)
"""
    done = run_python("-c", program)
    assert done.stdout.split() == ["1000", "False", "1000", "True"], done.stderr


def test_a_spawned_worker_runs_opencv_on_one_thread(monkeypatch):
    def threads(sample):
        return {"x": __import__("cv2").getNumThreads()}

    monkeypatch.setenv("OPENCV_FOR_THREADS_NUM", "3")
    spawned = {"multiprocess": {"num_workers": 1, "start_method": "spawn"}}
    config = config_of("memory", "decode_image", threads, spawned, data={"image": [encoded(picture())]})
    assert values(read(config)) == [1]


def test_later_workers_keep_only_that_memory_of_earlier_ones_which_is_in_use():
    def slots_of(process):
        return sum("memfd:" in part.path and part.size >= 16 << 20 for part in process.memory_maps(grouped=False))

    gc.collect()
    before, others = slots_of(psutil.Process()), set(psutil.Process().children())
    with reader_main(numbers(40_000, {"batch": 200}, num_workers=2), "train") as first:
        kept = first.read_next()
        assert sum(1 for _ in first) and slots_of(psutil.Process()) >= before + 6
        others |= set(psutil.Process().children())
        with reader_main(numbers(1, lambda _: {"x": kept["x"].sum()}, num_workers=1), "train") as second:
            assert second.read_next()["x"] == sum(range(200))
            [worker] = set(psutil.Process().children()) - others
            assert slots_of(worker) <= before + 4  # The kept batch's, and three of its own.
