"""PaddleOCR's samples from a batch whose fields are lists. Arrays are views: this runs in the training process."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ....readers.engine import Sample
from ....readers.transforms.detection.db import MAPS

_SRN_INPUTS = ("encoder_word_pos", "gsrm_word_pos", "bias1", "bias2")


def _leading(batch: Sample, name: str) -> list[Any]:
    return [array[None] for array in batch[name]]


def _ids(batch: Sample, first: int, marks: int) -> list[Any]:
    pairs = zip(batch["label"], batch["label_length"], strict=True)
    return [ids[first : first + length + marks, None] for ids, length in pairs]


def images(batch: Sample) -> list[Any]:
    return _leading(batch, "image")


def ctc(batch: Sample) -> list[Any]:
    return list(zip(images(batch), _ids(batch, 0, 0), strict=True))


def attention(batch: Sample) -> list[Any]:
    return list(zip(images(batch), _ids(batch, 0, 1), _ids(batch, 1, 1), strict=True))


def srn(batch: Sample) -> list[Any]:
    inputs = [_leading(batch, name) for name in _SRN_INPUTS]
    if "label" not in batch:
        return list(zip(images(batch), *inputs, strict=True))
    label, weight = ([ids[:, None] for ids in batch[name]] for name in ("label", "lbl_weight"))
    return list(zip(images(batch), label, *inputs, weight, strict=True))


def classes(batch: Sample) -> list[Any]:
    return list(zip(images(batch), map(int, batch["label"]), strict=True))


def db_targets(batch: Sample) -> list[Any]:
    return list(zip(batch["image"], *(batch[name] for name in MAPS), strict=True))


def pages(batch: Sample) -> list[Any]:
    ratios = [tuple(ratio.tolist()) for ratio in batch["ratio"]]
    return list(map(list, zip(images(batch), ratios, batch["path"], strict=True)))


def items(batch: Sample) -> Any:
    return batch["item"]


def unbatched(layout: Callable[[Sample], list[Any]]) -> Callable[[Sample], Any]:
    return partial(_alone, layout)


def _alone(layout: Callable[[Sample], list[Any]], sample: Sample) -> Any:
    return layout({name: [value] for name, value in sample.items()})[0]
