"""Write CIFAR, or one epoch of any config's reader, as Parquet, record or token files."""

import argparse
import itertools
from collections.abc import Iterator

import numpy as np

from ...readers import (
    Cifar10ToMR,
    Cifar100ToMR,
    Field,
    LMDBWriter,
    MindRecordWriter,
    Multiprocess,
    ReaderBase,
    ReaderHolder,
    TFRecordWriter,
)
from ...readers.engine import Sample, Spec, roles_of, walk
from ...readers.engine.spec import infer_spec
from ...readers.errors import require, require_choice
from ...readers.files.arrow import ParquetWriter
from ...readers.files.tokens.writer import TokenWriter
from ...readers.files.writer import Writer
from ...readers.host.opencv import cv2
from ...registry.build import build
from ...registry.main import hold, open_section, plan_of
from ...registry.plan import Plan
from ...registry.sections import reconcile
from ..common import add_config_arguments, config_from, with_progress
from ..unbatch import samples_of

_CONVERTERS = {"cifar10": Cifar10ToMR, "cifar100": Cifar100ToMR}
_FORMS = (
    "feedline convert cifar10|cifar100 SOURCE DESTINATION",
    "feedline convert -c CONFIG --to parquet|mindrecord|tfrecord|lmdb|tokens DESTINATION",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "\n       ".join(f"{form} [options]" for form in _FORMS)
    parser.add_argument("words", nargs="+", help=argparse.SUPPRESS)
    add_config_arguments(parser, required=False)
    parser.add_argument(
        "--to", choices=["mindrecord", "tfrecord", "lmdb", "parquet", "tokens"], help="the format to write"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an existing destination")
    parser.add_argument("--index", action="append", metavar="FIELD", help="MindRecord: an index field; may be repeated")
    parser.add_argument("--shards", type=int, help="--to mindrecord: the number of files; default: 1")
    parser.add_argument("--compression", choices=["gzip", "zlib"], help="--to tfrecord: default: none")


def run(options: argparse.Namespace) -> None:
    form = len(options.words), bool(options.config), bool(options.to)
    require(form in ((3, False, False), (1, True, True)), f"Write `{_FORMS[0]}` or `{_FORMS[1]}`.")
    require(options.index is None or options.to in (None, "mindrecord"), "--index applies only to MindRecord.")
    require(options.shards is None or options.to == "mindrecord", "--shards applies only to --to mindrecord.")
    require(options.compression is None or options.to == "tfrecord", "--compression applies only to --to tfrecord.")
    if options.config:
        _convert_epoch(options, *options.words)
        return
    kind, source, destination = options.words
    require_choice("The data set", kind, _CONVERTERS)
    _CONVERTERS[kind](source, destination, options.overwrite).transform(options.index)
    print(f"Wrote {destination} and {destination}_test")


def _convert_epoch(options: argparse.Namespace, destination: str) -> None:
    with _opened(options) as holder:
        reader = holder.reader
        require(not reader.endless, "This reader never ends. Remove its `repeat`, or add a `take`.")
        samples: Iterator[Sample] = (
            sample for batch in with_progress(holder, "convert") for sample in samples_of(batch, reader)
        )
        writer: Writer
        if options.to == "mindrecord":
            first = list(itertools.islice(samples, 32)) if reader.batched else []
            samples, schema = itertools.chain(first, samples), _widened(infer_spec(first) or reader.spec)
            require(schema, "The reader has no samples, so their fields are unknown. Check its path.")
            shards = 1 if options.shards is None else options.shards
            writer = MindRecordWriter(destination, schema, options.index, shards, options.overwrite)
        elif options.to == "parquet":
            writer = ParquetWriter(destination, class_names=_class_names(reader), overwrite=options.overwrite)
        elif options.to == "tokens":
            writer = TokenWriter(destination, _token_dtype(reader), options.overwrite)
        elif options.to == "tfrecord":
            writer = TFRecordWriter(destination, None, options.compression, options.overwrite)
        else:
            writer, samples = LMDBWriter(destination, options.overwrite), map(_as_lmdb_row, samples)
        count = tokens = 0
        with writer:
            for sample in samples:
                writer.write(sample)
                count += 1
                tokens += len(sample["input_ids"]) if options.to == "tokens" else 0
        bad = f"; {sum(holder.bad_samples.values()):,} bad ones were skipped" if holder.bad_samples else ""
    if options.to == "tokens":
        name = destination.removesuffix(".bin")
        print(f"Wrote {tokens:,} tokens of {count:,} documents to {name}.bin and .idx{bad}")
        return
    print(f"Wrote {count:,} samples to {destination}{'*' if (options.shards or 1) > 1 else ''}{bad}")


def _opened(options: argparse.Namespace) -> ReaderHolder:
    """A plain holder, because PaddleOCR's would drop the fields' names."""
    config, name = open_section(config_from(options), options.mode)
    plan = plan_of(config, name, options.mode)
    reconcile(config, name, options.mode, plan)
    _each_sample_once(plan)
    reader = build(config, plan)
    if options.to == "tokens" and not any(step.traits.reads_ahead for step in walk(reader)):
        reader = Multiprocess(reader)
    return hold(config, name, reader)


def _each_sample_once(plan: Plan) -> None:
    """Training drops or repeats a few samples to keep its batches even. Only a shard with an id takes a part."""
    plan.on_error = "skip" if plan.on_error == "replace" else plan.on_error
    if plan.source.options.get("shard_by") and plan.source.options.get("shard_id") is None:
        plan.source.options.update(shard_by=None, num_shards=None)
    for step in plan.steps:
        if step.traits.rows == "batches" and step.options.get("drop_last"):
            step.options["drop_last"] = False
        if step.traits.guards and step.options.get("action") == "replace":
            step.options["action"] = "skip"
        if step.traits.name == "Shard":
            step.options.update(remainder="keep", **{"num_shards": 1} if step.options.get("shard_id") is None else {})
    for part in plan.parts:
        _each_sample_once(part)


def _token_dtype(reader: ReaderBase) -> str:
    """Half the size, where the step that makes the ids has a small vocabulary."""
    makers = [step for step in walk(reader) if "input_ids" in step.traits.roles]
    sizes = [
        step.tokenizer.library.get_vocab_size() if step.upstream else None
        for step in makers
        if hasattr(step, "tokenizer")
    ]
    return "uint16" if sizes and all(size and size <= 1 << 16 for size in sizes) else "int32"


def _class_names(reader: ReaderBase) -> dict[str, list[str]]:
    """The names of class numbers, unless several sources or a user's step could make them wrong."""
    if any(
        len(step.upstream) > 1 or (step.upstream and step.traits.users_code and step.traits.rows != "drops")
        for step in walk(reader)
    ):
        return {}
    return {
        name: list(role.classes)
        for name, role in roles_of(reader).items()
        if role.kind == "class" and not role.per_object
    }


def _widened(spec: Spec) -> Spec:
    """In MindRecord's types. An array's first axis is left free, since a spec may come from a few samples."""
    schema = {}
    for name, field in spec.items():
        dtype, shape = field.dtype, field.shape
        if dtype.kind in "biuf":
            choices = (np.float32, np.float64) if dtype.kind == "f" else (np.int32, np.int64)
            dtype = np.dtype(choices[not np.can_cast(dtype, choices[0])])
        schema[name] = Field(dtype, shape if None in shape or not shape else (None, *shape[1:]), field.lod_level)
    return schema


def _as_lmdb_row(sample: Sample) -> Sample:
    """A decoded image is stored as a PNG, and a class number as its digits."""
    require(
        sample.keys() == {"image", "label"},
        f"An LMDB row is image and label, and the samples have {list(sample)}. Add `rename` or `select` steps.",
    )
    image, label = sample["image"], sample["label"]
    if isinstance(image, np.ndarray):
        require(
            image.dtype == np.uint8 and image.size and image.ndim > 1 and image.shape[2:] in ((), (1,), (3,)),
            f"LMDB stores encoded images, or HWC uint8 ones as PNG, and this one is {image.dtype} {image.shape}. "
            "Leave out the steps from `decode_image` on.",
        )
        image = cv2.imencode(".png", image[..., ::-1] if image.ndim == 3 else image)[1].tobytes()
    # As `tfrecord` yields them.
    if isinstance(label, np.ndarray) and label.size == 1:
        label = label.item()
    if isinstance(label, bytes):
        label = label.decode(errors="surrogateescape")  # The writer refuses what is not UTF-8, and names the row.
    return {"image": image, "label": str(label) if isinstance(label, (int, np.integer)) else label}
