"""The files that hold the ranks' places in a checkpoint of the Hugging Face Trainer.

Format version 1 of `reader_state_RANK.json`:

    version
    ranks, accumulation   the number of ranks, and of the batches that make a step
    state                 the reader's, as `state.py` describes it
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

from ..engine import Epoch
from ..errors import StateError
from ..holder import ReaderHolder

_VERSION = 1
_REMEDY = "To go on from the start of an epoch, set ignore_data_skip=True."


class StepSizes(NamedTuple):
    ranks: int
    accumulation: int


def write_state(folder: Path, rank: int, sizes: StepSizes, state: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    saved = {"version": _VERSION, **sizes._asdict(), "state": state}
    _file(folder, rank).write_text(json.dumps(saved), encoding="utf-8")


def read_state(folder: Path, rank: int, sizes: StepSizes, reader: ReaderHolder) -> Any:
    """This rank's state, or rank 0's if it has none."""
    own = _file(folder, rank)
    file = own if own.exists() else _file(folder, 0)
    try:
        saved = json.loads(file.read_text(encoding="utf-8"))
        if saved["version"] != _VERSION:
            raise StateError(f"{file} has format version {saved['version']!r}. Upgrade feedline to read it.")
        old, state = StepSizes(saved["ranks"], saved["accumulation"]), saved["state"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StateError(f"{own}: the reader's state is missing or damaged ({error!r}). {_REMEDY}") from None
    if old != sizes and reader.reader.row_count(Epoch(reader.seed)) is not None:
        raise StateError(
            f"{folder} was saved with {old._asdict()}, and this run has {sizes._asdict()}, so the Trainer would count "
            f"the epoch's steps wrongly. Resume with the old numbers. {_REMEDY}"
        )
    return state


def _file(folder: Path, rank: int) -> Path:
    return folder / f"reader_state_{rank}.json"
