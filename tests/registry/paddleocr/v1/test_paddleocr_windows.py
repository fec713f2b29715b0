import os
import sys

import pytest

from support import read


class Strided:
    def __init__(self, params):
        self.lanes = params["num_workers"]

    def __call__(self, process_id):
        return lambda: ([(x, os.getpid())] for x in range(process_id, 6, self.lanes))


@pytest.mark.skipif(sys.platform != "win32", reason="elsewhere each lane has a process")
def test_a_custom_reader_has_one_lane_in_this_process_and_says_so(caplog):
    batches = read({"Global": {}, "TrainReader": {"reader_function": Strided, "num_workers": 3}})
    assert batches == [[(x, os.getpid())] for x in range(6)]
    [warning] = caplog.messages
    assert "Strided runs in this process" in warning
