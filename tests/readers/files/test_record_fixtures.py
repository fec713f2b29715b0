"""Files from the real tools must give what those tools read from them."""

import gzip
import hashlib
import json
import shutil

import numpy as np
import pytest

from feedline.readers import DataError
from records import FIXTURES, rows_of
from support import SHARED, needs_shared

PUBLIC = SHARED / "fixtures/public"
ALL_TYPES = PUBLIC / "tfrecord/testTFTestAllTypes"
PUBLIC_FOLDERS = (
    *("tfrecord/testTFTestAllTypes", "tfrecord/test_tf_file_3_images", "tfrecord/testPyfuncMap"),
    *("mindrecord/testOldVersion", "mindrecord/cifar10", "cifar/testCifar10Data", "cifar/testCifar100Data"),
)
FOLDERS = [
    *sorted(path.parent for path in FIXTURES.glob("*/*/expected.json")),
    *(pytest.param(PUBLIC / name, marks=needs_shared) for name in PUBLIC_FOLDERS),
]


def check(value, expected):
    if expected["dtype"] in ("bytes", "string", None):
        items = value if isinstance(value, list) else [value]
        assert isinstance(value, list) == (expected["shape"] not in ([], [1]))
        assert all(isinstance(item, str if expected["dtype"] == "string" else bytes) for item in items)
        if "sha256" in expected:
            encoded = [item.encode() if isinstance(item, str) else item for item in items]
            assert [hashlib.sha256(item).hexdigest() for item in encoded] == expected["sha256"]
        else:
            assert [item.hex() if isinstance(item, bytes) else item for item in items] == expected["values"]
        return
    assert (value.dtype.name, list(value.shape)) == (expected["dtype"], expected["shape"])
    if "sha256" in expected:
        assert hashlib.sha256(value.tobytes()).hexdigest() == expected["sha256"]
    else:
        numbers = [float(number) if isinstance(number, str) else number for number in expected["values"]]
        np.testing.assert_array_equal(value.ravel(), np.array(numbers, value.dtype))


def check_row(row, expected):
    if "context" in expected:
        expected = {**expected["context"], **expected["feature_lists"]}
    assert row.keys() == expected.keys()
    for name, wanted in expected.items():
        for pair in zip(row[name], wanted, strict=True) if isinstance(wanted, list) else [(row[name], wanted)]:
            check(*pair)


def as_mindspore_gives(value):
    """Without a schema, MindSpore turns bytes into uint8, padding several values with spaces."""
    if isinstance(value, np.ndarray):
        return value
    items = value if isinstance(value, list) else [value]
    return np.frombuffer(b"".join(item.ljust(max(map(len, items))) for item in items), np.uint8)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_every_expected_read(folder, workers, tmp_path):
    reads = [read for read in json.loads((folder / "expected.json").read_bytes())["reads"] if "rows" in read]
    assert reads
    for read in reads:
        reader, path, options = folder.parent.name, folder / read["file"], {}
        if not path.exists():
            with gzip.open(f"{path}.gz") as packed, open(path := tmp_path / path.name, "wb") as file:
                shutil.copyfileobj(packed, file)
        if reader == "cifar":
            reader, path = "cifar100" if "100" in folder.name else "cifar10", folder
            options = {"split": "test" if "test" in read["file"] else "train"}
        if read.get("schema"):
            options = {"schema": folder / read["schema"]}
        rows = rows_of(reader, path, num_workers=workers, **options)
        assert len(rows) == read["num_rows"]
        for row, expected in zip(rows, read["rows"], strict=True):
            if read.get("schema", "") is None:
                row = {name: as_mindspore_gives(value) for name, value in row.items()}
            check_row(row, expected)


@needs_shared
def test_bytes_are_padded_as_in_2020():
    rows = rows_of("tfrecord", ALL_TYPES / "test.data", schema=ALL_TYPES / "datasetSchemaPadBytes10.json")
    assert rows[0]["col_binary"].tolist() == [[97] + [32] * 9]


@needs_shared
def test_a_text_file_is_no_tfrecord():
    with pytest.raises(DataError, match=r"invalidFile\.txt"):
        rows_of("tfrecord", ALL_TYPES / "invalidFile.txt")
