"""Shuffling, sharding and mixing rows that are decoded a block at a time."""

import collections
import itertools
import json
import os
import signal
import sys
import tempfile

import numpy as np
import pytest

from feedline.readers import FileReader, ReaderError
from feedline.readers.files.arrow import Parquet, decoded, shards
from feedline.readers.host.system import CAN_FORK
from feedline.readers.storage import block_store as store
from feedline.registry import check_reader, reader_main
from support import config_of, needs, read

pytestmark = needs("pyarrow")
pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

GROUP, ROWS = 20, 1200


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blocks")
    for number, rows in enumerate(np.split(np.arange(ROWS), 6)):
        table = pa.table({"x": rows, "t": list(map(str, rows)), "l": [[x, -x] for x in rows]})
        pq.write_table(table, folder / f"{number}.parquet", row_group_size=GROUP)
    return folder


@pytest.fixture
def decodings(tmp_path, monkeypatch):
    """How often each block was decoded, by any process."""
    decode, log = shards.Shards.decode, tmp_path / "decoded.txt"

    def counted(self, block, names=None):
        with open(log, "a") as file:
            file.write(f"{block}\n" if names is None else "")
        return decode(self, block, names)

    def counts():
        found = collections.Counter(log.read_text().split())
        log.unlink()
        return found

    monkeypatch.setattr(shards.Shards, "decode", counted)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return counts


def section(folder, *steps, **keys):
    keys = {"window_blocks": 4, "cache_mb": 0, **keys}
    return {"reader_function": Parquet, "path": folder, "decorators": list(steps), **keys}


def config(folder, *steps, **keys):
    return {"TrainReader": section(folder, *steps, **keys)}


def xs(batches):
    return [x for batch in batches for x in batch["x"].tolist()]


def shard(number, count):
    return {"shard": {"num_shards": count, "shard_id": number, "remainder": "keep"}}


@pytest.fixture(autouse=True)
def few_blocks_stay_open(monkeypatch):
    monkeypatch.setattr("feedline.readers.files.arrow.blocks._FREELY_OPEN_BYTES", 0)


