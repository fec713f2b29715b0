import json
import re

import cv2
import numpy as np
import pytest

from feedline.readers import ConfigError, DataError
from feedline.registry import check_reader, reader_main
from support import config_of, read, write_label_list

ARCH = [[20, 80], [80, 30], [140, 80], [125, 95], [80, 55], [35, 95]]
DIAMOND = [[80, 20], [120, 60], [80, 100], [40, 60]]
DUMBBELL = [[10, 10], [60, 10], [60, 34], [99, 34], [99, 10], [150, 10], [150, 60], [99, 60], [99, 36], [60, 36], [60, 60], [10, 60]]  # fmt: skip # noqa: E501


def box(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def page(*polygons, texts=None, size=(120, 160)):
    """A sample whose polygons are painted white."""
    image = np.zeros((*size, 3), np.uint8)
    for points in filter(len, polygons):
        cv2.fillPoly(image, [np.array(points, np.int32)], (255, 255, 255))
    texts = texts or [f"text {number}" for number in range(len(polygons))]
    entries = [{"transcription": text, "points": points} for text, points in zip(texts, polygons, strict=True)]
    return {"image": image, "label": json.dumps(entries)}


def through(sample, *steps, count=1):
    with reader_main(config_of("memory", "decode_polygons", *steps, data=[sample] * count), "train") as reader:
        return list(reader), reader.notes


def test_polygons_keep_all_their_points():
    [sample], notes = through(page(ARCH, DIAMOND, box(0.5, 1, 9, 9), texts=["arch", "###", "*"]))
    assert [points.tolist() for points in sample["polygons"]] == [ARCH, DIAMOND, box(0.5, 1, 9, 9)]
    assert {points.dtype for points in sample["polygons"]} == {np.dtype(np.float32)}
    assert (sample["texts"], sample["ignore"].tolist(), notes) == (["arch", "###", "*"], [False, True, True], {})


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ('[{"points": [[1, 2], [3, 4]}]', "not valid JSON at its column 28"),
        ("[{'points': []}]", "not valid JSON at its column 3"),
        ("hello", "not valid JSON at its column 1"),
        ("[" * 100_000, "not valid JSON"),
        ('{"points": []}', "no list"),
        ('[{"points": []}, {"transcription": "a"}]', "entry 2 of the label has no points"),
        ('[{"points": [1, 2, 3, 4, 5, 6]}]', "not pairs of pixel coordinates"),
        ('[{"points": [[1, 2], [3]]}]', "not pairs of pixel coordinates"),
        ('[{"points": [[1, 2], [3, NaN], [5, 1]]}]', "not pairs of pixel coordinates"),
        ('[{"points": [[1, 2], [3, 1e30], [5, 1]]}]', "not pairs of pixel coordinates"),
        ('[{"points": [], "transcription": null}]', "transcription of entry 1 is no text"),
    ],
    ids=range(11),
)
def test_a_broken_label_is_named_with_its_line(tmp_path, label, message):
    path = write_label_list(tmp_path, ["[]", label])
    with pytest.raises(DataError, match=f"labels.txt:2: .*{re.escape(message)}"):
        read(config_of("label_list", "decode_polygons", path=path, root=tmp_path))


def test_an_image_without_text_is_a_valid_sample():
    [sample], _ = through(page(), "random_scale", {"random_text_crop": 64}, "db_targets")
    assert (sample["polygons"], sample["texts"], sample["ignore"].tolist()) == ([], [], [])
    assert sample["shrink_mask"].all() and not sample["shrink_map"].any() and not sample["threshold_mask"].any()
    assert np.allclose(sample["threshold_map"], 0.3)


@pytest.mark.parametrize(
    ("odd", "ignored", "note"),
    [
        ([[30, 30]], [True], "polygon ignored: it has no area"),
        ([[30, 30]] * 4, [True], "polygon ignored: it has no area"),
        ([[10, 10], [30, 30], [50, 50], [20, 20]], [True], "polygon ignored: it has no area"),
        (box(30, 30, 31, 31), [True], "polygon ignored: it is too small"),
        (box(10, 10, 90, 17), [True], "polygon ignored: it is too small"),
        ([[10, 10], [40, 10], [60, 50], [90, 50], [90, 10], [10, 50]], [True], "polygon ignored: it crosses itself"),
        ([[10, 10], [90, 10], [10, 50], [90, 50]], [False], "crossed quadrilateral untwisted"),
        ([], [], "polygon without points dropped"),
    ],
)
def test_an_odd_polygon_is_counted_and_the_image_stays(odd, ignored, note):
    [sample], notes = through(page(box(20, 80, 120, 110), odd), "db_targets")
    assert (sample["ignore"].tolist(), notes) == ([False, *ignored], {note: 1})
    assert sample["shrink_map"][95, 70] == 1 and sample["shrink_map"][:70].any() == (ignored == [False])
    assert sample["shrink_mask"].all() == (ignored != [True])


def test_a_shape_that_shrinks_into_two_keeps_both_parts():
    [sample], _ = through(page(DUMBBELL), "db_targets")
    assert sample["shrink_map"][35, [35, 80, 125]].tolist() == [1, 0, 1]


