"""The steps that move pixels, against plain slicing."""

import math

import cv2
import numpy as np
import pytest

from feedline.readers import ConfigError, DataError
from feedline.registry import check_reader, reader_main
from support import config_of, encoded, picture, read

IMAGE = picture(30, 50)
#: Each pixel holds the x and y of its own centre.
GRID = np.dstack(np.meshgrid(np.arange(50) + 0.5, np.arange(30) + 0.5)).astype(np.float32)


def many(image, *steps, count=200):
    return [sample["image"] for sample in read(config_of("memory", *steps, data=[{"image": image}] * count))]


def one(image, *steps):
    return many(image, *steps, count=1)[0]


@pytest.mark.parametrize(
    ("size", "shape"), [(10, (10, 16)), ([7, 90], (7, 90)), ([20, None], (20, 33)), ([None, 1], (1, 1))]
)
@pytest.mark.parametrize(
    ("options", "flag"), [({}, cv2.INTER_LINEAR), ({"interpolation": "area"}, cv2.INTER_AREA)], ids=["default", "area"]
)
def test_resize(size, shape, options, flag):
    expected = cv2.resize(IMAGE, shape[::-1], interpolation=flag)
    assert np.array_equal(one(IMAGE, {"resize": {"size": size, **options}}), expected)


def test_one_number_sets_the_short_side_of_a_tall_image_too():
    assert one(picture(50, 30), {"resize": 10}).shape == (16, 10, 3)


def test_text_lines_of_one_height_go_into_buckets():
    lines = [{"image": picture(16, width)} for width in (8, 100, 10, 90)]
    steps = {"resize": [32, None]}, "normalize", {"bucket": 2}
    with reader_main(config_of("memory", *steps, data=lines), "train") as reader:
        assert reader.spec["image"].shape == (None, 3, 32, None)
        assert sorted(batch["image"].shape for batch in reader) == [(2, 3, 32, 20), (2, 3, 32, 200)]


def test_center_crop_rounds_down_and_pads_with_zeros():
    assert np.array_equal(one(IMAGE, {"center_crop": [11, 20]}), IMAGE[9:20, 15:35])
    assert np.array_equal(one(IMAGE, {"center_crop": [33, 20]}), np.pad(IMAGE[:, 15:35], [(1, 2), (0, 0), (0, 0)]))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("constant", "0012300"), ("edge", "1112333"), ("reflect", "3212321"), ("symmetric", "2112332")],
)
def test_padding_modes(mode, expected):
    step = {"random_crop": {"size": [1, 7], "padding": [2, 0], "padding_mode": mode}}
    assert "".join(map(str, one(np.uint8([[1, 2, 3]]), step)[0])) == expected


def test_padding_is_left_top_right_bottom_and_fill_is_per_channel():
    expected = np.full((36, 54, 3), [7, 8, 9], np.uint8)
    expected[2:32, 1:51] = IMAGE
    step = {"random_crop": {"size": [36, 54], "padding": [1, 2, 3, 4], "fill": [7, 8, 9]}}
    assert np.array_equal(one(IMAGE, step), expected)


