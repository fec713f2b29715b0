"""The saved state of a reader: a cursor, and enough about the chain to refuse the wrong one."""

from .description import describe_chain
from .format import after_epoch, is_mid_epoch, restore, save

__all__ = ["after_epoch", "describe_chain", "is_mid_epoch", "restore", "save"]
