import copy
import re

import pytest
import yaml

from feedline.readers import ConfigError
from feedline.registry import load_config, reader_main
from support import read, values

BASE = """\
Global:
  size: 2
TrainReader:
  reader_function: memory
  data: {x: [0, 1, 2, 3, 4]}
  decorators:
    - shard
    - batch: {batch_size: "${Global.size}"}
Optimizer:
  rate: 1e-3
  home: ${HOME}
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def loaded(text=BASE, *overrides, **limits):
        (tmp_path / "c.yml").write_text(text, encoding="utf-8")
        return load_config("c.yml", overrides, **limits)

    return loaded


def test_references_and_the_trainers_sections(load):
    config = load()
    assert values(read(config)) == values(read("c.yml")) == values(read(yaml.safe_load(BASE))) == [[0, 1], [2, 3], [4]]
    assert config["Optimizer"] == {"rate": 0.001, "home": "${HOME}"}
    assert yaml.safe_load(yaml.safe_dump(config)) == config


def test_references_in_text_to_steps_and_escaped(load):
    config = load(BASE + '  a: "n${TrainReader.decorators.batch.batch_size}"\n  b: "$${Global.size}"\n')
    assert (config["Optimizer"]["a"], config["Optimizer"]["b"]) == ("n2", "${Global.size}")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["Global.size=5"], [[0, 1, 2, 3, 4]]),
        (["Global={size: 5}"], [[0, 1, 2, 3, 4]]),
        (["TrainReader.decorators.batch.batch_size=3"], [[0, 1, 2], [3, 4]]),
        (["TrainReader.decorators.1.batch.drop_last=true"], [[0, 1], [2, 3]]),
        (["TrainReader.decorators.shard.num_shards=2", "TrainReader.decorators.shard.shard_id=0"], [[0, 2], [4]]),
        (["TrainReader.num_workers=2", "TrainReader.data.x=[7]"], [[7]]),
    ],
)
def test_overrides(load, overrides, expected):
    assert values(read(load(BASE, *overrides))) == expected


def test_overrides_add_keys_and_leave_aliases_alone(load):
    config = load("A: &a {x: {y: 1}}\nB: {<<: *a, z: 2}", "B.x.y=a=b", "C.d.e=")
    assert config == {"A": {"x": {"y": 1}}, "B": {"x": {"y": "a=b"}, "z": 2}, "C": {"d": {"e": None}}}


def test_the_reader_file_lies_between_the_config_and_overrides(load, tmp_path):
    (tmp_path / "r.yml").write_text("Global: {a: 2, b: 2}\nTrainReader:\n  reader_function: memry\n")
    config = load("Global: {a: 1, b: 1, c: 1, reader_yml: absent.yml}", "Global.reader_yml=r.yml", "Global.b=3")
    assert config["Global"] == {"a": 2, "b": 3, "c": 1, "reader_yml": "r.yml"}
    with pytest.raises(ConfigError, match=r"r.yml:3: .*Did you mean 'memory'"):
        read(config)


def test_global_wins_unless_null_and_the_config_is_unchanged():
    config = {
        "Global": {"decorators": [{"take": 1}], "other": 1},
        "TrainReader": {"reader_function": "memory", "data": {"x": [1, 2]}, "decorators": [{"skip": 1}]},
    }
    before = copy.deepcopy(config)
    assert values(read(config)) == [1]
    assert config == before
    assert values(read({**config, "Global": {"decorators": None}})) == [2]


def test_look_alikes_stay_text(load):
    assert load("a: [010, 1:30, 2024-01-01, 1_000, .5, 0x10]")["a"] == ["010", "1:30", "2024-01-01", 1000, 0.5, 16]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "batch_size:",
            "batchsize:",
            "c.yml:8: TrainReader.decorators.batch has no option 'batchsize'. Did you mean 'batch_size'?",
        ),
        ("- shard", "- shufle", "c.yml:7: TrainReader.decorators.shufle: there is no step named 'shufle'. Did you"),
        ("  data:", "  dta:", "c.yml:5: TrainReader has no option 'dta'. Did you mean 'data'?"),
        ("  reader_function:", "  reader_fuction:", "c.yml:4: TrainReader has no option 'reader_fuction'"),
        ('"}', '", drop_last: Fasle}', "c.yml:8: TrainReader.decorators.batch.drop_last: expected true or false"),
        ("size: 2", "size: 0", "c.yml:8: TrainReader.decorators.batch: batch_size must be a whole number of 1"),
        ("size: 2", "sise: 2", "c.yml:8: TrainReader.decorators.batch.batch_size: ${Global.size} leads nowhere"),
        ("size: 2", "size: ${Global.size}", "go round in a circle"),
        ("size: 2", "size: 2\n  size: 3", "c.yml:3: the key 'size' repeats line 2"),
        ("size: 2", "size: 2\n  on_error: skipp", "c.yml:3: Global.on_error: expected 'raise' or 'skip' or 'replace'"),
        ("  size: 2", "\tsize: 2", "c.yml:2:1: found character '\\t'"),
        ("size: 2", "size: !!python/object/apply:os.getpid []", "c.yml:2: !!python/object/apply:os.getpid is refused"),
        ("- shard", "- batch", "c.yml:7: TrainReader.decorators.batch: the option 'batch_size' is missing"),
        ("- shard", "- shard:\n      shard_id: 0", "Indent its options below the name"),
        ("- shard", "- memory", "this is a reader, not a step"),
        (
            "TrainReader",
            "Trainreader",
            "needs a section TrainReader, and there is none. Is it misspelt as 'Trainreader'",
        ),
    ],
)
def test_errors_give_file_line_key_and_advice(load, old, new, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        reader_main(load(BASE.replace(old, new, 1)), "train")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("Global.size", "looks like Section.key=value"),
        ("TrainReader.decorators.bach.batch_size=1", "Did you mean 'batch'"),
        ("Global.size.x=1", "which has no keys"),
        ("TrainReader.decorators.batch.size=1", "-o TrainReader.decorators.batch.size: .* has no option 'size'"),
    ],
)
def test_wrong_overrides(load, override, message):
    with pytest.raises(ConfigError, match=message):
        reader_main(load(BASE, override), "train")


def test_options_are_checked_before_any_data_is_read(load):
    with pytest.raises(ConfigError, match="no option 'sise'"):
        read(load("TrainReader: {reader_function: label_list, path: absent.txt, decorators: [resize_pad: {sise: 1}]}"))


def chain(first, link, count=40):
    return f"k0: {first}\n" + "".join(
        f"k{n + 1}: {link.replace('N', str(n)).replace('M', str(n + 1))}\n" for n in range(count)
    )


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (chain("&k0 [1]", "&kM [*kN, *kN]"), "max_values"),
        (chain("&k0 {a: 1}", "&kM {<<: [*kN, *kN]}"), "max_values"),
        (chain("[1]", '["${kN}", "${kN}"]'), "max_values"),
        (chain("x" * 100_000, '"${kN}${kN}"'), "max_bytes"),
        ("a: " + "[" * 100_000, "max_depth"),
        ("a: &a [*a]", "max_depth"),
        ("#" * 2_000_000, "max_bytes"),
    ],
    ids=["aliases", "merges", "references", "texts", "nesting", "cycle", "size"],
)
def test_limits(load, text, limit):
    with pytest.raises(ConfigError, match=f"raise {limit}"):
        load(text)


def test_limits_can_be_raised(load):
    assert load("a: 1\n" + "#" * 2_000_000, max_bytes=3_000_000) == {"a": 1}


def test_only_memorys_samples_are_exempt_from_references():
    def files(data):
        yield from ({"x": name} for name in data)

    section = {"reader_function": files, "data": ["${Global.root}/a"]}
    assert values(read({"Global": {"root": "r"}, "TrainReader": section})) == ["r/a"]
    assert values(read({"TrainReader": {"reader_function": "memory", "data": {"x": ["${a}"]}}})) == ["${a}"]


def test_the_flat_form_may_stand_under_spec_and_is_checked_there(load):
    flat = "TrainReader.spec={shape_concat: [], ranks: 0, dtypes: int32}"
    assert reader_main(load(BASE, flat), "train").spec["x"].dtype == "int32"
    with pytest.raises(ConfigError, match=r"TrainReader\.spec has no option 'dtype'"):
        reader_main(load(BASE, flat.replace("dtypes", "dtype")), "train")
