"""The JPEG and record kernels give the libraries' results or decline, and stay within their memory."""

import random
import shutil
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

import fuzzing
from feedline.readers import DataError, TFRecordWriter
from feedline.readers.files.tfrecord import reader
from feedline.readers.files.tfrecord.example import serialize_example
from feedline.readers.kernels import jpeg
from feedline.readers.kernels.records import parse_records
from kernel_paths import COMPILED, kernels_set, needs_kernels
from support import config_of, digests, encoded, picture, read

pytestmark = needs_kernels


@pytest.fixture(params=COMPILED)
def compiled(request):
    with kernels_set(request.param):
        yield


def test_sound_jpegs_of_any_size_are_taken_whole_and_in_part(compiled):
    rng = random.Random(0)
    sizes = [(rng.randint(1, 70), rng.randint(1, 70)) for _ in range(400)] + [(300, 401), (515, 250)] * 5
    assert all(fuzzing.compare_jpeg(rng, fuzzing.random_jpeg(rng, *size)) for size in sizes)


def test_sound_records_are_taken(compiled):
    rng = random.Random(0)
    kinds = [fuzzing.random_kinds(rng) for _ in range(200)]
    groups = [[serialize_example(fuzzing.random_features(rng, kind), {}) for _ in range(3)] for kind in kinds]
    rng.random = lambda: 1  # No damage.
    assert all(fuzzing.compare_records(rng, group) for group in groups)


@pytest.mark.parametrize("parser", ["jpeg", "records"])
def test_mutated_input_gives_the_librarys_result_or_is_declined(parser, compiled):
    tally = fuzzing.compare(parser, 1, 2000)
    assert min(tally["same"], tally["declined"]) > 200


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs a compiler with sanitizers")
@pytest.mark.parametrize("parser", ["jpeg", "records"])
@pytest.mark.slow
def test_the_harnesses_pass_under_the_sanitizers(parser, tmp_path):
    fuzzing.build(parser, tmp_path / "replay", "cc", fuzzing.HARNESSES / "replay.c")
    inputs = [fuzzing.harness_input(parser, case) for case in fuzzing.mutants(parser, 2, 400)]
    stream = b"".join(struct.pack("=I", len(data)) + data for data in inputs)
    options = {"ASAN_OPTIONS": "detect_leaks=0"}  # It needs ptrace, which many containers forbid.
    done = subprocess.run([tmp_path / "replay"], input=stream, capture_output=True, env=options, timeout=100)
    assert (done.returncode, done.stdout) == (0, b"400 inputs\n"), done.stderr.decode()


@pytest.mark.parametrize("damage", [lambda data: data[:-9000] + data[-388:], lambda data: data[:-200]])
def test_damage_outside_the_crop_is_still_a_bad_sample(damage, compiled):
    data = [{"image": damage(encoded(picture(400, 400), ".jpg"))}]
    with pytest.raises(DataError, match="damaged or cut short"):
        read(config_of("memory", "decode_image", {"center_crop": 16}, "normalize", data=data))


@pytest.mark.parametrize(
    "options", [(cv2.IMWRITE_JPEG_PROGRESSIVE, 1), (cv2.IMWRITE_JPEG_SAMPLING_FACTOR, 0x411111)], ids=str
)
def test_other_kinds_of_jpeg_are_declined(options, compiled):
    assert jpeg.decode(cv2.imencode(".jpg", picture(), options)[1].tobytes(), "rgb", 0, 0, 20, 40) is None


@pytest.mark.parametrize("window", [(-1, 0, 2, 2), (0, 39, 1, 2), (20, 0, 1, 1), (0, 0, 0, 4), (2**31 - 1, 0, 2, 2)])
def test_a_window_beyond_the_image_is_declined(window, compiled):
    assert jpeg.decode(encoded(picture(), ".jpg"), "rgb", *window) is None


def test_threads_decode_side_by_side(compiled):
    rng = random.Random(3)
    files = [fuzzing.random_jpeg(rng, 120, 150) for _ in range(60)]
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(lambda data: fuzzing.compare_jpeg(random.Random(0), data), files))


@pytest.mark.parametrize("count", [*range(1, 26), 128, 3000])
def test_integers_of_every_length_are_parsed_straight_into_int32(count, compiled):
    rng = np.random.default_rng(count)
    for bits in (7, 8, 15, 22, 28, 31):
        rows = rng.integers(1 << bits, size=(9, count)) >> rng.integers(bits, size=(9, count))
        rows[8, rng.integers(count)] = rng.choice([-100, -(1 << 31), (1 << 31) - 1])
        for beyond in (None, 1 << 31, -(1 << 31) - 1, 1 << 32):
            rows[4, -1] = beyond or rows[4, -1]
            records = [fuzzing.framed(serialize_example({"ids": row}, {})) for row in rows]
            found, _ = parse_records(records, lambda _, size: np.empty((9, size), np.int32))["ids"]
            assert found.dtype == (np.int64 if beyond else np.int32)
            assert np.array_equal(found.reshape(rows.shape), rows)


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("schema", [None, {"columns": {"ids": {"type": "int16", "shape": [2, -1]}}}])
def test_a_tfrecord_gives_the_same_batches_on_every_path(compression, schema, tmp_path, monkeypatch):
    parsed = []
    monkeypatch.setattr(reader, "parse_records", lambda *given: parsed.append(parse_records(*given)) or parsed[-1])
    rng = np.random.default_rng(0)
    with TFRecordWriter(tmp_path / "a", compression=compression) as writer:
        for row in range(70):
            words = [b"two", b"words"] if row == 50 else b"word"  # The kernel declines that chunk.
            ragged = rng.random(row % 5 + 1, np.float32)
            writer.write({"ids": rng.integers(-5, 40_000, 48), "words": words, "ragged": ragged})
    batch = {"batch": {"batch_size": 16, "lists": [] if schema else ["words", "ragged"]}}
    results = []
    for setting in ("off", *COMPILED):
        with kernels_set(setting):
            results.append(
                digests(read(config_of("tfrecord", batch, path=str(tmp_path / "a"), schema=schema, wrap=True)))
            )
    assert len(results[0]) == 5 and results[0] == results[1] == results[2]
    assert any(parsed) and None in parsed
