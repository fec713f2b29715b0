from collections import Counter

import numpy as np
import pytest

from feedline.readers import ConfigError
from feedline.registry import check_reader
from support import config_of, picture, read

SCALES = {"multi_scale": {"sizes": [[8, 32], [16, 24]], "batch_size": [5, 3]}}
RESIZE = {"resize_for_batch": {"size": [4, 4]}}


def lines(count, *steps, **keys):
    return config_of("memory", *steps, data=[{"image": picture(seed=x), "x": x} for x in range(count)], **keys)


def test_each_batch_is_full_and_is_what_resize_pad_gives_at_its_size():
    batches = read(lines(20, "shuffle", RESIZE, SCALES))
    assert Counter(batch["image"].shape for batch in batches) == {(5, 8, 32, 3): 3, (3, 16, 24, 3): 3}
    assert {x for batch in batches for x in batch["x"].tolist()} == set(range(20))
    for batch in batches:
        plain = read(lines(20, {"resize_pad": {"size": batch["image"].shape[1:3]}}))
        assert np.array_equal(batch["image"], [plain[x]["image"] for x in batch["x"]])


def test_a_sample_that_comes_twice_has_other_draws():
    def drawn(sample, rng):
        return {**sample, "drawn": rng.random()}

    batches = read(lines(2, drawn, RESIZE, SCALES))
    assert [len(batch["x"]) for batch in batches] == [2, 2]
    assert len({value for batch in batches for value in batch["drawn"].tolist()}) == 4


def test_the_guarantees_hold_with_replaced_samples():
    def sometimes_bad(sample):
        return {**sample, "inverse": 1 / (sample["x"] % 7)}

    steps = "shuffle", sometimes_bad, RESIZE, {"normalize": {"padding": 0}}, SCALES
    check_reader(lines(20, *steps, on_error="replace"), workers=[2])


@pytest.mark.parametrize(
    ("steps", "keys", "message"),
    [
        ([SCALES], {}, "needs resize_for_batch"),
        ([RESIZE, SCALES], {"on_error": "skip"}, "on_error: replace"),
        ([RESIZE, {"multi_scale": {"sizes": [[8, 8]], "batch_size": [1, 2]}}], {}, "one for each"),
    ],
)
def test_a_chain_that_cannot_work_is_refused(steps, keys, message):
    with pytest.raises(ConfigError, match=message):
        read(lines(4, *steps, **keys))
