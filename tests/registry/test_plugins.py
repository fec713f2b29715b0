import json

import pytest

from feedline.readers import ConfigError, FileReader, Transform
from feedline.registry import register
from support import config_of, numbers, read, run_feedline, values

PLUGIN = """
from feedline.readers import FileReader
from feedline.registry import register

@register("cubes")
class Cubes(FileReader):
    def __init__(self, count: int):
        self.count = count
    def __len__(self):
        return self.count
    def read(self, index):
        return {"x": index**3}

def double(sample):
    return {"x": sample["x"] * 2}
"""


@register("test_squares")
class Squares(FileReader):
    def __init__(self, count: int = 10, mode: str = ""):
        self.count, self.mode = count, mode

    def __len__(self):
        return self.count

    def read(self, index):
        return {"x": index * index, "mode": self.mode}


@register("test_add")
def add(sample, amount: int = 1):
    return {"x": sample["x"] + amount}


@register("test_scale")
class Scale(Transform):
    def __init__(self, source, factor: float):
        self.factor = factor

    def apply(self, sample):
        return {"x": sample["x"] * self.factor}


def test_a_registered_reader_gets_the_keys_that_it_names():
    config = {"Global": {"count": 2, "epochs": 3}, "EvalReader": {"reader_function": "test_squares"}}
    assert read(config, "eval") == [{"x": 0, "mode": "eval"}, {"x": 1, "mode": "eval"}]
    with pytest.raises(ConfigError, match="count: expected a whole number"):
        read(config_of("test_squares", count="many"))


def test_registered_functions_and_transforms_are_steps():
    steps = ["test_add", {"test_add": {"amount": 10}}, {"map": {"function": "test_add"}}, {"test_scale": 2}]
    assert values(read(numbers(2, *steps, num_workers=1))) == [24, 26]


def test_a_name_is_not_overwritten_silently():
    with pytest.raises(ConfigError, match=r"'test_add' is taken by test_plugins\.add"):
        register("test_add")(lambda sample: sample)
    assert register("test_add")(add) is add


def test_a_map_must_return_a_dict():
    with pytest.raises(ConfigError, match="Is a `return` missing"):
        read(numbers(2, {"map": lambda sample: None}, on_error="skip"))


@pytest.mark.parametrize(
    ("plugins", "reader", "module"),
    [
        (["lib/mine.py"], "cubes", "lib/mine.py"),
        (["lib.mine"], "cubes", "lib.mine"),
        ([], "lib.mine,Cubes", "lib.mine"),
    ],
)
def test_plugins_reach_spawned_workers(tmp_path, plugins, reader, module):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/mine.py").write_text(PLUGIN)
    steps = [{"map": f"{module},double"}, {"multiprocess": {"num_workers": 1, "start_method": "spawn"}}]
    config = {**config_of(reader, *steps, count=3), "Global": {"plugins": plugins}}
    (tmp_path / "c.yml").write_text(json.dumps(config))
    result = run_feedline("run", "-c", "c.yml", cwd=tmp_path)
    assert "3 samples" in result.stdout, result.stderr


@pytest.mark.parametrize(("name", "message"), [("no.such,X", "no module 'no.such'"), ("json,lods", "mean 'loads'")])
def test_wrong_import_names(name, message):
    with pytest.raises(ConfigError, match=message):
        read(config_of(name))


def test_a_reader_may_use_everyday_names_for_its_own_things():
    class Mine(FileReader):
        def __init__(self):
            self.size, self.length, self.sources = (32, 32), 3, ["a.txt"]

        def records(self):
            return [10, 20, 30]

        def load(self, index):
            return self.records()[index]

        def __len__(self):
            return self.length

        def read(self, index):
            return {"x": self.load(index)}

    assert values(read(config_of(Mine, {"batch": {"batch_size": 2}}, num_workers=2))) == [[10, 20], [30]]
