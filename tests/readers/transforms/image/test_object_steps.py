"""decode_boxes, box_format, random_affine, mosaic and copy_paste."""

import numpy as np
import pytest

from feedline.readers import ConfigError, DataError
from feedline.registry import check_reader
from support import config_of, encoded, needs, picture, read

BLANK, FLIP = np.zeros((20, 40, 3), np.uint8), {"random_horizontal_flip": {"prob": 1}}
BOXES = {"boxes": {"role": "boxes"}}
WRITTEN = {"xyxy": [4, 2, 12, 10], "xywh": [4, 2, 8, 8], "cxcywh": [8, 6, 8, 8]}


def written(form, shares):
    return np.divide(WRITTEN[form], [40, 20] * 2 if shares else 1).tolist()


@pytest.mark.parametrize("shares", [False, True])
@pytest.mark.parametrize("form", WRITTEN)
@pytest.mark.parametrize("last", [[], ["normalize"]])
def test_boxes_go_from_any_form_to_any_other(form, shares, last):
    data = [{"image": BLANK, "objects": {"bbox": [written(form, shares)], "category": [3]}}]
    for wanted in WRITTEN:
        steps = {"decode_boxes": {"format": form, "shares": shares}}, FLIP, FLIP, *last
        [sample] = read(
            config_of("memory", *steps, {"box_format": {"format": wanted, "shares": not shares}}, data=data)
        )
        np.testing.assert_allclose(sample["boxes"], [written(wanted, not shares)], atol=1e-5)


def test_only_corners_in_pixels_can_move():
    section = {
        "data": [{"image": BLANK, "bbox": [WRITTEN["xywh"]]}],
        "spec": {"bbox": {"role": "boxes", "format": "xywh"}},
    }
    with pytest.raises(ConfigError, match="box_format: xyxy"):
        read(config_of("memory", FLIP, **section))
    assert read(config_of("memory", {"box_format": "xyxy"}, FLIP, **section))[0]["bbox"].tolist() == [[28, 2, 36, 10]]


@needs("pyarrow")
@pytest.mark.parametrize("as_rows", [False, True])
def test_a_tables_objects_follow_the_image(as_rows, tmp_path):
    import pyarrow.parquet

    objects = [
        {"bbox": [0.0, 0, 5, 5], "category": 1, "area": 25},
        {"bbox": [15.0, 5, 5, 5], "category": 2, "area": 26},
    ]
    cells = [rows if as_rows else {key: [row[key] for row in rows] for key in objects[0]} for rows in (objects, [])]
    table = pyarrow.table({"image": [{"bytes": encoded(BLANK), "path": None}] * 2, "objects": cells})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    steps = "decode_image", {"decode_boxes": {"format": "xywh", "keep": ["area"]}}, {"center_crop": 20}
    config = config_of(
        "parquet",
        *steps,
        {"batch": {"batch_size": 2, "pad": ["boxes", "labels", "area"]}},
        path=str(tmp_path / "a.parquet"),
    )
    [batch] = read(config)
    assert [batch[name][0].tolist() for name in ("boxes", "labels", "area")] == [[[5, 5, 10, 10]], [2], [26]]
    assert batch["boxes_length"].tolist() == [1, 0]
    check_reader(config, workers=())


@pytest.mark.parametrize(
    ("box", "options", "cause"),
    [([9, 9, 2, 2], {"format": "xyxy"}, "`format`"), ([0.1, 0.1, 0.5, 0.5], {"format": "xywh"}, "shares: true")],
)
def test_boxes_in_another_form_than_stated_are_named(box, options, cause):
    step = {"decode_boxes": {**options, "field": "bbox", "labels": None}}
    with pytest.raises(DataError, match=cause):
        read(config_of("memory", step, data=[{"image": BLANK, "bbox": [box]}]))


