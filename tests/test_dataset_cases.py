"""Pipelines from MindSpore's dataset tests, on its data, with the results of MindSpore 2.10 under the tests' names.

Where those results depend on its random numbers or its JPEG library, geometry is checked against plain slicing.
Without its data, stand-ins of the same layout serve.
"""

import hashlib
import io
import json

import cv2
import numpy as np
import pytest

from feedline.readers import DataError, Profiler
from feedline.registry import load_config, reader_main
from stand_ins import write_stand_ins
from support import ROOT, SHARED, config_of, needs, needs_shared, read, values

BERT = {kind: ROOT / "tests/fixtures/records" / kind / "bert_like" for kind in ("tfrecord", "mindrecord")}
INPUTS = ["input_ids", "input_mask", "segment_ids"]
POSITIONS = ["start_positions", "end_positions"]


@pytest.fixture(scope="module", autouse=True)
def in_the_data(tmp_path_factory):
    public = SHARED / "fixtures/public/tfrecord"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(public if public.is_dir() else write_stand_ins(tmp_path_factory.mktemp("cases")))
        yield


def fixture(folder, data, schema, *steps, **keys):
    return config_of("tfrecord", *steps, path=f"{folder}/{data}", schema=f"{folder}/{schema}", **keys)


def img(*steps, **keys):
    return fixture("test_tf_file_3_images", "train-0000-of-0001.data", "datasetSchema.json", *steps, **keys)


def all_types(*steps, schema="datasetSchema.json", **keys):
    return fixture("testTFTestAllTypes", "test.data", schema, *steps, **keys)


def pyf(*steps, **keys):
    return fixture("testPyfuncMap", "data.data", "schema.json", *steps, **keys)


def images(*steps):
    return [sample["image"] for sample in read(img("decode_image", *steps))]


def layouts(batches, name):
    return [(str(batch[name].dtype), *batch[name].shape) for batch in batches]


@pytest.fixture(scope="module")
def photos():
    return images()


def is_part_of(whole, part):
    """Narrow down the places pixel by pixel along the part's diagonal."""
    (height, width), (rows, columns) = whole.shape[:2], part.shape[:2]
    tops, lefts = np.nonzero(whole[: height - rows + 1, : width - columns + 1, 0] == part[0, 0, 0])
    for step in range(min(rows, columns)):
        fits = (whole[tops + step, lefts + step] == part[step, step]).all(axis=1)
        tops, lefts = tops[fits], lefts[fits]
    return any(np.array_equal(whole[y : y + rows, x : x + columns], part) for y, x in zip(tops, lefts, strict=True))


