"""Saved states rely on each step's name, options, draws and cursor. See tests/fixtures/pinned/README.md."""

import io
import itertools
import json
import os
import shutil
import tarfile

import cv2
import numpy as np
import pytest
import yaml

from feedline.readers.engine.chain import walk
from feedline.registry import load_config, reader_main
from feedline.registry.names import BUILT_IN
from kernel_paths import ON_X86
from support import ROOT, needs

FIXTURES = ROOT / "tests/fixtures"
RECORDED = FIXTURES / "pinned/recorded"
CHAINS = {
    name: chain
    for path in sorted(FIXTURES.glob("pinned/*.yml"))
    for name, chain in yaml.safe_load(path.read_text("utf-8")).items()
}
# OpenCV chooses its code by the CPU, and these chains use calls that round differently in each choice.
ROUNDED_BY_CPU = {"color_jitter", "rand_augment", "paddleocr_cls_train", "pp_ocr_rec", "pp_ocr_det_v6"}
ROUNDED_BY_CPU |= {"audio_folder", "video_folder"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    home = tmp_path_factory.mktemp("pinned")
    for part in ("paddleocr/configs", "paddleocr/data", "records", "pinned"):
        shutil.copytree(FIXTURES / part, home / part.rpartition("/")[2])
    for name in ("cls", "det"):
        shutil.copytree(home / "data" / name, home / "classes" / name)
    for name, width in (("cifar10/data_batch_1.bin", 3073), ("cifar100/train.bin", 3074)):
        (home / name).parent.mkdir()
        (np.arange(8 * width) % 251).astype(np.uint8).tofile(home / name)
    (home / "shards").mkdir()
    for shard in range(6):
        with tarfile.open(home / f"shards/{shard}.tar", "w", format=tarfile.USTAR_FORMAT) as file:
            for row in range(3 + shard):
                member = tarfile.TarInfo(f"{shard}-{row}.cls")
                member.size = 1
                file.addfile(member, io.BytesIO(b"%d" % row))
    return home


def opened(name):
    chain = {key: value for key, value in CHAINS[name].items() if key != "needs"}
    if "config" in chain:
        config = load_config(chain["config"], [*chain.get("overrides", ()), "Global.seed=7"])
        return reader_main(config, chain.get("mode", "train"))
    return reader_main({"Global": {"seed": 7}, "TrainReader": chain}, "train")


def advanced(reader):
    """The state after one batch of epoch 1."""
    reader.epoch = 1
    reader.read_next()
    return json.loads(json.dumps(reader.state_dict()))


def following(reader):
    """The next two batches and the first of the epoch after, with a state behind each."""
    found = {}
    for at, batch in enumerate(itertools.chain(itertools.islice(reader, 2), itertools.islice(lazily(reader), 1))):
        state = reader.state_dict()
        found.update(leaves(str(at), {"batch": batch, "place": [state["epoch"], state["cursor"]]}))
    return found


def lazily(reader):
    yield from reader


def leaves(name, value):
    if isinstance(value, (dict, list, tuple)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(f"{name}.{key}", item)
    elif isinstance(value, bytes):
        yield name, np.frombuffer(value, np.uint8)
    else:
        yield name, np.array(value.replace("\\", "/") if isinstance(value, str) else value)


def record(name):
    with opened(name) as reader:
        about = {
            "state": advanced(reader),
            "options": [type(step).__name__ for step in walk(reader.reader)],
            "opencv": cv2.__version__,
        }
    with opened(name) as reader:
        reader.load_state_dict(about["state"])
        np.savez_compressed(RECORDED / f"{name}.npz", about=json.dumps(about), **following(reader))


def assert_same(found, expected, same_rounding, name):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), name
    if expected.ndim >= 2 and expected.size > 100 and not same_rounding:
        step = 2 if expected.dtype == np.uint8 or expected.max() > 100 else 0.04
        assert (np.abs(found.astype(float) - expected) > step).mean() < 0.05, name
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5, err_msg=name)
    else:
        np.testing.assert_array_equal(found, expected, err_msg=name)


@pytest.mark.parametrize("name", [pytest.param(n, marks=needs(*chain.get("needs", ()))) for n, chain in CHAINS.items()])
def test_a_pinned_chain_continues_from_its_stored_state(name, folder, monkeypatch):
    monkeypatch.chdir(folder)
    if os.environ.get("FEEDLINE_RECORD") and not (RECORDED / f"{name}.npz").exists():
        record(name)
    expected = dict(np.load(RECORDED / f"{name}.npz"))
    about = json.loads(expected.pop("about").item())
    with opened(name) as reader:
        reader.load_state_dict(about["state"])
        found = following(reader)
    assert list(found) == list(expected)
    same_rounding = ON_X86 and about["opencv"] == cv2.__version__ and name not in ROUNDED_BY_CPU
    for key, value in found.items():
        assert_same(value, expected[key], same_rounding, key)


def test_every_built_in_step_is_pinned():
    recorded = [json.loads(np.load(RECORDED / f"{name}.npz")["about"].item()) for name in CHAINS]
    assert {step.__name__ for step in BUILT_IN.values()} - {
        name for about in recorded for name in about["options"]
    } == set()
