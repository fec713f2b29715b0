"""`python -m feedline` is the `feedline` command."""

import sys

from .scripts.cli import main

if __name__ == "__main__":
    sys.exit(main())
