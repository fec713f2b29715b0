"""A path into the bytes of its file."""

import os
from contextlib import suppress
from typing import Any

from ..base import ReaderBase
from ..engine import Array, Chunk, Field, Job, Sample, Spec, Traits, describe
from ..errors import ConfigError, DataError, require
from ..storage.locations import PathName, fetched_ahead, is_url, read_many, shown
from ..storage.roots import Root
from ..transform import Transform


class ReadFile(Transform):
    """Replaces a path or URL with the file's bytes.

    Args:
        root: The folder, zip archive or URL at which the paths start.
        field: The field that holds the path, or `{bytes, path}` as in Hugging Face's tables.
        suffix: Added to each path, for tables that hold ids such as `0a1b` for `0a1b.jpg`.

    Example:
        - read_file: {root: images, suffix: .jpg}
    """

    traits = Traits(only_needs=True, opens_files=True, unsaved=("root",))

    def __init__(self, source: ReaderBase, root: PathName = "", field: str = "image", suffix: str = "") -> None:
        require(not source.batched, "read_file works on single samples. Put it before `batch`.")
        self._root = Root(root)
        self.root = self._root.path
        self.field, self.suffix = field, suffix
        self.set_traits(needs=(field,))

    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, self.field: Field(bytes)}

    def apply(self, sample: Sample) -> Sample:
        value = sample.get(self.field)
        if isinstance(value, dict) and value.keys() == {"bytes", "path"}:
            if value["bytes"]:
                return {**sample, self.field: value["bytes"]}
            value = value["path"]
        entry = self._entry(value)
        if found := self._root.read(entry):
            return {**sample, self.field: found[1]}
        advice = "Correct it, or `root`." if os.path.splitext(entry)[1] else "If it lacks its ending, set `suffix`."
        raise DataError(
            f"no file at {shown(self._root.located(entry))[:500]!r}, which the field '{self.field}' names. {advice}",
            "missing file",
        )

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk | None:
        entries, origins = chunk.columns[self.field], chunk.origins.tolist()
        if not all(isinstance(entry, str) and entry.isprintable() for entry in entries):
            return None
        paths = [self._root.located(self._entry(entry)) for entry in entries]
        if any(map(is_url, paths)):
            job.waits_for_network()
        with fetched_ahead(paths):  # Around both ways, so that one missing file does not make the others serial.
            with suppress(OSError):
                contents = read_many(paths, lambda row: job.runner.progress.reach(origins[row]))
                return chunk.updated({self.field: contents})
            kept, contents = job.each(self, chunk, lambda row: self.apply({self.field: entries[row]})[self.field])
        return kept.updated({self.field: contents})

    def _entry(self, value: Any) -> str:
        if value is None or (isinstance(value, str) and (not value or "\0" in value)):
            raise DataError(f"the field '{self.field}' holds no path, but {value!r}.", "missing file")
        if isinstance(value, (str, os.PathLike)) or (describe(value).dtype.kind in "iu" and not describe(value).shape):
            return f"{value}{self.suffix}"
        raise ConfigError(
            f"{self.step_name} needs a path in '{self.field}', not {describe(value)}. "
            + ("These are the file's bytes already: remove the step." if isinstance(value, bytes) else "Set `field`.")
        )
