"""Makes the data, runs feedline and whichever peers are installed in turn, and prints medians, spread and ratios."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from data import make
from workloads import SAMPLES

from feedline.readers import kernels

HERE = Path(__file__).resolve().parent
IMAGES = ("ocr", "photo", "cifar")
#: The glibc settings that feedline makes in its workers, in the form that gives them to any program.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}
TUNED = ", same allocator setting"
#: For one run of one loader.
MOST_SECONDS = 300


class Loader(NamedTuple):
    title: str
    function: str
    library: str
    workloads: tuple[str, ...]
    #: The value of FEEDLINE_KERNELS.
    kernels: str = "on"


LOADERS = (
    Loader("feedline", "ours.feedline", "feedline", tuple(SAMPLES)),
    Loader("feedline, cached", "ours.cached", "feedline", ("photo",)),
    Loader("feedline, kernels off", "ours.feedline", "feedline", tuple(SAMPLES), "off"),
    Loader("feedline, cached, kernels off", "ours.cached", "feedline", ("photo",), "off"),
    Loader("feedline, custom reader and map", "ours.custom", "feedline", ("ocr", "cifar")),
    Loader("feedline, stock PaddleOCR config", "ours.stock", "feedline", ("ocr",)),
    Loader("DALI (CPU)", "peers.dali", "nvidia.dali", tuple(SAMPLES)),
    Loader("FFCV", "peers.ffcv", "ffcv", ("photo", "cifar")),
    Loader("SPDL", "peers.spdl", "spdl", IMAGES),
    Loader("tf.data", "peers.tfdata", "tensorflow", tuple(SAMPLES)),
    Loader("tf.data, one iterator", "peers.tfdata_endless", "tensorflow", ("tokens",)),
    Loader("PyTorch DataLoader", "peers.pytorch", "torch", IMAGES),
    Loader("multiprocess_reader", "peers.paddle", "paddle", ("ocr",)),
)
#: (workload, ours, theirs, the ratio aimed at, if any). Kernels that are off stand for an install without a compiler.
HEADLINE = (
    ("ocr", "feedline", "SPDL", 3),
    ("photo", "feedline", "DALI (CPU)", 2.6),
    ("photo", "feedline, cached", "DALI (CPU)", 11),
    ("cifar", "feedline", "DALI (CPU)", 8),
    ("cifar", "feedline", "FFCV", 5),
    ("tokens", "feedline", "tf.data, one iterator", 8),
    ("ocr", "feedline, kernels off", "SPDL", None),
    ("photo", "feedline, kernels off", "DALI (CPU)", None),
    ("photo", "feedline, cached, kernels off", "DALI (CPU)", None),
    ("cifar", "feedline, kernels off", "DALI (CPU)", None),
    ("tokens", "feedline, kernels off", "tf.data, one iterator", None),
)
RATIOS = (
    *HEADLINE,
    ("ocr", "feedline", "PyTorch DataLoader", 1.5),
    ("ocr", "feedline, custom reader and map", "PyTorch DataLoader", 1.2),
    ("ocr", "feedline, stock PaddleOCR config", "multiprocess_reader", 3),
    ("cifar", "feedline, custom reader and map", "PyTorch DataLoader", 1.2),
)
SELECTIONS = {"headline": HEADLINE, "ratios": RATIOS}

Results = dict[str, dict[str, list[dict[str, float]]]]


def python_with(library: str, pythons: list[str]) -> str | None:
    check = f"import importlib.util as u; assert u.find_spec({library!r})"
    return next((p for p in pythons if not subprocess.run([p, "-c", check], capture_output=True).returncode), None)


def measured(
    python: str, loader: Loader, workload: str, data: Path, settings: dict[str, str]
) -> dict[str, float] | None:
    """None, after saying why, if the loader fails. The others' figures are still worth having."""
    command = [python, str(HERE / "measure.py"), loader.function, workload, str(data / workload)]
    environment = {**os.environ, kernels.VARIABLE: loader.kernels, **settings}
    try:
        done = subprocess.run(command, capture_output=True, env=environment, timeout=MOST_SECONDS, check=True)
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        said = (error.stderr or b"").decode(errors="replace")
        print(f"{loader.title} failed on {workload}: {error}\n{said}", file=sys.stderr)
        return None
    figures: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
    print(f"  {loader.title}: {figures['rate']:,.0f} samples/s", file=sys.stderr)
    return figures


def median(runs: list[dict[str, float]], figure: str = "rate") -> float:
    return statistics.median(run[figure] for run in runs)


