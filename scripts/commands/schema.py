"""Print a JSON Schema of configs, with which editors complete and check them."""

import argparse
import json

from ...registry.config.loading import as_config
from ...registry.json_schema import json_schema
from ...registry.names import import_plugins
from ..common import add_config_arguments, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, mode=False, required=False)


def run(options: argparse.Namespace) -> None:
    if options.config:  # For the names that its plug-ins add.
        config = as_config(config_from(options))
        settings = config.get("Global")
        plugins = (settings.get("plugins") if isinstance(settings, dict) else None) or []
        with config.at(("Global", "plugins")):
            import_plugins(plugins if isinstance(plugins, list) else [plugins])
    print(json.dumps(json_schema(), indent=1))
