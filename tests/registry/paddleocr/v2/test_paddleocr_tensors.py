"""Batches as tensors of the real Paddle."""

import gc

import numpy as np
import pytest

from feedline.registry.paddleocr import build_dataloader
from paddle_recipes import config_with, section, write_pages

pytestmark = [pytest.mark.oracle, pytest.mark.timeout(120), pytest.mark.usefixtures("in_tmp_path")]


@pytest.mark.parametrize("workers", [0, 2])
def test_cpu_tensors_are_no_copies_and_outlast_their_batches_and_the_loader(tmp_path, workers, monkeypatch):
    paddle = pytest.importorskip("paddle")
    operators = ["DetLabelEncode", "IaaAugment", {"EastRandomCropData": {"size": [64, 64]}}, "MakeShrinkMap"]
    part = section(write_pages(tmp_path, 30), [*operators, {"NormalizeImage": {"order": "hwc"}}], "image epoch", 1)
    part["loader"]["num_workers"] = workers
    loader = build_dataloader(config_with(part), "Train", paddle.set_device("cpu"), None)
    copied, to_tensor = set(), paddle.to_tensor
    monkeypatch.setattr(paddle, "to_tensor", lambda array, place: copied.add(array.dtype.name) or to_tensor(array))
    # A view of a tensor is all that is kept.
    kept = [(image[0], image.numpy()[0].copy()) for _ in range(2) for image, _ in loader]
    loader.close()
    del loader
    gc.collect()
    assert copied == {"int64"} and len({values.tobytes() for _, values in kept}) > 50
    for tensor, values in kept:
        assert tensor.stop_gradient and tensor.place.is_cpu_place() and tensor.dtype == paddle.float32
        assert np.array_equal(tensor.numpy(), values)
