"""The work of the three vision configs, by a PyTorch DataLoader with torchvision's v2 transforms.

It follows torchvision's advice for speed: decoding to uint8 tensors, and floats only at the end. Like the configs, it
resizes without antialiasing.
"""

import contextlib
import io
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, default_collate
from torchvision import datasets, tv_tensors
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional

FLOATS = v2.ToDtype(torch.float32, scale=True)
NORMALIZE = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225], inplace=True)


def _pixels(path: Any) -> Any:
    return tv_tensors.Image(decode_image(str(path), ImageReadMode.RGB))


class Voc(Dataset[Any]):
    def __init__(self, folder: Path) -> None:
        self.folder, self.pairs = folder, [line.split() for line in (folder / "train.txt").read_text().splitlines()]
        self.scale = v2.RandomResize(188, 750, antialias=False)  # 0.5 to 2 times the short side.
        crop = v2.RandomCrop(480, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 0})
        self.rest = v2.Compose([crop, v2.RandomHorizontalFlip(), FLOATS, NORMALIZE, v2.ToPureTensor()])

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> Any:
        image, mask = self.pairs[index]
        ids = tv_tensors.Mask(np.array(Image.open(self.folder / mask)))
        return self.rest(*self.scale(_pixels(self.folder / image), ids))


class Coco(Dataset[Any]):
    def __init__(self, folder: Path) -> None:
        from pycocotools.coco import COCO

        with contextlib.redirect_stdout(io.StringIO()):
            self.coco = COCO(folder / "annotations/instances_train2017.json")
        self.folder, self.images = folder, list(self.coco.imgs.values())
        self.steps = v2.Compose([v2.RandomHorizontalFlip(), v2.Resize(None, max_size=640, antialias=False)])

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Any:
        entry = self.images[index]
        image, objects = _pixels(self.folder / "train2017" / entry["file_name"]), self.coco.imgToAnns[entry["id"]]
        corners = [[x, y, x + width, y + height] for x, y, width, height in (each["bbox"] for each in objects)]
        boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=image.shape[1:], dtype=torch.float32)
        image, boxes = self.steps(image, boxes)
        rows, columns = 640 - image.shape[1], 640 - image.shape[2]
        padding = [columns // 2, rows // 2, columns - columns // 2, rows - rows // 2]
        image, boxes = functional.pad(image, padding, fill=114), functional.pad(boxes, padding)
        labels = torch.tensor([each["category_id"] for each in objects])
        return FLOATS(image).as_subclass(torch.Tensor), boxes.as_subclass(torch.Tensor), labels


def _with_padded_objects(samples: list[Any]) -> Any:
    images, *objects = zip(*samples, strict=True)
    return default_collate(list(images)), *(torch.nn.utils.rnn.pad_sequence(list(each), True) for each in objects)


def _mixed(samples: list[Any]) -> Any:
    mix = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=1000), v2.CutMix(alpha=1.0, num_classes=1000)])
    images, shares = mix(*default_collate(samples))
    return images, shares * 0.9 + 0.1 / 1000


def loader(recipe: str, folder: Path, batch_size: int) -> Any:
    data: Any
    collate: Any = None
    if recipe == "segmentation_voc":
        data = Voc(folder)
    elif recipe == "detection_coco":
        data, collate = Coco(folder), _with_padded_objects
    else:
        steps = [v2.RandomResizedCrop(176, antialias=False), v2.RandomHorizontalFlip()]
        steps += [v2.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR), FLOATS, NORMALIZE]
        steps += [v2.RandomErasing(0.1, inplace=True), v2.ToPureTensor()]
        data, collate = datasets.ImageFolder(folder / "train", v2.Compose(steps), loader=_pixels), _mixed
    options = {"shuffle": True, "drop_last": True, "num_workers": 2, "persistent_workers": True}
    return DataLoader(data, batch_size, collate_fn=collate, **options)  # type: ignore[arg-type]
