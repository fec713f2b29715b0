"""Reads every sample of a config's section once, for `feedline check`."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from ....readers import (
    Concat,
    DecodeImage,
    DecoratedReader,
    EncodeText,
    Multiprocess,
    OnError,
    ReaderBase,
    ReaderError,
    Take,
)
from ....readers.base import Reorder
from ....readers.engine import Chunk, Epoch, Job, Run, by_uid, probe
from ....readers.engine.origins import describe_origin
from ....readers.engine.run import Observer, Watch
from ....readers.engine.tally import BadSample, Report
from ....registry.build import build
from ....registry.config.keys import Config
from ....registry.main import hold, open_section, plan_of
from ....registry.plan import Plan, Step
from ....registry.sections import reconcile
from . import findings as measures
from .findings import Findings, Gauge
from .media import measure_recording

_TASK_ROWS = 128


class Survey(Observer):
    """The chain is built anew for each file reader: with the steps that change samples, gauges between them, and
    none of the steps that choose samples. So nothing that a run could come upon is left out, or counted twice.
    """

    def __init__(self, workers: int | Literal["auto"], most: int | None, progress: Callable[[int], object]) -> None:
        self.workers, self.most, self.progress = workers, most, progress
        self.findings = Findings()
        self.bad: list[BadSample] = []
        self.notes: Counter[str] = Counter()
        #: What is wrong beyond single samples.
        self.errors: list[str] = []
        self.readers: dict[int, ReaderBase] = {}
        self._known_bad: set[BadSample] = set()

    def read(self, config: Config, mode: str) -> None:
        try:
            self._config, name = open_section(config, mode)
            plan = plan_of(self._config, name, mode)
            reconcile(self._config, name, mode, plan)
        except ReaderError as error:
            return self._fail(error)
        for part, outer_steps in _passes(plan, []):
            try:
                self._read_through(name, part, outer_steps)
            except Exception as error:
                self._fail(error)
        if not self.errors:
            self._try_as_written(plan)

    def place(self, origin: int) -> str:
        return describe_origin(self.readers, origin)

    def reported(self, report: Report) -> None:
        self.bad.extend(sample for sample in report.bad if sample not in self._known_bad)
        for findings in report.findings:
            self.findings.add(findings)
            self.progress(findings.read)

    def _fail(self, error: Exception) -> None:
        kind = "" if isinstance(error, ReaderError) else f"{type(error).__name__}: "
        if (message := " ".join([f"{kind}{error}", *getattr(error, "__notes__", ())])) not in self.errors:
            self.errors.append(message)

    def _read_through(self, section: str, plan: Plan, outer_steps: list[Step]) -> None:
        chain = self._chain(plan, outer_steps, gauged=True)
        reader = Multiprocess(_Emptied(_guarded(chain)), self.workers)
        self.readers.update(by_uid(reader))
        self._known_bad = set(self.bad) if plan.parts else set()
        run = Run(Epoch(hold(self._config, section, reader).seed), watch=Watch(self))
        try:
            reader.reinit()
            for _ in run.results(reader, 0, 1 if chain.batched else _TASK_ROWS):
                pass
        finally:
            reader.close()
            self.notes = self.notes | run.tally.notes if plan.parts else self.notes + run.tally.notes

    def _source(self, plan: Plan) -> ReaderBase:
        if plan.source.traits.rows == "batches":  # A PaddleOCR reader class needs its own number of workers.
            return build(self._config, plan)
        if not plan.parts:
            return build(self._config, replace(plan, steps=[], on_error="raise"))
        readers = [self._chain(part, [], gauged=False) for part in plan.parts]
        with self._config.at(plan.source.key):
            return (
                Concat(readers)
                if _takes_turns(plan)
                else plan.source.make(**plan.source.options | {"readers": readers})
            )

    def _chain(self, plan: Plan, outer_steps: list[Step], gauged: bool) -> ReaderBase:
        reader: Any = self._source(plan)
        steps, batch = _changing_steps(plan, outer_steps)
        if self.most is not None:
            reader = Take(reader, self.most)
        # The parts of a zip have had passes of their own, which counted their samples.
        counted = not gauged or bool(plan.parts)
        if not counted:
            reader = Gauge(reader, measures.identify, counts=True)
            if not any(map(_decodes, steps)):
                reader = Gauge(reader, partial(measures.measure_image, "image"))
        for step in steps:
            if step.traits.collects(reader.lossy):
                reader, counted = _guarded(reader if counted else Gauge(reader, measures.count_good)), True
            with self._config.at(step.key):
                reader = step.after(reader)
            if gauged and _decodes(step):
                reader = Gauge(reader, partial(measures.measure_image, reader.field))
            elif gauged and _encodes(step):
                reader.source = Gauge(reader.source, partial(measures.measure_label, reader))
            elif gauged and hasattr(step.make, "recorded"):
                reader.source = Gauge(reader.source, partial(measure_recording, reader))
        if gauged and not plan.parts and not any(map(_encodes, steps)):
            reader = Gauge(reader, measures.measure_texts)
        if gauged and batch and (free := _free_fields(batch)) is not None:
            reader = Gauge(reader, partial(measures.measure_shapes, self._config.dotted(batch.key), free))
        return reader if counted else Gauge(reader, measures.count_good)

    def _try_as_written(self, plan: Plan) -> None:
        """The steps that were left out can be wrong too. A first batch is made only of data known to be good."""
        try:
            reader = build(self._config, plan)
            try:
                if not self.bad and not any(len(shapes) > 1 for shapes in self.findings.shapes.values()):
                    probe(reader)
            finally:
                reader.close()
        except Exception as error:
            self._fail(error)


class _Emptied(DecoratedReader):
    """Keeps the pixels in the workers."""

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        return job.load(self.source, tickets).with_columns({})


def _guarded(reader: ReaderBase) -> ReaderBase:
    return OnError(reader, "skip", max_bad_share=1) if reader.deferred else reader


def _is(step: Step, *kinds: type) -> bool:
    return isinstance(step.make, type) and issubclass(step.make, kinds)


def _decodes(step: Step) -> bool:
    return _is(step, DecodeImage)


def _encodes(step: Step) -> bool:
    return _is(step, EncodeText)


def _takes_turns(plan: Plan) -> bool:
    return bool(plan.parts) and plan.source.traits.rows != "joins"


def _passes(plan: Plan, outer_steps: list[Step]) -> Iterator[tuple[Plan, list[Step]]]:
    """What to read, each with the steps of the sections around it. Those after a zip need the zipped samples."""
    for part in plan.parts:
        yield from _passes(part, [*plan.steps, *outer_steps] if _takes_turns(plan) else [])
    if not _takes_turns(plan):
        yield plan, outer_steps


def _changing_steps(plan: Plan, outer_steps: list[Step]) -> tuple[list[Step], Step | None]:
    """The steps that single samples go through, and the one that makes batches of them."""
    if plan.source.traits.rows == "batches":
        return [], None
    steps: list[Step] = []
    in_file_order = True
    for number, step in enumerate([*plan.steps, *outer_steps]):
        if step.traits.rows == "batches":
            return steps, step
        if step.traits.holds_out:
            steps.append(step)
        elif step.traits.rows == "cuts":
            # In file order they mark out a split, and a generator may rely on them to end.
            if number < len(plan.steps) and (in_file_order or "function" in plan.source.options):
                steps.append(step)
        elif _is(step, Reorder) or step.traits.rows == "repeats":
            in_file_order = False
            if step.options.get("mask"):
                steps.append(replace(step, options={**step.options, "num_shards": 1, "shard_id": 0}))
        elif not (step.traits.guards or step.traits.neutral):
            steps.append(step)
    return steps, None


def _free_fields(batch: Step) -> list[str] | None:
    """The fields whose shapes may differ within a batch. None: all of them."""
    options = batch.all_options
    if options.get("pad", True) is True or options["batch_size"] == 1:
        return None
    named = (options.get(option) or [] for option in ("pad", "lod", "lists"))
    return [name for names in named for name in ([names] if isinstance(names, str) else names)]
