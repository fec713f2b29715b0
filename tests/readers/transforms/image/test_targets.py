"""Masks, boxes and points stay on their shapes."""

import cv2
import numpy as np
import pytest

from feedline.readers import ConfigError, DataError
from feedline.readers.transforms.image.geometry import GeometricTransform
from feedline.registry import check_reader, reader_main
from feedline.registry.names import BUILT_IN
from support import config_of, encoded, read

NAMED = {"masks": ["mask", "instances"], "boxes": ["boxes"], "points": ["points"]}
NAMED["per_object"] = ["names", "instances", "points", "polygons"]
TURNING = ("random_rotation", "rand_augment", "random_affine")


def scene(rng):
    """Up to three rectangles, each alone in a channel of the image and in a third of its width."""
    height, width = rng.integers(60, 100), rng.integers(90, 130)
    labels = rng.permutation(3)[: rng.integers(4)]
    image, boxes = np.zeros((height, width, 3), np.uint8), np.zeros((len(labels), 4), np.float32)
    for row, label in enumerate(labels):
        x, y = label * width // 3 + rng.integers(8), rng.integers(height - 30)
        right, bottom = x + rng.integers(14, 22), y + rng.integers(14, 30)
        image[y:bottom, x:right, label], boxes[row] = 255, (x, y, right, bottom)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return {
        "image": image,
        "mask": ((image > 0) * [1, 2, 3]).sum(axis=2).astype(rng.choice(["u1", "u2", "i8"])),
        "instances": np.moveaxis(image[..., labels] > 0, 2, 0),
        "boxes": boxes,
        "labels": labels,
        "names": [f"shape {label}" for label in labels],
        "points": np.c_[centres, np.full(len(labels), 2)][:, None].astype(np.float32),
        "polygons": [box[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2) for box in boxes],
    }


def some_steps(rng):
    def size():
        return rng.integers(50, 110, 2).tolist()

    return {
        "resize": {"size": size()},
        "resize_pad": {"size": size()},
        "letterbox": {"size": size(), "fill": 0, "center": bool(rng.integers(2))},
        "center_crop": {"size": size()},
        "random_crop": {"size": size(), "padding": 6, "pad_if_needed": True},
        "random_resized_crop": {"size": size(), "scale": [0.4, 1]},
        "random_horizontal_flip": {},
        "random_vertical_flip": {},
        "random_rotation": {"degrees": 180, "expand": bool(rng.integers(2))},
        "rand_augment": {"operations": ["shear_x", "shear_y", "translate_x", "rotate"], "magnitude": 0.3},
        "random_affine": {"degrees": 30, "translate": 0.2, "scale": 0.3, "shear": 10, "size": size(), "fill": 0},
        "random_scale": {"scale": [0.7, 1.4]},
        "resize_for_detection": {"multiple": 8},
        "random_text_crop": {"size": size(), "min_side": 0.5},
    }


def test_the_random_chains_draw_on_every_geometric_step():
    steps = {name: step for name, step in BUILT_IN.items() if step.__module__.startswith("feedline.readers.transforms")}
    geometric = {name for name, step in steps.items() if issubclass(step, GeometricTransform)}
    tested_apart = {"five_crop", "ten_crop", "trivial_augment"}
    assert geometric - tested_apart <= set(some_steps(np.random.default_rng(0)))


def core(region):
    """Without the pixels near its edge, where rounding may go either way."""
    return cv2.erode(region.astype(np.uint8), np.ones((5, 5))).astype(bool)


def assert_on_shapes(sample, tight):
    image, mask, labels = sample["image"], sample["mask"], sample["labels"].tolist()
    assert set(np.unique(mask)) <= {0, 1, 2, 3, 65535 if mask.dtype == np.uint16 else 255}
    assert sample["names"] == [f"shape {label}" for label in labels]
    assert len(sample["boxes"]) == len(sample["instances"]) == len(sample["points"]) == len(labels)
    for label in range(3):
        shape = image[..., label] > 135  # Above rand_augment's fill.
        assert not core(shape != (mask == label + 1)).any()
        if label not in labels:
            assert not core(shape).any()
            continue
        row = labels.index(label)
        assert (sample["instances"][row] == (mask == label + 1)).all()
        box, (x, y, visible) = sample["boxes"][row], sample["points"][row, 0]
        assert 0 <= box[0] < box[2] <= image.shape[1]
        assert 0 <= box[1] < box[3] <= image.shape[0]
        if visible:
            assert shape[max(int(y) - 1, 0) : int(y) + 2, max(int(x) - 1, 0) : int(x) + 2].any()
        rows, columns = np.nonzero(shape)
        if len(rows):
            slack = (box - [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) * [-1, -1, 1, 1]
            assert -2 <= slack.min() <= slack.max() <= (2 if tight else np.inf)
        elif tight:
            assert (box[2:] - box[:2]).min() < 2


@pytest.mark.parametrize("seed", range(60))
def test_shapes_keep_their_masks_boxes_and_points_through_random_chains(seed):
    rng = np.random.default_rng(seed)
    options = some_steps(rng)
    names = rng.choice(list(options), rng.integers(1, 5)).tolist()
    options[names[0]] = {**options[names[0]], **NAMED, "per_object": ["labels", "names", "points", "instances"]}
    steps = [{name: options[name]} for name in names]
    samples = read(config_of("memory", *steps, data=[scene(rng) for _ in range(8)], seed=seed))
    assert len(samples) == 8
    for sample in samples:
        assert_on_shapes(sample, tight=not set(names) & set(TURNING))


def scenes(count=8):
    rng = np.random.default_rng(5)
    made = [scene(rng) for _ in range(count)]
    return [{**sample, "mask": sample["mask"].astype(np.uint8)} for sample in made]


@pytest.mark.parametrize(("step", "crops"), [("five_crop", 5), ("ten_crop", 10)])
def test_each_of_several_crops_gets_its_own_targets(step, crops):
    config = config_of("memory", {step: {"size": 48, **NAMED}}, "random_vertical_flip", data=scenes())
    for sample in read(config):
        assert sample["mask"].shape == (crops, 48, 48)
        assert sample["boxes"].shape == (len(sample["labels"]), crops, 4)
        for crop in range(crops):
            boxes = sample["boxes"][:, crop]
            inside = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(axis=1))
            one = {name: sample[name][inside, crop] for name in ("boxes", "points", "instances")}
            one |= {"labels": sample["labels"][inside], "names": [sample["names"][row] for row in inside]}
            assert_on_shapes({**one, "image": sample["image"][crop], "mask": sample["mask"][crop]}, tight=True)
    check_reader(config, workers=())


