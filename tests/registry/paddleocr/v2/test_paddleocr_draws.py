"""Each random operator beside PaddleOCR's own, over many draws. CONTRIBUTING.md says what to install."""

import copy
import importlib.util
import logging
import random

import cv2
import numpy as np
import pytest

from feedline.registry import reader_main
from feedline.registry.paddleocr import build_dataloader
from feedline.registry.paddleocr.v2 import crops
from paddle_recipes import BOXES, box, config_with, line_image, section, write_lines, write_pages

pytestmark = [
    pytest.mark.oracle,
    pytest.mark.skipif(importlib.util.find_spec("ppocr") is None, reason="needs ppocr"),
    pytest.mark.usefixtures("in_tmp_path"),
]
DRAWS = 300
PAGE_KEYS = "image polys ignore_tags texts"


@pytest.fixture(autouse=True)
def no_update_check(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")


def compare(train, measure, slack=None, draws=DRAWS):
    """Each measure's mean and mean deviation agree within four standard errors of the mean, and its `slack`."""
    from ppocr.data.simple_dataset import SimpleDataSet

    train["loader"]["batch_size_per_card"] = 1
    config, keys = config_with(train), train["dataset"]["transforms"][-1]["KeepKeys"]["keep_keys"]
    data = SimpleDataSet(copy.deepcopy(config), "Train", logging.getLogger("oracle"), seed=1)
    random.seed(0)
    np.random.seed(0)
    for operator in data.ops:
        if hasattr(getattr(operator, "augmenter", None), "set_random_seed"):
            operator.augmenter.set_random_seed(0)
    theirs = [measure(dict(zip(keys, data[n % len(data)], strict=True))) for n in range(draws)]
    ours = []
    with reader_main(config, "train") as reader:
        while len(ours) < draws:
            ours += [measure({key: batch[key][0] for key in keys}) for batch in reader]
        assert not reader.bad_samples
    differences = []
    for name in theirs[0]:
        pair = [np.array([row[name] for row in rows], float) for rows in (ours, theirs)]
        error = np.sqrt(sum(values.var() / len(values) for values in pair))
        for what, (a, b) in {"mean": pair, "deviation": [abs(v - v.mean()) for v in pair]}.items():
            allowed = 4 * error + (slack or {}).get(name, 0) + 1e-3
            if abs(a.mean() - b.mean()) > allowed:
                differences.append(f"{what} of {name}: ours {a.mean():.4g}, theirs {b.mean():.4g}")
    assert not differences
    assert any(row != theirs[0] for row in theirs), "nothing was random"


def pixels(original):
    def measure(sample):
        image = np.ascontiguousarray(sample["image"])
        change = cv2.norm(image, original, cv2.NORM_L1) / image.size if image.shape == original.shape else -1
        means, spreads = cv2.meanStdDev(image)
        return {
            "height": len(image),
            "unchanged": change == 0,
            "change": change,
            "spread": spreads.mean(),
            "edges": cv2.norm(image[:, 1:], image[:, :-1], cv2.NORM_L1) / image.size,
            "top": image[:3].mean(),
            **dict(zip("bgr", means.ravel(), strict=True)),
        }

    return measure


def one_image(tmp_path, image):
    cv2.imwrite("one.png", image)
    (tmp_path / "one.txt").write_text("one.png\tlabel\n" * 50)
    return "one.txt"


def levels(slack):
    return dict.fromkeys(["b", "g", "r", "top", "change", "spread", "edges"], slack)


CHANCES = [f"{name}_prob" for name in ("tia", "crop", "blur", "hsv_aug", "jitter", "noise", "reverse")]


@pytest.mark.parametrize("effect", CHANCES)
def test_each_effect_of_rec_aug(tmp_path, effect):
    image = line_image("Feed 42 lines", *((330, 340) if effect == "jitter_prob" else (32, 130)))
    operator = {"RecAug": {**dict.fromkeys(CHANCES, 0), effect: 0.7}}
    # The real warps truncate where OpenCV rounds.
    compare(section(one_image(tmp_path, image), [operator], "image"), pixels(image), levels(effect == "tia_prob"))


def test_where_the_warps_move_pixels(tmp_path):
    y, x = np.mgrid[:48, :250]
    image = np.dstack([x, 5 * y, 0 * x]).astype(np.uint8)
    places = [(row, column) for row in (2, 24, 45) for column in (3, 60, 125, 200, 246)]

    def measure(sample):
        return {(place, axis): sample["image"][place][axis] for place in places for axis in (0, 1)}

    operator = {"RecAug": {**dict.fromkeys(CHANCES, 0), "tia_prob": 1}}
    slack = dict.fromkeys(measure({"image": image}), 1.5)
    compare(section(one_image(tmp_path, image), [operator], "image"), measure, slack)


@pytest.mark.parametrize(
    "operator",
    [
        "RecAug",
        "BaseDataAugmentation",
        "RandAugment",
        {"RandAugment": {"prob": 1, "num_layers": 1, "magnitude": 8, "fillcolor": (0, 0, 255)}},
        *({"ColorJitter": {name: 0.4}} for name in ("brightness", "contrast", "saturation", "hue")),
        {"ColorJitter": {"brightness": 0.4, "contrast": 0.4, "saturation": 0.7, "hue": 0.1}},
    ],
    ids=str,
)
def test_pixel_operators(tmp_path, operator):
    image = line_image("Feed 42")
    compare(section(one_image(tmp_path, image), [operator], "image"), pixels(image), levels(0.5), draws=600)


def test_rec_con_aug(tmp_path):
    lines = write_lines(tmp_path, ["a", "bc", "def", "ghijk", "lmnopqrs", "tuvwxyz012345"])
    operator = {"RecConAug": {"prob": 0.5, "ext_data_num": 2, "image_shape": [48, 480, 3]}}

    def measure(sample):
        image = sample["image"]
        return {"height": len(image), "width": image.shape[1], "length": len(sample["label"]), "mean": image.mean()}

    compare(section(lines, [operator], "image label", ext_op_transform_idx=1), measure, draws=600)


def geometry(sample):
    image, polygons = sample["image"], np.asarray(sample["polys"], np.float32)
    cared = polygons[~np.asarray(sample["ignore_tags"], bool)]
    measures = {"height": len(image), "width": image.shape[1], "cared": len(cared), "mean": sum(cv2.mean(image)) / 3}
    measures["black"] = 1 - np.count_nonzero(image) / image.size
    cared = cared if len(cared) else np.zeros((1, 4, 2), np.float32)
    across, down = cared[-1, 1] - cared[-1, 0]
    shape = {"area": np.mean(list(map(cv2.contourArea, cared))), "x": cared[..., 0].mean(), "y": cared[..., 1].mean()}
    return {**measures, **shape, "across": across, "down": down}


def moves(*entries):
    return {"IaaAugment": {"augmenter_args": [{"type": kind, "args": given} for kind, given in entries]}}


@pytest.mark.parametrize(
    "operator",
    [
        "CopyPaste",
        {"CopyPaste": {"objects_paste_ratio": 0.9, "limit_paste": False}},
        "IaaAugment",
        moves(("Affine", {"p": 0.5, "rotate": [-45, 45], "fit_output": True}), ("Resize", {"size": [0.1, 2]})),
        moves(("Flipud", {"p": 0.3}), ("Affine", {"rotate": 20})),
        "RandomPerspective",
        {"RandomPerspective": {"prob": 1, "scale": 0, "shear": 20, "perspective": 0.001, "fill_value": [0, 0, 0]}},
        {"RandomPerspective": {"prob": 1, "degrees": 30, "scale": 0.5, "fit_output": False}},
        {"RandomCrop": {"size": [96, 64]}},
        {"RandomCrop": {"size": [320, 320], "max_tries": 50}},
    ],
    ids=str,
)
def test_page_operators(tmp_path, operator):
    train = section(write_pages(tmp_path, 50), ["DetLabelEncode", operator], PAGE_KEYS)
    # At which corner a cut polygon begins is up to the library that cuts it.
    first_edge = dict.fromkeys(["across", "down"], np.inf if "RandomCrop" in operator else 0)
    compare(train, geometry, {"mean": 0.1, "black": 0.002, **first_edge})


def test_east_crop(tmp_path, monkeypatch):
    """The real one never cuts in the last gap, so that is kept from ours here. A speck makes it the last pixel."""
    whole = crops._cuts
    monkeypatch.setattr(crops, "_cuts", lambda free, *rest: whole(free[:-1], *rest))
    pages = write_pages(tmp_path, 50, [*BOXES, box(318, 238, 1, 1)])
    operator = {"EastRandomCropData": {"size": [160, 128], "max_tries": 50}}
    compare(section(pages, ["DetLabelEncode", operator], PAGE_KEYS), geometry, draws=3000)


def test_the_maps_of_a_whole_recipe(tmp_path):
    crop = {"RandomCrop": {"size": [160, 160]}}
    operators = ["DetLabelEncode", "CopyPaste", "IaaAugment", crop, "MakeBorderMap", "MakeShrinkMap"]
    train = section(write_pages(tmp_path, 50), operators, "image threshold_map threshold_mask shrink_map")
    compare(train, lambda sample: {name: values.mean() for name, values in sample.items()})


@pytest.mark.parametrize("task", ["rec", "det"])
def test_real_tensors_and_real_operators_taken_from_ppocr(tmp_path, task):
    import paddle

    if task == "rec":
        names, keys = ["RecConAug", "MultiLabelEncode", "RecResizeImg"], "image label_ctc label_sar length valid_ratio"
        files, given = write_lines(tmp_path, ["ab"] * 2), {"RecResizeImg": {"image_shape": [3, 32, 200]}}
        given["RecConAug"] = {"prob": 1}
    else:
        names, keys = ["DetLabelEncode", "MakeBorderMap", "MakeShrinkMap"], "image polys ignore_tags threshold_map"
        files, given = write_pages(tmp_path, 2), {}
    operators, batches = [{name: given.get(name)} for name in names], []
    for forced in ([], ["DecodeImage", *names]):
        config = config_with(section(files, operators, keys, ppocr_operators=forced))
        batches += build_dataloader(config, "Train", paddle.set_device("cpu"), None)
    for ours, theirs in zip(*batches, strict=True):
        assert isinstance(ours, paddle.Tensor) and ours.dtype == theirs.dtype
        assert np.allclose(ours.numpy(), theirs.numpy(), atol=1e-5)
