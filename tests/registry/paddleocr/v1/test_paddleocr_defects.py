"""Each test shows that a defect of PaddleOCR's own readers is absent."""

import itertools
import json
import os
import re
import signal
from collections import Counter

import cv2
import numpy as np
import pytest

from feedline.readers import ConfigError, DataError
from feedline.registry import load_config, reader_main
from processes import alive, needs_proc, script
from support import ROOT, encoded, picture, read

FIXTURES = ROOT / "tests/fixtures/paddleocr"


@pytest.fixture(autouse=True)
def in_the_fixtures(monkeypatch):
    monkeypatch.chdir(FIXTURES)


def stock(name, *overrides, **settings):
    return load_config(f"configs/{name}.yml", [*overrides, *(f"Global.{k}={v}" for k, v in settings.items())])


def samples(batches):
    return [sample for batch in batches for sample in batch]


def texts(reader):
    return [reader.char_ops.decode(sample[1]) for sample in samples(reader)]


def labels(config, mode="train"):
    with reader_main(config, mode) as reader:
        return texts(reader)


def images(batches):
    return [sample[0].tobytes() for sample in samples(batches)]


@pytest.fixture
def listed(tmp_path):
    def write(content, name="labels.txt"):
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def thousand(listed):
    path = listed("".join(f"rec/w0{number % 6}.png\t{number}\n" for number in range(1000)))
    return lambda **settings: stock("rec_ctc", label_file_path=path, **{"train_batch_size_per_card": 64, **settings})


def page_line(points, image="det/p0.png"):
    return f"{image}\t{json.dumps([{'transcription': 'text', 'points': points}])}\n"


def test_an_epoch_repeats_no_sample_and_drops_only_one_tail(thousand):
    found = labels(thousand(num_workers=8))
    assert len(found) == len(set(found)) == 960


def test_a_small_lmdb_gives_its_batch_or_an_error():
    assert len(labels(stock("rec_lmdb", num_workers=4, train_batch_size_per_card=8))) == 8
    with pytest.raises(DataError, match="drop_last"):
        read(stock("rec_lmdb", train_batch_size_per_card=64))


def test_augmentation_differs_between_workers_and_epochs(listed):
    path = listed(page_line([[14, 12], [120, 20], [118, 48], [12, 40]]) * 40)
    with reader_main(stock("det_db", label_file_path=path, image_shape=[3, 64, 64]), "train") as reader:
        assert len(set(images(reader) + images(reader))) == 80


def test_the_seed_fixes_the_order_for_any_workers(thousand):
    first = labels(thousand(seed=1, num_workers=3))
    assert first == labels(thousand(seed=1, num_workers=0)) != labels(thousand(seed=2, num_workers=0))


def test_eval_is_in_file_order(thousand):
    assert labels(thousand(), "eval") == list(map(str, range(1000)))


def test_lmdb_is_shuffled_anew_in_each_epoch():
    with reader_main(stock("rec_lmdb"), "train") as reader:
        assert texts(reader) != texts(reader)


TRAINER = """
    import os, signal, subprocess, sys, time
    handlers = lambda: [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    before = handlers()
    from feedline.registry import reader_main

    sleep = [sys.executable, "-c", "import time; time.sleep(100)"]
    bystander = subprocess.Popen(sleep, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    os.chdir(sys.argv[1])
    reader = reader_main("configs/rec_ctc.yml", "train")
    try:
        for batch in reader():
            print(bystander.pid, handlers() == before, flush=True)
            time.sleep(float(sys.argv[2]))
            break
    finally:
        print("finally")
"""


@needs_proc
@pytest.mark.parametrize(("sent", "output"), [(signal.SIGINT, "finally\n"), (signal.SIGTERM, "")])
def test_signals_keep_their_usual_meaning(tmp_path, sent, output):
    with script(tmp_path, TRAINER, FIXTURES, 100) as process:
        bystander, untouched = process.stdout.readline().split()
        process.send_signal(sent)
        assert (process.communicate(timeout=30)[0], process.returncode) == (output, -sent)
        assert untouched == "True" and alive(bystander)


