"""What the fields of a sample or batch look like: dtype, shape, nesting and role."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, get_args

import numpy as np

from ..errors import ConfigError, DataError, require, require_choice, require_count, suggest
from .chunk import Array, Sample
from .roles import BoxFormat, Kind, Role, Roles

Shape = tuple[int | None, ...]
_ROLE_KEYS = ("role", "of", "per_object", "fill", "classes", "mirror", "format", "shares")


@dataclasses.dataclass(frozen=True, init=False)
class Field:
    """One field of a spec.

    `dtype` is a NumPy dtype; `str`, `bytes` and `object` stand for Python values. None or -1 in `shape` is a
    free dimension. With `lod_level` n, a value is a sequence nested n deep, such as words (1) or polygons (2),
    and `shape` is that of its innermost arrays; their own, ragged, first axis may be left out.

    `role` says what the field is for, such as `boxes`, `mask` or `points`. `about` may add: `of`, the field of its
    image; `per_object`; `fill`, its padding; `classes`, the names of its numbers; `mirror`, its points' order in a
    mirror image; `format` and `shares`, how its boxes are written.
    """

    dtype: np.dtype[Any]
    shape: Shape
    lod_level: int
    meaning: Role | None = dataclasses.field(compare=False, repr=False)

    def __init__(
        self, dtype: Any, shape: Sequence[int | None] = (), lod_level: int = 0, role: Kind | None = None, **about: Any
    ) -> None:
        try:
            dtype = np.dtype(str if dtype == "string" else dtype)
        except (TypeError, ValueError, SyntaxError):
            raise ConfigError(f"{dtype!r} is not a dtype. Use a name such as float32, int64, str or bytes.") from None
        require(isinstance(shape, (list, tuple)), f"A shape is a list such as [3, 32, -1], not {shape!r}.")
        sizes = tuple(None if size == -1 else size for size in shape)
        for size in sizes:
            require_count("A dimension that is not free (-1)", 0 if size is None else size, 0)
        require_count("lod_level", lod_level, 0)
        if lod_level and sizes[:1] != (None,):
            sizes = (None, *sizes)
        object.__setattr__(self, "dtype", np.dtype(dtype.kind) if dtype.kind in "US" else dtype)
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "lod_level", lod_level)
        object.__setattr__(self, "meaning", _role(role, **about) if role or about else None)

    def __str__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{self.dtype.name} ({sizes})" + (f" lod_level {self.lod_level}" if self.lod_level else "")

    @property
    def role(self) -> Kind | None:
        return self.meaning.kind if self.meaning else None

    @property
    def numeric(self) -> bool:
        return self.dtype.kind not in "USO"


Spec = dict[str, Field]


def _role(role: Kind | None = None, **about: Any) -> Role:
    for key in about:
        require_choice("A field's key", key, ("dtype", "shape", "lod_level", *_ROLE_KEYS))
    require_choice("role", role or "value", get_args(Kind))
    require_choice("format", about.get("format", "xyxy"), get_args(BoxFormat))
    for key, item in (("classes", str), ("mirror", int)):
        require(isinstance(about.get(key, ()), (list, tuple)), f"{key} must be a list, not {about.get(key)!r}.")
        about[key] = tuple(map(item, about.get(key, ())))
    require(isinstance(about.get("fill") or 0, (int, float)), f"fill must be a number, not {about.get('fill')!r}.")
    require(sorted(about["mirror"]) == list(range(len(about["mirror"]))), "mirror lists each point once, from 0.")
    return Role(role or "value", **about)


def parse_spec(declared: Mapping[str, Any]) -> tuple[Spec, Roles]:
    """Read fields that are Fields, dtype names, or mappings of Field's arguments, in which a role may stand alone."""
    spec, roles = {}, {}
    for name, field in declared.items():
        try:
            if isinstance(field, Mapping) and "dtype" not in field:
                require(field and not {"shape", "lod_level"} & field.keys(), "It needs a dtype.")
                roles[name] = _role(**field)
                continue
            field = Field(**field) if isinstance(field, Mapping) else field
            spec[name] = field = field if isinstance(field, Field) else Field(field)
        except ConfigError as error:
            raise ConfigError(f"In the spec of field '{name}': {error}") from None
        if field.meaning:
            roles[name] = field.meaning
    return spec, roles


def with_roles(spec: Spec, roles: Roles) -> Spec:
    spec = dict(spec)
    for name in spec.keys() & roles.keys():
        spec[name] = copy.copy(spec[name])
        object.__setattr__(spec[name], "meaning", roles[name])
    return spec


def unflatten(shape_concat: Sequence[int], ranks: Sequence[int]) -> list[Sequence[int]]:
    """Split the flat form of shapes: [2, 3, 4, 5, 6] with ranks [3, 2] is [2, 3, 4] and [5, 6]."""
    for rank in ranks:
        require_count("A rank", rank, 0)
    require(
        sum(ranks) == len(shape_concat),
        f"ranks {list(ranks)} add up to {sum(ranks)}, but shape_concat has {len(shape_concat)} numbers.",
    )
    return [shape_concat[sum(ranks[:at]) :][:rank] for at, rank in enumerate(ranks)]


