"""One schema for shards that differ, and what it means for samples."""

import functools
import json
from contextlib import suppress
from typing import Any

import numpy as np

from ...engine import Field
from ...errors import DataError
from .library import pa


def is_list(kind: Any) -> bool:
    return isinstance(kind, (pa.ListType, pa.LargeListType, pa.FixedSizeListType)) and not pa.types.is_map(kind)


def is_tensor(kind: Any) -> bool:
    return isinstance(kind, pa.FixedShapeTensorType) and bool(kind.shape)


def is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string())


def is_bytes(kind: Any) -> bool:
    return kind in (pa.binary(), pa.large_binary())


def is_file(kind: Any) -> bool:
    """Whether this is how Hugging Face stores an image, a sound or a video."""
    if not pa.types.is_struct(kind) or sorted(field.name for field in kind) != ["bytes", "path"]:
        return False
    return is_bytes(kind.field("bytes").type) or pa.types.is_null(kind.field("bytes").type)


def dtype_of(kind: Any) -> np.dtype[Any] | None:
    if pa.types.is_boolean(kind):
        return np.dtype(bool)
    if pa.types.is_floating(kind):
        return np.dtype(f"f{kind.bit_width // 8}")
    if pa.types.is_integer(kind):
        return np.dtype(f"{'i' if pa.types.is_signed_integer(kind) else 'u'}{kind.bit_width // 8}")
    return None


def plain(kind: Any) -> Any:
    """The type without what only concerns storage: dictionaries, views and extensions."""
    if pa.types.is_dictionary(kind):
        return plain(kind.value_type)
    if is_tensor(kind):
        return functools.reduce(pa.list_, reversed(kind.shape), kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return kind if kind.extension_name == "arrow.uuid" else plain(kind.storage_type)
    if is_list(kind) and (inner := plain(kind.value_type)) != kind.value_type:
        return pa.list_(inner, kind.list_size) if pa.types.is_fixed_size_list(kind) else pa.large_list(inner)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(plain(field.type)) for field in kind])
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind)


def leaves(kind: Any) -> list[Any]:
    return [leaf for n in range(kind.num_fields) for leaf in leaves(kind.field(n).type)] or [kind]


def widened(name: str, kinds: dict[Any, str]) -> Any:
    """The type that holds a column of each file. `kinds` names the first file that has each type."""
    merged, *others = kinds
    for number, kind in enumerate(others, 1):
        if (wider := _merged(merged, kind)) is None:
            rival = next((old for old in list(kinds)[:number] if _merged(old, kind) is None), next(iter(kinds)))
            raise clash(name, rival, kinds[rival], kind, kinds[kind])
        merged = wider
    return merged


def clash(name: str, one: Any, one_file: str, other: Any, other_file: str, why: str = "") -> DataError:
    return DataError(
        f"The column '{name}' is {one} in {one_file}, but {other} in {other_file}{why}. "
        "Write one of them anew, or leave the column out of `columns`.",
        "types clash",
    )


def _merged(one: Any, other: Any) -> Any:
    try:
        schemas = [pa.schema([("column", kind)]) for kind in (one, other)]
        merged = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None
    # pyarrow would also turn text into bytes, and decimals into floats.
    for test in (is_text, pa.types.is_decimal):
        if sum(map(test, leaves(merged))) < max(sum(map(test, leaves(kind))) for kind in (one, other)):
            return None
    return merged


def field_of(kind: Any) -> Field:
    """The spec of a column without missing values."""
    shape: list[int | None] = []
    while is_list(kind):
        shape.append(kind.list_size if pa.types.is_fixed_size_list(kind) else None)
        kind = kind.value_type
    if None in shape[1:]:  # One array or a list of them, depending on the row.
        return Field(object)
    if (dtype := dtype_of(kind)) is not None:
        return Field(dtype, shape)
    if is_text(kind) or is_bytes(kind) or is_file(kind):
        return Field(str if is_text(kind) else bytes, shape)
    return Field(object)


def class_names(schema: Any) -> dict[str, list[str]]:
    """What Hugging Face's `datasets` has noted for its ClassLabel columns."""
    found = {}
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        for name, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
                found[name] = list(map(str, feature["names"]))
    return found