def test_values_for_each_box_go_with_it_and_the_spec_holds():
    data = [{**sample, "size": np.array([7, 9])} for sample in scenes()]
    config = config_of(
        "memory", {"random_crop": {"size": 40, **NAMED}}, {"letterbox": {"size": 64, "fill": 0}}, data=data
    )
    samples = read(config)
    assert sum(len(sample["boxes"]) for sample in samples) < sum(len(sample["boxes"]) for sample in data)
    for sample in samples:
        assert_on_shapes(sample, tight=True)
        assert sample["size"].tolist() == [7, 9]
    check_reader(config, workers=[1])


def test_fields_that_are_declared_as_values_stay_as_they_are():
    data, spec = scenes(2), {"boxes": {"role": "value"}}
    for sample, before in zip(read(config_of("memory", {"center_crop": 20}, data=data, spec=spec)), data, strict=True):
        assert all(np.array_equal(sample[name], before[name]) for name in ("mask", "boxes", "labels", "points"))


IDS = np.array([[1, 2, 0], [3, 0, 0]], np.uint8)
PAIR = {"image": np.dstack([IDS] * 3), "mask": cv2.imencode(".png", IDS)[1].tobytes()}
SEG = {"seg": {"role": "mask"}}
FLIP = {"random_horizontal_flip": {"prob": 1}}


@pytest.mark.parametrize(
    ("between", "image", "mask"),
    [
        ({"map": {"function": lambda sample: dict(sample)}}, "image", "mask"),
        (
            {"map": {"function": lambda s: {"image": s["image"], "seg": s["mask"].astype(int)}, "spec": SEG}},
            "image",
            "seg",
        ),
        ({"map": {"function": np.copy, "input_columns": "mask", "output_columns": "seg", "spec": SEG}}, "image", "seg"),
        ({"rename": {"columns": {"mask": "seg", "image": "pixels"}}}, "pixels", "seg"),
        ({"rename": {"columns": {"mask": "image", "image": "mask"}}}, "mask", "image"),
        ({"cast": {"dtype": "int64", "columns": "mask"}}, "image", "mask"),
        ("cache", "image", "mask"),
    ],
)
def test_a_decoded_mask_follows_by_itself(between, image, mask):
    flip = {"random_horizontal_flip": {"prob": 1, "field": image}}
    [sample] = read(config_of("memory", "decode_mask", between, flip, data=[PAIR]))
    assert sample[mask].tolist() == sample[image][..., 0].tolist() == IDS[:, ::-1].tolist()


def test_a_step_on_another_image_leaves_the_mask_alone():
    other = {"random_horizontal_flip": {"prob": 1, "field": "depth"}}
    [sample] = read(config_of("memory", "decode_mask", other, data=[{**PAIR, "depth": IDS}]))
    assert sample["mask"].tolist() == IDS.tolist()


def test_stacked_images_do_not_leave_their_masks_behind():
    data = {"image": np.stack([PAIR["image"]] * 4), "mask": np.stack([IDS] * 4)}
    steps = {"random_horizontal_flip": {"masks": "mask"}}, {"random_crop": {"size": 2}}, "normalize", {"batch": 4}
    [batch] = read(config_of("memory", *steps, data=data))
    np.testing.assert_array_equal(np.rint((batch["image"][:, 0] + 1) * 127.5), batch["mask"])


