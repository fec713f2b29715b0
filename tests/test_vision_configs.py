"""The shipped configs for segmentation, detection and the ImageNet recipe, and their previews."""

import json
import re
import shutil

import numpy as np
import pytest

from feedline.registry import check_reader, load_config
from feedline.scripts.cli import main
from support import ROOT, read

SAMPLES = ROOT / "tests/fixtures/pinned/vision"


@pytest.fixture
def data(tmp_path):
    """Five small images, in all three layouts."""
    for folder in ("", "train2017", "val2017", "annotations"):
        shutil.copytree(SAMPLES, tmp_path / folder, dirs_exist_ok=True)
    document = json.loads((SAMPLES / "coco.json").read_text())
    document["categories"][0]["name"] = "<dim>"
    del document["annotations"][1]
    for split in ("train", "val"):
        (tmp_path / f"{split}.txt").write_text((SAMPLES / "pairs.txt").read_text().replace("\t", " "))
        (tmp_path / f"annotations/instances_{split}2017.json").write_text(json.dumps(document))
        for number in range(5):
            (folder := tmp_path / split / ["cat", "dog"][number % 2]).mkdir(parents=True, exist_ok=True)
            shutil.copy(SAMPLES / f"{number}.png", folder)
    for split in ("train", "val"):
        for file in shutil.copytree(tmp_path / split, tmp_path / "yolo" / split).glob("*/*.png"):
            file.with_suffix(".txt").write_text("1 0.5 0.5 0.5 0.25\n")
    return tmp_path


def overrides(name, data):
    data = data / "yolo" if "yolo" in name else data
    return [f"Global.data={data}", "Global.batch_size=2", *["Global.num_classes=2"] * (name == "imagenet_recipe")]


@pytest.mark.parametrize(
    ("name", "side", "field", "dtype", "shape"),
    [
        ("segmentation_voc", 480, "mask", np.uint8, (2, 480, 480)),
        ("detection_coco", 640, "boxes", np.float32, (2, 1, 4)),
        ("detection_yolo", 640, "boxes_length", np.int64, (2,)),
        ("imagenet_recipe", 176, "label", np.float32, (2, 2)),
    ],
)
@pytest.mark.slow
def test_a_config_conforms(name, side, field, dtype, shape, data):
    config = load_config(ROOT / f"configs/{name}.yml", [*overrides(name, data), "Global.num_workers=0"])
    first, _ = read(config)
    assert (first["image"].shape, first[field].dtype, first[field].shape) == ((2, 3, side, side), dtype, shape)
    assert sum(len(batch["image"]) for batch in read(config, "eval")) == 5
    check_reader(config, workers=[2])
    check_reader(config, "eval", workers=(), max_batches=1)


def test_the_dino_config_conforms(data):
    config = load_config(ROOT / "configs/dino.yml", [*overrides("dino", data / "train"), "Global.num_workers=0"])
    first, _ = read(config)
    assert [first[name].shape[1:] for name in ("first", "second", "small")] == [(3, 224, 224)] * 2 + [(8, 3, 96, 96)]
    check_reader(config, workers=[2])


def preview(name, data, mode="train"):
    options = [word for option in [*overrides(name, data), "Global.num_workers=0"] for word in ("-o", option)]
    main(["preview", "-c", str(ROOT / f"configs/{name}.yml"), "--mode", mode, "--out", str(data / "a.html"), *options])
    return (data / "a.html").read_text("utf-8")


def test_the_preview_draws_masks_with_their_class_names(data):
    page = preview("segmentation_voc", data)
    assert page.count('<img class="masks"') == 4
    assert set(re.findall(r">([^<]+)</span>", page)) == {"aeroplane", "bicycle", "ignored (255)"}


def test_the_preview_draws_boxes_with_their_class_names_but_not_the_padding(data):
    page = preview("detection_coco", data, "eval")
    assert re.findall(r">([^<]*)</text>", page) == ["&lt;dim&gt;", "&lt;dim&gt;", "bright", "&lt;dim&gt;"]
    assert '<rect class="box" x="96.0" y="160.0" width="224.0" height="224.0"/>' in page


def test_the_preview_names_the_mixed_classes(data):
    assert re.search(r"<h2[^>]*>\d+% (cat|dog)", preview("imagenet_recipe", data))
