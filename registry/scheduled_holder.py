"""Holds another chain from each epoch on at which a schedule changes an option."""

from collections.abc import Mapping
from typing import Any

from ..readers import ReaderBase, ReaderHolder
from ..readers.engine import Epoch
from ..readers.state import describe_chain
from .build import Built, build
from .config.keys import Config
from .plan import Plan


class ScheduledHolder(ReaderHolder):
    """The chains share the steps before the first that changes. A state describes the chain of its own epoch."""

    def __init__(
        self, config: Config, plans: Mapping[int, Plan], built: Built, reader: ReaderBase, seed: int = 0
    ) -> None:
        self._config, self._plans, self._built, self._stage = config, dict(plans), built, 0
        self._other: tuple[int, ReaderBase] | None = None
        for plan in list(plans.values())[1:]:  # So that a mistake shows now, and not in that epoch.
            build(config, plan, built=dict(built))
        super().__init__(reader, seed)

    def _stage_of(self, epoch: int) -> int:
        return max((first for first in self._plans if first <= epoch), default=self._stage)

    def _reader_for(self, epoch: int) -> ReaderBase:
        if (stage := self._stage_of(epoch)) == self._stage:
            return self.reader
        if self._other is None or self._other[0] != stage:
            self._other = stage, build(self._config, self._plans[stage], built=dict(self._built))
        return self._other[1]

    def _turn_to(self, epoch: int) -> None:
        if (reader := self._reader_for(epoch)) is not self.reader:
            self._stop_reading()
            self.reader.close()
            self.reader, self._stage, self._chain = reader, self._stage_of(epoch), None

    def _go_to(self, epoch: Epoch, cursor: int) -> None:
        self._turn_to(epoch.number)
        super()._go_to(epoch, cursor)

    def reset(self, reader: ReaderBase) -> None:
        self._plans = {}
        super().reset(reader)

    def _chain_in(self, epoch: int) -> tuple[ReaderBase, list[dict[str, Any]]]:
        reader = self._reader_for(epoch)
        return super()._chain_in(epoch) if reader is self.reader else (reader, describe_chain(reader))

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        if isinstance(saved, Mapping) and type(saved.get("epoch")) is int:
            self._turn_to(saved["epoch"])
        try:
            super().load_state_dict(saved)
        finally:
            self._turn_to(self._epoch.number)
