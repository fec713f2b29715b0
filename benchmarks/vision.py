"""Segmentation, detection and the ImageNet recipe: the shipped configs against a DataLoader with torchvision v2.

Both have two workers. Each round times each in a new process, after an epoch of warming up.

    python benchmarks/vision.py --peer-python VENV_WITH_TORCHVISION/bin/python
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

#: The number of images, and the config's batch size.
RECIPES = {"segmentation_voc": (256, 8), "detection_coco": (256, 16), "imagenet_recipe": (1024, 128)}
TIMED_EPOCHS = 2


def _cpu_seconds() -> float:
    """Of this process and its live workers, on Linux."""
    family = [str(os.getpid())]
    for pid in family:
        family += [child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()]
    ticks = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13] for pid in family)
    return sum(int(user) + int(system) for user, system in ticks) / os.sysconf("SC_CLK_TCK")


def measure(side: str, recipe: str, folder: Path) -> dict[str, float]:
    loader: Any
    if side == "torchvision":
        import vision_peer

        loader = vision_peer.loader(recipe, folder, RECIPES[recipe][1])
    else:
        from feedline.registry import load_config, reader_main

        path = Path(__file__).parent.parent / f"configs/{recipe}.yml"
        loader = reader_main(load_config(path, [f"Global.data={folder}", "Global.num_workers=2"]), "train")
    for _ in loader:
        pass
    wall, cpu = time.perf_counter(), _cpu_seconds()
    count = sum(len(batch["image" if side == "feedline" else 0]) for _ in range(TIMED_EPOCHS) for batch in loader)
    return {"rate": count / (time.perf_counter() - wall), "cpu_ms": 1000 * (_cpu_seconds() - cpu) / count}


def _data(recipe: str, home: Path) -> Path:
    import vision_data

    folder, unfinished = home / recipe, home / f"{recipe}.unfinished"
    if not folder.exists():
        shutil.rmtree(unfinished, ignore_errors=True)
        getattr(vision_data, recipe)(unfinished, RECIPES[recipe][0])
        unfinished.rename(folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipes", nargs="*", default=list(RECIPES), help=f"default: {' '.join(RECIPES)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-python", default=sys.executable, help="one with torchvision and pycocotools")
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir(), "feedline-vision"))
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure, options.recipes[0], options.data)))
        return
    for recipe in options.recipes:
        arguments = [__file__, recipe, "--data", str(_data(recipe, options.data)), "--measure"]
        runs: dict[str, list[Any]] = {"feedline": [], "torchvision": []}
        for _ in range(options.rounds):
            for side, python in zip(runs, (sys.executable, options.peer_python), strict=True):
                runs[side].append(json.loads(subprocess.check_output([python, *arguments, side], timeout=600)))
        (rate, cpu), (peer_rate, peer_cpu) = (
            [statistics.median(run[key] for run in results) for key in ("rate", "cpu_ms")] for results in runs.values()
        )
        print(
            f"{recipe}: {rate / peer_rate:.2f}x ({rate:,.0f} against {peer_rate:,.0f} images/s); "
            f"by CPU time {peer_cpu / cpu:.2f}x ({cpu:.2f} against {peer_cpu:.2f} ms an image)"
        )


if __name__ == "__main__":
    main()
