import json

import pytest
import yaml

from feedline.readers import ConfigError
from feedline.registry import load_config
from feedline.registry.config.loading import as_config
from feedline.registry.plan import plan_section
from feedline.scripts.training.sections import read_sections
from support import ROOT, needs, run_feedline

pytestmark = needs("jsonschema")


def checker(schema):
    import jsonschema

    return jsonschema.Draft7Validator(schema)


@pytest.fixture(scope="module")
def editor():
    return checker(json.loads(run_feedline("schema").stdout, parse_constant=pytest.fail))


def test_every_shipped_config_is_accepted_as_written_and_as_resolved(editor):
    editor.check_schema(editor.schema)
    paths = [*ROOT.glob("configs/**/*.yml"), *ROOT.glob("tests/fixtures/paddleocr/configs/*_reader.yml")]
    assert len(paths) > 15
    for path in paths:
        editor.validate(yaml.safe_load(path.read_text("utf-8")))
        editor.validate(dict(load_config(path)))
    editor.validate({"_base_": "a.yml", "TrainReader": {"path": "b"}, "EvalReader": None, "Optimizer": {"a": 1}})


@pytest.mark.parametrize(
    ("keys", "right"),
    [
        ("decorators: [shuffle, {shard: }, {batch: 8}]", True),
        ("decorators: [{batch: {batch_size: 8.0, pad: ids, drop_last: null}}]", True),
        ("decorators: [{split: {folds: 5, fold: 0, part: rest}}, {map: 'math,sqrt'}]", True),
        ("num_workers: auto, on_error: skip, spec: {x: int64}", True),
        ("reader_function: concat, readers: [{reader_function: memory, data: []}]", True),
        ("reader_function: concat, readers: [{reader_function: memory, dta: []}]", False),
        ("reader_function: label_lists", False),
        ("reader_function: shuffle", False),
        ("threads: 4, decorators: [{batch: {by_epoch: {'0': 8, '3': 4}}}]", True),
        ("decorators: [{resize: {size: [32, {by_epoch: {'0': 8}}], interpolation: {by_epoch: {'0': nearest}}}}]", True),
        ("decorators: [{batch: {batch_size: {by_epoch: 8}}}]", False),
        ("delimeter: x", False),
        ("on_error: skipp", False),
        ("num_workers: many", False),
        ("decorators: shuffle", False),
        ("decorators: [shufle]", False),
        ("decorators: [{bach: 8}]", False),
        ("decorators: [memory]", False),
        ("decorators: [take]", False),
        ("decorators: [{take: }]", False),
        ("decorators: [{batch: eight}]", False),
        ("decorators: [{batch: {batch_size: 8, droplast: true}}]", False),
        ("decorators: [{batch: {batch_size: 8, lod: [1]}}]", False),
        ("decorators: [{batch: 8, shuffle: }]", False),
    ],
)
def test_it_agrees_with_the_check_of_a_real_run(editor, keys, right):
    section = yaml.safe_load(f"{{{keys}}}")
    if "reader_function" not in section:
        section |= {"reader_function": "label_list", "path": "a.txt"}
    config = as_config({"TrainReader": section})
    assert editor.is_valid(dict(config)) == right
    if right:
        plan_section(config, ("TrainReader",), section, "train")
    else:
        with pytest.raises(ConfigError):
            plan_section(config, ("TrainReader",), section, "train")


def test_the_command_includes_a_configs_plugins(tmp_path, editor):
    (tmp_path / "mine.py").write_text(
        "from feedline.registry import register\n"
        "@register('blur')\ndef blur(sample, radius: int = 1): return sample\n"
        "@register('ones')\ndef ones(count: int): yield {}\n"
    )
    (tmp_path / "c.yml").write_text("Global: {plugins: mine.py}")
    ours = checker(json.loads(run_feedline("schema", "-c", "c.yml", cwd=tmp_path).stdout))

    def config(**options):
        return {"TrainReader": {"reader_function": "ones", "count": 3, "decorators": [{"blur": options}]}}

    assert ours.is_valid(config(radius=2)) and not editor.is_valid(config(radius=2))
    assert not ours.is_valid(config(radios=2)) and not ours.is_valid(config(radius="wide"))


@pytest.mark.parametrize(
    ("sections", "right"),
    [
        ("Trainer: {epochs: 3, precision: bf16, loggers: tensorboard}, Loss: null", True),
        ("Metrics: {a: {function: f, targets: [{boxes: boxes}]}}, Scheduler: {function: f, interval: epoch}", True),
        ("Trainer: {epoch: 3}", False),
        ("Trainer: {precision: half}", False),
        ("Loss: {function: f, target: [label]}", False),
        ("Metrics: {a: {function: f, option: {}}}", False),
        ("Optimizer: adam", False),
    ],
)
def test_it_agrees_with_the_launch(editor, sections, right):
    config = yaml.safe_load(f"{{Model: {{function: f, inputs: [x]}}, {sections}}}")
    assert editor.is_valid(config) == right
    if right:
        read_sections(as_config(config))
    else:
        with pytest.raises(ConfigError):
            read_sections(as_config(config))
