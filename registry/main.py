"""The entry point: a config and a mode in, a reader out."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ..readers import ConfigError, ReaderBase, ReaderHolder, Shard
from ..readers.engine.overrides import hidden_methods_named
from ..readers.engine.randomness import Epoch
from ..readers.errors import log, require_choice, suggest
from ..readers.files.record_files import RecordFiles
from ..readers.host.ranks import rank_and_world_size
from ..readers.storage.locations import PathName
from .build import build
from .config.keys import SECTIONS, Config
from .config.loading import as_config
from .names import import_plugins
from .paddleocr.v1.lanes import Lanes
from .paddleocr.v1.translate import PaddleOCRHolder, Translated, translated
from .paddleocr.v2 import translate as paddleocr
from .plan import Plan, plan_section


def reader_main(config: Mapping[str, Any] | PathName, mode: str) -> ReaderHolder:
    """Build the reader of a config's TrainReader, EvalReader or TestReader section, or of PaddleOCR's Train, Eval
    or Test. `config` is left unchanged.
    """
    loaded, name = open_section(config, mode)
    reader = build(loaded, plan_of(loaded, name, mode))
    with hidden_methods_named(reader):
        _warn_about_double_split(reader)
        if mode == "train":
            _warn_about_ranks(reader)
    return hold(
        loaded, name, reader, partial(PaddleOCRHolder, loaded) if isinstance(loaded, Translated) else ReaderHolder
    )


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


def _warn_about_double_split(reader: ReaderBase) -> None:
    for shard in reader.walk():
        if isinstance(shard, Shard) and shard.num_shards > 1:
            for source in shard.walk():
                if isinstance(source, RecordFiles) and source.num_shards == shard.num_shards:
                    log.warning(
                        "%s's shard_by and the `shard` step both split the data %d ways, so some of it is never read. "
                        "Remove one of them.",
                        source.step_name,
                        shard.num_shards,
                    )


def _warn_about_ranks(reader: ReaderBase) -> None:
    shards = [step for step in reader.walk() if isinstance(step, Shard)]
    splits_itself = any(isinstance(step, Lanes) or getattr(step, "shard_by", None) for step in reader.walk())
    if not shards and not splits_itself and (ranks := rank_and_world_size()[1]) > 1:
        log.warning("All %d ranks will train on the same samples. Add a `shard` step after `shuffle`.", ranks)
    by_files = any(isinstance(s, RecordFiles) and s.shard_by == "files" and s.num_shards > 1 for s in reader.walk())
    if by_files and not any(step.endless for step in reader.walk()):
        log.warning(
            "With shard_by: files the ranks may get unequal numbers of batches, and training would hang. "
            "Use shard_by: rows, or fix the number of steps: `repeat` before `batch`, and `take` after it."
        )
    if not _splits(reader) or reader.row_count(Epoch()) is not None:
        return
    if any(step.lossy for step in reader.walk()):
        log.warning(
            "Samples are dropped, so the ranks may get unequal numbers of batches, and training would hang. "
            "Use on_error: replace, or fix the number of steps: `repeat` before `batch`, and `take` after it."
        )
    elif step := next((step for step in reader.walk() if step.regroups_rows and _splits(step)), None):
        log.warning(
            "The length of %s is unknown, so the ranks may get unequal numbers of batches, and training would hang. "
            "Put `shard` after it, or fix the number of steps: `repeat` before `batch`, and `take` after it.",
            step.step_name,
        )


def _splits(reader: ReaderBase) -> bool:
    return any(isinstance(step, Shard) and step.num_shards > 1 for step in reader.walk())
