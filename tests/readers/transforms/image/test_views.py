"""`views`, and the colour steps that its recipes need."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from feedline.readers import ConfigError, DataError, StateError
from feedline.registry import check_reader, reader_main
from support import config_of, encoded, picture, read

CROP = {"random_resized_crop": 8}
PHOTOS = [{"image": encoded(picture(seed=n), ".jpg"), "n": n} for n in range(6)]


def views(steps, data=PHOTOS, after=(), **options):
    return config_of("memory", "decode_image", {"views": {"steps": steps, **options}}, *after, data=data)


def test_each_view_has_its_own_steps_and_draws():
    config = views(
        {"a": [CROP], "b": [CROP], "c": [CROP, "normalize"], "whole": []}, count={"c": 3}, after=[{"batch": 6}]
    )
    [batch] = read(config)
    assert {name: value.shape[1:] for name, value in batch.items()} == {
        "n": (), "a": (8, 8, 3), "b": (8, 8, 3), "c": (3, 3, 8, 8), "whole": (20, 40, 3)
    }  # fmt: skip
    assert len({view.tobytes() for view in (*batch["a"], *batch["b"], *batch["c"].reshape(18, -1))}) == 30
    assert np.array_equal(batch["whole"], [s["image"] for s in read(config_of("memory", "decode_image", data=PHOTOS))])
    check_reader(config, workers=[2])


def test_a_sample_that_fails_in_one_view_is_one_bad_sample():
    data = [*PHOTOS[:2], {"image": encoded(picture(4, 4)), "n": 9}, *PHOTOS[2:]]
    config = views({"a": [CROP], "b": [{"random_crop": 8}]}, data, count={"b": 2})
    with pytest.raises(DataError, match=r"sample 2.*exceeds"):
        read(config)
    config["TrainReader"]["on_error"] = "skip"
    reader = reader_main(config, "train")
    assert [sample["n"] for sample in reader] == list(range(6)) and sum(reader.bad_samples.values()) == 1


def test_a_state_notices_another_step_in_a_view():
    state = reader_main(views({"a": [CROP]}), "train").state_dict()
    reader_main(views({"a": [CROP]}), "train").load_state_dict(state)
    with pytest.raises(StateError):
        reader_main(views({"a": [{"random_resized_crop": 9}]}), "train").load_state_dict(state)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (views({"a": ["shuffle"]}), "only steps that change one image"),
        (views({"a": [CROP]}, count={"b": 2}), "count names 'b'"),
        (views({"n": [CROP]}), "field 'n' already"),
        (views({"a": ["random_scale"]}, count={"a": 2}), "differ in size"),
        (views({"a": [CROP]}, after=["cache"]), "cache"),
    ],
)
def test_mistakes_are_named(config, message):
    with pytest.raises(ConfigError, match=message):
        read(config)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("random_grayscale", lambda image: image.convert("L").convert("RGB")),
        ("random_solarize", ImageOps.solarize),
    ],
)
def test_grey_and_solarised_images_are_pillows(step, expected):
    image = picture()
    found = [s["image"] for s in read(config_of("memory", {step: {"prob": 0.25}}, data=[{"image": image}] * 200))]
    changed = [each for each in found if not np.array_equal(each, image)]
    assert 30 < len(changed) < 70
    assert np.abs(changed[0].astype(int) - expected(Image.fromarray(image))).max() <= 1


def test_the_blur_has_its_sigma():
    line = np.zeros((9, 41), np.uint8)
    line[:, 20] = 255
    [sample] = read(config_of("memory", {"gaussian_blur": 2.0}, data=[{"image": line}]))
    weights = sample["image"][4] / sample["image"][4].sum()
    assert np.sqrt(weights @ (np.arange(41) - 20) ** 2) == pytest.approx(2, abs=0.06)
