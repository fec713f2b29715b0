"""A chain that would part a mask, a box or a label from its image says so."""

import io
import json

import cv2
import numpy as np
import pytest
from PIL import Image

from feedline.readers import ConfigError
from feedline.registry import reader_main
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
    ("steps", "warning"),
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
def test_a_field_that_misses_a_step_draws_a_warning(steps, warning, caplog):
    read(config_of("memory", *steps, data=[{"image": IMAGE, "ids": IDS, "found": [[0, 0, 2, 2]]}]))
    assert warning in caplog.text if warning else not caplog.text


def test_boxes_named_after_a_small_decode_draw_a_warning(caplog):
    data = [{"image": encoded(np.zeros((64, 64, 3), np.uint8), ".jpg"), "found": [[0, 0, 8, 8]]}]
    read(config_of("memory", {"decode_image": {"min_size": 16}}, {FLIP: {"boxes": "found"}}, data=data))
    assert "Remove its min_size" in caplog.text


@pytest.mark.parametrize("last", [[], ["normalize", {"batch": 2}]])
@pytest.mark.parametrize(
    ("step", "name", "warned"), [(FLIP, "mask", True), ({"resize": 8}, "boxes", True), ({"resize": 8}, "mask", False)]
)
def test_a_field_with_a_usual_name_that_stays_draws_a_warning(step, name, warned, last, caplog):
    read(config_of("memory", step, *last, data={"image": np.stack([IMAGE] * 2), name: np.stack([IDS] * 2)}))
    assert (f"leaves '{name}' as it is" in caplog.text) == warned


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


@pytest.mark.parametrize(("orientation", "exif", "counted"), [(3, True, True), (3, False, False), (1, True, False)])
def test_an_image_that_exif_turns_without_changing_its_size_is_counted(orientation, exif, counted, tmp_path):
    reader = reader_main(
        config_of("coco", {"decode_image": {"exif": exif}}, **coco(tmp_path, "cat", orientation)), "train"
    )
    assert len(list(reader)) == 2
    assert ("turned by EXIF" in str(reader.notes)) == counted


def test_another_number_is_not_taken_for_the_images_id(tmp_path):
    classify = {"map": {"function": lambda sample: {"image": sample["image"], "label": int(sample["labels"][0])}}}
    assert len(read(config_of("coco", classify, "decode_image", **coco(tmp_path, "cat")))) == 2


def test_joined_files_need_the_same_classes(tmp_path):
    cat, dog = ({"reader_function": "coco", **coco(tmp_path, name)} for name in ("cat", "dog"))
    assert len(read(config_of("concat", "decode_image", readers=[cat, cat]))) == 4
    with pytest.raises(ConfigError, match="the same `classes`"):
        read(config_of("concat", readers=[cat, dog]))
