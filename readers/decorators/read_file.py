"""A path into the bytes of its file."""

import errno
import os
from contextlib import suppress
from typing import Any

from ..base import ReaderBase
from ..engine import Array, Chunk, Field, Job, Sample, Spec, Traits, describe
from ..errors import ConfigError, DataError, require
from ..files.label_list import spellings
from ..storage.locations import PathName, WorkingFolder, fetched_ahead, is_url, read_bytes, read_many, shown
from ..transform import Transform


class ReadFile(Transform):
    """Replaces the path or URL in `field` with the file's bytes. Paths start at `root`, a folder or a URL.

    `suffix` is added to each, for tables that hold ids such as `0a1b` for `0a1b.jpg`.
    """

    traits = Traits(only_needs=True, opens_files=True, unsaved=("root",))

    def __init__(self, source: ReaderBase, root: PathName = "", field: str = "image", suffix: str = "") -> None:
        require(not source.batched, "read_file works on single samples. Put it before `batch`.")
        self.start, self.root = WorkingFolder(), os.path.expanduser(root)
        self.field, self.suffix = field, suffix
        self.set_traits(needs=(field,))

    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, self.field: Field(bytes)}

    def apply(self, sample: Sample) -> Sample:
        entry = self._entry(sample.get(self.field))
        for spelling in spellings(entry):
            try:
                return {**sample, self.field: read_bytes(self._located(spelling))}
            except (FileNotFoundError, IsADirectoryError, NotADirectoryError, UnicodeEncodeError):
                continue
            except OSError as error:
                if error.errno != errno.ENAMETOOLONG:
                    raise
        advice = "Correct it, or `root`." if os.path.splitext(entry)[1] else "If it lacks its ending, set `suffix`."
        raise DataError(
            f"no file at {shown(self._located(entry))[:500]!r}, which the field '{self.field}' names. {advice}",
            "missing file",
        )

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk | None:
        entries, origins = chunk.columns[self.field], chunk.origins.tolist()
        if not all(isinstance(entry, str) and entry.isprintable() for entry in entries):
            return None
        paths = [self._located(self._entry(entry)) for entry in entries]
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

    def _located(self, entry: str) -> str:
        if is_url(entry):
            return entry
        if is_url(self.root):
            return f"{self.root.removesuffix('/')}/{entry.removeprefix('./').lstrip('/')}"
        return self.start.locate(os.path.join(self.root, entry))
