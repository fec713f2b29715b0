"""The loss and the metrics on a reader, with each sample counted once."""

import heapq
import itertools
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import accelerate
import torch
import torchmetrics

from ...readers import ConfigError, DataError
from ...readers.pytorch import TorchLoader
from ...readers.pytorch.in_step import from_all_ranks
from ...registry.sections import respelled
from .fields import fields_of, names_in, picked, require_named
from .job import Job, Taken, is_sharded
from .readout import Readout
from .task import Task


class Evaluation:
    def __init__(self, job: Job, task: Task, loader: TorchLoader) -> None:
        self._job, self._task, self.loader = job, task, loader
        config, fields = job.config, fields_of(loader.reader)
        self.readout = Readout(task, fields)
        require_named(config, ("Model", "inputs"), task.inputs, fields, "EvalReader")
        ours, theirs = task.about, fields.get(task.label)
        #: Text in another alphabet can be compared as text, but gives no loss.
        self._has_loss = not (ours and theirs and ours.alphabet and ours.alphabet != theirs.alphabet)
        if self._has_loss:
            require_named(config, ("Loss", "targets"), task.targets, fields, "EvalReader")
        if ours and theirs and ours.classes:
            _require_trained_classes(job, respelled(ours.classes, theirs.classes), theirs.classes)
        roles = [field.meaning for field in loader.reader.spec.values() if field.meaning]
        self._image_of_shares = next((role.of for role in roles if role.kind == "boxes" and role.shares), None)
        self.bad_samples: dict[str, int] = {}
        self.metrics: dict[str, Any] = {}
        for name, section in job.sections.metrics.items():
            key, targets = ("Metrics", name), names_in(section.targets) or [task.label]
            if targets == [""]:
                raise config.error(key, f"add `targets`, the fields that it gets, from: {', '.join(fields)}.")
            require_named(config, (*key, "targets"), targets, fields, "EvalReader")
            about = task.fields.get(targets[0]) or fields[targets[0]]
            metric = task.maker.make(key, section, offers={"ignore_index": about.ignored})
            if not isinstance(metric, torchmetrics.Metric):
                raise config.error((*key, "function"), f"it gave a {type(metric).__name__}, not a torchmetrics.Metric.")
            self.metrics[name] = metric.to(job.accelerator.device)

    @torch.no_grad()  # type: ignore[misc,untyped-decorator]
    def run(self, batches: int | None = None) -> dict[str, Any]:
        task, total, weights, samples = self._task, 0.0, 0, 0
        self._begin()
        for metric in self.metrics.values():
            metric.reset()
        for taken, counts in self._job.in_step(itertools.islice(self._job.each_once(self.loader), batches)):
            output = task.run(task.model, taken.batch)
            if not counts:
                continue
            samples += taken.size
            weight = task.weight(taken.batch, taken.size)
            if self._has_loss and weight and (loss := task.loss_of(output, taken.batch)) is not None:
                total, weights = total + loss.item() * weight, weights + weight
            self._update(output, taken)
        total, weights, samples = map(sum, zip(*from_all_ranks((total, weights, samples)), strict=True))
        bad = from_all_ranks(self.loader.reader.bad_samples)
        self.bad_samples = dict(sum(map(Counter, bad if is_sharded(self.loader) else bad[:1]), Counter[str]()))
        if not samples:
            raise DataError("EvalReader gave no samples. Check its data, and that its `batch` has no drop_last.")
        results: dict[str, Any] = {"eval_loss": total / weights} if weights else {}
        with warnings.catch_warnings():  # A rank may have had no batch, and a rehearsal has few classes.
            warnings.filterwarnings("ignore", "" if batches else "The ``compute`` method")
            for name, metric in self.metrics.items():
                if not batches or samples > 1:
                    results |= _flat(name, metric.compute())
        return {**results, "samples": samples}

    def _begin(self) -> None:
        self._task.model.eval()
        self._job.seed(self.loader.reader.seed, "evaluation")
        if self._job.ranks > 1:  # Batch norm's statistics: those of rank 0 are the ones that are saved.
            accelerate.utils.broadcast(list(self._task.model.buffers()))

    def _update(self, output: Any, taken: Taken) -> None:
        texts = None
        for name, metric in self.metrics.items():
            section, module = self._job.sections.metrics[name], type(metric).__module__
            targets = section.targets or [self._task.label]
            takes = section.takes or getattr(metric, "takes", None) or _usually_takes(module)
            kwargs: dict[str, Any] = {}
            if takes == "text":
                texts = texts or self.readout.texts(output, taken.batch)
                args = [texts, self.readout.expected_texts(taken.batch, names_in(targets)[0])]
            elif takes == "objects":
                args, kwargs = picked(targets, taken.batch, as_targets=True)
                args = [self._in_pixels(each, taken) for each in (self.readout.objects(output), *args)]
            else:
                args, kwargs = self._task.compared(output, taken.batch, targets, module.endswith(".perplexity"))
            try:
                metric.update(*args, **kwargs)
            except (TypeError, ValueError, RuntimeError) as error:
                raise self._job.config.error(("Metrics", name), f"it cannot take this batch: {error}") from error

    def _in_pixels(self, images: Any, taken: Taken) -> Any:
        """COCO's metrics tell small objects from large ones by their pixels."""
        if images is None or self._image_of_shares is None:
            return images
        sides = list(taken.batch[self._image_of_shares].shape[:-3:-1]) * 2
        return [{**objects, "boxes": objects["boxes"] * objects["boxes"].new_tensor(sides)} for objects in images]

    @torch.no_grad()  # type: ignore[misc,untyped-decorator]
    def worst(self, most: int, among: int) -> tuple[list[tuple[float, Taken, dict[str, Any]]], int]:
        """The samples with the highest loss among the first ones, with their predictions; and how many were tried."""
        self._begin()
        heap: list[tuple[float, int, Taken]] = []
        tried = 0
        for tried, (loss, taken) in enumerate(self._losses(-(-among // self._job.ranks)), 1):
            heapq.heappush(heap, (loss if loss == loss else float("inf"), -tried, taken))
            if len(heap) > most:
                heapq.heappop(heap)
        found = []
        for (loss, taken), counts in self._job.in_step((loss, taken) for loss, _, taken in heap):
            output = self._task.run(self._task.model, taken.batch)
            predicted: dict[str, Any] = {}
            with suppress(ConfigError):  # A model need give no more than its loss.
                [predicted] = self.readout.predictions(output, taken.batch, 1)
            if counts:
                found.append((loss, taken, predicted))
        everyone = from_all_ranks((accelerate.utils.send_to_device(found, "cpu"), tried))
        found = sorted((each for part, _ in everyone for each in part), key=lambda each: -each[0])
        return found[:most], sum(tried for _, tried in everyone)

    def _losses(self, among: int) -> Iterator[tuple[float, Taken]]:
        task, batches = self._task, self._job.each_once(self.loader)
        whole = (taken for taken in batches if not any(name.endswith("_lod") for name in taken.batch))
        singles = (taken.rows([row]) for taken in whole for row in range(taken.size))
        for taken, counts in self._job.in_step(itertools.islice(singles, among * self._has_loss)):
            loss = task.loss_of(task.run(task.model, taken.batch), taken.batch)
            if counts and loss is not None and task.weight(taken.batch, 1):
                yield loss.item(), taken


def _usually_takes(module: str) -> str:
    if module.startswith("torchmetrics.text.") and not module.endswith(".perplexity"):
        return "text"
    return "objects" if module.startswith("torchmetrics.detection.") else "output"


def _flat(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return {key: item for part, inner in value.items() for key, item in _flat(f"{name}.{part}", inner).items()}
    if isinstance(value, (list, tuple)):
        return _flat(name, dict(enumerate(value)))
    return {name: value.tolist() if torch.is_tensor(value) else value}


def in_words(results: Mapping[str, Any]) -> str:
    numbers = [f"{name} {value:.4g}" for name, value in results.items() if isinstance(value, float)]
    return "  ".join([*numbers, f"({results['samples']} samples)"])


def _require_trained_classes(job: Job, trained: list[str], own: list[str]) -> None:
    for number, name in enumerate(own):
        if trained[number : number + 1] == [name]:
            continue
        if name in trained:
            problem = f"{name!r} is class {number}, and {trained.index(name)} in training. Give it training's `classes`"
        else:
            problem = f"the model knows no class {name!r}. Name it as in training, or take it out of this data"
        raise job.config.error(("EvalReader",), f"{problem}.")
