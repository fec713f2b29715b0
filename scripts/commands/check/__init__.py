"""Read all of a config's data, and report bad samples, unknown characters, duplicates and sizes."""

import argparse
import contextlib
import json
import sys
from collections.abc import Iterator
from typing import Any, Literal

from ....readers.errors import require, require_count
from ....registry.config.keys import SECTIONS
from ....registry.config.loading import as_config
from ....registry.main import section_name
from ...common import add_config_arguments, config_from

#: How many items of a list the text shows. Bad samples are all shown, and --json has everything.
_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, mode=False)
    parser.add_argument(
        "-m", "--mode", nargs="+", action="extend", choices=list(SECTIONS), help="default: all that the config has"
    )
    parser.add_argument("-n", "--samples", type=int, help="read only this many samples of each file reader")
    parser.add_argument("-w", "--workers", type=int, help="default: one for each core")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(options: argparse.Namespace) -> int:
    from tqdm import tqdm

    from .survey import Survey
    from .verdict import collected_warnings, verdict

    require_count("--samples", 1 if options.samples is None else options.samples)
    require_count("--workers", options.workers or 0, 0)
    workers: int | Literal["auto"] = "auto" if options.workers is None else options.workers
    bar = type("Bar", (tqdm,), {"monitor_interval": 0})  # Its thread would be running when workers are forked.
    surveys = {}
    # What plug-ins print must not end up in the JSON.
    with collected_warnings() as warnings, contextlib.redirect_stdout(sys.stderr):
        config = as_config(config_from(options))
        modes = options.mode or [mode for mode in SECTIONS if config.get(section_name(config, mode)) is not None]
        require(modes, f"{options.config} has nothing to check. Add one of {', '.join(SECTIONS.values())}.")
        for mode in dict.fromkeys(modes):
            with bar(desc=mode, unit="sample", leave=False, disable=None) as progress:
                surveys[mode] = Survey(workers, options.samples, progress.update)
                surveys[mode].read(config, mode)
    report = verdict(surveys, warnings)
    print(json.dumps(report, indent=1) if options.json else "\n".join(map(_printable, _lines(report))))
    return 0 if report["ok"] else 1


def _printable(line: str) -> str:
    """A file's name or a user's error may hold codes that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line.replace("\n", " "))


def _lines(report: dict[str, Any]) -> Iterator[str]:
    for mode, section in report["modes"].items():
        yield f"{mode}: {section['samples']:,} samples, {section['good']:,} good, {len(section['bad_samples']):,} bad"
        yield from (f"  {line}" for line in _section_lines(section))
    yield from (f"warning: {warning}" for warning in report["warnings"])
    bad, errors = (sum(len(section[key]) for section in report["modes"].values()) for key in ("bad_samples", "errors"))
    yield "OK" if report["ok"] else f"FAILED. Bad samples: {bad:,}. Other errors: {errors:,}."


def _section_lines(section: dict[str, Any]) -> Iterator[str]:
    for bad in section["bad_samples"]:
        place = "" if bad["message"].startswith(bad["place"]) else f"{bad['place']}: "
        yield f"{place}{bad['message']} [{bad['reason']}]"
    yield from (f"error: {error}" for error in section["errors"])
    yield from _listed("bad samples by reason", [f"{n:,} x {why}" for why, n in section["bad_by_reason"].items()])
    missing = [f"{n:,} x {c!r} (U+{ord(c):04X})" for c, n in section["missing_characters"].items()]
    yield from _listed(f"characters missing from the alphabet ({len(missing):,})", missing)
    if section["long_labels"]:
        yield f"labels longer than max_length: {section['long_labels']:,}"
    yield from _listed("notes", [f"{n:,} x {note}" for note, n in section["notes"].items()])
    duplicates = [
        " = ".join(group["places"][:4])
        + (f" = {len(group['places']) - 4:,} more" if len(group["places"]) > 4 else "")
        + (" (the labels differ)" if group["labels_differ"] else "")
        for group in sorted(section["duplicates"], key=lambda group: not group["labels_differ"])
    ]
    yield from _listed(f"duplicates ({len(duplicates):,})", duplicates)
    shared = [f"{pair['place']} = {pair['train_place']}" for pair in section["also_in_train"]]
    yield from _listed(f"also in train ({len(shared):,})", shared)
    for name, spread in section["spread"].items():
        yield f"{name.replace('_', ' ')}: " + ", ".join(f"{point} {value}" for point, value in spread.items())


def _listed(title: str, items: list[str]) -> Iterator[str]:
    if items:
        yield f"{title}:"
        yield from (f"  {item}" for item in items[:_SHOWN])
    if len(items) > _SHOWN:
        yield f"  and {len(items) - _SHOWN:,} more, which --json lists"
