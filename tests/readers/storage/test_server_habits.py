"""What HTTP and the object stores allow a server to do."""

import email.utils
import gzip
import os
import time
import types

import pytest

from feedline.readers import ConfigError, DataError, LabelList, MindRecord, ReaderError, WebDataset
from feedline.readers.storage import versions
from records import write_tar
from servers import Web, serving
from support import needs

pytestmark = needs("fsspec", "aiohttp")

LIST = "".join(f"{n}.png\tword {n * 7919}\n" for n in range(500)).encode()


@pytest.fixture(autouse=True)
def pauses(private_environment, tmp_path_factory, monkeypatch):
    """An empty cache, no proxy, and the waits between attempts noted instead of spent."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("FEEDLINE_REMOTE"):
            monkeypatch.delenv(name)
    noted = []
    monkeypatch.setattr(versions, "time", types.SimpleNamespace(sleep=noted.append))
    return noted


@pytest.fixture
def web(tmp_path):
    (tmp_path / "list.txt").write_bytes(LIST)
    with serving(Web(tmp_path)) as server:
        yield server


@pytest.fixture
def store(tmp_path):
    """`fake://name` is a file in tmp_path. Tests change `details`, `sent` and `unlisted`."""
    import fsspec

    class Fake(fsspec.AbstractFileSystem):
        protocol, cachable = "fake", False
        details, sent, unlisted, fetches = {}, None, [], []

        def info(self, path, **_):
            file = tmp_path / self._strip_protocol(path)
            kind = "directory" if file.is_dir() else "file"
            return {"name": self._strip_protocol(path), "type": kind, "size": file.stat().st_size, **self.details}

        def ls(self, path, **_):
            folder = self._strip_protocol(path)
            if folder in self.unlisted:
                self.unlisted.remove(folder)
                raise TimeoutError
            return [self.info(f"{folder}/{name}") for name in os.listdir(tmp_path / folder)]

        def cat_file(self, path, start=None, end=None, **_):
            self.fetches.append(path)
            return self.sent or (tmp_path / self._strip_protocol(path)).read_bytes()[start:end]

    fsspec.register_implementation("fake", Fake, clobber=True)
    return Fake


def keys(path):
    return [sample["__key__"] for sample in WebDataset(path)]


@pytest.mark.parametrize("lengths", [True, False])
def test_content_encoding_is_undone_for_lists_and_images(web, lengths):
    web.headers, web.lengths = {"Content-Encoding": "gzip"}, lengths
    (web.folder / "list.txt").write_bytes(gzip.compress(LIST))
    (web.folder / "0.png").write_bytes(gzip.compress(b"pixels"))
    write_tar(web.folder / "a.tar", [("a.cls", b"1")], "w:gz")
    reader = LabelList(f"{web.url}/list.txt", web.url)
    assert (len(reader), reader.read(0)["image"], keys(f"{web.url}/a.tar")) == (500, b"pixels", ["a"])
    (web.folder / "0.png").write_bytes(gzip.compress(b"pixels")[:-5])
    with pytest.raises(DataError, match="Content-Encoding is damaged"):
        reader.read(0)


def test_an_encoding_that_cannot_be_undone_is_named_and_a_false_one_ignored(web):
    for encoding, reader in [("br", LabelList), ("zstd", WebDataset), ("gzip", MindRecord)]:
        web.headers = {"Content-Encoding": encoding}
        with pytest.raises(ConfigError, match=f"Content-Encoding '{encoding}'"):
            reader(f"{web.url}/list.txt")
    for encoding in ("utf-8", "aws-chunked", "gzip"):
        web.headers = {"Content-Encoding": encoding}
        assert len(LabelList(f"{web.url}/list.txt")) == 500


@pytest.mark.parametrize("megabytes", ["0", "100"])
def test_objects_that_the_store_unpacks_are_read_whole(store, tmp_path, monkeypatch, megabytes):
    monkeypatch.setenv("FEEDLINE_REMOTE_CACHE_MB", megabytes)
    store.details = {"contentEncoding": "gzip", "generation": 1}
    (tmp_path / "list").write_bytes(gzip.compress(LIST))
    store.sent = LIST
    assert len(LabelList("fake://list")) == 500
    store.sent = write_tar(tmp_path / "a", [("a.cls", b"1"), ("b.cls", b"2")]).read_bytes()
    (tmp_path / "a").write_bytes(gzip.compress(store.sent))
    assert keys("fake://a") == ["a", "b"]
    store.details = {}
    with pytest.raises(ConfigError, match=r"listed with \d+ bytes, but the store sent 10,240"):
        keys("fake://a")


@pytest.mark.parametrize("key", ["modificationTime", "updated", "modified", "md5Hash"])
def test_any_name_for_the_version_will_do(store, tmp_path, key):
    for version, label in enumerate(["old", "new"], 1):
        store.details = {key: version, "created": 1}
        (tmp_path / "list").write_text(f"0.png\t{label}\n")
        assert [LabelList("fake://list").read_field("label") for _ in range(2)] == [[label]] * 2
        assert len(store.fetches) == version


@pytest.mark.parametrize("pattern", ["set/*/x/*.tar", "set/**/*.tar", "set/[ab]/*/?.tar"])
def test_a_failed_listing_is_tried_again_and_never_left_out(store, tmp_path, pattern):
    for name in "ab":
        (tmp_path / "set" / name / "x").mkdir(parents=True)
        write_tar(tmp_path / "set" / name / "x/0.tar", [(f"{name}.cls", b"1")])
    store.unlisted += ["set/b", "set/b/x"]
    assert keys(f"fake://{pattern}") == ["a", "b"]
    store.unlisted += ["set/b/x"] * 9
    with pytest.raises(ConnectionError):
        keys(f"fake://{pattern}")
    assert keys("fake://set/[a]/*/*.tar") == ["a"]


def test_brackets_in_a_remote_folder(store, tmp_path):
    (tmp_path / "set/scans [v2]").mkdir(parents=True)
    write_tar(tmp_path / "set/scans [v2]/0.tar", [("a.cls", b"1")])
    assert keys("fake://set/scans [v2]/*.tar") == ["a"]


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("/%6Cist.txt?a=%2F%7e&b=1%3A2+3", "/%6Cist.txt?a=%2F%7e&b=1%3A2+3"),
        ("/x/../list.txt?a=%2F é&b=100%", "/list.txt?a=%2F%20%C3%A9&b=100%25"),
        ("/./list.txt", "/list.txt"),
    ],
)
def test_a_url_is_quoted_only_where_it_must_be(web, written, sent):
    assert len(LabelList(web.url + written)) == 500
    assert {target for _, target in web.requests} == {sent}


@pytest.mark.parametrize("place", ["/list.txt?a=%2F%7E", "/a%20list.txt"])
def test_a_redirect_is_followed_as_it_is_written(web, place):
    (web.folder / "a list.txt").write_bytes(LIST)
    web.special = lambda request: request.path == "/moved" and request.answer(302, Location=place)
    assert len(LabelList(f"{web.url}/moved")) == 500
    assert {target for _, target in web.requests} == {"/moved", place}


def test_proxies_by_the_variables_unless_fsspec_has_one(web, monkeypatch):
    import fsspec

    def asked():
        for server in (web, proxy, other):
            server.requests.clear()
        assert len(LabelList(f"{web.url}/list.txt")) == 500
        return [server for server in (web, proxy, other) if server.requests]

    with serving(Web(web.folder)) as proxy, serving(Web(web.folder)) as other:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert asked() == [proxy]
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert asked() == [web]
        monkeypatch.delenv("no_proxy")
        monkeypatch.setitem(fsspec.config.conf, "http", {"proxy": other.url})
        assert asked() == [other]


@pytest.mark.parametrize("form", ["seconds", "date", "nonsense", "too long"])
def test_retry_after(web, pauses, form):
    date = email.utils.formatdate(time.time() + 30, usegmt=True)
    value = {"seconds": "30", "date": date, "nonsense": "soon", "too long": "3600"}[form]
    web.special = lambda request: not pauses and request.answer(429, Retry_After=value)
    if form == "too long":
        with pytest.raises(ConnectionError, match="Retry-After 3600 s"):
            LabelList(f"{web.url}/list.txt")
    else:
        assert len(LabelList(f"{web.url}/list.txt")) == 500
        assert pauses == [0.1 if form == "nonsense" else pytest.approx(30, abs=10)]


def test_a_file_without_a_length_is_fetched_once_for_each_version(web):
    web.lengths = web.ranges = False
    for version, names in enumerate(["ab", "cde"], 1):
        write_tar(web.folder / "a.tar", [(f"{name}.data", bytes(200_000)) for name in names])
        assert [keys(f"{web.url}/a.tar") for _ in range(2)] == [list(names)] * 2
        assert [method for method, _ in web.requests].count("GET") == version


@pytest.mark.parametrize(("status", "may_be_missing"), [(403, True), (401, False)])
def test_forbidden_may_mean_missing(web, status, may_be_missing):
    web.special = lambda request: request.answer(status)
    with pytest.raises(ReaderError, match="access was refused") as caught:
        LabelList(f"{web.url}/list.txt")
    assert ("ListBucket" in str(caught.value)) == may_be_missing
