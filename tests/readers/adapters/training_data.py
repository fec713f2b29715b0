"""The readers of the tests of trainers, and the record of a training. It imports no trainer."""

import numpy as np

from feedline.readers import ReaderError
from feedline.registry import reader_main

EPOCHS, SAMPLES, BATCH_SIZE = 3, 24, 4
#: The ids that this process has loaded.
loaded = []


def note_loading(sample):
    loaded.append(int(sample["x"]))
    return sample


def refuse_five(sample):
    if sample["x"] == 5:
        raise ValueError("a bad sample")
    return sample


def as_document(sample):
    return {"x": np.full(sample["x"] % 3 + 1, sample["x"])}


def as_tensors(samples):
    import torch

    return {"x": torch.tensor([sample["x"] for sample in samples], dtype=torch.bfloat16)}


def generate():
    return ({"x": x, "unused": "text"} for x in range(SAMPLES))


BATCH, REFUSE = {"batch": BATCH_SIZE}, {"map": refuse_five}
PACK = [{"map": as_document}, {"pack": {"length": 4, "pool": 5, "fields": ["x"]}}]
SECTIONS = {
    "known": {"decorators": ["shuffle", "shard", {"map": note_loading}, BATCH]},
    # The length is unknown, and each rank has a place of its own.
    "skipping": {"decorators": ["shuffle", "shard", REFUSE, BATCH], "on_error": "skip"},
    "stream": {"reader_function": "generator", "function": generate, "decorators": ["shuffle", "shard", BATCH]},
    "taken": {"decorators": ["shuffle", "shard", REFUSE, "repeat", BATCH, {"take": 4}], "on_error": "skip"},
    "packed": {"decorators": ["shuffle", "shard", "repeat", *PACK, BATCH, {"take": 4}]},
    "unsharded": {"decorators": ["shuffle", BATCH]},
    "tensors": {"decorators": [{"batch": {"batch_size": BATCH_SIZE, "collate": as_tensors}}]},
    "alike": {"decorators": ["shuffle", {"shard": {"num_shards": 1}}, BATCH]},
    "unbatched": {"decorators": ["shuffle"]},
    "unbatched_stream": {"reader_function": "generator", "function": generate, "decorators": ["shuffle"]},
    "unbatched_shard": {"decorators": ["shuffle", "shard"]},
    "unequal": {"decorators": ["shard", {"filter": lambda sample: sample["x"] % 2 == 0 or sample["x"] < 4}, BATCH]},
    "uneven": {"decorators": [{"take": 17}, {"shard": {"remainder": "keep"}}, BATCH]},
}


def config(kind, seed=0):
    section = SECTIONS[kind]
    source = {"reader_function": "memory", "data": {"x": np.arange(SAMPLES), "unused": ["text"] * SAMPLES}}
    return {"Global": {"seed": seed}, "TrainReader": section if "function" in section else source | section}


def reader(kind, seed=0):
    return reader_main(config(kind, seed), "train")


def eval_section(count, *steps):
    data = {"x": np.arange(count), "label": np.arange(count)}
    return {"EvalReader": {"reader_function": "memory", "data": data, "decorators": list(steps)}}


class Recorder:
    def __init__(self, results, folder, ranks):
        self.results, self.folder, self.ranks = results, folder, ranks

    def __call__(self, name, training, *args, **options):
        """Record what a training returns, or the message of its refusal."""
        loaded.clear()
        try:
            self.results[name] = training(*args, **options)
        except ReaderError as error:
            self.results[name] = f"{type(error).__name__}: {error}"
        self.results[f"{name} loaded"] = list(loaded)
        return self.results[name]

    def places(self, steps):
        """Steps in mid-epoch, at an epoch's end and in a later epoch."""
        per_epoch = steps // EPOCHS
        return [2, per_epoch, per_epoch + 1, 2 * per_epoch]
