"""Rows and files for the tests of record formats."""

import io
import pickle
import tarfile

import numpy as np

from feedline.readers import ReaderError
from feedline.registry.conformance import digest
from support import ROOT, config_of, read

FIXTURES = ROOT / "tests/fixtures/records"
#: The smallest sizes that MindSpore allows.
SMALL_PAGES = {"header_size": 1 << 14, "page_size": 1 << 15}
SCHEMA = {
    "big": "int64",
    "data": "bytes",
    "grid": {"type": "float32", "shape": [2, 3]},
    "ids": {"type": "int32", "shape": [-1]},
    "label": "int32",
    "pairs": {"type": "int64", "shape": [-1, 2]},
    "score": "float32",
    "series": {"type": "float64", "shape": [-1]},
    "text": "string",
    "weight": "float64",
}


def integers(rng, shape, dtype=np.int64):
    """Of every width and both signs."""
    limits = np.iinfo(dtype)
    numbers = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return numbers >> rng.integers(limits.bits, size=shape, dtype=dtype)


def random_rows(count, seed=0, most_bytes=40):
    """Rows of SCHEMA."""
    rng = np.random.default_rng(seed)
    return [
        {
            "big": integers(rng, 1)[0],
            "data": rng.bytes(rng.integers(most_bytes)),
            "grid": rng.choice(np.float32([0.1, -0.0, 3e38, 1e-44, np.inf, np.nan]), (2, 3)),
            "ids": integers(rng, rng.integers(9), np.int32),
            "label": integers(rng, 1, np.int32)[0],
            "pairs": integers(rng, (rng.integers(4), 2)),
            "score": np.float32(rng.normal()),
            "series": rng.normal(size=rng.integers(4)),
            "text": "".join(rng.choice(list("a \"'é字😀\n"), rng.integers(6))),
            "weight": np.float64(rng.normal()),
        }
        for _ in range(count)
    ]


def stored_rows():
    """The rows in fixtures/records/written. They use no generator, whose stream could change."""
    return [
        {
            "big": np.int64(-(7 ** (10 * n))),
            "data": b"\xff\x00" * n,
            "grid": np.arange(n, n + 6, dtype=np.float32).reshape(2, 3) / 4,
            "ids": np.int32([1, -2, 300, 70000, 5][: 2 * n + 1]),
            "label": np.int32(n),
            "pairs": np.int64([[-(2**63), 2**63 - 1]] * n).reshape(n, 2),
            "score": np.float32(0.1 * n),
            "series": np.float64([0.5] * n),
            "text": "é字" * n,
            "weight": np.float64(n / 8),
        }
        for n in range(3)
    ]


def as_features(row):
    """What TFRecord keeps of a row."""

    def feature(value):
        if isinstance(value, (str, bytes)):
            return value.encode() if isinstance(value, str) else value
        return np.ravel(value).astype(np.float32 if value.dtype.kind == "f" else np.int64)

    return {name: feature(value) for name, value in row.items()}


def write_all(writer, rows):
    with writer:
        for row in rows:
            writer.write(row)


def rows_of(reader, path, *steps, **options):
    return read(config_of(reader, *steps, path=path, **options))


def assert_same(found, expected):
    """The same fields, dtypes, shapes and bits."""
    assert len(found) == len(expected)
    for one, other in zip(found, expected, strict=True):
        assert one.keys() == other.keys()
        for name in one:
            assert digest(one[name]) == digest(other[name]), (name, one[name], other[name])
            assert getattr(one[name], "dtype", None) == getattr(other[name], "dtype", None), name


def write_tar(path, members, mode="w", **options):
    with tarfile.open(path, mode, **options) as archive:
        for name, data in members:
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return path


def cifar_images(count, seed=0):
    """Each of one colour, with a white corner: JPEG keeps that well enough to show swapped channels or axes."""
    images = np.tile(np.random.default_rng(seed).integers(0, 200, (count, 1, 1, 3), np.uint8), (1, 32, 32, 1))
    images[:, :16, 16:] = 255
    return images


def cifar_batch(images, binary=False, protocol=2, **labels):
    planes = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
    if binary:
        return np.column_stack([*labels.values(), planes]).astype(np.uint8).tobytes()
    return pickle.dumps({b"data": planes, **{key.encode(): list(value) for key, value in labels.items()}}, protocol)


def write_cifar10(folder, binary=False):
    """Returns the 10 training images, labelled 0 to 9, and then the 3 test images, labelled 0 to 2."""
    images = cifar_images(13)
    folder.mkdir(parents=True, exist_ok=True)
    for name, first, last in (("data_batch_1", 0, 4), ("data_batch_2", 4, 10), ("test_batch", 10, 13)):
        batch = cifar_batch(images[first:last], binary, labels=[n % 10 for n in range(first, last)])
        (folder / (name + ".bin" * binary)).write_bytes(batch)
    return images


def write_cifar100(folder, binary=False):
    """Returns the 4 training images and then the 2 test images. The Nth has the labels N and 90 + N."""
    images = cifar_images(6)
    folder.mkdir(parents=True, exist_ok=True)
    for name, a, b in (("train", 0, 4), ("test", 4, 6)):
        batch = cifar_batch(images[a:b], binary, coarse_labels=range(a, b), fine_labels=range(90 + a, 90 + b))
        (folder / (name + ".bin" * binary)).write_bytes(batch)
    return images


def damaged(data, rng):
    """Cut short, or with a bit flipped or a run overwritten; mostly near bytes that are not padding."""
    data, used = bytearray(data), np.flatnonzero(np.frombuffer(data, np.uint8))
    at = min(len(data) - 1, int(rng.choice(used) + rng.integers(4)))
    kind, run = rng.integers(5), min(int(rng.integers(1, 9)), len(data) - at)
    if kind == 0:
        return bytes(data[: max(1, at)])
    if kind == 1:
        data[at] ^= 1 << int(rng.integers(8))
    else:
        data[at : at + run] = (rng.bytes(run), b"\xff" * run, bytes(run))[kind - 2]
    return bytes(data)


def outcome(reader, path, **options):
    """The rows, or the ReaderError. Any other exception passes."""
    try:
        return rows_of(reader, path, **options)
    except ReaderError as error:
        return error
