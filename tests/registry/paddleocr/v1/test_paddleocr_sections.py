"""How PaddleOCR's sections are read: their keys, their codec, and what is refused."""

import copy
import itertools
import json
import os
import re
import shutil

import lmdb
import numpy as np
import pytest

from feedline.readers import ConfigError
from feedline.registry import load_config, reader_main
from feedline.registry.paddleocr import CharacterOps
from feedline.scripts.cli import main
from support import ROOT, encoded, picture, read, run_python


@pytest.fixture(autouse=True)
def in_the_fixtures(monkeypatch):
    monkeypatch.chdir(ROOT / "tests/fixtures/paddleocr")


def stock(name, *overrides):
    return load_config(f"configs/{name}.yml", overrides)


@pytest.mark.parametrize("name", ["east_process,EASTProcess", "sast_process,SASTProcess"])
@pytest.mark.parametrize(("mode", "end"), [("train", "Train"), ("eval", "Test"), ("test", "Test")])
def test_east_and_sast_point_to_what_works(name, mode, end):
    config = stock("det_db", f"{mode.title()}Reader.process_function=ppocr.data.det.{name}{end}")
    with pytest.raises(ConfigError, match=f"no stock EAST or SAST .* What works: .*DBProcess{end}, or a class of your"):
        reader_main(config, mode)


