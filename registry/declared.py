"""A section's keys that declare its file reader's spec."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..readers import Field, FileReader
from ..readers.engine.spec import unflatten
from ..readers.errors import require


def declare(
    reader: FileReader,
    spec: Mapping[str, Any] | None = None,
    fields: Sequence[str] | None = None,
    shape_concat: Sequence[int] | None = None,
    ranks: Sequence[int] | None = None,
    lod_levels: Sequence[int] | None = None,
    dtypes: Sequence[str] | None = None,
) -> None:
    """`spec` goes by field. The flat form goes by the fields' order, and takes what it leaves out from the data."""
    if fields is not None:
        reader.field_names = tuple(fields)
    if shape_concat is None and ranks is None and lod_levels is None and dtypes is None:
        if spec:
            reader.spec = spec
        return
    require(not spec, "Declare the spec by field or in the flat form, and not both.")
    require(shape_concat is not None and ranks is not None, "The flat form of a spec needs shape_concat and ranks.")
    shapes = unflatten(shape_concat or (), ranks or ())
    for name, values in (("lod_levels", lod_levels), ("dtypes", dtypes), ("fields", fields)):
        count = len(shapes if values is None else values)
        require(count == len(shapes), f"ranks has {len(shapes)} entries, but {name} has {count}.")
    if fields is None or dtypes is None:
        found = reader.spec
        fields = fields or list(found)
        require(len(found) == len(shapes), f"ranks has {len(shapes)} entries, but the fields are {list(found)}.")
        require(set(fields) == set(found), f"fields is {list(fields)}, but the samples have {list(found)}.")
        dtypes = dtypes or [found[name].dtype for name in fields]  # type: ignore[misc]
    levels = lod_levels or [0] * len(shapes)
    reader.spec = {name: Field(*parts) for name, *parts in zip(fields, dtypes, shapes, levels, strict=True)}  # type: ignore[arg-type]
