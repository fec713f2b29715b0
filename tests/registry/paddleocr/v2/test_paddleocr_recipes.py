"""The data sections of the stock PP-OCR configs, at small sizes."""

import json
import sys

import cv2
import numpy as np
import pytest
import yaml

from feedline.readers import ConfigError
from feedline.registry import check_reader, reader_main
from feedline.registry.paddleocr.v2.moves import MovedPage
from feedline.scripts.cli import main
from paddle_recipes import BOXES, config_with, epoch, loader_of, paddle, section, write_lines, write_pages  # noqa: F401
from support import picture, read

pytestmark = pytest.mark.usefixtures("in_tmp_path", "paddle", "data")

C, S = "image label length", "image label_ctc label_sar length valid_ratio"
G, D = S.replace("sar", "gtc"), "image threshold_map threshold_mask shrink_map shrink_mask"
JOIN = {"RecConAug": {"prob": 0.5, "ext_data_num": 2, "image_shape": [48, 320, 3]}}
NRTR = {"MultiLabelEncode": {"gtc_encode": "NRTRLabelEncode"}}
SCALES = {"scales": [[320, 32], [320, 48], [320, 64]], "first_bs": 4, "fix_bs": False}
COLORS = {"ColorJitter": {"brightness": 0.4, "contrast": 0.4, "saturation": 0.7, "hue": 0.1}}
TILT = {"RandomPerspective": {"prob": 0.3, "scale": 0, "shear": 20, "perspective": 0.001, "fill_value": [0, 0, 0]}}
NORMAL = [{"NormalizeImage": {"scale": "1./255.", "order": "hwc"}}, "ToCHWImage"]
EAST = {"EastRandomCropData": {"size": [160, 128], "max_tries": 50, "keep_ratio": True}}
CROP = {"RandomCrop": {"size": [160, 128]}}
MOVES = {
    "IaaAugment": {
        "augmenter_args": [
            {"type": "Fliplr", "args": {"p": 0.5}},
            {"type": "Affine", "args": {"p": 0.5, "rotate": [-45, 45], "fit_output": True}},
            {"type": "Resize", "args": {"size": [0.1, 2]}},
        ]
    }
}
ARCH = [[20, 80], [80, 30], [140, 80], [125, 95], [80, 55], [35, 95]]


@pytest.fixture
def data(tmp_path):
    write_lines(tmp_path, ["hello", "a b", "42", "Line", "x", "longer text", "OCR", "feed"])
    write_lines(tmp_path, ["0", "180", "180", "0"], "turns.txt")
    write_pages(tmp_path, polygons=[ARCH, BOXES[4]], name="seals.txt")
    write_pages(tmp_path)


def fit(height=48, name="RecResizeImg", width=320, **arguments):
    return {name: {"image_shape": [3, height, width], **arguments}}


def lines(operators, keys, files="lines.txt", **rest):
    return section(files, operators, keys, shuffle=True, ext_op_transform_idx=1, **rest)


def detection(*operators, test=None, files="pages.txt", **maps):
    operators = ["DetLabelEncode", *operators, {"MakeBorderMap": maps}, {"MakeShrinkMap": maps}, *NORMAL]
    tested = ["DetLabelEncode", {"DetResizeForTest": test}, *NORMAL]
    return section(files, operators, D, shuffle=True), section(files, tested, "image shape polys ignore_tags", 1)


def collated(part):
    return {**part, "loader": {**part["loader"], "collate_fn": "SSLRotateCollate"}}


V2, V3, V4 = ["CTCLabelEncode", fit(32)], ["MultiLabelEncode", fit()], [NRTR, fit()]
CLS, TURNS = ["BaseDataAugmentation", "RandAugment"], fit(name="SSLRotateResize")
LATIN = [{"MultiLabelEncode": {"gtc_encode": "NRTRLabelEncode", "max_text_length": 1000}}, fit(eval_mode=True)]
RECIPES = {
    "v2 rec": (lines(["RecAug", *V2], C), lines(V2, C)),
    "v2 rec enhanced": (lines(["RecAug", *V2], f"{C} label_ace"), lines(V2, C)),
    "v3 rec": (lines([JOIN, "RecAug", *V3], S), lines(V3, S)),
    "v5 rec": (lines([JOIN, "RecAug", NRTR], G, sampler=SCALES), lines(V4, G)),
    "v5 server rec": (lines(["RecAug", NRTR], G, sampler=SCALES), lines(V4, G)),
    "v5 latin rec": (lines([JOIN, "RecAug", NRTR], G, sampler=SCALES), lines(LATIN, G, batch=1)),
    "v4 svtr rec": (lines(["RecAug", *V3], S), lines(["MultiLabelEncode", fit(name="SVTRRecResizeImg")], S)),
    "v2 det": detection("IaaAugment", EAST),
    "v3 server det": detection("CopyPaste", "IaaAugment", EAST),
    "v5 det": detection("CopyPaste", "IaaAugment", EAST, total_epoch=500),
    "v4 seal det": detection("IaaAugment", EAST, test={"resize_long": 736}, files="seals.txt", shrink_ratio=0.8),
    "v6 det": detection("CopyPaste", MOVES, CROP, total_epoch=500),
    "v6 medium det": detection("CopyPaste", COLORS, MOVES, TILT, CROP, total_epoch=500),
    "cls": tuple(
        lines(["ClsLabelEncode", *extra, fit(48, "ClsResizeImg", 192)], "image label", "turns.txt")
        for extra in (CLS, [])
    ),
    "rotnet": tuple(collated(lines([*extra, TURNS], "image label")) for extra in (CLS, [])),
}