def test_the_maps_of_an_upright_square():
    [sample], _ = through(page(box(40, 10, 140, 110), size=(140, 180)), "db_targets")
    reach, row = 100 * 100 * (1 - 0.4**2) / 400, 60
    assert np.flatnonzero(sample["shrink_map"][row]).tolist() == list(range(40 + 21, 141 - 21))
    assert np.flatnonzero(sample["threshold_mask"][row]).tolist() == list(range(40 - 21, 141 + 21))
    distances = np.abs(np.arange(180)[:, None] - [40, 140]).min(axis=1)
    np.testing.assert_allclose(sample["threshold_map"][row], 0.7 - 0.4 * np.minimum(1, distances / reach), atol=1e-6)
    assert sample["shrink_mask"].all()


def test_polygons_stay_on_their_text_through_augmentation():
    steps = ["random_horizontal_flip", {"random_rotation": 10}, "random_scale", {"random_text_crop": [96, 128]}]
    samples, _ = through(page(box(20, 20, 70, 45), box(95, 70, 140, 100)), *steps, count=60)
    for sample in samples:
        painted, inside = sample["image"][..., 0] > 127, np.zeros((96, 128), np.uint8)
        cv2.fillPoly(inside, [np.rint(points).astype(np.int32) for points in sample["polygons"]], 1)
        assert (painted & inside).sum() > 0.8 * (painted | inside).sum() or not painted.any()


def test_the_crop_cuts_no_text_and_keeps_texts_and_flags_in_step():
    polygons = {"a": box(10, 10, 40, 25), "###": box(0, 50, 159, 60), "b": box(60, 90, 110, 100)}
    samples, _ = through(page(*polygons.values(), texts=list(polygons)), {"random_text_crop": [60, 90]}, count=200)
    for sample in samples:
        assert sample["image"].shape == (60, 90, 3) and not sample["ignore"].all()
        for text, points, ignored in zip(sample["texts"], sample["polygons"], sample["ignore"], strict=True):
            assert ignored == (text == "###")
            sides, before = np.ptp(points, axis=0), np.ptp(polygons[text], axis=0)
            assert sides[0] / sides[1] == pytest.approx(before[0] / before[1], rel=1e-4)
            whole = points.min() > -1e-3 and (points.max(axis=0) < [90.001, 60.001]).all()
            assert ignored or whole or points.max(axis=0).min() < 1e-3  # It may only touch the crop.
    assert {len(sample["texts"]) for sample in samples} == {1, 2, 3}


def test_a_page_full_of_text_is_scaled_whole_and_padded():
    [sample], _ = through(page(box(0, 0, 160, 120)), {"random_text_crop": [60, 100]})
    assert sample["polygons"][0].tolist() == box(0, 0, 80, 60)
    assert sample["image"][:, :80].all() and not sample["image"][:, 80:].any()


def test_random_scale_uses_one_factor_for_both_axes():
    samples, _ = through(page(DIAMOND), "random_scale", count=100)
    factors = np.array([sample["image"].shape[:2] for sample in samples]) / (120, 160)
    np.testing.assert_allclose(factors[:, 0], factors[:, 1], atol=0.01)
    assert 0.5 <= factors.min() < 0.7 and 2.8 < factors.max() <= 3


@pytest.mark.parametrize(
    ("before", "options", "after"),
    [
        ((100, 191), {}, (96, 160)),
        ((200, 400), {"max_side": 200}, (96, 192)),
        ((100, 191), {"size": [50, 70]}, (50, 70)),
        ((1, 1), {}, (32, 32)),
        ((10, 2000), {"max_side": 960}, (32, 960)),
    ],
)
def test_resize_for_detection(before, options, after):
    [sample], _ = through(page(box(0, 0, *before[::-1]), size=before), {"resize_for_detection": options})
    assert sample["image"].shape == (*after, 3)
    assert sample["ratio"].tolist() == [after[0] / before[0], after[1] / before[1]]
    np.testing.assert_allclose(sample["polygons"][0], box(0, 0, *after[::-1]), atol=1e-3)


def test_the_ratio_of_a_stack_is_that_of_its_images():
    [sample], _ = through(page(), {"five_crop": [40, 50]}, {"resize_for_detection": {"size": [80, 25]}})
    assert sample["ratio"].tolist() == [2, 0.5]


@pytest.mark.parametrize("size", [(1, 1), (10, 2000), (2000, 10)])
def test_no_side_is_scaled_to_zero(size):
    [sample], _ = through(page(size=size), {"random_scale": {"scale": [0.01, 0.02]}}, {"random_text_crop": 8})
    assert sample["image"].shape == (8, 8, 3)


def test_the_chain_conforms():
    steps = ["decode_polygons", "random_scale", {"random_text_crop": 64}, "db_targets", "normalize"]
    batch = {"batch": {"batch_size": 2, "lists": ["polygons", "texts", "ignore"]}}
    check_reader(config_of("memory", *steps, batch, data=[page(ARCH), page(), page(DIAMOND, ARCH)] * 2), "train")


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["db_targets"], "polygons"),
        (["decode_polygons", {"db_targets": {"shrink_ratio": 1}}], "shrink_ratio must lie between 0 and 1"),
        (["decode_polygons", "normalize", "db_targets"], "Make it the last image step"),
        (["decode_polygons", {"random_text_crop": {"size": 8, "min_side": 10}}], "min_side is a share"),
        ([{"random_scale": {"scale": [0, 1]}}], "scale must be above 0"),
    ],
)
def test_wrong_chains(steps, message):
    with pytest.raises(ConfigError, match=message):
        read(config_of("memory", *steps, data=[page(ARCH)]))
