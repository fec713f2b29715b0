"""Users' own classes, written for PaddleOCR."""

import copy
import json
import os
import random
import signal
import textwrap

import cv2
import numpy as np
import pytest

from feedline.readers import ConfigError, DataError, StateError
from feedline.registry import load_config, reader_main
from feedline.scripts.cli import main
from processes import alive, children, eventually, needs_proc, script
from support import ROOT, read


class Strided:
    """Shuffles with the global generator, then takes its stride, and batches."""

    def __init__(self, params):
        self.workers, self.size = params["num_workers"], params["train_batch_size_per_card"]
        self.numbers, self.make = list(range(params["count"])), params.get("make", int)

    def __call__(self, process_id):
        def reader():
            random.shuffle(self.numbers)
            own = self.numbers[process_id :: self.workers]
            for start in range(0, len(own), self.size):
                yield [self.make(number) for number in own[start : start + self.size]]

        return reader


def custom(function=Strided, workers=4, count=50, seed=0, **keys):
    section = {"reader_function": function, "num_workers": workers, "count": count, **keys}
    return {"Global": {"seed": seed, "train_batch_size_per_card": 3}, "TrainReader": section, "EvalReader": section}


def flat(batches):
    return [item for batch in batches for item in batch]


@pytest.mark.parametrize("workers", [0, 1, 4])
def test_a_shuffle_then_stride_reader_delivers_each_sample_once(workers):
    with reader_main(custom(workers=workers), "train") as reader:
        first, second = flat(reader()), flat(reader())
    assert sorted(first) == sorted(second) == list(range(50)) and first != second
    assert first == flat(read(custom(workers=workers))) != flat(read(custom(workers=workers, seed=1)))


def test_each_lane_has_a_process_and_its_own_chance_after_its_first_item():
    batches = read(custom(count=48, make=lambda _: (os.getpid(), random.random(), np.random.random())))
    pids = [batch[0][0] for batch in batches]
    assert pids == pids[:4] * 4 and len({*pids, os.getpid()}) == 5
    assert len({draw for _, *draws in flat(batches[4:]) for draw in draws}) == 2 * 36


def test_lanes_of_unequal_length_are_merged_in_turn():
    def counted(params):
        return lambda lane: lambda: (f"{lane}.{number}" for number in range([3, 0, 1][lane]))

    assert read(custom(counted, 3)) == ["0.0", "2.0", "0.1", "0.2"]


def test_params_and_calls_follow_the_protocol():
    calls = []

    class Recorder:
        def __init__(self, params):
            calls.append(copy.deepcopy(params))
            params["nested"].append(1)

        def __call__(self, argument):
            calls.append(argument)
            return lambda: iter([os.getpid()])

    config = custom(Recorder, 2, nested=[0], shared="section", hidden="section")
    config["Global"] |= {"shared": "global", "hidden": None}
    before = copy.deepcopy(config)
    assert os.getpid() not in read(config) and read(config, "eval") == [os.getpid()]
    params = {**config["Global"], **config["TrainReader"], "shared": "global"}
    assert calls == [{**params, "mode": "train"}, 0, 1, {**params, "mode": "eval"}, "eval"]
    assert config == before


def test_a_class_is_imported_by_name_and_gets_a_codec(tmp_path, monkeypatch):
    source = """
        class Words:
            def __init__(self, params):
                self.char_ops = params["char_ops"]

            def __call__(self, process_id):
                return lambda: iter([self.char_ops.encode("Ab!").tolist()])
    """
    (tmp_path / "paddle_style_words.py").write_text(textwrap.dedent(source))
    monkeypatch.chdir(tmp_path)
    assert read(custom("paddle_style_words,Words", 1, character_type="en", loss_type="ctc")) == [[10, 11]]


def test_the_callers_generators_are_left_alone():
    before = random.getstate(), np.random.get_state()[1].tolist()
    read(custom(workers=0, make=lambda _: np.random.random()))
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def test_lanes_resume_from_any_batch():
    config = custom(workers=2, count=14, make=lambda number: (number, random.random()))
    with reader_main(config, "train") as reader, reader_main(config, "train") as restored:
        states, batches = zip(*((reader.state_dict(), batch) for batch in reader), strict=True)
        for done, state in enumerate(states[:-1], 1):
            restored.load_state_dict(state)
            assert list(restored) == list(batches[done:])


def test_a_state_from_another_number_of_lanes_is_refused():
    with pytest.raises(StateError, match="lanes"):
        reader_main(custom(workers=2), "train").load_state_dict(reader_main(custom(workers=3), "train").state_dict())


