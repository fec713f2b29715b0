"""How each workload's rate grows with the number of workers, on a machine with many cores."""

import argparse
import statistics
import time
from importlib import resources
from pathlib import Path

from data import make
from workloads import SAMPLES

from feedline.registry import load_config, reader_main

SECONDS = 1.0


def rate(workload: str, folder: Path, workers: int) -> float:
    """Samples/s over whole epochs that last at least `SECONDS`, after one of warming up."""
    path = resources.files("feedline.configs") / f"bench/{workload}.yml"
    with reader_main(
        load_config(str(path), [f"Global.data={folder}", f"Global.num_workers={workers}"]), "train"
    ) as reader:
        for _ in reader:
            pass
        start, samples = time.perf_counter(), 0
        while time.perf_counter() - start < SECONDS:
            samples += sum(len(next(iter(batch.values()))) for batch in reader)
        return samples / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder for the data, as for run.py")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 4, 8, 15])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| Thousands of samples/s |", " | ".join(map(str, options.workers)), "|")
    for workload in SAMPLES:
        make(workload, folder := options.data / workload)
        rounds = [[rate(workload, folder, count) for count in options.workers] for _ in range(options.rounds)]
        medians = (statistics.median(rates) / 1000 for rates in zip(*rounds, strict=True))
        print(f"| `{workload}` |", " | ".join(f"{median:,.1f}" for median in medians), "|", flush=True)


if __name__ == "__main__":
    main()
