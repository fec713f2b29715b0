"""Each test is a program of its own, since a process that has joined Ray keeps its threads for good."""

import contextlib
import os
import signal
import socket
import tempfile
import textwrap
from pathlib import Path

import pytest

from feedline.readers.workers.ray_cluster import LOCAL_SETTINGS, start_local
from processes import alive, eventually, needs_proc, script
from support import ROOT, needs, write_label_list

pytestmark = [needs("ray"), needs_proc, pytest.mark.timeout(300), pytest.mark.slow]

PRELUDE = f"""
import os, signal, sys, time
from pathlib import Path
import numpy as np
import pytest
from feedline.readers import ConfigError, WorkerError
from feedline.registry import reader_main

sys.path.append({str(ROOT / "tests")!r})
from support import config_of, digests, numbers, read, streamed_numbers, values

def on_ray(config, **options):
    step = dict(multiprocess=dict(backend="ray", num_workers=2, address=sys.argv[1] or None) | options)
    section = config["TrainReader"]
    return config | dict(TrainReader=section | dict(decorators=[*section["decorators"], step]))

def pictures(*steps):
    steps = ["shuffle", "decode_image", {{"random_crop": {{"size": [16, 16]}}}}, *steps, "normalize", {{"batch": 2}}]
    return config_of("label_list", *steps, path="labels.txt", on_error="replace")
"""
# `ray start` refuses to join with LOCAL_SETTINGS, and without them it looks for this host's public address.
SECOND_NODE = """
import os, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

os.environ["NODE_NAME"] = "second"
options = dict(num_gpus=0, resources={"TPU": 0}, object_store_memory=100 << 20, node_manager_port=0)
node = Node(RayParams(gcs_address=sys.argv[1], node_ip_address="127.0.0.1", num_cpus=1, **options))
print("up", flush=True)
node.all_processes["raylet"][0].process.wait()
"""


