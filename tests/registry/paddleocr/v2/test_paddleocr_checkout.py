"""A user's own checkout of PaddleOCR: its operators, collate classes, data sets and scripts."""

import sys

import dill
import pytest
import yaml

from feedline.readers import ConfigError
from feedline.registry import check_reader
from feedline.registry.paddleocr.v2.edits import digests
from paddle_recipes import BOXES, config_with, epoch, loader_of, paddle, section, write_lines, write_pages  # noqa: F401
from support import run_feedline

pytestmark = pytest.mark.usefixtures("paddle")

DATA = """
import random, threading, warnings
import numpy as np

warnings.simplefilter("ignore")

class Scribble:
    def __init__(self, max_text_length, level=0, **_):
        self.length, self.level, self.lock = max_text_length, level, threading.Lock()

    def __call__(self, data):
        data["image"][...] = self.level
        data["drawn"] = [random.random(), np.random.rand(), self.length]
        return None if data["label"] == "bad" else data

class Shift:
    ext_data_num = 2

    def __init__(self, **_):
        pass

    def __call__(self, data):
        data["polys"] += len(data["ext_data"]) + data["ext_data"][0]["ignore_tags"].sum()
        return data

RecAug = IaaAugment = Scribble

def create_operators(entries, settings):
    [[(name, arguments)]] = [entry.items() for entry in entries]
    if name not in globals():
        raise NameError(name=name)
    return [globals()[name](**{**(arguments or {}), **settings})]

def build_dataloader(config, mode, device, logger, seed=None):
    return "stock"

def set_signal_handlers():
    raise SystemExit("handlers were set")
"""
COLLATE = """
import numpy as np

class Widths:
    def __call__(self, samples):
        return np.array([image.shape[1] for image, _ in samples]), {"labels": [label for _, label in samples]}
"""
SCRIPT = """
import sys, yaml
from ppocr.data import build_dataloader, set_signal_handlers
from feedline.registry.paddleocr.v2.edits import digests

if __name__ == "__main__":
    set_signal_handlers()
    config = yaml.safe_load(open(sys.argv[2]))
    train, evaluation = (build_dataloader(config, mode, None, None) for mode in ("Train", "Eval"))
    print(sys.argv[1:], len(train), evaluation)
    sys.exit(3)
"""


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    files = {"ppocr/__init__": "", "ppocr/data/__init__": DATA, "ppocr/data/collate_fn": COLLATE, "tools/train": SCRIPT}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.py").write_text(text)
    write_lines(tmp_path, ["a", "bb", "bad", "cccc"])
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names = ["ppocr", "ppocr.data", "ppocr.data.collate_fn"]
    earlier = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    yield
    for name in names:
        sys.modules.pop(name, None)
    sys.modules.update(earlier)


def test_an_operator_of_the_users_is_seeded_counted_and_given_global():
    part = section("lines.txt", [{"Scribble": {"max_text_length": 1}}], "drawn label", 3)
    config = config_with(part, part)
    loader = loader_of(config, "Eval")
    [[[first, second, length], labels]] = epoch(loader)
    assert (len({*first, *second}), length.tolist(), labels) == (6, [25] * 3, ["a", "bb", "cccc"])
    assert loader.reader.bad_samples == {"rejected by Scribble": 1}
    check_reader(config, workers=[2])
    assert len(list(dill.loads(dill.dumps(loader.reader.reader)))) == 1


@pytest.mark.parametrize(
    ("operator", "keys"),
    [
        ({"RecAug": {"level": 7}}, {"ppocr_operators": ["RecAug"]}),
        ({"IaaAugment": {"level": 7, "augmenter_args": [{"type": "Affine", "args": {"shear": 5}}]}}, {}),
    ],
)
def test_a_stock_name_comes_from_ppocr_if_it_is_listed_or_has_other_arguments(operator, keys):
    [images] = epoch(loader_of(config_with(section("lines.txt", [operator], "image", 1, **keys))))[0]
    assert (images == 7).all()


