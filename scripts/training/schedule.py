"""How far a run has come, and the learning rate there."""

import math
import warnings
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Progress:
    #: The optimizer's steps and the whole epochs so far.
    step: int = 0
    epoch: int = 0
    #: The batches so far in this epoch, where that is known.
    batches: int | None = 0
    #: The step of the latest evaluation, and the monitored value of each.
    evaluated: int = -1
    monitored: list[float] = field(default_factory=list)
    #: The evaluations since the best one.
    stale: int = 0
    best: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0
    waited: float = 0
    bad_samples: dict[str, int] = field(default_factory=dict)
    bad_eval_samples: dict[str, int] = field(default_factory=dict)
    #: How much of metrics.jsonl belongs to the steps so far.
    journal_bytes: int = 0


class Cosine:
    """A linear warm-up, and a cosine decay to 0 at the run's end. With `by_epoch` it falls only between epochs."""

    def __init__(
        self,
        optimizer: Any,
        warmup_steps: int = 0,
        by_epoch: bool = False,
        total_steps: int | None = None,
        epochs: int | None = None,
    ) -> None:
        self._optimizer, self._peaks = optimizer, [group["lr"] for group in optimizer.param_groups]
        self._warmup_steps = max(1, warmup_steps)
        self._steps, self._epochs = (None if by_epoch and epochs else total_steps), epochs or 1

    def go_to(self, progress: Progress) -> None:
        done, whole = progress.epoch, self._epochs
        if self._steps:
            whole = max(1, self._steps + 1 - self._warmup_steps)
            done = min(whole, max(0, progress.step + 1 - self._warmup_steps))
        for group, peak in zip(self._optimizer.param_groups, self._peaks, strict=True):
            rate = peak * (1 + math.cos(math.pi * done / whole)) / 2
            group["lr"] = rate * min(1, (progress.step + 1) / self._warmup_steps)


class Schedule:
    """Keeps a scheduler at the run's progress.

    Its state is never saved: a resumed run steps a new one forward, which also suits a run that was made longer.
    """

    def __init__(self, scheduler: Any, interval: str) -> None:
        self._scheduler, self._interval, self._made = scheduler, interval, 0

    def go_to(self, progress: Progress) -> None:
        if isinstance(self._scheduler, Cosine):
            self._scheduler.go_to(progress)
        elif self._scheduler is not None:
            due = {"step": progress.step, "epoch": progress.epoch, "evaluation": len(progress.monitored)}
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", r".*(lr_scheduler|optimizer)\.step\(\)")
                for number in range(self._made, due[self._interval]):
                    self._scheduler.step(*[progress.monitored[number]] if self._interval == "evaluation" else [])
            self._made = due[self._interval]
