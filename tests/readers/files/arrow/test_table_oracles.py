"""Files that pandas, DuckDB, Polars and datasets write give the values that those tools read from them."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pytest

from feedline.readers import CSV, JSONL, Arrow, Parquet
from support import config_of, encoded, needs, picture, read

pytestmark = needs("pyarrow")

FLAT = {
    "id": [2**62 + 1, None, 3],
    "x": [0.1, None, -2.5e10],
    "ok": [True, False, None],
    "text": ['a, "b"\nc', "é\u2028;", "x007"],
}
NESTED = {**FLAT, "ids": [[1, 2], [], None], "meta": [{"k": 1, "v": [0.5]}, {"k": 2, "v": []}, None]}
RICH = {
    **NESTED,
    "price": [Decimal("1.10"), None, Decimal("123456789012345.67")],
    "when": [datetime.datetime(2024, 1, 2, 3, 4, 5, 6), None, datetime.datetime(1969, 1, 1)],
    "blob": [b"\0\xff", b"", None],
}
TYPES = {"types": {"id": "int64", "x": "float64", "ok": "bool"}, "missing": [""]}


def plain(value):
    """As Python values, with None for each tool's way to say that one is missing."""
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(plain, value))
    return None if str(value) in ("nan", "<NA>", "NaT") else value


def same(reader, rows):
    assert len(rows) == 3
    assert plain(list(reader)) == plain(rows)


@needs("pandas")
def test_pandas(tmp_path):
    import pandas as pd

    frame = pd.DataFrame({**RICH, "id": pd.array(FLAT["id"], "Int64"), "kind": pd.Categorical(["a", "b", "a"])})
    frame.to_parquet(tmp_path / "t.parquet")
    same(Parquet(tmp_path / "t.parquet"), pd.read_parquet(tmp_path / "t.parquet").to_dict("records"))
    frame.to_parquet(tmp_path / "parts", partition_cols=["kind"])
    same(Parquet(tmp_path / "parts"), pd.read_parquet(tmp_path / "parts").to_dict("records"))
    frame.to_feather(tmp_path / "t.feather")
    same(Arrow(tmp_path / "t.feather"), pd.read_feather(tmp_path / "t.feather").to_dict("records"))
    frame[list(FLAT)].to_csv(tmp_path / "t.csv", index=False, sep=";", decimal=",")
    found = pd.read_csv(tmp_path / "t.csv", sep=";", decimal=",", dtype={"id": "Int64"})
    same(CSV(tmp_path / "t.csv", decimal=",", **TYPES), found.to_dict("records"))
    frame[["x", "text", "ids", "meta"]].to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    same(
        JSONL(tmp_path / "t.jsonl"),
        pd.read_json(tmp_path / "t.jsonl", lines=True, precise_float=True).to_dict("records"),
    )


@pytest.mark.oracle
def test_duckdb(tmp_path):
    duckdb, pa = pytest.importorskip("duckdb"), pytest.importorskip("pyarrow")
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name, columns, kind, options in (
        ("t.parquet", RICH, Parquet, {}),
        ("t.csv", FLAT, CSV, TYPES),
        ("t.jsonl", NESTED, JSONL, {}),
        ("t.jsonl.zst", NESTED, JSONL, {}),
    ):
        database.register("rows", pa.table(columns))
        extra = ", uuid() AS key, 'a'::ENUM('a') AS kind, [1, 2]::INT[2] AS pair" if kind is Parquet else ""
        database.sql(f"COPY (SELECT *{extra} FROM rows) TO '{tmp_path / name}'")
        found = database.sql(f"SELECT * FROM '{tmp_path / name}'")
        same(kind(tmp_path / name, **options), [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()])


@pytest.mark.oracle
def test_polars(tmp_path):
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame(RICH).with_columns(
        kind=pl.Series(["a", None, "b"], dtype=pl.Categorical),
        words=pl.Series([["a"], [], ["b", "c"]]),
        grid=pl.Series(np.arange(12, dtype=np.float32).reshape(3, 2, 2)),
    )
    for form, kind in (("parquet", Parquet), ("ipc", Arrow), ("ipc_stream", Arrow)):
        getattr(frame, f"write_{form}")(tmp_path / form)
        same(kind(tmp_path / form), getattr(pl, f"read_{form}")(tmp_path / form).to_dicts())
    frame.select(list(FLAT)).write_csv(tmp_path / "csv")
    same(CSV(tmp_path / "csv", **TYPES), pl.read_csv(tmp_path / "csv").to_dicts())
    frame.select(list(NESTED)).write_ndjson(tmp_path / "jsonl")
    same(JSONL(tmp_path / "jsonl"), pl.read_ndjson(tmp_path / "jsonl").to_dicts())


@pytest.mark.oracle
def test_datasets(tmp_path, monkeypatch):
    for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    datasets, image = pytest.importorskip("datasets"), pytest.importorskip("PIL.Image")
    pictures = [image.open(io.BytesIO(encoded(picture(seed=number)))) for number in range(3)]
    data = datasets.Dataset.from_dict({**RICH, "image": pictures, "label": [1, 0, 1], "grid": [[[1, 2], [3, 4]]] * 3})
    data = data.cast_column("label", datasets.ClassLabel(names=["cat", "dog"]))
    data = data.cast_column("grid", datasets.Array2D((2, 2), "int32"))
    data.to_parquet(tmp_path / "t.parquet")
    data.save_to_disk(str(tmp_path / "saved"), num_shards=2)
    for kind, path, found in (
        (Parquet, tmp_path / "t.parquet", datasets.Dataset.from_parquet(str(tmp_path / "t.parquet"))),
        (Arrow, tmp_path / "saved", datasets.load_from_disk(str(tmp_path / "saved"))),
    ):
        same(read(config_of(kind, "decode_image", path=path)), [{**r, "image": np.array(r["image"])} for r in found])
        assert kind(path).class_names == {"label": ["cat", "dog"]}
    data.select_columns(["x", "text", "ids", "label"]).to_json(tmp_path / "t.jsonl")
    same(JSONL(tmp_path / "t.jsonl"), list(datasets.Dataset.from_json(str(tmp_path / "t.jsonl"))))
    data.select_columns(["x", "text"]).to_csv(tmp_path / "t.csv")
    found = datasets.Dataset.from_csv(str(tmp_path / "t.csv"))
    same(CSV(tmp_path / "t.csv", types={"x": "float64"}, missing=[""]), list(found))
