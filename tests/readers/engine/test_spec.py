import numpy as np
import pytest

from feedline.readers import ConfigError, DataError, Field, FileReader, ReaderHolder
from feedline.registry import reader_main
from support import config_of, numbers, read

PAIRS = {"a": np.zeros((4, 2, 3, 4), np.float32), "b": np.zeros((4, 5, 6), np.int32)}


def spec_of(config):
    return reader_main(config, "train").spec


def test_the_spec_passes_through_decorators():
    def widen(sample):
        return {**sample, "y": np.zeros((2, sample["x"] + 1), np.float32)}

    batch = {"batch": {"batch_size": 4, "drop_last": True, "pad": ["y"]}}
    assert spec_of(numbers(20, "shuffle", "shard", {"map": widen}, batch, num_workers=2)) == {
        "x": Field("int64", [4]),
        "y": Field("float32", [4, 2, None]),
        "y_length": Field("int64", [4]),
        "y_shape": Field("int64", [4, 2]),
    }


def test_the_flat_form():
    config = config_of("memory", data=PAIRS, shape_concat=[2, 3, 4, -1, 6], ranks=[3, 2], lod_levels=[0, 1])
    assert spec_of(config) == {"a": Field("float32", [2, 3, 4]), "b": Field("int32", [None, 6], 1)}
    assert len(read(config)) == 4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"shape_concat": [2, 3, 4, 5], "ranks": [3, 2]}, "add up to 5, but shape_concat has 4"),
        ({"shape_concat": [2, 3, 4, 5, 6], "ranks": [3, 2], "lod_levels": [0]}, "lod_levels has 1"),
        ({"shape_concat": [2, 3, 4], "ranks": [3]}, r"the fields are \['a', 'b'\]"),
        ({"ranks": [3, 2]}, "needs shape_concat and ranks"),
        ({"spec": {"a": {"dtype": "flot32"}}}, "field 'a': 'flot32' is not a dtype"),
        ({"spec": {"a": {"dtype": "float32", "shap": [1]}}}, "Did you mean 'shape'"),
    ],
)
def test_wrong_declarations(keys, message):
    with pytest.raises(ConfigError, match=message):
        reader_main(config_of("memory", data=PAIRS, **keys), "train")


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("bad", [np.zeros(3, np.int32), np.zeros(2, np.int64), [0.5, 1], [1 << 40, 0], "ab"])
def test_a_sample_that_breaks_the_spec_is_reported_with_its_origin(bad, workers):
    data = [{"v": [1, 2]}, {"v": np.ones(2, np.int32)}, {"v": bad}]
    config = config_of("memory", data=data, spec={"v": {"dtype": "int32", "shape": [2]}}, num_workers=workers)
    with pytest.raises(DataError, match=r"memory sample 2: field 'v' is .* declares int32 \(2\)"):
        read(config)


def test_a_class_declares_its_spec_and_tuples_get_its_names():
    class Typed(FileReader):
        spec = {"n": "int16", "text": Field(str), "ids": Field("int32", lod_level=1)}  # noqa: RUF012

        def __len__(self):
            return 3

        def read(self, index):
            return index, "a", list(range(index))

    samples = list(ReaderHolder(Typed()))
    assert [(sample["n"].dtype, sample["ids"].dtype) for sample in samples] == [("int16", "int32")] * 3
    assert samples[2]["ids"].tolist() == [0, 1]
