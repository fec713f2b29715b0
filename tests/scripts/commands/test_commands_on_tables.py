"""The commands and the shipped configs on CSV, JSONL, Parquet and Arrow."""

import json

import numpy as np
import pytest
import yaml

from feedline.readers import Parquet, ParquetWriter
from feedline.registry import load_config
from feedline.scripts.cli import main
from support import ROOT, config_of, encoded, needs, picture, read

pytestmark = needs("pyarrow")
pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    data = tmp_path_factory.mktemp("tables")
    (data / "images").mkdir()
    rows = [{"image": f"{number}.png", "label": number % 2} for number in range(10)]
    for name in ("train", "validation"):
        with ParquetWriter(data / f"{name}-0.parquet", 3, {"label": ["tabby", "beagle"]}) as writer:
            for number, row in enumerate(rows):
                (data / "images" / row["image"]).write_bytes(image := encoded(picture(seed=number)))
                writer.write({**row, "image": {"bytes": image, "path": row["image"]}})
    (data / "train.csv").write_text("image,label\n" + "".join("{image},{label}\n".format(**row) for row in rows))
    (data / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    table = pq.read_table(data / "train-0.parquet")
    with pa.ipc.new_stream(data / "train.arrow", table.schema) as stream:
        stream.write_table(table)
    return data


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "arrow"])
def test_check_preview_profile_and_convert(kind, data, tmp_path, capsys):
    stored = kind in ("parquet", "arrow")
    steps = [*([] if stored else [{"read_file": str(data / "images")}]), "decode_image", {"batch": 5}]
    config = config_of(kind, *steps, path=str(data / f"train*.{kind}"), num_workers=0)
    (tmp_path / "c.yml").write_text(yaml.safe_dump(config))

    def run(command, *words):
        assert not main([command, "-c", str(tmp_path / "c.yml"), *map(str, words)])
        return capsys.readouterr().out

    assert "10" in run("check")
    run("preview", "--out", tmp_path / "p.html")
    page = (tmp_path / "p.html").read_text("utf-8")
    assert page.count("<img") == 10 and ("beagle" in page) == stored
    assert kind in run("profile", "--batches", 2)
    assert "Wrote 10 samples" in run("convert", "--to", "parquet", tmp_path / "out.parquet")
    written = Parquet(tmp_path / "out.parquet")
    assert np.array_equal(written.read(3)["image"], picture(seed=3)) and int(written.read(3)["label"]) == 1
    assert written.class_names == ({"label": ["tabby", "beagle"]} if stored else {})


def shipped(name, data, *overrides):
    settings = [f"Global.data={data}", "Global.num_workers=0", "Global.batch_size=4", *overrides]
    return load_config(ROOT / f"configs/{name}.yml", settings)


def test_the_config_for_parquet_images(data):
    assert [batch["image"].shape for batch in read(shipped("parquet_images", data))] == [(4, 3, 224, 224)] * 2
    assert [x for batch in read(shipped("parquet_images", data), "eval") for x in batch["label"]] == [0, 1] * 5


def test_the_config_for_a_csv_in_folds(data):
    assert [batch["image"].shape for batch in read(shipped("csv_folds", data))] == [(4, 3, 224, 224)] * 2
    folds = [read(shipped("csv_folds", data, f"Global.fold={fold}"), "eval")[0] for fold in range(5)]
    assert [sorted(fold["label"].tolist()) for fold in folds] == [[0, 1]] * 5
    assert len({image.tobytes() for fold in folds for image in fold["image"]}) == 10


def test_the_config_of_the_benchmark(tmp_path):
    pq.write_table(pa.table({"input_ids": pa.array([[7] * 128] * 256, pa.list_(pa.int32()))}), tmp_path / "0.parquet")
    [batch] = read(load_config(ROOT / "configs/bench/parquet.yml", [f"Global.data={tmp_path}", "Global.num_workers=0"]))
    assert (batch["input_ids"].dtype, batch["input_ids"].shape) == (np.int32, (256, 128))
