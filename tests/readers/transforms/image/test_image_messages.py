"""Mistakes that would give flat images or misleading advice are named."""

import re

import numpy as np
import pytest

from feedline.readers import ConfigError, DataError
from support import config_of, encoded, picture, read

FRACTIONS = picture().astype(np.float32) / 255


def normalized(image, step):
    return read(config_of("memory", step, data=[{"image": image}]))[0]["image"]


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (picture(), {"mean": [124, 116, 104], "std": [58, 57, 57]}),
        (picture(), {"mean": 127.5, "std": 1}),
        (picture(), {"mean": 0, "std": 255}),
    ],
)
def test_a_mean_in_levels_is_taken_in_levels(image, options):
    expected = (image - np.array(options["mean"])) / options["std"]
    np.testing.assert_allclose(normalized(image, {"normalize": {**options, "layout": "HWC"}}), expected, atol=1e-4)


@pytest.mark.parametrize("image", [FRACTIONS, FRACTIONS.astype(np.float64) * 2 - 1, picture().astype(np.uint16) * 257])
def test_values_that_do_not_run_to_255_need_a_scale(image):
    with pytest.raises(ConfigError, match="Set `scale`"):
        normalized(image, "normalize")
    assert np.allclose(normalized(image, {"normalize": {"scale": 1, "layout": "HWC"}}), image * 2.0 - 1, atol=1e-6)


@pytest.mark.parametrize(
    ("image", "step"),
    [
        (picture().astype(np.float32), "normalize"),
        ((picture() > 127).astype(np.float32), "normalize"),
        (FRACTIONS, "to_tensor"),
        (picture(), {"normalize": {"mean": 0, "std": 2}}),
    ],
)
def test_sound_ranges_draw_no_warning(image, step, caplog):
    normalized(image, step)
    assert not caplog.records


@pytest.mark.parametrize(
    ("kind", "bits", "message"),
    [(0xC1, 12, "depth of 12 bits"), (0xC2, 12, "depth of 12 bits"), (0xC3, 16, "depth of 16"), (0xC0, 77, "damaged")],
)
def test_a_deep_jpeg_is_refused_for_its_depth(kind, bits, message):
    data = bytearray(encoded(picture(), ".jpg"))
    at = data.index(b"\xff\xc0")
    data[at + 1], data[at + 4] = kind, bits
    with pytest.raises(DataError, match=message):
        read(config_of("memory", "decode_image", data=[{"image": bytes(data)}]))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("content", "options"),
    [(encoded(picture(), ".jpg")[:-300], {}), (b"<html>", {}), (encoded(picture()), {"max_pixels": 10})],
    ids=["cut", "no image", "too large"],
)
def test_a_bad_image_is_named_beside_its_line(content, options, workers, tmp_path):
    (tmp_path / "0042.jpg").write_bytes(content)
    (tmp_path / "list.txt").write_text("0042.jpg\tword\n")
    steps = {"decode_image": options}, {"resize": [8, 8]}, "normalize"
    with pytest.raises(DataError, match=rf"list\.txt:1.*{re.escape('0042.jpg')}"):
        read(config_of("label_list", *steps, path=str(tmp_path / "list.txt"), root=str(tmp_path), num_workers=workers))
