"""Folders of sounds and clips, the ready configs for them, and what `check` and `preview` make of those."""

import base64
import io
import json
import re
import shutil
import wave

import numpy as np
import pytest
from media_files import plain, video_file, voice

from feedline.readers import ConfigError, DataError
from feedline.registry import check_reader, load_config
from support import ROOT, config_of, needs, read, run_feedline

pytestmark = needs("av", "soundfile", "soxr")


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


@pytest.fixture
def speech(tmp_path):
    for subset, speaker in ("train-clean-100", 19), ("train-clean-100", 26), ("dev-clean", 84):
        folder = tmp_path / f"LibriSpeech/{subset}/{speaker}/7"
        for number in range(2):
            write(folder / f"{speaker}-7-{number}.flac", plain(voice(1 + number + speaker / 100), kind="FLAC"))
        write(folder / f"{speaker}-7.trans.txt", f"{speaker}-7-1 THE END\n{speaker}-7-0 IT'S {speaker}\n".encode())
    return tmp_path / "LibriSpeech"


@pytest.fixture
def clips(tmp_path):
    for number, name in enumerate(["train/run/a.mp4", "train/run/b.MOV", "train/sit/c.mp4", "val/sit/d.mp4"]):
        write(tmp_path / "clips" / name, video_file(10 + 5 * number))
    return tmp_path / "clips"


def test_class_folders_of_sounds(tmp_path):
    for number, name in enumerate(["yes/a.WAV", "no/b.flac", "no/._b.flac", "no/cover.jpg"]):
        write(tmp_path / name, plain(voice(1 + number)))
    config = config_of("audio_folder", "decode_audio", path=tmp_path)
    assert [(sample["label"], sample["audio_seconds"]) for sample in read(config)] == [(0, 2), (1, 1)]
    check_reader(config, workers=[])


@pytest.mark.parametrize("saved", [lambda text: text, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b" \r\n\r\n")])
def test_librispeech(speech, saved):
    for path in speech.rglob("*.txt"):
        path.write_bytes(saved(path.read_bytes()))
    archive = shutil.make_archive(str(speech), "zip", speech)
    for path in speech / "train-clean-100", f"{archive}/train-clean-100":
        samples = read(config_of("librispeech", "decode_audio", path=path))
        assert [(sample["speaker"], sample["text"], sample["audio_seconds"]) for sample in samples] == [
            ("19", "IT'S 19", 1.19),
            ("19", "THE END", 2.19),
            ("26", "IT'S 26", 1.26),
            ("26", "THE END", 2.26),
        ]


def test_a_faulty_librispeech_tree(speech):
    with pytest.raises(ConfigError, match="holds the splits"):
        read(config_of("librispeech", path=speech))
    config, folder = config_of("librispeech", path=speech / "dev-clean"), speech / "dev-clean/84/7"
    shutil.copy(folder / "84-7-0.flac", folder / "84-7-2.flac")
    with pytest.raises(DataError, match=r"84-7-2\.flac.* has a transcript"):
        read(config)
    (folder / "84-7-0.flac").unlink()
    with pytest.raises(ConfigError, match=r"have no sound, such as .*84-7-0"):
        read(config)


@needs("tokenizers")
def test_the_config_for_speech(speech):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({"?": 0, "the": 1, "end": 2}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["<|en|>", "<|transcribe|>", "<|notimestamps|>", "<|endoftext|>"])
    tokenizer.save(str(speech / "tokenizer.json"))
    settings = [f"Global.data={speech}", f"Global.model={speech / 'tokenizer.json'}", "Global.num_workers=0"]
    config = load_config(ROOT / "configs/train/whisper.yml", settings)
    [batch] = read(config, "eval")
    assert batch["input_features"].shape == (2, 80, 3000)
    assert batch["labels"][1].tolist() == [3, 4, 5, 1, 2, 6, -100, -100]
    check_reader(config, workers=[2])


def test_the_config_for_video_classes(clips):
    settings = [f"Global.data={clips}", "Global.batch_size=2", "Global.frames=3", "Global.num_workers=0"]
    config = load_config(ROOT / "configs/video_classes.yml", settings)
    [train], [held_out] = read(config), read(config, "eval")
    assert (train["image"].shape, train["image"].dtype) == ((2, 3, 3, 224, 224), np.float32)
    assert held_out["label"].tolist() == [1]
    check_reader(config, workers=[2])


@pytest.fixture
def both(speech, clips):
    """Sounds for training, and clips for evaluation."""
    shutil.copy(speech / "train-clean-100/19/7/19-7-0.flac", speech / "train-clean-100/26/7/26-7-0.flac")
    steps = [{"decode_audio": 8000}, "log_mel", {"batch": {"batch_size": 4, "pad": True}}]
    config = {
        "Global": {"num_workers": 0},
        "TrainReader": {"reader_function": "librispeech", "path": f"{speech}/train-clean-100", "decorators": steps},
        "EvalReader": {
            "reader_function": "video_folder",
            "path": f"{clips}/train",
            "decorators": [{"decode_video": 5}, "normalize", {"batch": 2}],
        },
    }
    (speech / "both.yml").write_text(json.dumps(config))
    return speech / "both.yml"


def test_check_reports_durations_and_rates(both):
    modes = json.loads(run_feedline("check", "-c", both, "-w", 0, "--json").stdout)["modes"]
    found = {
        (mode, name): (spread["min"], spread["max"]) for mode in modes for name, spread in modes[mode]["spread"].items()
    }
    assert found == {
        ("train", "seconds"): (1.19, 2.26),
        ("train", "sample_rate"): (16000, 16000),
        ("eval", "seconds"): (0.4, 0.8),
        ("eval", "frame_rate"): (25, 25),
        ("eval", "height"): (48, 48),
        ("eval", "width"): (96, 96),
    }
    assert len(modes["train"]["duplicates"]) == 1


def test_preview_plays_sounds_and_shows_frames(both):
    def page(mode):
        assert run_feedline("preview", "-c", both, "--mode", mode, cwd=both.parent).returncode == 0
        return (both.parent / "preview.html").read_text("utf-8")

    sounds = page("train")
    with wave.open(io.BytesIO(base64.b64decode(re.search('data:audio/wav;base64,([^"]*)', sounds)[1]))) as first:
        assert first.getframerate() == 8000
        played = np.frombuffer(first.readframes(99999), np.int16) / 32767
    assert np.abs(played - voice(1.19, 8000)).mean() < 1e-3
    assert re.findall(r"input_features: (\d+) frames", sounds) == ["120", "220", "120", "227"]
    assert re.findall(r'alt="frame (\d)"', page("eval")) == list("01234") * 3
