"""Built-in steps on the prefetch thread must leave the global generators to the trainer."""

import gzip
import random

import pytest

from feedline import readers as r


def test_a_stream_and_pack_never_swap_the_global_generators(tmp_path, monkeypatch, caplog):
    path = tmp_path / "ids.jsonl.gz"
    path.write_bytes(gzip.compress(b'{"input_ids": [1, 2, 3]}\n' * 8))
    swaps, set_state = [], random.setstate
    monkeypatch.setattr(random, "setstate", lambda state: swaps.append(set_state(state)))
    assert len(list(r.Prefetch(r.Pack(r.JSONL(path), 4)))) == 6
    assert not swaps and not caplog.text
    list(r.Generator(lambda: [{"x": 1}]))
    assert swaps


def test_a_users_stream_on_the_thread_is_refused():
    with pytest.raises(r.ConfigError, match="Generator would seed `random`"):
        list(r.Prefetch(r.Generator(lambda: [{"x": 1}])))
