import io
import json
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps, features

from feedline.readers import ConfigError, DataError
from feedline.registry import check_reader, reader_main
from support import config_of, encoded, picture, read

END = b"\xff\xd9"
RGB = picture(24, 40)
SMOOTH = cv2.resize(picture(3, 5), (40, 24))


def decode(data, **options):
    [sample] = read(config_of("memory", {"decode_image": options}, data=[{"image": data}]))
    return sample["image"]


def survivors(files, **options):
    """The numbers of the files that load, and the reader."""
    data = [{"image": file, "number": number} for number, file in enumerate([*files, encoded(RGB)])]
    config = config_of("memory", {"decode_image": options}, data=data, on_error="skip", max_bad_share=1)
    reader = reader_main(config, "train")
    return [sample["number"] for sample in reader][:-1], reader


def saved(image, kind, **options):
    if kind == "AVIF" and not (features.check("avif") and cv2.haveImageWriter(".avif")):
        pytest.skip("needs builds of Pillow and OpenCV with AVIF")
    if kind == "GIF" and not cv2.haveImageWriter(".gif"):
        pytest.skip("needs a build of OpenCV with GIF")
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def by_opencv(data, flags=cv2.IMREAD_COLOR):
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags)


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


def assert_near(image, expected, tolerance=0):
    assert image.dtype == np.uint8
    np.testing.assert_allclose(image.astype(int), np.broadcast_to(expected, image.shape), atol=tolerance)


MODES = {
    "JPEG": ["L", "RGB", "CMYK"],
    "PNG": ["1", "L", "LA", "P", "RGB", "RGBA"],
    "TIFF": ["1", "L", "P", "RGB", "RGBA", "CMYK"],
    "BMP": ["1", "L", "P", "RGB", "RGBA"],
    "WEBP": ["RGB", "RGBA"],
    "GIF": ["P"],
    "PPM": ["1", "L", "RGB"],
    "JPEG2000": ["L", "RGB", "RGBA"],
    "AVIF": ["RGB", "RGBA"],
}


@pytest.mark.parametrize(("kind", "mode"), [(kind, mode) for kind, modes in MODES.items() for mode in modes])
def test_formats_and_colour_models(kind, mode):
    data = saved(Image.fromarray(SMOOTH).convert(mode), kind)
    expected = Image.open(io.BytesIO(data)).convert("RGB")
    tolerance = 12 if kind == "AVIF" else 2
    assert_near(decode(data), np.asarray(expected), tolerance)
    assert decode(data, color="gray").shape == (24, 40, 1)
    assert_near(decode(data, color="gray")[..., 0], np.asarray(expected.convert("L")), tolerance + 2)
    np.testing.assert_array_equal(decode(data, color="bgr", alpha="drop"), by_opencv(data))
    assert decode(data, max_pixels=24 * 40).shape == (24, 40, 3)
    with pytest.raises(DataError, match=r"24 x 40, which is 960 pixels, and max_pixels is 959"):
        decode(data, max_pixels=959)


