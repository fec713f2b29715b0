"""The stock readers against what the original yielded."""

import os
import shutil

import numpy as np
import pytest

from feedline.registry import check_reader, load_config, reader_main
from support import ROOT, comparable_pixels, read

FIXTURES = ROOT / "tests/fixtures/paddleocr"
CASES = [path.stem.rpartition("_")[::2] for path in sorted((FIXTURES / "expected").glob("*.npz"))]
MAPS = ["shrink_map", "shrink_mask", "threshold_map", "threshold_mask"]


@pytest.fixture(autouse=True)
def in_the_fixtures(monkeypatch):
    monkeypatch.chdir(FIXTURES)


def assert_matches(found, expected, field):
    assert np.shape(found) == expected.shape and np.asarray(found).dtype == expected.dtype, field
    if field in ("image", "threshold_map"):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5, err_msg=field)
    elif field in MAPS:
        where = comparable_pixels(expected)
        np.testing.assert_array_equal(found[where], expected[where], err_msg=field)
    else:
        np.testing.assert_array_equal(found, expected, err_msg=field)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("name", "mode"), [case for case in CASES if case[1] != "targets"])
def test_samples_equal_the_originals(name, mode, workers):
    expected = np.load(f"expected/{name}_{mode}.npz")
    batched, fields = "batch_sizes" in expected, expected["fields"].tolist()
    overrides = [] if batched else [f"Global.infer_img=./data/{name[:3]}"]
    samples = read(load_config(f"configs/{name}.yml", [*overrides, f"Global.num_workers={workers}"]), mode)
    if batched:
        assert [len(batch) for batch in samples] == expected["batch_sizes"].tolist()
        assert {type(batch) for batch in samples} == {list}
        samples = [sample for batch in samples for sample in batch]
    for stem, sample in zip(expected["names"], samples, strict=True):
        assert type(sample) is (list if name == "det_db" else np.ndarray if len(fields) == 1 else tuple)
        for field, value in zip(fields, [sample] if len(fields) == 1 else sample, strict=True):
            plain = {"ratio": tuple, "path": str, "label": int if name == "cls" else np.ndarray}
            assert type(value) is plain.get(field, np.ndarray)
            # The original also joins a folder and a name by the system's separator.
            assert_matches(value.replace(os.sep, "/") if field == "path" else value, expected[f"{stem}.{field}"], field)


def test_db_targets_equal_the_originals_with_the_true_area():
    expected = np.load("expected/det_db_targets.npz")
    section = "{reader_function: label_list, path: data/det_labels.txt, root: data, decorators: "
    config = load_config(
        "configs/det_db.yml", ["EvalReader=", f"EvalReader={section}[decode_polygons, decode_image, db_targets]}}"]
    )
    for page, sample in zip(["p0", "p1", "p2.true_area"], read(config, "eval"), strict=True):
        assert_matches(sample["ignore"], expected[f"{page}.ignore_out"], "ignore")
        for field in MAPS:
            assert_matches(sample[field], expected[f"{page}.{field}"], field)


@pytest.mark.parametrize("name", ["rec_ctc", "rec_attention", "rec_srn", "rec_ch", "rec_lmdb", "cls"])
def test_training_shuffles_the_samples_of_eval(name):
    def contents(mode):
        config = load_config(f"configs/{name}.yml", ["Global.train_batch_size_per_card=1"])
        return [[np.asarray(value).tobytes() for value in sample] for batch in read(config, mode) for sample in batch]

    trained, evaluated = contents("train"), contents("eval")
    assert trained != evaluated and sorted(trained) == sorted(evaluated)


def test_db_training_has_the_originals_layout():
    batches = read(load_config("configs/det_db.yml", ["Global.image_shape=[3, 96, 160]"]))
    assert [len(batch) for batch in batches] == [1, 1, 1]
    for [sample] in batches:
        assert type(sample) is tuple and {array.dtype for array in sample} == {np.dtype(np.float32)}
        assert [array.shape for array in sample] == [(3, 96, 160), *[(96, 160)] * 4]
    assert any(sample[1].any() for [sample] in batches)


@pytest.mark.parametrize(
    ("name", "mode"), [("rec_ctc", "train"), ("cls", "train"), ("det_db", "train"), ("rec_lmdb", "eval")]
)
def test_stock_readers_repeat_and_resume(name, mode):
    check_reader(load_config(f"configs/{name}.yml", ["Global.distort=true"]), mode, workers=[2])


@pytest.mark.parametrize(("name", "kind"), [("recognition", "rec"), ("direction", "cls"), ("detection_db", "det")])
def test_the_native_configs_run(name, kind, tmp_path):
    for folder in (kind, "test"):
        shutil.copytree(f"data/{kind}", tmp_path / folder)
    for split in ("train", "eval"):
        shutil.copy(f"data/{kind}_labels.txt", tmp_path / f"{split}.txt")
    small = ["Global.batch_size=2", "Global.size=[48, 96]", "Global.eval_size=[64, 96]"]
    config = load_config(ROOT / f"configs/{name}.yml", [f"Global.data={tmp_path}", *small])
    for mode in ("train", "eval", "test"):
        check_reader(config, mode, workers=[1] * (mode == "train"))
    with reader_main(config, "train") as reader:
        assert reader.spec["image"].shape == (2, 3, 48, 96)
