"""The three things that the launch does."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch

from ...readers import StateError
from ...readers.errors import without_secrets
from ...readers.host.opencv import cv2
from ...readers.pytorch.in_step import from_all_ranks
from . import checkpoint
from .evaluation import Evaluation, in_words
from .fields import About, fields_of, named_in, names_in, require_named
from .job import Job, is_sharded
from .journal import as_json
from .loop import Training
from .readout import Readout
from .report import Render
from .sections import Sections
from .task import Task

T = TypeVar("T")


def launched(sections: Sections, work: Callable[[Job], T], training: bool = False) -> T:
    with Job(sections, sections.trainer.loggers if training else ()) as job:
        result = work(job)
    job.finish()
    return result


def train(job: Job, render: Render) -> None:
    Training(job).run(render)


def evaluate(job: Job, name: str) -> dict[str, Any]:
    path, task = _trained(job, name)
    results: dict[str, Any] = Evaluation(job, task, job.open("eval")).run()
    job.say(f"{path}  {in_words(results)}")
    if job.rank == 0:
        with checkpoint.replacing(job.output / "eval.json") as file:
            file.write(as_json({"checkpoint": str(path), **results}).encode() + b"\n")
    return results


@torch.no_grad()  # type: ignore[misc,untyped-decorator]
def predict(job: Job, name: str, out: Path | None = None) -> list[dict[str, Any]]:
    (_, task), loader = _trained(job, name), job.open("test")
    fields, out = fields_of(loader.reader), out or job.output / "predictions.jsonl"
    labels = {*names_in(task.targets), "labels", f"{task.label}_length"}
    needed = [field for key, field in named_in(task.inputs) if len(key) == 1 and not labels & {field, key[0]}]
    needed = needed or names_in(task.inputs)[:1]
    require_named(job.config, ("Model", "inputs"), needed, fields, "TestReader")
    readout, rows = Readout(task, fields), list[dict[str, Any]]()
    turns: list[int] = []  # The ranks take turns: by sample under `shard`, and else by batch.
    task.model.eval()
    job.seed(loader.reader.seed, "prediction")
    with job.bar("predict", None) as bar:
        for number, (taken, counts) in enumerate(job.in_step(job.each_once(loader))):
            output = task.run(task.model, taken.batch)
            origins = taken.origins()
            for row, made in enumerate(readout.predictions(output, taken.batch, taken.size) if counts else ()):
                path = {"path": without_secrets(str(taken.batch["path"][row]))} if "path" in taken.batch else {}
                turns.append(len(rows) if is_sharded(loader) else number)
                if "mask" in made:
                    made["mask"] = _write_mask(out.parent / "masks" / f"{job.rank}-{len(rows):06}.png", made["mask"])
                rows.append({"origin": origins[row] if len(origins) == taken.size else origins, **path, **made})
            bar.update()
    parts = from_all_ranks((turns, rows))
    numbered = [pair for part in parts for pair in zip(*part, strict=True)]
    rows = [row for _, row in sorted(numbered, key=lambda pair: pair[0])]
    if job.rank == 0:
        with checkpoint.replacing(out) as file:
            file.writelines(as_json(row).encode() + b"\n" for row in rows)
    job.say(f"wrote {len(rows)} predictions to {out}")
    return rows


def _write_mask(path: Path, ids: Any) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", ids.astype("uint8" if ids.max() < 256 else "uint16"))[1].tobytes())
    return str(path)


def _trained(job: Job, name: str) -> tuple[Path, Task]:
    path = {"best": job.output / "best.pt", "last": job.output / "checkpoint.pt"}.get(name) or Path(name).expanduser()
    if not path.is_file():
        raise StateError(f"there is no {path}. Run `feedline train` first, or give --checkpoint: last, or a file.")
    saved = checkpoint.read(path)
    fields = {field: About(**about) for field, about in saved.get("fields", {}).items()}
    job.sections.model.weights = None
    task = Task(job.sections, fields or fields_of(job.open("train").reader))
    job.config.trained_classes = task.about.classes if task.about and task.about.classes else None
    checkpoint.put_weights(task.model, saved["model"], path)
    task.model = job.accelerator.prepare_model(task.to(job.accelerator.device).model, evaluation_mode=True)
    return path, task
