"""What the writers share: rows are checked, and files appear under their names only when they are complete."""

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ..engine import Array, Field, Sample, Spec
from ..engine.spec import conform, parse_spec
from ..errors import DataError, ReaderError, require
from ..storage.locations import PathName, is_url, shown

WriterT = TypeVar("WriterT", bound="Writer")
#: A writer that collects rows holds about this much, counting the Python objects around each row.
BUFFER_BYTES, ROW_OVERHEAD = 1 << 24, 500


def local_path(path: PathName) -> str:
    require(not is_url(path), f"{shown(path)}: writers make local files. Write to a folder, and upload that.")
    return os.path.abspath(os.path.expanduser(path))


def folder_and_name(path: PathName) -> tuple[str, str]:
    folder, name = os.path.split(local_path(path))
    require(os.path.basename(path), f"'{path}' names no file. Add a name, as in {os.path.join(path, 'train')}.")
    return folder, name


def writer_spec(schema: Mapping[str, Any]) -> Spec:
    """A spec, in which `type` may stand for `dtype`, as in MindSpore's schemas."""
    require(isinstance(schema, Mapping) and schema, "schema must name the fields, as in {'label': 'int64'}.")
    require(all(isinstance(name, str) for name in schema), "The names in a schema must be text.")
    return parse_spec(
        {
            name: {"dtype" if key == "type" else key: value for key, value in field.items()}
            if isinstance(field, Mapping)
            else field
            for name, field in schema.items()
        }
    )[0]


