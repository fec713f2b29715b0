"""Tables at URLs: from a server on loopback, and in a folder that fsspec lists."""

import gzip
import re

import numpy as np
import pytest

from feedline.readers import CSV, JSONL, Arrow, Parquet
from servers import Web, serving
from support import config_of, needs, read

pytestmark = needs("pyarrow", "fsspec", "aiohttp")
pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")


def test_workers_download_each_wanted_column_once(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_REMOTE_CACHE_MB", "0")
    noise, sent = np.random.default_rng(0), []
    columns = {name: [noise.bytes(2000) for _ in range(400)] for name in ("wanted", "other")}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", row_group_size=50, write_statistics=False)

    def count(request):
        if found := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", "")):
            sent.append(int(found[2]) + 1 - int(found[1]))

    with serving(Web(tmp_path)) as server:
        server.special = count
        path = f"{server.url}/t.parquet"
        batches = read(config_of("parquet", "shuffle", {"batch": 10}, path=path, columns=["wanted"], num_workers=3))
    assert sorted(value for batch in batches for value in batch["wanted"]) == sorted(columns["wanted"])
    assert 800_000 < sum(sent) < 1_150_000  # Each process also reads the end of the file, for its footer.


def test_a_remote_folder_of_each_kind(tmp_path):
    table = pa.table({"t": ["a", "b"]})
    (tmp_path / "_SUCCESS").touch()
    for number in range(2):
        pq.write_table(table, tmp_path / f"{number}.parquet")
        with (pa.ipc.new_file, pa.ipc.new_stream)[number](tmp_path / f"{number}.arrow", table.schema) as writer:
            writer.write_table(table, 1)
        (tmp_path / f"{number}.csv").write_text("t\na\nb\n")
        (tmp_path / f"{number}.jsonl.gz").write_bytes(gzip.compress(b'{"t": "a"}\n{"t": "b"}\n'))
    for kind in (Parquet, Arrow, CSV, JSONL):
        assert list(kind(tmp_path.as_uri())) == table.to_pylist() * 2
