import itertools

import numpy as np
import pytest

from feedline.readers import ConfigError, DataError
from feedline.registry import check_reader, reader_main
from support import config_of, needs, picture, read

DISTORTIONS = ["bend", "stretch", "perspective", "crop", "blur", "color", "jitter", "noise", "invert"]
#: Each pixel holds its own column and row, so a warped copy shows where each came from.
GRID = np.dstack([*np.meshgrid(np.arange(200), np.arange(40)), np.zeros((40, 200))]).astype(np.uint8)
GREY = np.full((40, 200, 3), 100, np.uint8)


def through(step, image, count=30):
    return [sample["image"] for sample in read(config_of("memory", step, data=[{"image": image}] * count))]


def distorted(operation, image, count=30):
    return through({"distort_text": {"prob": 1, "operations": [operation]}}, image, count)


def augmented(operation, image):
    """The distinct results: one for each sign."""
    results = through({"rand_augment": {"count": 1, "operations": [operation]}}, image, 12)
    return list({result.tobytes(): result for result in results}.values())


@pytest.mark.parametrize("operation", DISTORTIONS)
def test_each_distortion_is_visible_and_leaves_its_input_alone(operation):
    image = picture(40, 200)
    for result in distorted(operation, image):
        assert result.shape != image.shape or np.abs(result.astype(int) - image).mean() > 2
    assert np.array_equal(image, picture(40, 200))


@pytest.mark.parametrize(("operation", "axis"), [("bend", 1), ("stretch", 0), ("perspective", 1)])
def test_warps_keep_the_size_and_the_reading_order_and_lose_little(operation, axis):
    results = np.array(distorted(operation, GRID), int)
    assert results.shape[1:] == GRID.shape
    assert np.abs(results - GRID)[..., axis].mean() > 1.5
    columns = results[:, 20, :, 0]
    assert (columns[:, 20:] >= columns[:, :-20]).all()
    assert (columns.min(axis=1) < 10).all() and (columns.max(axis=1) > 190).all()


def test_crop_takes_one_to_eight_rows_from_either_side():
    kept = {(int(result[0, 0, 1]), int(result[-1, 0, 1])) for result in distorted("crop", GRID, 200)}
    assert kept == {(rows, 39) for rows in range(1, 9)} | {(0, 39 - rows) for rows in range(1, 9)}


def test_the_strengths_of_color_jitter_and_noise():
    changes = {int(result[0, 0, 0]) - 100 for result in distorted("color", GREY)}
    assert all(10 <= abs(change) <= 30 for change in changes) and min(changes) < 0 < max(changes)
    shifts = {tuple(GRID[-1, -1, :2] - result[-1, -1, :2]) for result in distorted("jitter", GRID, 200)}
    assert shifts == set(itertools.product(range(1, 5), repeat=2))
    assert all(3.8 < result.std() < 12.2 and abs(result.mean() - 100) < 0.5 for result in distorted("noise", GREY))


def test_each_distortion_happens_four_times_in_ten():
    results = through({"distort_text": {"operations": ["invert"]}}, GREY[:1, :1], 1000)
    assert 350 < sum(result.max() == 155 for result in results) < 450


@pytest.mark.parametrize("operation", ["bend", "stretch", "crop"])
def test_small_images_are_spared(operation):
    assert np.array_equal(distorted(operation, GRID[:19], 1)[0], GRID[:19])
    assert not np.array_equal(distorted(operation, GRID[:20], 1)[0], GRID[:20])


@pytest.mark.parametrize("step", [{"distort_text": {"prob": 1}}, {"rand_augment": {"count": 14, "magnitude": 1}}])
@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 2, 3), (10, 2000, 3), (2000, 10, 3), (20, 20, 1), (20, 21)])
def test_any_size_and_grey_images(step, shape):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    for result in through(step, image, 8):
        assert result.dtype == np.uint8 and result.shape[1:] == shape[1:] and shape[0] - 8 <= len(result) <= shape[0]


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        ("invert", [[215, 135, 55]]),
        ("solarize", [[40, 120, 55]]),
        ("posterize", [[0, 64, 192]]),
        ("autocontrast", [[0, 128, 255]]),
        ("equalize", [[0, 128, 255]]),
        ("brightness", [[22, 66, 110], [58, 174, 255]]),
        ("contrast", [[4, 120, 236], [76, 120, 164]]),
        ("color", [[40, 120, 200]]),
    ],
)
def test_rand_augments_levels(operation, expected):
    results = augmented(operation, np.array([[40, 120, 200]], np.uint8))
    np.testing.assert_allclose(sorted(result[0].tolist() for result in results), expected, atol=1)


