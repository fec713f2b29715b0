"""Show every name that a config can use, with its options."""

import argparse
import inspect
import textwrap

from ...readers import ConfigError
from ...registry.catalogue import KINDS, entry
from ...registry.config.keys import SECTIONS
from ...registry.main import open_section
from ...registry.names import known_names
from ..common import add_config_arguments, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="show only these, with their full description")
    add_config_arguments(parser, mode=False, required=False)


def run(options: argparse.Namespace) -> None:
    if options.config:  # For the names that its plug-ins add.
        config = config_from(options)
        open_section(config, next((mode for mode, name in SECTIONS.items() if name in config), "train"))
    entries = []
    for name in options.names or known_names():
        try:
            entries.append(entry(name))
        except ConfigError as error:
            if options.names:
                raise
            print(f"{name}: {error}")
    for kind in KINDS:
        for at, found in enumerate(found for found in entries if found.kind == kind):
            print(f"{kind.upper()}\n" if not at else "", end="")
            print(
                textwrap.fill(
                    f"{found.name}({', '.join(found.options)})", 100, initial_indent="  ", subsequent_indent="        "
                )
            )
            text = inspect.cleandoc(found.description)
            print(textwrap.indent(text if options.names else text.partition("\n\n")[0], "      "), end="\n\n")
