"""Users' own code under feedline and under a DataLoader, each with two workers and default options.

    python benchmarks/own_code.py [--rounds 3] [CASE ...]

It prints CPU microseconds for each sample, of the caller and the workers together. `slow` goes by the wall clock.
It needs torch and psutil, and `getitems` needs datasets.
"""

import argparse
import random
import statistics
import time
from functools import partial

import cv2
import numpy as np
import psutil
import torch

from feedline import reader_main
from feedline.readers import FileReader

ROWS, BATCH_SIZE, SECONDS = 8192, 128, 1.5
IMAGES = np.random.default_rng(0).integers(0, 256, (ROWS, 32, 32, 3), np.uint8)
TABLE = torch.randn(ROWS, 64)


def number(index):
    return {"x": index}


def picture(index):
    return {"x": IMAGES[index], "y": index % 10}


def after_a_wait(index):
    time.sleep(0.005)
    return {"x": index}


def unchanged(sample):
    return sample


def crop_flip_normalize(sample):
    padded = cv2.copyMakeBorder(sample["x"], 4, 4, 4, 4, cv2.BORDER_CONSTANT)
    top, left = random.randrange(9), random.randrange(9)
    image = padded[top : top + 32, left : left + 32]
    image = cv2.flip(image, 1) if random.random() < 0.5 else image
    return {"x": image.transpose(2, 0, 1).astype(np.float32, order="C") / 64 - 2, "y": sample["y"]}


class Rows(FileReader):
    def __init__(self, make, count):
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def read(self, index):
        return self.make(index)


class Items(torch.utils.data.Dataset):
    def __init__(self, make, functions=(), count=ROWS):
        self.make, self.functions, self.count = make, functions, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        sample = self.make(index)
        for function in self.functions:
            sample = function(sample)
        return sample


def own_reader(make, functions=(), count=ROWS, **options):
    section = {"reader_function": Rows, "make": make, "count": count, **options}
    return section, [{"map": {"function": function}} for function in functions], Items(make, functions, count)


def wrapped(dataset, **options):
    return {"reader_function": "torch_dataset", "dataset": dataset, **options}, [], dataset


def hugging_face_rows():
    from datasets import Dataset

    ids = np.random.default_rng(0).integers(0, 30_000, (ROWS, 128))
    return wrapped(Dataset.from_dict({"x": ids, "y": ids[:, 0]}).with_format("numpy"))


CASES = {
    "cifar": partial(own_reader, picture, [crop_flip_normalize]),
    "tensors": partial(wrapped, Items(lambda index: (TABLE[index], index % 10)), fields=["x", "y"]),
    "getitems": hugging_face_rows,
    "map1": partial(own_reader, number, [unchanged]),
    "map3": partial(own_reader, number, [unchanged] * 3),
    "slow": partial(own_reader, after_a_wait, count=1024, threads=16),
}


def cpu_seconds():
    time.sleep(0.3)  # Workers go on to the next epoch's first batches.
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(True))


def microseconds(loader, samples, clock):
    list(loader)
    epochs, before, began = 0, clock(), time.perf_counter()
    while time.perf_counter() < began + SECONDS:
        for _ in loader:
            pass
        epochs += 1
    return 1e6 * (clock() - before) / (epochs * samples)


def one_round(case):
    section, steps, dataset = CASES[case]()
    clock = time.perf_counter if case == "slow" else cpu_seconds
    section = {**section, "num_workers": 2, "decorators": ["shuffle", *steps, {"batch": BATCH_SIZE}]}
    with reader_main({"TrainReader": section}, "train") as reader:
        ours = microseconds(reader, len(dataset), clock)
    loader = torch.utils.data.DataLoader(dataset, BATCH_SIZE, shuffle=True, num_workers=2, persistent_workers=True)
    return ours, microseconds(loader, len(dataset), clock)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for case in options.cases:
        ours, theirs = map(statistics.median, zip(*(one_round(case) for _ in range(options.rounds)), strict=True))
        print(f"{case:10} feedline {ours:8.1f}   DataLoader {theirs:8.1f}   ratio {theirs / ours:.2f}", flush=True)
