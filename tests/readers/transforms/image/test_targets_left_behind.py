"""A chain that would part a mask, a box or a label from its image is refused."""

import contextlib
import io
import json

import cv2
import numpy as np
import pytest
from PIL import Image

from feedline.readers import ConfigError, DataError
from support import config_of, encoded, read

IDS = np.arange(16, dtype=np.uint8).reshape(4, 4)
IMAGE = np.dstack([IDS] * 3)
PAIR = {"image": IMAGE, "mask": cv2.imencode(".png", IDS)[1].tobytes()}
FLIP = "random_horizontal_flip"


@pytest.mark.parametrize("step", [FLIP, {"random_rotation": 20}, "trivial_augment"])
def test_a_mask_cannot_be_decoded_after_its_image_has_moved_at_random(step):
    with pytest.raises(ConfigError, match="Put decode_mask before that step"):
        read(config_of("memory", step, "decode_mask", data=[PAIR]))
    renamed = {"rename": {"columns": {"image": "photo"}}}, {"decode_mask": {"image": "photo"}}
    with pytest.raises(ConfigError, match="Put decode_mask before that step"):
        read(config_of("memory", step, *renamed, data=[PAIR]))


@pytest.mark.parametrize(
    ("steps", "refusal"),
    [
        ([FLIP, {"random_crop": {"size": 2, "masks": "ids"}}], "earlier random_horizontal_flip moves the image"),
        ([{"resize": 8}, {FLIP: {"boxes": "found"}}], "earlier resize moves the image"),
        ([{FLIP: {"masks": "ids"}}, {FLIP: {"field": "ids"}}], "by draws of its own"),
        ([{FLIP: {"masks": "ids", "boxes": "found"}}, {"resize": {"size": 8, "masks": "ids"}}], None),
        (
            [
                {"resize": 8},
                {"resize": {"size": 8, "field": "ids", "interpolation": "nearest"}},
                {FLIP: {"masks": "ids"}},
            ],
            None,
        ),
    ],
)
def test_a_field_that_would_miss_a_step_is_refused(steps, refusal):
    config = config_of("memory", *steps, data=[{"image": IMAGE, "ids": IDS, "found": [[0, 0, 2, 2]]}])
    with pytest.raises(ConfigError, match=refusal) if refusal else contextlib.nullcontext():
        assert read(config)


def test_boxes_named_after_a_small_decode_are_refused():
    data = [{"image": encoded(np.zeros((64, 64, 3), np.uint8), ".jpg"), "found": [[0, 0, 8, 8]]}]
    with pytest.raises(ConfigError, match="Remove its min_size"):
        read(config_of("memory", {"decode_image": {"min_size": 16}}, {FLIP: {"boxes": "found"}}, data=data))


@pytest.mark.parametrize("last", [[], ["normalize", {"batch": 2}]])
@pytest.mark.parametrize(
    ("step", "field", "refused"),
    [
        (FLIP, {"mask": IDS}, True),
        (FLIP, {"masks": [IDS, IDS]}, True),
        (FLIP, {"mask": np.ones(7)}, False),
        (FLIP, {"gt_bboxes": np.float32([[0, 0, 0.5, 0.5]])}, True),
        (FLIP, {"objects": {"bbox": [[0, 0, 2, 2]]}}, True),
        (FLIP, {"objects": [{"bbox": [0, 0, 2, 2]}]}, True),
        (FLIP, {"objects": ["cat"]}, False),
        ("rand_augment", {"keypoints": [[1, 2]]}, True),
        ({"resize": 8}, {"bbox": [0, 0, 2, 2]}, True),
        ({"resize": 8}, {"boxes": np.float32([[0, 0, 0.5, 0.5]])}, False),
        ({"resize": 8}, {"mask": IDS}, False),
    ],
)
def test_a_field_with_a_usual_name_is_not_left_behind_unasked(step, field, refused, last):
    [name], data = field, [{"image": IMAGE, **field}] * 8
    last = [{"batch": {"batch_size": 2, "lists": [name]}} if step != "normalize" else step for step in last]
    with pytest.raises(ConfigError, match=f"leave '{name}' behind") if refused else contextlib.nullcontext():
        read(config_of("memory", step, *last, data=data))
    assert read(config_of("memory", step, *last, data=data, spec={name: {"role": "value"}}))


def test_distort_text_cannot_take_boxes_along():
    data, spec = [{"image": IMAGE, "found": [[0, 0, 2, 2]]}], {"found": {"role": "boxes"}}
    with pytest.raises(ConfigError, match="leave 'found' behind"):
        read(config_of("memory", "distort_text", data=data, spec=spec))
    assert read(config_of("memory", {"distort_text": {"operations": ["noise"]}}, data=data, spec=spec))