@pytest.mark.parametrize(
    ("name", "mode", "override", "message"),
    [
        ("rec_ctc", "train", "TrainReader.reader_function=ppocr.data.rec,Simple", "The stock readers"),
        ("rec_ctc", "train", "TrainReader.label_file_path=", "'label_file_path' is missing"),
        ("rec_ctc", "train", "Global.image_shape=[32, 100]", "Global.image_shape: expected [channels, height, width]"),
        ("rec_ctc", "train", "Global.character_type=eng", "Global.character_type: character_type cannot be 'eng'"),
        ("rec_ctc", "train", "Global.character_type=ch", "needs character_dict_path"),
        ("rec_ctc", "train", "Global.distort=Fasle", "Global.distort: expected true or false"),
        ("rec_ctc", "train", "Global.max_text_length=0", "Global.max_text_length: expected 1 or more"),
        ("rec_ctc", "eval", "Global.test_batch_size_per_card=0", "test_batch_size_per_card: expected 1 or more"),
        ("rec_ctc", "test", "Global.infer_img=", "nothing to read. Set infer_img"),
        ("rec_ctc", "test", "Global.infer_img=configs", "there is no JPEG"),
        ("cls", "train", "Global.label_list=", "'label_list' is missing"),
        ("det_db", "train", "Global={label_file_path: [a, b], data_ratio_list: [1]}", "expected 2 ratios"),
    ],
)
def test_mistakes_are_named(name, mode, override, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        reader_main(stock(name, override), mode)


def test_keys_that_the_original_ignored_draw_a_warning(caplog):
    assert len(read(stock("det_db", "TestReader.do_eval=true", "Architecture.function=a,B"), "test")) == 2
    assert caplog.messages == ["-o TestReader.do_eval: TestReader.do_eval has no effect: this reader does not use it."]


def test_without_infer_img_a_detection_test_reads_its_label_list():
    overrides = ["TestReader={infer_img: null, img_set_dir: data, label_file_path: data/det_labels.txt}"]
    paths = [sample[2] for batch in read(stock("det_db", *overrides), "test") for sample in batch]
    assert paths == [f"data{os.sep}det/p{number}.png" for number in range(3)]


def test_infer_img_is_told_by_content_and_sorted(tmp_path):
    shutil.copytree("data/det", tmp_path / "deeper")
    (tmp_path / "b").write_bytes(encoded(picture(), ".jpg"))
    (tmp_path / "a.txt").write_bytes(encoded(picture()))
    (tmp_path / "c.png").write_text("no image")
    for source, names in ((tmp_path, ["a.txt", "b"]), (tmp_path / "b", ["b"])):
        [batch] = read(stock("det_db", f"Global.infer_img={source}"), "test")
        assert [sample[2] for sample in batch] == [str(tmp_path / name) for name in names]


def test_a_tree_of_databases_is_read_sorted_and_in_turn(tmp_path):
    for folder, words in (("b/deep", ["b1"]), ("c", ["c1", "c2"]), ("a", ["a1", None, "a3"])):
        (tmp_path / folder).mkdir(parents=True)
        with lmdb.open(str(tmp_path / folder)) as database, database.begin(write=True) as writer:
            writer.put(b"num-samples", b"%d" % len(words))
            for number, word in enumerate(words, 1):
                if word:
                    writer.put(b"image-%09d" % number, encoded(picture()))
                    writer.put(b"label-%09d" % number, word.encode())
    with reader_main(stock("rec_lmdb", f"Global.lmdb_sets_dir={tmp_path}"), "eval") as reader:
        [batch] = reader
        assert [reader.char_ops.decode(ids) for _, ids in batch] == ["a1", "b1", "c1", "c2", "a3"]


def test_samples_are_views_of_one_shared_array():
    [batch] = read(stock("rec_ctc", "Global.num_workers=1", "Global.test_batch_size_per_card=99"), "eval")
    starts = [image.ctypes.data for image, _ in batch]
    assert set(np.diff(starts)) == {batch[0][0].nbytes} and not any(image.flags.owndata for image, _ in batch)


@pytest.mark.parametrize("name", ["rec_ctc", "rec_attention", "rec_srn"])
def test_a_given_codec_is_honoured(name):
    class Backwards(CharacterOps):
        def encode(self, text):
            return super().encode(text[::-1])

    config = stock(name)
    before = copy.deepcopy(config)
    plain = read(config, "eval")
    assert config == before
    config["Global"]["char_ops"] = char_ops = Backwards(config["Global"])
    with reader_main(config, "eval") as reader:
        assert reader.char_ops is char_ops
        batches = list(reader)
    assert char_ops.decode(batches[0][0][1][:6]).startswith("olleh")
    for ours, theirs in zip(itertools.chain(*plain), itertools.chain(*batches), strict=True):
        assert [(np.sort(v, None).tolist(), v.shape) for v in ours[1:3]] == [
            (np.sort(v, None).tolist(), v.shape) for v in theirs[1:3]
        ]


@pytest.mark.parametrize(
    ("loss", "ids", "size", "frames"),
    [
        ("ctc", [10, 1], 36, [10, 10, 36, 10, 1]),
        ("attention", [12, 3], 38, [0, 12, 12, 1, 12, 3]),
        ("srn", [10, 1], 38, [10, 10, 38, 10, 1]),
    ],
)
def test_the_codec(loss, ids, size, frames):
    codec = CharacterOps({"character_type": "en", "loss_type": loss})
    assert (codec.encode("A-1").tolist(), codec.get_char_num(), len(codec.character)) == (ids, size, size)
    assert (codec.decode(np.array(frames)), codec.decode(frames, is_remove_duplicate=True)) == ("aaa1", "aa1")
    if loss == "attention":
        assert [codec.get_beg_end_flag_idx(end) for end in ("beg", "end")] == [0, 1]


def test_the_codecs_alphabets(tmp_path):
    (tmp_path / "dict.txt").write_bytes("中\r\nab\n中\n".encode())
    keys = {"loss_type": "ctc", "use_space_char": True, "character_dict_path": tmp_path / "dict.txt"}
    assert CharacterOps({**keys, "character_type": "japan"}).encode("中b A").tolist() == [3, 2, 4]
    assert CharacterOps({**keys, "character_type": "en_sensitive"}).encode("aA! ~").tolist() == [10, 36, 62, 93]


@pytest.mark.parametrize(
    ("name", "bad"),
    [("det_db", []), ("cls", []), ("rec_ctc", ["missing file", "no known character", "label too long"])],
)
def test_check_reads_stock_sections(name, bad, capsys):
    main(["check", "-c", f"configs/{name}.yml", "-o", "Global.infer_img=data/det", "--json", "-w", "0"])
    modes = json.loads(capsys.readouterr().out)["modes"]
    assert [section["errors"] for section in modes.values()] == [[], [], []]
    assert [sample["reason"] for sample in modes["train"]["bad_samples"]] == bad and modes["test"]["good"] == 3


def test_the_manuals_example_runs():
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/paddleocr.md").read_text("utf-8"), re.DOTALL)
    result = run_python("-c", code)
    assert (result.returncode, result.stdout.splitlines()[0]) == (0, "(1, 3, 32, 100) hello")
