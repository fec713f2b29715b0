"""From names and YAML files to readers."""

from .config.loading import load_config
from .conformance import check_reader
from .main import reader_main
from .names import register

__all__ = ["check_reader", "load_config", "reader_main", "register"]
