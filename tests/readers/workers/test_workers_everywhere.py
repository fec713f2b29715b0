"""What workers promise on every system. Starting one under Wine takes seconds, so each test starts few."""

import logging
import mmap
import os
import random
import re
import sys
import threading
import time
import types

import numpy as np
import psutil
import pytest

from feedline.readers.workers.script import dumps
from feedline.registry import reader_main
from processes import eventually, script
from support import config_of, digests, numbers, read, values

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="elsewhere such a chain is forked, or refused")


def noisy(sample, rng):
    return {**sample, "noise": rng.random(500)}


def running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def owner_of(array):
    while (base := array.obj if isinstance(array, memoryview) else getattr(array, "base", None)) is not None:
        array = base
    return array


def test_a_killed_worker_changes_no_batch_and_kept_batches_outlive_the_reader(tmp_path, caplog):
    def dies_once(sample):
        if sample["x"] == 137 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            psutil.Process().kill()
        return sample

    steps = ["shuffle", noisy, dies_once, {"batch": 4}]
    with reader_main(numbers(200, *steps, num_workers=2), "train") as reader:
        kept = [list(reader), list(reader)]
    with reader_main(numbers(200, *steps), "train") as reader:
        assert list(map(digests, kept)) == [digests(reader), digests(reader)]
    assert isinstance(owner_of(kept[0][0]["noise"]), mmap.mmap)
    assert kept[0][0]["noise"].flags.writeable
    [warning] = caplog.messages
    assert re.search(r"died .*map\(dies_once\), reading memory sample 137", warning)


def test_long_tasks_and_a_result_that_outgrows_its_slot():
    def generate():
        return ({"x": x, "raw": bytes([x]) * 100_000} for x in range(4))

    def grow(sample):
        return {"x": np.full(20 << 20 if sample["x"] == 2 else 9, sample["raw"][-1], np.uint8), "pid": os.getpid()}

    batches = read(config_of("generator", grow, {"batch": 1}, function=generate, num_workers=1))
    assert [(batch["x"].size, batch["x"].min(), batch["x"].max()) for batch in batches] == [
        (20 << 20 if x == 2 else 9, x, x) for x in range(4)
    ]
    assert not running(int(batches[0]["pid"][0]))


def test_a_stuck_worker_is_reported_with_its_sample_and_stack(caplog, tmp_path):
    def dawdle(sample):
        while sample["x"] == 3 and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return sample

    def release():
        eventually(lambda: "in dawdle" in caplog.text, 100)
        (tmp_path / "go").touch()

    releaser = threading.Thread(target=release)
    releaser.start()
    batches = read(numbers(4, dawdle, {"batch": 2}, {"multiprocess": {"num_workers": 1, "warn_after": 0.2}}))
    releaser.join()
    assert values(batches) == [[0, 1], [2, 3]]
    assert re.search(r"is in map\(dawdle\), reading memory sample 3:\n.*\n.*in dawdle", caplog.text)


def test_a_worker_that_holds_the_gil_is_reported_however_many_tasks_wait_for_it():
    def backtrack(sample):
        return {"x": sample["x"] and re.match("(a+)+b", "a" * 100) is None}

    def give_up(record):  # A timeout would also count the worker's start.
        if "reading memory sample 1" in record.getMessage():
            raise TimeoutError(record.getMessage())

    parallel = {"multiprocess": {"num_workers": 1, "prefetch": 64, "warn_after": 0.5}}
    logging.getLogger("feedline").addFilter(give_up)
    try:
        with pytest.raises(TimeoutError, match=r"No batch has come.*in map\(backtrack\)"):
            read(numbers(999, backtrack, {"batch": 1}, parallel))
    finally:
        logging.getLogger("feedline").removeFilter(give_up)


def test_workers_end_with_a_killed_parent_even_while_they_hold_the_gil(tmp_path):
    source = """
        import os, re
        from feedline.readers import Map, Memory, Multiprocess

        def stick(sample):
            print(os.getpid(), flush=True)
            re.match("(a+)+b", "a" * 100)

        list(Multiprocess(Map(Memory({"x": range(9)}), stick), 1))
    """
    with script(tmp_path, source) as process:
        worker = int(process.stdout.readline())
        assert worker != process.pid and running(worker)
        process.kill()
        assert eventually(lambda: not running(worker), 20)


