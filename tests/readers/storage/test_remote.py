import io
import itertools
import os
import tarfile
import traceback
import uuid
from typing import Any, NamedTuple

import numpy as np
import pytest

from feedline.readers import ConfigError, DataError, ReaderError, TFRecordWriter
from feedline.registry import reader_main
from servers import Relay, Web, serving
from support import config_of, digests, needs, read, write_label_list

pytestmark = needs("fsspec", "aiohttp")

RECORD = 40_000


class Site(NamedTuple):
    """`publish()` makes what is in `folder` appear at `url`."""

    folder: Any
    url: str
    relay: Relay
    publish: Any = lambda: None
    web: Web | None = None


@pytest.fixture(autouse=True)
def cache(private_environment, tmp_path_factory, monkeypatch):
    """An empty cache, no proxy, and short waits between attempts."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("AWS_", "FEEDLINE_REMOTE")):
            monkeypatch.delenv(name)
    monkeypatch.setattr("feedline.readers.storage.versions._RETRY_DELAYS", (0.01,) * 6)
    monkeypatch.setattr("feedline.readers.engine.job._RETRY_DELAYS", (0.01,) * 4)
    return folder / "feedline/remote-v1"


@pytest.fixture
def http(tmp_path):
    with serving(Web(tmp_path)) as web, serving(Relay(web.server_port)) as relay:
        yield Site(tmp_path, relay.url, relay, web=web)


@pytest.fixture(scope="module")
def moto_port():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield server.get_host_and_port()[1]
    server.stop()


@pytest.fixture
def s3(cache, moto_port, tmp_path, monkeypatch):
    """Dummy keys and an explicit endpoint: neither the user's account nor a metadata service is ever asked."""
    import fsspec

    with serving(Relay(moto_port)) as relay:
        settings = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy", "EC2_METADATA_DISABLED": "true"}
        settings |= {"CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull, "DEFAULT_REGION": "us-east-1"}
        for name, value in {**settings, "ENDPOINT_URL": relay.url}.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": relay.url})
        direct, bucket = fsspec.filesystem("s3", endpoint_url=f"http://127.0.0.1:{moto_port}"), uuid.uuid4().hex
        direct.mkdir(bucket)

        def publish():
            direct.pipe({f"{bucket}/{path.name}": path.read_bytes() for path in tmp_path.iterdir()})

        yield Site(tmp_path, f"s3://{bucket}", relay, publish)


@pytest.fixture(params=["http", pytest.param("s3", marks=needs("s3fs", "moto", "flask"))])
def site(request):
    return request.getfixturevalue(request.param)


def payloads(count, seed):
    return [np.random.default_rng([seed, number]).bytes(RECORD) for number in range(count)]


def write_tfrecord(path, count=8, seed=0, **options):
    with TFRecordWriter(path, {"data": {"dtype": "bytes"}}, overwrite=True, **options) as writer:
        for data in payloads(count, seed):
            writer.write({"data": data})


def write_tar(path, seed, mode):
    with tarfile.open(path, mode) as archive:
        for number, data in enumerate(payloads(8, seed)):
            member = tarfile.TarInfo(f"{seed}-{number}.data")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def write_data(kind, folder):
    """Returns a function from the folder's path or URL to a config."""
    if kind == "label_list":
        write_label_list(folder, [f"word {number}" for number in range(9)])
        steps = ["shuffle", "decode_image", {"batch": 4}]
        return lambda at, **keys: config_of(kind, *steps, path=f"{at}/labels.txt", root=at, **keys)
    reader, _, packing = kind.partition(" ")
    for number in range(2):
        if reader == "tfrecord":
            write_tfrecord(folder / f"part-{number}", seed=number, compression=packing or None)
        else:
            write_tar(folder / f"part-{number}", number, "w:gz" if packing else "w")
    steps = [{"shuffle": {"buffer_size": 4}} if packing else "shuffle", {"batch": 4}]
    return lambda at, **keys: config_of(reader, *steps, path=[f"{at}/part-0", f"{at}/part-1"], **keys)


@pytest.mark.parametrize("kind", ["label_list", "tfrecord", "tfrecord gzip", "webdataset", "webdataset gzip"])
def test_remote_files_give_the_local_batches_although_connections_drop(site, kind, monkeypatch):
    config = write_data(kind, site.folder)
    site.publish()
    expected = digests(read(config(str(site.folder))))
    monkeypatch.setenv("FEEDLINE_REMOTE_CACHE_MB", "0")
    with reader_main(config(site.url, num_workers=2), "train") as reader:
        site.relay.drops = 2
        assert digests(reader) == expected
    assert site.relay.drops == 0


@pytest.mark.parametrize("kind", ["label_list", "tfrecord", "webdataset gzip"])
def test_a_second_run_reads_the_cache(site, kind):
    config = write_data(kind, site.folder)
    site.publish()
    site.relay.drops = 1
    first = digests(read(config(site.url)))
    assert (first, site.relay.drops) == (digests(read(config(str(site.folder)))), 0)
    site.relay.drops = 1  # It stays 1 unless an answer is longer than a header.
    assert digests(read(config(site.url, num_workers=1))) == first
    assert site.relay.drops == 1


def test_only_the_wanted_ranges_are_fetched_once_the_index_is_known(site, monkeypatch):
    monkeypatch.setenv("FEEDLINE_REMOTE_CACHE_MB", "0")
    write_tfrecord(site.folder / "big", 100)
    site.publish()
    config = config_of("tfrecord", "shuffle", {"take": 3}, path=f"{site.url}/big")
    read(config)
    site.relay.delivered = 0
    assert len({sample["data"] for sample in read(config)} & set(payloads(100, 0))) == 3
    assert site.relay.delivered < 25 * RECORD


def test_a_new_version_is_never_mixed_with_the_old(site, monkeypatch):
    config = config_of("tfrecord", path=f"{site.url}/data")
    for seed in (0, 1):  # Of one size, and the first is in the cache by then.
        write_tfrecord(site.folder / "data", seed=seed)
        site.publish()
        assert [sample["data"] for sample in read(config)] == payloads(8, seed)
    monkeypatch.setenv("FEEDLINE_REMOTE_CACHE_MB", "0")
    with reader_main(config_of("tfrecord", {"take": 2}, path=f"{site.url}/data", on_error="skip"), "train") as reader:
        write_tfrecord(site.folder / "data", seed=2)
        site.publish()
        with pytest.raises(ReaderError, match="data changed while it was being read"):
            list(reader)


def test_missing_files(site):
    write_label_list(site.folder, "abc")
    (site.folder / "1.png").unlink()
    site.publish()
    with pytest.raises(ConfigError, match=r"absent\.txt: no such file"):
        read(config_of("label_list", path=f"{site.url}/absent.txt"))
    keys = {"path": f"{site.url}/labels.txt", "root": site.url}
    with pytest.raises(DataError, match=r"labels\.txt:2: no image file at .*/1\.png"):
        read(config_of("label_list", **keys))
    assert [sample["label"] for sample in read(config_of("label_list", **keys, on_error="skip"))] == ["a", "c"]


@needs("s3fs", "moto", "flask")
def test_a_pattern_lists_a_bucket(s3):
    for number in (1, 0):
        write_tfrecord(s3.folder / f"part-{number}", 2, number)
    write_tfrecord(s3.folder / "other", 1)
    s3.publish()
    samples = read(config_of("tfrecord", path=f"{s3.url}/part-*"))
    assert [sample["data"] for sample in samples] == payloads(2, 0) + payloads(2, 1)


def test_a_download_goes_on_from_where_it_dropped(http):
    write_tfrecord(http.folder / "data", 30)
    http.relay.drops, http.relay.drop_after = 1000, 100_000
    assert [sample["data"] for sample in read(config_of("tfrecord", path=f"{http.url}/data"))] == payloads(30, 0)
    assert http.relay.drops < 992
    assert http.relay.delivered < 2 * 30 * RECORD


@pytest.mark.parametrize("lacks", ["ranges", "etags", "heads"])
@pytest.mark.parametrize("megabytes", ["0", "100"])
def test_plainer_servers(http, lacks, megabytes, monkeypatch):
    monkeypatch.setenv("FEEDLINE_REMOTE_CACHE_MB", megabytes)
    setattr(http.web, lacks, False)
    config = config_of("tfrecord", "shuffle", path=f"{http.url}/data")
    for seed in (0, 1):
        write_tfrecord(http.folder / "data", 20, seed)
        http.relay.drops, http.relay.drop_after = 2, 300_000
        assert sorted(sample["data"] for sample in read(config)) == sorted(payloads(20, seed))


def test_a_short_outage_is_bridged_and_a_long_one_is_no_bad_sample(http):
    write_label_list(http.folder, "abc")
    config = config_of("label_list", path=f"{http.url}/labels.txt", root=http.url, on_error="skip")
    http.web.refusals = {"labels.txt": iter([503, 500, 429]), "1.png": iter([503] * 6)}
    assert [sample["label"] for sample in read(config)] == ["a", "b", "c"]
    http.web.refusals = {"1.png": itertools.repeat(503)}
    with pytest.raises(ConnectionError, match=r"1\.png cannot be read now \(HTTP 503\)"):
        read(config)


@pytest.mark.parametrize(("status", "kind"), [(403, ConfigError), (404, ConfigError), (503, ConnectionError)])
def test_errors_keep_a_urls_secrets(http, status, kind):
    http.web.refusals = {"labels.txt": itertools.repeat(status)}
    secret = "swordfish"
    with pytest.raises(kind, match=r"labels\.txt") as caught:
        read(config_of("label_list", path=f"{http.url.replace('//', f'//me:{secret}@')}/labels.txt?token={secret}"))
    assert secret not in "".join(traceback.format_exception(caught.value))


def test_the_cache_keeps_to_its_limit_and_survives_damage(http, cache, monkeypatch):
    monkeypatch.setenv("FEEDLINE_REMOTE_CACHE_MB", "2")
    write_tfrecord(http.folder / "data", 100)
    for _ in range(2):
        assert [sample["data"] for sample in read(config_of("tfrecord", path=f"{http.url}/data"))] == payloads(100, 0)
        blocks = [path for path in cache.glob("*/*") if path.name != "tally"]
        assert 1 << 19 < sum(path.stat().st_size for path in blocks) <= 2 << 20
        for path in blocks:
            os.truncate(path, 100)


def test_an_unusable_cache_draws_one_warning(http, cache, caplog, monkeypatch):
    config = write_data("label_list", http.folder)(http.url)
    cache.parent.write_text("a file in the folder's place")
    assert len(read(config)) == 3
    assert caplog.text.count("cannot be cached") == 1
    monkeypatch.setenv("FEEDLINE_REMOTE_CACHE_MB", "1 GB")
    with pytest.raises(ConfigError, match="FEEDLINE_REMOTE_CACHE_MB must be a whole number"):
        read(config)


def test_an_unknown_protocol():
    with pytest.raises(ConfigError, match="Protocol not known: s4"):
        read(config_of("label_list", path="s4://bucket/labels.txt"))