def test_leaving_the_loop_early_does_not_hang_at_exit(tmp_path):
    with script(tmp_path, TRAINER, FIXTURES, 0) as process:
        assert process.communicate(timeout=30)[0].endswith("finally\n") and process.returncode == 0


def test_a_dead_worker_is_replaced_and_an_exception_keeps_its_type(tmp_path):
    class Process:
        def __init__(self, params):
            pass

        def __call__(self, line):
            if not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return {b"det/p0": 0, b"det/p1": 1}[line[:6]]

    config = stock("det_db")
    config["TrainReader"]["process_function"] = Process
    with pytest.raises(KeyError) as caught:
        read(config)
    assert (tmp_path / "died").exists() and "det_labels.txt:3" in str(caught.getrepr())


@pytest.mark.parametrize(
    "points", [[[60, 30], [120, 30], [120, 90], [60, 90]], [[90, 20], [130, 60], [90, 100], [50, 60]]]
)
def test_db_masks_out_no_square(listed, points):
    found = samples(read(stock("det_db", label_file_path=listed(page_line(points) * 200), image_shape=[3, 64, 64])))
    # A crop may hold no more than the edge of a text.
    assert len(found) == 200 and sum(shrunk.any() and mask.all() for _, shrunk, mask, *_ in found) > 190


@pytest.mark.parametrize(
    "points",
    [[[20, 80], [80, 30], [140, 80], [125, 100], [80, 62], [35, 100]], [[80, 20], [120, 60], [80, 100], [40, 60]]],
)
def test_db_keeps_the_shape_of_arches_and_diamonds(listed, tmp_path, points):
    painted = cv2.fillPoly(np.zeros((120, 160, 3), np.uint8), [np.array(points)], (255, 255, 255))
    (tmp_path / "shape.png").write_bytes(encoded(painted))
    path = listed(page_line(points, tmp_path / "shape.png") * 10)
    for image, shrunk, _, _, grown in samples(read(stock("det_db", label_file_path=path))):
        assert grown[image[0] > 0].all() and (image[0][shrunk > 0] > 0).all()


def test_overrides_load_the_reader_file_and_add_keys_and_configs_share_nothing():
    config = stock("rec_ctc", reader_yml="configs/rec_lmdb_reader.yml", note="a=b")
    assert config["TrainReader"]["reader_function"].endswith("LMDBReader") and config["Global"]["note"] == "a=b"
    assert not {"note", "loss_type"} & stock("cls")["Global"].keys()


def test_infer_img_is_read_in_test_only_and_a_null_hides_nothing():
    assert len(read(stock("rec_ctc", "TestReader.infer_img=data/rec"), "test")) == 12
    for mode in ("train", "eval"):
        assert labels(stock("rec_ctc", infer_img="data/cls"), mode) == labels(stock("rec_ctc"), mode)


@pytest.mark.parametrize("name", ["rec_ctc", "cls", "rec_lmdb"])
def test_distort_is_visible_without_a_gpu_and_only_in_training(name):
    plain, distorted = (samples(read(stock(name, distort=flag, use_gpu=False))) for flag in (False, True))
    assert np.median([np.abs(a[0] - b[0]).mean() for a, b in zip(plain, distorted, strict=True)]) > 0.05
    assert images(read(stock(name, distort=True), "eval")) == images(read(stock(name), "eval"))


@pytest.mark.parametrize("reader_yml", ["configs/rec_ch_reader.yml", "configs/rec_lmdb_reader.yml"])
@pytest.mark.parametrize(("tps", "height", "width"), [(True, 32, 320), (False, 32, 640), (False, 48, 960)])
def test_chinese_inference_obeys_tps_and_the_height(tmp_path, reader_yml, tps, height, width):
    for name, columns in (("narrow.png", 20), ("wide.png", 200)):
        (tmp_path / name).write_bytes(encoded(picture(10, columns)))
    config = stock("rec_ch", reader_yml=reader_yml, infer_img=tmp_path, tps=tps, image_shape=[3, height, 320])
    assert [image.shape for image in read(config, "test")] == [(1, 3, height, 320), (1, 3, height, width)]


