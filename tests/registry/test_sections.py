"""What a config's sections must agree on."""

import json
from pathlib import Path

import numpy as np
import pytest

from feedline import reader_main
from feedline.readers import ConfigError, Memory, Split
from support import encoded, picture, read, run_feedline, values

pytestmark = pytest.mark.usefixtures("in_tmp_path")
SPLIT = {"split": 0.25}


def both(training, evaluation, name="EvalReader"):
    source = {"reader_function": "csv", "path": "rows.csv"}
    Path("rows.csv").write_text("x,kind\n" + "".join(f"{n},{'ab'[n % 2]}\n" for n in range(40)))
    return {
        "TrainReader": {**source, "decorators": training},
        name: {**source, "path": "./rows.csv", "decorators": evaluation},
    }


@pytest.mark.parametrize("mode", ["train", "eval"])
@pytest.mark.parametrize(
    ("training", "evaluation"),
    [
        (["shuffle", {"skip": 10}], ["shuffle", {"take": 10}]),
        ([{"skip": 10}], ["shuffle", {"take": 10}]),
        ([SPLIT], []),
        ([SPLIT], [{"split": {"fraction": 0.25, "stratify": "kind"}}]),
        ([{"split": {"fraction": 0.25, "part": "held_out"}}], [SPLIT]),
    ],
)
def test_a_leak_is_refused_from_the_config_alone(training, evaluation, mode):
    config = both(training, evaluation)
    Path("rows.csv").write_text("")
    with pytest.raises(ConfigError, match="held-out samples would be trained on"):
        reader_main(config, mode)


@pytest.mark.parametrize(
    ("training", "evaluation", "name"),
    [
        ([{"skip": 10}, "shuffle"], [{"take": 10}], "EvalReader"),
        (["shuffle", "repeat", {"batch": 2}, {"take": 3}], [{"take": 10}], "EvalReader"),
        ([SPLIT, "shuffle"], [SPLIT, {"split": 0.5}], "EvalReader"),
        ([SPLIT], [], "TestReader"),
    ],
)
def test_a_sound_division_runs(training, evaluation, name):
    config = both(training, evaluation, name)
    assert read(config) and read(config, name[:4].lower())


def test_check_knows_about_split():
    Path("a.yml").write_text(json.dumps(both([SPLIT], [SPLIT])))
    modes = json.loads(run_feedline("check", "-c", "a.yml", "-w", "0", "--json").stdout)["modes"]
    assert (modes["train"]["good"], modes["eval"]["good"], modes["eval"]["also_in_train"]) == (30, 10, [])


def test_split_by_a_field_bears_growth():
    def held_out(ids):
        return set(values(Split(Memory({"x": ids}), 0.2, by="x", part="held_out")))

    few, many = held_out(np.arange(500)), held_out(np.arange(5000)[::-1].copy())
    assert few == {x for x in many if x < 500} and 900 < len(many) < 1100
    assert held_out(list(map(str, range(500)))) == set(map(str, few))


def test_global_may_not_hide_a_sections_data():
    config = both([], []) | {"Global": {"path": "rows.csv"}}
    assert len(read(config, "eval")) == 40
    config["EvalReader"]["path"] = "other.csv"
    with pytest.raises(ConfigError, match=r"Global\.path wins"):
        reader_main(config, "eval")


@pytest.mark.parametrize(("folders", "labels"), [("ant cat", [0, 2]), ("ape cat", [3, 2]), ("ant bee cat", [0, 1, 2])])
@pytest.mark.parametrize("mode", ["eval", "test"])
def test_evaluation_gets_the_trainings_classes(folders, labels, mode):
    for folder in (*(f"train/{name}" for name in ("ant", "bee", "cat")), *(f"val/{name}" for name in folders.split())):
        Path(folder).mkdir(parents=True)
        Path(folder, "a.png").write_bytes(encoded(picture()))
    sections = {"TrainReader": "train", f"{mode.title()}Reader": "val"}
    config = {name: {"reader_function": "image_folder", "path": path} for name, path in sections.items()}
    assert values(read(config, mode), "label") == labels


