"""A step as the engine and the rules see it, and what follows from a chain of them."""

import inspect
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

from .chunk import Chunk
from .origins import UID_BITS
from .places import Marks
from .randomness import Epoch, derive
from .roles import Role, Roles
from .schemes import STEPS_DRAW_APART
from .spec import Spec, parse_spec
from .traits import Traits, is_built_in

T = TypeVar("T")
StepT = TypeVar("StepT", bound="Step")
# A random start keeps readers that were built in different processes apart.
_uids = itertools.count(random.SystemRandom().getrandbits(UID_BITS))


@dataclass
class Facts:
    """feedline's notes on one step. They lie in one place, since users' subclasses share the step's namespace."""

    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    uid: int = field(default_factory=lambda: next(_uids) % (1 << UID_BITS))
    #: What the config called it.
    label: str = ""
    #: How the workers that load it are started. "": it has none. None: that is not known yet.
    workers: str | None = None
    #: How many rows `Job.gather` loads at once. It adapts this to their size.
    piece_rows: int = 4
    #: For an endless repeat: the number of tickets in one pass.
    pass_rows: int = 0
    passes: int = 0
    #: For a file reader: how many of its reads run at once.
    threads: int = 1
    marks: Marks | None = None
    #: Answers that are worked out once.
    known: dict[str, Any] = field(default_factory=dict)


class Step(Protocol):
    """`ReaderBase` describes each member."""

    traits: Traits
    facts: Facts

    @property
    def upstream(self) -> Sequence[Any]: ...
    @property
    def step_name(self) -> str: ...
    @property
    def indexed(self) -> bool: ...
    @property
    def lossy(self) -> bool: ...
    @property
    def deferred(self) -> bool: ...
    @property
    def batched(self) -> bool: ...
    @property
    def endless(self) -> bool: ...
    @property
    def salt(self) -> int: ...
    @property
    def spec(self) -> Spec: ...
    def ticket_count(self, epoch: Epoch) -> int: ...
    def row_count(self, epoch: Epoch) -> int | None: ...
    def tickets(self, run: Any, start: int, rows: int) -> Iterator[Chunk]: ...
    def load_rows(self, tickets: Chunk, job: Any) -> Chunk: ...
    def reinit(self) -> None: ...


def walk(reader: Step) -> Iterator[Any]:
    """The whole chain, from the file readers to this step."""
    found, waiting = [], [reader]
    while waiting:
        found.append(step := waiting.pop())
        waiting += step.upstream
    return reversed(found)


def by_uid(reader: Step) -> dict[int, Any]:
    return {step.facts.uid: step for step in walk(reader)}


def named(step: StepT, label: str) -> StepT:
    step.facts.label = label
    return step


def given_options(step: Step, defaults: bool = False) -> dict[str, Any]:
    """The arguments that a step was built with, by name, without the readers that it wraps."""
    args, kwargs = step.facts.arguments
    bound = inspect.signature(type(step).__init__).bind_partial(step, *args, **kwargs)
    if defaults:
        bound.apply_defaults()
    return {name: value for name, value in list(bound.arguments.items())[1:] if name not in ("source", "readers")}


def shares_of(reader: Step) -> list[tuple[int, int]]:
    """(shard, number of shards) for each step that takes a rank's part."""
    return [step.traits.share for step in walk(reader) if step.traits.share]


def runs_users_code(reader: Step) -> bool:
    return any(step.traits.users_code for step in walk(reader))


def draw_salt(step: Step, epoch: Epoch) -> int:
    """The salt of a step's random numbers. Users' classes may have one name, or keep a `salt` of their own."""
    if not step.traits.users_code or epoch.scheme < STEPS_DRAW_APART:
        return step.salt
    if "salt" not in step.facts.known:
        salts = [int(s.salt) if isinstance(s.salt, (int, float)) else 0 for s in walk(step)]
        twins = salts.count(salts[-1])
        step.facts.known["salt"] = salts[-1] if twins == 1 else derive(salts[-1], twins)
    return int(step.facts.known["salt"])


def carried(step: Step, by_field: Mapping[str, T]) -> dict[str, T]:
    """What is known of the source's fields, under the names that they have after this step."""
    renames, keeps = step.traits.renames, step.traits.keeps
    return {
        renames.get(name, name): value
        for name, value in by_field.items()
        if (name in renames or name not in renames.values()) and (keeps is None or name in keeps)
    }


def roles_of(reader: Step) -> dict[str, Role]:
    """The roles in a reader's spec, without reading a sample. Users' code may have left some of the fields out."""
    roles: dict[str, Role] = {}
    for source in reader.upstream:
        for name, role in {**roles_of(source), **_in_own_spec(source)}.items():
            sizes = roles[name].stated_sizes if name in roles else ()
            roles[name] = replace(role, stated_sizes=role.stated_sizes + sizes)
    renames = reader.traits.renames
    moved = {name: replace(role, of=renames.get(role.of, role.of)) for name, role in carried(reader, roles).items()}
    return {**moved, **reader.traits.roles}


def _in_own_spec(step: Step) -> Roles:
    """A user's step may state its spec by overriding the property."""
    own = inspect.getattr_static(step, "spec") if step.traits.users_code else None
    inherited = own is None or is_built_in(getattr(own, "fget", None) or getattr(own, "func", None))
    return {} if inherited else parse_spec(step.spec)[1]
