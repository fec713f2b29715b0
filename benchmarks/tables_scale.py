"""How the readers of tables bear many workers, many shards, a huge row group and many rows. Needs Linux.

    python benchmarks/tables_scale.py [--rounds 3] [--millions 10] [workers shards group csv jsonl]

Each figure comes from a fresh process, with the files in the page cache. The exit status is 1 if one misses its limit.
"""

import argparse
import itertools
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from label_list_scale import private_memory
from parquet import write_data

from feedline.registry import reader_main


def opened(kind, path, workers, *steps):
    section = {"reader_function": kind, "path": path, "decorators": ["shuffle", {"batch": 256}, *steps]}
    return reader_main({"TrainReader": {**section, "num_workers": int(workers)}}, "train")


def cpu_seconds():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


# What a fresh process measures


def epoch_cpu(path, workers):
    """Of a first epoch, with the start of the workers."""
    with opened("parquet", path, workers) as reader:
        start = cpu_seconds()
        sum(1 for _ in reader)
    return cpu_seconds() - start


def first_batch(path, clock):
    """From the config on, with the import of pyarrow."""
    clock = {"wall": time.perf_counter, "CPU": time.process_time}[clock]
    start = clock()
    with opened("parquet", path, 0) as reader:
        reader.read_next()
        return clock() - start


def peak_memory(path):
    with opened("parquet", path, 0) as reader:
        sum(1 for _ in itertools.islice(reader, 200))
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def worker_memory(kind, path):
    with opened(kind, path, 2, {"map": private_memory}) as reader:
        return max(float(report["megabytes"]) for report in itertools.islice(reader, 400))


def fresh(function, *arguments, rounds=1):
    command = [sys.executable, __file__, "--measure", function.__name__, *map(str, arguments)]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(rounds))


# The cases. Each yields what it measured, the figure and its limit.


def workers(folder, options):
    write_data(folder)
    one, eight = (fresh(epoch_cpu, folder, count, rounds=options.rounds) for count in (1, 8))
    yield f"An epoch's CPU time with 8 workers ({eight:.2f} s) over that with one ({one:.2f} s)", eight / one, 1.5


def shards(folder, options):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table({"id": range(1000), "text": list(map(str, range(1000))), "ids": [[1, 2, 3]] * 1000})
    for number in range(1000):
        pq.write_table(table, folder / f"{number:04}.parquet", row_group_size=100)
    for clock in ("wall", "CPU"):
        yield (
            f"{clock} seconds to a first batch of 1,000 shards",
            fresh(first_batch, folder, clock, rounds=options.rounds),
            2,
        )


def group(folder, options):
    import pyarrow as pa
    import pyarrow.parquet as pq

    values = np.random.default_rng(0).random(400_000 * 500, np.float32)
    pq.write_table(
        pa.table({"x": pa.FixedSizeListArray.from_arrays(values, 500)}), folder / "t.parquet", use_dictionary=False
    )
    yield "Peak MB of a process that shuffles one row group of 800 MB", fresh(peak_memory, folder), 400


def text_rows(kind, header, row, folder, options):
    with open(folder / f"t.{kind}", "w") as file:
        file.write(header)
        file.writelines(row % (number, number % 1000) for number in range(int(options.millions * 1e6)))
    start = cpu_seconds()
    figure = fresh(worker_memory, kind, folder)
    yield (
        f"A worker's private MB on {options.millions:g} M {kind} rows ({cpu_seconds() - start:.0f} CPU s in all)",
        figure,
        30,
    )


CASES = {
    "workers": workers,
    "shards": shards,
    "group": group,
    "csv": lambda *given: text_rows("csv", "image,label\n", "images/%d.jpg,%d\n", *given),
    "jsonl": lambda *given: text_rows("jsonl", "", '{"image": "images/%d.jpg", "label": %d}\n', *given),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--millions", type=float, default=10)
    parser.add_argument("--measure", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(globals()[options.measure[0]](*options.measure[1:]))
        return 0
    missed = False
    for case in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_CACHE_HOME"] = f"{folder}/.cache"
            for what, figure, limit in CASES[case](Path(folder), options):
                print(f"{what}: {figure:.2f} (limit {limit})", flush=True)
                missed |= figure > limit
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
