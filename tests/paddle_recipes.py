"""Small data and configs in the layout of PaddleOCR 3.x, and a stand-in for Paddle."""

import json
import string
import sys
import types

import cv2
import numpy as np
import pytest

from feedline.registry.paddleocr import build_dataloader

DECODE = {"DecodeImage": {"img_mode": "BGR", "channel_first": False}}


class Tensor:
    def __init__(self, array, place):
        self.array, self.place = np.array(array), place

    def numpy(self):
        return self.array


@pytest.fixture
def paddle(monkeypatch):
    """All that the loader uses of Paddle. The oracle tests run with the real one."""
    monkeypatch.setitem(sys.modules, "paddle", types.SimpleNamespace(to_tensor=Tensor))


def plain(entry):
    return [plain(item) for item in entry] if isinstance(entry, list) else getattr(entry, "numpy", lambda: entry)()


def epoch(loader):
    return [plain(batch) for batch in loader]


def loader_of(config, mode="Train", seed=None):
    return build_dataloader(config, mode, "cpu", None, seed)


def line_image(text, height=32, width=None):
    image = np.full((height, width or 18 * len(text) + 8, 3), (225, 200, 170), np.uint8)
    cv2.putText(image, text, (4, height * 3 // 4), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (30, 20, 90), 2, cv2.LINE_AA)
    return image


def write_lines(folder, labels, name="lines.txt"):
    stem = name.partition(".")[0]
    for number, label in enumerate(labels):
        cv2.imwrite(str(folder / f"{stem}{number}.png"), line_image(label))
    (folder / name).write_text("".join(f"{stem}{n}.png\t{label}\n" for n, label in enumerate(labels)), encoding="utf-8")
    (folder / "dict.txt").write_text("\n".join(string.digits + string.ascii_letters) + "\n")
    return name


def box(left, top, width, height):
    return [[left, top], [left + width, top], [left + width, top + height], [left, top + height]]


BOXES = [box(20, 20, 70, 24), box(130, 30, 60, 20), box(230, 70, 64, 26), box(30, 120, 50, 22), box(140, 180, 70, 30)]


def page_image(polygons, size=(240, 320)):
    """Dark paper with white polygons."""
    image = np.full((*size, 3), 40, np.uint8)
    for points in polygons:
        cv2.fillPoly(image, [np.nan_to_num(points).astype(np.int32)], (255, 255, 255))
    return image


def page_label(polygons, ignored=()):
    texts = ["###" if at in ignored else f"t{at}" for at in range(len(polygons))]
    return json.dumps([{"transcription": text, "points": p} for text, p in zip(texts, polygons, strict=True)])


def write_pages(folder, count=4, polygons=BOXES, ignored=(3,), name="pages.txt"):
    cv2.imwrite(str(folder / "page.png"), page_image(polygons))
    (folder / name).write_text(f"page.png\t{page_label(polygons, ignored)}\n" * count)
    return name


def section(files, operators, keys, batch=2, shuffle=False, drop_last=False, sampler=None, **dataset):
    transforms = [{op: None} if isinstance(op, str) else op for op in (DECODE, *operators)]
    return {
        "dataset": {
            "name": "MultiScaleDataSet" if sampler else "SimpleDataSet",
            "data_dir": ".",
            "label_file_list": [files] if isinstance(files, str) else files,
            "transforms": [*transforms, {"KeepKeys": {"keep_keys": keys.split()}}],
            **dataset,
        },
        "loader": {"shuffle": shuffle, "drop_last": drop_last, "batch_size_per_card": batch, "num_workers": 0},
        **({"sampler": {"name": "MultiScaleSampler", **sampler}} if sampler else {}),
    }


def config_with(train=None, evaluation=None, **settings):
    settings = {"character_dict_path": "dict.txt", "max_text_length": 25, "use_space_char": True, **settings}
    return {"Global": settings, "Train": train, "Eval": evaluation}
