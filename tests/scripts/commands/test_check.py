import json
import os
import shutil
import textwrap

import numpy as np
import pytest
import yaml

from feedline.scripts.cli import main
from support import encoded, picture, run_feedline, write_label_list

LABELS = ["ok", "fine", "Héé", "muchtoolong", "gone", "cut", "twin", "other", "Toolonganyway", "last"]
STEPS = ["decode_image", {"resize_pad": [8, 16]}, {"encode_text": {"max_length": 5}}]
BAD = [
    ("train.txt:3", "unknown character"),
    ("train.txt:4", "label too long"),
    ("train.txt:5", "missing file"),
    ("train.txt:6", "damaged image"),
    ("train.txt:9", "unknown character"),
    ("train.txt:12", "no delimiter"),
]


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with write_label_list(tmp_path, LABELS, "train.txt").open("a") as file:
        file.write("\n1.png no tab\n")
    (tmp_path / "4.png").unlink()
    (tmp_path / "5.png").write_bytes(encoded(picture(), ".jpg")[:-300])
    (tmp_path / "9.png").write_bytes(encoded(picture(10, 100)))
    (tmp_path / "new.png").write_bytes(encoded(picture(seed=99)))
    shutil.copy("6.png", "7.png")
    shutil.copy("1.png", "copy.png")
    (tmp_path / "eval.txt").write_text("new.png\tnew\ncopy.png\tfine\n")


def section(path, *steps, **keys):
    return {"reader_function": "label_list", "path": path, "decorators": list(steps), **keys}


def write(**sections):
    with open("config.yml", "w") as file:
        yaml.safe_dump(sections, file)


@pytest.fixture
def check(capsys):
    def run(train, *arguments, **sections):
        write(TrainReader=train, **sections)
        code = main(["check", "-c", "config.yml", "--json", "-w", "0", *arguments])
        report = json.loads(capsys.readouterr().out)
        assert code == (0 if report["ok"] else 1)
        return report

    return run


def bad_of(report, mode="train"):
    return [(bad["place"], bad["reason"]) for bad in report["modes"][mode]["bad_samples"]]


def test_the_whole_report(check):
    report = check(section("train.txt", *STEPS), EvalReader=section("eval.txt", *STEPS))
    train, evaluation = report["modes"]["train"], report["modes"]["eval"]
    assert (report["version"], report["ok"], train["samples"], train["good"], train["errors"]) == (1, False, 11, 5, [])
    assert bad_of(report) == BAD
    assert train["bad_samples"][1] == {
        "place": "train.txt:4",
        "step": "encode_text",
        "reason": "label too long",
        "message": "the label has 11 characters, and max_length is 5. Raise it.",
    }
    assert train["bad_by_reason"]["unknown character"] == 2
    assert (train["missing_characters"], train["long_labels"]) == ({"é": 2, "H": 1, "T": 1}, 2)
    assert train["duplicates"] == [{"places": ["train.txt:7", "train.txt:8"], "labels_differ": True}]
    assert train["spread"] == {
        "height": {"min": 10, "p5": 10, "median": 20, "p95": 20, "max": 20},
        "width": {"min": 40, "p5": 40, "median": 40, "p95": 100, "max": 100},
        "label_length": {"min": 2, "p5": 2, "median": 4, "p95": 13, "max": 13},
    }
    assert evaluation["also_in_train"] == [{"place": "eval.txt:2", "train_place": "train.txt:2"}]
    assert check(section("train.txt", *STEPS), "-w", "2", EvalReader=section("eval.txt", *STEPS)) == report


def test_the_text_report_and_the_exit_status():
    write(TrainReader=section("train.txt", *STEPS), EvalReader=section("eval.txt", *STEPS))
    result = run_feedline("check", "-c", "config.yml")
    assert (result.returncode, result.stderr) == (1, "")
    for part in (
        "train: 11 samples, 5 good, 6 bad",
        "train.txt:5: no image file at '4.png'",
        "2 x 'é' (U+00E9)",
        "labels longer than max_length: 2",
        "train.txt:7 = train.txt:8 (the labels differ)",
        "eval.txt:2 = train.txt:2",
        "height: min 10, p5 10, median 20, p95 20, max 20",
        "FAILED. Bad samples: 6. Other errors: 0.",
    ):
        assert part in result.stdout


