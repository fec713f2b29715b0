"""Print a JSON Schema of configs, with which editors complete and check them."""

import argparse
import json

from ...registry.config.loading import as_config
from ...registry.json_schema import json_schema
from ...registry.names import import_plugins_of
from ..common import add_config_arguments, config_from
from ..training.sections import SECTIONS, Metric


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, mode=False, required=False)


def run(options: argparse.Namespace) -> None:
    if options.config:  # For the names that its plug-ins add.
        import_plugins_of(as_config(config_from(options)))
    print(json.dumps(json_schema({**SECTIONS, "Metrics": [Metric]}), indent=1))
