"""The fused kernel gives the bits of the steps that it stands in for, and their failures."""

import os
import random
import struct
import sys

import cv2
import numpy as np
import pytest

import fuzzing
from feedline import readers
from feedline.readers import DataError, Profiler, kernels
from feedline.readers.engine.chain import walk
from feedline.readers.kernels import jpeg, render
from feedline.registry import reader_main
from kernel_paths import COMPILED, ON_X86, kernels_set, needs_kernels
from support import config_of, digests, encoded, picture

pytestmark = needs_kernels
PHOTO = ["decode_image", {"random_resized_crop": 24}, "random_horizontal_flip", "normalize"]


@pytest.fixture
def rendered(monkeypatch):
    """The type of each image that the kernel has written."""
    seen, original = [], render.render

    def watched(images, *arguments):
        result = original(images, *arguments)
        seen.extend(type(image) for image, done in zip(images, result.done, strict=True) if done)
        return result

    if not ON_X86:
        pytest.skip("the kernels resize on x86 only")
    with kernels_set("portable"):
        assert render.resizes()  # Its trial is made once, and is not to be counted.
    monkeypatch.setattr(render, "render", watched)
    return seen


def outcome(config):
    try:
        with reader_main(config, "train") as reader:
            return digests(reader), dict(reader.bad_samples)
    except readers.ReaderError as error:
        return type(error), str(error)


def same_on_every_path(config):
    with kernels_set("off"):
        plain = outcome(config)
    for setting in COMPILED:
        with kernels_set(setting):
            assert outcome(config) == plain, (setting, config["TrainReader"]["decorators"])
    return plain


def random_steps(rng, channels):
    def size():
        return [rng.randint(1, 45), rng.randint(1, 70)]

    def crop():
        fill = rng.choice([0, 77, [rng.randrange(256) for _ in range(channels)]])
        mode = rng.choice(["constant"] * 5 + ["edge"])
        padding = rng.choice([0, 3, [1, 2, 30, 4], 50])
        return {
            "size": size(),
            "padding": padding,
            "pad_if_needed": rng.random() < 0.8,
            "fill": fill,
            "padding_mode": mode,
        }

    makers = [
        lambda: {"random_crop": crop()},
        lambda: {"center_crop": {"size": size()}},
        lambda: {
            "resize": {"size": rng.choice([size(), 20]), "interpolation": rng.choice(["bilinear"] * 5 + ["area"])}
        },
        lambda: {"random_resized_crop": {"size": size()}},
        lambda: {"random_resized_crop": {"size": size(), "antialias": True}},
        lambda: {"resize": {"size": size(), "antialias": True, "interpolation": rng.choice(["bilinear", "bicubic"])}},
        lambda: {"letterbox": {"size": size(), "enlarge": rng.random() < 0.7, "center": rng.random() < 0.7}},
        lambda: {"random_resized_crop": {"size": size(), "interpolation": rng.choice(["bicubic", "area"])}},
        lambda: {"random_scale": {"scale": [0.4, 1.6]}},
        lambda: {"resize_pad": {"size": size(), "fill": rng.choice([0, 200])}},
        lambda: "random_horizontal_flip",
        lambda: "random_vertical_flip",
    ]
    steps = [rng.choice(makers)() for _ in range(rng.randint(0, 4))]
    options = {"mean": [rng.random() for _ in range(rng.choice([1, channels]))], "std": rng.uniform(0.1, 1)}
    options["layout"] = rng.choice(["CHW", "CHW", "HWC"])
    if steps and "resize_pad" in steps[-1] and rng.random() < 0.6:
        options["padding"] = rng.choice([0, -1.7])
    return [*steps, rng.choice([{"normalize": options}] * 5 + ["to_tensor"])]


def random_arrays(rng, channels):
    """Five images, or a stack of five, with any strides."""
    numbers = np.random.default_rng(rng.getrandbits(32))

    def view(*leading):
        whole = numbers.integers(0, 256, (*leading, rng.randint(5, 90), rng.randint(5, 90), channels), np.uint8)
        cuts = [slice(None), slice(None), slice(1, -2), slice(None, None, -1), slice(None, None, 2)]
        image = whole[..., rng.choice(cuts), rng.choice(cuts), :: rng.choice([1, 1, 1, -1])]
        return image[..., 0] if flat else image

    flat = channels == 1 and rng.random() < 0.5
    return {"image": view(5)} if rng.random() < 0.4 else [{"image": view()} for _ in range(5)]


@pytest.mark.parametrize("seed", range(4))
def test_random_chains_on_arrays_of_any_size_and_stride(seed, rendered):
    rng = random.Random(seed)
    for _ in range(40):
        channels = rng.choice([1, 2, 3, 3, 3, 4])
        same_on_every_path(config_of("memory", *random_steps(rng, channels), data=random_arrays(rng, channels)))
    assert len(rendered) > 150