def test_clean_data_passes(capsys):
    write(TrainReader=section("train.txt", *STEPS), EvalReader=section("eval.txt", *STEPS, {"batch": 2}))
    assert main(["check", "-c", "config.yml", "-m", "eval", "-w", "0"]) == 0
    assert capsys.readouterr().out.splitlines()[::4] == ["eval: 2 samples, 2 good, 0 bad", "OK"]


@pytest.mark.parametrize("on_error", ["raise", "skip", "replace"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["shuffle", {"shard": {"num_shards": 4, "shard_id": 1, "mask": "real"}}], [{"batch": 2}]),
        (["repeat"], [{"batch": 2}, {"take": 1}, "prefetch"]),
        (["shuffle", {"take": 2}, {"repeat": 3}], [{"multiprocess": 1}]),
        ([], [{"batch": {"batch_size": 7, "drop_last": True}}]),
    ],
)
def test_every_sample_is_read_once_whatever_the_chain_chooses(check, on_error, before, after):
    report = check(section("train.txt", *before, *STEPS, *after, on_error=on_error, max_bad_share=0.01))
    assert (bad_of(report), report["modes"]["train"]["samples"], report["modes"]["train"]["errors"]) == (BAD, 11, [])


def test_a_batch_size_that_leaves_no_batch_is_reported_beside_the_bad_samples(check):
    report = check(section("train.txt", *STEPS, {"batch": {"batch_size": 64, "drop_last": True}}))
    assert bad_of(report) == BAD
    assert "drop_last leaves no batch" in report["modes"]["train"]["errors"][0]


def test_splits_of_one_list_do_not_overlap(check):
    report = check(section("train.txt", {"skip": 2}, "shuffle"), EvalReader=section("train.txt", {"take": 2}))
    assert [(mode["samples"], mode["also_in_train"]) for mode in report["modes"].values()] == [(9, []), (2, [])]


@pytest.mark.parametrize("combiner", [{"reader_function": "concat"}, {"reader_function": "mix", "weights": [1, 100]}])
def test_nested_readers_go_through_the_outer_steps(check, combiner):
    parts = [section("train.txt", "shuffle", "decode_image"), section("eval.txt", "decode_image")]
    report = check({**combiner, "readers": parts, "decorators": STEPS[1:], "on_error": "skip"})
    assert (bad_of(report), report["modes"]["train"]["samples"], report["modes"]["train"]["errors"]) == (BAD, 13, [])
    assert {"places": ["train.txt:2", "eval.txt:2"], "labels_differ": False} in report["modes"]["train"]["duplicates"]


def test_zipped_readers(check):
    extra = {"reader_function": "memory", "data": {"weight": list(range(11))}}
    parts = [section("train.txt", "decode_image"), extra]
    report = check({"reader_function": "zip", "readers": parts, "decorators": STEPS[1:]})
    assert sorted(bad_of(report)) == sorted(BAD)
    assert report["modes"]["train"]["missing_characters"] == {"é": 2, "H": 1, "T": 1}


def test_one_unreadable_list_or_mode_does_not_hide_the_others(check, tmp_path):
    (tmp_path / "gbk.txt").write_bytes("0.png\t中文\n".encode("gbk"))
    parts = [section("gbk.txt"), section("train.txt")]
    report = check({"reader_function": "concat", "readers": parts, "decorators": STEPS}, EvalReader={"pth": "x"})
    assert bad_of(report) == BAD
    assert report["modes"]["train"]["errors"][0].startswith("gbk.txt:1: the bytes")
    assert "reader_function is missing" in report["modes"]["eval"]["errors"][0]


def test_dropped_characters_and_the_dictionarys_oddities_are_no_errors(check, tmp_path):
    (tmp_path / "dict.txt").write_text("n\ne\nn\n")
    chain = section("eval.txt", {"encode_text": {"dictionary": "dict.txt", "unknown": "drop", "max_length": 2}})
    report = check(chain, TestReader=chain)
    train = report["modes"]["train"]
    assert (report["ok"], train["missing_characters"], train["long_labels"]) == (True, {"w": 1, "f": 1, "i": 1}, 0)
    assert train["notes"]["unknown character 'w' dropped"] == 1
    assert report["warnings"] == ["dict.txt:3: 'n' repeats line 1; the later id is used."]


