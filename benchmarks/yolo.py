"""CPU time for a sample of YOLO's recipe, in feedline or in Ultralytics' own data set: yolo.py FOLDER SIDE

FOLDER gets 256 photographs of 640 x 480 with seven boxes each, for which it needs scikit-image. Both sides make
mosaics, scale and shift them, change their colours, flip them, and give uint8 batches of 16, in one process.
"""

import argparse
import os
import time
from pathlib import Path

import cv2
import numpy as np

COUNT, SIZE, BATCH = 256, 640, 16


def write_data(folder):
    from skimage import data

    rng = np.random.default_rng(0)
    photos = [photo()[..., ::-1] for photo in (data.astronaut, data.chelsea, data.coffee, data.rocket)]
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True)
    for number in range(COUNT):
        top, left = rng.integers(60, size=2)
        image = cv2.resize(photos[number % 4][top:, left:], (SIZE, 480), interpolation=cv2.INTER_CUBIC)
        grainy = (image + rng.normal(0, 4, (480, SIZE, 1))).clip(0, 255).astype(np.uint8)
        cv2.imwrite(str(folder / f"images/{number}.jpg"), grainy, [cv2.IMWRITE_JPEG_QUALITY, 95])
        rows = np.c_[rng.integers(80, size=7), rng.uniform(0.2, 0.8, (7, 2)), rng.uniform(0.05, 0.4, (7, 2))]
        np.savetxt(folder / f"labels/{number}.txt", rows, "%g")


def with_feedline(folder):
    from feedline import reader_main

    steps = [
        "shuffle",
        "decode_image",
        {"mosaic": 2 * SIZE},
        {"random_affine": {"size": SIZE, "translate": 0.1, "scale": 0.5, "min_visibility": 0.1}},
        {"color_jitter": {"brightness": 0.4, "saturation": 0.7, "hue": 0.015}},
        "random_horizontal_flip",
        {"box_format": {"format": "cxcywh", "shares": True}},
        {"batch": {"batch_size": BATCH, "pad": ["boxes", "labels"]}},
    ]
    return reader_main({"TrainReader": {"reader_function": "yolo", "path": str(folder), "decorators": steps}}, "train")


def with_ultralytics(folder):
    (folder / "settings").mkdir(exist_ok=True)
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    os.environ["YOLO_CONFIG_DIR"] = str(folder / "settings")
    from torch.utils.data import DataLoader
    from ultralytics import settings
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_yolo_dataset

    settings.update(sync=False)
    names = {"names": dict(enumerate(map(str, range(80)))), "channels": 3}
    dataset = build_yolo_dataset(get_cfg(overrides={"imgsz": SIZE}), str(folder / "images"), BATCH, names)
    return DataLoader(dataset, BATCH, shuffle=True, collate_fn=dataset.collate_fn)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("side", choices=["feedline", "ultralytics"])
    options = parser.parse_args()
    if not (options.folder / "images").exists():
        write_data(options.folder)
    cv2.setNumThreads(0)
    loader = (with_feedline if options.side == "feedline" else with_ultralytics)(options.folder.resolve())
    times = []
    for _ in range(3):
        start = time.process_time()
        for _ in loader:
            pass
        times.append(time.process_time() - start)
    print(f"{options.side}: {min(times) / COUNT * 1e6:.0f} CPU microseconds a sample")


if __name__ == "__main__":
    main()
