import json
import logging
import re

import pytest

from feedline import readers as r
from feedline.readers.errors import printable
from feedline.scripts.cli import main
from support import encoded, picture, run_feedline

CODES = "\x1b]0;title\x07\x9b2J\r\x7f"


def assert_spelt_out(text):
    assert "title" in text
    assert not re.search("[\x1b\x07\x9b\r\x7f]", text)


class Named(r.FileReader):
    def __init__(self, error):
        self.error = error

    def __len__(self):
        return 3

    def origin(self, index):
        return CODES

    def read(self, index):
        if index == 1:
            raise self.error
        return {"x": index}


@pytest.mark.parametrize("kind", [r.DataError, ValueError])
def test_errors_and_log_lines(kind, caplog):
    with pytest.raises(kind) as caught:
        list(Named(kind("bad")))
    assert_spelt_out(str(caught.value))
    with caplog.at_level(logging.WARNING):
        list(r.OnError(Named(kind(CODES)), "skip"))
    assert_spelt_out(caplog.text)


def test_text_and_json_keep_their_meaning():
    assert printable("a\tb\n中文 עברית \\x") == "a\tb\n中文 עברית \\x"
    assert json.loads(printable(json.dumps(CODES, ensure_ascii=False))) == CODES


@pytest.mark.parametrize("command", ["run", "check"])
def test_commands(command, tmp_path, capsys):
    (tmp_path / "1.png").write_bytes(encoded(picture()))
    (tmp_path / "list.txt").write_text("1.png\tword\n")
    section = {"reader_function": "label_list", "path": str(tmp_path / "list.txt"), "root": str(tmp_path)}
    section["decorators"] = [{"rename": {"columns": {"label": CODES}}}] + [{"select": ["lbl"]}] * (command == "check")
    (tmp_path / "config.yml").write_text(json.dumps({"TrainReader": section}).replace("\x7f", "\\u007f"))
    main([command, "-c", str(tmp_path / "config.yml")])
    assert_spelt_out("".join(capsys.readouterr()))


def test_the_traceback_of_a_users_error(tmp_path):
    (tmp_path / "mine.py").write_text(f"def samples():\n    raise ValueError({CODES!r})\n    yield\n")
    (tmp_path / "config.yml").write_text("TrainReader: {reader_function: 'mine,samples'}")
    shown = run_feedline("run", "-c", "config.yml", cwd=tmp_path).stderr
    assert "Traceback" in shown
    assert_spelt_out(shown)


def test_version(capsys):
    assert main(["--version"]) == 0
    assert re.fullmatch(r"feedline \d+\.\d+\S*\n", capsys.readouterr().out)
