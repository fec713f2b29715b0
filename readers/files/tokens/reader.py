"""Rows of one length from files of token ids."""

import io
import os
import struct
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ...engine import Array, Column, Field, Indices, Job, Role, Sample, Spec, Traits
from ...errors import ConfigError, DataError, require, require_choice, require_count
from ...file_reader import FileReader
from ...storage.locations import Paths, expand
from ...storage.ranges import RangeFile, gather_from, open_all, sampled_digest
from .megatron import Index
from .segments import next_token_labels, segment_fields

_DTYPES = ("uint8", "uint16", "int16", "uint32", "int32", "int64")
#: No vocabulary comes near this, but two 16-bit ids that are read as one do.
_MOST_IDS = 1 << 24
#: Many rows of one file are copied from a memory map. Each map holds a descriptor.
_FEWEST_MAPPED, _MOST_MAPPED = 32, 4
#: llm.c puts 256 int32 before the tokens. The first tells their type, and the third their number.
_LLM_C = {20240520: "<u2", 20240801: "<u4"}


class _Tokens(NamedTuple):
    dtype: np.dtype[Any]
    offset: int
    tokens: int
    documents: Index | None = None


class TokenFile(FileReader):
    """Rows of `length` ids from token files: Megatron's .bin with its .idx, .npy, or a raw .bin.

    Each file's tokens are one sequence, and what is left at its end is not read. Opening reads only the headers.

    Args:
        path: A file, a pattern, a folder or a list. For Megatron's pair, the name without an ending will do.
        length: The tokens in a row.
        dtype: The type of a raw file's ids, such as uint16. The other formats state it.
        stride: How far apart rows begin. By default `length`, so that they do not overlap.
        segments: Adds `position_ids` and `segment_ids`, as `pack` gives them.
        labels: Adds `labels`, which are -100 on each segment's first token.
        end_token: The id that ends a document. Without it the .idx tells the documents, or else a row is one segment.
        vocab_size: A row with an id that is not below this is a bad sample.
        tokenizer: For `feedline preview`, to show the ids as text.

    Example:
        reader_function: token_file
        path: data/web.bin
        length: 2048
    """

    traits = Traits(unsaved=("path", "dtype", "vocab_size", "tokenizer"))

    def __init__(
        self,
        path: Paths,
        length: int,
        dtype: str | None = None,
        stride: int | None = None,
        segments: bool = False,
        labels: bool = False,
        end_token: int | None = None,
        vocab_size: int | None = None,
        tokenizer: str | None = None,
    ) -> None:
        for name, count in (("length", length), ("stride", stride), ("vocab_size", vocab_size)):
            require_count(name, 1 if count is None else count)
        if dtype is not None:
            require_choice("dtype", dtype, _DTYPES)
        self.length, self.stride, self.vocab_size = int(length), int(stride or length), vocab_size
        self.segments, self.labels, self.end_token, self.tokenizer = segments, labels, end_token, tokenizer
        paths = _data_files(path)
        self.files = open_all(paths)
        self._parts = [_described(name, file, dtype) for name, file in zip(paths, self.files, strict=True)]
        counts = np.array([max(0, (part.tokens - self.length) // self.stride + 1) for part in self._parts])
        require(
            counts.any(),
            f"{self.files[0].name} has {self._parts[0].tokens:,} tokens, too few for a row of {length}. Lower length.",
        )
        self._firsts, self._rows = np.cumsum(counts) - counts, int(counts.sum())
        self._offsets = np.array([part.offset for part in self._parts])
        self._widths = np.array([part.dtype.itemsize for part in self._parts])
        self._mapped: dict[int, Array] = {}
        self._dtypes = {part.dtype for part in self._parts}
        self.set_traits(roles={"input_ids": Role("tokens"), **({"labels": Role("token_labels")} if labels else {})})

    def __len__(self) -> int:
        return self._rows

    def fingerprint(self) -> Any:
        return sampled_digest(self.files)

    def natural_spec(self) -> Spec:
        names = ["input_ids", *["position_ids", "segment_ids"] * self.segments, *["labels"] * self.labels]
        return dict.fromkeys(names, Field(np.int64, [self.length]))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_mapped": {}}

    def close(self) -> None:
        self._mapped = {}
        for file in [*self.files, *(part.documents.file for part in self._parts if part.documents)]:
            file.close()

    def _places(self, indices: Indices) -> tuple[Indices, Indices]:
        """Each row's file, and its first token there."""
        which = np.searchsorted(self._firsts, indices, "right") - 1
        return which, (indices - self._firsts[which]) * self.stride

    def origin(self, index: int) -> str:
        which, first = self._places(np.array([index]))
        return f"{self.files[which[0]].name}, from token {first[0]}"

    def read(self, index: int) -> Sample:
        return {
            name: rows[0] for name, rows in self._read(np.array([index]), np.empty((1, self.length), np.int64)).items()
        }

    def read_columns(self, indices: Indices, job: Job) -> dict[str, Column]:
        if any(file.remote for file in self.files[:1]):
            job.waits_for_network()
        return {**self._read(indices, job.empty(self.facts.uid, (len(indices), self.length), np.int64))}

    def _read(self, indices: Indices, ids: Array) -> dict[str, Array]:
        which, firsts = self._places(indices)
        stored = self._stored(which, firsts)
        self._check(stored)
        ids[...] = stored.reshape(ids.shape)
        if not (self.segments or self.labels):
            return {"input_ids": ids}
        fields = segment_fields(self._starts(ids, which, firsts), None, (len(ids), self.length))
        labels = {"labels": next_token_labels(ids, fields["position_ids"])} if self.labels else {}
        return {"input_ids": ids, **(fields if self.segments else {}), **labels}

    def _stored(self, which: Indices, firsts: Indices) -> Array:
        number = int(which[0])
        original, part = self.files[number].original, self._parts[number]
        if original and len(which) >= _FEWEST_MAPPED and len(self.files) <= _MOST_MAPPED and (which == number).all():
            original.check()  # Touching a page that the file has lost would kill the process.
            if number not in self._mapped:
                tokens = np.memmap(original.path, part.dtype, "r", part.offset, part.tokens)
                self._mapped[number] = np.lib.stride_tricks.sliding_window_view(tokens, self.length)
            found: Array = self._mapped[number][firsts]
            original.check()
            return found
        widths = self._widths[which]
        rows = gather_from(self.files, which, self._offsets[which] + firsts * widths, self.length * widths)
        if len(self._dtypes) == 1:
            return np.frombuffer(b"".join(rows), part.dtype)
        arrays = [np.frombuffer(row, self._parts[n].dtype) for row, n in zip(rows, which, strict=True)]
        return np.concatenate(arrays, dtype=np.int64, casting="unsafe")

    def _check(self, stored: Array) -> None:
        limit = self.vocab_size or _MOST_IDS
        lowest = stored.min() if stored.dtype.kind == "i" else 0
        if lowest < 0 or (np.iinfo(stored.dtype).max >= limit and stored.max() >= limit):
            raise DataError(
                f"the id {lowest if lowest < 0 else stored.max()} is not from 0 to {limit - 1}. Check that dtype "
                "is the one that the file was written with, and vocab_size that of its tokenizer.",
                "id outside the vocabulary",
            )

    def _starts(self, ids: Array, which: Indices, firsts: Indices) -> Indices:
        begins = np.zeros(ids.shape, bool)
        if self.end_token is not None:
            begins[:, 1:] = ids[:, :-1] == self.end_token
        else:
            for row, number, first in zip(begins, which.tolist(), firsts.tolist(), strict=True):
                if documents := self._parts[number].documents:
                    row[documents.starts(first, self.length)] = True
        begins[:, 0] = True
        return np.flatnonzero(begins)


def _data_files(path: Paths) -> list[str]:
    found: list[str] = []
    for name in map(str, [path] if isinstance(path, (str, os.PathLike)) else path):
        inside = os.path.isdir(os.path.expanduser(name))
        matches = _matches(*(os.path.join(name, f"*.{end}") for end in ("bin", "npy"))) if inside else []
        require(matches or not inside, f"{name} has no .bin or .npy file. Name the token files.")
        parts = {part for match in matches for part in ("train", "val", "test") if part in os.path.basename(match)}
        require(
            len(parts) < 2, f"{name} holds several splits ({', '.join(sorted(parts))}). Name one, as in {name}/*train*."
        )
        found += matches or _matches(name) or _matches(f"{name}.bin") or expand(name)
    named = set(found)
    found = [name for name in found if not (name.endswith(".idx") and f"{name[:-4]}.bin" in named)]
    return [f"{name[:-4]}.bin" if name.endswith(".idx") else name for name in found or expand([])]


def _matches(*patterns: str) -> list[str]:
    found = []
    for pattern in patterns:
        with suppress(ConfigError):
            found += expand(pattern)
    return found


def _described(path: str, file: RangeFile, dtype: str | None) -> _Tokens:
    start = file.read(0, min(file.size, 4096))
    magic, _, count = struct.unpack("<3i", start[:12].ljust(12, b"\0"))
    if start.startswith(b"\x93NUMPY"):
        found = _npy(file, start)
    elif path.endswith(".bin") and (beside := _index_beside(path)):
        index = Index(beside, file)
        found = _Tokens(index.dtype, 0, file.size // index.dtype.itemsize, index)
    elif magic in _LLM_C and file.size == 1024 + count * np.dtype(_LLM_C[magic]).itemsize:
        found = _Tokens(np.dtype(_LLM_C[magic]), 1024, count)
    else:
        packed = path.endswith((".gz", ".zst", ".xz", ".bz2", ".npz", ".pt")) or start.startswith(b"PK\3\4")
        require(not packed, f"{file.name} is compressed or an archive, and token files are read at random. Unpack it.")
        require(dtype, f"{file.name} does not state the type of its ids, and has no .idx. Set dtype, such as uint16.")
        stored = np.dtype(dtype).newbyteorder("<")
        if file.size % stored.itemsize:
            raise DataError(f"{file.name} has {file.size:,} bytes, which no number of {dtype} ids fills. Check dtype.")
        return _Tokens(stored, 0, file.size // stored.itemsize)
    require(dtype in (None, found.dtype.name), f"{file.name} holds {found.dtype.name}, and not {dtype}. Remove dtype.")
    return found


def _index_beside(path: str) -> RangeFile | None:
    name = f"{path[:-4]}.idx"
    return RangeFile(name) if (_matches(name) if "://" in name else os.path.exists(name)) else None


def _npy(file: RangeFile, start: bytes) -> _Tokens:
    header = io.BytesIO(start)
    try:
        first_version = np.lib.format.read_magic(header)[0] == 1
        read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
        shape, by_columns, dtype = read(header)
    except ValueError as error:
        raise DataError(f"{file.name} has a damaged header ({error}). Write it again.") from None
    if dtype.kind not in "iu" or (by_columns and len(shape) > 1):
        raise DataError(f"{file.name} holds {dtype} {shape}, but token ids are whole numbers, stored row by row.")
    if file.size < header.tell() + (count := int(np.prod(shape, dtype=object))) * dtype.itemsize:
        raise DataError(f"{file.name} is cut short. Copy it again.", "truncated file")
    return _Tokens(dtype, header.tell(), count)
