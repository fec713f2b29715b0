"""The optimizer, its schedule, and the step that uses them."""

import math
from typing import Any

import torch

from ...readers import ReaderError
from ...readers.pytorch.in_step import from_all_ranks
from .job import Job, Taken
from .parts import parameters
from .schedule import Cosine, Progress, Schedule
from .task import Task

#: The names under which schedulers take the run's length.
_LENGTHS = ("total_steps", "num_training_steps", "T_max")
_MOST_NAMED = 256


class DivergedError(ReaderError):
    """The loss, the gradients or the weights are no longer finite."""


class Optimizing:
    def __init__(self, job: Job, task: Task, total_steps: int | None, goal: str) -> None:
        self._job, self._task, sections = job, task, job.sections
        self._learnt = [each for each in task.model.parameters() if each.requires_grad]
        if isinstance(task.loss, torch.nn.Module) and any(each.requires_grad for each in task.loss.parameters()):
            raise job.config.error(
                ("Loss",), "it has weights to learn. Make it a part of a model that returns its loss."
            )
        if not self._learnt:
            raise job.config.error(("Model",), "it has no weights to learn. Freeze fewer of them.")
        rate = sections.trainer.learning_rate
        if rate is not None and "lr" in (sections.optimizer.options or {}):
            raise job.config.error(("Optimizer", "options", "lr"), "Trainer.learning_rate sets it too. Remove one.")
        optimizer = task.maker.make(("Optimizer",), sections.optimizer, self._learnt, offers={"lr": rate})
        if rate is not None and all(group.get("lr") != rate for group in optimizer.param_groups):
            raise job.config.error(("Trainer", "learning_rate"), "the Optimizer's function has no `lr` to take it.")
        self._schedule = self._scheduled(optimizer, total_steps, goal)
        self._parallel, self._optimizer = job.accelerator.prepare(task.model, optimizer)

    def _scheduled(self, optimizer: Any, total_steps: int | None, goal: str) -> Schedule:
        section, maker, epochs = self._job.sections.scheduler, self._task.maker, self._job.sections.trainer.epochs
        if section is None:
            return Schedule(None, "step")
        target = maker.target(("Scheduler",), section)
        watches = target is torch.optim.lr_scheduler.ReduceLROnPlateau
        knows_length = target is Cosine or any(
            p.name in _LENGTHS and p.name not in (section.options or {}) for p in parameters(target)
        )
        interval = section.interval or ("evaluation" if watches else "step" if knows_length else None)
        if interval is None:
            raise self._job.config.error(
                ("Scheduler",), "say what it counts: add `interval: epoch` or `interval: step`."
            )
        if interval == "evaluation" and not self._job.has("eval"):
            raise self._job.config.error(("Scheduler",), "it follows the evaluations. Add an EvalReader.")
        offers: dict[str, Any] = dict.fromkeys(_LENGTHS, epochs if interval == "epoch" else total_steps)
        offers |= {"epochs": epochs} if target is Cosine else {"mode": goal} if watches else {}
        return Schedule(maker.make(("Scheduler",), section, optimizer, offers=offers), interval)

    def step(self, group: list[Taken], progress: Progress) -> dict[str, float]:
        """One step on these batches together, as if they and those of the other ranks were one."""
        accelerator, task = self._job.accelerator, self._task
        self._schedule.go_to(progress)
        self._parallel.train()
        weights = [task.weight(taken.batch, taken.size) for taken in group]
        mean_weight = max(1, self._summed(sum(weights))) / len(group) / self._job.ranks
        accelerator.gradient_accumulation_steps, accelerator.step = len(group), 0  # An epoch's last may be short.
        losses = []
        for taken, weight in zip(group, weights, strict=True):
            with accelerator.accumulate(self._parallel):
                loss = task.loss_of(task.run(self._parallel, taken.batch), taken.batch)
                if loss is None:
                    raise self._job.config.error(("Model",), "it returns no loss. Add a Loss, or labels to its inputs.")
                loss = (loss if weight else loss.nan_to_num()) * (weight / mean_weight)  # A mean of no labels is NaN.
                accelerator.backward(loss)
                losses.append(loss.item())
        total = self._summed(sum(losses)) / len(group) / self._job.ranks
        if not math.isfinite(total):
            bad = [taken for taken, loss in zip(group, losses, strict=True) if not math.isfinite(loss)]
            first = next((at for at, loss in enumerate(losses) if not math.isfinite(loss)), 0)
            what = f"The loss is {str(total).replace('nan', 'NaN')}"
            raise self.diverged(what, progress.step + 1, bad, _how_to_trace(progress, first))
        norm = accelerator.clip_grad_norm_(self._learnt, self._job.sections.trainer.clip_norm or math.inf)
        if accelerator.scaler is None and not norm.isfinite():  # A scaler expects that, and skips the step.
            raise self.diverged(
                "The gradients are NaN or infinite", progress.step + 1, group, _how_to_trace(progress, 0)
            )
        self._optimizer.step()
        self._optimizer.zero_grad()
        return {"loss": total, "learning_rate": float(self._optimizer.param_groups[0]["lr"] or 0)}

    def _summed(self, value: float) -> float:
        return float(sum(from_all_ranks(value)))

    def diverged(self, what: str, step: int, group: list[Taken], advice: str = "") -> DivergedError:
        origins = [
            origin for part in from_all_ranks([t.origins() for t in group]) for batch in part for origin in batch
        ]
        more = f" and {len(origins) - _MOST_NAMED} more" if len(origins) > _MOST_NAMED else ""
        return DivergedError(
            f"{what} in step {step}, so training has stopped. No checkpoint was overwritten. Check the batch's "
            f"samples, or lower the learning rate. The samples: {', '.join(origins[:_MOST_NAMED])}{more}.{advice}"
        )

    def is_finite(self) -> bool:
        return all(each.isfinite().all() for each in self._learnt)

    def state_dict(self) -> dict[str, Any]:
        scaler = self._job.accelerator.scaler
        return {"optimizer": self._optimizer.state_dict(), "scaler": scaler and scaler.state_dict()}

    def load_state_dict(self, saved: dict[str, Any], progress: Progress) -> None:
        self._schedule.go_to(progress)
        groups = self._optimizer.state_dict()["param_groups"]
        rates = [{name: new[name] for name in new if "lr" in name or name in ("momentum", "betas")} for new in groups]
        groups = [old | new for old, new in zip(saved["optimizer"]["param_groups"], rates, strict=True)]
        self._optimizer.load_state_dict({**saved["optimizer"], "param_groups": groups})
        if saved.get("scaler") and self._job.accelerator.scaler:
            self._job.accelerator.scaler.load_state_dict(saved["scaler"])


def _how_to_trace(progress: Progress, within_step: int) -> str:
    if progress.batches is None:
        return ""
    place = f"--epoch {progress.epoch} --step {progress.batches + within_step}"
    return f" To look into it, run `feedline trace {place}` with the same config."
