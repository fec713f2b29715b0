"""What a loader has to know of the loop that it feeds."""

from collections.abc import Iterator
from typing import Any

from ..holder import ReaderHolder
from .in_step import Copies, checked_across_ranks


class Loop:
    """A program's own loop, which uses each batch when it gets it."""

    #: Whether `unused` may be above 0.
    reads_ahead = False

    def begin(self, reader: ReaderHolder) -> None:
        """Called before the reader starts a pass."""

    def batches(self, reader: ReaderHolder, begun: Iterator[Any]) -> Iterator[Any]:
        """Called when the first batch is wanted: the pass that has `begun`, or one from a better place."""
        return begun

    def unused(self, handed_over: int) -> int:
        """How many of the batches that this pass has handed over are not yet trained on."""
        return 0

    def saved(self, state: dict[str, Any], caller: str) -> dict[str, Any]:
        """The state to give to the module `caller`."""
        return state


class TrainingLoop(Loop):
    """A loop in which all ranks step together."""

    def __init__(self, copies: Copies) -> None:
        self._copies = copies

    def begin(self, reader: ReaderHolder) -> None:
        reader.ranks_checked = True

    def batches(self, reader: ReaderHolder, begun: Iterator[Any]) -> Iterator[Any]:
        return checked_across_ranks(reader, begun, self._copies)
