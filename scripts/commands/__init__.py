"""The subcommands of `feedline`, one to a module."""