class Writer:
    """Writes into a hidden folder beside the destination. `close` moves the files out of it; `discard` drops them."""

    def __init__(self, folder: str, names: Sequence[str], spec: Spec, overwrite: bool) -> None:
        self._folder, self._spec, self._overwrite = folder, spec, overwrite
        #: In the order in which they are published. The last is the one that users open.
        self._names = names
        self._count, self._published = 0, False
        self._check_destination()
        made_folder = not os.path.isdir(folder)
        require(not (made_folder and os.path.lexists(folder)), f"{folder} is a file, and a folder is needed there.")
        os.makedirs(folder, exist_ok=True)
        self._staging = tempfile.mkdtemp(prefix=".feedline-partial-", dir=folder)
        self._owner = os.getpid()
        self._clean_up = weakref.finalize(self, _remove, self._staging, made_folder, self._owner)

    def __del__(self) -> None:
        """Windows cannot remove a forgotten writer's files until they are closed."""
        with contextlib.suppress(AttributeError):  # Its constructor raised.
            if self._owner == os.getpid():
                self.discard()

    # What a format defines

    def _encode(self, sample: Sample) -> Any:
        """Anything that can refuse a row happens here, before a byte of it is written."""
        raise NotImplementedError

    def _append(self, encoded: Any) -> None:
        raise NotImplementedError

    def _finish(self) -> None:
        """Complete the files in the hidden folder."""

    def _release(self) -> None:
        """Close what is open. It may be called twice."""

    def _claimed(self) -> Sequence[str]:
        """The names that must be free, or whose files `overwrite` removes. Those that users open come first."""
        return self._names[::-1]

    # What users call

    def write(self, sample: Mapping[str, Any]) -> None:
        """Add a row. One that does not fit the schema raises DataError and is not written."""
        if not self._clean_up.alive:
            raise ReaderError("This writer is closed. Make a new one.")
        try:
            if not isinstance(sample, Mapping):
                raise DataError(f"a row is a dict of fields, not a {type(sample).__name__}.")
            row = {name: _cast(name, value, self._spec.get(name)) for name, value in sample.items()}
            encoded = self._encode(conform(row, self._spec) if self._spec else row)
        except (DataError, UnicodeEncodeError) as error:
            raise DataError(f"Row {self._count} for {self._final(self._names[-1])}: {error}", "breaks spec") from None
        try:
            self._append(encoded)
        except BaseException:
            self.discard()
            raise
        self._count += 1

    def close(self) -> None:
        """Finish the files and give them their names."""
        if self._published:
            return
        if not self._clean_up.alive:
            raise ReaderError("Nothing was written: this writer failed or was discarded.")
        try:
            self._finish()
            self._release()
            for name in self._names:
                with open(self._staged(name), "rb+") as file:
                    os.fsync(file.fileno())
            self._publish(self._check_destination())
            self._published = True
        finally:
            self.discard()

    def discard(self) -> None:
        """Give up, and leave the destination as it was."""
        try:
            if self._clean_up.alive:
                self._release()
        except OSError:
            pass  # A full disk refuses the last buffered bytes, which nobody wants now.
        finally:
            self._clean_up()

    def __enter__(self: WriterT) -> WriterT:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.discard()

    def _publish(self, old: list[str]) -> None:
        """A set takes several renames. The old one steps aside first, so that the two never mix and it can return."""
        aside = os.path.join(self._folder, os.path.basename(self._staging).replace("partial", "replaced", 1))
        moves = [(self._final(name), os.path.join(aside, name)) for name in old if len(self._names) > 1]
        moves += [(self._staged(name), self._final(name)) for name in self._names]
        os.mkdir(aside)
        try:
            for source, target in moves:
                os.replace(source, target)
        except PermissionError as error:
            if not old:
                raise
            raise ReaderError(
                f"{self._final(old[0])} cannot be replaced ({error.strerror}), and stays as it was. Close the readers "
                "and programs that have it open, check its rights, or choose another destination."
            ) from error
        finally:
            if os.path.lexists(self._staged(self._names[-1])):
                for source, target in reversed(moves):
                    if not os.path.lexists(source):
                        os.replace(target, source)
            # In one step, so that a kill never leaves a half-deleted set for someone to restore.
            os.rename(aside, os.path.join(self._staging, "replaced"))

    def _staged(self, name: str) -> str:
        # Under another name, so that a search for the real one finds nothing that a killed writer left.
        return os.path.join(self._staging, f"{self._names.index(name)}.part")

    def _final(self, name: str) -> str:
        return os.path.join(self._folder, name)

    def _check_destination(self) -> list[str]:
        """The files that are to be replaced."""
        old = [name for name in self._claimed() if os.path.lexists(self._final(name))]
        for path in map(self._final, old):
            require(not os.path.isdir(path), f"{path} is a folder. Give the name of a file.")
            require(self._overwrite, f"{path} already exists. Choose another destination, or pass overwrite.")
        return old


def _remove(staging: str, made_folder: bool, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker holds a copy of the writer.
        shutil.rmtree(staging, ignore_errors=True)
        if made_folder:
            with contextlib.suppress(OSError):  # It stays unless it is empty.
                os.rmdir(os.path.dirname(staging))


def _cast(name: str, value: Any, field: Field | None) -> Any:
    """Numbers in the field's dtype, if they fit it. `conform` refuses what is left."""
    if field is None or not field.numeric:
        return value
    if field.lod_level > 1:
        inner = Field(field.dtype, field.shape, field.lod_level - 1)
        return [_cast(name, item, inner) for item in value] if isinstance(value, (list, tuple, np.ndarray)) else value
    try:
        array = np.asarray(value)
    except ValueError:
        return value
    if not array.size and not isinstance(value, np.ndarray):
        return value
    if array.dtype.kind not in ("biuf" if field.dtype.kind == "f" or not array.size else "biu"):
        return value
    return narrowed(name, array, field.dtype)[()]


def narrowed(name: str, array: Array, dtype: Any) -> Array:
    """Floats may be rounded. No other change of a value is let through."""
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
    lost = (
        np.isinf(cast) != np.isinf(array) if cast.dtype.kind == "f" else (cast != array) | ((cast < 0) != (array < 0))
    )
    if lost.any():
        raise DataError(
            f"field '{name}' holds {array[lost].flat[0]}, which does not fit {cast.dtype}. Use a wider type."
        )
    return cast