def describe(value: Any) -> Field:
    """The narrowest field that a value fits."""
    if isinstance(value, (str, bytes)):
        return Field(str if isinstance(value, str) else bytes)
    if isinstance(value, (np.ndarray, np.generic, int, float, complex)):
        array = np.asarray(value)
        return Field(array.dtype, array.shape)
    if not isinstance(value, (list, tuple)):
        return Field(object)
    item = widest([describe(item) for item in value]) if value else Field(np.int64)
    if item.lod_level or None in item.shape:
        return Field(item.dtype, item.shape, max(item.lod_level, 1) + 1)
    return Field(item.dtype, (len(value), *item.shape))


def widest(fields: Sequence[Field]) -> Field:
    """The narrowest field that covers them all."""
    lod_level = max(field.lod_level for field in fields)
    fields = [field for field in fields if field.lod_level == lod_level]
    fields = [field for field in fields if field.shape != (0,)] or fields
    dtypes = {field.dtype for field in fields}
    if len({len(field.shape) for field in fields}) > 1 or (len(dtypes) > 1 and not all(f.numeric for f in fields)):
        return Field(object)
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*(f.shape for f in fields), strict=True)]
    return Field(np.result_type(*dtypes), shape, lod_level)


def infer_spec(samples: Sequence[Sample]) -> Spec:
    """The spec of these samples. A dimension in which they differ is free."""
    names = dict.fromkeys(name for sample in samples for name in sample)
    return {name: widest([describe(sample[name]) for sample in samples if name in sample]) for name in names}


def conform(sample: Sample, spec: Spec) -> Sample:
    """Check a sample against a declared spec. Python numbers and lists take on the declared dtype."""
    if sample.keys() != spec.keys():
        raise DataError(f"the sample has the fields {list(sample)}, but the spec declares {list(spec)}.", "breaks spec")
    conformed = {}
    for name, field in spec.items():
        try:
            conformed[name] = _conform(sample[name], field, field.lod_level)
        except (ValueError, OverflowError) as error:
            raise DataError(
                f"field '{name}' is {describe(sample[name])}, but the spec declares {field} ({error}). "
                "Correct the sample or the spec.",
                "breaks spec",
            ) from None
    return conformed


def _conform(value: Any, field: Field, depth: int) -> Any:
    if field.dtype.kind == "O":
        return value
    if depth > 1:
        if not isinstance(value, (list, tuple, np.ndarray)):
            raise ValueError("not nested deeply enough")
        return [_conform(item, field, depth - 1) for item in value]
    found = describe(value)
    python_value = not isinstance(value, (np.ndarray, np.generic))
    if python_value and found.shape == (0,) and field.shape[:1] == (None,):
        return np.empty([size or 0 for size in field.shape], field.dtype) if field.numeric else value
    if found.lod_level or len(found.shape) != len(field.shape):
        raise ValueError("another number of axes")
    if any(size not in (None, actual) for size, actual in zip(field.shape, found.shape, strict=True)):
        raise ValueError("another shape")
    if python_value and field.numeric and found.numeric:
        array = np.asarray(value).astype(field.dtype)
        if field.dtype.kind in "iub" and (found.dtype.kind not in "iub" or not np.array_equal(array, value)):
            raise ValueError("the values do not fit")
        return array[()]
    if found.dtype != field.dtype:
        raise ValueError("another dtype")
    return value


def fits(array: Array, wanted: np.dtype[Any]) -> bool:
    """Whether a cast leaves the numbers in range. It may round them, or cut them toward zero."""
    if array.dtype.kind not in "iuf" or wanted.kind in "bc" or np.can_cast(array.dtype, wanted):
        return True
    if wanted.kind == "f":
        with np.errstate(over="ignore"):
            return bool(np.isinf(array.astype(wanted)).sum() == np.isinf(array).sum())
    limits = np.iinfo(wanted)
    # One pass settles the usual case, in which no number is negative.
    if not array.size or (array.dtype.kind != "f" and 0 <= np.bitwise_or.reduce(array, None).item() <= limits.max):
        return True
    return bool(limits.min - 1 < array.min().item() and array.max().item() < limits.max + 1)


def names_in(option: str | Sequence[str]) -> list[str]:
    return [option] if isinstance(option, str) else list(option)


def require_fields(names: Sequence[str], present: Mapping[str, Any], step: str) -> None:
    for name in names:
        if name not in present:
            raise missing_field(name, present, step)


def missing_field(name: str, present: Sequence[str] | Mapping[str, Any], step: str) -> ConfigError:
    return ConfigError(f"{step} needs the field '{name}', which the samples lack. {suggest(name, present)}")