def race(
    workload: str, pythons: dict[Loader, str], data: Path, rounds: int, only: str | None, failed: list[tuple[str, str]]
) -> dict[str, list[dict[str, float]]]:
    """Each round runs every loader once, so that a slow spell of the machine touches them all.

    A loader that fails is added to `failed`, and left out.
    """
    runs: dict[str, list[dict[str, float]]] = defaultdict(list)
    entrants = [loader for loader in pythons if workload in loader.workloads]
    peers = [loader for loader in entrants if loader.library != "feedline"]
    if only:
        wanted = {title for ratio in SELECTIONS[only] if ratio[0] == workload for title in ratio[1:3]}
        entrants, peers = [loader for loader in entrants if loader.title in wanted], []
    tuned: list[Loader] = []

    def enter(loader: Loader, title: str, settings: dict[str, str]) -> None:
        if (workload, title) not in failed:
            if figures := measured(pythons[loader], loader, workload, data, settings):
                runs[title].append(figures)
            else:
                failed.append((workload, title))
                runs.pop(title, None)

    for number in range(rounds):
        print(f"{workload}: round {number + 1} of {rounds}", file=sys.stderr)
        for loader in entrants:
            enter(loader, loader.title, {})
        peers = [peer for peer in peers if peer.title in runs]
        tuned = tuned or sorted(peers, key=lambda peer: -median(runs[peer.title]))[:2]
        for loader in tuned:
            enter(loader, loader.title + TUNED, ALLOCATOR)
    return runs


def rounded(number: float) -> str:
    return f"{float(f'{number:.3g}'):,g}"


def print_tables(results: Results) -> None:
    def cell(runs: list[dict[str, float]] | None) -> str:
        rates = [run["rate"] / 1000 for run in runs or ()]
        return f"{rounded(statistics.median(rates))} ({rounded(min(rates))} to {rounded(max(rates))})" if rates else ""

    def table(*rows: list[str]) -> None:
        print("", *(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:])), sep="\n")

    titles = [loader.title + suffix for suffix in ("", TUNED) for loader in LOADERS]
    rows = [[title, *(cell(runs.get(title)) for runs in results.values())] for title in titles]
    table(["Thousands of samples/s", *results], *(row for row in rows if any(row[1:])))
    ratios = []
    for workload, ours, theirs, target in RATIOS:
        if {ours, theirs} <= results.get(workload, {}).keys():
            ratio = median(results[workload][ours]) / median(results[workload][theirs])
            verdict = f"{target}: {'met' if ratio >= target else 'missed'}" if target else ""
            ratios.append([workload, ours, theirs, f"{ratio:.2f}", verdict])
    for workload, runs in results.items():
        if best := max((title for title in runs if title.endswith(TUNED)), key=lambda t: median(runs[t]), default=""):
            ratios.append([workload, "feedline", best, f"{median(runs['feedline']) / median(runs[best]):.2f}", ""])
    table(["Workload", "Of", "Against", "Ratio", "Target"], *ratios)
    figures = [figure for figure in next(iter(results.values()))["feedline"][0] if figure != "rate"]
    costs = [[figure, *(f"{median(runs['feedline'], figure):.3g}" for runs in results.values())] for figure in figures]
    table(["feedline", *results], *costs)


def draw_chart(results: Results, path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    heights = [len(runs) + 1 for runs in results.values()]
    figure, panels = plt.subplots(len(results), figsize=(8, sum(heights) / 4), height_ratios=heights, squeeze=False)
    for [panel], (workload, runs) in zip(panels, results.items(), strict=True):
        titles = sorted(runs, key=lambda title: median(runs[title]))
        colours = ["#1f6fb2" if title.startswith("feedline") else "#b0b0b0" for title in titles]
        bars = panel.barh(titles, [median(runs[title]) / 1000 for title in titles], color=colours)
        panel.bar_label(bars, fmt=rounded, padding=3)
        panel.set_title(f"{workload}: thousands of samples/s", loc="left", fontweight="bold")
        panel.set_xticks([])
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.tight_layout()
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder for the data, which is made if it is missing (400 MB)")
    parser.add_argument("--workloads", nargs="+", choices=list(SAMPLES), default=list(SAMPLES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pythons", nargs="*", default=[], help="more interpreters in which to look for the peers")
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    parser.add_argument("--only", choices=list(SELECTIONS), help="run only the loaders that enter these ratios")
    options = parser.parse_args()
    kernels.choose("on")
    print(f"feedline runs through {kernels.path_in_use()}.")
    pythons = {}
    for loader in LOADERS:
        if python := python_with(loader.library, [sys.executable, *options.pythons]):
            pythons[loader] = python
        else:
            print(f"{loader.title} is not installed", file=sys.stderr)
    results: Results = {}
    failed: list[tuple[str, str]] = []
    for workload in options.workloads:
        make(workload, options.data / workload)
        runs = race(workload, pythons, options.data.resolve(), options.rounds, options.only, failed)
        if "feedline" in runs:
            results[workload] = runs
    if results:
        print_tables(results)
        if options.chart:
            draw_chart(results, options.chart)
    if failed:
        sys.exit(f"Failed, and left out: {'; '.join(f'{title} on {workload}' for workload, title in failed)}.")


if __name__ == "__main__":
    main()
