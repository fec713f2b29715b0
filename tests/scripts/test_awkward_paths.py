"""Every command, in a folder with spaces and Chinese in its name, on a console that cannot show them.

Paths are absolute, so on Windows they have a drive letter and backslashes.
"""

import io
import json
import os
import sys

import pytest

from feedline.registry import load_config
from feedline.scripts.cli import main
from support import config_of, needs, read, run_feedline


def feedline(*arguments):
    """What the command prints, in code page 1252."""
    console = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\n", write_through=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdout", console)
        patch.setattr(sys, "stderr", console)
        code = main(list(map(str, arguments)))
    assert code == 0, console.buffer.getvalue()
    return console.buffer.getvalue().decode("cp1252")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    home = tmp_path_factory.mktemp("paths") / "训练 数据 (1)"
    feedline("demo", home / "demo", "--words", 64)
    (home / "图 1.png").write_bytes(next((home / "demo").rglob("*.[jp][pn]g")).read_bytes())
    (home / "标签.txt").write_text("图 1.png\t中文\n" * 4, "utf-8")
    plain = f"TrainReader:\n  reader_function: label_list\n  path: {home / '标签.txt'}\n  root: {home}\n"
    (home / "原样.yml").write_text(plain, "utf-8")
    steps = f"  decorators: [decode_image, cache: {{path: '{home / '缓 存'}'}}, batch: 2]\n"
    (home / "配置.yml").write_text(plain + steps, "utf-8")
    return home


def test_the_commands_that_read(folder):
    config = ("-c", folder / "配置.yml")
    assert "label_list" in feedline("list")
    assert json.loads(feedline("schema"))
    assert "label_list" in feedline("config", *config, "-o", f"TrainReader.root={folder}")
    assert "image" in feedline("run", *config, "-o", f"TrainReader.path={folder / '标签.txt'}")
    assert json.loads(feedline("check", *config, "-w", 0, "--json"))
    feedline("profile", *config, "-n", 2, "--json", folder / "性 能.json", "--trace", folder / "轨 迹.json")
    assert all(json.loads((folder / f"{name}.json").read_text("utf-8")) for name in ("性 能", "轨 迹"))
    feedline("preview", *config, "--out", folder / "预 览.html")
    assert "中文" in (folder / "预 览.html").read_text("utf-8")
    assert r"\u7f13 \u5b58" in feedline("cache", folder / "缓 存")
    feedline("cache", folder / "缓 存", "--remove")
    assert not os.listdir(folder / "缓 存")


def test_the_printed_config_is_the_config(folder):
    (folder / "again.yml").write_text(feedline("config", "-c", folder / "配置.yml"), "cp1252")
    assert load_config(folder / "again.yml") == load_config(folder / "配置.yml")


@pytest.mark.parametrize("kind", ["tfrecord", "mindrecord", "lmdb", pytest.param("parquet", marks=needs("pyarrow"))])
def test_convert(folder, kind):
    target = folder / f"输 出.{kind}"
    for overwrite in ([], ["--overwrite"]):
        feedline("convert", target, "--to", kind, *overwrite, "-c", folder / "原样.yml")
    rows = read(config_of(kind, path=target))
    assert [row["image"] for row in rows] == [(folder / "图 1.png").read_bytes()] * 4


def test_the_real_command_with_workers(folder):
    environment = {**os.environ, "PYTHONIOENCODING": "ascii", "PYTHONUTF8": "0"}
    done = run_feedline("run", "-c", "配置.yml", "-o", "TrainReader.num_workers=1", cwd=folder, env=environment)
    assert (done.returncode, done.stderr) == (0, "")
