"""Copies to a GPU run in the background, so a buffer that is reused too early shows only on a real one."""

import numpy as np
import pytest

from feedline.registry import reader_main
from support import needs, numbers

pytestmark = needs("torch")


def heavy(sample):
    return {"x": np.full(1 << 20, sample["x"], np.float32)}


@pytest.mark.parametrize(("pin_memory", "prefetch"), [(False, 0), (False, 2), (True, 0), (True, 3)])
def test_batches_stay_whole_while_the_gpu_lags_behind(pin_memory, prefetch):
    import torch

    from feedline.readers.pytorch import TorchLoader

    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    reader = reader_main(numbers(400, {"map": heavy}, {"batch": 4}, num_workers=2), "train")
    ends = []
    with TorchLoader(reader, device="cuda", pin_memory=pin_memory, prefetch=prefetch) as loader:
        for batch in loader:
            torch.cuda._sleep(20_000_000)  # Cycles: the batch is read long after this loop has let go of it.
            ends.append(torch.stack(batch["x"].aminmax(dim=1), dim=1))
    assert torch.cat(ends).tolist() == [[x, x] for x in range(400)]
