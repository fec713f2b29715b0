"""How a label list's opening time and its workers' private memory grow with its length. Needs Linux.

    python benchmarks/label_list_scale.py [--millions 1 2 5 10] [--kinds ascii crlf chinese chinese-crlf]

Each list is written to a temporary folder, and so is in the page cache when a fresh process opens it. Workers
then read shuffled samples, and report their private memory from /proc/self/smaps_rollup: all of it, and not only
what the list adds. The exit status is 1 if a list misses 5 s or 30 MB.
"""

import argparse
import itertools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from feedline.registry import reader_main

KINDS = {
    "ascii": ("label-{}-text", "\n"),
    "crlf": ("label-{}-text", "\r\n"),
    "chinese": ("第{}号中文标签é", "\n"),
    "chinese-crlf": ("第{}号中文标签é", "\r\n"),
}
IMAGES, BATCH_SIZE = 1000, 1000
MOST_SECONDS, MOST_MEGABYTES = 5, 30


def image_name(number):
    return f"images/word_{number % IMAGES:08d}.jpg"


def write_list(path, lines, kind):
    label, line_end = KINDS[kind]
    names = itertools.cycle(image_name(number) for number in range(IMAGES))
    with open(path, "w", encoding="utf-8", newline=line_end) as file:
        file.writelines(f"{next(names)}\t{label.format(number)}\n" for number in range(lines))


def private_memory(batch):
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    kilobytes = sum(int(line.split()[1]) for line in lines if line.startswith("Private_"))
    return {"pid": os.getpid(), "megabytes": kilobytes * 1024 / 1e6}


def measure(path, samples, workers):
    steps = ["shuffle", {"batch": BATCH_SIZE}, {"map": private_memory}]
    section = {"reader_function": "label_list", "path": path, "root": path.parent, "decorators": steps}
    start = time.perf_counter()
    with reader_main({"TrainReader": {**section, "num_workers": workers}}, "train") as reader:
        seconds = time.perf_counter() - start
        epochs = itertools.chain.from_iterable(itertools.repeat(reader))
        reports = list(itertools.islice(epochs, samples // BATCH_SIZE))
    assert os.getpid() not in {report["pid"] for report in reports}
    parent = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return {"seconds": seconds, "parent": parent, "worker": max(float(report["megabytes"]) for report in reports)}


def in_fresh_process(path, options):
    arguments = ["--measure", path, "--samples", options.samples, "--workers", options.workers]
    return json.loads(subprocess.check_output([sys.executable, __file__, *map(str, arguments)]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--millions", nargs="+", type=float, default=[1, 2, 5, 10])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--samples", type=int, default=500_000, help="how many samples the workers read")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure, options.samples, options.workers)))
        return 0
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "labels.txt")
        Path(folder, "images").mkdir()
        for number in range(IMAGES):
            Path(folder, image_name(number)).write_bytes(b"never decoded")
        print("| List | Lines | File MB | Open s | Parent peak MB | Worker private MB |\n" + "|---" * 6 + "|")
        for kind, millions in itertools.product(options.kinds, options.millions):
            write_list(path, int(millions * 1e6), kind)
            result = in_fresh_process(path, options)
            missed |= result["seconds"] >= MOST_SECONDS or result["worker"] >= MOST_MEGABYTES
            print(
                f"| {kind} | {millions:g} M | {path.stat().st_size / 1e6:.0f} | {result['seconds']:.2f} "
                f"| {result['parent']:.0f} | {result['worker']:.1f} |",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
