"""Whatever the depth and layout: the right pixels, or a refusal that names the layout."""

import io
import itertools
import struct

import cv2
import numpy as np
import pytest
from PIL import Image

from feedline.readers import CenterCrop, ConfigError, DataError, DecodeImage, Memory
from support import encoded, needs, picture

RGB = picture(20, 24).astype(int)
RGB[0, 0] = 255
BAND = picture(20, 24, seed=1)[..., :1].astype(int)
STORED = {
    "rgb": RGB,
    "minisblack": RGB[..., :1],
    "miniswhite": 255 - RGB[..., :1],
    "separated": np.dstack([255 - RGB, 0 * BAND]),
}


def decode(data, **options):
    return next(iter(DecodeImage(Memory([{"image": data}]), **options)))["image"].astype(int)


def tiff(pixels, planar=False, **options):
    import tifffile

    file = io.BytesIO()
    if pixels.ndim == 3 and pixels.shape[2] > 1:
        options["planarconfig"] = "separate" if planar else "contig"
    tifffile.imwrite(file, np.squeeze(np.moveaxis(pixels, 2, 0) if planar else pixels), **options)
    return file.getvalue()


@needs("tifffile")
@pytest.mark.parametrize("dtype", ["u1", "u2", ">u2", "u4", "i2", "f4"])
@pytest.mark.parametrize("model", STORED)
def test_every_tiff_layout_is_right_or_named(dtype, model):
    kind = np.dtype(dtype)
    scale = {"f": 1 / 255, "i": 1}.get(kind.kind) or np.iinfo(kind).max // 255
    shown = RGB[..., :1] if model.startswith("min") else RGB
    for extra, planar, tile in itertools.product([(), (0,), (2,), (0, 0)], [False, True], [None, (16, 16)]):
        stored = (np.dstack([STORED[model], *[BAND] * len(extra)]) * scale).astype(kind)
        data = tiff(stored, planar, photometric=model, extrasamples=extra or None, tile=tile)
        refusal = None
        try:
            found = decode(data)
        except DataError as error:
            refusal = str(error)
        if refusal is None:
            expected = shown * BAND / 255 + 255 - BAND if extra == (2,) else shown
            if (model, extra) == ("minisblack", (0, 0)) and kind.itemsize == 4:
                expected = np.dstack([shown, BAND, BAND])
            assert np.abs(found - expected).max() <= 2, (extra, planar, tile)
        else:
            assert f"{8 * kind.itemsize}-bit" in refusal
            usual = kind.kind == "u" and kind.itemsize <= 2 and not tile and model != "separated"
            assert not (usual and (not extra or (model, extra) == ("rgb", (0,)))), refusal


