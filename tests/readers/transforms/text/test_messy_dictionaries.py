import random
import unicodedata

import numpy as np
import pytest

from feedline.readers import ConfigError, DataError, EncodeText, Memory
from feedline.registry import reader_main
from support import config_of, digests, read

CLEAN = "a\nb\n中\né\n"


@pytest.fixture
def encoder(tmp_path):
    def make(content, **options):
        (tmp_path / "dict.txt").write_bytes(content.encode() if isinstance(content, str) else content)
        return EncodeText(Memory({"label": ["a"]}), dictionary=tmp_path / "dict.txt", **options)

    return make


def ids(label, **options):
    [sample] = read(config_of("memory", {"encode_text": options}, data=[{"label": label}]))
    return sample["label"][: sample["label_length"]].tolist()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN[:-1],
        CLEAN + "\n\n",
    ],
)
def test_a_dictionary_saved_another_way_gives_the_same_ids(encoder, content, caplog):
    assert encoder(content).codec.ids == {"a": 0, "b": 1, "中": 2, "é": 3}
    assert not caplog.text


@pytest.mark.parametrize(
    ("content", "characters", "warning"),
    [
        ("a\n \nb\n", "a b", "dict.txt:2: the line holds only ' ' (U+0020)"),
        ("a\n\u2003\n", "a\u2003", "dict.txt:2: the line holds only '\\u2003'"),
        ("a\n\u2028\nb", "a\u2028b", "dict.txt:2: the line holds only '\\u2028'"),
        ("a\nb\na\n", "aba", "dict.txt:3: 'a' repeats line 1; the later id is used"),
        ("a\n\nb\n", "ab", "dict.txt:2: the line is empty and gets no id"),
        ("a \nb\n", "a b", "dict.txt:1: 'a ' is 2 characters (U+0061 U+0020), and each gets an id"),
        ("a\ne\u0301\n", "ae\u0301", "dict.txt:2: 'e\u0301' is 2 characters (U+0065 U+0301)"),
        ("a\n\ufeffb\n", "a\ufeffb", "dict.txt:2: '\\ufeffb' is 2 characters"),
    ],
)
def test_oddities_keep_their_ids_and_are_warned_of_by_line(encoder, caplog, content, characters, warning):
    if "2 characters" in warning:
        with pytest.raises(ConfigError, match=r"dict\.txt:\d: .* shift all later ids"):
            encoder(content)
    codec = encoder(content, long_lines="split").codec
    assert codec.characters == characters
    assert codec.ids == {character: characters.rindex(character) for character in characters}
    assert warning in caplog.text
    assert len(caplog.records) == 1


def test_a_flood_of_warnings_is_cut_short(encoder, caplog):
    encoder("".join(f"{chr(0x4E00 + number)}\t{number}\n" for number in range(500)), long_lines="split")
    assert len(caplog.records) == 11
    assert "490 more oddities" in caplog.text


def test_a_second_space(encoder, caplog):
    assert encoder("a\n \n", use_space=True).codec.ids[" "] == 2
    assert "has a space already" in caplog.text


def test_another_encoding(encoder):
    with pytest.raises(DataError, match=r"dict.txt:3: .* not utf-8. Set `encoding`"):
        encoder(CLEAN.encode("gbk"))
    assert encoder(CLEAN.encode("gbk"), encoding="gbk").codec.characters == "ab中é"


def test_what_is_no_dictionary(encoder, tmp_path):
    with pytest.raises(ConfigError, match=r"dict\.txt: the dictionary is empty"):
        encoder("\r\n")
    with pytest.raises(ConfigError, match="cannot read the dictionary"):
        ids("a", dictionary=tmp_path)


@pytest.mark.parametrize(
    ("label", "advice", "option", "expected"),
    [
        ("Ab", "lowercase: true", {"lowercase": True}, [0, 1]),
        ("a b", "use_space: true", {"use_space": True}, [0, 3, 1]),
        ("a ", "strip: true", {"unknown": "drop"}, [0]),
        (unicodedata.normalize("NFD", "bé"), "unicode_form: NFC", {"unicode_form": "NFC"}, [1, 2]),
        ("ａ", "unicode_form: NFKC", {"unicode_form": "NFKC"}, [0]),
        ("a😀", "unknown: drop", {"unknown": "drop"}, [0]),
    ],
)
def test_labels_change_only_on_request_and_the_error_names_the_option(label, advice, option, expected):
    with pytest.raises(DataError, match=rf"\(U\+\w+\), which the alphabet lacks.*{advice}"):
        ids(label, characters="abé")
    assert ids(label, characters="abé", **option) == expected


def test_the_length_limit_counts_what_is_encoded():
    assert ids("a-b", max_length=2, unknown="drop") == [10, 11]
    with pytest.raises(DataError, match="no character of the label '--'"):
        ids("--", unknown="drop")


def test_labels_may_be_utf8_bytes():
    assert ids("é".encode(), characters="aé") == ids(np.frombuffer("é".encode(), np.uint8), characters="aé") == [1]
    with pytest.raises(DataError, match="is not UTF-8"):
        ids("é".encode("cp1252"), characters="aé")


@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_every_sample_rejected_is_a_prompt_error_with_counts(on_error):
    seen = []
    steps = [{"map": lambda sample: seen.append(1) or sample}, {"encode_text": {"max_length": 3}}, {"batch": 8}]
    config = config_of("memory", *steps, data={"label": ["中文", "long"] * 50_000}, on_error=on_error)
    with pytest.raises(DataError) as error:
        read(config)
    assert " x unknown character" in str(error.value)
    assert " x label too long" in str(error.value)
    assert len(seen) < 5000


@pytest.mark.parametrize(
    "options", [{}, {"loss": "attention"}, {"loss": "attention", "pad_value": -1}, {"lowercase": True}]
)
def test_the_fast_path_equals_apply(monkeypatch, options):
    rng = random.Random(0)
    labels = ["".join(rng.choices("ab中😀 " + "A" * ("lowercase" in options), k=rng.randint(0, 6))) for _ in range(200)]
    step = {"encode_text": {"characters": "ab中a😀", "use_space": True, "max_length": 6, **options}}
    config = config_of("memory", step, {"batch": 16}, data={"label": labels})
    with monkeypatch.context() as patch:
        patch.setattr(EncodeText, "apply", None)
        fast = digests(reader_main(config, "train"))
    monkeypatch.setattr(EncodeText, "apply_chunk", lambda *_: None)
    assert digests(reader_main(config, "train")) == fast
