"""Batches as PyTorch tensors. This module imports torch, so nothing else in `readers` imports it."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from .base import ReaderBase
from .errors import ReaderError, log, require, require_count
from .holder import ReaderHolder
from .host.imports import optional

torch = optional("torch", "feedline.readers.pytorch")

__all__ = ["TorchLoader"]


class _Place(NamedTuple):
    epoch: int
    state: dict[str, Any]


class _Staged(NamedTuple):
    batch: Any
    #: The CUDA event that follows the batch's copies.
    copied: Any
    place: _Place | None


class TorchLoader(torch.utils.data.IterableDataset):  # type: ignore[misc,name-defined]
    """A reader whose arrays are tensors that share their memory. Each pass is the next epoch.

    `device` moves the tensors there. `pin_memory` first copies them to page-locked memory, from which a copy to a
    CUDA device runs in the background. `prefetch` batches are read and sent ahead of the one in use.
    """

    def __init__(
        self, reader: ReaderHolder | ReaderBase, device: Any = None, pin_memory: bool = False, prefetch: int = 0
    ) -> None:
        require_count("prefetch", prefetch, 0)
        self.reader = reader if isinstance(reader, ReaderHolder) else ReaderHolder(reader)
        self._device = None if device is None else torch.device(device)
        self._pin_memory = pin_memory and torch.cuda.is_available()
        if pin_memory and not self._pin_memory:
            log.warning("pin_memory has no effect: there is no CUDA device.")
        self._prefetch = prefetch
        self._stream: Any = None
        #: The consumer's place, while the reader is ahead of it.
        self._place: _Place | None = None
        self._pass = object()

    def __iter__(self) -> Iterator[Any]:
        require(
            torch.utils.data.get_worker_info() is None,
            "Each DataLoader worker would yield the same epoch again and again. Give the DataLoader num_workers=0, "
            "and set num_workers in the reader's config.",
        )
        if self._stream is None and self._device is not None and self._device.type == "cuda":
            self._stream = torch.cuda.Stream(self._device)
        batches = iter(self.reader)
        self._pass, self._place = object(), self._readers_place()
        return self._deliver(batches, self._pass)

    def _deliver(self, batches: Iterator[Any], this_pass: object) -> Iterator[Any]:
        ahead: deque[_Staged] = deque()
        error, exhausted = None, False
        while this_pass is self._pass:
            while not exhausted and len(ahead) <= self._prefetch:
                try:
                    ahead.append(self._stage(next(batches)))
                except StopIteration:
                    exhausted = True
                except Exception as raised:  # The batches before it are delivered first.
                    error, exhausted = raised, True
            if ahead:
                yield self._hand_over(ahead.popleft())
            elif error is not None:
                raise error
            else:
                self._place = None
                return
        raise ReaderError("This pass was ended by a newer one, or by close() or load_state_dict().")

    def _stage(self, batch: Any) -> _Staged:
        with nullcontext() if self._stream is None else torch.cuda.stream(self._stream):
            batch = _map_leaves(self._convert, batch)
        return _Staged(batch, None if self._stream is None else self._stream.record_event(), self._readers_place())

    def _convert(self, value: Any) -> Any:
        if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biufc":
            array = np.asarray(value)
            if not (array.flags.writeable and array.dtype.isnative and min(array.strides, default=0) >= 0):
                array = array.astype(array.dtype.newbyteorder("="), order="C")
            value = torch.from_numpy(array)  # It holds the array, which keeps the workers out of its memory.
        if not isinstance(value, torch.Tensor):
            return value
        pinned = self._pin_memory and value.device.type == "cpu"
        if pinned:
            value = value.pin_memory()
        if self._device is None:
            return value
        # Only a pinned copy is sent in the background: PyTorch's allocator keeps it until the transfer ends.
        # Nothing would keep shared memory that long, so a transfer from there ends before this call does.
        return value.to(self._device, non_blocking=pinned and self._stream is not None)

    def _hand_over(self, staged: _Staged) -> Any:
        if staged.copied is not None:
            stream = torch.cuda.current_stream(self._stream.device)
            stream.wait_event(staged.copied)
            # The memory belongs to the copying stream, which would otherwise reuse it while the model still reads it.
            _map_leaves(lambda value: isinstance(value, torch.Tensor) and value.record_stream(stream), staged.batch)
        self._place = staged.place
        return staged.batch

    def _readers_place(self) -> _Place | None:
        return _Place(self.reader.epoch, self.reader.state_dict()) if self._prefetch else None

    def __len__(self) -> int:
        return len(self.reader)

    def __bool__(self) -> bool:
        return True

    @property
    def epoch(self) -> int:
        """The number, from 0, of the epoch that is being consumed; between passes, of the next one."""
        return self.reader.epoch if self._place is None else self._place.epoch

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was handed over. Prefetched batches do not count."""
        return self.reader.state_dict() if self._place is None else dict(self._place.state)

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self.reader.load_state_dict(saved)
        self._pass, self._place = object(), None

    def close(self) -> None:
        """Stop the reader's workers. Tensors stay valid."""
        self._pass = object()
        self.reader.close()

    def __enter__(self) -> "TorchLoader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _map_leaves(function, item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_leaves(function, item) for item in value)
    return function(value)
