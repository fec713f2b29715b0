import numpy as np
import pytest

from feedline.readers import ConfigError, Memory
from feedline.registry import check_reader
from support import config_of, needs, read

pytestmark = needs("pandas")
pd = pytest.importorskip("pandas")


def test_a_series_is_read_by_position():
    frame = pd.DataFrame({"x": range(20), "t": list(map(str, range(20)))}).sample(frac=1, random_state=0)
    data = {"array": frame["x"].to_numpy(), "x": frame["x"], "t": frame["t"], "both": frame[["x", "x"]]}
    [batch] = read(config_of("memory", "shuffle", {"batch": 20}, data=data))
    assert batch["array"].tolist() == batch["x"].tolist() == list(map(int, batch["t"])) == batch["both"][:, 1].tolist()
    assert list(Memory(pd.Series([{"x": 1}, {"x": 2}], index=[1, 0]))) == [{"x": 1}, {"x": 2}]


def test_a_data_frame_keeps_its_values():
    columns = {
        "id": pd.array([2**60 + 1, None], "Int64"),
        "n": pd.array([1, 2], "Int32"),
        "x": pd.array([0.5, None], "Float32"),
        "t": pd.array(["a", None], "string"),
        "kind": pd.Categorical(["cat", "dog"]),
        0: [np.ones(2), np.zeros(2)],
    }
    frame = pd.DataFrame(columns, index=["b", "a"])
    first, second = Memory(frame)
    assert (first["id"], first["n"].dtype, first["t"], first["0"].tolist()) == (2**60 + 1, np.int32, "a", [1, 1])
    assert (second["id"], second["t"], second["kind"]) == (None, None, "dog") and np.isnan(second["x"])
    check_reader(config_of("memory", "shuffle", data=frame), workers=[1])
    with pytest.raises(ConfigError, match="different names"):
        Memory(frame[["n", "n"]])
