"""Steps that change one sample at a time."""