@pytest.mark.parametrize(
    ("options", "rows", "columns"),
    [
        ({"size": [29, 48]}, 0, 0),
        ({"size": [31, 50], "padding": 1}, 1, 1),
        ({"size": [32, 49], "pad_if_needed": True}, 2, 0),
    ],
)
def test_random_crop_reaches_every_place_and_no_other(options, rows, columns):
    padded = np.pad(IMAGE, [(rows, rows), (columns, columns), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (*options["size"], 3))
    expected = {windows[place].tobytes() for place in np.ndindex(windows.shape[:3])}
    assert {crop.tobytes() for crop in many(IMAGE, {"random_crop": options})} == expected


def five(image):
    return [image[:10, :21], image[:10, -21:], image[-10:, :21], image[-10:, -21:], image[10:20, 14:35]]


def test_five_and_ten_crops():
    assert np.array_equal(one(IMAGE, {"five_crop": [10, 21]}), five(IMAGE))
    assert np.array_equal(one(IMAGE, {"ten_crop": [10, 21]}), five(IMAGE) + five(IMAGE[:, ::-1]))
    upside_down = {"ten_crop": {"size": [10, 21], "vertical_flip": True}}
    assert np.array_equal(one(IMAGE, upside_down), five(IMAGE) + five(IMAGE[::-1]))


def test_later_steps_treat_each_of_the_stacked_crops_alike():
    later = [{"resize": 8}, {"random_crop": 6}, {"random_rotation": 30}, {"color_jitter": 0.5}, "normalize"]
    assert np.array_equal(one(IMAGE, {"five_crop": [10, 21]}, *later), [one(crop, *later) for crop in five(IMAGE)])


@pytest.mark.parametrize(("name", "axis"), [("random_horizontal_flip", 1), ("random_vertical_flip", 0)])
@pytest.mark.parametrize(("prob", "least", "most"), [(0, 0, 0), (0.25, 30, 70), (None, 80, 120), (1, 200, 200)])
def test_flips(name, axis, prob, least, most):
    changed = [image for image in many(IMAGE, {name: {"prob": prob}}) if not np.array_equal(image, IMAGE)]
    assert least <= len(changed) <= most
    assert all(np.array_equal(image, np.flip(IMAGE, axis)) for image in changed)


def parts(image, count, **options):
    """The top, left, height and width of each random_resized_crop. Enlarging by `nearest` keeps every pixel."""
    step = {"random_resized_crop": {"size": [30, 50], "interpolation": "nearest", **options}}
    crops = np.array(many(image, step, count=count))
    (left, top), (width, height) = crops[:, 0, 0].T - 0.5, (crops[:, -1, -1] - crops[:, 0, 0]).T + 1
    return top, left, height, width


def test_random_resized_crop_is_uniform_in_area_and_log_uniform_in_ratio():
    top, left, height, width = parts(GRID, 1000, scale=[0.1, 0.3], ratio=[0.5, 2])
    shares = [0, 0.25, 0.5, 0.75, 1]
    assert np.quantile(height * width / 1500, shares) == pytest.approx([0.1, 0.15, 0.2, 0.25, 0.3], abs=0.015)
    assert np.quantile(np.log2(width / height), shares) == pytest.approx([-1, -0.5, 0, 0.5, 1], abs=0.12)
    assert (top.min(), left.min(), (top + height).max(), (left + width).max()) == (0, 0, 30, 50)


@pytest.mark.parametrize(("ratio", "expected"), [([0.5, 1], [0, 10, 30, 30]), ([5, 6], [10, 0, 10, 50])])
def test_random_resized_crop_falls_back_to_the_centre(ratio, expected):
    assert np.ravel(parts(GRID, 1, scale=[1, 1], ratio=ratio)).tolist() == expected


def turned(degrees, **options):
    return {"random_rotation": {"degrees": [degrees, degrees], **options}}


def test_rotation_is_counter_clockwise_and_expand_holds_the_whole_image():
    assert np.array_equal(one(IMAGE, turned(90, expand=True)), np.rot90(IMAGE))
    assert np.array_equal(one(IMAGE, turned(180)), IMAGE[::-1, ::-1])
    expanded = one(IMAGE, turned(30, expand=True, fill=[1, 2, 3]))
    assert expanded.shape == (51, 58, 3)
    assert expanded[0, 0].tolist() == [1, 2, 3]
    assert np.array_equal(one(IMAGE, turned(180, center=[5, 5]))[:10, :10], IMAGE[9::-1, 9::-1])


def test_one_number_of_degrees_goes_both_ways():
    images = many(GRID, {"random_rotation": {"degrees": 40, "interpolation": "bilinear"}})
    angles = [math.degrees(math.atan2(*(image[15, 30] - image[15, 20])[::-1])) for image in images]
    assert (min(angles), max(angles)) == pytest.approx((-40, 40), abs=2)


STEPS = [
    {"resize": [45, 60]},
    {"resize_pad": [45, 100]},
    {"center_crop": [41, 31]},
    {"random_crop": {"size": [30, 44], "padding": [1, 2, 3, 4], "padding_mode": "edge"}},
    {"random_resized_crop": {"size": [40, 70], "scale": [0.7, 1]}},
    "random_horizontal_flip",
    "random_vertical_flip",
    {"random_rotation": {"degrees": 180, "interpolation": "bilinear", "center": [24, 14]}},
    {"random_rotation": {"degrees": 180, "interpolation": "bilinear", "expand": True}},
    {"five_crop": [25, 40]},
    {"ten_crop": [25, 40]},
]
POLYGONS = [np.float32([[20, 12], [29, 12], [29, 18], [20, 18]]), np.float32([[22, 13.5], [27.25, 14], [25, 17]])]


def at(grid, points):
    """What a transformed GRID shows at these points."""
    return np.array([[cv2.getRectSubPix(grid[..., k].copy(), (1, 1), (x - 0.5, y - 0.5)).item() for k in (0, 1)]
                     for x, y in points.tolist()])  # fmt: skip


@pytest.mark.parametrize("steps", [*([step] for step in STEPS), [STEPS[8], STEPS[0], STEPS[5], STEPS[10]]], ids=str)
def test_polygons_stay_on_their_pixels(steps):
    row = {"image": GRID, "polygons": POLYGONS, "texts": ["a", "b"]}
    for sample in read(config_of("memory", *steps, data=[row] * 10)):
        assert sample["texts"] == ["a", "b"]
        images = sample["image"].reshape(-1, *sample["image"].shape[-3:])
        for before, after in zip(POLYGONS, sample["polygons"], strict=True):
            assert after.dtype == np.float32
            for image, points in zip(images, after.reshape(len(images), -1, 2), strict=True):
                inside = ((points > 1) & (points < np.array(image.shape[1::-1]) - 1)).all(axis=1)
                assert inside.all() or len(steps) > 1
                assert at(image, points[inside]).ravel() == pytest.approx(before[inside].ravel(), abs=0.1)


def test_polygons_move_with_the_image_and_not_again_with_a_mask():
    steps = [{"resize": {"size": [60, 100], "field": field, "interpolation": "nearest"}} for field in ("image", "mask")]
    rows = [{"image": IMAGE, "mask": IMAGE[..., 0], "polygons": polygons} for polygons in (POLYGONS[:1], [])]
    first, second = read(config_of("memory", *steps, data=rows))
    assert first["mask"].shape == (60, 100)
    assert np.array_equal(first["polygons"], [2 * POLYGONS[0]])
    assert second["polygons"] == []


@pytest.mark.parametrize("step", STEPS, ids=str)
@pytest.mark.parametrize("image", [IMAGE, IMAGE[..., 0], IMAGE[..., :1], np.dstack([GRID] * 3)], ids=np.shape)
def test_the_spec_is_true_for_any_channels(step, image):
    check_reader(config_of("memory", step, data=[{"image": image, "polygons": POLYGONS}] * 2), workers=())


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"resize": 0}, "whole pixels"),
        ({"resize": [None, None]}, "whole pixels"),
        ({"center_crop": [1, 2, 3]}, r"\[height, width\]"),
        ({"resize": {"size": 8, "interpolation": "linear"}}, "bilinear"),
        ({"random_crop": {"size": 8, "padding": [1, 2, 3]}}, "1, 2 or 4 numbers"),
        ({"random_crop": {"size": 8, "padding": -1}}, "0 or more"),
        ({"random_crop": {"size": 8, "padding_mode": "wrap"}}, "symmetric"),
        ({"random_resized_crop": {"size": 8, "scale": [2, 3]}}, "share of the area"),
        ({"random_resized_crop": {"size": 8, "ratio": [0, 1]}}, "above 0"),
        ({"random_vertical_flip": -0.1}, "from 0 to 1"),
        ({"random_rotation": -5}, "0 or more"),
        ({"random_rotation": [9, 1]}, r"\[min, max\]"),
        ({"random_rotation": {"degrees": 5, "expand": True, "center": [0, 0]}}, "center has no effect"),
    ],
)
def test_options_are_checked_at_construction(step, message):
    with pytest.raises(ConfigError, match=message):
        reader_main(config_of("memory", step, data=[{"image": IMAGE}]), "train")


@pytest.mark.parametrize(
    ("row", "step", "error", "message"),
    [
        ({"image": encoded(IMAGE)}, {"resize": 8}, ConfigError, "Put decode_image before it"),
        ({"image": IMAGE.transpose(2, 0, 1)}, {"resize": 8}, ConfigError, "needs the channels last"),
        ({"image": IMAGE.astype(np.int64)}, {"resize": 8}, ConfigError, "cannot work on int64"),
        ({"image": IMAGE}, {"random_rotation": {"degrees": 5, "fill": 300}}, ConfigError, "cannot fill"),
        ({"image": IMAGE}, {"random_rotation": {"degrees": 5, "fill": [1, 2]}}, ConfigError, "2 fill values"),
        ({"image": IMAGE[:0]}, {"resize": 8}, DataError, "image is empty"),
        ({"image": IMAGE}, {"five_crop": 31}, DataError, "31x31 exceeds the image, which is 30x50"),
        ({"image": IMAGE, "polygons": [[1, 2, 3]]}, {"resize": 8}, DataError, r"list of \(k, 2\) arrays"),
    ],
)
def test_input_that_a_step_cannot_take(row, step, error, message):
    with pytest.raises(error, match=message):
        read(config_of("memory", step, data=[row]))
