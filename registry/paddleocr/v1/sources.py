"""The file readers that only PaddleOCR's sections need."""

import os
import zlib
from typing import Any

import numpy as np

from ....readers import DataError, Field, FileReader, LabelList
from ....readers.engine import Sample, Spec, Traits
from ....readers.errors import require
from ....readers.storage.locations import PathName, read_bytes

#: How JPEG, PNG, BMP, TIFF (twice), GIF and SGI files begin.
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"BM", b"II*\0", b"MM\0*", b"GIF8", b"\x01\xda")


class InferImages(FileReader):
    """`infer_img`: one image, or those directly in a folder, told by their content and sorted by name."""

    traits = Traits(unsaved=("path",))

    def __init__(self, path: PathName) -> None:
        path = os.path.expanduser(path)
        names = [os.path.join(path, name) for name in sorted(os.listdir(path))] if os.path.isdir(path) else [path]
        self.paths = np.array([os.fsencode(name) for name in names if _is_image(name)])
        require(len(self.paths), f"infer_img: there is no JPEG, PNG, BMP, TIFF or GIF image at {path}. Correct it.")

    def __len__(self) -> int:
        return len(self.paths)

    def natural_spec(self) -> Spec:
        return {"image": Field(bytes), "path": Field(str)}

    def fingerprint(self) -> Any:
        return f"{zlib.crc32(b'/'.join(map(os.path.basename, self.paths.tolist()))):08x}"

    def origin(self, index: int) -> str:
        return os.fsdecode(self.paths.item(index))

    def read(self, index: int) -> Sample:
        try:
            return {"image": read_bytes(self.origin(index)), "path": self.origin(index)}
        except FileNotFoundError:
            raise DataError("the file is gone.", "missing file") from None


def _is_image(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(4).startswith(_SIGNATURES)


class ListedImages(LabelList):
    """The images of a label list, whose lines need no label."""

    def natural_spec(self) -> Spec:
        return {"image": Field(bytes), "path": Field(str)}

    def read(self, index: int) -> Sample:
        path, image = self._image(self._line(index).partition(self.delimiter)[0])
        return {"image": image, "path": path}


class RawLines(LabelList):
    """The lines of a label list, as a `process_function` gets them: bytes, with their line end."""

    def natural_spec(self) -> Spec:
        return {"line": Field(bytes)}

    def read(self, index: int) -> Sample:
        return {"line": f"{self._line(index)}\n".encode()}
