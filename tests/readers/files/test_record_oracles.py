"""TensorFlow and MindSpore themselves read what the writers wrote. Run with `-m oracle`.

FEEDLINE_TENSORFLOW_PYTHON and FEEDLINE_MINDSPORE_PYTHON may name interpreters that have them. Neither needs feedline.
"""

import inspect
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from feedline.readers import Cifar10ToMR, Cifar100ToMR, MindRecord, MindRecordWriter, TFRecordWriter
from records import SCHEMA, SMALL_PAGES, as_features, random_rows, write_all, write_cifar10, write_cifar100

pytestmark = [pytest.mark.oracle, pytest.mark.timeout(400)]


def plain(value):
    """As JSON, with every bit of an array. Both sides run this."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(plain, value))
    if isinstance(value, np.ndarray) and value.dtype.kind in "iuf" and value.ndim:
        return [value.dtype.name, list(value.shape), value.tobytes().hex()]
    if isinstance(value, (np.ndarray, np.generic)):
        return plain(value.tolist())
    return value.hex() if isinstance(value, bytes) else value


def ask(tool, folder, source):
    """The `answer` that the source computes."""
    python = os.path.abspath(os.environ.get(f"FEEDLINE_{tool}_PYTHON", sys.executable))
    ending = "with open('answer.json', 'w') as file: json.dump(plain(answer), file)"
    program = "\n".join(["import json, numpy as np", inspect.getsource(plain), source, ending])
    result = subprocess.run([python, "-c", program], cwd=folder, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads((folder / "answer.json").read_text())


def test_tensorflow_reads_examples_and_sequence_examples(tmp_path):
    rows = random_rows(60)
    for compression in ("", "gzip", "zlib"):
        write_all(TFRecordWriter(tmp_path / f"rows{compression}", SCHEMA, compression or None), rows)
    clips = [{"id": n, "none": [], "frames": [np.float32([n, step]) for step in range(n)]} for n in range(1, 4)]
    write_all(TFRecordWriter(tmp_path / "clips"), clips)
    source = """
import tensorflow as tf
kinds = {"big ids label pairs": tf.int64, "grid score series weight": tf.float32}
features = {name: tf.io.VarLenFeature(kind) for names, kind in kinds.items() for name in names.split()}
features.update(data=tf.io.FixedLenFeature([], tf.string), text=tf.io.FixedLenFeature([], tf.string))
def parsed(record):
    return {k: getattr(v, "values", v).numpy() for k, v in tf.io.parse_single_example(record, features).items()}
answer = [list(map(parsed, tf.data.TFRecordDataset("rows" + kind, kind.upper()))) for kind in ("", "gzip", "zlib")]
for record in tf.data.TFRecordDataset("clips"):
    context, lists = tf.io.parse_single_sequence_example(
        record,
        {"id": tf.io.FixedLenFeature([], tf.int64), "none": tf.io.VarLenFeature(tf.int64)},
        {"frames": tf.io.FixedLenSequenceFeature([2], tf.float32)},
    )
    answer.append({"id": context["id"].numpy(), "none": context["none"].values.numpy().tolist(),
                   "frames": list(lists["frames"].numpy())})
"""
    assert ask("TENSORFLOW", tmp_path, source) == plain([list(map(as_features, rows))] * 3 + clips)


def test_mindspore_reads_sets_of_every_kind(tmp_path):
    rows = random_rows(300, most_bytes=3000)
    for number, row in enumerate(rows):
        row["text"] *= number  # So that raw pages fill up too.
    cases = {
        "small": (list(SCHEMA), 3, SMALL_PAGES),
        "default": (list(SCHEMA), 1, {}),
        "scalars": (["label", "text"], 11, SMALL_PAGES),
        "blobs": (["data", "ids"], 1, SMALL_PAGES),
        "array": (["pairs"], 1, SMALL_PAGES),
        "unindexed": (["label", "data"], 1, {**SMALL_PAGES, "index_fields": []}),
        "sparse": (["label"], 4, SMALL_PAGES),
    }
    expected = {}
    for name, (fields, shards, options) in cases.items():
        own = [{field: row[field] for field in fields} for row in rows[: 2 if name == "sparse" else None]]
        schema = {field: SCHEMA[field] for field in fields}
        write_all(MindRecordWriter(tmp_path / name / "a", schema, num_shards=shards, **options), own)
        expected[name] = [row for shard in range(shards) for row in own[shard::shards]]
    source = f"""
import glob
from mindspore.mindrecord import FileReader
answer = {{}}
for name in {list(cases)}:
    reader = FileReader(min(glob.glob(name + "/a*")), num_consumer=1)
    answer[name] = list(reader.get_next())
    reader.close()
"""
    answer = ask("MINDSPORE", tmp_path, source)
    for name in cases:
        assert answer[name] == plain(expected[name]), name


def test_mindspore_iterates_searches_the_index_and_appends(tmp_path):
    rows = [{"label": n % 3, "ids": np.int64([n, -(2**n)]), "x": np.full(3000, n, np.float32)} for n in range(12)]
    schema = {"label": "int32", "ids": {"type": "int64", "shape": [-1]}, "x": {"type": "float32", "shape": [3000]}}
    write_all(MindRecordWriter(tmp_path / "a", schema, ["label"], **SMALL_PAGES), rows)
    write_all(TFRecordWriter(tmp_path / "t", schema), rows)
    source = """
import mindspore.dataset as ds
from mindspore.mindrecord import FileWriter, MindPage
def rows(data):
    return list(data.create_dict_iterator(num_epochs=1, output_numpy=True))
answer = [
    rows(ds.MindDataset("a", shuffle=False, num_parallel_workers=1)),
    rows(ds.TFRecordDataset("t", shuffle=False, num_parallel_workers=1)),
]
pages = MindPage("a", num_consumer=1)
pages.category_field = "label"
answer.append([pages.read_at_page_by_name(str(label), 0, 10) for label in range(3)])
del pages
writer = FileWriter.open_for_append("a")
writer.write_raw_data([{"label": 7, "ids": np.int64([n]), "x": np.full(3000, n, np.float32)} for n in range(5)])
writer.commit()
"""
    as_tfrecord = [{**row, "label": np.int64([row["label"]])} for row in rows]
    assert ask("MINDSPORE", tmp_path, source) == plain([rows, as_tfrecord, [rows[label::3] for label in range(3)]])
    appended = [{"label": 7, "ids": np.int64([n]), "x": np.full(3000, n, np.float32)} for n in range(5)]
    assert plain(list(MindRecord(tmp_path / "a"))) == plain(rows + appended)


def test_mindspore_decodes_converted_cifar(tmp_path):
    images = [write_cifar10(tmp_path / "10"), write_cifar100(tmp_path / "100")]
    Cifar10ToMR(tmp_path / "10", tmp_path / "a").transform()
    Cifar100ToMR(tmp_path / "100", tmp_path / "b").transform(["fine_label"])
    source = """
import mindspore.dataset as ds
answer = []
for name in ("a", "a_test", "b", "b_test"):
    data = ds.MindDataset(name, shuffle=False, num_parallel_workers=1).map(ds.vision.Decode(), "data")
    for row in data.create_dict_iterator(num_epochs=1, output_numpy=True):
        answer.append([row["id"], row.get("label", row.get("fine_label")), row["data"].tolist()])
"""
    ids, labels, pixels = zip(*ask("MINDSPORE", tmp_path, source), strict=True)
    assert ids == (*range(10), *range(3), *range(4), *range(2))
    assert labels == (*range(10), *range(3), *range(90, 96))
    assert np.abs(np.array(pixels) - np.concatenate(images)).mean() < 2
