"""Shuffled token rows from Parquet, against Hugging Face datasets, each with two workers.

    python benchmarks/parquet.py [--rounds 3] [--peer PYTHON]

The peer's interpreter needs datasets and torch. It is asked for whole batches, which is its fastest form. Each figure
is for epochs after a first one, so it leaves out the peer's conversion to its Arrow cache and our first decoding.
`uncached` sets cache_mb to 0, so that each epoch decodes the files again, as it does when the data is larger.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib import resources
from pathlib import Path

import numpy as np

FILES, FILE_ROWS, LENGTH, BATCH_SIZE = 4, 51_200, 128, 256
#: The peer is timed on a part of an epoch, since a whole one takes long and its rate is even.
PEER_BATCHES = 300
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def write_data(folder):
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng, offsets = np.random.default_rng(0), np.arange(FILE_ROWS + 1, dtype=np.int32) * LENGTH
    for number in range(FILES):
        lengths = rng.integers(16, LENGTH + 1, (FILE_ROWS, 1))
        real = np.arange(LENGTH) < lengths
        fields = {
            "input_ids": rng.integers(1, 30_522, real.shape) * real,
            "input_mask": real,
            "segment_ids": (np.arange(LENGTH) >= lengths // 2) & real,
            "label_ids": rng.integers(0, 9, real.shape) * real,
        }
        table = pa.table({n: pa.ListArray.from_arrays(offsets, v.astype(np.int32).ravel()) for n, v in fields.items()})
        pq.write_table(table, Path(folder, f"train-{number}.parquet"), row_group_size=1000)


def rate(batches):
    start, rows = time.perf_counter(), 0
    for batch in batches:
        assert tuple(batch["input_ids"].shape) == (BATCH_SIZE, LENGTH) and "int32" in str(batch["label_ids"].dtype)
        rows += BATCH_SIZE
    return rows / (time.perf_counter() - start)


def feedline(folder, *overrides):
    from feedline.registry import load_config, reader_main

    path = str(resources.files("feedline.configs") / "bench/parquet.yml")
    with reader_main(load_config(path, [f"Global.data={folder}", *overrides]), "train") as reader:
        return statistics.median([rate(reader) for _ in range(4)][1:])


def uncached(folder):
    return feedline(folder, "TrainReader.cache_mb=0")


def datasets(folder):
    import datasets
    import torch
    from torch.utils.data import BatchSampler, DataLoader, RandomSampler

    torch.set_num_threads(1)
    datasets.disable_progress_bars()
    files = sorted(map(str, Path(folder).glob("*.parquet")))
    data = datasets.Dataset.from_parquet(files, cache_dir=f"{folder}/.cache").with_format("numpy", dtype=np.int32)
    sampler = BatchSampler(RandomSampler(data, num_samples=PEER_BATCHES * BATCH_SIZE), BATCH_SIZE, False)
    loader = DataLoader(data, batch_size=None, sampler=sampler, num_workers=2, persistent_workers=True)
    return statistics.median([rate(loader) for _ in range(3)][1:])


LOADERS = {loader.__name__: loader for loader in (datasets, feedline, uncached)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer", default=sys.executable, metavar="PYTHON", help="an interpreter with datasets")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(LOADERS[options.measure[0]](options.measure[1])))
        return
    rates = {name: [] for name in LOADERS}
    with tempfile.TemporaryDirectory() as folder:
        write_data(folder)
        environment = {**os.environ, **OFFLINE, "HF_HOME": f"{folder}/.home"}
        for _ in range(options.rounds):
            for name, found in rates.items():
                command = [options.peer if name == "datasets" else sys.executable, __file__, "--measure", name, folder]
                found.append(json.loads(subprocess.check_output(command, env=environment)))
    print("| Loader | Rows/s | Times datasets |\n|---|---|---|")
    for name, found in rates.items():
        median = statistics.median(found)
        print(f"| {name} | {median:,.0f} | {median / statistics.median(rates['datasets']):.1f} |")


if __name__ == "__main__":
    main()
