"""Two jobs share a folder. Each must get its own values, and a second run of one must find them kept."""

import collections
import functools
import logging
import operator
import os
import re
import sqlite3
import types

import numpy as np
import pytest

from feedline import readers as r
from support import run_python, values


class Slots:
    __slots__ = ("table",)

    def __init__(self, table):
        self.table = table

    def __call__(self, word):
        return self.table[word]


class Scaled(dict):
    def look_up(self, word):
        return self[word] * self.factor


def scaled(number):
    table = Scaled(a=1)
    table.factor = number
    return table.look_up


def from_another_module(number):
    helpers = types.ModuleType("helpers")
    exec(f"TABLE = {{'a': {number}}}\ndef encode(word): return TABLE[word]", vars(helpers))
    return lambda word: helpers.encode(word)


def repeated_object(number):
    one, two = [1], [2]
    lists = [one, two, one if number == 1 else two]
    return lambda word: lists[2][0]


def nested(number):
    deep = functools.reduce(lambda inner, _: [inner], range(30), number)
    return lambda word: int(np.ravel(deep)[0])


def through(make):
    def encoder(number):
        held = make(number)
        return lambda word: held(word)

    return encoder


ENCODERS = {
    "dict.get": lambda number: {"a": number}.get,
    "dict.__getitem__": lambda number: {"a": number}.__getitem__,
    "list.index": lambda number: ([""] * number + ["a"]).index,
    "slots": lambda number: Slots({"a": number}),
    "dict with attributes": scaled,
    "defaultdict": lambda number: collections.defaultdict(lambda: number).__getitem__,
    "lru_cache": lambda number: functools.lru_cache(lambda word: number),
    "partial": lambda number: functools.partial(operator.getitem, {"a": number}),
    "pattern": through(lambda number: functools.partial(re.compile("x?" * 150 + "ab"[number - 1]).sub, "1")),
    "another module": from_another_module,
    "repeated object": repeated_object,
    "nested": nested,
}


@pytest.mark.parametrize("kind", ENCODERS)
def test_each_encoder_has_one_file_of_its_own(kind, tmp_path):
    def encoded(number):
        return r.Map(r.Memory({"x": ["a"]}), ENCODERS[kind](number), input_columns=["x"])

    assert values(encoded(1)) != values(encoded(2))
    for number in (1, 2, 1):
        assert values(r.Cache(encoded(number), tmp_path)) == values(encoded(number))
    assert len(list(tmp_path.iterdir())) == 2


def test_what_a_step_takes_from_its_surroundings_counts(tmp_path, monkeypatch):

    class Add(r.Transform):
        def __init__(self, source):
            self.amount = int(os.getenv("amount".upper()))

        def apply(self, sample):
            return {"x": sample["x"] + self.amount}

    for amount in (1, 2):
        monkeypatch.setenv("AMOUNT", str(amount))
        for step in (Add, lambda source: r.Map(source, lambda sample: {"x": int(os.environ["AMOUNT"])})):
            assert values(r.Cache(step(r.Memory({"x": [0]})), tmp_path)) == [amount]


def test_what_cannot_be_identified_is_not_cached(tmp_path, caplog):
    def job(number):
        database = sqlite3.connect(":memory:")
        database.execute(f"create table numbers as select {number}")
        asking = r.Map(r.Memory({"x": [0]}), lambda _: {"x": database.execute("select * from numbers").fetchone()[0]})
        return values(r.Cache(asking, tmp_path / "kept"))

    with caplog.at_level(logging.WARNING):
        assert [job(1), job(2)] == [[1], [2]]
    assert "depends on a Connection" in caplog.text
    assert not (tmp_path / "kept").exists()


@pytest.mark.parametrize(
    "make",
    [
        lambda: r.LabelList("list.txt"),
        lambda: r.LabelList("../list.txt"),
        lambda: r.LabelList("*.txt", "."),
        lambda: r.ImageFolder("."),
    ],
)
def test_unchecked_data_is_known_by_its_place(make, tmp_path, monkeypatch):
    (tmp_path / "list.txt").write_text("1.jpg\tword\n")
    for name in ("clean", "blurred"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        (tmp_path / name / "1.jpg").write_text(name)
        (tmp_path / name / "list.txt").write_text("1.jpg\tword\n")
        assert [sample["image"] for sample in r.Cache(make(), tmp_path / "kept", check_data=False)] == [name.encode()]


def test_unchecked_rows_in_memory_all_count(tmp_path):
    for value in (1, 2):
        data = np.zeros(600, np.int64)
        data[1] = value  # The fingerprint passes over this row.
        assert values(r.Cache(r.Memory({"x": data}), tmp_path, check_data=False))[1] == value


def test_the_name_is_the_same_in_every_process(tmp_path):
    program = """
import dataclasses, enum, re, sys, threading, numpy as np
from feedline import readers as r
class Case(enum.Enum):
    LOWER = 1
@dataclasses.dataclass
class Clean:
    stop: frozenset = frozenset("abcdefg")
    case: Case = Case.LOWER
    lock = threading.Lock()
    def __call__(self, sample):
        return {"x": np.sqrt(len(re.sub("a", "", sample["x"])))}
list(r.Cache(r.Map(r.Memory({"x": ["ab"]}), Clean()), sys.argv[1]))
"""
    for _ in range(2):
        assert run_python("-c", program, tmp_path).stderr == ""
    assert len(list(tmp_path.iterdir())) == 1


def test_read_file_in_another_working_folder_has_another_cache(tmp_path, monkeypatch):
    for text in ("one", "two"):
        (tmp_path / text).mkdir()
        (tmp_path / text / "7.txt").write_text(text)
        monkeypatch.chdir(tmp_path / text)
        files = r.ReadFile(r.Memory({"image": [7]}), suffix=".txt")
        assert [sample["image"] for sample in r.Cache(files, tmp_path / "cache", check_data=False)] == [text.encode()]
