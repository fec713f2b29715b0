"""What the launch knows of a reader's fields, and how they become a function's arguments."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...readers import EncodeText, ReaderHolder, TextCodec
from ...readers.engine import walk
from ...readers.engine.chain import carried
from ...readers.engine.roles import IGNORED
from ...readers.errors import suggest
from ...registry.config.keys import Config
from ...registry.config.yaml_file import Key
from .sections import Arguments

Batch = Mapping[str, Any]


@dataclass
class About:
    """One field. Checkpoints hold these, so that `eval` and `predict` need no training data."""

    kind: str
    #: Of one sample.
    shape: list[int | None]
    classes: list[str]
    #: The value that losses and metrics pass over.
    ignored: int | None
    #: For encoded text: the arguments of its TextCodec.
    alphabet: list[Any] | None

    @property
    def codec(self) -> TextCodec | None:
        return TextCodec(*self.alphabet) if self.alphabet else None

    @property
    def num_classes(self) -> int:
        return codec.num_classes if (codec := self.codec) else len(self.classes)


Fields = dict[str, About]


def fields_of(reader: ReaderHolder) -> Fields:
    codecs: dict[str, list[Any]] = {}
    for step in walk(reader.reader):
        own = {step.field: [step.codec.characters, step.codec.loss]} if isinstance(step, EncodeText) else {}
        codecs = carried(step, codecs) | own
    fields = {}
    for name, field in reader.spec.items():
        role, kind = field.meaning, field.role or ("token_labels" if name == "labels" else "value")
        classes = [str(each) for each in role.classes] if role else []
        ignored = IGNORED if kind == "token_labels" else None
        if role and kind == "mask" and not role.per_object and field.dtype.kind in "iu":
            fill = int(role.padding(field.dtype) or 0)
            ignored = None if 0 <= fill < max(2, len(classes)) else fill
        if kind == "token_labels" and (len(field.shape) != 2 or field.dtype.kind != "i"):
            kind, ignored = "value", None
        fields[name] = About(kind, list(field.shape[1:]), classes, ignored, codecs.get(name))
    return fields


def named_in(arguments: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Each field that the arguments name, with its key in the config."""
    if isinstance(arguments, (Mapping, list, tuple)):
        for part, inner in arguments.items() if isinstance(arguments, Mapping) else enumerate(arguments):
            yield from named_in(inner, (*key, part))
    elif arguments is not None:
        yield key, arguments


def names_in(arguments: Arguments | None) -> list[str]:
    return [name for _, name in named_in(arguments)]


def require_named(config: Config, key: Key, arguments: Arguments | None, fields: Fields, section: str) -> None:
    for place, name in named_in(arguments, key):
        if name not in fields:
            problem = f"{section} has no field '{name}'. {suggest(name, fields)}"
            raise config.error(place[: len(key)], problem)


def picked(arguments: Arguments, batch: Batch, as_targets: bool = False) -> tuple[list[Any], dict[str, Any]]:
    """The arguments whose fields the batch has, in the types that PyTorch's layers and losses take."""

    def value(entry: Any) -> Any:
        if isinstance(entry, str):
            return _usual_type(batch[entry], as_targets)
        columns = {name: unpadded(batch, field) for name, field in entry.items()}
        if "crowd" in batch and "crowd" not in entry.values():  # Who is not told would take a crowd for one object.
            crowds = unpadded(batch, "crowd")
            columns = {name: list(map(_without, column, crowds)) for name, column in columns.items()}
        rows = zip(*columns.values(), strict=True)
        return [{name: _usual_type(item, True) for name, item in zip(columns, row, strict=True)} for row in rows]

    def present(entry: Any) -> bool:
        return all(name in batch for name in names_in([entry]))

    if isinstance(arguments, Mapping):
        return [], {name: value(entry) for name, entry in arguments.items() if present(entry)}
    return [value(entry) for entry in arguments if present(entry)], {}


def unpadded(batch: Batch, name: str) -> list[Any]:
    lengths = batch.get(f"{name}_length")
    if lengths is None:
        return list(batch[name])
    return [row[:length] for row, length in zip(batch[name], lengths.tolist(), strict=True)]


def _without(objects: Any, crowd: Any) -> Any:
    return objects[crowd == 0] if torch.is_tensor(objects) and objects.shape[:1] == crowd.shape else objects


def _usual_type(value: Any, is_target: bool) -> Any:
    if not torch.is_tensor(value):
        return value
    if value.dtype == torch.float64:
        return value.to(torch.get_default_dtype())
    is_integer = not (value.is_floating_point() or value.is_complex() or value.dtype == torch.bool)
    return value.long() if is_integer and (is_target or value.dtype != torch.uint8) else value


def rows_of(value: Any, rows: Sequence[int], count: int) -> Any:
    """These of a batch's `count` samples, or of a model's output for it."""
    if isinstance(value, Mapping):
        return {name: rows_of(inner, rows, count) for name, inner in value.items()}
    if torch.is_tensor(value):
        return value[list(rows)] if value.ndim and len(value) == count else value
    if isinstance(value, list) and len(value) == count:
        return [value[row] for row in rows]
    return tuple(rows_of(inner, rows, count) for inner in value) if isinstance(value, tuple) else value
