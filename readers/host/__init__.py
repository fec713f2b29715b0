"""The machine that a reader runs on: its libraries, cores, ranks and system calls."""
