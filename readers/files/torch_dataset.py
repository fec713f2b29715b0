"""Samples from a PyTorch or Hugging Face data set."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ..engine import Chunk, Column, Epoch, Indices, Job, OwnGlobals, Sample, Traits, detached, stands_in_for
from ..engine.schemes import PICTURES_IN_ONE_COLOUR
from ..errors import require, require_choice
from ..file_reader import FileReader, as_sample

_PLAIN = frozenset((int, float, bool, str, bytes, np.ndarray, np.int64, np.float32))


class TorchDataset(FileReader):
    """Reads a PyTorch `Dataset` or `IterableDataset`, or a Hugging Face data set, as it is.

    Tensors and Pillow images become NumPy arrays. `random`, `np.random` and torch's CPU generator are seeded for each
    sample, and with a constant while the data set is made. Its `set_epoch` is called wherever it is read, and its
    `__getitems__` is used unless it draws random numbers.

    Args:
        dataset: The data set, or a class or function that makes one.
        options: The arguments for that class or function.
        fields: Names for the values of samples that are tuples.
        color: What a Pillow image in the field `image` becomes, whatever its mode. With null it stays as stored.

    Example:
        reader_function: torch_dataset
        dataset: "torchvision.datasets,CIFAR10"
        options: {root: data}
        fields: [image, label]
    """

    traits = Traits(users_code=True, chance="globals", paths=("options",), unsaved=("color",))
    _converts = True

    def __init__(
        self,
        # To a config, a Sequence is anything with a length; text falls through to Callable, which resolves names.
        dataset: Sequence[Any] | Callable[..., Any] | Any,
        options: Mapping[str, Any] | None = None,
        fields: Sequence[str] | None = None,
        color: Literal["rgb", "gray"] | None = "rgb",
    ) -> None:
        require_choice("color", color or "rgb", ("rgb", "gray"))
        if isinstance(dataset, type) or (callable(dataset) and not hasattr(dataset, "__getitem__")):
            with OwnGlobals(0):  # So that all ranks agree on a random split.
                dataset = dataset(**(options or {}))
        else:
            require(not options, "options are for making a dataset, and this one is made. Pass its class instead.")
        self._streams = any(base.__name__ == "IterableDataset" for base in type(dataset).__mro__)
        indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and not isinstance(dataset, str)
        require(
            self._streams or indexed,
            f"dataset needs __len__ and __getitem__, or must be an IterableDataset, and {type(dataset).__name__} is "
            "neither. Read a generator with `generator`.",
        )
        require(
            type(dataset).__name__ not in ("DatasetDict", "IterableDatasetDict"),
            "dataset holds several splits. Choose one, as in dataset['train'].",
        )
        self.dataset: Any = dataset
        self.color, self.field_names = color, None if fields is None else tuple(fields)
        if any(hasattr(part, "set_epoch") for part in _with_parts(dataset)):
            self.set_traits(reads="plan" if type(dataset).__module__.partition(".")[0] != "datasets" else "sample")

    @property
    def indexed(self) -> bool:
        return not self._streams

    def __len__(self) -> int:
        return len(self.dataset) if self.indexed else super().__len__()

    def origin(self, index: int) -> str:
        return f"{type(self.dataset).__name__}[{index}]"

    def _set_epoch(self, epoch: Epoch) -> None:
        self._converts = epoch.scheme >= PICTURES_IN_ONE_COLOUR
        if self.facts.known.get("epoch") != (number := epoch.number):
            self.facts.known["epoch"] = number
            for part in _with_parts(self.dataset):
                getattr(part, "set_epoch", int)(number)

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        if self.indexed:
            self._set_epoch(job.epoch)
        return super().load_rows(tickets, job)

    def read(self, index: int) -> Sample:
        return self._converted(self.dataset[index])

    def read_columns(self, indices: Indices, job: Job) -> dict[str, Column] | None:
        dataset = self.dataset
        if not hasattr(dataset, "__getitems__") or not stands_in_for(dataset, "__getitems__", "__getitem__"):
            return None
        try:
            items = job.without_draws(self, lambda: dataset.__getitems__(indices.tolist()))
        except Exception:  # One by one, the bad sample is named.
            return None
        if not isinstance(items, list) or len(items) != len(indices):  # It collates them itself.
            return None
        return Chunk.tickets(indices).with_samples([detached(self._converted(item)) for item in items]).columns

    def records(self, epoch: Epoch) -> Iterator[Any]:  # type: ignore[override]
        self._set_epoch(epoch)
        return map(self._converted, self.dataset)

    def _converted(self, item: Any) -> Sample:
        sample = as_sample(self, item, {}) if self.field_names or not self.traits.declared else item
        if (
            type(sample) is dict
            and "image" in sample
            and self.color
            and self._converts
            and _is_picture(sample["image"])
        ):
            sample = {**sample, "image": _in_colour(sample["image"], self.color)}
        return _as_numpy(sample, getattr(sys.modules.get("torch"), "Tensor", ()))  # type: ignore[no-any-return]


def _with_parts(dataset: Any) -> Iterator[Any]:
    """Also what a `Subset` or a `ConcatDataset` wraps, since those do not pass `set_epoch` on."""
    yield dataset
    if type(dataset).__module__.startswith("torch."):
        for part in getattr(dataset, "datasets", [dataset.dataset] if hasattr(dataset, "dataset") else []):
            yield from _with_parts(part)


def _is_picture(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def _in_colour(picture: Any, color: str) -> Any:
    """As `decode_image` does it: transparency is blended on white, and 16 bits become 8."""
    pillow = sys.modules["PIL.Image"]
    if picture.mode in ("F", "I"):  # These have no white to go by.
        return picture
    if picture.mode.startswith("I;16"):
        picture = pillow.fromarray(np.rint(np.asarray(picture) / 257).astype(np.uint8))
    if picture.has_transparency_data:
        picture = pillow.alpha_composite(pillow.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB" if color == "rgb" else "L")


def _as_numpy(value: Any, tensor: Any) -> Any:
    if type(value) is dict:
        return {name: item if type(item) in _PLAIN else _as_numpy(item, tensor) for name, item in value.items()}
    if type(value) in _PLAIN:
        return value
    if isinstance(value, tensor):
        try:
            array = value.numpy()
        except (TypeError, RuntimeError):  # It has a gradient, lies on a GPU, or is bfloat16, which NumPy lacks.
            array = (value.float() if "bfloat16" in str(value.dtype) else value).numpy(force=True)
        return array.copy() if array.ndim else array[()]
    if isinstance(value, Mapping):
        return _as_numpy(dict(value), tensor)
    if isinstance(value, (list, tuple)):
        return [_as_numpy(item, tensor) for item in value]
    return np.array(value) if _is_picture(value) else value