def test_a_batch_mixes_groups_and_files_and_each_group_is_decoded_once(folder, decodings):
    with reader_main(config(folder, "shuffle", {"batch": 50}, window_blocks=10), "train") as reader:
        first = list(reader)
        assert set(decodings().values()) == {1}
        second = list(reader)
    assert sorted(xs(first)) == sorted(xs(second)) == list(range(ROWS))
    assert set(xs(first)[:200]) != set(xs(second)[:200])
    for batch in first:
        assert len(set(batch["x"] // GROUP)) >= 8 and len(set(batch["x"] // 200)) >= 3
        assert batch["t"] == list(map(str, batch["x"])) and np.array_equal(batch["l"][:, 1], -batch["x"])


def test_workers_share_what_they_decode_and_leave_nothing(folder, decodings, tmp_path):
    batches = read(config(folder, "shuffle", {"batch": 8}, num_workers=4, cache_mb=1))
    if CAN_FORK:  # Only a fork inherits the patch that counts.
        assert list(decodings().values()) == [1] * (ROWS // GROUP)
    assert not list(tmp_path.glob("feedline-*"))
    assert xs(batches) == xs(read(config(folder, "shuffle", {"batch": 8})))


def test_the_store_holds_two_windows_and_may_vanish(folder, decodings, tmp_path):
    seen = []
    with reader_main(config(folder, "shuffle", {"batch": 40}), "train") as reader:
        for number, batch in enumerate(reader):
            files = list(tmp_path.glob("feedline-*/*"))
            assert sum(file.suffix == ".block" for file in files) <= 8
            if number == 10 and sys.platform != "win32":  # It keeps a file that is mapped.
                [*map(os.unlink, files), files[0].parent.rmdir()]
            seen.append(batch)
    assert sorted(xs(seen)) == list(range(ROWS))


def test_a_worker_that_dies_while_it_decodes_holds_nobody_up(folder, tmp_path, monkeypatch):
    decode = shards.Shards.decode

    def dying(self, block, names=None):
        if block == 7 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return decode(self, block, names)

    monkeypatch.setattr(shards.Shards, "decode", dying)
    assert sorted(xs(read(config(folder, "shuffle", {"batch": 40}, num_workers=2)))) == list(range(ROWS))
    assert (tmp_path / "died").exists()


def test_no_sample_is_blamed_for_a_temporary_folder_that_cannot_be_written(folder, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "file"))
    with pytest.raises(ReaderError, match="TMPDIR"):
        read(config(folder, on_error="skip"))


def test_one_huge_group_is_decoded_once_in_parts(tmp_path, decodings, monkeypatch):
    monkeypatch.setattr("feedline.readers.files.arrow.parquet.PART_BYTES", 2000)
    monkeypatch.setattr(decoded, "_LARGE_BLOCK", 1000)
    pq.write_table(pa.table({"x": range(2000), "l": [[x] for x in range(2000)]}), tmp_path / "t.parquet")
    batches = read(config(tmp_path / "t.parquet", "shuffle", {"batch": 100}))
    assert sorted(xs(batches)) == list(range(2000)) and np.ptp(batches[0]["x"]) > 1500
    assert all(np.array_equal(batch["l"][:, 0], batch["x"]) for batch in batches)
    assert decodings() == {"0": 1}


@pytest.mark.parametrize("ranks", [2, 7])
def test_ranks_get_blocks_of_their_own(ranks, folder, decodings):
    shares = [xs(read(config(folder, "shuffle", shard(rank, ranks), {"batch": 16}))) for rank in range(ranks)]
    assert sorted(itertools.chain(*shares)) == list(range(ROWS))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1
    assert decodings().total() < ROWS // GROUP + ranks


def test_an_epoch_goes_on_with_other_numbers_of_ranks(folder, decodings):
    seen, state = [], None
    for ranks, batches in ((4, 3), (3, 5), (3, 2), (1, 4), (2, None)):
        states = []
        for rank in range(ranks):
            with reader_main(config(folder, "shuffle", shard(rank, ranks), {"batch": 10}), "train") as reader:
                if state:
                    reader.load_state_dict(state)
                seen += xs(itertools.islice(reader, batches))
                states.append(json.loads(json.dumps(reader.state_dict())))
            assert max(decodings().values()) == 1
        state = states[0]
    assert sorted(seen) == list(range(ROWS))


def test_the_epoch_after_a_change_of_ranks_is_an_ordinary_one(folder, decodings, tmp_path):
    before, after = (config(folder, "shuffle", shard(0, ranks), {"batch": 10}) for ranks in (4, 2))
    with reader_main(before, "train") as old, reader_main(after, "train") as new, reader_main(after, "train") as plain:
        old.read_next()
        new.load_state_dict(old.state_dict())
        old.close()
        assert (len(xs(new)), len(xs(plain))) == (580, 600)
        assert xs(new) == xs(plain)
        assert len(list(tmp_path.glob("feedline-*/*.block"))) <= 2 * 8


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_blames_no_sample_and_leaves_nothing(folder, decodings, tmp_path, monkeypatch):
    write = store.BlockStore._write
    monkeypatch.setattr(store.BlockStore, "_write", lambda self, path, pieces: write(self, "/dev/full", pieces))
    with pytest.raises(ReaderError, match=r"No space left.*TMPDIR"):
        read(config(folder, "shuffle", {"batch": 8}, on_error="skip", num_workers=2))
    assert not list(tmp_path.glob("feedline-*"))


def test_a_killed_jobs_folder_is_deleted_and_a_running_ones_is_kept(folder, decodings, tmp_path):
    for name in ("killed", "running"):
        (tmp_path / f"feedline-blocks-{name}").mkdir()
        (tmp_path / f"feedline-blocks-{name}" / "0.block").write_bytes(b"of other data")
    os.utime(tmp_path / "feedline-blocks-killed", (0, 0))
    assert xs(read(config(folder, {"take": 5}, {"batch": 5}))) == list(range(5))
    assert [path.name for path in tmp_path.glob("feedline-*")] == ["feedline-blocks-running"]


@pytest.mark.parametrize(
    ("steps", "expected", "passes"),
    [
        ([{"select": ["x"]}], range(ROWS), 1),
        ([{"skip": 130}, {"take": 500}], range(130, 630), 1),
        ([shard(1, 3)], range(1, ROWS, 3), 1),
        ([{"repeat": 2}], sorted([*range(ROWS)] * 2), 2),
    ],
)
def test_steps_before_shuffle_pass_the_blocks_on(steps, expected, passes, folder, decodings):
    assert sorted(xs(read(config(folder, *steps, "shuffle", {"batch": 30})))) == list(expected)
    assert max(decodings().values()) <= passes


def test_a_split_is_shuffled_by_blocks(folder, decodings):
    kept = xs(read(config(folder, {"split": {"fraction": 0.25, "group": "t"}}, "shuffle", {"batch": 30})))
    assert len(set(kept)) == 900 and max(decodings().values()) == 1


def test_concat_shifts_the_blocks(folder, decodings):
    extra = {"reader_function": "memory", "data": {"x": np.arange(ROWS, ROWS + 600)}}
    readers = [extra, section(folder, columns=["x"])]
    assert sorted(xs(read(config_of("concat", "shuffle", {"batch": 30}, readers=readers)))) == list(range(ROWS + 600))
    assert max(decodings().values()) == 1


@pytest.mark.parametrize("inner", [[], ["shuffle"]])
def test_mix_keeps_its_shares_and_needs_few_blocks(inner, folder, decodings):
    others = [{"reader_function": "memory", "data": {"x": np.full(9, -number)}} for number in (1, 2)]
    readers = [others[0], section(folder, *inner, columns=["x"], window_blocks=30), others[1]]
    mixed = {"readers": readers, "weights": [1, 2, 1], "num_samples": 2000}
    drawn = [x for rank in (0, 1) for x in xs(read(config_of("mix", shard(rank, 2), {"batch": 50}, **mixed)))]
    counts = collections.Counter(drawn)
    assert (counts[-1], counts[-2], len(counts)) == (500, 500, 1002)
    assert drawn[:8] != drawn[8:16] and max(decodings().values()) <= 2


@pytest.mark.parametrize("mixed", [False, True])
def test_cache_follows_the_order_of_a_rank(mixed, folder):
    def epochs(*cache):
        steps = [shard(1, 3), *cache, {"batch": 100}]
        chain = config_of("mix", *steps, readers=[section(folder)]) if mixed else config(folder, "shuffle", *steps)
        with reader_main(chain, "train") as reader:
            return xs(reader), xs(reader)

    assert epochs("cache") == epochs()


def test_rows_that_are_asked_for_in_no_order_get_a_warning(folder, decodings, caplog):
    read(config(folder, "shuffle", "shuffle", {"take": 360}, {"batch": 4}, columns=["x"], window_blocks=1))
    assert "decodes the same blocks again and again" in caplog.text


def test_a_users_reader_can_tell_its_blocks():
    class Plain(FileReader):
        def __len__(self):
            return 100

        def read(self, index):
            return {"x": index}

    class Blocked(Plain):
        window_blocks = 2

        def block_starts(self):
            return range(0, 100, 10)

    batches = read(config_of(Blocked, "shuffle", {"batch": 20}))
    assert [len(set(batch["x"] // 10)) for batch in batches] == [2] * 5


def test_the_guarantees_hold(folder):
    check_reader(config(folder / "0.parquet", "shuffle", shard(1, 2), {"batch": 16}), workers=[2])
    spawned = {"multiprocess": {"num_workers": 1, "start_method": "spawn"}}
    assert xs(read(config(folder, "shuffle", {"batch": 200}, spawned))) == xs(
        read(config(folder, "shuffle", {"batch": 200}))
    )
