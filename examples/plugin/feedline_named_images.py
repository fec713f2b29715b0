"""A feedline plug-in with one file reader."""

import zlib
from pathlib import Path

from feedline.readers import ConfigError, DataError, FileReader


class NamedImages(FileReader):
    """The images in a folder whose names hold their labels, as in `17_hello.jpg`. Yields `image` and `label`."""

    spec = {"image": "bytes", "label": "str"}  # noqa: RUF012

    def __init__(self, path: Path, pattern: str = "*.jpg"):  # These are the keys that a config may give.
        self.files = sorted(Path(path).glob(pattern))  # Sorted, so that every rank and run sees one order.
        if not self.files:
            raise ConfigError(f"No file in {path} matches {pattern}. Correct `path` or `pattern`.")

    def __len__(self):
        return len(self.files)

    def read(self, index):
        file = self.files[index]
        _, underscore, label = file.stem.partition("_")
        if not underscore:  # `on_error` can skip or replace the sample.
            raise DataError("the name holds no label. Rename the file to NUMBER_LABEL.", "no label")
        return {"image": file.read_bytes(), "label": label}

    def origin(self, index):
        """Optional: messages about a bad sample name its file."""
        return str(self.files[index])

    def fingerprint(self):
        """Optional: a saved state is refused once the files have changed."""
        return zlib.crc32(repr([file.name for file in self.files]).encode())