def test_an_exception_keeps_its_type_and_names_the_lane():
    with reader_main(custom(make=lambda number: 1 // (number - 7)), "train") as reader:
        for _ in range(2):
            with pytest.raises(ZeroDivisionError) as caught:
                list(reader)
            assert "of Strided's reader" in str(caught.getrepr()) and "number - 7" in str(caught.getrepr())


def test_a_killed_worker_changes_nothing(tmp_path, caplog):
    def die_once(number):
        if number == victim and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return number, random.random()

    victim = None
    expected = read(custom(make=die_once))
    victim = expected[9][1][0]
    assert read(custom(make=die_once)) == expected
    assert (tmp_path / "died").exists() and len(caplog.records) == 1


def test_an_item_that_always_kills_is_an_error():
    with pytest.raises(DataError, match="item 0 of Strided's reader 0: this sample kills its worker"):
        read(custom(workers=1, make=lambda _: os.kill(os.getpid(), signal.SIGKILL)))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda params: None, ConfigError, "lacks __call__"),
        (lambda params: lambda lane: iter([1]), ConfigError, "Return the generator function without calling it"),
        (lambda params: lambda lane: lambda: iter([1, None]), DataError, "item 1 of .* reader 0: .* yielded None"),
        (lambda params: lambda lane: lambda: iter([]), DataError, "has no batches"),
    ],
)
def test_a_broken_protocol_is_explained(function, error, message):
    with pytest.raises(error, match=message):
        read(custom(function, 2))


def test_check_reads_each_item_once(tmp_path, capsys):
    (tmp_path / "c.yml").write_text(json.dumps(custom(f"{__name__},Strided", count=48)))
    assert main(["check", "-c", str(tmp_path / "c.yml"), "-m", "train", "-w", "1", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)["modes"]["train"]
    assert (report["samples"], report["good"], report["duplicates"]) == (16, 16, [])


@needs_proc
def test_early_breaks_leave_no_process_behind():
    before = children()
    with reader_main(custom(), "train") as reader:
        for _ in range(5):
            next(reader())
            assert len(children() - before) == 4
    assert children() <= before


STUCK = """
    import os, sys, time
    from feedline.registry import reader_main

    class Stuck:
        def __init__(self, params):
            pass

        def __call__(self, process_id):
            def reader():
                yield os.getpid()
                time.sleep(100)

            return reader

    reader = reader_main({"TrainReader": {"reader_function": Stuck, "num_workers": 2}}, "train")
    for count, pid in enumerate(reader(), 1):
        print(pid, flush=True)
        if count == int(sys.argv[1]):
            break
"""


@needs_proc
@pytest.mark.parametrize("sent", [None, signal.SIGINT, 9])  # Windows has no name for SIGKILL.
def test_stuck_lanes_end_with_the_trainer(tmp_path, sent):
    with script(tmp_path, STUCK, 0 if sent else 2) as process:
        workers = [int(process.stdout.readline()) for _ in range(2)]
        if sent:
            process.send_signal(sent)
        errors = process.communicate(timeout=30)[1]
        assert process.returncode == -(sent or 0) and errors.count("Traceback") == (sent == signal.SIGINT)
        assert eventually(lambda: not any(map(alive, workers)), 5)


@pytest.fixture
def detection(monkeypatch):
    monkeypatch.chdir(ROOT / "tests/fixtures/paddleocr")

    def config_with(process):
        config = load_config("configs/det_db.yml")
        config["Global"]["process_function"] = lambda params: lambda value: process(params, value)
        return config

    return config_with


def test_a_process_function_gets_lines_as_bytes_and_may_skip_them(detection):
    config = detection(lambda params, line: None if b"p1" in line else (params["img_set_dir"], line))
    with open("data/det_labels.txt", "rb") as file, reader_main(config, "train") as reader:
        assert sorted(reader()) == [[("./data/", line)] for line in file if b"p1" not in line]
        assert reader.notes == {"sample rejected by process_function": 1}


@pytest.mark.parametrize("mode", ["eval", "test"])
def test_a_process_function_gets_bgr_images_and_the_path_is_appended(detection, mode):
    batches = read(detection(lambda params, image: [params["mode"], image]), mode)
    assert [len(batch) for batch in batches] == [2, 1]
    for number, (given_mode, image, path) in enumerate(flat(batches)):
        assert (given_mode, path.replace(os.sep, "/")) == (mode, f"./data/det/p{number}.png")
        assert np.array_equal(image, cv2.imread(path))