@pytest.mark.parametrize("step", ["center_crop", "random_affine"])
@pytest.mark.parametrize(("least", "kept"), [(0, [0, 1, 2]), (0.5, [1, 2]), (1, [2])])
def test_a_box_goes_if_too_little_of_it_is_left(step, least, kept):
    data = [{"image": BLANK, "boxes": [[2, 0, 12, 5], [5, 0, 15, 5], [10, 0, 30, 20]], "labels": [0, 1, 2]}]
    [sample] = read(config_of("memory", {step: {"size": 20, "min_visibility": least}}, data=data, spec=BOXES))
    assert sample["labels"] == kept and len(sample["boxes"]) == len(kept)


def test_random_affine_does_what_each_option_says():
    def moved(**options):
        data = [{"image": BLANK, "points": [[30, 10], [20, 15]]}] * 200
        steps = {"random_affine": {**options, "points": "points"}}
        return np.array([sample["points"] for sample in read(config_of("memory", steps, data=data))])

    np.testing.assert_allclose(moved(degrees=[90, 90])[0], [[20, 0], [25, 10]], atol=1e-4)
    np.testing.assert_allclose(moved(shear=[30, 30])[0], [[30, 15.7735], [22.8868, 15]], atol=1e-3)
    for options, low, high in (({"scale": 0.5}, [25, 10], [35, 10]), ({"translate": [0.25, 0.1]}, [20, 8], [40, 12])):
        points = moved(**options)[:, 0]
        np.testing.assert_allclose([points.min(axis=0), points.max(axis=0)], [low, high], atol=0.6)


def shapes(count=12):
    """Each image has a rectangle and a triangle, whose colour is their label."""
    rng, data = np.random.default_rng(0), []
    for number in range(count):
        height, width = rng.integers(50, 90, 2).tolist()
        rows, columns = np.indices((height, width)) + 0.5
        (x, y), labels = rng.integers(2, 8, 2).tolist(), np.array([2 * number + 1, 2 * number + 2])
        boxes = np.float32([[x, y, x + 16, y + 14], [x + 20, y + 18, x + 40, y + 38]])
        masks = np.array([(columns > a) & (rows > b) & (columns < c) & (rows < d) for a, b, c, d in boxes])
        masks[1] &= columns - x - 20 < rows - y - 17.5
        ids = (masks * labels[:, None, None]).sum(axis=0).astype(np.uint8)
        polygons = [boxes[0][[[0, 1], [2, 1], [2, 3], [0, 3]]], boxes[1][[[0, 1], [2, 3], [0, 3]]]]
        points = np.c_[boxes[:, :1] + 4, boxes[:, 3:] - 4, [2, 2]][:, None].astype(np.float32)
        data.append(
            {
                "image": np.dstack([ids * 8] * 3),
                "ids": ids,
                "boxes": boxes,
                "labels": labels,
                "masks": masks,
                "polygons": polygons,
                "points": points,
            }
        )
    return data


ROLES = {
    **BOXES,
    "ids": {"role": "mask"},
    "masks": {"role": "mask", "per_object": True},
    "points": {"role": "points", "per_object": True},
    "polygons": {"role": "value", "per_object": True},
}


