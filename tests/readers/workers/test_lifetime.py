import gc
import json
import os
import shutil
import signal
import subprocess
import threading
import time

import numpy as np
import pytest

from feedline.registry import reader_main
from processes import alive, children, eventually, needs_proc, script
from support import digests, numbers, read, streamed_numbers, values

pytestmark = [needs_proc, pytest.mark.slow]

STUCK = """
    import os, re, sys
    from feedline.readers import Map, Memory, Multiprocess

    def stick(sample):
        os.write(1, b"%d\\n" % os.getpid())  # In one piece, so that two workers cannot mix their lines.
        re.match("(a+)+b", "a" * 100)

    if __name__ == "__main__":
        list(Multiprocess(Map(Memory({"x": range(99)}), stick), 2, start_method=sys.argv[1]))
"""


def with_pid(sample):
    return {**sample, "pid": os.getpid(), "block": np.full(1000, sample["x"])}


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_ctrl_c_ends_within_a_second_with_one_traceback(tmp_path, start_method, send):
    def seconds_to_end():
        with script(tmp_path, STUCK, start_method) as process:
            workers = [int(process.stdout.readline()) for _ in range(2)]
            began = time.monotonic()
            send(process.pid, signal.SIGINT)
            errors = process.communicate(timeout=20)[1]
            assert errors.count("Traceback") == 1
            assert errors.endswith("KeyboardInterrupt\n")
            assert not any(map(alive, workers))
            return time.monotonic() - began

    assert any(seconds_to_end() < 1 for _ in range(5))  # A busy machine can delay any one try.


@pytest.mark.parametrize("start_method", ["forkserver", "spawn"])
def test_a_worker_that_is_still_importing_ignores_ctrl_c(tmp_path, start_method):
    source = """
        import os, signal, sys
        from feedline.readers import Memory, Multiprocess

        if __name__ == "__main__":
            print(len(list(Multiprocess(Memory({"x": range(3)}), 1, start_method=sys.argv[1]))))
        else:
            os.kill(os.getpid(), signal.SIGINT)
    """
    with script(tmp_path, source, start_method) as process:
        assert process.communicate(timeout=60) == ("3\n", "")


def test_ctrl_c_is_not_passed_on_to_the_process_group(tmp_path):
    bystander = "\n    import subprocess\n    print(subprocess.Popen(['sleep', '100']).pid, flush=True)"
    with script(tmp_path, bystander + STUCK, "fork") as process:
        bystander, *_ = [int(process.stdout.readline()) for _ in range(3)]
        process.send_signal(signal.SIGINT)
        process.wait(20)
        assert alive(bystander)


@pytest.mark.parametrize("start_method", ["fork", "forkserver", "spawn"])
def test_workers_end_with_a_killed_parent(tmp_path, start_method):
    with script(tmp_path, STUCK, start_method) as process:
        workers = [int(process.stdout.readline()) for _ in range(2)]
        with open(f"/proc/{workers[0]}/maps") as maps:
            shared = [line for line in maps if line.split()[1].endswith("s") and "gconv" not in line]
        assert shared
        assert all("memfd:" in line for line in shared)  # Nameless, so it goes with its last user.
        process.kill()
        assert eventually(lambda: not any(map(alive, workers)), 5)


def test_the_trainers_signal_handlers_do_not_run_in_workers(tmp_path):
    previous = signal.signal(signal.SIGTERM, lambda *_: (tmp_path / "handled").touch())
    try:
        with reader_main(numbers(4, {"map": with_pid}, num_workers=1), "train") as reader:
            os.kill(worker := reader.read_next()["pid"], signal.SIGTERM)
            assert eventually(lambda: not alive(worker), 5)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert not (tmp_path / "handled").exists()


def test_workers_persist_and_outlive_the_thread_that_started_them(caplog):
    with reader_main(numbers(8, {"map": with_pid}, {"batch": 2}, num_workers=1), "train") as reader:
        first = []
        thread = threading.Thread(target=lambda: first.extend(values(reader, "pid")))
        thread.start()
        thread.join()
        time.sleep(1.2)  # The workers look for their parent once a second.
        assert values(reader, "pid") == first
    assert first[0][0] != os.getpid()
    assert not caplog.messages


def test_workers_begin_the_next_epoch_before_it_is_asked_for(tmp_path):
    def log_call(sample):
        with open(tmp_path / "calls", "a") as file:
            file.write(".")
        return sample

    with reader_main(numbers(8, {"map": log_call}, {"batch": 2}, num_workers=2), "train") as reader:
        list(reader)
        assert eventually(lambda: (tmp_path / "calls").stat().st_size > 8, 10)


@pytest.mark.parametrize("source", [numbers, streamed_numbers])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("use", [next, list])
def test_a_dropped_reader_stops_its_workers_at_once(source, on_error, use):
    before = children()
    gc.disable()  # A program with many objects seldom collects its oldest.
    try:
        reader = reader_main(source(99, {"batch": 2}, num_workers=2, on_error=on_error), "train")
        use(iter(reader))
        assert len(children() - before) == 2
        del reader
        assert children() <= before
    finally:
        gc.enable()


