"""The four workloads, and the plain Python that a user would write for one sample of each."""

import math
import pickle
import random
import string
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

SAMPLES = {"ocr": 20_480, "photo": 2_048, "cifar": 50_000, "tokens": 51_200}
BATCH_SIZE = {"ocr": 256, "photo": 64, "cifar": 128, "tokens": 256}
WORKERS = 2
ALPHABET = string.digits + string.ascii_lowercase
TOKEN_FIELDS = ("input_ids", "input_mask", "segment_ids", "label_ids")
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)

Item = tuple[Any, Any]
_IDS = {character: number for number, character in enumerate(ALPHABET)}
_GAIN, _OFFSET = (1 / (255 * STD)).reshape(3, 1, 1), (-MEAN / STD).reshape(3, 1, 1)


def items(workload: str, folder: Path) -> list[Item]:
    """(image path, label) pairs, or for cifar (pixels, label)."""
    if workload == "cifar":
        return list(zip(*cifar_arrays(folder), strict=True))
    entries = (line.partition("\t") for line in (folder / "labels.txt").read_text().splitlines())
    return [(f"{folder}/{name}", label) for name, _, label in entries]


def cifar_arrays(folder: Path) -> tuple[Any, Any]:
    planes, labels = [], []
    for file in sorted(folder.glob("data_batch_?")):
        with file.open("rb") as stream:
            content = pickle.load(stream)  # Written by data.py.
        planes.append(content[b"data"].reshape(-1, 3, 32, 32))
        labels.extend(content[b"labels"])
    return np.moveaxis(np.concatenate(planes), 1, -1).copy(), np.array(labels)


def label_ids(word: str) -> Any:
    return np.array([_IDS[character] for character in word] + [0] * (25 - len(word)), np.int64)


def preparer(workload: str) -> Callable[[Item], Item]:
    """The function from one item to (model input, target)."""
    import cv2

    cv2.setNumThreads(0)

    def mirrored_and_scaled(image: Any) -> Any:
        planes = (cv2.flip(image, 1) if random.getrandbits(1) else image).transpose(2, 0, 1).astype("f4", order="C")
        planes *= _GAIN
        planes += _OFFSET
        return planes

    def ocr(item: Item) -> Item:
        word = cv2.imread(item[0])
        scaled = cv2.resize(word, (min(math.ceil(word.shape[1] / word.shape[0] * 32), 320), 32))
        canvas = np.zeros((3, 32, 320), np.float32)
        canvas[..., : scaled.shape[1]] = scaled.transpose(2, 0, 1) * np.float32(2 / 255) - 1
        return canvas, label_ids(item[1])

    def photo(item: Item) -> Item:
        image = cv2.imread(item[0], cv2.IMREAD_COLOR_RGB)
        return mirrored_and_scaled(cv2.resize(_random_part(image), (224, 224))), int(item[1])

    def cifar(item: Item) -> Item:
        framed = cv2.copyMakeBorder(item[0], 4, 4, 4, 4, cv2.BORDER_CONSTANT)
        top, left = divmod(random.randrange(81), 9)
        return mirrored_and_scaled(framed[top : top + 32, left : left + 32]), int(item[1])

    return {"ocr": ocr, "photo": photo, "cifar": cifar}[workload]


def _random_part(image: Any) -> Any:
    full_height, full_width = image.shape[:2]
    for _ in range(10):
        side = math.sqrt(random.uniform(0.08, 1) * full_height * full_width)
        stretch = (4 / 3) ** random.uniform(-0.5, 0.5)
        height, width = round(side / stretch), round(side * stretch)
        if height <= full_height and width <= full_width:
            top, left = random.randrange(full_height - height + 1), random.randrange(full_width - width + 1)
            return image[top : top + height, left : left + width]
    return image
