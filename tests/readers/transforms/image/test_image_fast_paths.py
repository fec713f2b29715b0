"""Each step that can work on many images at once gives the bytes that it gives for one at a time."""

import numpy as np
import pytest

from feedline.readers.transforms.image import levels
from feedline.registry import reader_main
from support import config_of, digests

MODES = ("constant", "edge", "reflect", "symmetric")
GEOMETRIC = [
    {"center_crop": [6, 9]},
    {"center_crop": [40, 41]},
    *({"random_crop": {"size": [9, 8], "padding": [1, 2, 3, 12], "padding_mode": mode, "fill": 7}} for mode in MODES),
    {"random_crop": {"size": [40, 5], "pad_if_needed": True}},
    "random_horizontal_flip",
    "random_vertical_flip",
    {"resize_pad": {"size": [16, 24], "fill": 9}},
]


def images(*shape, count=13):
    return np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)


def compare(columns, *steps):
    """Run the last step both ways, each time with the other way out of reach."""
    results = []
    for method, stand_in in (("apply", None), ("apply_chunk", lambda *_: None)):
        with reader_main(config_of("memory", *steps, data=columns), "train") as reader:
            reader.reader.apply_chunk = reader.reader.apply_chunk  # Beside the stand-in, or that would override it.
            setattr(reader.reader, method, stand_in)
            results.append(digests(reader))
    assert results[0] == results[1]


@pytest.mark.parametrize("step", GEOMETRIC, ids=str)
@pytest.mark.parametrize("shape", [(32, 32, 3), (9, 17, 1), (11, 7, 4)], ids=str)
def test_geometric_steps(step, shape):
    compare({"image": images(*shape)}, step)


def test_resize_pad_on_images_of_many_widths():
    compare({"image": [images(11, width, 3)[0] for width in (1, 5, 23, 200)]}, {"resize_pad": [32, 100]})


def normalize(channels, **options):
    return {"normalize": {"mean": [0.485, 0.456, 0.406, 0.3][:channels], "std": 0.229, **options}}


@pytest.fixture(params=["as it is", "rounding otherwise"])
def opencv(request, monkeypatch):
    """The fast path must notice a build whose arithmetic does not give the table's bits."""
    if request.param != "as it is":
        monkeypatch.setattr(levels, "_compute", lambda terms, plane, out: np.add(plane * terms[1], terms[2], out))
    levels._computes_the_table.cache_clear()
    yield
    levels._computes_the_table.cache_clear()


@pytest.mark.usefixtures("opencv")
@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize(
    "shape", [(5, 3, 3), (32, 32, 3), (9, 33, 1), (224, 224, 3), (301, 333, 4), (1, 70_001, 1)], ids=str
)
def test_normalize(layout, shape):
    stack = images(*shape, count=3)
    for column in stack, list(stack), [image[:, row:] for row, image in enumerate(stack)]:
        compare({"image": column}, normalize(shape[2], layout=layout))


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize("between", [[], [{"batch": 3}]])
def test_normalize_with_padding(layout, between):
    lines = [images(16, width, 3)[0] for width in (1, 15, 16, 17, 33, 49, 200)]
    compare({"image": lines}, {"resize_pad": [32, 100]}, *between, normalize(3, layout=layout, padding=-2))


@pytest.mark.parametrize("before", [[], [{"five_crop": 20}], [{"five_crop": 20}, {"batch": 4}]], ids=str)
def test_to_tensor(before):
    compare({"image": images(40, 40, 3)}, *before, "to_tensor")