def png(pixels):
    return cv2.imencode(".png", pixels)[1].tobytes()


def test_masks_of_black_and_white_must_say_what_white_is():
    shape = (IDS > 7).astype(np.uint8)
    data = [{"image": IMAGE, "mask": png(mask)} for mask in (shape * 0, shape * 255)]
    with pytest.raises(ConfigError, match="only 0 and 255"):
        read(config_of("memory", "decode_mask", data=data))
    two = {"decode_mask": {"colors": [[0] * 3, [255] * 3], "classes": 2}}
    assert np.array_equal(read(config_of("memory", two, data=data))[1]["mask"], shape)
    assert read(config_of("memory", "decode_mask", data=[*data, {"image": IMAGE, "mask": png(shape)}]))
    arrays = [{"image": IMAGE, "ids": shape * 255}]
    assert read(config_of("memory", {"random_crop": {"size": 2, "masks": "ids"}}, data=arrays))
    with pytest.raises(ConfigError, match="mask_fill: 0"):
        read(config_of("memory", {"center_crop": {"size": 8, "masks": "ids"}}, data=arrays))
    [padded] = read(config_of("memory", {"center_crop": {"size": 8, "masks": "ids", "mask_fill": 0}}, data=arrays))
    assert (padded["ids"] > 0).sum() == shape.sum()


def test_a_mask_in_the_alpha_channel_is_named():
    with pytest.raises(DataError, match="alpha"):
        read(config_of("memory", "decode_mask", data=[{"mask": png(np.dstack([IDS * 0] * 3 + [IDS]))}]))


@pytest.mark.parametrize(
    ("later", "labels", "refused_for"),
    [
        ([], {}, ()),
        ([], {"polygons": [np.float32([[0, 0], [2, 0], [2, 2]])]}, (3, 6)),
        (["decode_polygons"], {"label": '[{"points": [[0, 0], [2, 0], [2, 2]]}]'}, (3, 6)),
        ([{FLIP: {"boxes": "found"}}, "normalize"], {"found": [[0, 0, 2, 2]]}, (3, 6)),
        (["decode_mask"], {"mask": png(np.ones((16, 8), np.uint8))}, (3,)),
    ],
)
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_turned_photo_with_labels_needs_exif_unless_a_size_tells(later, labels, refused_for, orientation):
    file, exif = io.BytesIO(), Image.Exif()
    exif[274] = orientation
    Image.new("RGB", (16, 8) if orientation == 6 else (8, 16)).save(file, "JPEG", exif=exif)
    data = [{"image": file.getvalue(), **labels}]
    with pytest.raises(ConfigError, match="exif: true") if orientation in refused_for else contextlib.nullcontext():
        read(config_of("memory", "decode_image", *later, data=data))
    assert read(config_of("memory", {"decode_image": {"exif": True}}, *later, data=data))


def coco(folder, name, orientation=1):
    """Two images of different sizes, whose ids are 0 and 1, each with a box."""
    images, exif = [], Image.Exif()
    exif[274] = orientation
    for number in range(2):
        file = io.BytesIO()
        Image.new("RGB", (16 + number, 8)).save(file, "JPEG", exif=exif)
        (folder / f"{number}.jpg").write_bytes(file.getvalue())
        images.append({"id": number, "file_name": f"{number}.jpg", "height": 8, "width": 16 + number})
    annotations = [{"image_id": number, "category_id": 1, "bbox": [0, 0, 4, 4]} for number in range(2)]
    path = folder / f"{name}.json"
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": [{"id": 1, "name": name}]}))
    return {"path": str(path), "root": str(folder)}


def test_an_image_that_exif_turns_without_changing_its_size_is_never_skipped(tmp_path):
    section = {**coco(tmp_path, "cat", 3), "on_error": "skip"}
    with pytest.raises(ConfigError, match="EXIF"):
        read(config_of("coco", "decode_image", **section))
    assert len(read(config_of("coco", {"decode_image": {"exif": False}}, **section))) == 2


def test_another_number_is_not_taken_for_the_images_id(tmp_path):
    classify = {"map": {"function": lambda sample: {"image": sample["image"], "label": int(sample["labels"][0])}}}
    assert len(read(config_of("coco", classify, "decode_image", **coco(tmp_path, "cat")))) == 2


def test_joined_files_need_the_same_classes(tmp_path):
    cat, dog = ({"reader_function": "coco", **coco(tmp_path, name)} for name in ("cat", "dog"))
    assert len(read(config_of("concat", "decode_image", readers=[cat, cat]))) == 4
    with pytest.raises(ConfigError, match="the same `classes`"):
        read(config_of("concat", readers=[cat, dog]))