@pytest.mark.parametrize("options", [{}, {"pad": True}, {"lists": "image"}, {"batch_size": 1}])
def test_shapes_that_cannot_share_a_batch(check, options):
    errors = check(section("train.txt", "decode_image", {"batch": {"batch_size": 2, **options}}))["modes"]["train"][
        "errors"
    ]
    expected = "'image': it is (20, 40, 3) in train.txt:1, but (10, 100, 3) in train.txt:10"
    assert [expected in error for error in errors] == ([] if options else [True])


def test_class_numbers_that_differ_between_splits(check, tmp_path):
    for number, name in enumerate(["train/ant", "train/bee", "eval/bee"]):
        os.makedirs(name)
        shutil.copy(f"{number}.png", name)
    train, evaluation = ({"reader_function": "image_folder", "path": path} for path in ("train", "eval"))
    assert check(train, EvalReader=evaluation)["ok"]
    [error] = check(train, EvalReader={**evaluation, "classes": ["bee", "ant"]})["modes"]["eval"]["errors"]
    assert "'bee' has the number 0 here, but 1 in training" in error
    assert check(train, EvalReader={**evaluation, "classes": "train"})["ok"]


PLUGIN = """
    import itertools, os, signal
    from feedline.readers import StreamDecorator
    from feedline.registry import register

    @register("check_counting")
    def counting():
        print("noise")
        return ({"x": x} for x in itertools.count())

    @register("check_breaking_off")
    def breaking_off():
        yield from ({"x": x} for x in range(5))
        raise RuntimeError("the feed broke")

    @register("check_fussy")
    def fussy(sample, deadly: int = -1):
        if sample["x"] == deadly:
            os.kill(os.getpid(), signal.SIGKILL)
        return {"x": 1 / (int(sample["x"]) - 3)}

    @register("check_twice")
    class Twice(StreamDecorator):
        def decorate(self, samples):
            for sample in samples:
                yield from (sample, sample)
"""


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    path = tmp_path_factory.mktemp("plugin") / "checked.py"
    path.write_text(textwrap.dedent(PLUGIN))
    return {"Global": {"plugins": [str(path)]}}


def test_a_sample_that_kills_its_worker_is_named(check, plugins):
    source = {"reader_function": "memory", "data": {"x": list(range(9))}, "decorators": [{"check_fussy": 7}]}
    report = check(source, "-w", "2", **plugins)
    assert bad_of(report) == [
        ("memory sample 3", "ZeroDivisionError in map(fussy)"),
        ("memory sample 7", "kills its worker"),
    ]
    assert report["modes"]["train"]["samples"] == 9


def test_a_stream_that_breaks_off(check, plugins):
    report = check({"reader_function": "check_breaking_off", "decorators": ["check_fussy", "check_twice"]}, **plugins)
    train = report["modes"]["train"]
    assert (train["samples"], train["good"], len(train["bad_samples"])) == (5, 4, 1)
    assert train["errors"] == ["RuntimeError: the feed broke"]


def test_an_endless_stream_is_read_as_far_as_asked(check, plugins):
    source = {"reader_function": "generator", "function": "check_counting"}
    assert check(source, "-n", "300", **plugins)["modes"]["train"]["samples"] == 300
    assert check({**source, "decorators": ["shuffle", {"take": 50}]}, **plugins)["modes"]["train"]["samples"] == 50


def test_samples_without_images_are_compared_whole(check):
    report = check({"reader_function": "memory", "data": {"x": [1, 2, 1, 1], "y": [[0], [0], [0], [5]]}})
    assert [group["places"] for group in report["modes"]["train"]["duplicates"]] == [
        ["memory sample 0", "memory sample 2"]
    ]


def test_a_record_format(check, tmp_path):
    rows = np.random.default_rng(0).integers(0, 10, (4, 3073), np.uint8)
    rows[3] = rows[1]
    (tmp_path / "data_batch_1.bin").write_bytes(rows.tobytes())
    train = check({"reader_function": "cifar10", "path": "data_batch_1.bin"})["modes"]["train"]
    assert (train["good"], len(train["duplicates"]), train["spread"]["width"]["max"]) == (4, 1, 32)


def test_a_config_without_readers(capsys):
    write(Global={"seed": 1})
    assert main(["check", "-c", "config.yml"]) == 1
    assert "has nothing to check" in capsys.readouterr().err