def test_fewer_lines_than_a_batch_are_evaluated_and_losses_are_totalled(caplog):
    with reader_main(stock("rec_ctc", test_batch_size_per_card=256), "eval") as reader:
        assert [len(batch) for batch in reader] == [10]
        assert reader.bad_samples == {"missing file": 1, "no known character": 1, "label too long": 1}
        assert reader.notes["unknown character 'é' dropped"] == 1
    assert all(part in caplog.text for part in ("missing file", "max_text_length is 25", "'é' dropped"))


def test_a_mark_and_crlf_change_nothing(listed):
    path = listed("\ufeffcls/c0.png\t180\r\ncls/c1.png\t0\r\n")
    assert [label for _, label in samples(read(stock("cls", label_file_path=path), "eval"))] == [1, 0]


def test_spaces_for_tabs_are_an_error_whose_advice_works(listed):
    path = listed("rec/w00.png hello\nrec/w01.png world\n")
    with pytest.raises(DataError, match=re.escape('set delimiter: " "')):
        read(stock("rec_ctc", label_file_path=path))
    assert labels(stock("rec_ctc", label_file_path=path, delimiter="' '"), "eval") == ["hello", "world"]


def test_a_line_without_a_label_is_named(listed, caplog):
    assert labels(stock("rec_ctc", label_file_path=listed("rec/w00.png\thi\nrec/w01.png\n")), "eval") == ["hi"]
    assert "labels.txt:2" in caplog.text


def test_db_needs_no_final_slash():
    found = images(read(stock("det_db", img_set_dir="data")))
    assert len(found) == 3 and found == images(read(stock("det_db", img_set_dir="data/")))


@pytest.mark.parametrize("workers", [0, 3])
def test_several_label_files_are_mixed_by_ratio_in_an_epoch_of_their_size(listed, workers):
    paths = [str(listed("".join(f"{name}{n}\t[]\n" for n in range(100)), name)) for name in "ab"]
    config = stock("det_db", label_file_path=paths, data_ratio_list=[0.75, 0.25], num_workers=workers)
    config["TrainReader"]["process_function"] = lambda params: lambda line: line
    lines = samples(read(config))
    sources = [line[:1] for line in lines]
    assert Counter(sources) == {b"a": 150, b"b": 50} and len(set(lines)) == 150
    assert len(list(itertools.groupby(sources))) > 40


def test_one_channel_works_with_ctc():
    assert {sample[0].shape for sample in samples(read(stock("rec_ctc", image_shape=[1, 32, 100])))} == {
        (1, 1, 32, 100)
    }


def test_the_db_crop_runs_with_many_gaps_between_the_texts(listed):
    line = (FIXTURES / "data/det_labels.txt").read_text().splitlines(keepends=True)[1]
    assert len(read(stock("det_db", label_file_path=listed(line * 30), on_error="raise"))) == 30


def test_length_and_resume(thousand):
    with reader_main(thousand(), "train") as reader, reader_main(thousand(num_workers=0), "train") as restored:
        assert len(reader) == 15
        reader.read_next()
        restored.load_state_dict(json.loads(json.dumps(reader.state_dict())))
        rest = [reader.char_ops.decode(ids) for _, ids in samples(iter(reader.read_next, None))]
        assert len(rest) == 14 * 64 and texts(restored) == rest


def test_ranks_share_the_samples_out_and_stay_in_step(thousand, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    shares, counts = [], []
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        shares += labels(thousand(train_batch_size_per_card=50))
        counts.append(len(read(stock("rec_ctc"))))
    assert sorted(map(int, shares)) == list(range(1000)) and counts == [3, 3]


def test_yaml_runs_no_code(listed, tmp_path):
    path = listed(f"TrainReader: !!python/object/apply:os.mkdir ['{tmp_path}/made']", "reader.yml")
    with pytest.raises(ConfigError, match="refused"):
        stock("rec_ctc", reader_yml=path)
    assert not (tmp_path / "made").exists()
