"""The entry point: a config and a mode in, a reader out."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ..readers import ConfigError, ReaderBase, ReaderHolder, rules
from ..readers.errors import require_choice, suggest
from ..readers.storage.locations import PathName
from .build import Built, build
from .config.keys import SECTIONS, Config
from .config.loading import as_config
from .names import import_plugins
from .paddleocr.v1.translate import PaddleOCRHolder, Translated, translated
from .paddleocr.v2 import translate as paddleocr
from .plan import Plan, plan_section
from .scheduled_holder import ScheduledHolder
from .sections import reconcile


def reader_main(config: Mapping[str, Any] | PathName, mode: str) -> ReaderHolder:
    """Build the reader of one section of a config.

    Args:
        config: A YAML file, a dict or a Hydra config. It is left unchanged.
        mode: `train`, `eval` or `test`, for TrainReader, EvalReader or TestReader, or PaddleOCR's Train, Eval or Test.
    """
    loaded, name = open_section(config, mode)
    plan = plan_of(loaded, name, mode)
    plans = {0: plan} | {
        at: plan_section(loaded, (name,), loaded[name], mode, epoch=at) for at in sorted(plan.changes - {0})
    }
    for each in plans.values():
        reconcile(loaded, name, mode, each)
    built: Built = {}
    reader = build(loaded, plan, built=built)
    if isinstance(loaded, Translated) or name in paddleocr.SECTIONS.values():  # These run as they do in PaddleOCR.
        if mode == "train":
            rules.check_ranks(reader, refuse=False)
        return hold(
            loaded, name, reader, partial(PaddleOCRHolder, loaded) if isinstance(loaded, Translated) else ReaderHolder
        )
    holder = hold(
        loaded, name, reader, partial(ScheduledHolder, loaded, plans, built) if len(plans) > 1 else ReaderHolder
    )
    holder.training = mode == "train"
    return holder


def section_name(config: Config, mode: str) -> str:
    """The section that a mode reads: the native one, unless there is none and the layout is that of PaddleOCR 2.x."""
    if config.get(SECTIONS[mode]) is None and any(paddleocr.has_section(config, other) for other in SECTIONS):
        return paddleocr.SECTIONS[mode]
    return SECTIONS[mode]


def plan_of(config: Config, name: str, mode: str) -> Plan:
    if name in paddleocr.SECTIONS.values():
        return paddleocr.translate(config, name).plan
    return plan_section(config, (name,), config[name], mode)


def open_section(config: Mapping[str, Any] | PathName, mode: str) -> tuple[Config, str]:
    """The loaded config, with its plug-ins imported and the mode's section made native, and that section's name."""
    require_choice("mode", mode, SECTIONS)
    loaded = as_config(config)
    name = section_name(loaded, mode)
    if loaded.get(name) is None:
        nearest = suggest(name, loaded.keys() - {*SECTIONS.values(), *paddleocr.SECTIONS.values()})
        raise ConfigError(
            f"{loaded.place(())}mode {mode} needs a section {name}, and there is none. "
            + (nearest.replace("Did you mean", "Is it misspelt as") if nearest.startswith("Did") else "Add it.")
        )
    settings = loaded.get("Global") or {}
    if not isinstance(settings, Mapping):
        raise loaded.error(("Global",), f"expected keys such as seed, not {settings!r:.60}.")
    plugins = settings.get("plugins") or []
    with loaded.at(("Global", "plugins")):
        import_plugins(plugins if isinstance(plugins, (list, tuple)) else [plugins])
    return translated(loaded, name, mode), name


def hold(
    config: Config, name: str, reader: ReaderBase, holder: Callable[..., ReaderHolder] = ReaderHolder
) -> ReaderHolder:
    for section in ("Global", name):
        if (seed := (config.get(section) or {}).get("seed")) is not None:
            with config.at((section, "seed")):
                return holder(reader, seed)
    return holder(reader)
