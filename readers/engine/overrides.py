"""What a user's subclass has overridden, or has hidden by accident."""

import inspect
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from ..errors import ConfigError


def stands_in_for(step: object, fast: str, plain: str) -> bool:
    """Whether a step's method `fast` may run in place of `plain`.

    It must be defined in the same class as `plain`, or in a subclass of that. Otherwise it knows nothing of the
    override, and would pass over it.
    """
    own = vars(step)
    return fast in own or (plain not in own and _defined_together(type(step), fast, plain))  # type: ignore[arg-type]


@lru_cache(maxsize=1024)
def _defined_together(cls: type, fast: str, plain: str) -> bool:
    fast_owner, plain_owner = (next((c for c in cls.__mro__ if name in vars(c)), object) for name in (fast, plain))
    return issubclass(fast_owner, plain_owner)


def may_run_users_code(step: Any) -> bool:
    """False for a built-in step that was given no function."""
    args, kwargs = step._step_arguments
    return not type(step).__module__.startswith("feedline.") or any(map(callable, (*args, *kwargs.values())))


class hidden_methods_named:
    """Explains a failed call of a value that a step of this chain keeps under a method's name.

    Such a step is not refused when it is built, since it works for as long as the method is not needed. This is no
    `contextmanager`, which on Python 3.10 would keep a dropped reader, and its workers, alive in a reference cycle.
    """

    def __init__(self, reader: Any) -> None:
        self._reader = reader

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for step, name, value in _hidden_methods(self._reader) if isinstance(error, TypeError) else ():
            if f"{type(value).__name__}' object is not callable" in str(error):
                raise ConfigError(
                    f"{type(step).__name__}'s attribute '{name}' hides the method {name}(), which feedline calls. "
                    "Give the attribute another name."
                ) from error


def _hidden_methods(step: Any) -> Iterator[tuple[Any, str, Any]]:
    methods = {name for cls in type(step).__mro__ for name, member in vars(cls).items() if inspect.isfunction(member)}
    for name in sorted(methods):
        if not callable(value := inspect.getattr_static(step, name)):
            yield step, name, value
    for source in getattr(step, "upstream", ()):
        yield from _hidden_methods(source)
