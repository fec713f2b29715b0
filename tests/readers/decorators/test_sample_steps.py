"""map, filter, select, rename and cast."""

import numpy as np
import pytest

from feedline.readers import ConfigError, DataError, Field
from feedline.registry import reader_main
from support import config_of, digests, numbers, read, values

ROW = {"a": 1, "b": 2, "c": 3}


def one(step, row=ROW):
    [sample] = read(config_of("memory", step, data=[row]))
    return sample


def mapped(function, inputs, outputs=None):
    return {"map": {"function": function, "input_columns": inputs, "output_columns": outputs}}


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (mapped(lambda b: b * 10, "b"), {"a": 1, "b": 20, "c": 3}),
        (mapped(lambda b: [b, b], "b", "d"), {"a": 1, "d": [2, 2], "c": 3}),
        (mapped(lambda c, a: c - a, ["c", "a"], "d"), {"d": 2, "b": 2}),
        (mapped(lambda b: (b, -b), "b", ["d", "e"]), {"a": 1, "d": 2, "e": -2, "c": 3}),
        (mapped(lambda a, c: (c, a), ["a", "c"]), {"a": 3, "b": 2, "c": 1}),
        (mapped(lambda a: a, "a", "c"), {"c": 1, "b": 2}),
        ({"select": ["c", "a"]}, {"c": 3, "a": 1}),
        ({"rename": {"columns": {"a": "b", "b": "a"}}}, {"b": 1, "a": 2, "c": 3}),
    ],
)
def test_fields_their_order_and_the_spec(step, expected):
    with reader_main(config_of("memory", step, data=[ROW]), "train") as reader:
        assert list(reader.spec) == list(expected)
        assert list(reader.read_next().items()) == list(expected.items())


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (mapped(lambda a: (a, a), "a"), r"returned 2 value\(s\) for the fields \['a'\]"),
        (mapped(lambda a: None, "a"), "Is a `return` missing"),
        (mapped(abs, None, "a"), "output_columns needs input_columns"),
        (mapped(abs, "z"), "'z'"),
        ({"filter": lambda sample: sample}, "one truth value"),
        ({"filter": lambda sample: np.ones(2)}, "one truth value"),
        ({"select": ["a", "a"]}, "each once"),
        ({"select": ["z"]}, "'z'"),
        ({"rename": {"columns": {"a": "b"}}}, "that field exists"),
        ({"cast": "str"}, "must be numeric"),
    ],
)
def test_mistakes(step, message):
    with pytest.raises(ConfigError, match=message):
        one(step)


def test_filter_leaves_full_batches_and_an_unknown_length():
    odd = {"filter": {"function": lambda x: x % 2, "input_columns": "x"}}
    with reader_main(numbers(15, odd, {"batch": 3}, num_workers=2), "train") as reader:
        assert values(reader) == [[1, 3, 5], [7, 9, 11], [13]]
        with pytest.raises(TypeError, match="length is unknown"):
            len(reader)


def test_cast_leaves_text_and_booleans_unless_they_are_named():
    row = {"number": 2.9, "flag": True, "text": "12", "ragged": [[1.5], [2.5, 3.5]]}
    cast = one({"cast": "int32"}, row)
    assert repr(cast) == repr({**row, "number": np.int32(2), "ragged": [np.int32([1]), np.int32([2, 3])]})
    named = one({"cast": {"dtype": "int8", "columns": ["flag", "text"]}}, row)
    assert repr(named) == repr({**row, "flag": np.int8(1), "text": np.int8(12)})


def test_cast_cuts_floats_and_wraps_integers_in_columns_as_in_single_samples():
    columns = {"float": np.array([-1.9, 1.9]), "int": np.array([[300], [-200]])}
    rows = [{name: column[row] for name, column in columns.items()} for row in range(2)]
    cast = {"cast": {"dtype": "int8", "wrap": True}}
    together, apart = (config_of("memory", cast, {"batch": 2}, data=data) for data in (columns, rows))
    [batch] = read(together)
    assert (batch["float"].tolist(), batch["int"].tolist()) == ([-1, 1], [[44], [56]])
    assert digests([batch]) == digests(read(apart))
    assert reader_main(together, "train").spec["int"] == Field("int8", (None, 1))


@pytest.mark.parametrize(
    ("dtype", "good", "bad"),
    [
        ("int16", -32768, 50256),
        ("uint8", 255, -1),
        ("int8", 127.9, 128.0),
        ("float16", np.inf, 7e4),
        ("i1", "7", "300"),
    ],
)
def test_a_value_that_does_not_fit_is_a_bad_sample(dtype, good, bad):
    config = config_of("memory", {"cast": {"dtype": dtype, "columns": "x"}}, data={"x": np.array([good, bad])})
    with pytest.raises(DataError, match=r"sample 1: .*out of range"):
        read(config)


@pytest.mark.parametrize("column", [np.array([1, np.nan]), ["1", "one"], [1, None]])
def test_what_is_no_number_is_a_bad_sample(column):
    with pytest.raises(DataError, match=r"sample 1: the field 'x' is .* cannot become int32"):
        read(config_of("memory", {"cast": {"dtype": "int32", "columns": "x"}}, data={"x": column}))