@pytest.mark.parametrize(
    ("train", "val", "labels"),
    [
        ("Cat,Dog,ant", "ant,cat,dog", [2, 0, 1]),
        ("Bee,Cat,Dog", "cat,dog", [1, 2]),
        ("ant,sea lion,snow-owl", "Sea_Lion,snow owl", [1, 2]),
        ("a b,a_b,c", "a-b,c", [3, 2]),  # Either of two.
        ("a b,c", "a b,a_b", [0, 2]),  # It is taken.
    ],
)
def test_a_class_keeps_its_number_in_another_spelling(train, val, labels):
    for folder in (Path(part, name) for part, names in (("train", train), ("val", val)) for name in names.split(",")):
        folder.mkdir(parents=True)
        (folder / "a.png").write_bytes(encoded(picture()))
    sections = {"TrainReader": "train", "EvalReader": "val"}
    config = {name: {"reader_function": "image_folder", "path": path} for name, path in sections.items()}
    assert values(read(config, "eval"), "label") == labels


@pytest.mark.parametrize("folders", ["owl", "owl yak"])
@pytest.mark.parametrize("mode", ["eval", "test"])
def test_data_with_none_of_the_trainings_classes_is_numbered_only_as_told(folders, mode):
    names = folders.split()
    for folder in ("train/ant", "train/bee", *(f"val/{name}" for name in names)):
        Path(folder).mkdir(parents=True)
        Path(folder, "a.png").write_bytes(encoded(picture()))

    def config(**options):
        source = {"reader_function": "image_folder"}
        return {"TrainReader": source | {"path": "train"}, f"{mode.title()}Reader": source | {"path": "val"} | options}

    if (mode, folders) == ("test", "owl"):
        assert values(read(config(), mode), "label") == [0]
    else:
        with pytest.raises(ConfigError, match=r"'owl' would be scored as training's 'ant'.*`classes`.*labels: false"):
            reader_main(config(), mode)
    assert values(read(config(classes=names), mode), "label") == [0, 1][: len(names)]
    assert ["label" in sample for sample in read(config(labels=False), mode)] == [False] * len(names)


@pytest.mark.parametrize("training", [{"path": "elsewhere"}, {"path": "val", "no_such_option": 1}])
def test_classes_are_not_guessed_where_the_training_data_cannot_tell(training):
    for name in ("ant", "cat"):
        Path("val", name).mkdir(parents=True)
        Path("val", name, "a.png").write_bytes(encoded(picture()))
    own = {"reader_function": "image_folder", "path": "val"}
    config = {"TrainReader": own | training, "EvalReader": own}
    with pytest.raises(ConfigError, match=r"EvalReader: its classes need.*Set `classes`.*(elsewhere|no_such_option)"):
        reader_main(config, "eval")
    assert values(read(config | {"EvalReader": own | {"classes": ["ant", "bee", "cat"]}}, "eval"), "label") == [0, 2]
    assert values(read({"EvalReader": own}, "eval"), "label") == [0, 1]


def test_lists_of_classes_must_agree():
    config = both(*([{"encode_class": {"field": "kind", "classes": classes}}] for classes in (["a", "b"], ["b", "a"])))
    with pytest.raises(ConfigError, match="Class 0 is 'a' in TrainReader and 'b' in EvalReader"):
        reader_main(config, "train")


@pytest.mark.parametrize("steps", [[{"filter": lambda sample: sample["kind"] == "a"}], [{"pack": 4}]])
def test_ranks_that_may_get_unequal_numbers_of_batches_are_refused(steps, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    tokens = {"map": lambda sample: {**sample, "input_ids": [1, 2]}}
    with pytest.raises(ConfigError, match="training would hang"):
        read(both(["shard", tokens, *steps], []))
    assert read(both([{"shard": {"allow_unequal": True}}, tokens, *steps], []))
    assert len(read(both(["shard", "repeat", tokens, *steps, {"take": 3}], []))) == 3
    assert read(both([], ["shard", tokens, *steps]), "eval")