def recipe(name):
    return config_with(*RECIPES[name], label_list=["0", "180"])


@pytest.mark.parametrize("mode", ["Train", "Eval"])
@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_runs(name, mode):
    config = recipe(name)
    loader, keys = loader_of(config, mode), config[mode]["dataset"]["transforms"][-1]["KeepKeys"]["keep_keys"]
    batches = epoch(loader)
    assert len(batches) == len(loader) > 0 and not loader.reader.bad_samples
    for images, *others in batches:
        assert images.dtype == np.float32 and images.shape[1] == 3 and np.isfinite(images).all()
        assert [len(entry) for entry in others] == [len(images)] * (len(keys) - 1)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("v5 rec", "train"), ("v5 rec", "eval"), ("v5 det", "train"), ("v6 medium det", "train"), ("rotnet", "eval")],
)
def test_a_recipe_keeps_the_guarantees(name, mode):
    check_reader(recipe(name), mode, workers=[2])


def test_the_recipe_that_is_broken_as_shipped_names_what_it_lacks():
    with pytest.raises(ConfigError, match="KeepKeys needs the field 'valid_ratio'"):
        read(config_with(lines(["RecAug", NRTR], G)))


@pytest.mark.parametrize("operators", [["CopyPaste", "IaaAugment", EAST], ["CopyPaste", MOVES, TILT, CROP]])
def test_the_maps_lie_on_the_text(operators):
    """The text is white, and the paper dark."""
    with reader_main(config_with(detection(*operators)[0]), "train") as reader:
        batches = [batch for _ in range(8) for batch in reader]
    white = np.concatenate([batch["image"][:, 0] > 1 for batch in batches])
    core, border, mask = (
        np.concatenate([batch[name] > 0 for batch in batches])
        for name in ("shrink_map", "threshold_mask", "shrink_mask")
    )
    assert white[core].mean() > 0.99
    assert (border | ~mask)[white].mean() > 0.98


@pytest.mark.parametrize("zoom", [0.6, 1.73, 2.001])
@pytest.mark.parametrize("crop", [EAST, CROP])
def test_a_crop_gives_the_same_pixels_when_it_makes_the_moves_itself(crop, zoom, monkeypatch):
    cv2.imwrite("page.png", cv2.resize(picture(60, 80), (320, 240)))
    given = [("Fliplr", {}), ("Affine", {"rotate": [-40, 40]}), ("Flipud", {}), ("Resize", {"size": [zoom, zoom]})]
    moves = {"IaaAugment": {"augmenter_args": [{"type": kind, "args": arguments} for kind, arguments in given]}}
    config = config_with(section("pages.txt", ["DetLabelEncode", moves, crop], "image", 4))
    [quick], part = read(config), MovedPage.part

    def from_the_whole(page, low, high, count=None):
        if count is not None:
            return part(page, low, high, count)
        return part(page, 0 * low, page.size)[low[1] : high[1], low[0] : high[0]]

    monkeypatch.setattr(MovedPage, "part", from_the_whole)
    difference = np.abs(quick["image"].astype(int) - read(config)[0]["image"])
    assert difference.max() <= 8 and difference.mean() < 0.5


@pytest.mark.parametrize("name", ["v5 rec", "v5 det"])
def test_the_commands_take_a_recipe(name, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "paddle", None)
    (tmp_path / "c.yml").write_text(yaml.safe_dump(recipe(name)))
    assert main(["check", "-c", "c.yml", "-w", "0", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)["modes"]
    assert [report[mode]["good"] for mode in ("train", "eval")] == [8 if "rec" in name else 4] * 2
    assert main(["run", "-c", "c.yml", "-m", "eval", "-o", "Eval.loader.batch_size_per_card=1"]) == 0
    assert main(["profile", "-c", "c.yml", "-n", "2"]) == 0
    assert ("RecAug" if "rec" in name else "MakeBorderMap") in capsys.readouterr().out
    assert main(["preview", "-c", "c.yml", "-n", "8"]) == 0
    assert ("hello" if "rec" in name else 'class="shrink_map"') in (tmp_path / "preview.html").read_text()