@pytest.mark.parametrize("seed", range(4))
def test_random_chains_on_jpegs(seed, rendered):
    rng = random.Random(seed)
    for _ in range(30):
        color = rng.choice(kernels.COLORS)
        files = [fuzzing.random_jpeg(rng, rng.randint(5, 90), rng.randint(5, 90)) for _ in range(4)]
        files.insert(rng.randrange(5), rng.choice([files[0], encoded(picture()), fuzzing.mutated(rng, files[0])]))
        steps = [{"decode_image": {"color": color}}, *random_steps(rng, 1 if color == "gray" else 3)]
        same_on_every_path(config_of("memory", *steps, data=[{"image": f} for f in files], on_error="skip"))
    assert rendered.count(bytes) > 30


@pytest.mark.parametrize("seed", range(4))
def test_random_chains_with_targets_exif_min_size_and_bytes_as_output(seed, rendered):
    rng = random.Random(seed)
    roles = {"boxes": {"role": "boxes"}, "ids": {"role": "mask"}, "points": {"role": "points"}}
    for _ in range(30):
        data, labelled = [], rng.random() < 0.6
        for _ in range(5):
            size, orientation = (rng.randint(5, 150), rng.randint(5, 150)), rng.choice([1, 1, *range(1, 9)])
            file = turned(fuzzing.random_jpeg(rng, *size[:: -1 if orientation > 4 else 1]), orientation)
            file = rng.choice([file] * 8 + [encoded(picture(*size)), file[:-40]])
            labels = {
                "boxes": [[1, 1, 4, 4], [2, 3, size[1] + 9, size[0]]],
                "labels": [1, 2],
                "ids": picture(*size)[..., 0],
            }
            labels.update(points=np.float32([[2, 3, 2]]), polygons=[np.float32([[0, 0], [5, 1], [3, 4]])])
            data.append({"image": file, **(labels if labelled else {})})
        decode = {
            "decode_image": {"min_size": rng.choice([None, 4, 15, 30]), **rng.choice([{"exif": True}] * 9 + [{}])}
        }
        steps = random_steps(rng, 3)[: rng.choice([None, -1])]
        same_on_every_path(config_of("memory", decode, *steps, data=data, on_error="skip", max_bad_share=1, spec=roles))
    assert min(map(rendered.count, (bytes, tuple, np.ndarray))) > 5


def test_colours_are_jittered_alike():
    rng, jitter = random.Random(0), {"brightness": 0.9, "contrast": 0.9, "saturation": 0.5, "hue": 0.5}
    for channels in (1, 3, 3, 3) * 5:
        same_on_every_path(config_of("memory", {"color_jitter": jitter}, data=random_arrays(rng, channels)))


def turned(data, orientation=6):
    """With the EXIF orientation of a camera held upright."""
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIHHI", 8, 1, 0x112, 3, 1, orientation, 0, 0)
    return data[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + data[2:]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("middle", [PHOTO[1:3], [{"resize_pad": {"size": [16, 64]}}], [{"resize": 10}]])
def test_unusual_files_among_plain_ones_keep_their_places(middle, workers, rendered):
    plain = [encoded(picture(30, 50, seed), ".jpg") for seed in range(6)]
    progressive = cv2.imencode(".jpg", picture(30, 50), [cv2.IMWRITE_JPEG_PROGRESSIVE, 1])[1].tobytes()
    unusual = [progressive, turned(plain[0]), plain[1][:-300], plain[2][:-2], encoded(picture(), ".png"), b"text"]
    data = [{"image": file, "n": n} for n, pair in enumerate(zip(plain, unusual, strict=True)) for file in pair]
    steps = ["decode_image", *middle, "normalize", {"batch": {"batch_size": 5, "pad": True}}]
    batches, bad = same_on_every_path(config_of("memory", *steps, data=data, on_error="skip", num_workers=workers))
    assert len(batches) == 2 and sum(bad.values()) == 2
    assert workers or bytes in rendered


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["decode_image", {"random_crop": 25}], "sample 1: the crop size 25x25 exceeds the image"),
        ([{"decode_image": {"max_pixels": 1000}}], "sample 0: the image is 30 x 40"),
    ],
)
def test_a_failure_names_its_sample(steps, message):
    data = [{"image": encoded(picture(height), ".jpg")} for height in (30, 20, 30)]
    kind, said = same_on_every_path(config_of("memory", *steps, "normalize", data=data))
    assert kind is DataError and message in said


@pytest.mark.skipif(sys.platform != "linux", reason="only forked workers inherit the patches")
@pytest.mark.parametrize("in_decoder", [False, True])
def test_a_crash_in_a_kernel_is_worked_around_or_names_its_sample(in_decoder, monkeypatch):
    files, caller = [encoded(picture(30, 50, seed), ".jpg") for seed in range(24)], os.getpid()
    config = config_of("memory", *PHOTO, {"batch": 4}, data=[{"image": file} for file in files], num_workers=1)

    def crash_in(module, name, is_fatal):
        def crashing(given, *arguments):
            if os.getpid() != caller and is_fatal(given):
                os._exit(139)
            return original(given, *arguments)

        original = getattr(module, name)
        monkeypatch.setattr(module, name, crashing)

    with kernels_set("portable"):
        sound = outcome(config)
        crash_in(render, "render", lambda images: any(type(image) is bytes and image == files[21] for image in images))
        if in_decoder:
            crash_in(jpeg, "decode", lambda data: data == files[21])
            said = outcome(config)[1]
            assert "sample 21" in said and "decode_image" in said
        else:
            assert outcome(config) == sound


