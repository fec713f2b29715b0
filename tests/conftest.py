import os

import pytest


@pytest.fixture(autouse=True)
def private_environment(monkeypatch, tmp_path_factory):
    """No test sees a launcher's ranks, or writes to the user's cache."""
    for name in list(os.environ):
        if name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE") or name.startswith(("SLURM_", "PADDLE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
