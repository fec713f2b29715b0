"""Data for vision.py, the same each time: shapes on photographs, in the layouts and sizes of VOC, COCO and ImageNet."""

import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from data import Scenes
from PIL import Image

CORNERS = {"triangle": 3, "square": 4, "pentagon": 5, "disc": 24}


def _scene(scenes: Scenes, height: int, width: int, count: int) -> tuple[Any, list[tuple[int, Any]]]:
    """A BGR image, and each shape's class and outline."""
    rng, image, shapes = scenes.rng, scenes.cut(height, width), []
    for label in rng.integers(len(CORNERS), size=count).tolist():
        corners, radius = list(CORNERS.values())[label], rng.uniform(0.08, 0.2) * height
        angles = rng.uniform(0, 7) + np.arange(corners) * 2 * np.pi / corners
        centre = rng.uniform(radius, np.array([width, height]) - radius)
        outline = (centre + radius * np.c_[np.cos(angles), np.sin(angles)]).astype(np.int32)
        cv2.fillPoly(image, [outline], [int(rng.integers(170, 256))] * 3)
        shapes.append((label, outline))
    grainy = image + 5 * rng.standard_normal((height, width, 1), np.float32)  # To reach the real files' sizes.
    return grainy.clip(0, 255).astype(np.uint8), shapes


def _save(path: Path, image: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), image, [cv2.IMWRITE_JPEG_QUALITY, 95])


def segmentation_voc(folder: Path, count: int) -> None:
    scenes = Scenes(np.random.default_rng(0))
    (folder / "masks").mkdir(parents=True)
    for number in range(count):
        image, shapes = _scene(scenes, *((375, 500) if number % 4 else (500, 375)), 3)
        ids = np.zeros(image.shape[:2], np.uint8)
        for label, outline in shapes:
            cv2.polylines(cv2.fillPoly(ids, [outline], label + 1), [outline], True, 255, 3)
        mask = Image.fromarray(ids)
        mask.putpalette(bytes(range(256)) * 3)
        mask.save(folder / f"masks/{number}.png")
        _save(folder / f"images/{number}.jpg", image)
    (folder / "train.txt").write_text("".join(f"images/{number}.jpg masks/{number}.png\n" for number in range(count)))


def detection_coco(folder: Path, count: int) -> None:
    scenes = Scenes(np.random.default_rng(0))
    images: list[Any] = []
    annotations: list[Any] = []
    for number in range(count):
        height, width = ((480, 640), (427, 640), (640, 480), (375, 500))[number % 4]
        image, shapes = _scene(scenes, height, width, 1 + number % 13)
        _save(folder / f"train2017/{number}.jpg", image)
        images.append({"id": number, "file_name": f"{number}.jpg", "height": height, "width": width})
        for label, outline in shapes:
            shape = {"bbox": cv2.boundingRect(outline), "segmentation": [outline.ravel().tolist()], "iscrowd": 0}
            annotations.append({"id": len(annotations), "image_id": number, "category_id": label + 1, **shape})
    categories = [{"id": label + 1, "name": name} for label, name in enumerate(CORNERS)]
    (folder / "annotations").mkdir()
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations/instances_train2017.json").write_text(json.dumps(document))


def imagenet_recipe(folder: Path, count: int) -> None:
    scenes = Scenes(np.random.default_rng(0))
    for number in range(count):
        image, [(label, _)] = _scene(scenes, *((375, 500) if number % 4 else (500, 375)), 1)
        _save(folder / f"train/{list(CORNERS)[label]}/{number}.jpg", image)
