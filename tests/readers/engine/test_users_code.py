"""Users' code that reuses its buffers, or raises what is not the sample's fault."""

import errno

import cv2
import numpy as np
import pytest

from feedline import readers as r
from feedline.readers import Traits
from support import numbers, read, values


def refilling(kind):
    array, items, raw = np.zeros(2, np.int64), [0, 0], bytearray(2)
    sample = {"x": np.zeros(2, np.int64)}

    def fill(number):
        array[:] = sample["x"][:] = items[:] = raw[:] = [number] * 2
        forms = {"array": array, "view": array[:], "list": items, "nested": [array], "bytearray": raw}
        return sample if kind == "dict" else {"x": np.frombuffer(raw, np.uint8) if kind == "buffer" else forms[kind]}

    return fill


class Reading(r.FileReader):
    def __init__(self, fill):
        self.read = fill

    def __len__(self):
        return 12


class Drawing(r.Transform):
    traits = Traits(draws=1)

    def __init__(self, source, fill):
        self.fill = fill

    def apply(self, sample, draws):
        return self.fill(sample["x"])


def counting():
    return r.Memory({"x": list(range(12))})


USERS = {
    "map": lambda fill: r.Map(counting(), lambda sample: fill(sample["x"])),
    "read": Reading,
    "apply": lambda fill: Drawing(counting(), fill),
    "generator": lambda fill: r.Generator(lambda: map(fill, range(12))),
    "collate": lambda fill: r.Batch(counting(), 1, collate=lambda samples: fill(samples[0]["x"])),
}


@pytest.mark.parametrize("user", USERS)
@pytest.mark.parametrize("kind", ["array", "view", "list", "nested", "bytearray", "buffer", "dict"])
def test_a_reused_buffer_changes_no_earlier_sample(kind, user):
    assert [np.ravel(x)[0] for x in values(list(USERS[user](refilling(kind))))] == list(range(12))


def test_new_arrays_and_fields_that_pass_through_are_not_copied():
    made = []

    def make(sample):
        array = np.zeros(int(sample["x"]) + 1)  # Of unequal lengths, so that they are not stacked.
        made.append(id(array))
        return {"x": array}

    found = list(r.Map(r.Map(r.Memory({"x": [0, 1, 2]}), make), lambda sample: sample))
    assert [id(sample["x"]) for sample in found] == made


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("step", ["map", "filter"])
def test_stop_iteration_names_the_step_and_the_sample(step, workers):
    options = {"function": lambda x: next(n for n in [x] if n != 3), "input_columns": ["x"]}
    with pytest.raises(RuntimeError, match=rf"StopIteration.* \(in {step}\(<lambda>\), reading memory sample 3\)"):
        read(numbers(5, {step: options}, num_workers=workers))


def too_large_for_opencv():
    cv2.resize(np.zeros((1, 1, 4)), (1 << 23, 1 << 23))  # Beyond any address space.


def raising(error):
    def fail():
        raise error

    return fail


@pytest.mark.parametrize(
    "fail",
    [
        too_large_for_opencv,
        raising(RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 4 bytes")),
        raising(OSError(errno.ENOMEM, "Cannot allocate memory")),
        raising(OSError(errno.ENOSPC, "No space left on device")),
    ],
)
def test_a_machine_without_room_makes_no_bad_sample(fail):
    with pytest.raises(Exception, match=r"memory|space"):
        read(numbers(9, lambda sample: fail() if sample["x"] == 3 else sample, on_error="skip"))