@pytest.mark.parametrize("kind", MODES)
def test_no_cut_file_loads(kind):
    data = saved(RGB, kind)
    lengths = [*range(0, 60), *(len(data) * share // 100 for share in (30, 60, 90))]
    loaded, reader = survivors([data[:length] for length in lengths])
    assert loaded == []
    assert set(reader.bad_samples) <= {"empty file", "not an image", "damaged image"}


@pytest.mark.parametrize(
    ("data", "message"), [(b"", "is empty"), (b"<html>404 Not Found", "start with b'<html>404.* no JPEG, PNG")]
)
def test_what_is_no_image_is_shown(data, message):
    with pytest.raises(DataError, match=message):
        decode(data)


JPEGS = {
    "baseline": saved(RGB, "JPEG"),
    "progressive": saved(RGB, "JPEG", progressive=True),
    "restarts": cv2.imencode(".jpg", RGB, [cv2.IMWRITE_JPEG_RST_INTERVAL, 1])[1].tobytes(),
    "cmyk": saved(Image.fromarray(RGB[:16, :16]).convert("CMYK"), "JPEG"),
    "thumbnail": saved(RGB, "JPEG", comment=saved(RGB[:8, :8], "JPEG")),
}


def odd_scan_header(data):
    """As some phones write them."""
    at = data.rindex(b"\xff\xda")
    at += int.from_bytes(data[at + 2 : at + 4], "big")
    return data if b"\xff\xc2" in data else data[:at] + b"\0" + data[at + 1 :]


FLAWS = {
    "none": lambda data: data,
    "stray bytes in the header": lambda data: data.replace(b"\xff\xd8", b"\xff\xd8\xff\xfe\0\2junk", 1),
    "unknown version": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\3", 1),
    "odd scan header": odd_scan_header,
}
ENDINGS = [END, b"", b"\xff", END + b"trailer" + JPEGS["baseline"][:700], b"\0" * 40 + END, b"padding" * 4 + END]


@pytest.mark.parametrize("flaw", FLAWS)
@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_with_all_its_pixels_loads(kind, flaw):
    for ending in ENDINGS:
        np.testing.assert_array_equal(decode(FLAWS[flaw](JPEGS[kind])[:-2] + ending), by_opencv(JPEGS[kind])[..., ::-1])


@pytest.mark.parametrize("flaw", FLAWS)
@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_cut_anywhere_is_bad_even_with_an_end_marker(kind, flaw):
    data = FLAWS[flaw](JPEGS[kind])
    step = 1 if flaw == "none" else 3
    cuts = [data[:length] + ending for length in range(2, len(data) - 4, step) for ending in (b"", END)]
    loaded, reader = survivors(cuts)
    assert loaded == []
    assert reader.bad_samples == {"damaged image": len(cuts)}


def test_a_cut_jpeg_filled_up_with_zeros_is_bad():
    data = JPEGS["baseline"]
    with pytest.raises(DataError, match="cut short"):
        decode(data[:-200] + bytes(5000))


def test_mended_jpegs_are_counted():
    data = JPEGS["baseline"]
    _, reader = survivors([data, data[:-2], b"", FLAWS["unknown version"](data)])
    assert reader.notes == {"JPEG without an end marker": 1, "JPEG with a harmless flaw": 1}


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_exif_rotation_is_one_switch_for_every_format(kind):
    stored = decode(saved(SMOOTH, kind))
    for orientation in range(1, 9):
        data = saved(SMOOTH, kind, exif=exif(orientation))
        reference = Image.fromarray(stored)
        reference.getexif()[274] = orientation
        upright = np.asarray(ImageOps.exif_transpose(reference))
        np.testing.assert_array_equal(decode(data), upright)
        np.testing.assert_array_equal(decode(data, alpha="drop"), upright)
        np.testing.assert_array_equal(decode(data, exif=False), stored)
        np.testing.assert_array_equal(decode(data, exif=False, alpha="drop"), stored)
        assert decode(data, color="gray").shape == (*upright.shape[:2], 1)
        if kind == "JPEG":
            np.testing.assert_array_equal(decode(data, color="bgr", alpha="drop"), by_opencv(data))


@pytest.mark.parametrize("block", [b"Exif\0\0", b"Exif\0\0II*\0\xff\xff\xff\x7f", exif(9).tobytes()])
def test_broken_exif_counts_as_upright(block):
    assert decode(saved(RGB, "JPEG", exif=block)).shape == RGB.shape


@pytest.mark.parametrize(("kind", "mode"), [("PNG", "RGBA"), ("PNG", "LA"), ("WEBP", "RGBA"), ("TIFF", "RGBA")])
def test_text_in_the_alpha_channel_is_blended(kind, mode):
    image = Image.fromarray(np.dstack([np.full_like(RGB, 40), RGB[..., 0]])).convert(mode)
    data, alpha = saved(image, kind, lossless=True), RGB[..., :1] / 255
    assert_near(decode(data), 40 * alpha + 255 * (1 - alpha), 0.51)
    assert_near(decode(data, background=[200, 100, 0]), 40 * alpha + (1 - alpha) * [200, 100, 0], 0.51)
    assert_near(decode(data, background=[200, 100, 0], color="bgr"), 40 * alpha + (1 - alpha) * [0, 100, 200], 0.51)
    np.testing.assert_array_equal(decode(data, color="bgr", alpha="drop"), by_opencv(data))


@pytest.mark.parametrize(("kind", "mode"), [("PNG", "L"), ("PNG", "P"), ("PNG", "RGB"), ("GIF", "P")])
def test_a_transparent_colour_is_blended(kind, mode):
    image = Image.fromarray(np.array([[0, 102]], np.uint8)).convert(mode)
    data = saved(image, kind, transparency=image.getpixel((0, 0)))
    assert decode(data, background=7)[0, :, 0].tolist() == [7, 102]


def test_alpha_that_cannot_be_read_is_not_dropped_unasked():
    data = saved(Image.new("LA", (2, 2), (40, 0)), "TIFF")
    with pytest.raises(DataError, match=r"transparency of a grey TIFF.*alpha: drop"):
        decode(data)
    assert_near(decode(data, alpha="drop"), 40)


def test_a_cut_behind_a_harmless_warning_is_found():
    data = JPEGS["restarts"].replace(b"\xff\xd0", b"padding" * 4 + b"\xff\xd0")
    np.testing.assert_array_equal(decode(data), decode(JPEGS["restarts"]))
    assert survivors([data[:length] + END for length in range(len(data) - 600, len(data) - 10)])[0] == []


RAMP = np.arange(256).reshape(16, 16)


@pytest.mark.parametrize(
    "data",
    [
        cv2.imencode(".png", (RAMP * 257).astype(np.uint16))[1].tobytes(),
        cv2.imencode(".png", np.dstack([RAMP * 257] * 3 + [RAMP * 0 + 65535]).astype(np.uint16))[1].tobytes(),
        cv2.imencode(".tiff", np.dstack([RAMP * 257] * 3).astype(np.uint16))[1].tobytes(),
        saved((RAMP * 257).astype(np.uint16), "TIFF"),
        saved(RAMP.astype(np.int32), "TIFF"),
        saved((RAMP / 255).astype(np.float32), "TIFF"),
        b"P5 # ten bits\n16 16\n1020\n" + (RAMP * 4).astype(">u2").tobytes(),
        b"P2\n16 16\n1020\n" + " ".join(map(str, RAMP.ravel() * 4)).encode() + b"\n",
    ],
    ids=lambda data: repr(data[:4]),
)
@pytest.mark.parametrize("alpha", ["blend", "drop"])
def test_depth_is_scaled(data, alpha):
    assert_near(decode(data, alpha=alpha), RAMP[..., None])


def test_shallow_depth_is_scaled():
    for data in (b"P5\n3 1\n15\n\0\5\x0f", b"P2\n3 1\n15\n0 5 15\n"):
        assert decode(data)[0, :, 0].tolist() == [0, 85, 255]


def test_values_of_no_known_scale_are_refused():
    with pytest.raises(DataError, match=r"float32 values run from -1\.0 to 254\.0"):
        decode(saved(RAMP.astype(np.float32) - 1, "TIFF"))


def test_a_huge_size_is_refused_from_the_header_alone():
    header = b"IHDR" + struct.pack(">IIBBBBB", 30_000, 30_000, 8, 2, 0, 0, 0)
    png = b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header))
    jpeg = JPEGS["baseline"].replace(struct.pack(">HH", 24, 40), struct.pack(">HH", 30_000, 30_000), 1)
    assert survivors([png, jpeg])[1].bad_samples == {"image too large": 2}