def descendants(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += map(int, listing.read_text().split())
    return found + [below for child in found for below in descendants(child)]


def kill_all(pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@pytest.fixture(scope="module", autouse=True)
def settings():
    """Ray's files stay out of the user's home, in a folder whose path is short enough for its sockets."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("RAY_")]:
            patch.delenv(name)
        for name, value in {"HOME": folder, "RAY_TMPDIR": folder, "RAY_AUTH_TOKEN": "dummy"}.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def head(settings):
    """The address of a cluster of one node with one CPU, which notices a dead node within seconds."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 1}')
        patch.setenv("RAY_health_check_period_ms", "500")
        patch.setenv("NODE_NAME", "head")
        process, address = start_local()
    with process:
        yield address


@contextlib.contextmanager
def program(folder, address, source):
    write_label_list(folder, [f"word {number}" for number in range(60)])
    (folder / "7.png").write_bytes(b"no image")
    with script(folder, PRELUDE + textwrap.dedent(source), address) as process:
        yield process


def finish(process):
    """Returns all that it printed."""
    output = "".join(process.communicate(timeout=240))
    assert process.returncode == 0, output
    return output


def run(folder, address, source):
    with program(folder, address, source) as process:
        return finish(process)


def listening_hosts(pids):
    links = set()
    for path in (path for pid in pids for path in Path(f"/proc/{pid}/fd").glob("*")):
        with contextlib.suppress(OSError):
            links.add(os.readlink(path))
    rows = [line.split() for name in ("tcp", "tcp6") for line in Path("/proc/net", name).read_text().splitlines()]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in links}


def test_a_local_ray_gives_the_same_stream_stays_on_loopback_and_ends_with_its_caller(tmp_path):
    source = """
        signal.signal(signal.SIGTERM, handler := lambda *_: None)

        def in_place(sample):
            sample["x"] += 1
            return sample

        def arrays():
            return ({"x": np.full(500, x)} for x in range(20))

        odd = {"filter": {"function": lambda sample: sample["x"] % 2}}
        stream = config_of("generator", {"map": {"function": in_place}}, {"batch": 3}, function=arrays)
        for config in (pictures(), numbers(50, "shuffle", odd, {"batch": 4}), stream):
            with reader_main(config, "train") as local, reader_main(on_ray(config), "train") as remote:
                for epoch in range(2):
                    assert digests(remote) == digests(local)
                    assert remote.bad_samples == local.bad_samples
                next(iter(local))
                remote.load_state_dict(local.state_dict())
                assert digests(remote) == digests(iter(local.read_next, None))
        assert signal.getsignal(signal.SIGTERM) is handler
        with pytest.raises(ConfigError, match="Give all readers one address"):
            read(on_ray(numbers(4), address="127.0.0.1:1"))

        reader = reader_main(on_ray(numbers(4)), "train")
        reader.read_next()
        print("reading", flush=True)
        time.sleep(200)
    """
    with program(tmp_path, "", source) as process:
        assert "reading\n" in iter(process.stdout.readline, ""), process.stderr.read()
        family = descendants(process.pid)
        hosts, commands = listening_hosts([process.pid, *family]), b""
        for pid in family:
            with contextlib.suppress(OSError):
                commands += Path(f"/proc/{pid}/cmdline").read_bytes()
        process.kill()
    ended = eventually(lambda: not any(map(alive, family)), 60)
    kill_all(filter(alive, family))
    assert ended
    # 127.0.0.1, the same in IPv6, and ::1, as the kernel writes them.
    assert {"0100007F"} <= hosts <= {"0100007F", "0000000000000000FFFF00000100007F", "0" * 24 + "01000000"}
    assert b"raylet" in commands
    assert b"dashboard.py" not in commands  # It would ask for cloud metadata, and send the usage reports.


def test_two_nodes_give_the_local_digest_also_when_one_is_killed_mid_epoch(head, tmp_path, monkeypatch):
    source = """
        def sign(sample):
            Path("ran on " + os.environ.get("NODE_NAME", "trainer")).touch()
            while os.environ.get("NODE_NAME") == "second" and Path("hold").exists():
                Path("holding").touch()
                time.sleep(0.05)
            time.sleep(0.01)
            return sample

        config = pictures({"map": {"function": sign}})
        with reader_main(config, "train") as local, reader_main(on_ray(config), "train") as remote:
            while not (Path("ran on head").exists() and Path("ran on second").exists()):
                assert digests(remote) == digests(local)
            batches = [next(iter(remote)), remote.read_next(), remote.read_next()]
            Path("hold").touch()  # So the node dies with a task in hand.
            assert digests([*batches, *iter(remote.read_next, None)]) == digests(local)
            assert digests(remote) == digests(local)
    """
    (folder := tmp_path / "node").mkdir()
    with contextlib.ExitStack() as stack:
        with monkeypatch.context() as patch:
            for name, value in LOCAL_SETTINGS.items():
                patch.setenv(name, value)
            node = stack.enter_context(script(folder, SECOND_NODE, head))
        stack.callback(lambda: kill_all(descendants(node.pid)))
        assert "up\n" in iter(node.stdout.readline, ""), node.stderr.read()
        trainer = stack.enter_context(program(tmp_path, head, source))
        assert eventually(lambda: (tmp_path / "holding").exists() or trainer.poll() is not None, 200)
        kill_all([node.pid, *descendants(node.pid)])
        assert "A Ray actor was lost" in finish(trainer)


def test_plugins_and_modules_reach_actors_that_cannot_see_their_files(head, tmp_path):
    (tmp_path / "hidden/project/steps").mkdir(parents=True)
    (tmp_path / "hidden/project/__init__.py").write_text("FACTOR = 10")
    (tmp_path / "hidden/project/steps/scale.py").write_text(
        "from .. import FACTOR\ndef scale(sample):\n    return {'x': sample['x'] * FACTOR}"
    )
    (tmp_path / "plugin.py").write_text(
        "from feedline.readers import FileReader\nfrom feedline.registry import register\n"
        "@register('squares')\nclass Squares(FileReader):\n"
        "    def __len__(self): return 4\n    def read(self, index): return {'x': index * index}"
    )
    source = """
        sys.path.append(f"/proc/self/fd/{os.dup2(os.open('hidden', os.O_RDONLY), 900)}")  # Only in this process.
        steps = [{"map": {"function": "project.steps.scale,scale"}}, {"map": {"function": lambda s: {"x": s["x"] + 1}}}]
        config = config_of("squares", *steps) | {"Global": {"plugins": ["plugin.py"]}}
        with reader_main(on_ray(config), "train") as reader:
            os.remove("plugin.py")
            print(values(reader))
    """
    assert "[1, 11, 41, 91]" in run(tmp_path, head, source)


def test_memory_is_bounded_when_the_caller_pauses_or_keeps_its_batches(head, tmp_path):
    source = """
        def heavy(sample):
            Path(f"loaded {sample['x']}").touch()
            return {"x": np.full(25 << 20, sample["x"], np.uint8)}  # Two do not fit in a task.

        with reader_main(on_ray(numbers(20, {"map": {"function": heavy}}, {"batch": 1})), "train") as reader:
            kept = [reader.read_next()]
            time.sleep(2)
            print("loaded", len(list(Path().glob("loaded *"))))
            kept += iter(reader.read_next, None)
            print("shared", Path("/proc/self/status").read_text().split("RssShmem:")[1].split()[0])
        assert [np.unique(batch["x"][:, ::999]).tolist() for batch in kept] == [[x] for x in range(20)]
        assert all(batch["x"].flags.writeable for batch in kept)
    """
    words = run(tmp_path, head, source).split()
    assert 1 < int(words[words.index("loaded") + 1]) <= 1 + 2 * 2
    assert int(words[words.index("shared") + 1]) < 250 << 10  # In KiB, of 500 MiB that came through it.


def test_errors_crashes_and_a_lost_actor(head, tmp_path):
    source = """
        class Mine(Exception):
            pass

        def troubled(sample):
            if sample["x"] == 2 and not Path("killed").exists():
                Path("killed").touch()
                os.kill(os.getppid(), signal.SIGKILL)  # The actor.
                time.sleep(60)
            if sample["x"] == 4:
                os.kill(os.getpid(), signal.SIGKILL)
            if sample["x"] == 6:
                raise Mine("six")
            return sample

        step = {"map": {"function": troubled}}
        with reader_main(on_ray(numbers(6, step, on_error="skip"), num_workers=1), "train") as reader:
            assert values(reader) == [0, 1, 2, 3, 5]
            assert reader.bad_samples == {"kills its worker": 1}
        with pytest.raises(Mine, match=r"six .*map.*sample 0"):
            read(on_ray(config_of("memory", step, data={"x": np.array([6])})))

        import ray

        reader = reader_main(on_ray(numbers(10_000)), "train")
        reader.read_next()
        ray.shutdown()
        with pytest.raises(WorkerError, match="stopped during this pass"):
            list(reader)
        assert not ray.is_initialized()
    """
    assert run(tmp_path, head, source).count("A Ray actor was lost") == 1


def test_a_stall_a_full_cluster_and_a_chain_that_cannot_load_are_explained(head, tmp_path):
    source = """
        def stuck(sample):
            if sample["x"] == 40:
                time.sleep(200)
            return sample

        class Unloadable:
            def __call__(self, sample):
                return sample
            def __reduce__(self):
                return __import__, ("absent_library",)

        with pytest.raises(WorkerError, match="cannot load the reader .*absent_library"):
            read(on_ray(numbers(4, {"map": {"function": Unloadable()}})))
        reader = reader_main(on_ray(numbers(50, {"map": {"function": stuck}}), num_workers=1, warn_after=1), "train")
        reader.read_next()
        with pytest.raises(WorkerError, match="timeout of 4 s. No Ray actor is up yet. Each needs a free CPU"):
            read(on_ray(numbers(4), timeout=4))
        print("waiting", flush=True)
        time.sleep(200)
    """
    with program(tmp_path, head, source) as process:
        assert "waiting\n" in iter(process.stdout.readline, ""), process.stderr.read()
        assert any("in stuck" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().splitlines().count("KeyboardInterrupt") == 1


def test_an_address_where_nothing_listens(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        source = """
            with pytest.raises(ConfigError, match="HOST:PORT"):
                read(on_ray(numbers(4), address="head"))
            with pytest.raises(WorkerError) as caught:
                read(on_ray(numbers(4)))
            print(caught.value)
        """
        assert "Cannot join Ray at 127.0.0.1" in run(tmp_path, f"127.0.0.1:{unused.getsockname()[1]}", source)
