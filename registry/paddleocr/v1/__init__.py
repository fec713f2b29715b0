"""Runs the configs and custom readers of PaddleOCR 1.x, by translating their sections into native ones."""
