"""`antialias` and `max_size`."""

import numpy as np
import PIL
import pytest
from PIL import Image

from feedline.readers import ConfigError
from support import config_of, picture, read


def resized(image, step="resize", **options):
    return read(config_of("memory", {step: options}, data=[{"image": image}]))[0]["image"]


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_it_is_within_one_level_of_pillow(interpolation):
    rng = np.random.default_rng(0)
    for seed in range(40):
        image, size = picture(*rng.integers(1, 400, 2), seed), rng.integers(1, 250, 2).tolist()
        image = (image > 127).astype(np.uint8) * 255 if seed % 2 else image
        expected, how = Image.fromarray(image), Image.Resampling[interpolation.upper()]
        if int(PIL.__version__.split(".")[0]) < 13 and len(image) - size[0] > max(0, 2 * (image.shape[1] - size[1])):
            expected = expected.resize((image.shape[1], size[0]), how)  # Earlier versions always go across first.
        expected = expected.resize(size[::-1], how)
        found = resized(image, size=size, interpolation=interpolation, antialias=True)
        assert np.abs(found.astype(int) - expected).max() <= 1


def test_floats_are_smoothed_too():
    image = picture(50, 70)[..., 0].astype(np.float32)
    expected = Image.fromarray(image).resize((20, 11), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(resized(image, size=[11, 20], antialias=True), expected, atol=1e-3)


def test_a_crop_is_cut_before_it_is_smoothed():
    image = picture(40, 90)
    found = resized(image, "random_resized_crop", size=16, scale=[1, 1], ratio=[1, 1], antialias=True)
    assert np.array_equal(found, resized(image[:, 25:65], size=16, antialias=True))


def test_a_mask_is_not_smoothed():
    mask = picture(40, 40)[..., 0] // 128 * 7
    step = {"resize": {"size": 13, "antialias": True, "masks": ["ids"]}}
    [sample] = read(config_of("memory", step, data=[{"image": picture(40, 40), "ids": mask}]))
    assert set(np.unique(sample["ids"])) == {0, 7}


@pytest.mark.parametrize(("before", "after"), [((30, 40), (60, 80)), ((30, 90), (33, 100)), ((90, 30), (100, 33))])
def test_max_size_limits_the_long_side(before, after):
    assert resized(picture(*before), size=60, max_size=100).shape[:2] == after


@pytest.mark.parametrize(
    "options", [{"size": [4, 4], "max_size": 9}, {"size": 4, "antialias": True, "interpolation": "area"}]
)
def test_options_that_could_have_no_effect_are_refused(options):
    with pytest.raises(ConfigError, match=r"max_size|antialias"):
        resized(picture(), **options)
