"""A loader inside a DataLoader that Accelerate has prepared, as the plain Hugging Face Trainer makes one.

That DataLoader shares the rows out between the ranks itself, reads ahead, and resumes by reading and discarding.
"""

import math
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .. import state as states
from ..engine import shares_of
from ..errors import StateError, require, warn_once
from ..holder import ReaderHolder
from ..host.callers import frames_from
from .in_step import world_size
from .loops import Loop

_FOR_TRAINER = "Use feedline.readers.adapters.huggingface.Trainer, and give it the batched reader."
_FOR_ACCELERATE = "Use feedline.readers.adapters.accelerate.prepare in place of the DataLoader."


class PreparedLoop(Loop):
    def __init__(self, prepared: Any, in_trainer: bool, training: bool) -> None:
        self._prepared, self._in_trainer, self._training = prepared, in_trainer, training
        self._remedy = _FOR_TRAINER if in_trainer else _FOR_ACCELERATE
        # The rows are shared out by the DataLoader, which then reads on rank 0, or by a wrapper of its data set.
        dispatches = hasattr(prepared, "split_batches")
        self._ranks = world_size() if dispatches else int(getattr(prepared.dataset, "num_processes", 1))
        self._splits_batches = getattr(prepared if dispatches else prepared.dataset, "split_batches", False)

    @classmethod
    def of(cls, caller: FrameType) -> "PreparedLoop | None":
        frames = [pair for pair in frames_from(caller) if not pair[0].startswith(("torch.utils.data.", "torchdata."))]
        prepared = None
        while frames and frames[0][0] == "accelerate.data_loader":
            owner = frames.pop(0)[1].f_locals.get("self")
            # What `skip_first_batches` makes of a plain DataLoader has no `iteration`, and only skips.
            prepared = owner if hasattr(owner, "iteration") else prepared
        if prepared is None:
            return None
        functions = {frame.f_code.co_name for module, frame in frames if module == "transformers.trainer"}
        return cls(prepared, bool(functions), "train" in functions and "evaluation_loop" not in functions)

    def check(self, reader: ReaderHolder) -> None:
        """Called on every rank, although only rank 0 may go on to read."""
        ranks = self._ranks
        require(
            ranks == 1 or not any(count % ranks == 0 for _, count in shares_of(reader.reader)),
            f"Accelerate shares out the rows of a prepared DataLoader between the {ranks} ranks, and the reader is "
            f"sharded as well, so most samples would never be read. {self._remedy}",
        )
        require(
            not (self._in_trainer and reader.reader.batched and (self._prepared.batch_size or 1) > 1),
            f"The Trainer would put {self._prepared.batch_size} of the reader's batches in one. {self._remedy}",
        )

    def begin(self, reader: ReaderHolder) -> None:
        reader.ranks_checked = True
        reader.may_look &= not self._in_trainer

    def batches(self, reader: ReaderHolder, begun: Iterator[Any]) -> Iterator[Any]:
        epoch, skipped = self._prepared.iteration, self._prepared.skip_batches
        # Only the Trainer's number can be trusted: Accelerate's own starts at 0 with each DataLoader.
        if not reader._placed and (self._training or epoch > reader.epoch):
            reader.epoch = epoch
        if skipped:
            warn_once("skipped batches", f"Resuming reads {skipped} batches only to discard them. {self._remedy}")
        return self._counted(iter(reader), skipped)

    def _counted(self, batches: Iterator[Any], skipped: int) -> Iterator[Any]:
        rows = 0
        for row in batches:
            rows += 1
            yield row
        rows_per_step = (self._prepared.batch_size or 1) * (1 if self._splits_batches else self._ranks)
        if math.ceil(rows / rows_per_step) < skipped:
            raise StateError(
                f"Resuming would discard {skipped} batches, which is more than this epoch has: with an unknown "
                f"length, the place in a later epoch cannot be found. {self._remedy}"
            )

    def saved(self, state: dict[str, Any], caller: str) -> dict[str, Any]:
        # torchdata's loader takes the state before it reads ahead.
        if not states.is_mid_epoch(state) or (caller.startswith("torchdata.") and world_size() == 1):
            return state
        reason = f"Accelerate's DataLoader had read ahead, so resuming would lose batches. {self._remedy}"
        warn_once("state of a prepared loader", f"This reader state cannot be loaded: {reason}")
        return {**state, "unusable": reason}
