"""Bases, variables, OmegaConf, and overrides that do nothing."""

import contextlib
import copy
import pickle
import re

import pytest
import yaml

from feedline.readers import ConfigError
from feedline.registry import check_reader, load_config, reader_main
from feedline.scripts.cli import main
from support import needs, read, values

pytestmark = pytest.mark.usefixtures("in_tmp_path")
BASE = """\
Global: {size: 2, seed: 3}
TrainReader:
  reader_function: memory
  data: {x: [0, 1, 2, 3, 4]}
  decorators:
    - batch: {batch_size: "${Global.size}"}
Optimizer: {rate: 1e-3, decay: {kind: cosine, steps: [1, 2]}}
"""


@pytest.fixture
def write(tmp_path):
    def written(text, name="c.yml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return name

    written(BASE, "shared/base.yml")
    return written


def test_mappings_merge_lists_are_replaced_and_references_come_last(write):
    write("_base_: base.yml\nOptimizer: {decay: {steps: [9]}}", "shared/middle.yml")
    config = load_config(write("_base_: ../shared/middle.yml\nGlobal: {size: 4}", "runs/c.yml"))
    assert config["Optimizer"] == {"rate": 0.001, "decay": {"kind": "cosine", "steps": [9]}}
    assert config["Global"] == {"size": 4, "seed": 3} and "_base_" not in config
    assert values(read(config)) == [[0, 1, 2, 3], [4]]


def test_later_bases_win_and_two_may_share_one(write, monkeypatch):
    monkeypatch.setenv("OTHER", "b.yml")
    write("_base_: shared/base.yml\nA: {x: 1, y: 1}", "a.yml")
    write("_base_: shared/base.yml\nA: {x: 2}", "b.yml")
    assert load_config(write("_base_: [a.yml, '${env:OTHER}']"))["A"] == {"x": 2, "y": 1}


def test_a_shared_base_does_not_undo_an_earlier_ones_changes(write):
    write("_base_: shared/base.yml\nGlobal: {seed: 7}", "seed.yml")
    write("_base_: ./shared/../shared/base.yml\nOptimizer: {rate: 0.5}", "rate.yml")
    for order in ("[seed.yml, rate.yml]", "[rate.yml, seed.yml]"):
        config = load_config(write(f"_base_: {order}"))
        assert (config["Global"]["seed"], config["Optimizer"]["rate"]) == (7, 0.5)


def test_replacing_a_mapping_and_an_emptied_global(write):
    text = "_base_: shared/base.yml\nGlobal:\nOptimizer: {decay: {_delete_: true, kind: step}}\nTrainReader:"
    config = load_config(write(text))
    assert config["Optimizer"] == {"rate": 0.001, "decay": {"kind": "step"}}
    assert config["Global"]["seed"] == 3 and config["TrainReader"] is None


def test_a_later_base_can_replace_a_mapping_of_an_earlier_one(write):
    write("Optimizer: {_delete_: true, name: sgd}", "sgd.yml")
    assert load_config(write("_base_: [shared/base.yml, sgd.yml]"))["Optimizer"] == {"name": "sgd"}


def test_a_reader_file_has_bases_too(write):
    write("_base_: base.yml", "shared/reader.yml")
    assert values(read(write("Global: {reader_yml: shared/reader.yml}"))) == [[0, 1], [2, 3], [4]]


@pytest.mark.parametrize(
    ("child", "message"),
    [
        ("_base_: shared/base.yml\nGlobal: {size: 0}", "base.yml:6: TrainReader.decorators.batch: batch_size"),
        ("_base_: shared/base.yml\n\nTrainReader: {dta: 1}", "c.yml:3: TrainReader has no option 'dta'"),
        ("_base_: shared/base.yml\nTrainReader:\n  decorators: [bach]", "c.yml:3: TrainReader.decorators.bach"),
        ("\n_base_: base.yml", "c.yml:2: _base_: base.yml: cannot read the config"),
        ("_base_: ./c.yml", "c.yml:1: _base_: the files go round in a circle: c.yml -> ./c.yml"),
        ("_base_: shared/loop.yml", "loop.yml:1: _base_: the files go round in a circle"),
        ("_base_: shared/broken.yml", "broken.yml:2: the key 'a' repeats"),
        ("_base_: {a: 1}", "c.yml:1: _base_: expected the path"),
    ],
)
def test_errors_name_the_right_file_and_line(write, child, message):
    write("_base_: ../c.yml", "shared/loop.yml")
    write("a: 1\na: 2", "shared/broken.yml")
    with pytest.raises(ConfigError, match=re.escape(message)):
        read(write(child))


@pytest.mark.parametrize(
    ("line", "count", "limits"),
    [
        ("_base_: [NEXT, NEXT]", 30, {"max_values": 20_000}),
        ("_base_: NEXT\na: [1, 2, 3]\n#" + "x" * 300, 5, {"max_bytes": 1000}),
        (f"_base_: NEXT\na: {[1] * 400}", 5, {"max_values": 1500}),
        ("_base_: NEXT", 12, {"max_depth": 8}),
    ],
    ids=["doubling", "bytes", "values", "depth"],
)
def test_the_limits_cover_all_files(write, line, count, limits):
    for number in range(count + 1):
        write(line.replace("NEXT", f"{number + 1}.yml") if number < count else "a: 1", f"{number}.yml")
    load_config(f"{count - 1}.yml", **limits)
    with pytest.raises(ConfigError, match=f"raise {next(iter(limits))}"):
        load_config("0.yml", **limits)


def test_a_base_that_cannot_apply_is_refused(write):
    with pytest.raises(ConfigError, match=r"c\.yml:1: Global\._base_: it has no effect in a section"):
        load_config(write("Global: {_base_: shared/base.yml}"))
    with pytest.raises(ConfigError, match="Pass the file's path"):
        read({**yaml.safe_load(BASE), "_base_": "other.yml"})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${env:NUMBER}", 12),
        ("${env:NUMBER,5}", 12),
        ("${env:NUMBER}/${env:VERSION}", "12/1.10"),
        ("${env:LIST}", [1, "${Global.b}"]),
        ("${env:UNSET, 1e-3}", 0.001),
        ("${env:UNSET,[1,2]}", [1, 2]),
        ("${env:UNSET,s3://a/b,c}", "s3://a/b,c"),
        ("${env:UNSET,}", None),
        ("a${env:UNSET,}", "a"),
        ("${env:UNSET,${Global.b}/x}", "7/x"),
        ("${env:UNSET,${env:NUMBER}}", 12),
        ("$${env:NUMBER}", "${env:NUMBER}"),
    ],
)
def test_variables(write, monkeypatch, text, expected):
    for name, value in {"NUMBER": "12", "VERSION": "1.10", "LIST": "[1, '${Global.b}']"}.items():
        monkeypatch.setenv(name, value)
    assert load_config(write(f"Global:\n  a: {text}\n  b: 7"))["Global"]["a"] == expected


