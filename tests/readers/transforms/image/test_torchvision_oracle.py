"""The image steps against torchvision's v2 transforms."""

import cv2
import numpy as np
import pytest

from feedline.readers import Memory, TrivialAugment
from feedline.readers.transforms.image.trivial_augment import OPERATIONS
from support import config_of, picture, read

pytestmark = pytest.mark.oracle
v2 = pytest.importorskip("torchvision.transforms.v2")
torch = pytest.importorskip("torch")
tv_tensors = pytest.importorskip("torchvision.tv_tensors")

IMAGE = cv2.resize(picture(6, 8), (96, 72), interpolation=cv2.INTER_CUBIC) // 4 * 3 + 20
MASK = (IMAGE[..., 0] // 40).astype(np.uint8)
BOXES = np.array([[5, 6, 30, 40], [50, 30, 90, 70], [0, 0, 4, 4]], np.float32)
POINTS = np.array([[40.5, 30.5], [60, 45]], np.float32)
FILL = {tv_tensors.Mask: 255, "others": 0}


def tensor(image):
    return torch.from_numpy(image).permute(2, 0, 1).contiguous()


def array(image):
    return image.permute(1, 2, 0).numpy().astype(int)


STEPS = {
    "resize": ({"size": [108, 192]}, v2.Resize((108, 192), antialias=False)),
    "center_crop": ({"size": [40, 50]}, v2.CenterCrop((40, 50))),
    "random_crop": ({"size": [80, 104], "padding": 4}, v2.RandomCrop((80, 104), 4, fill=FILL)),
    "random_horizontal_flip": ({"prob": 1}, v2.RandomHorizontalFlip(1)),
    "random_vertical_flip": ({"prob": 1}, v2.RandomVerticalFlip(1)),
    "random_rotation": ({"degrees": [25, 25]}, v2.RandomRotation((25, 25), fill=FILL)),
    "random_resized_crop": (
        {"size": 144, "scale": [1, 1], "ratio": [1, 1]},
        v2.RandomResizedCrop(144, (1, 1), (1, 1), antialias=False),
    ),
    "letterbox": ({"size": 192, "fill": 0}, v2.Compose([v2.Resize(144, antialias=False), v2.Pad([0, 24], FILL)])),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_geometric_step_moves_everything_alike(name):
    options, oracle = STEPS[name]
    sample = {"image": IMAGE, "mask": MASK, "boxes": BOXES, "labels": np.arange(3), "points": POINTS}
    step = {name: {**options, "masks": "mask", "boxes": "boxes", "points": "points"}}
    [ours] = read(config_of("memory", step, data=[sample]))
    given = {
        "image": tv_tensors.Image(tensor(IMAGE)),
        "mask": tv_tensors.Mask(MASK),
        "boxes": tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=MASK.shape),
        "labels": torch.arange(3),
        "points": tv_tensors.KeyPoints(POINTS, canvas_size=MASK.shape),
    }
    theirs = v2.Compose([oracle, v2.ClampBoundingBoxes(), v2.SanitizeBoundingBoxes()])(given)
    assert (np.abs(ours["image"] - array(theirs["image"])) > 1).mean() < 0.002
    assert (ours["mask"] != theirs["mask"].numpy()).mean() < (0.05 if name == "resize" else 0.002)
    assert ours["labels"].tolist() == theirs["labels"].tolist()
    np.testing.assert_allclose(ours["boxes"], theirs["boxes"], atol=1e-3)
    # Its flips take points for pixel numbers, unlike boxes: x goes to width - 1 - x.
    offset = {"random_horizontal_flip": (1, 0), "random_vertical_flip": (0, 1)}.get(name, (0, 0))
    np.testing.assert_allclose(ours["points"] - offset, theirs["points"], atol=1e-3)


@pytest.mark.parametrize("size", [(50, 70), (100, 131)])
def test_masks_take_the_pixel_that_nearest_exact_takes(size):
    """Its own rule for masks is the older one, which lies half a pixel off the image."""
    step = {"resize": {"size": list(size), "masks": "mask"}}
    [ours] = read(config_of("memory", step, data=[{"image": IMAGE, "mask": MASK}]))
    theirs = v2.functional.resize(torch.from_numpy(MASK)[None], list(size), v2.InterpolationMode.NEAREST_EXACT)
    assert (ours["mask"] != theirs[0].numpy()).mean() < 0.01  # Exact ties go either way.


@pytest.mark.parametrize("operation", OPERATIONS)
def test_each_operation_of_trivial_augment_at_each_strength(operation):
    step, oracle = TrivialAugment(Memory([{"image": IMAGE}])), v2.TrivialAugmentWide()
    names = {name.lower(): name for name in oracle._AUGMENTATION_SPACE}
    assert len(names) == len(OPERATIONS)
    name = names[operation.replace("_", "")]
    magnitudes, signed = oracle._AUGMENTATION_SPACE[name]
    table = magnitudes(31, *MASK.shape)
    if name.startswith("Translate"):  # In float32, a shift of 16 comes out just below.
        table = table.round(decimals=3)
    for level in range(31):
        for draw, sign in ((0, 1), (0.9, -1)):
            draws = (OPERATIONS.index(operation) + 0.5) / len(OPERATIONS), (level + 0.5) / 31, draw
            magnitude = 0.0 if table is None else float(table[level]) * (sign if signed else 1)
            theirs = oracle._apply_image_or_video_transform(
                tensor(IMAGE), name, magnitude, oracle.interpolation, oracle._fill
            )
            assert (np.abs(step.warp(IMAGE, draws)[0] - array(theirs)) > 2).mean() < 0.02, (level, sign)


def assert_same_distribution(ours, theirs):
    """Kolmogorov and Smirnov's test, at a level of 0.001."""
    ours, theirs = np.sort(ours), np.sort(theirs)
    both = np.concatenate([ours, theirs])
    gap = np.searchsorted(ours, both, "right") / len(ours) - np.searchsorted(theirs, both, "right") / len(theirs)
    assert np.abs(gap).max() < 1.95 * np.sqrt(1 / len(ours) + 1 / len(theirs))


def test_trivial_augment_draws_alike():
    torch.manual_seed(0)
    ours = [
        s["image"].astype(int)
        for s in read(config_of("memory", {"repeat": 1500}, "trivial_augment", data=[{"image": IMAGE}]))
    ]
    theirs = [array(v2.TrivialAugmentWide()(tensor(IMAGE))) for _ in ours]
    assert_same_distribution(*([np.abs(image - IMAGE).mean() // 4 for image in each] for each in (ours, theirs)))


def test_random_erasing_draws_alike():
    torch.manual_seed(0)
    image = np.ones((40, 60, 1), np.uint8)
    ours = [s["image"] for s in read(config_of("memory", {"repeat": 3000}, "random_erasing", data=[{"image": image}]))]
    theirs = [array(v2.RandomErasing()(tensor(image))) for _ in ours]
    boxes = [np.array([cv2.boundingRect((one == 0).astype(np.uint8)) for one in each]) for each in (ours, theirs)]
    for column in range(4):
        assert_same_distribution(boxes[0][:, column], boxes[1][:, column])


@pytest.mark.parametrize("options", [{"alpha": 0.2}, {"alpha": 0, "cutmix_alpha": 1}])
def test_mixup_and_cutmix_draw_alike_and_pair_alike(options):
    torch.manual_seed(0)
    images = np.arange(3, dtype=np.float32)[:, None, None, None] * np.ones((3, 1, 16, 24), np.float32)
    steps = {"repeat": 1500}, {"batch": 3}, {"mixup": {"num_classes": 3, **options}}
    ours = [
        (b["image"], b["label"])
        for b in read(config_of("memory", *steps, data={"image": images, "label": np.arange(3)}))
    ]
    oracle = v2.MixUp(alpha=0.2, num_classes=3) if options["alpha"] else v2.CutMix(alpha=1.0, num_classes=3)
    theirs = [[part.numpy() for part in oracle(torch.from_numpy(images), torch.arange(3))] for _ in ours]
    for measure in (lambda image, _: image[1].mean(), lambda _, label: label[1, 0], lambda _, label: label[1, 2]):
        assert_same_distribution(*([round(float(measure(*pair)), 3) for pair in each] for each in (ours, theirs)))
