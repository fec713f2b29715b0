"""The rule for fast paths."""

from functools import lru_cache


def stands_in_for(step: object, fast: str, plain: str) -> bool:
    """Whether a step's method `fast` may run in place of `plain`.

    It must be defined in the same class as `plain`, or in a subclass of that. Otherwise it knows nothing of the
    override, and would pass over it.
    """
    own = getattr(step, "__dict__", {})
    return fast in own or (plain not in own and _defined_together(type(step), fast, plain))  # type: ignore[arg-type]


@lru_cache(maxsize=1024)
def _defined_together(cls: type, fast: str, plain: str) -> bool:
    fast_owner, plain_owner = (next((c for c in cls.__mro__ if name in vars(c)), object) for name in (fast, plain))
    return issubclass(fast_owner, plain_owner)
