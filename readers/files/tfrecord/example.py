"""Example and SequenceExample messages, one at a time, through protobuf."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from ...engine import Array
from ...errors import DataError
from ...host.imports import optional

#: The values of a feature. One that has no kind counts as a list of no bytes.
Values = Array | list[bytes]

# On the wire an Example is a SequenceExample without lists, and a map is a list of entries. Floats are declared
# as fixed32, which keeps their bits. Each field is (label, type, name), and they are numbered from 1.
_MESSAGES = {
    "BytesList": [("repeated", "bytes", "value")],
    "FloatList": [("repeated", "fixed32", "value")],
    "Int64List": [("repeated", "int64", "value")],
    "Feature": [("oneof", "BytesList", "bytes"), ("oneof", "FloatList", "floats"), ("oneof", "Int64List", "ints")],
    "FeatureEntry": [("optional", "string", "key"), ("optional", "Feature", "value")],
    "Features": [("repeated", "FeatureEntry", "entries")],
    "FeatureList": [("repeated", "Feature", "steps")],
    "ListEntry": [("optional", "string", "key"), ("optional", "FeatureList", "value")],
    "FeatureLists": [("repeated", "ListEntry", "entries")],
    "Example": [("optional", "Features", "features"), ("optional", "FeatureLists", "lists")],
}


@cache
def _classes() -> dict[str, Any]:
    """All are kept, because protobuf 4 crashes once the class of an inner message has been collected."""
    descriptors, pools, factory = (
        optional(f"google.protobuf.{name}", "TFRecord", "protobuf")
        for name in ("descriptor_pb2", "descriptor_pool", "message_factory")
    )
    file = descriptors.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (label, kind, field_name) in enumerate(fields, 1):
            typed = {"type": "TYPE_MESSAGE", "type_name": f".{kind}"} if kind in _MESSAGES else {}
            field = message.field.add(
                name=field_name,
                number=number,
                label="LABEL_REPEATED" if label == "repeated" else "LABEL_OPTIONAL",
                **(typed or {"type": f"TYPE_{kind.upper()}"}),
            )
            if label == "oneof":
                field.oneof_index = 0
        if fields[0][0] == "oneof":
            message.oneof_decl.add(name="kind")
    pool = pools.DescriptorPool()  # Its own, so that it cannot clash with TensorFlow's.
    pool.Add(file)
    return {name: factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _MESSAGES}


def parse_example(data: bytes) -> tuple[dict[str, Values], dict[str, list[Values]]]:
    """The features and the feature lists."""
    example = _classes()["Example"]()
    try:
        example.ParseFromString(data)
        sound = not data or example.HasField("features") or example.HasField("lists")
    except (optional("google.protobuf.message", "TFRecord").DecodeError, UnicodeDecodeError):
        sound = False
    if not sound:
        raise DataError("the record is no Example or SequenceExample, which are all that tfrecord reads.", "no Example")
    return (
        {entry.key: _values(entry.value) for entry in example.features.entries},
        {entry.key: list(map(_values, entry.value.steps)) for entry in example.lists.entries},
    )


def _values(feature: Any) -> Values:
    kind = feature.WhichOneof("kind")
    if kind == "ints":
        return np.array(feature.ints.value, np.int64)
    if kind == "floats":
        return np.array(feature.floats.value, np.uint32).view(np.float32)
    return list(feature.bytes.value)


def serialize_example(features: Mapping[str, Values], lists: Mapping[str, list[Values]]) -> bytes:
    example = _classes()["Example"]()
    for name, values in features.items():
        _fill(example.features.entries.add(key=name).value, values)
    for name, steps in lists.items():
        feature_list = example.lists.entries.add(key=name).value
        feature_list.SetInParent()
        for values in steps:
            _fill(feature_list.steps.add(), values)
    return bytes(example.SerializeToString())


def _fill(feature: Any, values: Values) -> None:
    if isinstance(values, list):
        if not values:  # It gets no kind, which TensorFlow takes for an empty list of any.
            feature.SetInParent()
            return
        kind, items = feature.bytes, values
    elif values.dtype.kind == "f":
        kind, items = feature.floats, values.astype(np.float32).view(np.uint32).tolist()
    else:
        kind, items = feature.ints, values.astype(np.int64).tolist()
    kind.SetInParent()
    kind.value.extend(items)