@pytest.mark.parametrize(
    ("decoding", "step", "fill"),
    [({}, {}, 255), ({"fill": 0}, {}, 0), ({"fill": 0}, {"mask_fill": 9}, 9)],
)
@pytest.mark.parametrize("name", ["letterbox", "resize_pad", "center_crop"])
def test_a_mask_has_its_own_fill_and_no_colour_step_touches_it(name, decoding, step, fill):
    steps = {"decode_mask": decoding}, {name: {"size": [2, 9], **step}}, {"color_jitter": {"brightness": [2, 2]}}
    [sample] = read(config_of("memory", *steps, data=[PAIR]))
    assert sorted(sample["mask"].ravel()) == sorted([*IDS.ravel(), *[fill] * 12])


def test_a_mask_may_have_channels():
    data = [{"image": PAIR["image"], "mask": np.eye(6, dtype=np.float32)[IDS]}]
    config = config_of("memory", {"resize": {"size": [4, 6], "masks": "mask"}}, data=data)
    assert read(config)[0]["mask"].argmax(axis=2).tolist() == IDS.repeat(2, 0).repeat(2, 1).tolist()
    check_reader(config, workers=())


def test_letterbox_says_how_to_map_back():
    data = [{"image": np.zeros((30, 50, 3), np.uint8), "boxes": [[10, 5, 20, 25]]}]
    [sample] = read(config_of("memory", {"letterbox": {"size": 100, "boxes": "boxes"}}, data=data))
    assert sample["boxes"].tolist() == [[20, 30, 40, 70]]
    back = (sample["boxes"].reshape(2, 2) - sample["letterbox_offset"]) / sample["letterbox_scale"]
    assert back.ravel().tolist() == [10, 5, 20, 25]
    assert sample["image"][:, 0, 0].tolist() == [114] * 20 + [0] * 60 + [114] * 20
    del data[0]["boxes"]
    [sample] = read(config_of("memory", {"letterbox": {"size": 100, "enlarge": False, "center": False}}, data=data))
    assert (sample["image"][..., 0] == 0).sum() == (sample["image"][:30, :50, 0] == 0).sum() == 1500


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"mask": np.zeros((4, 4), int)}, r"shape \(4, 4\), but its image is 2 x 3"),
        ({"boxes": [[2, 1, 1, 1]]}, "not x, y, width, height"),
        ({"boxes": [[0, 0, 1]]}, "rows of finite x0"),
        ({"boxes": [[0, 0, 1, np.nan]]}, "rows of finite x0"),
        ({"labels": [1, 2]}, "1 boxes, but 'labels'"),
    ],
)
def test_targets_that_do_not_fit_are_bad_samples(fields, message):
    sample = {"image": PAIR["image"], "mask": IDS, "boxes": [[0, 0, 1, 1]], "labels": [1], **fields}
    with pytest.raises(DataError, match=message):
        read(config_of("memory", {"resize": {"size": 4, "masks": "mask", "boxes": "boxes"}}, data=[sample]))


def test_a_box_outside_its_image_is_counted():
    data = [{"image": PAIR["image"], "boxes": [[1, 0, 9, 2]]}]
    reader = reader_main(config_of("memory", {"resize": {"size": [2, 3], "boxes": "boxes"}}, data=data), "train")
    assert [sample["boxes"].tolist() for sample in reader] == [[[1, 0, 3, 2]]]
    assert reader.notes == {"box outside its image, clipped": 1}


def test_boxes_cannot_move_after_batch():
    with pytest.raises(ConfigError, match="before batch"):
        read(config_of("memory", {"resize": {"size": [9, 9], **NAMED}}, {"batch": 1}, FLIP, data=scenes(2)))


@pytest.mark.parametrize(("field", "interpolation"), [("mask", "bilinear"), ("seg", "area")])
def test_what_looks_like_a_mask_is_not_smoothed(field, interpolation):
    step, data = {"resize": {"size": 9, "field": field, "interpolation": interpolation}}, [{field: IDS}]
    with pytest.raises(ConfigError, match="interpolation: nearest"):
        read(config_of("memory", step, data=data))
    assert read(config_of("memory", step, data=data, spec={field: {"role": "image"}}))


@pytest.mark.parametrize("step", ["resize", "letterbox", "resize_pad"])
def test_a_known_mask_in_a_step_of_its_own_gets_no_new_ids(step):
    steps = "decode_mask", {step: {"size": [17, 40], "field": "mask"}}
    [sample] = read(config_of("memory", *steps, data=[{"mask": encoded(np.dstack([IDS * 20] * 3))}]))
    assert set(np.unique(sample["mask"])) - {255} == {0, 20, 40, 60}


@pytest.mark.parametrize("order", [1, -1])
def test_a_mask_shrinks_with_a_jpeg_that_is_decoded_small(order):
    ids = np.zeros((65, 97), np.uint8)
    ids[16:48, 32:64] = 1
    data = [{"image": encoded(np.dstack([ids * 255] * 3), ".jpg"), "mask": cv2.imencode(".png", ids)[1].tobytes()}]
    [sample] = read(config_of("memory", *[{"decode_image": {"min_size": 16}}, "decode_mask"][::order], data=data))
    assert sample["mask"].shape == (17, 25)
    np.testing.assert_array_equal(sample["mask"], sample["image"][..., 0] > 127)
