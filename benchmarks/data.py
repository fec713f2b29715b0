"""Makes the benchmark data, the same each time. Pictures are cut from the photographs that scikit-image ships."""

import pickle
import shutil
import struct
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from workloads import ALPHABET, SAMPLES, TOKEN_FIELDS

from feedline.readers import TFRecordWriter


class Scenes:
    def __init__(self, rng: np.random.Generator) -> None:
        from skimage import data

        self.rng = rng
        photographs = (data.astronaut, data.chelsea, data.coffee, data.immunohistochemistry, data.rocket)
        self.photographs = [np.ascontiguousarray(load()[..., ::-1]) for load in photographs]

    def cut(self, height: int, width: int) -> Any:
        """A random window on a random photograph, as BGR."""
        photograph = self.photographs[self.rng.choice(len(self.photographs))]
        room = np.array(photograph.shape[:2])
        window = np.array([height, width]) * (room / [height, width]).min() * self.rng.uniform(0.7, 1)
        (top, left), (rows, columns) = self.rng.uniform(0, room - window).astype(int), window.astype(int)
        return cv2.resize(photograph[top:, left:][:rows, :columns], (width, height), interpolation=cv2.INTER_CUBIC)


def _write_images(folder: Path, labelled: Any, quality: int) -> None:
    with (folder / "labels.txt").open("w") as listing:
        for name, image, label in labelled:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / name), image, [cv2.IMWRITE_JPEG_QUALITY, quality])
            print(name, label, sep="\t", file=listing)


def _ocr(folder: Path, rng: np.random.Generator) -> None:
    scenes, font = Scenes(rng), cv2.FONT_HERSHEY_SIMPLEX

    def word(number: int) -> Any:
        text = "".join(ALPHABET[at] for at in rng.integers(len(ALPHABET), size=rng.integers(3, 13)))
        width, height = cv2.getTextSize(text, font, 1, 2)[0]
        paper = cv2.convertScaleAbs(scenes.cut(height + 18, width + 12), alpha=0.5, beta=120)
        return f"images/{number}.jpg", cv2.putText(paper, text, (6, height + 7), font, 1, [20] * 3, 2), text

    _write_images(folder, map(word, range(SAMPLES["ocr"])), 90)


def _photo(folder: Path, rng: np.random.Generator) -> None:
    scenes = Scenes(rng)

    def photo(number: int) -> Any:
        size = (375, 500) if number % 4 else (500, 375)
        grainy = scenes.cut(*size) + 5 * rng.standard_normal((*size, 1), np.float32)  # To reach ImageNet's file sizes.
        return f"images/{number % 10}/{number}.jpg", grainy.clip(0, 255).astype(np.uint8), number % 10

    _write_images(folder, map(photo, range(SAMPLES["photo"])), 95)


def _cifar(folder: Path, rng: np.random.Generator) -> None:
    scenes = Scenes(rng)
    for name in ("data_batch_1", "data_batch_2", "data_batch_3", "data_batch_4", "data_batch_5", "test_batch"):
        pixels = np.stack([scenes.cut(32, 32) for _ in range(10_000)])
        planar = np.moveaxis(pixels[..., ::-1], -1, 1).reshape(len(pixels), -1)
        with (folder / name).open("wb") as file:
            pickle.dump({b"data": planar, b"labels": rng.integers(10, size=len(pixels)).tolist()}, file, protocol=4)


def _tokens(folder: Path, rng: np.random.Generator) -> None:
    with TFRecordWriter(folder / "train.tfrecord") as writer:
        for length in rng.integers(16, 129, SAMPLES["tokens"]):
            rows = np.zeros((4, 128), np.int64)
            rows[0, :length], rows[1, :length] = rng.integers(1, 30_522, length), 1
            rows[2, length // 2 : length], rows[3, :length] = 1, rng.integers(9, size=length)
            writer.write(dict(zip(TOKEN_FIELDS, rows, strict=True)))
    records, start = (folder / "train.tfrecord").read_bytes(), 0
    with (folder / "train.index").open("w") as index:  # DALI needs each record's offset and size.
        while start < len(records):
            size = 16 + struct.unpack_from("<Q", records, start)[0]
            print(start, size, file=index)
            start += size


def make(workload: str, folder: Path) -> None:
    if not folder.exists():
        unfinished = folder.with_name(f"{folder.name}.unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        {"ocr": _ocr, "photo": _photo, "cifar": _cifar, "tokens": _tokens}[workload](
            unfinished, np.random.default_rng(0)
        )
        unfinished.rename(folder)
