"""Roles in the spec: who may declare them, and what asks them."""

import numpy as np
import pytest

from feedline import check_reader, reader_main
from feedline import readers as r
from feedline.readers import Field
from support import config_of, read

FLIP = {"random_horizontal_flip": {"prob": 1}}
SCENE = {
    "image": np.zeros((4, 10, 3), np.uint8),
    "found": np.float32([[0, 0, 2, 2], [4, 0, 6, 4]]),
    "kinds": np.array([7, 8]),
    "ids": np.tile(np.arange(10, dtype=np.uint8), (4, 1)),
    "tips": np.float32([[1, 1], [5, 2], [9, 3]]),
    "size": np.array([4, 10]),
}
SPEC = {
    "image": Field("uint8", [-1, -1, 3]),
    "found": Field("float32", [-1, 4], role="boxes"),
    "kinds": Field("int64", [-1], role="class", per_object=True, classes=list("abcdefghi")),
    "ids": Field("uint8", [-1, -1], role="mask"),
    "tips": Field("float32", [-1, 2], role="points"),
    "size": Field("int64", [2], role="value"),
}
ROLES = {name: {"role": field.role, "per_object": name == "kinds"} for name, field in SPEC.items() if field.role}


class Scenes(r.FileReader):
    def __len__(self):
        return 2

    def read(self, index):
        return dict(SCENE)


class InClass(Scenes):
    spec = SPEC


class InProperty(Scenes):
    @property
    def spec(self):
        return SPEC


class Making(r.Transform):
    spec = ROLES

    def apply(self, sample):
        return dict(SCENE)


@pytest.mark.parametrize(
    ("source", "steps", "keys"),
    [
        (InClass, [], {}),
        (InProperty, [], {}),
        (Scenes, [], {"spec": ROLES}),
        ("memory", [], {"data": [SCENE], "spec": ROLES}),
        ("memory", [{"map": {"function": lambda _: dict(SCENE), "spec": ROLES}}], {"data": {"x": [1]}}),
        ("memory", [Making], {"data": {"x": [1]}}),
    ],
)
def test_declared_roles_steer_geometry_and_show_in_the_spec(source, steps, keys):
    renamed = {"rename": {"columns": {"found": "corners"}}}
    config = config_of(source, *steps, renamed, {"center_crop": [4, 4]}, FLIP, **keys)
    sample = read(config)[0]
    assert sample["corners"].tolist() == [[1, 0, 3, 4]]
    assert sample["kinds"].tolist() == [8]
    assert sample["ids"][0].tolist() == [6, 5, 4, 3]
    assert sample["tips"].tolist() == [[6, 1], [2, 2], [-2, 3]]
    assert sample["size"].tolist() == [4, 10]
    assert reader_main(config, "train").spec["corners"].role == "boxes"
    check_reader(config, workers=())


def test_a_field_as_long_as_the_boxes_is_never_guessed_at():
    data = [{name: SCENE[name] for name in ("image", "found", "size")}]
    crop = {"size": 4, "boxes": ["found"]}
    with pytest.raises(r.ConfigError, match=r"'size' is as long as 'found'.*per_object"):
        read(config_of("memory", {"center_crop": crop}, data=data))
    assert read(config_of("memory", {"center_crop": {**crop, "per_object": []}}, data=data))[0]["size"].tolist() == [
        4,
        10,
    ]


def test_a_function_that_renames_boxes_has_to_say_so():
    def renamed(sample):
        return {"image": sample["image"], "corners": sample["found"]}

    with pytest.raises(r.ConfigError, match="'found' is gone, and 'corners' may have taken its place"):
        read(config_of(InClass, renamed, FLIP))
    assert len(read(config_of(InClass, renamed))) == 2


@pytest.mark.parametrize("step", ["batch", "bucket"])
def test_padding_asks_the_role(step):
    data = [{name: np.ones(size, np.int64) for name in ("ids", "next", "seen", "other")} for size in (1, 2)]
    spec = {"next": {"role": "token_labels"}, "seen": {"role": "attention_mask"}, "other": {"fill": 5}}
    options = {"batch_size": 2, "pad": True, "pad_value": 9, **({"field": "ids"} if step == "bucket" else {})}
    [batch] = read(config_of("memory", {step: options}, data=data, spec=spec))
    assert [batch[name][0, 1] for name in data[0]] == [9, -100, 0, 5]


def test_packing_asks_the_role():
    data = [{"input_ids": [1, 2], "next": [2, 3], "other": 0}]
    [row] = read(config_of("memory", {"pack": 3}, data=data, spec={"next": {"role": "token_labels"}}))
    assert (row["input_ids"].tolist(), row["next"].tolist()) == ([1, 2, 0], [2, 3, -100])


def test_a_geometric_step_of_ones_own_gets_the_options_and_moves_the_targets():
    class Transpose(r.GeometricTransform):
        def warp(self, image, draws):
            return image.swapaxes(0, 1), ((0, 1, 0), (1, 0, 0))

    data = [{name: SCENE[name] for name in ("image", "found")}]
    check_reader(config_of(InClass, FLIP), workers=())
    [sample] = Transpose(r.Memory(data), boxes=["found"])
    assert sample["found"].tolist() == [[0, 0, 2, 2], [0, 4, 4, 6]]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"found": {"role": "box"}}, "Did you mean 'boxes'"),
        ({"found": {"role": "boxes", "image": "photo"}}, "key cannot be 'image'"),
        ({"found": {"role": "boxes"}, "size": "int64"}, r"no dtype for \['found'\]"),
    ],
)
def test_a_wrong_role_is_named(spec, message):
    with pytest.raises(r.ConfigError, match=message):
        read(config_of(Scenes, spec=spec))
