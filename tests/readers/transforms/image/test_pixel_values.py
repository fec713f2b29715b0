"""color_jitter, normalize, to_tensor and to_pil."""

import colorsys
import sys

import numpy as np
import pytest

from feedline.readers import ConfigError, ReaderError
from feedline.registry import check_reader, reader_main
from support import config_of, encoded, needs, picture, read

IMAGE = picture()
GRAY = (IMAGE @ [0.299, 0.587, 0.114])[..., None]


def many(image, *steps, count=100):
    return [sample["image"] for sample in read(config_of("memory", *steps, data=[{"image": image}] * count))]


def one(image, *steps):
    return many(image, *steps, count=1)[0]


@pytest.mark.parametrize("factor", [0, 0.6, 1.5])
@pytest.mark.parametrize(
    ("option", "neutral"),
    [("brightness", 0), ("contrast", GRAY.mean()), ("saturation", GRAY)],
    ids=["brightness", "contrast", "saturation"],
)
def test_a_factor_moves_pixels_away_from_a_neutral_image(option, neutral, factor):
    expected = np.clip(neutral + (IMAGE.astype(float) - neutral) * factor, 0, 255)
    assert np.abs(one(IMAGE, {"color_jitter": {option: [factor, factor]}}) - expected).max() <= 1


@pytest.mark.parametrize("turns", [-0.25, 1 / 3, 0.5])
def test_hue_turns_the_colour_wheel(turns):
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in IMAGE.reshape(-1, 3).tolist()]
    expected = np.reshape([colorsys.hsv_to_rgb((h + turns) % 1, s, v) for h, s, v in hsv], IMAGE.shape)
    assert np.abs(one(IMAGE, {"color_jitter": {"hue": [turns, turns]}}) - expected).max() <= 6  # 8-bit hue is coarse.


def test_one_number_is_a_range_about_no_change():
    levels = [image[0, 0] for image in many(np.full((2, 2), 100, np.uint8), {"color_jitter": {"brightness": 0.4}})]
    assert 60 <= min(levels) < 65 and 135 < max(levels) <= 140
    assert np.array_equal(one(IMAGE, "color_jitter"), IMAGE)


def test_the_changes_come_in_either_order():
    step = {"color_jitter": {"brightness": [2, 2], "contrast": [0, 0]}}
    assert {image[0, 0] for image in many(np.uint8([[0, 200]]), step)} == {128, 200}


@pytest.mark.parametrize("between", [[], [{"select": "image"}]])
def test_bgr_images_get_the_same_colours(between):
    jitter = {"color_jitter": {"saturation": [0.5, 0.5], "hue": [0.2, 0.2]}}
    rgb, bgr = (one(encoded(IMAGE), {"decode_image": color}, *between, jitter) for color in ("rgb", "bgr"))
    assert np.abs(rgb.astype(int) - bgr[..., ::-1]).max() <= 9


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_normalize_follows_its_formula(dtype, layout):
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    found = one(IMAGE.astype(dtype), {"normalize": {"mean": mean, "std": std, "layout": layout}})
    expected = (IMAGE / 255 - mean) / std
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected if layout == "HWC" else expected.transpose(2, 0, 1), atol=5e-7)


def test_to_tensor_divides_bytes_by_255_exactly_and_leaves_other_values():
    levels = np.arange(256, dtype=np.uint8).reshape(4, 64)
    assert np.array_equal(one(levels, "to_tensor"), levels[None] / np.float32(255))
    assert np.array_equal(one(IMAGE / 2, "to_tensor"), IMAGE.transpose(2, 0, 1) / 2)


@needs("PIL")
def test_a_pillow_function_fits_between_image_steps():
    from PIL import ImageOps

    invert = {"map": {"function": ImageOps.invert, "input_columns": "image"}}
    steps = ["to_pil", "to_pil", invert, {"center_crop": [20, 10]}]
    assert np.array_equal(one(IMAGE, *steps), 255 - IMAGE[:, 15:25])
    check_reader(config_of("memory", *steps, {"batch": 2}, data=[{"image": IMAGE}] * 3), workers=[1])


@needs("PIL")
def test_to_pil_modes():
    assert one(IMAGE[..., :1], "to_pil").mode == "L"
    assert [(crop.mode, crop.size) for crop in one(IMAGE, {"five_crop": [4, 6]}, "to_pil")] == [("RGB", (6, 4))] * 5
    with pytest.raises(ConfigError, match="cannot make a Pillow image of float64"):
        one(IMAGE / 255, "to_pil")


def test_without_pillow_to_pil_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(ReaderError, match="pip install pillow"):
        one(IMAGE, "to_pil")


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([{"color_jitter": {"hue": 0.6}}], "from 0 to 0.5"),
        ([{"color_jitter": {"contrast": [-1, 1]}}], "must lie between"),
        ([{"normalize": {"std": 0}}], "above 0"),
        ([{"normalize": {"mean": [0, 0], "std": [1, 1, 1]}}], "differ in length"),
        (["to_tensor", "normalize"], "use only one of the two"),
        ([{"resize_pad": [8, 40]}, "random_horizontal_flip", {"normalize": {"padding": 0}}], "moves the padding"),
    ],
)
def test_options_are_checked_at_construction(steps, message):
    with pytest.raises(ConfigError, match=message):
        reader_main(config_of("memory", *steps, data=[{"image": IMAGE}]), "train")
