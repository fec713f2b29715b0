"""Samples from a user's generator."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ..engine import Epoch, Traits, takes
from ..errors import require
from ..file_reader import FileReader


class Generator(FileReader):
    """A stream: each epoch calls `function(**options)` and reads the samples that it yields.

    The function runs in the calling process with `random` and `np.random` seeded for the epoch. It may take
    `epoch`, the epoch's number. Leave heavy work to a `map` step, which the workers do.
    """

    traits = Traits(users_code=True, paths=("options",))

    def __init__(self, function: Callable[..., Iterable[Any]], options: Mapping[str, Any] | None = None) -> None:
        require(
            callable(function),
            "function must be a generator function, and not its result: it is called anew for each epoch.",
        )
        self.function, self.options = function, dict(options or {})

    def records(self, epoch: Epoch) -> Iterator[Any]:  # type: ignore[override]
        extra = {"epoch": epoch.number} if takes(self.function, "epoch") else {}
        return iter(self.function(**self.options, **extra))