def test_an_operator_gets_polygons_and_partners_under_paddleocrs_keys(tmp_path):
    part = section(write_pages(tmp_path), ["DetLabelEncode", "Shift", "MakeShrinkMap"], "polys", 1)
    assert ((epoch(loader_of(config_with(part)))[0][0] - 3) == [BOXES]).all()


@pytest.mark.parametrize("mode", ["Train", "Eval"])
def test_a_collate_class_of_the_users(mode):
    part = section("lines.txt", [], "image label")
    part["loader"].update(collate_fn="Widths", num_workers=1)
    loader = loader_of(config_with(part, part), mode)
    widths, rest = epoch(loader)[0]
    loader.close()
    assert (widths.tolist(), rest) == ([26, 44], {"labels": ["a", "bb"]})


def test_an_unknown_operator_is_named_with_and_without_ppocr(monkeypatch):
    config = config_with(section("lines.txt", ["RecAugg"], "image"))
    with pytest.raises(ConfigError, match=r"RecAugg: neither feedline nor your ppocr .* Did you mean 'RecAug'"):
        loader_of(config)
    monkeypatch.setitem(sys.modules, "ppocr.data", None)
    with pytest.raises(ConfigError, match=r"Did you mean 'RecAug'.* root of your PaddleOCR checkout"):
        loader_of(config)


def test_the_command_runs_a_script_on_our_loader_and_leaves_other_data_sets_to_ppocr(tmp_path):
    (tmp_path / "tools/paddle.py").write_text("to_tensor = None")
    config = config_with(section("lines.txt", [], "label"), {"dataset": {"name": "PubTabDataSet"}})
    (tmp_path / "c.yml").write_text(yaml.safe_dump(config))
    done = run_feedline("paddleocr", "tools/train.py", "-c", "c.yml", "--help")
    assert (done.returncode, done.stdout) == (3, "['-c', 'c.yml', '--help'] 2 stock\n"), done.stderr
    assert "PaddleOCR's own loader reads it" in done.stderr


def test_an_edited_stock_operator_runs_in_place_of_the_built_in_one(tmp_path, caplog):
    (tmp_path / "ppocr/data/imaug").mkdir()
    (tmp_path / "ppocr/data/imaug/rec_img_aug.py").write_text("class RecAug:\n    edited = True\n")
    for trusted, is_theirs in (([], True), (["RecAug"], False)):
        caplog.clear()
        part = section("lines.txt", [{"RecAug": {"level": 7}}], "image", stock_operators=trusted)
        part["loader"]["batch_size_per_card"] = 1
        assert (epoch(loader_of(config_with(part)))[0][0] == 7).all() == is_theirs
        assert ("Your ppocr's RecAug" in caplog.text) == is_theirs


def test_an_edit_is_seen_in_what_an_operator_uses_and_not_in_comments_or_other_code(tmp_path):
    def digest(*edit):
        (tmp_path / "ppocr/data/imaug").mkdir(exist_ok=True)
        files = {"a": "class RecAug(Base):\n  'Doc.'\n  def f(self): return helper(SIZE)\nSIZE = 32\nOTHER = 5"}
        files["b"] = "class Base: level = 1\ndef helper(x): return x * 2  # twice"
        for name, text in files.items():
            (tmp_path / f"ppocr/data/imaug/{name}.py").write_text(text.replace(*edit))
        return digests(tmp_path / "ppocr", ["RecAug"])["RecAug"]

    stock = digest("", "")
    assert {digest(*edit) for edit in (("Doc.", "Text"), ("twice", ""), ("= 5", "= 6"), ("x * 2", "(x*2)"))} == {stock}
    assert stock not in {digest(*edit) for edit in (("32", "48"), ("level = 1", "level = 0"), ("x * 2", "x + 2"))}
