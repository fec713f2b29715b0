"""Each workload in the other loaders, as their users would write it.

A loader is a function of (workload, folder). It returns another, which yields each batch's main array for one epoch.
"""

import math
import random
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from workloads import BATCH_SIZE, MEAN, SAMPLES, STD, TOKEN_FIELDS, WORKERS, cifar_arrays, items, label_ids, preparer

Epoch = Callable[[], Iterable[Any]]


def pytorch(workload: str, folder: Path) -> Epoch:
    import torch

    torch.set_num_threads(1)
    listed, prepare = items(workload, folder), preparer(workload)

    class Samples(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return len(listed)

        def __getitem__(self, index: int) -> Any:
            return prepare(listed[index])

    loader = torch.utils.data.DataLoader(
        Samples(), batch_size=BATCH_SIZE[workload], shuffle=True, num_workers=WORKERS, persistent_workers=True
    )
    return lambda: (images for images, _ in loader)


def _shuffled_groups(listed: list[Any], size: int) -> list[list[Any]]:
    order = random.sample(listed, len(listed))
    return [order[start : start + size] for start in range(0, len(order), size)]


def spdl(workload: str, folder: Path) -> Epoch:
    from spdl.pipeline import PipelineBuilder

    listed, prepare = items(workload, folder), preparer(workload)

    def make_batch(group: list[Any]) -> Any:
        images, labels = zip(*(prepare(item) for item in group), strict=True)
        return np.stack(images), np.stack(labels)

    def epoch() -> Iterable[Any]:
        builder = PipelineBuilder().add_source(_shuffled_groups(listed, BATCH_SIZE[workload]))
        pipeline = builder.pipe(make_batch, concurrency=WORKERS).add_sink(4).build(num_threads=WORKERS)
        with pipeline.auto_stop():
            yield from (images for images, _ in pipeline)

    return epoch


def paddle(workload: str, folder: Path) -> Epoch:
    """PaddleOCR 1.x's pattern: a generator of sample lists for each worker, merged by `multiprocess_reader`."""
    from functools import partial

    from paddle.reader import multiprocess_reader

    listed, prepare = items(workload, folder), preparer(workload)

    def lane(number: int) -> Iterable[Any]:
        for group in _shuffled_groups(listed[number::WORKERS], BATCH_SIZE[workload]):
            yield list(map(prepare, group))

    return multiprocess_reader([partial(lane, number) for number in range(WORKERS)], use_pipe=False)


def dali(workload: str, folder: Path) -> Epoch:
    """Its CPU operators. It has no label encoder, so on `ocr` it does less than the others."""
    from nvidia.dali import Pipeline, fn, tfrecord, types

    size = BATCH_SIZE[workload]

    def finished(images: Any) -> Any:
        mean, std = (255 * MEAN).tolist(), (255 * STD).tolist()
        return fn.crop_mirror_normalize(images, mean=mean, std=std, mirror=fn.random.coin_flip())

    with Pipeline(batch_size=size, num_threads=WORKERS, device_id=None) as pipeline:
        if workload == "tokens":
            record = fn.readers.tfrecord(
                path=f"{folder}/train.tfrecord",
                index_path=f"{folder}/train.index",
                features=dict.fromkeys(TOKEN_FIELDS, tfrecord.FixedLenFeature([128], tfrecord.int64, 0)),
                random_shuffle=True,
                initial_fill=10_000,
            )
            outputs = [fn.cast(record[name], dtype=types.INT32) for name in TOKEN_FIELDS]
        elif workload == "cifar":
            pixels, rng = cifar_arrays(folder)[0], np.random.default_rng()
            images = fn.external_source(lambda: pixels[rng.integers(len(pixels), size=size)], layout="HWC")
            corner = fn.random.uniform(values=list(range(-4, 5)), shape=[2], dtype=types.INT32)
            outputs = [
                finished(fn.slice(images, start=corner, shape=[32, 32], axes=[0, 1], out_of_bounds_policy="pad"))
            ]
        else:
            files, labels = fn.readers.file(files=[path for path, _ in items(workload, folder)], random_shuffle=True)
            if workload == "photo":
                parts = fn.decoders.image_random_crop(files, random_area=[0.08, 1], random_aspect_ratio=[0.75, 4 / 3])
                images = finished(fn.resize(parts, size=[224, 224], antialias=False))
            else:
                words = fn.resize(fn.decoders.image(files), resize_y=32, antialias=False)
                images = fn.crop_mirror_normalize(
                    words, mean=127.5, std=127.5, crop=[32, 320], crop_pos_x=0, out_of_bounds_policy="pad"
                )
            outputs = [images, labels]
        pipeline.set_outputs(*outputs)
    pipeline.build()

    def epoch() -> Iterable[Any]:
        for _ in range(SAMPLES[workload] // size):
            batch = pipeline.run()[0]
            yield np.asarray(batch.as_tensor()) if batch.is_dense_tensor() else np.stack(list(map(np.asarray, batch)))

    return epoch


def ffcv(workload: str, folder: Path) -> Epoch:
    """It reads a file of its own, which is written first. Its batches keep the channels last in memory."""
    import cv2
    import torch
    from ffcv import fields, transforms
    from ffcv.fields import decoders
    from ffcv.loader import Loader, OrderOption
    from ffcv.writer import DatasetWriter

    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    if workload == "cifar":
        stored, steps = fields.RGBImageField("raw"), [decoders.SimpleRGBImageDecoder(), transforms.RandomTranslate(4)]
    else:
        stored, steps = (
            fields.RGBImageField("jpg", jpeg_quality=95),
            [decoders.RandomResizedCropRGBImageDecoder((224, 224))],
        )
    path = folder / "ffcv.beton"
    if not path.exists():
        listed = items(workload, folder)
        if workload == "photo":
            listed = [(cv2.imread(file, cv2.IMREAD_COLOR_RGB), int(label)) for file, label in listed]
        with tempfile.TemporaryDirectory(dir=folder) as unfinished:
            writer = DatasetWriter(f"{unfinished}/data", {"image": stored, "label": fields.IntField()}, num_workers=1)
            writer.from_indexed_dataset(listed)
            Path(unfinished, "data").rename(path)
    steps += [transforms.RandomHorizontalFlip(), transforms.NormalizeImage(255.0 * MEAN, 255.0 * STD, np.float32)]
    pipelines = {
        "image": [*steps, transforms.ToTensor(), transforms.ToTorchImage()],
        "label": [decoders.IntDecoder(), transforms.ToTensor()],
    }
    loader = Loader(str(path), BATCH_SIZE[workload], num_workers=WORKERS, order=OrderOption.RANDOM, pipelines=pipelines)
    return lambda: (batch[0] for batch in loader)


def _tf_dataset(workload: str, folder: Path) -> Any:
    import tensorflow as tf

    size, auto = BATCH_SIZE[workload], tf.data.AUTOTUNE

    def finished(image: Any) -> Any:
        mirrored = tf.cast(tf.image.random_flip_left_right(image), tf.float32)
        return tf.transpose((mirrored - 255 * MEAN) / (255 * STD), [2, 0, 1])

    def ocr(path: Any) -> Any:
        word = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
        width = tf.cast(tf.math.ceil(32 * tf.shape(word)[1] / tf.shape(word)[0]), tf.int32)
        scaled = tf.image.resize(word, [32, tf.minimum(width, 320)]) * (2 / 255) - 1
        return tf.transpose(tf.image.pad_to_bounding_box(scaled, 0, 0, 32, 320), [2, 0, 1])

    def photo(path: Any) -> Any:
        data = tf.io.read_file(path)
        corner, sides, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(data),
            [[[0.0, 0.0, 1.0, 1.0]]],
            min_object_covered=0,
            aspect_ratio_range=[0.75, 4 / 3],
            area_range=[0.08, 1],
            max_attempts=10,
        )
        part = tf.io.decode_and_crop_jpeg(data, [corner[0], corner[1], sides[0], sides[1]], channels=3)
        return finished(tf.image.resize(part, [224, 224]))

    def cifar(pixels: Any) -> Any:
        return finished(tf.image.random_crop(tf.image.pad_to_bounding_box(pixels, 4, 4, 40, 40), [32, 32, 3]))

    def tokens(records: Any) -> Any:
        fields = tf.io.parse_example(records, dict.fromkeys(TOKEN_FIELDS, tf.io.FixedLenFeature([128], tf.int64)))
        return tuple(tf.cast(fields[name], tf.int32) for name in TOKEN_FIELDS)

    if workload == "tokens":
        dataset = tf.data.TFRecordDataset(f"{folder}/train.tfrecord").shuffle(10_000).batch(size).map(tokens, auto)
    else:
        inputs, labels = zip(*items(workload, folder), strict=True)
        targets = np.array([label_ids(label) if workload == "ocr" else int(label) for label in labels])
        prepare = {"ocr": ocr, "photo": photo, "cifar": cifar}[workload]
        dataset = tf.data.Dataset.from_tensor_slices((np.array(inputs), targets)).shuffle(len(targets))
        dataset = dataset.map(lambda image, target: (prepare(image), target), auto).batch(size)
    return dataset


def tfdata(workload: str, folder: Path) -> Epoch:
    dataset = _tf_dataset(workload, folder).prefetch(2)
    return lambda: (batch[0] for batch in dataset)


def tfdata_endless(workload: str, folder: Path) -> Epoch:
    """One iterator for all epochs. With a new one for each, epoch times cluster at 0.64 s, 1.28 s, 2.56 s and so on."""
    batches = iter(_tf_dataset(workload, folder).repeat().prefetch(2))
    return lambda: (next(batches)[0] for _ in range(math.ceil(SAMPLES[workload] / BATCH_SIZE[workload])))