def test_forgetting_close_is_fine(tmp_path):
    source = """
        from feedline.readers import Memory, Multiprocess
        batches = iter(Multiprocess(Memory({"x": range(999)}), 2))
        next(batches)
    """
    with script(tmp_path, source) as process:
        assert process.communicate(timeout=60) == ("", "")


@pytest.mark.parametrize(("samples", "loop"), [(400, "for batch in reader: break"), (6, "for batch in reader: pass")])
def test_a_thousand_passes_leave_everything_flat(tmp_path, samples, loop):
    source = f"""
        import json, os
        import numpy as np
        from feedline.readers import *

        reader = ReaderHolder(Multiprocess(Batch(Shuffle(Memory({{"x": np.ones(({samples}, 2000))}})), 4), 2))
        for passes in (100, 1000):
            for _ in range(passes):
                {loop}
            family = ["self", *open(f"/proc/self/task/{{os.getpid()}}/children").read().split()]
            counts = [sum(len(os.listdir(f"/proc/{{pid}}/{{kind}}")) for pid in family) for kind in ("task", "fd")]
            pages = sum(int(open(f"/proc/{{pid}}/statm").read().split()[1]) for pid in family)
            print(json.dumps([family, *counts, pages * os.sysconf("SC_PAGE_SIZE")]))
    """
    with script(tmp_path, source) as process:
        output, errors = process.communicate(timeout=100)
    assert not errors
    (family, threads, descriptors, memory), after = map(json.loads, output.splitlines())
    assert after[:2] == [family, threads]
    assert after[2] <= descriptors + 8  # A slot or two may be added.
    assert after[3] < memory + (24 << 20)  # The 1,000 batches alone are 64 MB.


def test_five_thousand_kept_batches_under_a_low_descriptor_limit(tmp_path):
    source = """
        import resource
        import numpy as np
        from feedline.readers import *

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        data = np.arange(10_000 * 100).reshape(-1, 100)
        kept = list(Multiprocess(Batch(Memory({"x": data}), 2), 3))
        print(len(kept), np.array_equal(np.concatenate([batch["x"] for batch in kept]), data))
    """
    with script(tmp_path, source) as process:
        assert process.communicate(timeout=100) == ("5000 True\n", "")


def test_a_batch_is_a_writable_view_of_shared_memory_and_a_slice_keeps_it_intact():
    with reader_main(numbers(400, {"map": with_pid}, {"batch": 2}, num_workers=2), "train") as reader:
        block = reader.read_next()["block"]
        with open("/proc/self/maps") as maps:
            ranges = [[int(end, 16) for end in line.split()[0].split("-")] for line in maps if "memfd:feedline" in line]
        assert any(start <= block.ctypes.data < end for start, end in ranges)
        assert block.flags.writeable
        piece = block[1, :5]
        del block
        for _ in reader:
            pass
        assert piece.tolist() == [1] * 5


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_tiny_and_full_dev_shm_is_no_obstacle(tmp_path, start_method):
    # The mount is seen only by this command and its children.
    shrink = 'mount -t tmpfs -o size=4k tmpfs /dev/shm && head -c 4096 /dev/zero > /dev/shm/full && exec "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", shrink, "sh"]
    if not shutil.which("unshare") or subprocess.run([*launcher, "true"], capture_output=True, timeout=60).returncode:
        pytest.skip("needs a private mount namespace")
    source = """
        import shutil, sys
        import numpy as np
        from feedline.readers import *

        if __name__ == "__main__":
            data = np.arange(16 << 18).reshape(16, -1)
            batches = list(Multiprocess(Batch(Memory({"x": data}), 4), 2, start_method=sys.argv[1]))
            print(shutil.disk_usage("/dev/shm").free, np.array_equal(np.concatenate([b["x"] for b in batches]), data))
    """
    with script(tmp_path, source, start_method, launcher=launcher) as process:
        assert process.communicate(timeout=60) == ("0 True\n", "")


def test_without_memfd_a_temporary_file_serves(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert values(read(numbers(3, {"map": with_pid}, {"batch": 2}, num_workers=2))) == [[0, 1], [2]]


def test_eval_can_run_in_the_middle_of_training():
    config = numbers(40, "shuffle", {"batch": 4}, num_workers=2)
    config["EvalReader"] = numbers(9, {"batch": 5}, num_workers=2)["TrainReader"]
    seen = []
    with reader_main(config, "train") as train, reader_main(config, "eval") as evaluate:
        for batch in train:
            seen.append(batch)
            assert values(evaluate) == [[0, 1, 2, 3, 4], [5, 6, 7, 8]]
    assert digests(seen) == digests(read(config))
