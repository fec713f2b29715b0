"""Chunks of rows, their random draws, and the jobs and runs that make them. It knows no particular reader."""
