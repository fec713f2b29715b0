"""The outputs of PaddleOCR 3.7.0's own loader, where they do not depend on chance."""

import copy
import json
import os

import numpy as np
import pytest
import yaml

from feedline.registry.conformance import digest
from paddle_recipes import epoch, loader_of, paddle  # noqa: F401
from support import SHARED, comparable_pixels, needs_shared

FOLDER = SHARED / "fixtures/generated/paddleocr3"
CASES = json.loads((FOLDER / "cases.json").read_text()) if FOLDER.is_dir() else []


@needs_shared
@pytest.mark.usefixtures("paddle")
@pytest.mark.parametrize("case", CASES, ids=[f"{case['config'][8:-4]}_{case['mode']}" for case in CASES])
def test_reference_case(case, monkeypatch):
    monkeypatch.chdir(FOLDER)
    config = yaml.safe_load((FOLDER / case["config"]).read_text())
    before, loader = copy.deepcopy(config), loader_of(config, case["mode"], case.get("seed"))
    batches = epoch(loader)
    loader.close()
    assert config == before
    if case.get("distinct"):
        batches = list({digest(batch): batch for batch in batches}.values())
    else:
        assert len(loader) == len(batches)
    found = {f"b{b}.{e}": entry for b, batch in enumerate(batches) for e, entry in enumerate(batch)}
    with np.load(FOLDER / "expected" / f"{case['config'][8:-4]}_{case['mode']}.npz") as stored:
        assert found.keys() == set(stored)
        for key, value in found.items():
            expected = stored[key]
            if expected.dtype.kind == "U":
                # The original also joins data_dir and a name by the system's separator.
                assert value == json.loads(str(expected).replace('"data/', json.dumps(f"data{os.sep}")[:-1])), key
                continue
            floats = expected.dtype.kind == value.dtype.kind == "f"
            assert value.shape == expected.shape, key
            assert value.dtype == expected.dtype or (floats and case.get("any_float")), key
            tolerance = case["tolerance"] if floats else case.get("pixels", 0) * (value.dtype == np.uint8)
            is_mask = floats and expected.ndim == 3 and np.isin(expected, (0, 1)).all()
            where = comparable_pixels(expected) if is_mask else ...
            assert np.abs(value.astype(float) - expected)[where].max() <= tolerance, key
