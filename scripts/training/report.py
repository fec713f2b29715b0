"""report.html: the preview's page of the worst-predicted samples, below the run's figures and curves."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ...readers import Memory, ReaderBase
from ...readers.engine import Sample
from ..unbatch import samples_of
from .checkpoint import replacing
from .job import Taken
from .journal import lines_of
from .schedule import Progress

#: Makes a page from its title, its description, samples and their reader.
Render = Callable[[str, str, Sequence[Sample], ReaderBase], str]
WORST_SHOWN = 12
_MOST_POINTS = 400
_STYLE = """<style>
h3 { font-size: 16px; margin: 20px 0 6px; }
.figures td { padding: 1px 24px 1px 0; }
.figures td:first-child { white-space: nowrap; vertical-align: top; }
.failure { border-left: 4px solid #e53935; padding-left: 10px; overflow-wrap: anywhere; }
.curve { width: 380px; max-width: 100%; margin: 0 12px 8px 0; }
.curve text { fill: currentColor; stroke: none; font-size: 11px; }
.curve path { stroke: #8884; }
.curve polyline { fill: none; stroke: #1e88e5; stroke-width: 1.5; }
.curve circle { fill: #1e88e5; stroke: none; }
</style>"""


class Worst(NamedTuple):
    #: Each with its loss and its prediction.
    samples: list[tuple[float, Taken, dict[str, Any]]]
    tried: int
    reader: ReaderBase


def write(folder: Path, progress: Progress, render: Render, failure: str, worst: Worst | None) -> None:
    curves: dict[str, list[tuple[int, float]]] = {}
    for line in lines_of(folder / "metrics.jsonl"):
        for name, value in line.items():
            if isinstance(value, float):
                curves.setdefault(name, []).append((line["step"], value))
    curves = {name: points for name, points in curves.items() if any(v != -1 for _, v in points)}  # COCO's "none".
    figures = {"Time in training steps": f"{progress.seconds:.1f} s"}
    figures["Of that, waiting for data"] = f"{progress.waited / (progress.seconds or 1):.1%}"
    figures["Bad samples in training"] = _counted(progress.bad_samples)
    figures["Bad samples in an evaluation"] = _counted(progress.bad_eval_samples)
    if progress.best:
        best = ", ".join(f"{name} {value:.4g}" for name, value in progress.best.items() if isinstance(value, float))
        figures["Best model"] = f"step {progress.best['step']}: {best}"
    rows = "".join(f"<tr><td>{name}</td><td>{escape(text)}</td></tr>" for name, text in figures.items())
    top = _STYLE + (f'<p class="failure">{escape(failure)}</p>' if failure else "")
    top += f'<table class="figures">{rows}</table><h3>Curves</h3>{"".join(_curve(*item) for item in curves.items())}'
    samples = [_sample(*each, worst.reader) for each in worst.samples] if worst else []
    if worst and samples:
        top += f"<h3>The worst-predicted samples</h3><p>By the best model's loss, among {worst.tried} evaluated.</p>"
    reader = worst.reader if worst else Memory([{"step": 0}])
    page = render(f"Training in {folder}", f"{progress.step:,} steps", samples, reader)
    with replacing(folder / "report.html") as file:
        file.write(page.replace("<main>", f"{top}<main>", 1).encode(errors="backslashreplace"))


def _counted(reasons: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} ({reason})" for reason, count in reasons.items()) or "none"


def _sample(loss: float, taken: Taken, predicted: dict[str, Any], reader: ReaderBase) -> Sample:
    batch = {name: value.numpy() if torch.is_tensor(value) else value for name, value in taken.batch.items()}
    shown = {"predicted": predicted["prediction"]} if predicted else {}
    if isinstance(found := shown.get("predicted"), list) and all(isinstance(each, dict) for each in found):
        classes = Counter(each["class"] for each in found)
        shown["predicted"] = ", ".join(f"{count} {name}" for name, count in classes.items()) or "no objects"
    mask = {"predicted mask": predicted["mask"]} if "mask" in predicted else {}
    return {**shown, "loss": loss, "origin": ", ".join(taken.origins()), **samples_of(batch, reader)[0], **mask}


def _curve(name: str, points: list[tuple[int, float]]) -> str:
    """A long curve shows the means of neighbouring points."""
    parts = np.array_split(np.array(points, float), min(len(points), _MOST_POINTS))
    steps, values = np.array([part.mean(0) for part in parts]).T
    low, high = values.min(), values.max()
    # A loss that falls by orders of magnitude would hug the axis.
    scale, back = (np.log, math.exp) if low > 0 and high > 50 * low and "loss" in name else (np.asarray, float)
    bottom, span = scale(low), scale(high) - scale(low)
    xs = 60 + 310 * steps / max(1, points[-1][0])
    ys = 170 - 140 * ((scale(values) - bottom) / span if span else np.full(len(values), 0.5))
    grid = "".join(
        f'<path d="M60 {170 - 140 * at}H370"/>'
        f'<text x="54" y="{174 - 140 * at}" text-anchor="end">{back(bottom + span * at):.3g}</text>'
        for at in ((0, 0.5, 1) if span else (0.5,))
    )
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
    dots = "".join(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2.5"/>' for x, y in zip(xs, ys, strict=True) if len(xs) < 50)
    title = f"{escape(name)}{' (log scale)' * (scale is np.log)}, last {points[-1][1]:.4g}"
    return (
        f'<svg class="curve" viewBox="0 0 380 195" role="img"><text x="60" y="16" font-weight="bold">{title}</text>'
        f'{grid}<polyline points="{line}"/>{dots}<text x="60" y="188">0</text>'
        f'<text x="370" y="188" text-anchor="end">step {points[-1][0]:,}</text></svg>'
    )
