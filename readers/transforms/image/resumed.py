"""Runs a part of a chain on rows that are loaded already."""

from typing import Any

import numpy as np

from ...engine import Array, Chunk, Job, Step


class Resumed(Job):
    """A job in which one reader's rows are loaded already. They are passed down the chain in place of tickets.

    With `own_memory`, no step writes into the batch. With `plain`, no steps are fused.
    """

    def __init__(self, job: Job, loaded: Step | None, own_memory: bool = False, plain: bool = False) -> None:
        vars(self).update(vars(job))
        self.loaded, self.plain = loaded, plain
        self.own_memory: bool = own_memory or getattr(job, "own_memory", False)

    def load(self, reader: Step, tickets: Chunk) -> Chunk:
        return tickets if reader is self.loaded else super().load(reader, tickets)

    def empty(self, owner: object, shape: tuple[int, ...], dtype: Any) -> Array:
        return np.empty(shape, dtype) if self.own_memory else super().empty(owner, shape, dtype)
