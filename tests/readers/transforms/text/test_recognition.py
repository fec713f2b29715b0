import math

import cv2
import numpy as np
import pytest

from feedline.readers import ConfigError, DataError, EncodeText, Memory, TextCodec
from feedline.registry import check_reader, reader_main
from support import config_of, encoded, picture, read


def through(samples, *steps, **keys):
    return read(config_of("memory", *steps, data=samples, **keys))


@pytest.mark.parametrize("workers", [0, 2])
def test_the_recognition_chain_equals_plain_numpy(workers):
    images = [picture(h, w, h) for h, w in [(20, 41), (32, 320), (10, 2000), (1, 1), (300, 2), (45, 97)]]
    steps = ["decode_image", {"resize_pad": [32, 100]}, {"normalize": {"padding": 0}}, {"batch": 6}]
    config = config_of("memory", *steps, data=[{"image": encoded(image)} for image in images], num_workers=workers)
    [batch] = read(config)
    for image, got, valid in zip(images, batch["image"], batch["valid_width"], strict=True):
        width = min(100, math.ceil(32 * image.shape[1] / image.shape[0]))
        expected = np.zeros((3, 32, 100))
        expected[:, :, :width] = cv2.resize(image, (width, 32)).transpose(2, 0, 1) / 127.5 - 1
        assert valid == width
        np.testing.assert_allclose(got, expected, atol=1e-6)
    check_reader(config, workers=[])


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_colours(suffix):
    red = np.full((8, 8, 3), [255, 0, 0], np.uint8)
    for color, expected in (("rgb", [255, 0, 0]), ("bgr", [0, 0, 255]), ("gray", [76])):
        [sample] = through([{"image": encoded(red, suffix)}], {"decode_image": {"color": color}})
        np.testing.assert_allclose(sample["image"][0, 0], expected, atol=2)


def test_steps_in_the_wrong_order_say_so():
    with pytest.raises(ConfigError, match="Put decode_image before it"):
        through([{"image": encoded(picture())}], {"resize_pad": [32, 100]})
    with pytest.raises(ConfigError, match=r"needs the field 'image'.*Did you mean 'images'"):
        through([{"images": b""}], "decode_image")


def encode(text, **options):
    [sample] = through([{"label": text}], {"encode_text": {"max_length": 4, **options}})
    return sample["label"].tolist(), sample["label_length"]


def test_ctc_and_attention_ids():
    assert encode("a0") == ([10, 0, 36, 36], 2)
    assert encode("a0", pad_value=0) == ([10, 0, 0, 0], 2)
    assert encode("a0", loss="attention") == ([0, 12, 2, 1, 1, 1], 2)
    assert encode("") == ([36] * 4, 0)


def test_a_dictionary_file(tmp_path):
    (tmp_path / "dict.txt").write_text("中\n文\n", encoding="utf-8")
    assert encode("文 中", dictionary=tmp_path / "dict.txt", use_space=True) == ([1, 2, 0, 3], 3)


def test_the_length_limit_is_inclusive():
    assert encode("abcd")[1] == 4
    with pytest.raises(DataError, match="5 characters, and max_length is 4"):
        encode("abcde")


def test_unknown_characters():
    with pytest.raises(DataError, match=r"'H' \(U\+0048\)"):
        encode("Hi")
    assert encode("Hi", lowercase=True)[0][:2] == [17, 18]
    reader = reader_main(
        config_of("memory", {"encode_text": {"unknown": "drop"}}, data={"label": ["HiH", "a"]}), "train"
    )
    assert [sample["label_length"] for sample in reader] == [1, 1]
    assert reader.notes == {"unknown character 'H' dropped": 2}


@pytest.mark.parametrize("options", [{}, {"loss": "attention"}, {"pad_value": 0}])
def test_decoding(options):
    step = EncodeText(Memory({"label": ["book0"]}), **options)
    [sample] = step
    assert step.decode(sample["label"], sample["label_length"] if "pad_value" in options else None) == "book0"


def test_decoding_ctc_frames():
    assert TextCodec("ab").decode([0, 0, 2, 0, 1, 1, 2], merge_repeats=True) == "aab"
