"""The loader: tensors, their way to a device, and the place of the one in use."""

import copy
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import nullcontext
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from ..base import ReaderBase
from ..errors import ReaderError, log, require, require_count
from ..finding import origins_of
from ..holder import ReaderHolder
from ..host.callers import frames_from, lightning_fit_loop
from ..host.imports import optional
from .loops import Loop
from .under_accelerate import PreparedLoop
from .under_lightning import LightningLoop

torch = optional("torch", "feedline.readers.pytorch")


class _Place(NamedTuple):
    epoch: int
    state: dict[str, Any]


class _Staged(NamedTuple):
    batch: Any
    #: The CUDA event that follows the batch's copies.
    copied: Any
    place: _Place | None
    origins: Callable[[], list[str]]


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
        self._pin_memory = pin_memory
        self._prefetch = prefetch
        self._stream: Any = None
        #: The consumer's place, while the reader is ahead of it.
        self._place: _Place | None = None
        self._pass = object()
        #: The loop of the latest pass, and the one to assume where the caller is no trainer. Adapters set the second.
        self._loop = self._usual_loop = Loop()
        self._finished = False
        #: Which fit began the latest pass under Lightning, after how many steps; and the place then.
        self._lightning_start: tuple[tuple[int, int], dict[str, Any]] | None = None
        #: For a loop that reads ahead: the places before the last batches, and how many this pass has handed over.
        self._earlier: deque[_Place | None] = deque(maxlen=2)
        self._handed_over = 0
        #: Gives `origins` as they are now, also later. Making the texts costs time that few batches are worth.
        self.name_samples: Callable[[], list[str]] = list

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_loop": self._usual_loop, "_stream": None, "name_samples": list}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.reader!r})"

    def __iter__(self) -> Iterator[Any]:
        require(
            torch.utils.data.get_worker_info() is None,
            "Each DataLoader worker would yield the same epoch again and again. Give the DataLoader num_workers=0, "
            "and set num_workers in the reader's config.",
        )
        # Asking starts CUDA, after which no rank can be forked. So it waits for the first pass.
        if self._pin_memory and not torch.cuda.is_available():
            log.warning("pin_memory has no effect: there is no CUDA device.")
            self._pin_memory = False
        if self._stream is None and self._device is not None and self._device.type == "cuda":
            self._stream = torch.cuda.Stream(self._device)
        if self._handed_over:
            self.reader.undo_look(0 if self._finished else self._handed_over)
        self._loop, self._finished = self._loop_of(sys._getframe(1)), False
        self._loop.begin(self.reader)
        batches = iter(self.reader)
        self._pass, self._place, self._handed_over = object(), None, 0
        return self._deliver(batches, self._pass)

    def _loop_of(self, caller: FrameType) -> Loop:
        if (fit := lightning_fit_loop(caller)) is not None:
            fetchers = (frame for module, frame in frames_from(caller) if module == "torch.utils.data._utils.fetch")
            return LightningLoop(fit, self, any(frame.f_locals.get("auto_collation") for frame in fetchers))
        if (prepared := PreparedLoop.of(caller)) is not None:
            prepared.check(self.reader)
            return prepared
        return self._usual_loop

    @property
    def sampler(self) -> Any:
        """Only for Lightning, which announces each epoch to a loader's sampler."""
        if not isinstance(self._loop, LightningLoop):
            raise AttributeError("A TorchLoader has no sampler: each pass is the next epoch.")
        return self._loop

    def _deliver(self, batches: Iterator[Any], this_pass: object) -> Iterator[Any]:
        ahead: deque[_Staged] = deque()
        error, exhausted = None, False
        if this_pass is self._pass:
            batches = self._loop.batches(self.reader, batches)
            self._place = self._readers_place()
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
                self._place, self._finished = None, True
                return
        raise ReaderError("This pass was ended by a newer one, or by close() or load_state_dict().")

    def _stage(self, batch: Any) -> _Staged:
        with nullcontext() if self._stream is None else torch.cuda.stream(self._stream):
            batch = _map_leaves(self._convert, batch)
        copied = None if self._stream is None else self._stream.record_event()
        origins = partial(origins_of, self.reader.reader, self.reader._tally.sources)
        return _Staged(batch, copied, self._readers_place(), origins)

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
        self._earlier.append(self._place)
        self._place, self.name_samples = staged.place, staged.origins
        self._handed_over += 1
        return staged.batch

    def _readers_place(self) -> _Place | None:
        tracked = self._prefetch or self._loop.reads_ahead
        return _Place(self.reader.epoch, self.reader.state_dict()) if tracked else None

    def __len__(self) -> int:
        return len(self.reader)

    def __bool__(self) -> bool:
        return True

    @property
    def epoch(self) -> int:
        """The number, from 0, of the epoch that is being consumed; between passes, of the next one."""
        place = self._consumers_place()
        return self.reader.epoch if place is None else place.epoch

    @property
    def origins(self) -> list[str]:
        """Where each sample of the batch that was handed over last came from."""
        return self.name_samples()

    def _consumers_place(self) -> _Place | None:
        unused = min(self._loop.unused(self._handed_over), len(self._earlier))
        return self._earlier[-unused] if unused else self._place

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was handed over. What it or Lightning has read ahead does not count."""
        place = self._consumers_place()
        state = self.reader.state_dict() if place is None else dict(place.state)
        return self._loop.saved(state, str(sys._getframe(1).f_globals.get("__name__")))

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self.reader.load_state_dict(saved)
        self._pass, self._place, self._handed_over = object(), None, 0
        self._loop = self._usual_loop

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
    if isinstance(value, MutableMapping):  # Such as a tokenizer's BatchEncoding, which holds more than its items.
        changed = copy.copy(value)
        changed.update(_map_leaves(function, dict(value)))
        return changed
    if isinstance(value, Mapping):
        return _map_leaves(function, dict(value))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_map_leaves(function, item) for item in value)
    if type(value) in (list, tuple):
        return type(value)(_map_leaves(function, item) for item in value)
    return function(value)
