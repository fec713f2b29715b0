import re

import pytest

from feedline.readers import ConfigError
from feedline.registry import load_config
from support import read, values, write_label_list

CLEAN = """\
Global:
  seed: 3
  letters: "aé中"
TrainReader:
  reader_function: label_list
  path: labels.txt
  decorators:
    - shuffle
    - encode_text: {characters: "${Global.letters}", max_length: 1}
    - batch:
        batch_size: 2
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_label_list(tmp_path, ["a", "é", "中"])

    def loaded(content):
        (tmp_path / "c.yml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config("c.yml")

    return loaded


SAVED = {
    "mark": CLEAN.encode("utf-8-sig"),
    "notepad": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode("utf-16-le"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "trailing spaces": CLEAN.replace("\n", "  \n"),
    "spaces around colons": CLEAN.replace(": ", " :   "),
    "comments": CLEAN.replace("\n", "  # 注释：\u3000é\u00a0\n"),
    "document marks": f"---\n{CLEAN}...\n",
    "wider indents": re.sub("(?m)^ +", lambda indent: indent[0] * 2, CLEAN),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_config_saved_another_way_is_the_same(load, way):
    assert load(SAVED[way]) == load(CLEAN)
    assert sorted(ids for batch in values(read(load(SAVED[way])), "label") for ids in batch) == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("gbk"), r"c.yml:3: the bytes .* are not utf-8. .* save the file as UTF-8"),
        (CLEAN.encode("utf-16-le"), "c.yml:1: .*UTF-16 without a mark"),
        (CLEAN.replace("  seed", "\u00a0\u00a0seed"), r"c.yml:2: U\+00A0 \(no-break space\)"),
        (CLEAN.replace("  letters", "\u3000letters"), r"c.yml:3: U\+3000 \(ideographic space\)"),
        (CLEAN.replace("seed: ", "seed:\u00a0"), r"c.yml:2: U\+00A0"),
        (CLEAN.replace("seed: ", "seed\u00a0: "), r"c.yml:2: U\+00A0"),
        (CLEAN.replace("- shuffle", "-\u00a0shuffle"), r"c.yml:8: U\+00A0"),
        (CLEAN.replace("labels.txt", "labels.txt\u200b"), r"c.yml:6: U\+200B \(zero width space\)"),
        (CLEAN.replace("seed: ", "seed："), r"c.yml:2: U\+FF1A \(fullwidth colon\)"),
        (CLEAN + "\ufeffEvalReader: {}", r"c.yml:12: U\+FEFF"),
        (CLEAN.replace("seed: ", "seed:"), "c.yml:3:10: .* a space follows each key's colon"),
        ("Global: {seed:3}", "c.yml:1: 'seed:3' has no value. Put a space after its colon"),
        (CLEAN.replace("labels.txt", r'"D:\data\labels.txt"'), "c.yml:6:13: .* in single quotes"),
        (CLEAN.replace("labels.txt", r'"C:\Users\labels.txt"'), "c.yml:6:14: .* in single quotes"),
        (CLEAN.replace("  path", "\tpath"), "c.yml:6:1: .* not tabs"),
        (CLEAN.replace("seed: 3", "seed: '3'"), "c.yml:2: Global.seed: expected a whole number, not '3'"),
        (CLEAN.replace("shuffle", "encode_class: {classes: [yes, no]}"), "c.yml:8: .*classes.*True"),
        (f"{CLEAN}---\n{CLEAN}", "c.yml:12:1: .*another document"),
        ("# Nothing yet.\n", "c.yml: .* this is empty"),
    ],
    ids=range(19),
)
def test_what_would_be_misread_is_named_with_its_line(load, content, message):
    with pytest.raises(ConfigError, match=message):
        read(load(content))


def test_odd_spaces_and_colons_inside_text_are_kept(load):
    config = load("a: '\u3000x：\u00a0'\nb: 标题：一\u3000二\nc: {'d:e': }\nf: s3://g:1")
    assert config == {"a": "\u3000x：\u00a0", "b": "标题：一\u3000二", "c": {"d:e": None}, "f": "s3://g:1"}


def test_one_value_stands_for_a_list_of_one(load):
    listed, single = (CLEAN.replace("batch_size: 2", f"{{batch_size: 3, lists: {v}}}") for v in ("[label]", "label"))
    assert values(read(load(single)), "label") == values(read(load(listed)), "label")
    assert type(read(load(single))[0]["label"]) is list
    assert values(read(load(single.replace("labels.txt", "[labels.txt]"))), "label") == values(
        read(load(single)), "label"
    )
