"""How large a config may grow, so that a runaway one is refused quickly."""

from dataclasses import dataclass

from ...readers import ConfigError

#: All of a config's text together may expand to this many times `max_bytes`.
_TEXT_GROWTH = 16


@dataclass(frozen=True)
class Limits:
    """Far above any real config, and low enough to refuse a runaway one quickly."""

    max_bytes: int = 1 << 20
    max_depth: int = 64
    #: Counted after aliases and references are expanded.
    max_values: int = 200_000


class Budget:
    """Counts what a config expands to. A copy costs as much as its original, since whoever reads it pays for each."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.values = self.characters = 0

    def spend(self, value: object, count: int = 1) -> None:
        self.values += count
        self.characters += len(value) if isinstance(value, (str, bytes)) else 0
        if self.values > self.limits.max_values:
            raise _past(f"{self.limits.max_values} values", "max_values")
        if self.characters > _TEXT_GROWTH * self.limits.max_bytes:
            raise _past(f"{_TEXT_GROWTH * self.limits.max_bytes} characters of text", "max_bytes")


def _past(amount: str, limit: str) -> ConfigError:
    return ConfigError(f"more than {amount}, with aliases and references expanded. If that is meant, raise {limit}.")