def test_a_script_without_a_main_guard_runs_once_with_its_own_classes_and_globals(tmp_path):
    source = """
        import collections, dataclasses, os, xml.dom.minidom
        from feedline.readers import *
        from feedline.registry import reader_main

        print("started", flush=True)
        Pair = collections.namedtuple("Pair", "left right")
        TABLE, FACTOR = None, 10

        @dataclasses.dataclass
        class Box:
            size: int

        class Odd(Exception):
            pass

        def load():
            global TABLE
            TABLE = [FACTOR * n for n in range(9)]

        class Look(Transform):
            def __setstate__(self, state):
                vars(self).update(state, factor=FACTOR)

            def apply(self, sample, rng):
                load()
                if sample["box"].size == 3:
                    raise Odd("three")
                tag = xml.dom.minidom.parseString("<a/>").firstChild.tagName
                return {"box": Box(TABLE[sample["box"].size]), "pair": Pair(tag, os.getpid())}

        def generate():
            print("generating", flush=True)
            yield from ({"box": Box(size)} for size in range(4))

        section = {"reader_function": generate, "decorators": [Look], "num_workers": 1}
        try:
            for sample in reader_main({"TrainReader": section}, "train"):
                pair = sample["pair"]
                print(sample["box"].size, type(sample["box"]) is Box, type(pair) is Pair, pair.right != os.getpid())
        except Odd:
            print("odd")
    """
    with script(tmp_path, source) as process:
        output, errors = process.communicate(timeout=110)
    assert not errors
    assert output.splitlines() == ["started", "generating", *(f"{n} True True True" for n in (0, 10, 20)), "odd"]


def test_locks_and_the_global_generators_work_in_a_spawned_worker():
    lock, draws = threading.RLock(), (random.random, random.gauss, np.random.normal)

    def draw(sample):
        assert lock.acquire(timeout=5)
        lock.release()
        return {"x": np.array([draws[0](), draws[1](0, 1), draws[2]()])}

    chains = [numbers(3, draw, {"multiprocess": {"num_workers": n, "start_method": "spawn"}}) for n in (0, 1)]
    assert values(read(chains[0])) == values(read(chains[1]))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("print(1, file=log)", "the open file"),
        ("globals()['helper']()", "by globals"),
        ("eval('helper')()", "by eval"),
        ("getattr(sys.modules[__name__], 'helper')()", "by its module"),
    ],
)
def test_what_would_go_wrong_in_a_worker_without_the_script_is_not_sent(body, cause, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
    with open(tmp_path / "log.txt", "w") as main.log:
        exec(f"import sys\ndef step():\n    {body}", vars(main))
        with pytest.raises(TypeError, match=cause):
            dumps(main.step, 5, None)


class Unloadable:
    def __call__(self, sample):
        return {"x": sample["x"], "pid": os.getpid()}

    def __reduce__(self):
        return int, ("no number",)


class Unsendable(Unloadable):
    def __reduce__(self):
        raise TypeError("it holds a connection")


@on_windows
@pytest.mark.parametrize(("step", "cause"), [(Unsendable, "it holds a connection"), (Unloadable, "no number")])
def test_a_chain_that_cannot_reach_the_workers_runs_in_this_process(step, cause, caplog):
    with reader_main(numbers(3, {"map": step()}, {"batch": 2}, num_workers=1), "train") as reader:
        assert values(reader) == [[0, 1], [2]]
        assert values(reader, "pid") == [[os.getpid()] * 2, [os.getpid()]]
    [warning] = caplog.messages
    assert cause in warning and "Reading in this process instead" in warning


@on_windows
def test_a_frozen_program_is_not_started_again(monkeypatch, caplog):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert values(read(numbers(1, Unloadable(), num_workers=1)), "pid") == [os.getpid()]
    assert "no Python interpreter" in caplog.text
