"""Samples from a user's generator."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ..engine import Epoch, Traits, takes
from ..errors import require
from ..file_reader import FileReader


class Generator(FileReader):
    """Reads the samples that your generator function yields, as a stream. Each epoch calls it anew.

    It runs in the training process, with `random` and `np.random` seeded for the epoch. Leave heavy work to a `map`
    step, which the workers run.

    Args:
        function: The generator function, which may take `epoch`. In a config, `"module,name"`.
        options: Keyword arguments for it.

    Example:
        reader_function: generator
        function: "mine,sentences"
        options: {path: corpus.txt}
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
