"""What a step states about itself. Other steps, the rules and the tools read this, and never ask for its class."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from .roles import Roles
from .seeding import takes
from .spec import Spec

#: The methods in which a sample's values are made.
_HOOKS = ("read", "parse", "apply", "warp")


@dataclass(frozen=True)
class Traits:
    """The defaults fit a plain transform. A class lists what differs, and that adds to the traits of its bases."""

    #: For states and draws. By default the class's name, so a class that is renamed keeps its old one here.
    name: str = ""
    #: "fixed" is another order than the source's, and the same in every epoch.
    order: Literal["kept", "fixed", "by_epoch"] = "kept"
    #: What becomes of the source's rows. "cuts" counts them off, and "joins" puts those of several side by side.
    rows: Literal["one_each", "drops", "cuts", "repeats", "batches", "regroups", "joins"] = "one_each"
    #: What a row's values depend on. "plan" is the sample and what its ticket or epoch says, such as a batch's size.
    reads: Literal["sample", "plan", "other_samples"] = "sample"
    #: Where random numbers come from. "keys" are `draws` numbers for each row, and "globals" are seeded for each.
    chance: Literal["none", "keys", "rng", "globals"] = "none"
    draws: int = 0
    users_code: bool = False
    #: Whether its hook or function takes `epoch`.
    takes_epoch: bool = False
    #: Its part of the data, as (shard, number of shards), and whether all parts have the same length.
    share: tuple[int, int] | None = None
    even: bool = True
    #: It keeps one part of a split; deals with failures; keeps rows for later epochs; works ahead of its reader.
    holds_out: bool = False
    guards: bool = False
    stores: bool = False
    reads_ahead: bool = False
    #: Ticket i is best loaded by worker i % lanes.
    lanes: int = 0

    #: The fields that it reads, and whether it leaves all others as they are.
    needs: tuple[str, ...] = ()
    only_needs: bool = False
    #: Whether it reads files that the samples name, which a disk cache then compares too.
    opens_files: bool = False
    #: Fields whose arrays it makes anew, and whether it hands on those of its source without keeping them.
    fresh: tuple[str, ...] = ()
    lets_go: bool = False
    #: The image whose pixels it moves.
    moves: str | None = None
    #: The fields that it renames, the only ones that it keeps, and the roles and types of those that it makes.
    renames: Mapping[str, str] = field(default_factory=dict)
    keeps: tuple[str, ...] | None = None
    roles: Roles = field(default_factory=dict)
    declared: Spec = field(default_factory=dict)

    #: Whether the step has no effect on the stream, and the options that have none. A state leaves them out.
    neutral: bool = False
    unsaved: tuple[str, ...] = ()
    #: Options' defaults in earlier releases, which those releases' states left out.
    former_defaults: Mapping[str, Any] = field(default_factory=dict)
    #: Saved options that may name files, which a state lets move.
    paths: tuple[str, ...] = ()

    def collects(self, lossy_source: bool) -> bool:
        """Whether the step needs finished, good rows, so that `on_error` has to act before it."""
        return self.rows in ("batches", "regroups") or self.reads_ahead or (self.rows == "cuts" and lossy_source)


def is_built_in(code: Any) -> bool:
    """Whether a class or a function is feedline's own."""
    return str(getattr(code, "__module__", "")).startswith("feedline.")


def class_traits(cls: Any) -> Traits:
    """What the class and its bases state, and what follows from its methods."""
    plain, stated = vars(Traits()), dict[str, Any]()
    for base in reversed(cls.__mro__):
        if isinstance(own := vars(base).get("traits"), Traits):
            stated.update({name: value for name, value in vars(own).items() if value != plain[name]})
    traits = Traits(**{**stated, "name": getattr(vars(cls).get("traits"), "name", "") or cls.__name__})
    hooks = [hook for name in _HOOKS if callable(hook := getattr(cls, name, None))]
    chance = traits.chance
    if traits.draws:
        chance = "keys"
    elif any(takes(hook, "rng") for hook in hooks):
        chance = "rng"
    elif getattr(cls, "random", True) is False:
        chance = "none"
    elif chance != "keys" and not all(map(is_built_in, hooks)):
        chance = "globals"
    if any(takes(hook, "epoch") for hook in hooks):
        traits = replace(traits, takes_epoch=True, reads="plan")
    return replace(traits, chance=chance, users_code=traits.users_code or not is_built_in(cls))
