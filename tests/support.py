"""Helpers for all tests."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from feedline.registry import reader_main
from feedline.registry.conformance import digest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the folder ../shared")


def needs(*modules):
    """Skip a test that lacks an optional library, except in CI, which must have them all."""
    missing = [module for module in modules if importlib.util.find_spec(module) is None]
    skip = bool(missing) and not os.environ.get("FEEDLINE_REQUIRE_EXTRAS")
    return pytest.mark.skipif(skip, reason=f"needs {', '.join(missing)}")


def config_of(source, *steps, seed=0, **keys):
    """A config whose TrainReader reads `source` (a name, class or generator function) through the steps."""
    return {"Global": {"seed": seed}, "TrainReader": {"reader_function": source, "decorators": list(steps), **keys}}


def numbers(count, *steps, **keys):
    """A config of the samples {"x": 0} to {"x": count - 1}."""
    return config_of("memory", *steps, data={"x": np.arange(count)}, **keys)


def streamed_numbers(count, *steps, **keys):
    def generate():
        return ({"x": x} for x in range(count))

    return config_of("generator", *steps, function=generate, **keys)


def read(config, mode="train"):
    """One epoch, as a list."""
    with reader_main(config, mode) as reader:
        return list(reader)


def values(batches, field="x"):
    return [np.asarray(batch[field]).tolist() for batch in batches]


def digests(batches):
    return [digest(batch) for batch in batches]


def picture(height=20, width=40, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def encoded(rgb, suffix=".png"):
    return cv2.imencode(suffix, rgb[..., ::-1])[1].tobytes()


def comparable_pixels(drawn):
    """Where masks of polygons must agree: everywhere, but OpenCV before 4.11 rounds their edges differently."""
    if not cv2.__version__.startswith(("4.8.", "4.9.", "4.10.")):
        return np.ones(drawn.shape, bool)
    masks = drawn.reshape(-1, *drawn.shape[-2:])
    edges = [cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) for mask in masks]
    return np.reshape(edges, drawn.shape) == 0


def write_label_list(folder, labels, name="labels.txt"):
    """Write N.png for the Nth label, and the list."""
    for number in range(len(labels)):
        (folder / f"{number}.png").write_bytes(encoded(picture(seed=number)))
    path = folder / name
    path.write_text("".join(f"{number}.png\t{label}\n" for number, label in enumerate(labels)), encoding="utf-8")
    return path


def run_python(*arguments, timeout=100, **options):
    command = [sys.executable, *map(str, arguments)]
    options.setdefault("env", {**os.environ, "PYTHONIOENCODING": "utf-8"})  # Windows' default is a code page.
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=timeout, **options)


def run_feedline(*arguments, **options):
    return run_python("-m", "feedline.scripts.cli", *arguments, **options)
