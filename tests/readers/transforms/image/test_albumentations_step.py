import os
import re

import numpy as np
import pytest
import yaml
from test_targets import NAMED, assert_on_shapes, scenes

from feedline.readers import ConfigError
from feedline.registry import check_reader
from support import ROOT, config_of, digests, needs, read

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
pytestmark = needs("albumentations")

MOVES = [
    "HorizontalFlip",
    {"OneOf": {"transforms": ["VerticalFlip", "Transpose"], "p": 0.8}},
    {"PadIfNeeded": {"min_height": 100, "min_width": 100}},
    {"RandomCrop": {"height": 56, "width": 56}},
]


def config(**options):
    return config_of("memory", {"repeat": 2}, {"albumentations": {**NAMED, **options}}, data=scenes())


def made():
    import albumentations as library

    steps = [library.HorizontalFlip(), library.RandomCrop(60, 80)]
    return library.Compose(steps, library.BboxParams("yolo", ["classes"], min_visibility=0.99), seed=3)


def test_masks_boxes_and_points_stay_on_their_shapes():
    samples = read(config(transforms=MOVES))
    for sample in samples:
        assert_on_shapes(sample, tight=True)
        for polygon, box in zip(sample["polygons"], sample["boxes"], strict=True):
            np.testing.assert_allclose(np.r_[polygon.min(axis=0), polygon.max(axis=0)].clip(0, 56), box, atol=0.01)
    assert 0 < sum(len(sample["boxes"]) for sample in samples) < 2 * sum(len(sample["boxes"]) for sample in scenes())


def test_each_sample_has_draws_of_its_own_in_any_worker():
    same = config_of(
        "memory", {"repeat": 12}, {"albumentations": {"transforms": [{"GaussNoise": {"p": 1}}]}}, data=scenes(1)
    )
    assert len(set(digests(read(same)))) == 12
    check_reader(same, workers=[2])
    check_reader(config(transforms=MOVES), workers=[2])


@pytest.mark.parametrize("kind", ["json", "yaml"])
def test_a_saved_pipeline_equals_the_object_and_keeps_its_limits(kind, tmp_path):
    import albumentations as library

    library.save(made(), str(tmp_path / f"a.{kind}"), data_format=kind)
    samples = read(config(path=tmp_path / f"a.{kind}"))
    assert (
        digests(samples) == digests(read(config(pipeline=made()))) == digests(read(config(pipeline=f"{__name__},made")))
    )
    boxes = np.concatenate([sample["boxes"] for sample in samples])
    assert (boxes[:, 2:] - boxes[:, :2]).min() > 13.9


def test_the_example_in_the_docs_runs():
    [step] = yaml.safe_load(
        re.search(r"```yml\n(- albumentations.*?)```", (ROOT / "docs/images.md").read_text("utf-8"), re.DOTALL)[1]
    )
    assert len(set(digests(read(config(**step["albumentations"]))))) > len(scenes())


def test_a_mask_is_padded_with_its_own_fill():
    step = {
        "albumentations": {"transforms": [{"Pad": {"padding": 2}}], "masks": "mask", "boxes": "boxes", "per_object": []}
    }
    assert read(config_of("memory", step, data=scenes(1)))[0]["mask"][0, 0] == 255


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transforms": ["HorizontalFlop"]}, "Did you mean 'HorizontalFlip'"),
        ({"transforms": [{"Rotate": {"limits": 5}}]}, "Did you mean 'limit'"),
        ({"transforms": ["RandomCrop"]}, "RandomCrop"),
        ({}, "one of transforms, path and pipeline"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(ConfigError, match=message):
        read(config(**options))


@pytest.mark.parametrize(
    "transform",
    [
        {"Resize": {"height": 160, "width": 100}},
        {"OneOf": [{"LongestMaxSize": {"max_size": 200}}]},
        {"RandomResizedCrop": {"size": [160, 160], "scale": [0.9, 1]}},
        {"Affine": {"scale": [2, 2], "fit_output": True, "p": 1}},
        {"HorizontalFlip": {"p": 1}},
    ],
    ids=lambda transform: next(iter(transform)),
)
def test_polygons_stay_on_their_shape(transform):
    image = np.zeros((20, 20, 3), np.uint8)
    image[5:10, 5:10] = 255
    data = [{"image": image, "polygons": [np.float32([[5, 5], [10, 5], [10, 10], [5, 10]])]}]
    [sample] = read(config_of("memory", {"albumentations": {"transforms": [transform]}}, data=data))
    weights = sample["image"][..., 0] / sample["image"][..., 0].sum()
    centre = [(weights * places).sum() + 0.5 for places in np.indices(weights.shape)[::-1]]
    np.testing.assert_allclose(sample["polygons"][0].mean(axis=0), centre, atol=0.1)


def test_additional_targets_and_the_frames_of_a_clip_get_the_same_draws():
    import albumentations

    image = np.arange(192, dtype=np.uint8).reshape(8, 8, 3)
    pipeline = albumentations.Compose([albumentations.RandomCrop(4, 4)], additional_targets={"depth": "image"})
    data = [{"image": np.stack([image] * 3), "depth": image}] * 4
    config = config_of("memory", {"albumentations": {"pipeline": pipeline}}, data=data)
    for sample in read(config):
        assert sample["image"].shape == (3, 4, 4, 3) and (sample["image"] == sample["depth"]).all()
    check_reader(config, workers=())
