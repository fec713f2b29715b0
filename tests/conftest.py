import logging
import os
import re
import signal

import pytest

from windows_skips import pytest_collection_modifyitems, pytest_pycollect_makemodule  # noqa: F401

# A shell starts background jobs with Ctrl-C ignored, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

LAUNCHERS = r"(LOCAL_|NODE_)?(RANK|WORLD_SIZE)$|LOCAL_SIZE$|MASTER_|SLURM_|PADDLE_|HOROVOD_|OMPI_|MV2_|PMI_|MPI_"


@pytest.fixture(autouse=True)
def private_environment(monkeypatch, tmp_path_factory):
    """No test sees a launcher's ranks, or writes to the user's cache."""
    for name in list(os.environ):
        if re.match(LAUNCHERS, name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(autouse=True)
def no_broken_fast_path(request):
    """Falling back to single rows gives the right batches, so only this notices that a fast path never runs."""
    messages, handler = [], logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logging.getLogger("feedline").addHandler(handler)
    yield
    logging.getLogger("feedline").removeHandler(handler)
    if not request.node.get_closest_marker("breaks_fast_path"):
        assert not [message for message in messages if message.startswith("The fast path of")]


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
