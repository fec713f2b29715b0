"""Writes steps.md from the registry. Run it after changing a step's signature or docstring; a test compares them."""

import inspect
from pathlib import Path

from feedline.registry.catalogue import KINDS, entry
from feedline.registry.names import BUILT_IN


def page() -> str:
    entries = [entry(name) for name in sorted(BUILT_IN)]
    parts = [
        "# Readers and steps",
        "Every built-in name, with its options and their defaults. `feedline list` prints the same. Each is also a\n"
        "class in `feedline.readers`; a step's first argument there is the reader that it wraps.\n"
        "This page is written by `docs/write_steps.py`.",
    ]
    for kind in KINDS:
        if found := [found for found in entries if found.kind == kind]:
            parts.append(f"## {kind.capitalize()}")
        for name, _, options, description in found:
            listed = ", ".join(f"`{option}`" for option in options) or "none"
            parts += [f"### {name}", f"`{BUILT_IN[name].__name__}`. Options: {listed}", inspect.cleandoc(description)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("steps.md").write_text(page(), encoding="utf-8")
