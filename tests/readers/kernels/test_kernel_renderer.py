"""The renderer alone, at sizes and strides that random chains seldom reach, against OpenCV and NumPy."""

import random

import cv2
import numpy as np
import pytest
import simplejpeg

from feedline.readers.kernels import render
from feedline.readers.transforms.image.levels import Levels
from feedline.readers.transforms.image.smooth import smoothly_resized
from kernel_paths import COMPILED, ON_X86, kernels_set, needs_kernels

pytestmark = needs_kernels
LEVELS, FILL = Levels(1 / 58.4, -2.1), -7.0


def random_axis(rng, side, resizes, most):
    """An `Axis` of render.h, and the output's size along it."""
    start = rng.choice([0, rng.randrange(side)])
    length = rng.choice([side - start, rng.randint(1, side - start)])
    scaled = rng.choice([1, 8, 9, length, max(length // 2, 1), rng.randint(1, most)]) if resizes else length
    low, high = rng.choice([(0, scaled)] * 3 + [(rng.randint(0, scaled), rng.randint(0, scaled))])
    step, size = rng.choice([1, -1]), rng.choice([scaled, scaled, rng.randint(1, 40)])
    origin = (0 if step > 0 else scaled - 1) + rng.choice([0, 0, rng.randint(-12, 12)])
    return (start, length, scaled, low, high, origin, step), size


def expected(image, axes, sizes, smoothing, table, fill):
    down, across = axes
    part = image[down[0] :, across[0] :][: down[1], : across[1]]
    with kernels_set("off"):
        if smoothing:
            floats = table[smoothly_resized(part, down[2], across[2], smoothing)]
        else:
            floats = table[np.atleast_3d(cv2.resize(np.ascontiguousarray(part), (across[2], down[2])))]
    for which, ((*_, low, high, origin, step), size) in enumerate(zip(axes, sizes, strict=True)):
        places = origin + step * np.arange(size)
        floats = floats.take(places, which, mode="clip")
        floats.swapaxes(0, which)[(places < low) | (places >= high)] = fill
    return floats


def random_source(rng, sides, channels):
    """What the kernel is given, and its pixels."""
    image = np.random.default_rng(rng.getrandbits(32)).integers(0, 256, (*sides, channels), np.uint8)
    if channels == 3 and sides[1] > 4 and rng.random() < 0.3:
        data = simplejpeg.encode_jpeg(image, colorsubsampling=rng.choice(["444", "422", "420"]))
        return data, simplejpeg.decode_jpeg(data)
    image = rng.choice([image, image, image[::-1], np.broadcast_to(image[:1].copy(), image.shape)])
    return image, image


@pytest.mark.parametrize("setting", COMPILED)
def test_any_placement_of_tiny_thin_and_long_images(setting, count=600):
    rng = random.Random(0)
    for _ in range(count):
        channels, resizes, form = rng.choice(render.CHANNELS), rng.random() < 0.7, rng.choice(["CHW", "HWC", "bytes"])
        limits, smoothing = rng.choice([(3, 3), (40, 40), (40, 40), (3, 9000), (9000, 3)]), rng.choice(render.FILTERS)
        resizes = resizes and bool(ON_X86 or smoothing)
        limits = np.minimum(limits, 500).tolist() if smoothing else limits
        sides = [rng.randint(1, most) for most in limits]
        axes, sizes = zip(*map(random_axis, [rng] * 2, sides, [resizes] * 2, limits), strict=True)
        source, image = random_source(rng, sides, channels)
        table, fill = LEVELS.table, FILL
        levels = np.tile(render.channel_levels(LEVELS.terms, fill, table), channels)
        if form == "bytes":
            table, fill, levels = np.arange(256, dtype=np.uint8), 9, render.byte_levels(channels, (9,))
        out = np.empty((1, channels, *sizes) if form == "CHW" else (1, *sizes, channels), table.dtype)
        with kernels_set(setting):
            assert render.render((source,), "rgb", np.int32(axes), levels, form == "CHW", out, smoothing).done.all()
        result = np.moveaxis(out[0], 0, -1) if form == "CHW" else out[0]
        assert np.array_equal(result, expected(image, axes, sizes, smoothing, table, fill)), (image.shape, axes, sizes)
