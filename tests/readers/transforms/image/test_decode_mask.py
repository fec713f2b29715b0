import io
import json
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from feedline.readers import ConfigError, DataError
from feedline.registry import check_reader
from support import config_of, encoded, picture, read, run_feedline

IDS = np.array([[0, 1, 2, 3], [3, 2, 1, 1]], np.uint8)
COLORS = [[0, 0, 0], [128, 0, 0], [0, 128, 0], [128, 128, 0]]


def saved(pixels, kind="PNG", palette=False, **options):
    image, file = Image.fromarray(pixels), io.BytesIO()
    if palette:
        image.putpalette(np.ravel(COLORS).tolist())
    image.save(file, kind, **options)
    return file.getvalue()


def decode(mask, **options):
    return read(config_of("memory", {"decode_mask": options}, data=[{"mask": mask}]))[0]["mask"]


def as_grey(png):
    """Pillow writes fewer than 8 bits only with a palette."""
    header = png[12:25] + b"\0" + png[26:29]
    return png[:12] + header + zlib.crc32(header).to_bytes(4, "big") + png[png.index(b"IDAT") - 4 :]


FORMS = {
    "grey of 2 bits": as_grey(saved(IDS, palette=True, bits=2)),
    "grey of 4 bits": as_grey(saved(IDS, palette=True, bits=4)),
    "palette": saved(IDS, palette=True, bits=8),
    "palette of 2 bits": saved(IDS, palette=True, bits=2),
    "palette with transparency": saved(IDS, palette=True, transparency=0),
    "palette TIFF": saved(IDS, "TIFF", palette=True),
    "palette GIF": saved(IDS, "GIF", palette=True),
    "palette BMP": saved(IDS, "BMP", palette=True),
    "grey": saved(IDS),
    "grey with alpha": saved(np.dstack([IDS, IDS * 0 + 255])),
    "grey as RGB": saved(np.dstack([IDS] * 3)),
    "white is zero": saved(~IDS, "TIFF", tiffinfo={262: 0}),
    "32 bits": saved(IDS.astype(np.int32), "TIFF"),
    "PGM up to 3": b"P5\n4 2\n3\n" + IDS.tobytes(),
    "PGM up to 1000": b"P5\n4 2\n1000\n" + IDS.astype(">u2").tobytes(),
    "bytes and path": {"bytes": saved(IDS), "path": "a.png"},
    "array": IDS,
}


@pytest.mark.parametrize("form", FORMS)
def test_the_stored_ids_come_out(form):
    assert decode(FORMS[form]).tolist() == IDS.tolist()


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_16_bits_are_not_scaled(suffix):
    mask = decode(cv2.imencode(suffix, IDS * np.uint16(300))[1].tobytes())
    assert (mask.dtype, mask.tolist()) == (np.uint16, (IDS * np.uint16(300)).tolist())


def test_one_bit_gives_0_and_1():
    assert decode(saved(IDS > 1)).tolist() == [[0, 0, 1, 1], [1, 1, 0, 0]]


def test_colours_need_their_table():
    colored = saved(np.array(COLORS, np.uint8)[IDS])
    assert decode(colored, colors=COLORS).tolist() == IDS.tolist()
    assert decode(FORMS["palette"], colors=dict(zip([9, 8, 7, 300], COLORS, strict=True)))[0].tolist() == [9, 8, 7, 300]
    with pytest.raises(DataError, match=r"holds colours.*`colors`"):
        decode(colored)
    with pytest.raises(DataError, match=r"2 pixels .* such as \[128, 128, 0\]"):
        decode(colored, colors=COLORS[:3])
    with pytest.raises(ConfigError, match="twice"):
        decode(colored, colors=COLORS * 2)


@pytest.mark.parametrize(
    ("mask", "options", "message"),
    [
        (saved(IDS, "JPEG"), {}, "JPEG, whose compression changes ids"),
        (saved(picture()[..., 0])[:300], {}, "cannot be read"),
        (b"", {}, "empty"),
        (saved(IDS), {"max_pixels": 7}, "max_pixels is 7"),
        (saved(IDS), {"classes": ["a", "b"]}, r"ids \[2, 3\], but there are 2 classes"),
        ("none.png", {}, "no mask file at '.*none.png'"),
    ],
    ids=range(6),
)
def test_bad_masks(mask, options, message):
    with pytest.raises(DataError, match=message):
        decode(mask, **options)


def test_the_id_to_ignore_is_beyond_no_classes():
    assert decode(saved(np.array([[1, 255]], np.uint8)), classes=2).tolist() == [[1, 255]]
    assert decode(saved(IDS), classes=3, fill=3).max() == 3


@pytest.mark.parametrize("order", [1, -1])
def test_a_mask_of_another_size_is_a_bad_sample(order):
    data = [{"image": encoded(picture(2, 5)), "mask": saved(IDS)}]
    with pytest.raises(DataError, match=r"\(2, 4\), but its image is 2 x 5"):
        read(config_of("memory", *["decode_image", "decode_mask"][::order], data=data))


def test_a_mask_is_turned_by_its_exif_as_an_image_is():
    tags = Image.Exif()
    tags[274] = 6
    for kind in ("PNG", "TIFF"):
        assert decode(saved(np.rot90(IDS), kind, exif=tags)).tolist() == IDS.tolist()


@pytest.fixture
def folders(tmp_path):
    for name in ("images", "masks"):
        (tmp_path / name).mkdir()
    for number in range(4):
        (tmp_path / f"images/{number}.jpg").write_bytes(encoded(picture(2, 4), ".jpg"))
        (tmp_path / f"masks/{number}.png").write_bytes(saved(np.minimum(IDS, number), palette=True))
    steps = "decode_image", {"decode_mask": {"root": str(tmp_path / "masks"), "classes": 4}}, {"batch": 2}
    return config_of("image_folder", *steps, path=str(tmp_path / "images"))


def test_masks_are_found_by_their_images_names(folders):
    assert [batch["mask"].max(axis=(1, 2)).tolist() for batch in read(folders)] == [[0, 1], [2, 3]]
    check_reader(folders, workers=[1])


def test_check_finds_wrong_sizes_and_ids(folders, tmp_path):
    (tmp_path / "masks/1.png").write_bytes(saved(IDS[:1]))
    (tmp_path / "masks/2.png").write_bytes(saved(IDS + 4))
    (tmp_path / "config.yml").write_text(json.dumps(folders))
    done = run_feedline("check", "-c", tmp_path / "config.yml")
    assert done.returncode == 1
    assert all(words in done.stdout for words in ("mask of another size", "1.jpg", "id beyond the classes", "2.png"))
