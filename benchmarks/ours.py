"""Each workload in feedline. See peers.py for what a loader is."""

from importlib import resources
from pathlib import Path
from typing import Any

from peers import Epoch
from workloads import BATCH_SIZE, WORKERS, items, preparer

from feedline.readers import FileReader
from feedline.registry import load_config, reader_main


def _epochs(config: dict[str, Any], field: str = "image") -> Epoch:
    reader = reader_main(config, "train")
    return lambda: (batch[field] for batch in reader)


def _shipped(name: str, folder: Path) -> dict[str, Any]:
    return load_config(str(resources.files("feedline.configs") / f"bench/{name}.yml"), [f"Global.data={folder}"])


def feedline(workload: str, folder: Path) -> Epoch:
    return _epochs(_shipped(workload, folder), "input_ids" if workload == "tokens" else "image")


def cached(workload: str, folder: Path) -> Epoch:
    return _epochs(_shipped(f"{workload}_cached", folder))


def custom(workload: str, folder: Path) -> Epoch:
    """A user's own reader, and a `map` that calls the function that PyTorch's Dataset calls."""
    listed, prepare = items(workload, folder), preparer(workload)

    class Items(FileReader):
        def __len__(self) -> int:
            return len(listed)

        def read(self, index: int) -> dict[str, Any]:
            image, label = listed[index]
            return {"image": image, "label": label}

    def step(sample: dict[str, Any]) -> dict[str, Any]:
        image, label = prepare((sample["image"], sample["label"]))
        return {"image": image, "label": label}

    steps = ["shuffle", {"map": step}, {"batch": BATCH_SIZE[workload]}]
    return _epochs({"TrainReader": {"reader_function": Items, "decorators": steps, "num_workers": WORKERS}})


def stock(workload: str, folder: Path) -> Epoch:
    """PaddleOCR's own recognition config, which yields lists of samples."""
    settings = {
        "algorithm": "CRNN",
        "character_type": "en",
        "loss_type": "ctc",
        "image_shape": [3, 32, 320],
        "max_text_length": 25,
        "train_batch_size_per_card": BATCH_SIZE[workload],
    }
    section = {
        "reader_function": "ppocr.data.rec.dataset_traversal,SimpleReader",
        "img_set_dir": str(folder),
        "label_file_path": f"{folder}/labels.txt",
        "num_workers": WORKERS,
    }
    return reader_main({"Global": settings, "TrainReader": section}, "train")
