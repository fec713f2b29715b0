"""CIFAR-10 and CIFAR-100, in their Python and binary versions."""

import gzip
import os
import re
import tarfile
import zlib
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from ...engine import Array, Column, Field, Indices, Job, Sample, Spec, Traits
from ...errors import ConfigError, DataError, require_choice
from ...file_reader import FileReader
from ...storage.locations import Paths, expand, open_binary, read_bytes, shown
from .plain_pickle import load_plain_pickle

_PIXELS = 3 * 32 * 32
ARCHIVES = (".tar", ".tar.gz", ".tgz")
#: The real CIFAR-10 has five training files of 10,000 images. Smaller imitations may have fewer.
_REAL_FILES, _REAL_BYTES = 5, 10_000 * _PIXELS
_LARGEST_MEMBER = 1 << 30  # The largest real one has 155 MB.


class _Cifar(FileReader):
    traits = Traits(unsaved=("path", "mode"))
    #: Each label's field and its key in the Python version, in the order of the binary version.
    label_keys: tuple[tuple[str, str], ...]
    #: The name of each split's files, where * is a number.
    _files: tuple[str, str]

    def __init__(
        self, path: Paths, split: Literal["train", "test", "all"] | None = None, mode: str | None = None
    ) -> None:
        split = split or ("train" if mode in (None, "train") else "test")
        require_choice("split", split, ("train", "test", "all"))
        wanted = {"train": self._files[:1], "test": self._files[1:], "all": self._files}[split]
        parts = [self._parse(*batch) for name in expand(path) for batch in _batches(name, wanted)]
        self.columns = {name: np.empty((sum(len(part[name]) for part in parts), *column.shape[1:]), column.dtype)
                        for name, column in parts[0].items()}  # fmt: skip
        for name, column in self.columns.items():
            np.concatenate([part[name] for part in parts], out=column)

    def _parse(self, name: str, data: bytes) -> dict[str, Array]:
        pixels, labels = self._from_binary(name, data) if name.endswith(".bin") else self._from_pickle(name, data)
        return {"image": pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), **labels}

    def _from_binary(self, name: str, data: bytes) -> tuple[Array, dict[str, Array]]:
        width = len(self.label_keys) + _PIXELS
        count, rest = divmod(len(data), width)
        if rest or not count:
            raise DataError(
                f"{name}: record {count} at offset {count * width} has {rest} of its {width} bytes. "
                f"The file is cut short, or it is not {type(self).__name__}. Download it again."
            )
        rows = np.frombuffer(data, np.uint8).reshape(count, width)
        return rows[:, -_PIXELS:], {key: rows[:, at].astype(np.int64) for at, (key, _) in enumerate(self.label_keys)}

    def _from_pickle(self, name: str, data: bytes) -> tuple[Array, dict[str, Array]]:
        batch = load_plain_pickle(data, name)
        try:
            pixels = batch["data"]
            labels = {field: np.asarray(_numbers(batch[key]), np.int64) for field, key in self.label_keys}
            if pixels.dtype != np.uint8 or pixels.shape[1:] != (_PIXELS,):
                raise ValueError(f"data is {pixels.dtype} {pixels.shape}")
            if any(column.shape != (len(pixels),) for column in labels.values()):
                raise ValueError("the images and the labels differ in number")
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            keys = " and ".join(key for _, key in self.label_keys)
            raise DataError(
                f"{name}: not a {type(self).__name__} batch, which holds data (N x {_PIXELS} uint8) and {keys} "
                f"({error!r}). Check the path and the choice of cifar10 or cifar100."
            ) from None
        return pixels, labels

    def __len__(self) -> int:
        return len(self.columns["image"])

    def natural_spec(self) -> Spec:
        return {name: Field(column.dtype, column.shape[1:]) for name, column in self.columns.items()}

    def fingerprint(self) -> Any:
        digest = 0
        for column in self.columns.values():
            digest = zlib.crc32(column[:: 1 + len(column) // 256].tobytes(), digest)
        return f"{digest:08x}"

    def read(self, index: int) -> Sample:
        return {name: column[index].copy() for name, column in self.columns.items()}

    def read_columns(self, indices: Indices, job: Job) -> dict[str, Column]:
        return {name: column.take(indices, axis=0) for name, column in self.columns.items()}


class Cifar10(_Cifar):
    """CIFAR-10, held in memory. Yields `image`, a 32 x 32 x 3 RGB array, and `label`.

    Args:
        path: The folder or the .tar.gz of the Python or binary version. Batch files that it names directly are read
            whatever the split.
        split: By default `train` in training, and `test` otherwise.

    Example:
        reader_function: cifar10
        path: cifar-10-python.tar.gz
    """

    label_keys = (("label", "labels"),)
    _files = ("data_batch_*", "test_batch")


class Cifar100(_Cifar):
    """CIFAR-100, held in memory. Yields `image`, `coarse_label` and `fine_label`.

    Args:
        path: The folder or the .tar.gz of the Python or binary version.
        split: By default `train` in training, and `test` otherwise.

    Example:
        reader_function: cifar100
        path: cifar-100-python.tar.gz
    """

    label_keys = (("coarse_label", "coarse_labels"), ("fine_label", "fine_labels"))
    _files = ("train", "test")


def _numbers(labels: Any) -> Any:
    if isinstance(labels, np.ndarray) or all(isinstance(label, (int, np.integer)) for label in labels):
        return labels
    raise ValueError("a label is no whole number")


def _batches(path: str, wanted: tuple[str, ...]) -> Iterator[tuple[str, bytes]]:
    """The name and content of each wanted batch file in a folder or an archive."""
    if os.path.isdir(path):
        inner = [entry.path for entry in os.scandir(path) if entry.is_dir() and entry.name.startswith("cifar")]
        files = [entry for folder in (path, *inner) for entry in os.scandir(folder) if entry.is_file()]
        for name in _chosen(path, {file.path: file.stat().st_size for file in files}, wanted):
            yield name, read_bytes(name)
    elif shown(path).endswith(ARCHIVES):
        members = _members(path, wanted)
        for name in _chosen(shown(path), {name: len(data) for name, data in members.items()}, wanted):
            yield f"{shown(path)}/{name}", members.pop(name)
    else:
        yield shown(path), read_bytes(path)


def _match(pattern: str, name: str) -> re.Match[str] | None:
    return re.fullmatch(pattern.replace("*", r"(\d+)") + r"(?:\.bin)?", os.path.basename(name))


def _chosen(place: str, sizes: dict[str, int], wanted: tuple[str, ...]) -> Iterator[str]:
    for pattern in wanted:
        found = sorted((name for name in sizes if _match(pattern, name)), key=lambda name: (len(name), name))
        if not found:
            raise ConfigError(
                f"{place} has no {pattern} (or {pattern}.bin). Give the data set's own folder or its .tar.gz."
            )
        # Both versions may lie side by side, and they hold the same images.
        version = os.path.dirname(found[0]), found[0].endswith(".bin")
        found = [name for name in found if (os.path.dirname(name), name.endswith(".bin")) == version]
        numbers = {int(number) for name in found if (match := _match(pattern, name)) for number in match.groups()}
        last = max(*numbers, _REAL_FILES * (sizes[found[0]] >= _REAL_BYTES)) if numbers else 0
        if gap := next((n for n in range(1, last + 1) if n not in numbers), None):
            raise ConfigError(
                f"{place} lacks {pattern.replace('*', str(gap))}. Download it again, or name the files to read."
            )
        yield from found


def _members(path: str, wanted: tuple[str, ...]) -> dict[str, bytes]:
    members = {}
    with open_binary(path) as file:
        try:
            with tarfile.open(fileobj=file) as archive:
                for member in archive:
                    if member.isfile() and any(_match(pattern, member.name) for pattern in wanted):
                        if member.size > _LARGEST_MEMBER:
                            raise ValueError(f"{member.name} claims {member.size} bytes")
                        members[member.name] = archive.extractfile(member).read()  # type: ignore[union-attr]
                while archive.fileobj.read(1 << 20):  # type: ignore[union-attr]
                    pass  # gzip checks its CRC only at the very end.
        except (tarfile.TarError, EOFError, zlib.error, ValueError, gzip.BadGzipFile) as error:
            raise DataError(f"{shown(path)}: the archive is damaged ({error}). Download it again.") from None
    return members