def test_color_and_sharpness_go_both_ways():
    spreads = sorted(np.ptp(result) for result in augmented("color", np.array([[[150, 100, 50]]], np.uint8)))
    np.testing.assert_allclose(spreads, [55, 145], atol=1)
    softer, sharper = sorted(result.std() for result in augmented("sharpness", picture() // 2 + 64))
    assert softer < (picture() // 2).std() < sharper


@pytest.mark.parametrize(
    ("operation", "sources"),
    [
        ("translate_x", [(75, 20), (165, 20)]),
        ("translate_y", [(120, 11), (120, 29)]),
        ("shear_x", [(117, 20), (123, 20)]),
        ("shear_y", [(120, 2), (120, 38)]),
        ("rotate", [(119, 15), (119, 25)]),
    ],
)
def test_rand_augments_moves_fill_with_grey(operation, sources):
    results = augmented(operation, GRID)
    assert sorted(tuple(result[20, 120, :2]) for result in results) == sources
    assert all((result == 128).all(axis=2).any() for result in results)


def test_rand_augment_draws_twice_with_replacement():
    results = through({"rand_augment": {"operations": ["invert", "posterize"]}}, GREY[:1, :1], 60)
    assert {int(result.max()) for result in results} == {100, 64, 128, 191}


def test_augmentation_repeats_for_any_workers():
    steps = ["distort_text", "rand_augment", {"resize_pad": [16, 48]}, {"batch": 4}]
    check_reader(config_of("memory", *steps, data=[{"image": picture(24, 60, n)} for n in range(12)]), "train")


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([{"distort_text": {"prob": 40}}], "prob must be from 0 to 1"),
        ([{"distort_text": {"operations": ["blurr"]}}], "Did you mean 'blur'"),
        ([{"rand_augment": {"operations": []}}], "operations is empty"),
        ([{"rand_augment": {"magnitude": 5}}], "magnitude must be from 0 to 1"),
        ([{"map": lambda sample: {"image": sample["image"] / 255}}, "distort_text"], "needs a grey or colour uint8"),
        ([{"encode_class": {"classes": [0, "0"]}}], "each class once"),
        ([{"five_crop": 8}, {"srn_inputs": [16, 80]}], "needs one grey or colour image"),
    ],
)
def test_wrong_options(steps, message):
    with pytest.raises(ConfigError, match=message):
        read(config_of("memory", *steps, data=[{"image": GREY}]))


@needs("PIL")
@pytest.mark.parametrize("step", ["distort_text", "rand_augment"])
def test_the_spec_shows_that_a_pillow_image_becomes_an_array(step):
    field = reader_main(config_of("memory", "to_pil", step, data=[{"image": picture()}]), "train").spec["image"]
    assert (field.dtype, field.shape) == (np.uint8, (None, None, 3))


def test_classes_are_compared_as_text():
    data = [{"label": "180"}, {"label": 0}, {"label": b"180"}, {"label": "18"}]
    with reader_main(config_of("memory", {"encode_class": {"classes": [0, 180]}}, data=data), "train") as reader:
        assert [reader.read_next()["label"] for _ in range(3)] == [1, 0, 1]
        with pytest.raises(DataError, match=r"'18' is no known class. Did you mean '180'"):
            reader.read_next()


@pytest.mark.parametrize(("width", "filled"), [(1, 16), (10, 16), (11, 32), (20, 32), (30, 48), (31, 80)])
def test_srn_inputs(width, filled):
    steps = [{"encode_text": {"max_length": 3, "pad_value": 37}}, {"srn_inputs": {"size": [16, 80], "max_length": 3}}]
    red = np.full((10, width, 3), (200, 0, 0), np.uint8)
    with reader_main(config_of("memory", *steps, data=[{"image": red, "label": "a1"}]), "train") as reader:
        [sample] = reader
        assert {name: field.shape for name, field in reader.spec.items()} == {n: np.shape(v) for n, v in sample.items()}
    assert sample["image"].tolist() == [[[60] * filled + [0] * (80 - filled)] * 16]
    assert (sample["label"].tolist(), sample["lbl_weight"].tolist()) == ([10, 1, 37], [1, 1, 37])
    assert sample["encoder_word_pos"].ravel().tolist() == list(range(20))
    assert sample["bias1"].tolist() == [[[0, -1e9, -1e9], [0, 0, -1e9], [0, 0, 0]]] * 8
    assert sample["bias2"].tolist() == [[[0, 0, 0], [-1e9, 0, 0], [-1e9, -1e9, 0]]] * 8
