import numpy as np
import pytest

from feedline.readers import ConfigError, DataError
from feedline.registry import check_reader
from support import config_of, read

RAGGED = [{"ids": [1, 2, 3], "text": "a"}, {"ids": [], "text": "b"}, {"ids": [4], "text": "c"}]


def batch_of(data, workers=0, keys=None, **options):
    config = config_of(
        "memory", {"batch": {"batch_size": 8, **options}}, data=data, num_workers=workers, **(keys or {})
    )
    [batch] = read(config)
    check_reader(config, workers=[1])
    return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in batch.items()}


def test_numbers_are_stacked_and_text_is_listed():
    data = [{"n": n, "v": np.full(2, n), "s": str(n), "b": b"\0", "words": ["a"] * n} for n in (1, 2)]
    assert batch_of(data) == {
        "n": [1, 2],
        "v": [[1, 1], [2, 2]],
        "s": ["1", "2"],
        "b": [b"\0", b"\0"],
        "words": [["a"], ["a", "a"]],
    }


@pytest.mark.parametrize("pad", [True, "ids", ["ids"]])
def test_padding(pad):
    assert batch_of(RAGGED, pad=pad, pad_value=-1) == {
        "ids": [[1, 2, 3], [-1, -1, -1], [4, -1, -1]],
        "ids_length": [3, 0, 1],
        "text": ["a", "b", "c"],
    }


def test_padding_several_axes():
    batch = batch_of([{"m": np.ones((1, 2), int)}, {"m": np.ones((2, 1), int)}], pad=True)
    assert batch == {"m": [[[1, 1], [0, 0]], [[1, 0], [1, 0]]], "m_length": [1, 2], "m_shape": [[1, 2], [2, 1]]}


def test_lod_offsets():
    assert batch_of(RAGGED, 2, lod=["ids"]) == {"ids": [1, 2, 3, 4], "ids_lod": [0, 3, 3, 4], "text": ["a", "b", "c"]}


def test_lod_offsets_of_two_levels():
    spec = {"spec": {"doc": {"dtype": "int32", "lod_level": 2}}}
    batch = batch_of([{"doc": [[1, 2], [3]]}, {"doc": []}, {"doc": [[4]]}], keys=spec, lod="doc")
    assert batch == {"doc": [1, 2, 3, 4], "doc_lod": [0, 2, 2, 3], "doc_lod2": [0, 2, 3, 4]}


def test_lists():
    assert batch_of(RAGGED, lists=["ids"])["ids"] == [[1, 2, 3], [], [4]]


@pytest.mark.parametrize("workers", [0, 2])
def test_unequal_shapes_name_the_field_and_both_samples(workers):
    data = [{"v": np.zeros(2)}] * 6 + [{"v": np.zeros(3)}]
    with pytest.raises(DataError, match=r"'v': it is float64 \(2\) in memory sample 0, but .*\(3\) in memory sample 6"):
        batch_of(data, workers)


def test_a_field_that_some_samples_lack():
    with pytest.raises(DataError, match=r"'y'.*absent in memory sample 0"):
        batch_of([{"x": 1}, {"x": 2, "y": 3}])


def test_wrong_options():
    with pytest.raises(ConfigError, match="Did you mean 'ids'"):
        batch_of(RAGGED, pad=["idz"])
    with pytest.raises(ConfigError, match="pad_value -1 does not fit"):
        batch_of([{"v": np.zeros(1, np.uint8)}], pad=True, pad_value=-1)


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_larger_than_a_piece_and_than_a_slot(workers):
    def big(sample):
        return {"a": np.full(1 << 20, sample["x"], np.int32), "b": np.full(1 << 21, -sample["x"], np.int32)}

    batches = read(config_of("memory", {"map": big}, {"batch": 7}, data={"x": np.arange(16)}, num_workers=workers))
    assert np.concatenate([batch["a"].min(1) + batch["a"].max(1) for batch in batches]).tolist() == [*range(0, 32, 2)]
    assert np.concatenate([batch["b"][:, -1] for batch in batches]).tolist() == [*range(0, -16, -1)]


@pytest.mark.parametrize("ids", [[2**63 + 1, 3], [2**63 + 1, -3], [2**70 + 1, 3]])
def test_large_whole_numbers_are_not_rounded(ids):
    [batch] = read(config_of("memory", {"batch": 2}, data={"id": ids}))
    assert list(map(int, batch["id"])) == ids


@pytest.mark.parametrize("step", ["decode_image", "encode_text"])
def test_a_step_for_samples_after_batch_is_told_where_it_belongs(step):
    with pytest.raises(ConfigError, match=f"{step} works on single samples. Put it before `batch`"):
        read(config_of("memory", {"batch": 1}, step, data=[{"image": b"", "label": "a"}]))
