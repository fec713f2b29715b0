"""Remote files are fetched several at a time, with the results and errors of one at a time."""

import collections
import itertools
import os
import threading

import numpy as np
import pytest

from feedline import readers as r
from feedline.readers.storage.locations import read_many
from servers import Web, serving
from support import config_of, needs, read

pytestmark = needs("fsspec", "aiohttp")


@pytest.fixture
def web(private_environment, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("FEEDLINE_REMOTE"):
            monkeypatch.delenv(name)
    monkeypatch.setattr("feedline.readers.storage.versions._RETRY_DELAYS", (0.001,) * 6)
    monkeypatch.setattr("feedline.readers.engine.job._RETRY_DELAYS", (0.001,) * 4)
    for number in range(12):
        (tmp_path / f"{number}.png").write_text(f"image {number}")
    (tmp_path / "list").write_text("".join(f"{number}.png\t{number}\n" for number in range(12)))
    with serving(Web(tmp_path)) as server:
        yield server


def in_groups_of(count, web):
    """From now on the server answers only once `count` requests wait. Returns how many waited at each arrival."""
    barrier, lock, waiting, seen = threading.Barrier(count, timeout=10), threading.Lock(), [], []

    def hold(_):
        with lock:
            waiting.append(1)
            seen.append(len(waiting))
        barrier.wait()
        with lock:
            waiting.pop()

    web.special = hold
    return seen


def images(web, **keys):
    config = config_of("label_list", {"batch": 12}, path=web.folder / "list", root=web.url, **keys)
    return [image.decode() for batch in read(config) for image in batch["image"]]


@pytest.mark.parametrize("most", [1, 4])
def test_an_image_takes_one_request_and_the_limit_is_kept(web, most, monkeypatch):
    monkeypatch.setenv("FEEDLINE_REMOTE_REQUESTS", str(most))
    seen = in_groups_of(most, web)
    assert images(web) == images(web) == [f"image {number}" for number in range(12)]
    assert [method for method, _ in web.requests] == ["GET"] * 12 + ["HEAD"] * 12
    assert max(seen) == most
    assert "feedline-request" not in [thread.name for thread in threading.enumerate()]


def test_large_samples_are_still_fetched_many_at_a_time(web):
    """Local ones of this size would go through the chain two at a time."""
    steps = [{"map": lambda sample: {"x": np.zeros(2 << 20, np.uint8)}}, {"batch": 12}]
    seen = in_groups_of(4, web)
    assert len(read(config_of("label_list", *steps, path=web.folder / "list", root=web.url))) == 1
    assert len(seen) == 12 and max(seen) >= 4


def test_a_cached_image_that_has_changed_or_is_damaged_is_fetched_again(web):
    (web.folder / "0.png").write_text("large" * 100_000)
    expected = images(web)
    expected[3] = "IMAGE 3"
    (web.folder / "3.png").write_text(expected[3])
    assert images(web) == expected
    assert web.requests.count(("GET", "/0.png")) == 1
    for folder, _, names in os.walk(os.environ["XDG_CACHE_HOME"]):
        for name in names:
            os.truncate(os.path.join(folder, name), max(os.path.getsize(os.path.join(folder, name)) - 1, 0))
    assert images(web) == expected


def test_a_bad_image_does_not_make_the_others_be_fetched_again(web):
    (web.folder / "5.png").unlink()
    web.refusals = {"7.png": iter([503] * 6)}
    assert images(web, on_error="skip") == [f"image {number}" for number in range(12) if number != 5]
    counts = collections.Counter(target for _, target in web.requests)
    assert {target: count for target, count in counts.items() if count > 1} == {"/7.png": 7}


@pytest.mark.parametrize("lengths", [True, False])
def test_files_of_any_size_and_broken_answers_among_those_fetched_together(web, lengths, monkeypatch):
    monkeypatch.setattr("feedline.readers.storage.remote.LONGEST_REQUEST", 1000)
    contents = [b"", b"small", bytes(range(256)) * 8, b"broken off"]
    for number, content in enumerate(contents):
        (web.folder / f"{number}.png").write_bytes(content)

    def break_off_once(request):
        if request.path == "/3.png" and web.requests.count(("GET", "/3.png")) == 1:
            request.close_connection = True
            return request.answer(200, b"broken", Content_Length=10)

    web.lengths, web.special = lengths, break_off_once
    assert read_many([f"{web.url}/{number}.png" for number in range(4)]) == contents
    assert web.requests.count(("GET", "/1.png")) == 1


def test_what_a_slow_server_leaves_over_is_still_fetched_together(web, monkeypatch):
    monkeypatch.setattr("feedline.readers.storage.http_store._LONGEST_WAIT_SECONDS", 0)
    seen = in_groups_of(4, web)
    assert images(web) == [f"image {number}" for number in range(12)]
    assert len(seen) == 12


def test_the_first_failure_in_order_is_raised(web):
    web.refusals = {"2.png": itertools.repeat(503), "3.png": itertools.repeat(403)}
    paths = [web.folder / "0.png", *(f"{web.url}/{number}.png" for number in (1, 1, 2, 3))]
    assert read_many(list(map(str, paths[:3]))) == [b"image 0", b"image 1", b"image 1"]
    with pytest.raises(ConnectionError, match=r"2\.png"):
        read_many(list(map(str, paths)))
    with pytest.raises(r.ConfigError, match="first: no such file"):
        r.TFRecord([f"{web.url}/{name}" for name in ("0.png", "first", "second")])


def write_records(path, count, size):
    with r.TFRecordWriter(path) as writer:
        for number in range(count):
            writer.write({"name": f"{path.name}{number}", "data": bytes(size)})


def test_shards_are_opened_together_and_their_ranges_fetched_together(web, monkeypatch):
    monkeypatch.setenv("FEEDLINE_REMOTE_CACHE_MB", "0")
    for name in "abcd":
        write_records(web.folder / name, 1, 10)
    seen = in_groups_of(4, web)
    with r.ReaderHolder(r.Batch(r.TFRecord([f"{web.url}/{name}" for name in "dcba"]), 4)) as reader:
        assert [batch["name"] for batch in reader] == [[b"d0", b"c0", b"b0", b"a0"]]
    assert max(seen) == 4


def test_local_and_remote_shards_mix_and_a_block_is_fetched_once(web, tmp_path_factory, monkeypatch):
    for name in "ab":
        write_records(web.folder / name, 24, 70_000)

    def names(first, before=lambda: None):
        with r.ReaderHolder(r.Batch(r.Shuffle(r.TFRecord([first, web.folder / "b"])), 16)) as reader:
            before()
            return [batch["name"] for batch in reader]

    def forget():
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        web.special = lambda request: ranges.append(request.headers["Range"])

    ranges = []
    assert names(f"{web.url}/a", forget) == names(web.folder / "a")
    spans = [map(int, text.removeprefix("bytes=").split("-")) for text in ranges]
    assert sum(last + 1 - first for first, last in spans) == (web.folder / "a").stat().st_size


def test_a_wrong_limit(web, monkeypatch):
    monkeypatch.setenv("FEEDLINE_REMOTE_REQUESTS", "0")
    with pytest.raises(r.ConfigError, match="FEEDLINE_REMOTE_REQUESTS must be a whole number of 1 or more"):
        images(web)
