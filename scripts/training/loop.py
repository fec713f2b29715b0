"""A training from its first step, or from its checkpoint, to its end."""

import itertools
import math
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...readers import DataError, StateError
from ...readers.adapters.accelerate import prepare
from ...readers.engine import Epoch
from ...readers.errors import suggest
from ...readers.pytorch.in_step import from_all_ranks
from ...registry.config.public import public_text
from . import checkpoint, report, settings
from .evaluation import Evaluation, in_words
from .fields import fields_of
from .job import Job, Taken
from .journal import Journal
from .optimizing import DivergedError, Optimizing
from .schedule import Progress
from .task import Task


class Training:
    """Building it finds the config's mistakes, and writes nothing."""

    def __init__(self, job: Job) -> None:
        self.job, self.settings, config = job, job.sections.trainer, job.config
        self.loader = prepare(job.accelerator, job.open("train"))
        if self.settings.steps is None and self.loader.reader.reader.endless:
            raise config.error(("Trainer",), "TrainReader never ends an epoch. Set `steps`.")
        if self.settings.epochs is None and self.settings.steps is None:
            raise config.error(("Trainer",), "say how long to train: set `epochs` or `steps`.")
        job.seed(self.loader.reader.seed)
        self.task = Task(job.sections, fields_of(self.loader.reader)).to(job.accelerator.device)
        self.evaluation = Evaluation(job, self.task, job.open("eval")) if job.has("eval") else None
        self._eval_state = self.evaluation and self.evaluation.loader.state_dict()
        self.monitor, self.goal = self._monitored()
        self.total_steps = self._total_steps()
        self.optimizing = Optimizing(job, self.task, self.total_steps, self.goal)
        self.progress, self.path = Progress(), job.output / "checkpoint.pt"
        self._remembered = settings.remembered(job.sections, self.loader.reader.reader)
        self._journal: Journal | None = None
        self._latest: list[Taken] = []
        if self.path.exists():
            try:
                self._resume(checkpoint.read(self.path))
            except StateError as error:
                remedy = f"To start anew, delete {self.path} or change Trainer.output."
                raise StateError(f"cannot resume from {self.path}: {error}\n{remedy}") from None

    def _monitored(self) -> tuple[str | None, str]:
        config, name = self.job.config, self.settings.monitor
        if self.evaluation is None:
            for option in ("monitor", "patience", "eval_every"):
                if getattr(self.settings, option) is not None:
                    raise config.error(("Trainer", option), "there is nothing to evaluate on. Add an EvalReader.")
            return None, "min"
        rehearsed = self.evaluation.run(batches=1)
        known = [key for key, value in rehearsed.items() if isinstance(value, float)]
        known += [key for key in self.evaluation.metrics if rehearsed["samples"] == 1]
        if name is not None and name not in known:
            raise config.error(("Trainer", "monitor"), f"evaluation gives no number '{name}'. {suggest(name, known)}")
        name = name or next(iter(known), None)
        metrics = [metric for key, metric in self.evaluation.metrics.items() if f"{name}.".startswith(f"{key}.")]
        rises = metrics[0].higher_is_better if metrics else False
        if self.settings.goal is None and rises is None:
            raise config.error(("Trainer", "monitor"), f"is a higher {name} better? Add `goal: max` or `goal: min`.")
        return name, self.settings.goal or ("max" if rises else "min")

    def _total_steps(self) -> int | None:
        batches, epochs = self.loader.reader.reader.row_count(Epoch(self.loader.reader.seed)), self.settings.epochs
        by_epochs = None if batches is None or epochs is None else epochs * -(-batches // self.settings.accumulate)
        return min(filter(None, (by_epochs, self.settings.steps)), default=None)

    def _resume(self, saved: dict[str, Any]) -> None:
        now = self._remembered
        if changed := list(settings.changes(saved.get("settings", now), now)):
            words = (f"{self.job.config.place(tuple(key.split('.')))}{how}" for key, how in changed)
            raise StateError(f"{'; '.join(words)}. A run can only be made longer.")
        if "readers" not in saved:
            raise StateError("it holds only a model. To go on from its weights, name it in Model.weights.")
        states = {"TrainReader": (self.loader, saved["readers"][self.job.rank % len(saved["readers"])])}
        if self.evaluation and saved.get("eval_reader"):
            states["EvalReader"] = self.evaluation.loader, saved["eval_reader"]
        for section, (loader, state) in states.items():
            try:
                loader.load_state_dict(state)
            except StateError as error:
                raise StateError(f"{section}: {error}") from None
        self.progress = Progress(
            **saved.get("progress", {"step": saved["step"], "epoch": self.loader.epoch, "batches": None})
        )
        checkpoint.put_weights(self.task.model, saved["model"], self.path)
        self.optimizing.load_state_dict(saved, self.progress)
        self.job.say(f"resumed from {self.path} after step {self.progress.step}")

    def run(self, render: report.Render) -> None:
        job, progress, self._render = self.job, self.progress, render
        job.accelerator.wait_for_everyone()  # All have read the checkpoint.
        if job.rank == 0:
            self._write_config(job.output / "config.yml")
            self._journal = Journal(job.output / "metrics.jsonl", progress.journal_bytes)
            job.callback(self._journal.close)
        job.accelerator.init_trackers("feedline")
        self._bad_before = Counter(progress.bad_samples)
        try:
            with job.bar("train", self.total_steps, progress.step) as self._bar:
                while not self._is_done():
                    self._epoch()
            self._evaluate()
            self._save()
        except DivergedError as error:
            self._report(str(error))
            raise
        if self.monitor is None or not progress.best:
            self._write("best.pt")
        if self.settings.patience and progress.stale >= self.settings.patience:
            job.say(f"stopped early: {self.monitor} has not improved in {progress.stale} evaluations")
        if progress.best:
            job.say(f"best  step {progress.best['step']}  {in_words(progress.best)}")
        try:
            self._report(worst=self._worst())
        except (RuntimeError, ValueError, IndexError) as error:  # As from a squeeze() that drops a batch of one.
            self._report(f"The samples cannot be ranked, since the model or its loss fails on a single one: {error}")
        job.say(f"wrote {job.output / 'report.html'}")

    def _write_config(self, path: Path) -> None:
        sources = {place.rpartition(":")[0] for place in self.job.config.places.values()}
        if not any(
            Path(source).expanduser().resolve() == path.resolve() for source in sources
        ):  # It may be the user's.
            with checkpoint.replacing(path) as file:
                file.write(public_text(self.job.config).encode())

    def _is_done(self) -> bool:
        progress, limits = self.progress, self.settings
        pairs = (progress.epoch, limits.epochs), (progress.step, limits.steps), (progress.stale, limits.patience)
        return any(limit is not None and count >= limit for count, limit in pairs)

    def _epoch(self) -> None:
        progress, limits, first_step = self.progress, self.settings, self.progress.step
        # A checkpoint from an epoch's last step has the reader in the next one, and the evaluation still to come.
        batches = self.job.taken(self.loader) if self.loader.epoch == progress.epoch else None
        while batches is not None:
            start = time.monotonic()
            if not (group := list(itertools.islice(batches, limits.accumulate))):
                if progress.step == first_step:
                    raise DataError(
                        "TrainReader gave no batch. Check its data, and its batch_size if it has drop_last."
                    )
                break
            progress.waited += time.monotonic() - start
            self._step(group)
            progress.batches = None if progress.batches is None else progress.batches + len(group)
            progress.seconds += time.monotonic() - start
            if limits.eval_every and progress.step % limits.eval_every == 0:
                self._evaluate()
            if self._is_done():
                return
            if progress.step % limits.save_every == 0 or progress.evaluated == progress.step:
                self._save()
        if not limits.eval_every:
            self._evaluate()
        self._bad_before = self._bad_samples()
        progress.epoch, progress.batches = progress.epoch + 1, 0
        self._latest = []
        self._save()

    def _step(self, group: list[Taken]) -> None:
        self.job.seed(self.loader.reader.seed, self.job.rank, self.progress.step)
        values, self._latest = self.optimizing.step(group, self.progress), group
        self.progress.step += 1
        self._log(values)
        self._bar.set_postfix_str(f"loss {values['loss']:.4f}", refresh=False)
        self._bar.update()
        if self.progress.step % self.settings.log_every == 0:
            self.job.say(f"{self._place()}  loss {values['loss']:.6f}  {self.progress.seconds:.0f} s")

    def _place(self) -> str:
        epochs = f"/{self.settings.epochs}" if self.settings.epochs else ""
        return f"epoch {self._epoch_number()}{epochs}  step {self.progress.step}"

    def _epoch_number(self) -> int:
        return min(self.progress.epoch + 1, self.settings.epochs or self.progress.epoch + 1)

    def _log(self, values: dict[str, Any]) -> None:
        if self._journal is not None:
            self._journal.write({"step": self.progress.step, "epoch": self._epoch_number(), **values})
        self.job.accelerator.log({k: v for k, v in values.items() if isinstance(v, float)}, self.progress.step)

    def _evaluate(self) -> None:
        progress = self.progress
        if self.evaluation is None or progress.evaluated == progress.step:
            return
        results, progress.evaluated = self.evaluation.run(), progress.step
        progress.bad_eval_samples = self.evaluation.bad_samples
        self._log(results)
        self.job.say(f"{self._place()}  {in_words(results)}")
        if self.monitor is not None:
            value, sign = results[self.monitor], 1 if self.goal == "max" else -1
            progress.monitored.append(value)
            progress.stale += 1
            if sign * value > (sign * progress.best[self.monitor] if progress.best else -math.inf):
                progress.best, progress.stale = {"step": progress.step, **results}, 0
                self._write("best.pt")
        self._report()

    def _bad_samples(self) -> Counter[str]:
        counts = from_all_ranks(self.loader.reader.bad_samples if self._latest else {})
        return sum(map(Counter, counts), self._bad_before)

    def _save(self) -> None:
        self.progress.bad_samples = dict(self._bad_samples())
        self.progress.journal_bytes = self._journal.secure() if self._journal else 0
        self._write(
            self.path.name,
            **self.optimizing.state_dict(),
            readers=from_all_ranks(self.loader.state_dict()),
            eval_reader=self._eval_state,
            progress=asdict(self.progress),
            settings=self._remembered,
        )

    def _write(self, name: str, **more: Any) -> None:
        if not self.optimizing.is_finite():
            raise self.optimizing.diverged("The weights became NaN or infinite", self.progress.step, self._latest)
        if self.job.rank == 0:
            fields = {field: asdict(about) for field, about in self.task.fields.items()}
            state = {"step": self.progress.step, "model": self.task.model.state_dict(), "fields": fields}
            checkpoint.write(self.job.output / name, state | more)

    def _worst(self) -> report.Worst | None:
        if self.evaluation is None:
            return None
        best = self.job.output / "best.pt"
        self.job.accelerator.wait_for_everyone()
        if all(from_all_ranks(best.exists())):  # Other hosts may not see rank 0's disk.
            checkpoint.put_weights(self.task.model, checkpoint.read(best)["model"], best)
        samples, tried = self.evaluation.worst(report.WORST_SHOWN, self.settings.report_samples)
        return report.Worst(samples, tried, self.evaluation.loader.reader.reader)

    def _report(self, failure: str = "", worst: report.Worst | None = None) -> None:
        self.progress.bad_samples = dict(self._bad_samples())
        if self.job.rank == 0:
            report.write(self.job.output, self.progress, self._render, failure, worst)