def test_a_variable_that_is_unset_or_no_plain_value(write, monkeypatch):
    name = write("Global:\n  a: {b: '${env:UNSET}'}\nLogger: ${env:UNSET}")
    with pytest.raises(ConfigError, match=r"c\.yml:2: Global\.a\.b: the environment variable UNSET is not set"):
        load_config(name, ["TrainReader.path=${Global.a.b}"])
    assert load_config(name)["Global"]["a"]["b"] == "${env:UNSET}"  # No reader uses it, so it may be the trainer's.
    for reference, problem in ("${Logger}", "UNSET is not set"), ("${Global.tab}", "leads nowhere"):
        with pytest.raises(ConfigError, match=rf"Global\.delimiter: .*{problem}"):
            read(
                load_config(name, ["+TrainReader={reader_function: csv, path: a.csv}", f"Global.delimiter={reference}"])
            )
    assert load_config(name, ["Global.a.b=1"])["Logger"] == "${env:UNSET}"
    monkeypatch.setenv("UNSET", "!!python/name:os.getpid")
    with pytest.raises(ConfigError, match=r"c\.yml:2: .*the value of UNSET.* is refused"):
        load_config(name)


@pytest.mark.parametrize(
    ("overrides", "refusal"),
    [
        ("TrainReader.seed=1", "-o TrainReader.seed would have no effect: Global.seed wins over it (shared/"),
        ("TrainReader={seed:\x201}", "Global.seed wins"),
        ("TrainReader.readers=[{}];TrainReader.readers.0.seed=1", "Global.seed wins"),
        ("Trainreader.seed=1", "Did you mean 'TrainReader'"),
        ("global.size=1", "Did you mean 'Global'"),
        ("Global.num_worker=1", "Did you mean 'num_workers'"),
        ("Global.sizes=1", "Did you mean 'size'"),
        ("Global.batch_size=1", "Set TrainReader.decorators.batch.batch_size"),
        ("size=1", "Did you mean 'Global.size'"),
        ("num_workers=1", "Did you mean 'Global.num_workers'"),
        ("Trainers.epochs=1", "Did you mean 'Trainer'"),
        ("+TrainReader.seed=1", "Global.seed wins"),
        ("+Global.sizes=1;+size=1;Trainer.epochs=1", None),
        ("EvalReader.seed=3", "has no EvalReader"),
        ("_base_=other.yml", "Write it in the file"),
        (
            "TrainReader.decorators=[multiprocess];Global.num_workers=1;TrainReader.decorators.multiprocess.num_workers=2",
            "Global.num_workers wins",
        ),
        ("Global.size=1;Global.epochs=2;Global.num_workers=0;Global.data=[];Optimizer.new=1;Model.depth=3", None),
        ("Global.seed=null;TrainReader.seed=1", None),
        ("Global.batch_size=1;Global.size=${Global.batch_size}", None),
        ("TrainReader.readers=[{}];TrainReader.readers.0.seed=1;TrainReader.readers=[]", None),
    ],
)
def test_overrides_without_effect_are_refused(write, overrides, refusal):
    with pytest.raises(ConfigError, match=re.escape(refusal)) if refusal else contextlib.nullcontext():
        assert "+size" not in load_config("shared/base.yml", overrides.split(";"))


