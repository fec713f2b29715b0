import json

import numpy as np
import pytest

from feedline.readers import DataError
from feedline.registry import reader_main
from support import config_of

BOX = np.array([[10, 10], [50, 10], [50, 30], [10, 30]])


def through(entry, *steps):
    sample = {"image": np.zeros((40, 60, 3), np.uint8), "label": json.dumps([{"points": BOX.tolist(), **entry}])}
    with reader_main(config_of("memory", *steps, data=[sample]), "train") as reader:
        [sample] = reader
        return sample["ignore"].tolist(), " ".join(reader.notes)


@pytest.mark.parametrize("key", ["text", "label", "Transcription"])
def test_text_under_another_key_is_named(key):
    with pytest.raises(DataError, match=f"no transcription, and its '{key}' is '###'.* text_key"):
        through({key: "###"}, "decode_polygons")
    assert f"if '{key}' holds its text" in through({key: "open"}, "decode_polygons")[1]
    assert through({key: "###"}, {"decode_polygons": {"text_key": key}}) == ([True], "")


def test_polygons_need_no_text():
    assert through({"difficult": False}, "decode_polygons") == ([False], "")


@pytest.mark.parametrize("entry", [{"ignore": True}, {"illegibility": True}, {"transcription": "### "}])
def test_other_marks_for_ignoring_are_obeyed(entry):
    assert through({"transcription": "a", **entry}, "decode_polygons") == ([True], "")
    assert through({**entry, "transcription": "###"}, "decode_polygons") == ([True], "")


@pytest.mark.parametrize(
    ("points", "said"),
    [
        *((BOX + move, "lies outside") for move in ([100, 0], [0, 100], [-100, 0], [-100, -100])),
        (np.add(BOX, [46, 0]), "little of it is inside"),
        (BOX / 4, "too small"),
    ],
)
def test_an_ignored_polygon_is_counted_by_its_cause(points, said):
    ignore, notes = through({"points": points.tolist()}, "decode_polygons", "db_targets")
    assert ignore == [True] and said in notes
