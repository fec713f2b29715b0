"""The `feedline` command, and training launches."""