def test_an_override_reaches_a_step_in_its_short_form(write):
    overrides = ["TrainReader.decorators=[batch: 2]", "TrainReader.decorators.batch.drop_last=true"]
    assert values(read(load_config("shared/base.yml", overrides))) == [[0, 1], [2, 3]]


@needs("omegaconf")
def test_omegaconf(monkeypatch):
    from omegaconf import OmegaConf

    monkeypatch.setenv("COUNT", "3")
    config = OmegaConf.create(BASE)
    config.Global.checkpoint, config.Optimizer.folder, config.TestReader = "???", "${hydra:run.dir}", {"path": "???"}
    config.TrainReader.decorators.insert(0, {"take": "${oc.decode:${oc.env:COUNT}}"})
    OmegaConf.set_struct(config, True)
    OmegaConf.set_readonly(config, True)
    before = copy.deepcopy(config)
    shallow = {"TrainReader": dict(config.TrainReader)}
    assert values(read(config)) == values(read({"TrainReader": config.TrainReader})) == values(read(shallow))
    assert values(read(config)) == [[0, 1], [2]] and config == before
    check_reader(config, workers=[1])


@needs("omegaconf")
@pytest.mark.parametrize(
    ("size", "message"),
    [
        ("???", "Missing mandatory"),
        ("${oc.env:UNSET}", "UNSET"),
        ("${Global.none}", "Global.none"),
        ("${env:UNSET,4}", None),
    ],
)
def test_what_omegaconf_cannot_resolve(size, message):
    from omegaconf import OmegaConf

    config = OmegaConf.create(BASE.replace("${Global.size}", size))
    if message is None:
        assert values(read(config)) == [[0, 1, 2, 3], [4]]
        return
    with pytest.raises(ConfigError, match=rf"TrainReader\.decorators\.batch\.batch_size: .*{message}"):
        reader_main(config, "train")


def test_the_config_command_prints_what_reads_back_the_same(write, capsys):
    name = write("_base_: shared/base.yml\nTexts: ['1e-3', '010', 'no', 日本, \"\\e[2J\"]")
    assert main(["config", "-c", name, "-o", "Global.size=3"]) == 0
    printed = capsys.readouterr().out
    config = load_config(name, ["Global.size=3"])
    assert yaml.safe_load(printed) == load_config(write(printed, "printed.yml")) == pickle.loads(pickle.dumps(config))
    assert "batch_size: 3" in printed and "日本" in printed


@pytest.mark.parametrize(("text", "value"), [("/data/run #2", "/data/run #2"), ("'12'", "12"), ("''", "")])
def test_a_variables_text_is_not_cut_at_a_hash(write, monkeypatch, text, value):
    monkeypatch.setenv("PLACE", text)
    assert load_config(write("A: ${env:PLACE}"))["A"] == value


def test_habits_from_other_tools(write, monkeypatch):
    monkeypatch.delenv("PLACE", raising=False)
    assert load_config(write("A: ${env:PLACE,'data'}/train.txt"))["A"] == "data/train.txt"
    with pytest.raises(ConfigError, match=r"\{env:PLACE,VALUE\}"):
        load_config(write("TrainReader:\n  path: ${env:PLACE:-data}"))
    with pytest.raises(ConfigError, match="quote references"):
        load_config(write("Global: {data: ${env:PLACE}}"))
