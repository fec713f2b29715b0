"""COCO files as other tools write them."""

import json

import numpy as np
import pytest

from feedline.readers import Coco, ConfigError, DataError, DecodeImage, RandomHorizontalFlip
from support import encoded, needs, picture

CAT = {"id": 1, "name": "cat"}


@pytest.fixture
def coco(tmp_path):
    (tmp_path / "a.png").write_bytes(encoded(picture(20, 40)))

    def reader(*objects, categories=(CAT,), image=(), by_id=False, **options):
        images = [{"id": 1, "file_name": "a.png", "height": 20, "width": 40, **dict(image)}]
        rows = [{"image_id": images[0]["id"], "category_id": 1, **one} for one in objects]
        document = {"images": images, "annotations": dict(enumerate(rows)) if by_id else rows, "categories": categories}
        (tmp_path / "a.json").write_text(json.dumps(document))
        return Coco(tmp_path / "a.json", tmp_path, **options)

    return reader


@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize(
    "given",
    [
        {"segmentation": [[4, 2, 9, 2, 9, 5], [4, 5, 5, 8, 6, 6]]},
        {"bbox": [], "segmentation": [4, 2, 9, 2, 9, 8]},
        {"keypoints": [4, 2, 2, 0, 0, 0, 9, 8, 1]},
        {"bbox": [3.5, 2.5, 6, 5], "attributes": {"rotation": 270}},
        pytest.param(
            {"segmentation": {"size": [20, 40], "counts": [82, *[6, 14] * 4, 6, 632]}}, marks=needs("pycocotools")
        ),
    ],
)
def test_an_object_gets_the_upright_box_around_it(coco, given, by_id):
    [sample] = coco(given, given, by_id=by_id)
    np.testing.assert_allclose(sample["boxes"], [[4, 2, 9, 8]] * 2, atol=1e-4)


def test_boxes_in_shares_are_refused(coco):
    with pytest.raises(DataError, match="normalised"):
        coco({"bbox": [0.5, 0.5, 0.7, 0.2]})
    assert len(coco({"bbox": [0.5, 0.5, 0.7, 0.2]}, {"bbox": [3, 3, 4, 4]})) == 1


@pytest.mark.parametrize("names", [["L_Eye", "R_Eye"], ["ear.l", "ear.r"], ["LShoulder", "RShoulder"], ["Lip", "Rib"]])
def test_keypoints_with_initials_change_sides(coco, names):
    one = {"bbox": [0, 0, 9, 9], "keypoints": [1, 1, 2, 5, 5, 2]}
    reader = coco(one, categories=[{**CAT, "keypoints": names}], keypoints=True)
    [sample] = RandomHorizontalFlip(DecodeImage(reader), prob=1)
    assert sample["keypoints"][0, :, 0].tolist() == ([39, 35] if "Lip" in names else [35, 39])


@pytest.mark.parametrize(
    ("categories", "classes", "label"),
    [
        ([CAT], ["dog", "1", "cat"], 2),
        ([{"id": 0, "name": "cat"}, CAT], ["cat", "cat"], 1),
        ([{"id": 1}], ["0", "1"], 1),
        ([{"id": 1, "name": "7"}], ["1", "7"], 1),
    ],
)
def test_another_sets_class_names_fix_the_labels(coco, categories, classes, label):
    reader = coco({"bbox": [0, 0, 9, 9]}, categories=categories, classes=classes)
    assert (reader.classes, next(iter(reader))["labels"].tolist()) == (classes, [label])
    with pytest.raises(ConfigError, match="`classes` lacks"):
        coco({"bbox": [0, 0, 9, 9]}, categories=categories, classes=["emu"])


@needs("pycocotools")
def test_small_files_cannot_ask_for_gigabytes(coco):
    zigzag = {"bbox": [0, 0, 9, 9], "segmentation": [[x for n in range(4000) for x in (390 * (-1) ** n, n % 20)]]}
    with pytest.raises(DataError, match="edges are over"):
        list(coco(zigzag, masks=True))
    with pytest.raises(DataError, match="pixels together"):
        list(coco(*[{"bbox": [0, 0, 9, 9]}] * 40, image={"height": 15_000, "width": 15_000}, masks=True))
    [sample] = DecodeImage(coco(image={"id": "u" * 5000}))
    assert sample["image_id"] == "u" * 5000
