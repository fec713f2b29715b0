import ctypes
import os
import random
import re
import signal
import threading
import time
import traceback

import numpy as np
import pytest

from feedline.readers import DataError, WorkerError
from feedline.registry import reader_main
from processes import alive, children, eventually, needs_proc, script
from support import config_of, digests, numbers, read, streamed_numbers, values, write_label_list

pytestmark = [needs_proc, pytest.mark.slow]


def noisy(sample):
    return {**sample, "noise": np.random.rand(500), "more": random.random()}


def deaths(caplog):
    return [message for message in caplog.messages if " died " in message]


@pytest.mark.parametrize("source", [numbers, streamed_numbers])
@pytest.mark.parametrize("start_method", ["fork", "forkserver", "spawn"])
def test_a_worker_killed_halfway_through_a_batch(tmp_path, caplog, source, start_method):
    marker = tmp_path / "killed"

    def dies_once(sample):
        if sample["x"] == 37 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return sample

    steps = ["shuffle", {"map": noisy}, {"map": dies_once}, {"batch": 16}]
    parallel = {"multiprocess": {"num_workers": 2, "start_method": start_method}}
    with reader_main(source(100, *steps, parallel), "train") as reader:
        disturbed = list(reader)
        list(reader)  # The sample may have come up first in the work begun on this second epoch.
    assert marker.exists()
    assert digests(disturbed) == digests(read(source(100, *steps)))
    [warning] = deaths(caplog)
    assert re.search(r"signal 9.*map\(dies_once\), reading \w+ sample 37", warning)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_chaos_fifty_kills(caplog, on_error):
    def slow(sample):
        time.sleep(0.0003)
        return sample

    config = numbers(600, "shuffle", {"map": noisy}, {"map": slow}, {"batch": 8}, on_error=on_error)
    rng, before, killed = random.Random(0), children(), set()

    def kill_at_random():
        struck_epochs = []
        while len(killed) < 50 and not stop.wait(rng.uniform(0, 0.04)):
            # Only this reader's workers: the children that are new since it was built.
            victims = sorted(pid for pid in children() - before - killed if alive(pid))
            # A task lives for two epochs at most, so on a slow machine too it stays below the twelve deaths allowed.
            if victims and struck_epochs.count(len(epochs)) < 5:
                struck_epochs.append(len(epochs))
                killed.add(victim := rng.choice(victims))
                os.kill(victim, signal.SIGKILL)

    stop, killer, epochs = threading.Event(), threading.Thread(target=kill_at_random), []
    with reader_main({**config, "Global": {"num_workers": 3}}, "train") as reader:
        killer.start()
        try:
            while killer.is_alive():
                epochs.append(digests(reader))
            epochs.append(digests(reader))
        finally:
            stop.set()
            killer.join()
    with reader_main(config, "train") as reader:
        assert epochs == [digests(reader) for _ in epochs]
    assert len(killed) == len(deaths(caplog)) == 50


def segfaults_on_five(sample):
    if sample["x"] == 5:
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)
        ctypes.string_at(0)
    return sample


def test_a_sample_that_always_kills_is_a_bad_sample(caplog):
    def config(on_error):
        return numbers(12, {"map": segfaults_on_five}, {"batch": 4}, num_workers=2, on_error=on_error)

    with pytest.raises(DataError, match="memory sample 5: this sample kills its worker every time"):
        read(config("raise"))
    assert 3 <= len(deaths(caplog)) <= 6  # Three for this epoch, and work on the next has begun.
    with reader_main(config("skip"), "train") as reader:
        assert values(reader) == [[0, 1, 2, 3], [4, 6, 7, 8], [9, 10, 11]]
        assert reader.bad_samples == {"kills its worker": 1}
    assert [len(batch) for batch in values(read(config("replace")))] == [4, 4, 4]


def test_deaths_that_no_sample_explains_end_in_an_error():
    class Explosive:
        def __reduce__(self):
            os._exit(3)

    with pytest.raises(WorkerError, match=r"died 12 times on one task \(last: exit code 3"):
        read(numbers(2, {"map": lambda sample: {"x": Explosive()}}, num_workers=1))


def test_a_script_without_a_main_guard_is_told_so(tmp_path):
    source = """
        from feedline.readers import Memory, Multiprocess
        list(Multiprocess(Memory({"x": [1]}), 1, start_method="spawn"))
    """
    with script(tmp_path, source) as process:
        assert "must start its work under `if __name__" in process.communicate(timeout=100)[1].splitlines()[-1]


class Unpicklable(Exception):
    def __init__(self, code, detail):
        super().__init__(f"code {code}: {detail}")
        self.code, self.lock = code, threading.Lock()


@pytest.mark.parametrize(("workers", "start_method"), [(0, "fork"), (2, "fork"), (1, "spawn")])
def test_a_users_exception_keeps_its_type_and_names_its_place(tmp_path, workers, start_method):
    class Local(Exception):
        pass

    path = write_label_list(tmp_path, ["a", "b", "c"])
    for kind, arguments in ((ZeroDivisionError, ["no"]), (KeyError, ["k"]), (Unpicklable, [7, "x"]), (Local, [])):

        def explode(sample, kind=kind, arguments=arguments):
            if sample["label"] == "c":
                raise kind(*arguments)
            return sample

        parallel = {"multiprocess": {"num_workers": workers, "start_method": start_method}}
        with pytest.raises(kind) as caught:
            read(config_of("label_list", {"map": explode}, {"batch": 2}, parallel, path=path, root=tmp_path))
        shown = "".join(traceback.format_exception(caught.value))
        assert f"in map(explode), reading {path}:3" in shown
        assert "raise kind(*arguments)" in shown
        assert getattr(caught.value, "code", 7) == 7


def test_a_sample_that_cannot_be_pickled():
    with pytest.raises(WorkerError, match="Fields must be picklable"):
        read(numbers(2, {"map": lambda sample: {"x": threading.Lock()}}, num_workers=1))


def test_after_an_error_reading_goes_on_from_the_same_batch(tmp_path):
    def needs_file(sample):
        if sample["x"] == 3:
            (tmp_path / "late").read_text()
        return sample

    with reader_main(numbers(6, {"map": needs_file}, {"batch": 2}, num_workers=2), "train") as reader:
        reader.read_next()
        with pytest.raises(FileNotFoundError):
            reader.read_next()
        (tmp_path / "late").touch()
        assert values(iter(reader.read_next, None)) == [[2, 3], [4, 5]]


def test_a_stall_is_warned_of_with_the_sample_and_the_stack(caplog, tmp_path):
    def dawdle(sample):
        while sample["x"] == 3 and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return sample

    def release():
        eventually(lambda: "in dawdle" in caplog.text, 60)
        (tmp_path / "go").touch()

    releaser = threading.Thread(target=release)
    releaser.start()
    batches = read(numbers(4, {"map": dawdle}, {"batch": 2}, {"multiprocess": {"num_workers": 1, "warn_after": 0.2}}))
    releaser.join()
    assert values(batches) == [[0, 1], [2, 3]]
    assert re.search(r"is in map\(dawdle\), reading memory sample 3:\n.*\n.*in dawdle", caplog.text)


def test_timeout_makes_a_stall_an_error_even_when_it_holds_the_gil():
    def backtrack(sample):
        return {"x": re.match("(a+)+b", "a" * 100)}

    before = children()
    with pytest.raises(WorkerError, match=r"(?s)timeout of 2 s.*memory sample 0.*in backtrack"):
        read(numbers(4, {"map": backtrack}, {"multiprocess": {"num_workers": 1, "timeout": 2}}))
    assert children() <= before
