"""TFRecord files with the layout and the values of MindSpore's test data, for checkouts that lack the originals."""

import json

import cv2
import numpy as np

from feedline.readers import TFRecordWriter
from support import encoded


def _write(path, schemas, columns, rows):
    path.parent.mkdir()
    for name, count in schemas.items():
        (path.parent / name).write_text(json.dumps({"datasetType": "TF", "numRows": count, "columns": columns}))
    schema = {
        name: "bytes" if isinstance(value, bytes) else {"type": "int64", "shape": [-1]}
        for name, value in rows[0].items()
    }
    with TFRecordWriter(path, schema) as writer:
        for row in rows:
            writer.write(row)


def _column(kind, *shape):
    return {"type": kind, "rank": len(shape) or 1, **({"shape": shape} if shape else {})}


def write_stand_ins(folder):
    coarse = np.random.default_rng(0).integers(0, 256, (3, 284, 504, 3), np.uint8)
    _write(
        folder / "test_tf_file_3_images/train-0000-of-0001.data",
        {"datasetSchema.json": 3},
        {"image": _column("uint8"), "label": _column("uint64")},
        [{"image": encoded(cv2.resize(coarse[n], (4032, 2268)), ".jpg"), "label": [n + 1]} for n in range(3)],
    )
    shapes = {"col_sint32": [1], "col_sint64": [1], "col_1d": [2], "col_2d": [2, 2], "col_3d": [2, 2, 2]}
    others = {"col_sint16": _column("int16", 1), "col_count": _column("int64", 1), "col_binary": _column("uint8", 1)}
    _write(
        folder / "testTFTestAllTypes/test.data",
        {"datasetSchema.json": 12, "datasetSchema1Row.json": 1},
        {**{name: _column("int64", *shape) for name, shape in shapes.items()}, **others},
        [
            {name: np.full(np.prod(shape), n) for name, shape in shapes.items()}
            | {"col_sint16": [n - 32768], "col_count": [n], "col_binary": b"a"}
            for n in range(12)
        ],
    )
    names = ("col0", "col1", "col2")
    _write(
        folder / "testPyfuncMap/data.data",
        {"schema.json": 12},
        dict.fromkeys(names, _column("int64", 2, 2)),
        [dict.fromkeys(names, row) for row in np.arange(48).reshape(12, 4)],
    )
    return folder
