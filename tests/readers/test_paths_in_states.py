"""An option is not a path just because a folder has its name."""

import hashlib
import json

import numpy as np
import pytest

from feedline.readers import StateError
from feedline.registry import reader_main
from support import config_of

IMAGES = np.random.default_rng(0).integers(0, 255, (8, 12, 12, 3), np.uint8)


pytestmark = pytest.mark.usefixtures("in_tmp_path")


def opened(source, *steps, **options):
    return reader_main(config_of(source, *steps, **options), "train")


@pytest.mark.parametrize(
    ("saving", "loading"),
    [
        ({"normalize": {"field": "a"}}, {"normalize": {"field": "b"}}),
        ({"normalize": {"field": "b"}}, {"normalize": {"field": "a"}}),
        ({"select": {"columns": ["a"]}}, {"select": {"columns": ["b"]}}),
    ],
    ids=["field when saving", "field when loading", "list"],
)
def test_a_state_is_refused_although_a_folder_is_named_like_a_field(saving, loading, tmp_path):
    (tmp_path / "a").mkdir()
    data = {"a": IMAGES, "b": IMAGES}
    state = opened("memory", saving, data=data).state_dict()
    with pytest.raises(StateError):
        opened("memory", loading, data=data).load_state_dict(state)


def test_a_state_still_loads_after_a_folder_named_like_a_field_appears(tmp_path):
    def renaming():
        return opened("memory", {"rename": {"columns": {"n": "output"}}}, data={"n": np.arange(4)})

    state = renaming().state_dict()
    (tmp_path / "output").mkdir()
    renaming().load_state_dict(state)


@pytest.mark.parametrize(
    ("columns", "saved"),
    [({"n": "output"}, {"n": "<path>"}), ({"n": "output", "x" * 80: "y"}, None)],
    ids=["in a mapping", "in a hashed option"],
)
def test_a_state_in_which_a_field_was_taken_for_a_path_loads(columns, saved, tmp_path):
    """Version 0.1.0 looked at the disk for every option."""
    (tmp_path / "output").mkdir()
    reader = opened("memory", {"rename": {"columns": columns}}, data={name: np.arange(4) for name in columns})
    state, text = reader.state_dict(), json.dumps({**columns, "n": "<path>"}, sort_keys=True)
    state["chain"][1]["columns"] = saved or f"#{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    reader.load_state_dict({**state, "cursor": 3})
    assert [sample["output"] for sample in reader] == [3]
