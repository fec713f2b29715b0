"""Keeps a loader at the place of Lightning's fit loop.

Lightning loads a loader's state only when it restarts in mid-epoch, reads one batch ahead when the length is unknown,
and stores only rank 0's state. The loop's own counters make up for all three.
"""

import math
import sys
from collections.abc import Iterator
from typing import Any

from .. import state as states
from ..engine import Epoch
from ..errors import StateError, require
from ..holder import ReaderHolder
from ..rules import FIX_THE_STEPS
from .in_step import Copies, checked_across_ranks, with_all_ranks, world_size
from .loops import Loop


class LightningLoop(Loop):
    """One pass of `fit` over `loader`. With `regrouped`, a DataLoader makes batches of the loader's rows."""

    reads_ahead = True

    def __init__(self, fit: Any, loader: Any, regrouped: bool) -> None:
        self._fit, self._loader, self._regrouped = fit, loader, regrouped
        self._progress = fit.epoch_loop.batch_progress
        #: A fit on one device may run in a process group whose other ranks do something else.
        self._alone = fit.trainer.world_size == 1
        # A training_step that takes `dataloader_iter` may use any number of batches, and nothing is read ahead for it.
        self._batch_per_step = not regrouped and hasattr(fit._data_fetcher, "batches")
        #: Lightning's count of steps when the pass began.
        self._first_step: int | None = None
        #: Whether the pass began with no knowledge of a checkpoint.
        self._unaware = False

    def begin(self, reader: ReaderHolder) -> None:
        reader.ranks_checked, reader.may_look = True, False

    def batches(self, reader: ReaderHolder, begun: Iterator[Any]) -> Iterator[Any]:
        self._first_step = self._progress.total.processed
        self._unaware = not is_resuming(self._fit) and not reader._placed
        self._require_version(reader)
        if not self._place(reader):
            return iter(())
        if self._fit.trainer.overfit_batches and not states.is_mid_epoch(reader.state_dict()):
            reader.epoch = 0  # The same batches in each epoch.
        batches = iter(reader)
        if not self._alone:
            sampler = self._fit.trainer.distributed_sampler_kwargs or {}
            copies = Copies(
                sampler.get("num_replicas", world_size()), sampler.get("rank", self._fit.trainer.global_rank)
            )
            batches = checked_across_ranks(reader, batches, copies, not self._regrouped, self._most_batches())
        return self._watched(batches)

    def _require_version(self, reader: ReaderHolder) -> None:
        version = sys.modules[type(self._fit).__module__.partition(".")[0]].__version__
        require(
            tuple(map(int, version.split(".")[:2])) >= (2, 6)
            or reader.reader.row_count(Epoch(reader.seed)) is not None,
            f"Lightning {version} would resume a reader of unknown length in the wrong epoch. Upgrade to 2.6 or "
            f"later, or {FIX_THE_STEPS}",
        )

    def _most_batches(self) -> float:
        """How far into this epoch `limit_train_batches` and `max_steps` let the loop go."""
        trainer, most = self._fit.trainer, float(self._fit.max_batches)
        if trainer.max_steps < 0:
            return most
        left = (trainer.max_steps - trainer.global_step) * trainer.accumulate_grad_batches
        return min(most, float(self._progress.current.processed + left))

    def _watched(self, batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            if self._unaware and is_resuming(self._fit):
                raise _no_place("before it loaded the checkpoint, and a DataLoader keeps it from starting again")
            yield batch

    def set_epoch(self, _: int) -> None:
        """Lightning calls this on `loader.sampler` before each epoch. Its number is wrong after some restarts."""
        if not is_resuming(self._fit):
            return
        if self._first_step is None:
            self._place(self._loader.reader)
        elif self._unaware:  # `estimated_stepping_batches` has started the pass before the checkpoint was loaded.
            iter(self._fit._data_fetcher)

    def _place(self, reader: ReaderHolder) -> bool:
        """Move the reader to where the loop is. False if the loop is going to end an epoch that has nothing left."""
        earlier, now = self._loader._lightning_start, (id(self._fit), self._progress.total.processed)
        has_batches = True
        if is_resuming(self._fit):
            has_batches = self._resume(reader)
        elif earlier is None and not reader._placed:
            reader.epoch = self._fit.epoch_progress.current.processed
        elif earlier and earlier[0] == now and not reader._placed:  # It reads ahead in a new loader, then starts anew.
            reader.load_state_dict(earlier[1])
        self._loader._lightning_start = now, reader.state_dict()
        return has_batches

    def _resume(self, reader: ReaderHolder) -> bool:
        epochs = self._fit.epoch_progress.current
        steps = self._progress.current
        new_epoch = not self._fit.epoch_loop.restarting or not steps.processed
        ended = not new_epoch and self._last_batch_is_done()
        if not reader._placed and (unloaded := self._unloaded_state()):
            try:
                reader.load_state_dict(unloaded)
            except StateError:  # A program that builds a reader for each epoch may change it between two.
                if not self._fit.trainer.reload_dataloaders_every_n_epochs or not (new_epoch or ended):
                    raise
        if not reader._placed:
            if not new_epoch and not ended:
                raise _no_place("in mid-epoch, and the checkpoint has no reader state, since a DataLoader hides it")
            reader.epoch = max(epochs.processed, epochs.started) if ended else epochs.processed
        place = reader.state_dict()
        if states.is_mid_epoch(place) and (new_epoch or ended):
            reader.epoch += 1
        elif place.get("shard", {}).get("offset") and math.isfinite(self._fit.max_batches):
            raise StateError(
                "The checkpoint was saved in mid-epoch by another number of ranks, so Lightning's count of the epoch's "
                "steps would be wrong. Resume on the old number, or from the end of an epoch."
            )
        if new_epoch or (ended and self._progress.total.completed < self._progress.total.processed):
            return True  # After a checkpoint from `on_train_batch_end`, the loop itself moves on to the next epoch.
        has_other_loaders = len(self._fit._combined_loader.flattened) > 1
        return not ended and (states.is_mid_epoch(place) or has_other_loaders)

    def _last_batch_is_done(self) -> bool:
        steps, length = self._progress.current, self._fit.max_batches
        all_done = steps.processed >= length if math.isfinite(length) else steps.processed == steps.ready
        return bool(self._progress.is_last_batch and all_done)

    def _unloaded_state(self) -> dict[str, Any] | None:
        stateful = [loader for loader in self._fit._combined_loader.flattened if hasattr(loader, "load_state_dict")]
        saved = getattr(self._fit, "_combined_loader_states_to_load", [])
        return next((state for loader, state in zip(stateful, saved, strict=False) if loader is self._loader), None)

    def unused(self, handed_over: int) -> int:
        if self._first_step is None or not self._batch_per_step:
            return 0
        return max(0, handed_over - int(self._progress.total.processed - self._first_step))

    def saved(self, state: dict[str, Any], caller: str) -> dict[str, Any]:
        if not caller.endswith(".combined_loader"):  # A user's own call may be on one rank only.
            return state
        state = states.after_epoch(state) if self._last_batch_is_done() else state
        return state if self._alone else with_all_ranks(state)


def is_resuming(loop: Any) -> bool:
    """Whether Lightning has loaded a checkpoint, and has not made a step since."""
    return all(getattr(part, "is_resuming", part.restarting) for part in (loop, loop.epoch_loop))


def _no_place(reason: str) -> StateError:
    return StateError(
        f"The reader cannot go on where the checkpoint was saved: Lightning has started it {reason}. Give `fit` the "
        "TorchLoader itself, or use feedline.registry.lightning.DataModule. To use this checkpoint all the same, set "
        "`reader.epoch`, and reading goes on from the start of that epoch."
    )
