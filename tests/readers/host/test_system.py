import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from feedline.readers import ReaderError, TFRecordWriter
from feedline.readers.host import system
from feedline.readers.storage.locations import open_binary, read_bytes
from feedline.registry import reader_main
from processes import alive, eventually, script
from support import config_of, read, values

SCHEMA = {"columns": {"x": {"type": "int64", "rank": 0}}}


def test_positioned_reads_and_writes_are_binary_and_safe_between_threads(tmp_path):
    data = b"\r\n\x1a" + np.random.default_rng(0).bytes(2997)
    descriptor = system.open_descriptor(str(tmp_path / "数据 1"), writable=True)
    try:
        assert system.write_at(descriptor, [data[n : n + 1] for n in range(5, 3000)], 5) == 2995
        assert system.write_at(descriptor, [data[:2], np.frombuffer(data[2:5], np.uint8)], 0) == 5
        with ThreadPoolExecutor(4) as threads:
            parts = threads.map(lambda start: system.read_at(descriptor, 10, start), range(0, 3020, 10))
            assert b"".join(parts) == data
        assert os.read(descriptor, 5) == data[:5]
    finally:
        os.close(descriptor)
    with pytest.raises(FileNotFoundError, match="missing"):
        system.open_descriptor(str(tmp_path / "missing"))


@pytest.mark.parametrize("read_file", [read_bytes, open_binary])
def test_a_folder_and_an_impossible_name_fail_alike_on_all_systems(read_file, tmp_path):
    (tmp_path / "a").touch()
    for name, error in (("", IsADirectoryError), ('a|"b"?\tc', FileNotFoundError), ("a\0b", ValueError)):
        with pytest.raises(error):
            read_file(str(tmp_path / name))


def test_overwriting_a_file_that_is_being_read_works_or_names_the_remedy_and_loses_nothing(tmp_path):
    def write(x):
        with TFRecordWriter(tmp_path / "a.tfrecord", {"x": "int64"}, overwrite=True) as writer:
            writer.write({"x": x})

    config = config_of("tfrecord", path=tmp_path / "a.tfrecord", schema=SCHEMA)
    write(1)
    with reader_main(config, "train") as reader:
        assert values(reader) == [1]
        if sys.platform == "win32":
            with pytest.raises(ReaderError, match=r"a\.tfrecord cannot be replaced.*Close"):
                write(2)
            assert values(read(config)) == [1]
            assert os.listdir(tmp_path) == ["a.tfrecord"]
    write(3)
    assert values(read(config)) == [3]


def test_a_pattern_gives_its_files_in_one_order_on_all_systems(tmp_path):
    for x, folder in enumerate(["a", "a1", "aB"]):  # A slash sorts before 1 and B, and a backslash after them.
        with TFRecordWriter(tmp_path / folder / "0.tfrecord", {"x": "int64"}) as writer:
            writer.write({"x": x})
    assert values(read(config_of("tfrecord", path=tmp_path / "*" / "0.tfrecord", schema=SCHEMA))) == [0, 1, 2]


@pytest.mark.skipif(sys.platform != "linux", reason="it counts in /proc")
def test_for_macos_a_sent_descriptor_stays_open_until_the_peer_has_it(monkeypatch):
    def open_files():
        return len(os.listdir("/proc/self/fd"))

    monkeypatch.setattr("feedline.readers.host.posix_link._KEEPS_UNTIL_RECEIVED", True)
    near, far = map(system.Link, socket.socketpair())
    before = open_files()
    near.send(b"", [memory := system.SharedMemory(3, b"abc")])
    memory.close()
    far.send(b"sent before it has looked")
    near.receive()
    assert open_files() == before + 1
    far.receive()[1][0].close()
    far.send(b"answer")
    near.receive()
    assert open_files() == before
    near.close()
    far.close()


#: Every Python that the test starts runs this first. It takes away what macOS lacks, and sets its defaults.
LIKE_MACOS = """
import ctypes, os, resource, select, signal, socket
del os.memfd_create, os.sched_getaffinity, os.pwritev, os.posix_fadvise, select.poll, select.epoll, socket.MSG_NOSIGNAL
ctypes.CDLL = lambda name, *more, real=ctypes.CDLL, **keys: object() if name is None else real(name, *more, **keys)
os.path.isdir = lambda path, real=os.path.isdir: not str(path).startswith("/proc") and real(path)
signal.signal = lambda n, handler, real=signal.signal: real(n, signal.SIG_IGN if n == signal.SIGIO else handler)
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

def socketpair(real=socket.socketpair):
    pair = real()
    for end in pair:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)  # Linux doubles it.
    return pair

socket.socketpair = socketpair
"""


@pytest.mark.skipif(sys.platform != "linux", reason="takes Linux's own calls away")
def test_the_path_that_macos_takes(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(LIKE_MACOS)
    (tmp_path / "temp").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    source = """
        import os, tempfile, time
        import numpy as np
        from feedline.readers import *

        def square(sample):
            if sample["x"] == 50 and not os.path.exists("killed"):
                open("killed", "w").close()
                os.kill(os.getpid(), 9)
            return {"x": np.full(200, sample["x"] ** 2), "made": time.monotonic_ns()}

        def stick(sample):
            print(os.getpid(), flush=True)
            time.sleep(100)

        if __name__ == "__main__":
            assert not hasattr(os, "memfd_create")
            source = Batch(Cache(Map(Memory({"x": range(300)}), square)), 1)
            with ReaderHolder(Multiprocess(source, 1, 64, "spawn")) as reader:
                first, second = list(reader), list(reader)
                assert [batch["x"].max() for batch in first] == [x * x for x in range(300)]
                assert [batch["made"] for batch in first] == [batch["made"] for batch in second]
            print(os.listdir(tempfile.gettempdir()), flush=True)
            # Its 64 tasks must not fill the socket, or this process would hang in sending them.
            stuck = Multiprocess(Batch(Map(Memory({"x": range(300)}), stick), 1), 1, 64, "spawn", warn_after=1)
            list(stuck)
    """
    with script(tmp_path, source) as process:
        assert process.stdout.readline() == "[]\n", process.stderr.read()
        worker = int(process.stdout.readline())
        assert any("in stick" in line for line in process.stderr)
        process.kill()
        assert eventually(lambda: not alive(worker), 20)
    assert not os.listdir(tmp_path / "temp")
