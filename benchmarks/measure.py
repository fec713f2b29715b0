"""Times one loader on one workload, in this process: measure.py MODULE.LOADER WORKLOAD FOLDER. Prints JSON."""

import importlib
import json
import statistics
import sys
import time
from pathlib import Path

#: A fast loader gets more epochs, since three of them would be over within one hiccup of the machine.
FEWEST_EPOCHS, FEWEST_SECONDS = 3, 1.0


def measure(loader: str, workload: str, folder: Path) -> dict[str, float]:
    module, _, name = loader.partition(".")
    make = getattr(importlib.import_module(module), name)
    began = time.perf_counter()
    epoch = make(workload, folder)
    warm_up = iter(epoch())
    next(warm_up)
    first_batch = time.perf_counter() - began
    for _ in warm_up:
        pass
    rates, opening_waits, batches = [], [], 0
    wall, cpu = time.perf_counter(), time.process_time()
    while len(rates) < FEWEST_EPOCHS or time.perf_counter() - wall < FEWEST_SECONDS:
        start, samples = time.perf_counter(), 0
        for batch in epoch():
            if not samples:
                opening_waits.append(time.perf_counter() - start)
            samples += len(batch)
            batches += 1
        rates.append(samples / (time.perf_counter() - start))
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return {
        "rate": statistics.median(rates),
        "first_batch_s": first_batch,
        "epoch_start_wait_ms": 1000 * statistics.mean(opening_waits),
        "batch_interval_ms": 1000 * wall / batches,
        "parent_core_share": cpu / wall,
        "parent_us_per_batch": 1e6 * cpu / batches,
    }


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], sys.argv[2], Path(sys.argv[3]))))
