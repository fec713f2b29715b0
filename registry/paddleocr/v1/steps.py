"""The steps that only PaddleOCR's sections need."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ....readers import Batch, DataError, EncodeText, Field, ReaderBase, ResizePad, Transform
from ....readers.base import Collector
from ....readers.engine import Array, Chunk, Job, OwnGlobals, Run, Sample, Spec, Traits, named, note
from ....readers.errors import require
from ....readers.host.opencv import cv2


class EncodeLabel(EncodeText):
    """To PaddleOCR an empty label is a bad sample too."""

    _limit_name = "max_text_length"

    def apply(self, sample: Sample) -> Sample:
        if not sample[self.field]:
            raise DataError("the label is empty.", "empty label")
        return super().apply(sample)

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk | None:
        return super().apply_chunk(chunk, draws, job) if all(chunk.columns[self.field]) else None


class EncodeWith(Transform):
    """Makes the fields of `encode_text` with the user's own `char_ops`."""

    def __init__(self, source: ReaderBase, char_ops: Any, loss_type: str, max_length: int) -> None:
        require(
            hasattr(char_ops, "get_char_num") and hasattr(char_ops, "encode"),
            f"char_ops must be a codec such as CharacterOps, not {char_ops!r:.60}. Remove it to have one built.",
        )
        self.char_ops, self.max_length = char_ops, max_length
        marks = [int(char_ops.get_beg_end_flag_idx(end)) for end in ("beg", "end") if loss_type == "attention"]
        self.start, self.end = marks[:1], marks[1:]
        self.padding = self.end or [int(char_ops.get_char_num()) - (loss_type == "srn")]

    def fingerprint(self) -> Any:
        return f"{zlib.crc32(repr(getattr(self.char_ops, 'character', None)).encode()):08x}"

    def output_spec(self, spec: Spec) -> Spec:
        label = Field(np.int64, [self.max_length + 2 * len(self.end)])
        return {**spec, "label": label, "label_length": Field(np.int64)}

    def apply(self, sample: Sample) -> Sample:
        text = sample["label"]
        ids = np.ravel(self.char_ops.encode(text)).tolist()
        if not ids:
            raise DataError(f"char_ops knows no character of the label {text!r}.", "no known character")
        if len(ids) > self.max_length:
            raise DataError(
                f"the label has {len(ids)} ids, and max_text_length is {self.max_length}.", "label too long"
            )
        if len(ids) < len(text):
            note("label that char_ops encodes to fewer ids than it has characters")
        padded = self.start + ids + self.end + self.padding * (self.max_length - len(ids))
        return {**sample, "label": np.array(padded, np.int64), "label_length": len(ids)}


class ResizeOrWiden(ResizePad):
    """For Chinese inference: a line that is too wide keeps its proportions, where `resize_pad` would squeeze it."""

    def output_spec(self, spec: Spec) -> Spec:
        image = spec[self.field]
        return {**super().output_spec(spec), self.field: Field(image.dtype, (self.height, None, *image.shape[2:]))}

    def apply(self, sample: Sample, draws: Sequence[float] = ()) -> Sample:
        image = self.image_of(sample)
        width = int(self.height * (image.shape[1] / image.shape[0]))
        if width <= self.width:
            return super().apply(sample)
        widened = cv2.resize(image, (width, self.height)).reshape(self.height, width, -1)
        return {**sample, self.field: widened, "valid_width": width}


class Process(Transform):
    """A user's `process_function`, on a raw line or on an image. Its result is the field `item`."""

    traits = Traits(users_code=True, chance="globals", unsaved=("params", "drops"))

    def __init__(self, source: ReaderBase, make: Callable[..., Any], params: dict[str, Any], drops: bool) -> None:
        with OwnGlobals(params.get("seed") or 0):
            self.process = make(params)
        require(callable(self.process), f"process_function gave a {type(self.process).__name__}, which lacks __call__.")
        self.drops = drops
        self.set_traits(rows="drops" if drops else "one_each")

    @property
    def step_name(self) -> str:
        return f"process_function({type(self.process).__name__})"

    def output_spec(self, spec: Spec) -> Spec:
        return {"item": Field(object)}

    def apply(self, sample: Sample) -> Sample | None:
        item = self.process(sample["line"] if "line" in sample else np.array(sample["image"]))
        if item is None:
            if not self.drops:
                raise DataError(f"{self.step_name} returned None.", "rejected by process_function")
            note("sample rejected by process_function")
            return None
        if "line" in sample:
            return {"item": item}
        require(isinstance(item, (list, tuple)), f"{self.step_name} must return a list, not {type(item).__name__}.")
        return {"item": [*item, sample["path"]]}


class SampleLists(Batch):
    """Batches whose fields are lists of views of the workers' results.

    After a dropped sample, stacked batches straddle two results, and the caller would have to copy each of them.
    """

    def __init__(self, source: ReaderBase, batch_size: int, drop_last: bool = False) -> None:
        self.source = named(_RowViews(source), "row_views")
        super().__init__(self.source, batch_size, drop_last, lists=list(source.spec))


class _RowViews(Collector):
    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        for chunk in run.results(self.source, start, rows):
            yield chunk.with_columns({name: list(column) for name, column in chunk.columns.items()})
