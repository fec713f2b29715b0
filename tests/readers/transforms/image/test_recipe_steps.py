"""mixup, random_erasing and trivial_augment."""

import sys

import cv2
import numpy as np
import pytest

from feedline.readers import ConfigError, DataError
from feedline.registry import check_reader
from support import config_of, digests, picture, read

LEVELS = np.arange(8) * 30 + 10


def flat(*steps, repeat=6, **data):
    """Each class is an image of one grey level."""
    images = np.broadcast_to(LEVELS.astype(np.uint8)[:, None, None, None], (8, 20, 30, 3)).copy()
    return config_of(
        "memory", "shuffle", {"repeat": repeat}, *steps, data={"image": images, "label": np.arange(8), **data}
    )


@pytest.mark.parametrize("before", [[], ["to_tensor"], [{"normalize": {"mean": 0, "std": 1, "layout": "HWC"}}]])
@pytest.mark.parametrize("options", [{}, {"alpha": 0, "cutmix_alpha": 1}, {"cutmix_alpha": 1, "prob": 0.7}])
def test_the_shares_match_the_pixels(before, options):
    config = flat(*before, {"batch": 5}, {"mixup": {"num_classes": 8, **options}})
    batches = read(config)
    for batch in batches:
        assert batch["label"].dtype == np.float32
        np.testing.assert_allclose(batch["label"].sum(axis=1), 1, atol=1e-6)
        means = batch["image"].mean(axis=(1, 2, 3)) * (255 if before else 1)
        np.testing.assert_allclose(means, batch["label"] @ LEVELS, atol=0.01 if before else 0.51)
    assert len({batch["label"].max() for batch in batches}) > 4
    rounding = 1e-6 if sys.platform == "win32" else 0  # There, OpenCV does not round all of a blend's values alike.
    assert any(np.ptp(batch["image"][0]) > rounding for batch in batches) == ("cutmix_alpha" in options)
    assert config["TrainReader"]["data"]["image"][:, 0, 0, 0].tolist() == LEVELS.tolist()


def test_smoothing_alone():
    [batch] = read(flat({"batch": 8}, {"mixup": {"num_classes": 10, "alpha": 0, "label_smoothing": 0.1}}, repeat=1))
    np.testing.assert_allclose(np.sort(batch["label"]), [[0.01] * 9 + [0.91]] * 8, atol=1e-6)


@pytest.mark.parametrize(
    ("steps", "error", "message"),
    [
        ([{"mixup": 8}], ConfigError, "after `batch`"),
        ([{"batch": 8}, {"mixup": 7}], DataError, "a label is 7, but num_classes is 7"),
        ([{"cast": "float32"}, {"batch": 4}, {"mixup": 8}], ConfigError, "needs a class number"),
        (["decode_mask", {"batch": 4}, {"mixup": 8}], ConfigError, "would no longer fit"),
    ],
)
def test_what_mixup_refuses(steps, error, message):
    with pytest.raises(error, match=message):
        read(flat(*steps, mask=np.zeros((8, 20, 30), np.uint8)))


@pytest.mark.parametrize(("before", "axis"), [([], 2), (["to_tensor"], 0), (["to_tensor", "cache"], 0)])
def test_one_rectangle_is_erased_in_all_channels(before, axis):
    config = flat(*before, {"random_erasing": {"value": [0, 0, 0]}}, repeat=25)
    holes = [(sample["image"] == 0).all(axis=axis) for sample in read(config)]
    assert 75 < sum(hole.any() for hole in holes) < 125
    for hole in holes:
        assert (hole == np.outer(hole.any(axis=1), hole.any(axis=0))).all()
        assert hole.mean() < 0.37


def test_erasing_in_place_equals_erasing_a_copy():
    erase = {"random_erasing": {"value": "random"}}
    between = {"map": {"function": lambda sample: sample, "random": False}}
    assert digests(read(flat("normalize", erase))) == digests(read(flat("normalize", between, erase)))


@pytest.mark.parametrize("channels", [(), (1,), (3,)])
def test_trivial_augment_keeps_the_shape_and_varies(channels):
    image = picture(20, 30)[..., : sum(channels) or 1].reshape(20, 30, *channels)
    samples = read(config_of("memory", {"repeat": 100}, "trivial_augment", data=[{"image": image}]))
    assert {(sample["image"].shape, sample["image"].dtype) for sample in samples} == {(image.shape, image.dtype)}
    assert len(set(digests(samples))) > 50


def test_trivial_augment_moves_masks_and_boxes_and_never_recolours_them():
    ids = np.ones((60, 80), np.uint8)
    ids[20:40, 30:50] = 7
    data = [{"image": np.dstack([ids * 20] * 3), "mask": ids, "boxes": [[30, 20, 50, 40]]}]
    step = {"trivial_augment": {"masks": "mask", "boxes": "boxes"}}
    moved = 0
    for sample in read(config_of("memory", {"repeat": 120}, step, data=data)):
        assert set(np.unique(sample["mask"])) <= {1, 7, 255}
        if (sample["mask"] != ids).any():
            moved += 1
            np.testing.assert_array_equal(sample["mask"] == 7, sample["image"][..., 0] == 140)
        x, y, width, height = cv2.boundingRect((sample["mask"] == 7).astype(np.uint8))
        if 0 < y < y + height < 60 and 0 < x < x + width < 80:  # A slanted box that is clipped is no longer tight.
            np.testing.assert_allclose(sample["boxes"], [[x, y, x + width, y + height]], atol=1.5)
    assert 25 < moved < 60


def test_the_three_conform():
    steps = (
        "trivial_augment",
        "normalize",
        "random_erasing",
        {"batch": 4},
        {"mixup": {"num_classes": 8, "cutmix_alpha": 1}},
    )
    check_reader(flat(*steps, repeat=2), workers=[2])