@pytest.mark.parametrize(("min_size", "shrink"), [([200, 320], 1), ([101, 10], 1), ([100, 160], 2), (50, 4), (8, 8)])
@pytest.mark.parametrize("variant", ["plain", "turned", "flawed", "cmyk"])
def test_large_jpegs_decode_at_reduced_scale_with_their_polygons(min_size, shrink, variant):
    page = np.zeros((200, 320, 3), np.uint8)
    page[40:80, 160:240] = 255
    data = {
        "plain": saved(page, "JPEG"),
        "turned": saved(np.rot90(page), "JPEG", exif=exif(6)),
        "flawed": FLAWS["unknown version"](saved(page, "JPEG")),
        "cmyk": saved(Image.fromarray(page).convert("CMYK"), "JPEG"),
    }[variant]
    box = np.array([[160, 40], [240, 40], [240, 80], [160, 80]], np.float32)
    step = {"decode_image": {"min_size": min_size, "exif": True}}
    [sample] = read(config_of("memory", step, data=[{"image": data, "polygons": [box]}]))
    assert sample["image"].shape == (200 // shrink, 320 // shrink, 3)
    rows, columns = np.nonzero(sample["image"][..., 0] > 127)
    assert sample["polygons"][0][[0, 2]].tolist() == [[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]]
    assert sample["polygons"][0].dtype == np.float32
    np.testing.assert_array_equal(decode(data, min_size=min_size), sample["image"])


def test_bytes_may_come_as_an_array():
    for data in (encoded(RGB), JPEGS["baseline"]):
        for wrapped in (np.frombuffer(data, np.uint8), bytearray(data)):
            np.testing.assert_array_equal(decode(wrapped), decode(data))


@pytest.mark.parametrize(("value", "message"), [(RGB, "pixels already"), ("a.jpg", "Read the file first")])
def test_anything_else_is_the_configs_fault(value, message):
    with pytest.raises(ConfigError, match=message):
        decode(value)


@pytest.mark.parametrize("option", [{"background": 256}, {"background": [1, 2]}, {"min_size": 0}, {"max_pixels": 0}])
def test_wrong_options(option):
    with pytest.raises(ConfigError, match=next(iter(option))):
        decode(encoded(RGB), **option)


def test_bad_images_among_good_ones_conform():
    files = [JPEGS["baseline"], b"", encoded(RGB), JPEGS["progressive"][:-2], JPEGS["baseline"][:-99], encoded(SMOOTH)]
    check_reader(config_of("memory", "decode_image", {"batch": 2}, data={"image": files}, on_error="replace"))


@pytest.mark.parametrize(("upright", "box"), [(True, [16, 8, 32, 16]), (False, [8, 16, 16, 32])])
def test_polygons_fit_the_orientation_that_they_were_drawn_in_from_every_source(tmp_path, upright, box):
    page = np.zeros((32, 48, 3), np.uint8)
    page[8:16, 16:32] = 255
    (tmp_path / "page.jpg").write_bytes(data := saved(np.rot90(page), "JPEG", exif=exif(6)))
    label = json.dumps([{"points": [box[:2], [box[2], box[1]], box[2:], [box[0], box[3]]]}])
    (tmp_path / "list.txt").write_text(f"page.jpg\t{label}")
    decoding = {"decode_image": {"exif": upright}}
    [sample] = read(config_of("label_list", "decode_polygons", decoding, path=tmp_path / "list.txt", root=tmp_path))
    rows, columns = np.nonzero(sample["image"][..., 0] > 127)
    assert sample["polygons"][0][[0, 2]].tolist() == [[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]]
    for source, keys in (("image_folder", {"path": tmp_path}), ("memory", {"data": [{"image": data}]})):
        np.testing.assert_array_equal(read(config_of(source, decoding, **keys))[0]["image"], sample["image"])
