"""What a config's sections have to agree on: which samples are held out, and the classes' numbers."""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from ..readers import ConfigError, ReaderError, rules
from .build import source_of
from .config.keys import SECTIONS, Config
from .options import Schema
from .plan import Plan, plan_section


def reconcile(config: Config, name: str, mode: str, plan: Plan) -> None:
    """Plan the other native sections too, apply the rules that span them, and give `plan` the training's classes."""
    plans = {mode: plan}
    for other, section in SECTIONS.items():
        if other != mode and "train" in (other, mode) and config.get(section) is not None:
            with suppress(ConfigError, ImportError):  # That section's own mode reports it.
                plans[other] = plan_section(config, (section,), config[section], other)
    if (training := plans.pop("train", None)) is not None:
        with config.at((name,)):
            others = [outline for other, each in plans.items() for outline in each.outlines(SECTIONS[other], other)]
            rules.check_sections(training.outlines(SECTIONS["train"], "train"), others)
    if mode != "train":
        _share_classes(config, plan, mode)


def _share_classes(config: Config, plan: Plan, mode: str) -> None:
    """Classes that training lacks are numbered after its own."""
    trained = config.trained_classes
    for leaf in filter(_numbers_classes, plan.leaves()):
        if leaf.source.options.get("classes") is not None or not (own := _classes(config, leaf)):
            continue
        try:
            trained = _trained_classes(config) if trained is None else trained
        except (ReaderError, OSError, ImportError) as error:
            raise config.error(
                leaf.source.key,
                "its classes need the numbers that they have in training, and TrainReader cannot tell them here. "
                f"Set `classes` to training's list. If that is {own!r:.200}, you may instead remove TrainReader. "
                f"The cause: {error}",
            ) from None
        names = respelled(trained, own)
        # Test data often lies in one folder, such as "unknown", only so that other loaders accept it.
        if not (shared := set(own) & set(names)) and trained and (mode == "eval" or len(own) > 1):
            raise config.error(
                leaf.source.key,
                f"it has none of training's classes, so its {own[0]!r} would be scored as training's {trained[0]!r}. "
                "Name them as in training, or list them under `classes` in the order of their numbers. If its folders "
                "are no classes, set labels: false.",
            )
        if shared and own != names:
            leaf.source.options["classes"] = [*names, *(name for name in own if name not in shared)]


def respelled(trained: list[str], own: list[str]) -> list[str]:
    """Training's classes as the other set spells them, where only letter case or the marks between words differ."""
    unmatched = set(trained) ^ set(own)
    pairs: defaultdict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, names in enumerate((trained, own)):
        for name in filter(unmatched.__contains__, names):
            pairs[re.sub(r"[\s_-]+", " ", name.casefold().strip())][side].append(name)
    spellings = {ours[0]: theirs[0] for ours, theirs in pairs.values() if len(ours) == len(theirs) == 1}
    return [spellings.get(name, name) for name in trained]


def _trained_classes(config: Config) -> list[str]:
    if not isinstance(section := config.get(SECTIONS["train"]), Mapping):
        return []
    training = plan_section(config, (SECTIONS["train"],), {**section, "decorators": None}, "train")
    return max((_classes(config, each) for each in training.leaves() if _numbers_classes(each)), key=len, default=[])


def _numbers_classes(plan: Plan) -> bool:
    return not plan.source.traits.users_code and "classes" in Schema(plan.source.make).parameters


def _classes(config: Config, plan: Plan) -> list[str]:
    reader = source_of(config, plan, "", {})
    reader.close()
    return next((list(role.classes) for role in reader.traits.roles.values() if role.kind == "class"), [])
