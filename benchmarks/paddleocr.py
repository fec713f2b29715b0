"""Samples per CPU second on the PP-OCRv5 training recipes: our `build_dataloader` beside PaddleOCR's own.

    python benchmarks/paddleocr.py --python OTHER/bin/python --ppocr paddleocr-3.7.0

Both loaders run in that interpreter, which needs feedline and what CONTRIBUTING.md lists. CPU time is that of the
caller and its two workers over whole epochs, after one to warm up, and includes making the Paddle tensors.
"""

import argparse
import importlib
import json
import logging
import os
import statistics
import string
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np

LOADERS = {"PaddleOCR": "ppocr.data", "feedline": "feedline.registry.paddleocr"}
LINES, PAGES = 830, 48
CHARACTERS = list(string.ascii_letters + string.digits)


def _draw_text(image: Any, rng: np.random.Generator) -> str:
    height, width = image.shape[:2]
    text = "".join(rng.choice(CHARACTERS, max(2, round(1.8 * width / height))))
    cv2.putText(image, text, (2, height * 3 // 4), cv2.FONT_HERSHEY_SIMPLEX, height / 40, (40, 30, 20), 2, cv2.LINE_AA)
    return text


def _paper(height: int, width: int, rng: np.random.Generator) -> Any:
    tint = cv2.resize(rng.integers(150, 240, (4, 8, 3), np.uint8), (width, height))
    return tint + rng.integers(0, 12, (height, width, 1), np.uint8)


def write_data(folder: Path) -> None:
    """Lines 48 high and 96 to 320 wide, pages of 1280 x 720 with 30 boxes, and 18,383 characters."""
    rng, lines, pages = np.random.default_rng(0), [], []
    for number in range(LINES):
        image = _paper(48, int(rng.integers(96, 321)), rng)
        lines.append(f"line{number}.jpg\t{_draw_text(image, rng)}")
        cv2.imwrite(str(folder / f"line{number}.jpg"), image)
    for number in range(PAGES):
        image, boxes = _paper(720, 1280, rng), []
        for cell in rng.permutation(48)[:30].tolist():
            left, top = (rng.integers((5, 2), (50, 16)) + np.array([cell % 4 * 320, cell // 4 * 60])).tolist()
            right, bottom = (rng.integers((60, 18), (261, 41)) + np.array([left, top])).tolist()
            text = _draw_text(image[top:bottom, left:right], rng)
            points = [[left, top], [right, top], [right, bottom], [left, bottom]]
            boxes.append({"transcription": text if len(boxes) % 10 else "###", "points": points})
        pages.append(f"page{number}.jpg\t{json.dumps(boxes)}")
        cv2.imwrite(str(folder / f"page{number}.jpg"), image)
    characters = [*CHARACTERS, *map(chr, range(0x4E00, 0x4E00 + 18383 - len(CHARACTERS)))]
    for name, rows in {"rec": lines, "det": pages, "dict": characters}.items():
        (folder / f"{name}.txt").write_text("\n".join(rows) + "\n", encoding="utf-8")


def recipe(task: str) -> dict[str, Any]:
    section: dict[str, Any] = {
        "loader": {"shuffle": True, "drop_last": False, "batch_size_per_card": 8, "num_workers": 2}
    }
    dataset: dict[str, Any] = {"name": "SimpleDataSet", "data_dir": ".", "label_file_list": [f"{task}.txt"]}
    operators: dict[str, Any] = {"DecodeImage": {"img_mode": "BGR"}}
    if task == "rec":
        dataset.update(name="MultiScaleDataSet", ext_op_transform_idx=1)
        scales = [[320, 32], [320, 48], [320, 64]]
        section["sampler"] = {"name": "MultiScaleSampler", "scales": scales, "first_bs": 128, "fix_bs": False}
        operators.update(
            RecConAug={"prob": 0.5, "ext_data_num": 2, "image_shape": [48, 320, 3]},
            RecAug=None,
            MultiLabelEncode={"gtc_encode": "NRTRLabelEncode"},
            KeepKeys={"keep_keys": ["image", "label_ctc", "label_gtc", "length", "valid_ratio"]},
        )
    else:
        operators.update(
            DetLabelEncode=None,
            CopyPaste=None,
            IaaAugment=None,
            EastRandomCropData={"size": [640, 640], "max_tries": 50},
            MakeBorderMap={"total_epoch": 500},
            MakeShrinkMap={"total_epoch": 500},
            NormalizeImage={"order": "hwc"},
            ToCHWImage=None,
            KeepKeys={"keep_keys": ["image", "threshold_map", "threshold_mask", "shrink_map", "shrink_mask"]},
        )
    section["dataset"] = {**dataset, "transforms": [{name: given} for name, given in operators.items()]}
    settings = {"character_dict_path": "dict.txt", "max_text_length": 25, "use_space_char": True}
    return {"Global": settings, "Train": section}


def measure(module: str, task: str) -> float:
    paddle, psutil = map(importlib.import_module, ("paddle", "psutil"))

    def cpu_seconds() -> float:
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return float(sum(sum(process.cpu_times()[:4]) for process in processes))

    build = importlib.import_module(module).build_dataloader
    loader = build(recipe(task), "Train", paddle.set_device("cpu"), logging.getLogger("benchmark"))
    sum(1 for _ in loader)
    start = cpu_seconds()
    # Ours works ahead into the next epoch, so it gets more of them to even that out.
    samples = sum(len(batch[0]) for _ in range(1 if module == "ppocr.data" else 3) for batch in loader)
    return samples / (cpu_seconds() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python", default=sys.executable, help="the interpreter that has Paddle")
    parser.add_argument("--ppocr", help="the folder that holds ppocr, unless it is on PYTHONPATH")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        return print(measure(*options.one))
    paths = filter(None, [options.ppocr, *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
    environment = {**os.environ, "NO_ALBUMENTATIONS_UPDATE": "1"}
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths))
    python = os.path.abspath(options.python) if os.sep in options.python else options.python
    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder))
        for task in ("rec", "det"):
            rates: dict[str, list[float]] = {name: [] for name in LOADERS}
            for name in [*LOADERS] * options.rounds:
                command = [python, os.path.abspath(__file__), "--one", LOADERS[name], task]
                done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
                if done.returncode:
                    sys.exit(done.stderr)
                rates[name].append(float(done.stdout.split()[-1]))
            theirs, ours = map(statistics.median, rates.values())
            print(f"{task}: feedline {ours:.1f}, PaddleOCR {theirs:.1f} samples per CPU second: {ours / theirs:.2f}x")


if __name__ == "__main__":
    main()