@pytest.mark.parametrize(
    "steps",
    [
        [{"mosaic": {"size": [150, 170], "fill": 0}}],
        [{"mosaic": {"size": 160, "fill": 0, "prob": 0.5, "center": [0, 1]}}, FLIP],
        [{"copy_paste": {"share": 0.8, "max_overlap": 1}}],
        [{"mosaic": {"size": 160, "fill": 0}}, "copy_paste"],
    ],
    ids=["mosaic", "sometimes", "copy_paste", "both"],
)
def test_composed_images_keep_each_object_on_its_shape(steps):
    config = config_of("memory", *steps, data=shapes(), spec=ROLES)
    samples = read(config)
    assert len(samples) == 12 and sum(len(sample["boxes"]) for sample in samples) > 30
    for sample in samples:
        ids = np.where(sample["ids"] == 255, 0, sample["ids"])
        assert (np.abs(sample["image"][..., 0] - 8.0 * ids) > 4).mean() < 0.12
        assert np.array_equal((sample["masks"] * sample["labels"][:, None, None]).sum(axis=0), ids)
        fields = (sample[name] for name in ("boxes", "masks", "polygons", "points"))
        for box, mask, polygon, [point] in zip(*fields, strict=True):
            assert (polygon.min(axis=0) <= box[:2] + 2.5).all() and (polygon.max(axis=0) >= box[2:] - 2.5).all()
            assert not point[2] or ((polygon.min(axis=0) < point[:2]) & (point[:2] < polygon.max(axis=0))).all()
            if mask.any():
                rows, columns = np.nonzero(mask)
                slack = (box - [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) * [-1, -1, 1, 1]
                cut = 0 in box or box[2] == ids.shape[1] or box[3] == ids.shape[0]
                assert -1 <= slack.min() <= slack.max() <= (np.inf if cut else 2.5)
    check_reader(config, workers=())


@pytest.mark.parametrize(("fields", "area"), [(["masks"], 210), (["polygons"], 200), ([], 400)])
def test_an_object_is_cut_along_the_best_outline_that_it_has(fields, area):
    [one] = shapes(1)
    triangle = {name: one[name][1:] for name in ("boxes", "labels", *fields)}
    empty = {name: value[:0] for name, value in triangle.items()}
    data = [{**triangle, "image": np.full_like(one["image"], 9)}, {**empty, "image": one["image"] * 0}] * 8
    config = config_of(
        "memory", {"copy_paste": 1.0}, data=data, spec={name: ROLES[name] for name in ("boxes", *fields)}
    )
    samples = read(config)
    assert all(len(sample["boxes"]) == 1 for sample in samples[::2])  # A copy would cover the one that is there.
    pasted = {int((sample["image"][..., 0] == 9).sum()) for sample in samples[1::2] if len(sample["boxes"])}
    assert [pytest.approx(area, abs=35)] == list(pasted)


@pytest.mark.parametrize("step", [{"mosaic": 64}, {"copy_paste": {"max_overlap": 1}}])
def test_partners_are_never_held_out_and_resume_exactly(step):
    data = [{name: sample[name] for name in ("image", "boxes", "labels")} for sample in shapes()]
    config = config_of("memory", {"split": 0.5}, "shuffle", step, data=data, spec=BOXES)
    config["EvalReader"] = {**config["TrainReader"], "decorators": [{"split": 0.5}]}
    trained, held_out = ({n for s in read(config, mode) for n in s["labels"].tolist()} for mode in ("train", "eval"))
    assert trained and held_out and not trained & held_out
    check_reader(config, workers=[2])
    with pytest.raises(ConfigError, match="split cannot come after"):
        read(config_of("memory", step, {"split": 0.5}, data=data, spec=BOXES))


STEPS = [
    {"mosaic": 30}, "copy_paste", {"random_affine": 30}, "rand_augment", "trivial_augment", {"color_jitter": 0.5},
    "gaussian_blur", {"random_grayscale": 0.5}, "random_solarize", {"letterbox": 9}, {"random_erasing": 1.0},
    {"random_resized_crop": {"size": 9, "antialias": True}}, {"resize_pad": [9, 30]}, {"random_rotation": 30},
    "random_scale", {"distort_text": {"operations": ["blur", "noise"]}}, "normalize",
]  # fmt: skip


@pytest.mark.parametrize("step", STEPS, ids=str)
def test_each_frame_of_a_clip_is_treated_as_the_image_would_be(step):
    def through(frames):
        data = [{"image": frames(picture(seed=n)), "boxes": np.float32([[n, 2, n + 5, 9]])} for n in range(8)]
        return config_of("memory", step, data=data, spec=BOXES)

    clips = through(lambda image: np.stack([image] * 5))
    for clip, still in zip(read(clips), read(through(lambda image: image)), strict=True):
        assert np.array_equal(clip["image"], np.stack([still["image"]] * 5))
        assert np.array_equal(clip["boxes"], still["boxes"])
    check_reader(clips, workers=())
