"""What a config's sections have to agree on: which samples are held out, and the classes' numbers."""

from contextlib import suppress

from ..readers import ConfigError, ReaderError, rules
from ..readers.errors import log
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
    if (training := plans.pop("train", None)) is None:
        return
    with config.at((name,)):
        others = [outline for other, each in plans.items() for outline in each.outlines(SECTIONS[other], other)]
        rules.check_sections(training.outlines(SECTIONS["train"], "train"), others)
    if mode != "train":
        _share_classes(config, training, plan)


def _share_classes(config: Config, training: Plan, plan: Plan) -> None:
    """Classes that training lacks are numbered after its own. A set with none in common keeps its numbers."""
    trained = None
    for leaf in filter(_numbers_classes, plan.leaves()):
        if leaf.source.options.get("classes") is not None or not (own := _classes(config, leaf)):
            continue
        if trained is None:
            try:
                lists = [_classes(config, each) for each in training.leaves() if _numbers_classes(each)]
            except (ReaderError, OSError) as error:
                log.warning(
                    "The training data cannot tell the classes' numbers here (%s). To be sure, set `classes`.", error
                )
                return
            trained = max(lists, key=len, default=[])
        if set(own) & set(trained) and own != trained:
            leaf.source.options["classes"] = [*trained, *(name for name in own if name not in set(trained))]


def _numbers_classes(plan: Plan) -> bool:
    return not plan.source.traits.users_code and "classes" in Schema(plan.source.make).parameters


def _classes(config: Config, plan: Plan) -> list[str]:
    reader = source_of(config, plan, "", {})
    reader.close()
    return next((list(role.classes) for role in reader.traits.roles.values() if role.kind == "class"), [])
