"""Small configs that stand for huge ones."""

import tracemalloc

import pytest
import yaml

from feedline.readers import ConfigError
from feedline.registry import load_config, reader_main

LONG = "x" * 50_000
RUNAWAY = {
    "aliases of a text": (f"a: &a {LONG}\nb: &b [{'*a, ' * 99}]\nc: [{'*b, ' * 99}]", "max_bytes"),
    "aliases of a key": (f"a: &a\n  ? {LONG}\n  : 1\nb: &b [{'*a, ' * 99}]\nc: [{'*b, ' * 99}]", "max_bytes"),
    "merges of a text": (f"a: &a {{k: {LONG}}}\nb: [{'{<<: *a}, ' * 999}]", "max_bytes"),
    "whole references": (f"a: {LONG}\nb: [&r '${{a}}'{', *r' * 999}]", "max_bytes"),
    "references to a key": (f"a:\n  ? {LONG}\n  : 1\nb: [&r '${{a}}'{', *r' * 999}]", "max_bytes"),
    "many texts under the limit": (f"a: {LONG}\nb: [&r 'y{'${a}' * 9}'{', *r' * 999}]", "max_bytes"),
    "one text far over it": (f"a: {LONG}\nb: '{'${a}' * 9999}'", "max_bytes"),
    "references that lead nowhere": (f"a: [&r '{'${no}' * 999}'{', *r' * 99}]", "max_values"),
    "searches of a list": (f"a: [{'1, ' * 999}]\nb: '{'${a.no}' * 999}'", "max_values"),
}


@pytest.mark.parametrize("kind", RUNAWAY)
def test_it_is_refused_with_its_line_and_in_little_memory(kind, tmp_path):
    text, limit = RUNAWAY[kind]
    (tmp_path / "c.yml").write_text(text)
    watched = "text" in kind  # Tracing is slow, and the others take time and not memory.
    if watched:
        tracemalloc.start()
    try:
        with pytest.raises(ConfigError, match=rf"c\.yml:\d+: .*raise {limit}"):
            load_config(tmp_path / "c.yml", max_bytes=200_000, max_values=20_000)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_raising_max_bytes_allows_more_text(tmp_path):
    (tmp_path / "c.yml").write_text(RUNAWAY["whole references"][0])
    assert load_config(tmp_path / "c.yml", max_bytes=4 << 20)["b"] == [LONG] * 1000


def test_references_cannot_nest_without_bound(tmp_path):
    lines = [f"k{n}: {'[' * 60}'${{k{n + 1}}}'{']' * 60}" for n in range(30)]
    (tmp_path / "c.yml").write_text("\n".join(lines))
    with pytest.raises(ConfigError, match=r"c\.yml:1: k0: nested too deeply"):
        load_config(tmp_path / "c.yml")


def test_aliases_that_another_yaml_reader_left_as_shared_objects():
    doubling = "k0: &k0 [1]\n" + "".join(f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}]\n" for n in range(40))
    with pytest.raises(ConfigError, match="max_values"):
        reader_main(yaml.safe_load(doubling), "train")
    with pytest.raises(ConfigError, match="nested too deeply"):
        reader_main(yaml.safe_load("a: &a [*a]"), "train")


def test_the_first_merged_mapping_wins(tmp_path):
    (tmp_path / "c.yml").write_text("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {<<: [*a, *b], x: 3}")
    assert list(load_config(tmp_path / "c.yml")["c"].items()) == [("y", 1), ("z", 2), ("x", 3)]
