from pathlib import Path

import pytest

from support import run_feedline

pytestmark = pytest.mark.usefixtures("in_tmp_path")
CONFIG = """
TrainReader:
  reader_function: csv
  path: rows.csv
  decorators: [shuffle, "steps.py,logarithm", batch: 4]
  num_workers: 2
"""
STEPS = """
import numpy as np

def logarithm(sample):
    if sample["x"] == "-1" and "stop" in open("rows.csv").read():
        breakpoint()
    return {"x": np.log(np.float32([sample["x"], 2]))}
"""


@pytest.fixture
def files():
    Path("a.yml").write_text(CONFIG)
    Path("steps.py").write_text(STEPS)
    Path("rows.csv").write_text("x,name\n1,a\n2,b\n-1,c\n4,d\n")


def test_trace_leads_from_a_step_to_the_line_and_the_function_that_made_nan(files):
    said = run_feedline("trace", "-c", "a.yml", "--step", "0", "--epoch", "3").stdout
    assert [line.split()[1] for line in said.splitlines() if "<- has NaN" in line] == ["rows.csv:4"]
    before, after = said.split("after map(logarithm)")
    assert "x: str ()  -1" in before
    assert "x: float32 (2)  0.6931 to 0.6931, and 1 NaN or infinite" in after


def test_a_breakpoint_works_and_preview_shows_the_same_batch(files):
    run_feedline("preview", "-c", "a.yml", "--step", "0")
    assert Path("preview.html").read_text("utf-8").count("rows.csv:") == 4
    Path("rows.csv").write_text("x,name\n-1,stop\n")
    assert (
        "(Pdb) 'stop'" in run_feedline("trace", "-c", "a.yml", "--step", "0", input="p sample['name']\nc\nc\n").stdout
    )