@pytest.mark.parametrize("at", [1, 4])
def test_a_cache_before_or_after_the_fused_steps(at, rendered):
    data = [{"image": encoded(picture(30 + seed, 50, seed), ".jpg")} for seed in range(6)]
    steps = ["decode_image", {"resize": 20}, {"center_crop": 16}, "normalize", {"repeat": 2}, {"batch": 4}]
    steps.insert(at, "cache")
    assert len(same_on_every_path(config_of("memory", *steps, data=data))[0]) == 3
    assert (np.ndarray if at == 1 else bytes) in rendered


def test_polygons_still_follow(rendered):
    data = [{"image": encoded(picture(), ".jpg"), "polygons": [np.float32([[1, 2], [30, 4], [9, 15]])]}] * 3
    assert len(same_on_every_path(config_of("memory", *PHOTO, data=data))[0]) == 3


@pytest.mark.parametrize(
    ("base", "method", "at"),
    [
        (readers.DecodeImage, "apply", 0),
        (readers.RandomResizedCrop, "warp", 1),
        (readers.RandomResizedCrop, "image_of", 1),
        (readers.RandomHorizontalFlip, "apply", 2),
        (readers.RandomHorizontalFlip, "load_rows", 2),
        (readers.Normalize, "apply", 3),
    ],
)
def test_an_override_is_never_passed_over(base, method, at):
    calls = []

    def override(self, *arguments):
        calls.append(method)
        return getattr(base, method)(self, *arguments)

    with kernels_set("portable"):
        chain = readers.Memory([{"image": encoded(picture(), ".jpg")}] * 3)
        classes = [readers.DecodeImage, readers.RandomResizedCrop, readers.RandomHorizontalFlip, readers.Normalize]
        classes[at] = type("Own", (base,), {method: override})
        for cls, options in zip(classes, [(), (8,), (), ()], strict=True):
            chain = cls(chain, *options)
        calls.clear()
        assert len(list(chain)) == 3
    assert len(calls) >= (1 if method == "load_rows" else 3)


@pytest.mark.parametrize(("method", "at"), [("apply", 0), ("warp", 1), ("warp", 2), ("apply", 3)])
def test_nor_is_one_that_is_set_on_a_step_between_epochs(method, at, rendered):
    calls, steps = [], [readers.Memory([{"image": encoded(picture(), ".jpg")}] * 3)]
    with kernels_set("portable"):
        steps += [readers.DecodeImage(steps[-1])]
        steps += [readers.RandomResizedCrop(steps[-1], 8)]
        steps += [readers.RandomHorizontalFlip(steps[-1])]
        steps += [readers.Normalize(steps[-1])]
        assert len(list(steps[-1])) == 3 and bytes in rendered
        original = getattr(steps[at + 1], method)
        setattr(steps[at + 1], method, lambda *arguments: calls.append(method) or original(*arguments))
        assert len(list(steps[-1])) == 3
    assert len(calls) >= 3


def test_the_profiler_charges_decoding_to_the_decoder(rendered):
    config = config_of("memory", *PHOTO, {"batch": 4}, data=[{"image": encoded(picture(200, 300), ".jpg")}] * 8)
    with kernels_set("portable"), reader_main(config, "train") as reader, Profiler(reader) as profile:
        list(reader)
    costs = [profile._recording.costs[step.facts.uid] for step in walk(reader.reader)][1:5]
    assert rendered.count(bytes) >= 8
    assert [cost.loaded_rows for cost in costs] == [8] * 4
    assert all(cost.in_caller > 0 for cost in costs)


def test_arguments_that_do_not_fit_are_refused_or_declined():
    levels = np.tile(render.channel_levels((0, 1, 0), 0, np.arange(256, dtype=np.float32)), 3)
    sound, out = np.int32([[0, 20, 8, 0, 8, 0, 1], [0, 40, 8, 0, 8, 0, 1]]), np.empty((1, 3, 8, 8), np.float32)
    with kernels_set("on"):
        assert render.render((picture(),), "rgb", sound, levels, True, out).done.all()
        for column, value in [(0, 1), (0, -1), (1, 41), (2, 0), (3, -1), (4, 9), (5, 2**31 - 1), (6, 2)]:
            axes = sound.copy()
            axes[1, column] = value
            assert not render.render((picture(),), "rgb", axes, levels, True, out).done.any()
        assert not render.render((picture().astype(np.int8),), "rgb", sound, levels, True, out).done.any()
        for arguments in [(sound[:1], levels, True, out), (sound, levels[1:], True, out), (sound, levels, False, out)]:
            with pytest.raises(ValueError, match="do not fit"):
                render.render((picture(),), "rgb", *arguments)
