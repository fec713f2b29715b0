"""The `Train` / `Eval` layout of PaddleOCR 2.x and 3.x, translated onto the native chain."""
