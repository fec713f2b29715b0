import errno
import json

import cv2
import numpy as np
import pytest

from feedline.readers import ConfigError
from feedline.registry import check_reader, reader_main
from paddle_recipes import BOXES, page_image, page_label
from support import config_of, read


def lines(*steps, **keys):
    """Line n is all of the level n, and its label is the nth letter."""
    data = [{"image": np.full((8, 16, 1), n, np.uint8), "label": chr(97 + n)} for n in range(20)]
    return config_of("memory", *steps, data=data, **keys)


def test_joined_images_and_labels_agree_and_keep_their_limits():
    for options, parts in (({"max_length": 3}, 3), ({"size": [32, 130]}, 2), ({}, 5)):
        for sample in read(lines({"join_text_lines": {"prob": 1, "count": 4, **options}})):
            assert sample["image"].shape == (32, 64 * parts, 1)
            assert "".join(chr(97 + level) for level in sample["image"][0, ::64, 0].tolist()) == sample["label"]


def test_joining_happens_by_chance_and_keeps_the_guarantees():
    config = lines({"join_text_lines": {"separator": " "}}, "shuffle")
    assert {len(sample["label"]) for sample in read(config)} == {1, 3}
    check_reader(config, workers=[2])


def failing(error):
    def step(sample):
        if sample["label"] > "j":
            raise error
        return sample

    return step


def test_a_bad_partner_is_drawn_again_and_counted_only_in_its_own_turn():
    config = lines(failing(ValueError()), {"join_text_lines": {"prob": 1}}, on_error="skip")
    with reader_main(config, "train") as reader:
        labels = [sample["label"] for sample in reader]
        assert [len(label) for label in labels] == [2] * 10 and max("".join(labels)) == "j"
        assert sum(reader.bad_samples.values()) == 10


def test_a_partner_is_not_passed_over_for_a_fault_of_the_storage(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    steps = failing(OSError(errno.EIO, "disk")), {"join_text_lines": {"prob": 1}}, {"take": 10}
    with pytest.raises(OSError, match="disk"):
        read(lines(*steps, on_error="skip"))


def test_partners_need_an_index():
    with pytest.raises(ConfigError, match="indexed source"):
        read(config_of("generator", "join_text_lines", function=lambda: iter(())))


def pages(*steps, polygons=BOXES):
    sample = {"image": page_image(polygons), "label": page_label(polygons, [3])}
    return config_of("memory", "decode_polygons", *steps, data=[sample] * 10)


def test_pasted_text_lies_in_its_polygon_and_clear_of_other_text():
    samples = read(pages({"paste_text": 0.5}))
    assert sum(len(sample["polygons"]) for sample in samples) > 60
    for sample in samples:
        assert len(sample["polygons"]) == len(sample["texts"]) == len(sample["ignore"])
        assert "###" not in sample["texts"][5:]
        masks = [page_image([np.rint(points)])[..., 0] == 255 for points in sample["polygons"]]
        white = sample["image"][..., 0] > 128
        assert all(white[mask].mean() > 0.9 for mask in masks) and (np.sum(masks, axis=0) > 1).sum() < 40
        assert cv2.dilate(np.any(masks, axis=0).astype(np.uint8), np.ones((3, 3)))[white].all()
    check_reader(pages("paste_text"), workers=[2])


def test_pasting_does_without_a_partner_when_all_text_is_curved():
    with reader_main(pages("paste_text", polygons=[[*BOXES[0], [10, 30]]]), "train") as reader:
        assert [len(sample["polygons"]) for sample in reader] == [1] * 10
        assert reader.notes == {"paste_text found no suitable partner": 10}


def test_pasting_on_pages_without_text():
    sample = {"image": page_image([]), "label": json.dumps([])}
    assert read(config_of("memory", "decode_polygons", "paste_text", data=[sample]))[0]["polygons"] == []
