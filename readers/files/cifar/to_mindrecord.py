"""CIFAR as MindRecord files, in the layout that MindSpore's own converters write."""

import os
from collections.abc import Sequence
from contextlib import ExitStack

from ...errors import require
from ...host.opencv import cv2
from ...storage.locations import PathName, expand, shown
from ..mindrecord import MindRecordWriter
from .reader import ARCHIVES, Cifar10, Cifar100

_QUALITY = 95


class Cifar10ToMR:
    """Converts CIFAR-10, a folder or a .tar.gz, to `destination` and `destination_test`.

    A row has `id` and `label`, both int64, and `data`, a JPEG.
    """

    _reader: type[Cifar10 | Cifar100] = Cifar10

    def __init__(self, source: PathName, destination: PathName, overwrite: bool = False) -> None:
        self._source, self._destination, self._overwrite = source, os.fspath(destination), overwrite
        for name in expand(source):
            whole = os.path.isdir(name) or shown(name).endswith(ARCHIVES)
            require(whole, f"{shown(name)} is a single file. Give the data set's folder or its .tar.gz.")

    def transform(self, fields: Sequence[str] | None = None) -> None:
        """Write both files. `fields` are the index fields; by default, `id` and the labels."""
        schema = {"id": "int64", "data": "bytes", **{name: "int64" for name, _ in self._reader.label_keys}}
        with ExitStack() as stack:
            writers = {
                split: stack.enter_context(
                    MindRecordWriter(
                        self._destination + suffix,
                        schema,
                        fields,
                        overwrite=self._overwrite,
                        description=f"img_{split}",
                    )
                )
                for split, suffix in (("train", ""), ("test", "_test"))
            }
            readers = self._reader(self._source, "train"), self._reader(self._source, "test")
            for reader, writer in zip(readers, writers.values(), strict=True):
                for index in range(len(reader)):
                    sample = reader.read(index)
                    _, jpeg = cv2.imencode(".jpg", sample.pop("image")[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, _QUALITY])
                    writer.write({"id": index, "data": jpeg.tobytes(), **sample})


class Cifar100ToMR(Cifar10ToMR):
    """The same for CIFAR-100, whose rows have `coarse_label` and `fine_label` in place of `label`."""

    _reader = Cifar100