def five(image, rows, columns):
    bottom, right = image.shape[0] - rows, image.shape[1] - columns
    corners = (0, 0), (0, right), (bottom, 0), (bottom, right), (bottom // 2, right // 2)
    return [image[top : top + rows, left : left + columns] for top, left in corners]


def assert_tensors(found, expected, shape):
    assert [(tensor.dtype, tensor.shape) for tensor in found] == [(np.float32, shape)] * 3
    assert np.array_equal(found, np.moveaxis(np.array(expected), -1, -3) / np.float32(255))


def test_batch_11():
    [batch] = read(all_types({"batch": 1}, schema="datasetSchema1Row.json"))
    assert (batch["col_sint16"].tolist(), batch["col_binary"].tolist()) == ([[-32768]], [[97]])
    assert batch["col_3d"].shape == (1, 2, 2, 2)


def test_filter():
    keep = {"filter": {"function": lambda label: label == 3, "input_columns": "label"}}
    [sample] = read(img("decode_image", {"resize": [64, 64]}, keep))
    assert (sample["image"].shape, sample["label"].tolist()) == ((64, 64, 3), [3])


@needs_shared
def test_tfrecord_padded():
    padding = [{"image": [0] * length, "label": [1]} for length in range(1, 6)]
    keys = {"readers": [img()["TrainReader"]], "padding": padding}
    shards = [read(config_of("concat", {"shard": {"num_shards": 4, "shard_id": n}}, **keys)) for n in range(4)]
    assert [[len(s["image"]) for s in shard] for shard in shards] == [[159109, 2], [192607, 3], [179251, 4], [1, 5]]


@needs("PIL")
def test_decode_op(photos):
    from PIL import Image

    assert [photo.shape for photo in photos] == [(2268, 4032, 3)] * 3
    for photo, sample in zip(photos, read(img()), strict=True):
        assert np.array_equal(photo, Image.open(io.BytesIO(sample["image"])))


@pytest.mark.parametrize(
    ("size", "padding", "shape"),
    [(512, 0, (512, 512, 3)), ([512, 375], 0, (512, 375, 3)), (512, 200, (512, 512, 3))],
    ids=["01_c", "02_c", "08_c"],
)
def test_random_crop(size, padding, shape, photos):
    crops = images({"random_crop": {"size": size, "padding": padding, "padding_mode": "edge"}})
    for photo, crop in zip(photos, crops, strict=True):
        assert crop.shape == shape
        assert is_part_of(np.pad(photo, [(padding, padding), (padding, padding), (0, 0)], "edge"), crop)


@needs_shared
def test_random_crop_03_c():
    hashes = [hashlib.md5(crop.tobytes()).hexdigest()[:8] for crop in images({"random_crop": [2268, 4032]})]
    assert hashes == ["f64b000b", "905bc88b", "7a42fa7c"]


@pytest.mark.parametrize(
    ("before", "after"), [([], []), pytest.param(["to_pil"], ["to_tensor"], marks=needs("PIL"))], ids=["c", "py"]
)
def test_random_crop_04(before, after):
    reader = reader_main(img("decode_image", *before, {"random_crop": [2268, 4033]}, *after), "train")
    with pytest.raises(DataError, match=r"record 0 .*crop size 2268x4033 exceeds the image, which is 2268x4032"):
        reader.read_next()


@needs("PIL")
def test_five_crop_md5(photos):
    expected = [five(photo, 100, 100) for photo in photos]
    assert_tensors(images("to_pil", {"five_crop": 100}, "to_tensor"), expected, (5, 3, 100, 100))


@needs("PIL")
def test_ten_crop_md5(photos):
    found = images("to_pil", {"ten_crop": {"size": [200, 100], "vertical_flip": True}}, "to_tensor")
    assert_tensors(found, [five(photo, 200, 100) + five(photo[::-1], 200, 100) for photo in photos], (10, 3, 200, 100))


@needs("PIL")
def test_to_pil_01(photos):
    found = images("to_pil", "to_pil", {"center_crop": 375}, "to_tensor")
    assert_tensors(found, [photo[946:1321, 1828:2203] for photo in photos], (3, 375, 375))


def test_five_crop_error_msg(photos):
    """An error in MindSpore. Here the crops are one array, which to_tensor takes."""
    expected = [five(photo, 200, 200) for photo in photos]
    assert_tensors(images({"five_crop": 200}, "to_tensor"), expected, (5, 3, 200, 200))


def test_random_rotation_expand():
    shapes = {image.shape for image in images({"random_rotation": {"degrees": [0, 90], "expand": True}})}
    assert len(shapes) == 3
    assert all(2268 <= min(h, w) <= max(h, w) <= np.hypot(2268, 4032) + 1 and c == 3 for h, w, c in shapes)


def test_random_horizontal_invalid_prob_c():
    with pytest.raises(ValueError, match=r"prob must be from 0 to 1, not 1\.5"):
        reader_main(img("decode_image", {"random_horizontal_flip": 1.5}), "train")


def test_random_crop_and_resize_05_c():
    step = {"random_resized_crop": {"size": [256, 512], "scale": [1, 1], "ratio": [1, 0.5]}}
    with pytest.raises(ValueError, match=r"ratio must be \[min, max\]"):
        reader_main(img("decode_image", step), "train")


COL0 = np.arange(48).reshape(12, 2, 2)


def mapped(function, inputs, outputs):
    return {"map": {"function": function, "input_columns": inputs, "output_columns": outputs}}


def test_case_1():
    rows = read(pyf(mapped(lambda x: (x, x + x), "col0", ["out0", "out1"])))
    assert list(rows[0]) == ["out0", "out1", "col1", "col2"]
    assert (values(rows, "out0"), values(rows, "out1")) == (COL0.tolist(), (2 * COL0).tolist())


def test_case_2_printing():
    rows = read(pyf(mapped(lambda x, y: x + y, ["col0", "col1"], "out")))
    assert (len(rows), list(rows[1]), rows[1]["out"].tolist()) == (12, ["out", "col2"], [[8, 10], [12, 14]])


def test_case_2_asserting():
    rows = read(pyf(mapped(lambda x, y: x + y, ["col0", "col1"], "out"), {"select": "out"}))
    assert (list(rows[0]), values(rows, "out")) == (["out"], (2 * COL0).tolist())


def test_case_7():
    rows = read(pyf(mapped(lambda x: x + x, "col0", "out"), num_workers=2))
    assert (list(rows[0]), values(rows, "out")) == (["out", "col1", "col2"], (2 * COL0).tolist())


def test_2ops_shuffle_repeat():
    plain = values(read(all_types()), "col_sint64")
    rows = values(read(all_types({"shuffle": 5}, {"repeat": 2})), "col_sint64")
    assert len(plain) == 12
    assert sorted(rows[:12]) == sorted(rows[12:]) == sorted(plain)
    assert plain != rows[:12] != rows[12:]


def test_repeat_count2():
    assert len(reader_main(img(), "train")) == 3
    reader = reader_main(img("decode_image", {"resize": [32, 32]}, {"batch": 2}, {"repeat": 4}), "train")
    assert len(reader) == 8
    assert layouts(reader, "image") == [("uint8", 2, 32, 32, 3), ("uint8", 1, 32, 32, 3)] * 4


def test_tf_repeat_03(photos):
    steps = "decode_image", {"resize": [32, 32]}, {"repeat": 22}, {"batch": {"batch_size": 32, "drop_last": True}}
    batches = read(img(*steps, num_workers=2))
    assert layouts(batches, "image") == [("uint8", 32, 32, 32, 3)] * 2
    assert np.array_equal(batches[1]["image"][0], cv2.resize(photos[32 % 3], (32, 32)))


@pytest.mark.parametrize("steps", [["shuffle", "decode_image", "cache"], ["decode_image", "cache", "shuffle"]])
def test_cache_nomap_basic4(steps, photos):
    labels = []
    for sample in reader_main(img(*steps, {"repeat": 4}), "train"):
        labels.append(sample["label"].item())
        assert np.array_equal(sample["image"], photos[labels[-1] - 1])
    passes = np.reshape(labels, (4, 3))
    assert (np.sort(passes) == [1, 2, 3]).all()
    assert (passes != passes[0]).any()


def test_profiling_complex_pipeline():
    def generate():
        yield from ({"data": np.array([n])} for n in range(1024))

    generated = config_of(generate, mapped(lambda x: x + 1, "data", None))
    readers = [generated["TrainReader"], all_types({"shuffle": 4}, shuffle_files=True)["TrainReader"]]
    with reader_main(config_of("zip", readers=readers, paired=False), "train") as reader, Profiler(reader) as profiler:
        rows = list(reader)
    assert values(rows, "data") == [[n] for n in range(1, 13)]
    assert {len(row) for row in rows} == {9}
    steps = profiler.summary()["steps"]
    assert [step["step"] for step in steps] == ["generate", "map(<lambda>)", "tfrecord", "shuffle", "zip"]
    assert all(step["samples"] == 12 and step["samples_per_second"] > 0 for step in steps)


def stored(kind, name):
    """A column of the BERT rows, as the real tool read it."""
    return [row[name]["values"] for row in json.loads((BERT[kind] / "expected.json").read_text())["reads"][0]["rows"]]


def shipped(name, kind, *overrides):
    paths = [f"{section}.path={BERT[kind]}/bert.{kind}" for section in ("TrainReader", "EvalReader")]
    return load_config(ROOT / f"configs/{name}.yml", ["Global.batch_size=4", *paths, *overrides])


def bert(columns, cast, *steps):
    last = {"batch": {"batch_size": 4, "drop_last": True}}
    first = {"cast": {"dtype": "int32", "columns": cast}}
    return read(config_of("tfrecord", first, *steps, last, path=BERT["tfrecord"] / "bert.tfrecord", columns=columns))


def test_create_squad_dataset():
    batches = read(shipped("squad", "tfrecord"))
    assert list(batches[0]) == [*INPUTS, *POSITIONS, "unique_ids", "is_impossible"]
    for name in batches[0]:
        dtype = "int64" if name == "is_impossible" else "int32"
        assert layouts(batches, name) == [(dtype, 4, 16 if name in INPUTS else 1)] * 2


def test_create_squad_dataset_for_evaluation():
    def features():
        for row in range(10):
            yield *(np.array(stored("tfrecord", name)[row]) for name in INPUTS), np.array(10**9 + row)

    steps = {"cast": "int32"}, {"batch": {"batch_size": 4, "drop_last": True}}
    batches = read(config_of("generator", *steps, function=features, fields=[*INPUTS, "unique_ids"]))
    assert layouts(batches, "unique_ids") == [("int32", 4)] * 2
    assert all(layouts(batches, name) == [("int32", 4, 16)] * 2 for name in INPUTS)


@pytest.mark.parametrize("kind", BERT)
@pytest.mark.parametrize("labels", ["int32", "float32"])
def test_create_ner_dataset(kind, labels):
    config = shipped("ner", kind, f"Global.format={kind}", f"Global.labels_dtype={labels}")
    dropped, kept = read(config), read(config, "eval")
    for name, dtype in {**dict.fromkeys(INPUTS, "int32"), "label_ids": labels}.items():
        assert layouts(dropped, name) == [(dtype, 4, 16)] * 2
        assert layouts(kept, name) == [(dtype, 4, 16), (dtype, 4, 16), (dtype, 2, 16)]
        assert np.concatenate(values(kept, name)).tolist() == stored(kind, name)


def test_get_dataset():
    columns = [*INPUTS, "label_ids"]
    batches = bert(columns, columns, {"repeat": 2}, {"shuffle": 960})
    for name in columns:
        assert layouts(batches, name) == [("int32", 4, 16)] * 5
        assert sorted(np.concatenate(values(batches, name)).tolist()) == sorted(2 * stored("tfrecord", name))


def test_get_squad_dataset():
    cast, left = [*INPUTS, *POSITIONS], ["unique_ids", "is_impossible"]
    batches = bert(cast + left, cast, {"repeat": 2}, {"shuffle": 960})
    for name in cast + left:
        assert layouts(batches, name) == [("int32" if name in cast else "int64", 4, 16 if name in INPUTS else 1)] * 5