@needs("tifffile")
@pytest.mark.parametrize("planar", [False, True])
def test_signed_bytes_are_read_in_any_order(planar):
    assert (decode(tiff((RGB // 2).astype("i1"), planar, photometric="rgb")) == RGB // 2).all()
    bands = tiff((RGB // 2).astype("i1"), planar, photometric="minisblack", extrasamples=(0, 0))
    assert (decode(bands) == RGB[..., :1] // 2).all()


@needs("tifffile")
@pytest.mark.parametrize("dtype", ["i4", "f4", "f8"])
def test_three_deep_bands_without_a_colour_model_are_colours(dtype, caplog):
    data = tiff(RGB.astype(dtype), photometric="minisblack", extrasamples=(0, 0))
    reader = DecodeImage(Memory([{"image": data}]), white=255)
    assert [sample["image"].tolist() for sample in reader] == [RGB.tolist()]
    assert "taken as red, green and blue" in caplog.text


@needs("tifffile")
def test_a_refusal_names_the_layout():
    with pytest.raises(DataError, match=r"32-bit float RGB, in planes.*tifffile"):
        decode(tiff(RGB.astype("f4"), planar=True, photometric="rgb"))


@pytest.mark.parametrize("alpha", ["blend", "drop"])
@pytest.mark.parametrize("bits", [10, 12])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_a_deep_avif_keeps_its_brightness(bits, channels, alpha):
    if not cv2.haveImageWriter(".avif"):
        pytest.skip("needs a build of OpenCV with AVIF")
    pixels = np.full((16, 16, channels), 2**bits - 1, np.uint16)
    pixels[..., :3] = 2**bits * 100 // 256
    data = cv2.imencode(".avif", pixels, [cv2.IMWRITE_AVIF_DEPTH, bits, cv2.IMWRITE_AVIF_QUALITY, 100])[1].tobytes()
    assert np.abs(decode(data, alpha=alpha) - 100).max() <= 2


@pytest.mark.parametrize("alpha", ["blend", "drop"])
@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_a_deep_jpeg_2000_keeps_its_brightness(bits, alpha):
    # Values are stored as distances from the middle of their range, so a 16-bit file can be relabelled.
    file = io.BytesIO()
    stored = (RGB[..., 0] << bits - 8) - 2 ** (bits - 1) + 2**15
    Image.fromarray(stored.astype(np.uint16)).save(file, "JPEG2000")
    data = bytearray(file.getvalue())
    data[data.index(b"\xff\x4f\xff\x51") + 42] = data[data.index(b"ihdr") + 14] = bits - 1
    assert np.abs(decode(bytes(data), alpha=alpha) - RGB[..., :1]).max() <= 1


@pytest.mark.parametrize("bits", [8, 24])
def test_an_os2_bitmap_keeps_its_colours(bits):
    palette, pixels = (bytes([10, 40, 200]) * 256, bytes(64)) if bits == 8 else (b"", bytes([10, 40, 200]) * 64)
    start = 26 + len(palette)
    header = struct.pack("<2sI4xIIHHHH", b"BM", start + len(pixels), start, 12, 8, 8, 1, bits)
    assert (decode(header + palette + pixels) == [200, 40, 10]).all()


def floats(*values):
    return cv2.imencode(".tiff", np.array([values], np.float32))[1].tobytes()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((0.4, 1.0001), [102, 255]),
        ((-0.0001, 0.4, 1.1), [0, 102, 255]),
    ],
)
def test_floats_just_past_their_range_are_clipped(values, expected):
    assert decode(floats(*values))[0, :, 0].tolist() == expected


@pytest.mark.parametrize("dtype", ["f4", "i4", "i2"])
def test_one_bright_pixel_does_not_rescale_an_image(dtype):
    data = cv2.imencode(".tiff", np.array([[200, 1000]], dtype))[1].tobytes()
    with pytest.raises(DataError, match="`white`"):
        decode(data)
    assert decode(data, white=1000)[0, :, 0].tolist() == [51, 255]
    assert decode(data, white=255)[0, :, 0].tolist() == [200, 255]


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("white", [255, 1023, 4095])
def test_few_bits_in_sixteen_need_their_white_unless_other_images_use_all(white, suffix):
    dark, bright = ({"image": cv2.imencode(suffix, np.uint16([[0, top]]))[1].tobytes()} for top in (white, 65535))
    with pytest.raises(ConfigError, match="`white`"):
        list(DecodeImage(Memory([dark] * 3)))
    assert decode(dark["image"], white=white)[0, :, 0].tolist() == [0, 255]
    assert decode(dark["image"], white=65535)[0, 1, 0] == white >> 8
    assert [sample["image"].max() for sample in DecodeImage(Memory([dark, bright]))] == [white >> 8, 255]


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "YCbCr", "HSV", "I"])
@pytest.mark.parametrize("step", [DecodeImage, lambda source: CenterCrop(source, [2, 3])])
def test_a_pillow_image_of_any_mode_becomes_rgb(mode, step):
    picture = Image.new("RGB", (3, 2), (255, 153, 51)).convert(mode)
    [sample] = step(Memory([{"image": picture}]))
    assert np.array_equal(sample["image"], picture.convert("RGB"))


@pytest.mark.parametrize("values", [(-1, 1), (-0.3, 1), (0.5, np.nan), (0.5, np.inf)])
def test_floats_that_fit_no_range_are_refused(values):
    with pytest.raises(DataError, match="outside the range"):
        decode(floats(*values))


def test_an_image_may_come_as_bytes_and_path():
    assert (decode({"bytes": encoded(RGB.astype(np.uint8)), "path": "a.png"}) == RGB).all()
    with pytest.raises(DataError, match=r"only the path 'a\.png'"):
        decode({"bytes": None, "path": "a.png"})
