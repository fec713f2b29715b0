"""checkpoint.pt and best.pt. They hold tensors and plain values only, and are read without running code.

Format version 2. 0.2.0 wrote only step, model, optimizer and readers.

    version, step
    model                  its state dict
    fields                 `fields.About` for each of TrainReader's fields
    optimizer, scaler      their state dicts. These and the rest are not in best.pt
    readers, eval_reader   each rank's place in TrainReader, and a state that tells EvalReader's data
    progress               `schedule.Progress`
    settings               what `settings.remembered` gives
"""

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import torch

from ...readers import ConfigError, StateError

VERSION = 2


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the old one's place only when it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.part", "wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


def write(path: Path, state: dict[str, Any]) -> None:
    with replacing(path) as file:
        torch.save({"version": VERSION, **state}, file)


def read(path: Path) -> dict[str, Any]:
    state = _load(path)
    if "step" not in state or "model" not in state:
        raise StateError(f"{path} is no checkpoint of feedline's.")
    if state.get("version", 1) > VERSION:
        raise StateError(f"{path} has format version {state['version']}. Upgrade feedline to read it.")
    return state


def _load(path: Path) -> dict[str, Any]:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError, ValueError):
        state = None
    if not isinstance(state, dict):
        raise StateError(f"{path} is damaged, or holds more than tensors and plain values.")
    return state


def put_weights(model: Any, weights: dict[str, Any], path: Path) -> None:
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise StateError(f"{path} holds another model than the config's: {' '.join(str(error).split()):.400}") from None


def load_weights(model: Any, name: str) -> None:
    """From a checkpoint, or from a bare state dict."""
    path = Path(name).expanduser()
    if not path.is_file():
        raise ConfigError(f"no such file: {name}. Relative paths start at {os.getcwd()}.")
    state = _load(path)
    put_weights(model, state["model"] if isinstance(state.get("model"), dict) else state, path)
