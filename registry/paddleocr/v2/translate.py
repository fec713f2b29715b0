"""A `Train`, `Eval` or `Test` section into the plan of a native chain.

The operators come first, and `shuffle` and `shard` after them. The stream is the same either way, and so an
operator's partners come from all of the epoch's data and not from one rank's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ....readers import LMDB, Batch, Multiprocess, Shard, Shuffle
from ....readers.decorators.multi_scale import MultiScale, ResizeForBatch
from ....readers.errors import log, require, require_count, suggest
from ...config.keys import Config
from ...config.yaml_file import Key
from ...plan import Plan, Step
from .fields import JoinStacks, KeepKeys
from .foreign import ForeignCollate
from .operators import Chain
from .sources import DataSetLines, FirstFields, ShareOfLines, ShuffleOnce
from .transforms import arguments, mapping_at, translate_transforms
from .widths import SizedLines, SortByWidth, WidthBatches

SECTIONS = {"train": "Train", "eval": "Eval", "test": "Test"}
_SIMPLE = ("SimpleDataSet", "TextDetDataset", "TextRecDataset", "KieDataset")
_MULTI_SCALE = ("MultiScaleDataSet", "MSTextRecDataset")
DATA_SETS = (*_SIMPLE, *_MULTI_SCALE, "LMDBDataSet")


@dataclass
class _DataSet:
    section: str
    name: str
    data_dir: str
    transforms: Sequence[Any]
    label_file_list: Sequence[str] | None = None
    delimiter: str = "\t"
    ratio_list: Sequence[float] = (1.0,)
    ext_op_transform_idx: int | None = None
    ds_width: bool = False
    # The rest are feedline's own.
    ppocr_operators: Sequence[str] = ()
    stock_operators: Sequence[str] = ()
    on_error: Literal["raise", "skip", "replace"] | None = None
    max_bad_share: float = 0.99
    encoding: str = "utf-8"
    skip_lines: int = 0
    strip: bool = False
    quoted: bool = False


@dataclass
class _Loader:
    section: str
    batch_size_per_card: int
    drop_last: bool
    shuffle: bool
    num_workers: int | Literal["auto"]
    collate_fn: str | None = None


@dataclass
class _Sampler:
    section: str
    name: Literal["MultiScaleSampler"]
    scales: Sequence[int | Sequence[int]]
    first_bs: int = 128
    fix_bs: bool = True
    divided_factor: Sequence[int] = (8, 16)
    is_training: bool = True
    max_w: int = 480


class Translation(NamedTuple):
    plan: Plan
    #: The fields of a batch, in the order of its entries. None: as a collate class made them.
    keys: list[str] | None
    #: Whether each epoch takes another share of the lines.
    redraws: bool


def has_section(config: Mapping[str, Any], mode: str) -> bool:
    section = config.get(SECTIONS[mode])
    return isinstance(section, Mapping) and "dataset" in section


def translate(config: Config, name: str, rank: tuple[int, int] | None = None, epoch: int = 0) -> Translation:
    """`rank` is this one and their number, by default the launcher's. `epoch` is that of the shrink schedule."""
    section, training = mapping_at(config, (name,), config.get(name)), name == "Train"
    key = (name, "dataset")
    if (kind := mapping_at(config, key, section.get("dataset")).get("name")) not in DATA_SETS:
        raise config.error(
            (*key, "name"),
            f"feedline has no data set {kind!r}. {suggest(kind, DATA_SETS)} Only build_dataloader can leave another "
            "to PaddleOCR.",
        )
    data, loader = _read(config, _DataSet, name, "dataset"), _read(config, _Loader, name, "loader")
    sampler = _read(config, _Sampler, name, "sampler") if training and "sampler" in section else None
    if (kind in _MULTI_SCALE) != (sampler is not None):
        raise config.error((*key, "name"), "MultiScaleDataSet and a sampler need each other, and work in Train only.")
    ratios = data.ratio_list
    if not ratios or not all(0 <= ratio <= 1 for ratio in ratios):
        raise config.error(
            (*key, "ratio_list"), f"a ratio is from 0 to 1, not {ratios}. To repeat a file, list it twice."
        )
    partial = min(ratios) < 1 and kind != "LMDBDataSet"
    if min(ratios) < 1 and not partial:
        log.warning("%sratio_list has no effect on an LMDBDataSet.", config.place((*key, "ratio_list")))

    partners = (1 if kind == "LMDBDataSet" else 2) if data.ext_op_transform_idx is None else data.ext_op_transform_idx
    chain, keys = translate_transforms(
        config, (*key, "transforms"), data.transforms, partners, data.ppocr_operators, data.stock_operators
    )
    if "KeepKeys" in data.ppocr_operators:
        raise config.error((*key, "ppocr_operators"), "KeepKeys cannot come from ppocr. Remove it from this list.")
    first = []
    if partial:
        options = {"ratios": ratios, "redraw": training}
        first.append(Step((*key, "ratio_list"), "ratio_list", ShareOfLines, options))
    if kind != "LMDBDataSet":
        first.append(Step(key, "first_fields", FirstFields, {"epoch": None if partial and training else epoch}))

    on_error = data.on_error or ("replace" if training else "skip")
    if sampler is None:
        _add_batches(config, chain, keys, loader, rank, data.name in _SIMPLE)
    else:
        with config.at((name, "sampler")):
            _add_scaled_batches(chain, keys, sampler, data.ds_width, rank)
    own_collate = _add_collate_and_workers(config, chain, keys, loader, data.ppocr_operators, on_error)
    with config.at(key):
        plan = Plan(_source(key, data), first + chain.steps, {}, on_error, data.max_bad_share, False)
    return Translation(plan, None if own_collate else keys, partial and training)


def _read(config: Config, kind: Any, name: str, part: str) -> Any:
    return kind(name, **arguments(config, (name, part), kind, mapping_at(config, (name, part), config[name].get(part))))


def _source(key: Key, data: _DataSet) -> Step:
    if data.name == "LMDBDataSet":
        return Step((*key, "data_dir"), data.name, LMDB, {"path": data.data_dir})
    require(data.label_file_list, "label_file_list is missing. Add it.")
    options = {name: getattr(data, name) for name in ("delimiter", "encoding", "skip_lines", "strip", "quoted")}
    options.update(path=data.label_file_list, root=data.data_dir, with_path=True, extra_columns="ignore")
    return Step(key, data.name, SizedLines if data.ds_width and data.name in _MULTI_SCALE else DataSetLines, options)


def _add_shard(chain: Chain, rank: tuple[int, int] | None, remainder: str) -> None:
    given = {} if rank is None else {"shard_id": rank[0], "num_shards": rank[1]}
    chain.add(Shard, "shard", remainder=remainder, **given)


def _add_batches(
    config: Config, chain: Chain, keys: list[str], loader: _Loader, rank: tuple[int, int] | None, listed: bool
) -> None:
    chain.add(KeepKeys, keep_keys=keys)
    chain.key = (loader.section, "loader")
    if loader.shuffle:
        chain.add(Shuffle, "shuffle")
    elif loader.section == "Train" and listed and "Architecture" in config:
        chain.add(ShuffleOnce, "shuffle_once")  # PaddleOCR does, and its stock formula configs rely on it.
    elif loader.section == "Train" and listed:
        log.warning(
            "Train has shuffle: false, and with no Architecture this is no training of PaddleOCR's, so its lines "
            "come in file order. To train on them, set Train.loader.shuffle to true."
        )
    if loader.section == "Train":
        _add_shard(chain, rank, "pad")
    chain.key += ("batch_size_per_card",)
    chain.add(Batch, "batch", batch_size=loader.batch_size_per_card, drop_last=loader.drop_last)


def _add_scaled_batches(
    chain: Chain, keys: list[str], sampler: _Sampler, by_width: bool, rank: tuple[int, int] | None
) -> None:
    scales = [list(scale) if isinstance(scale, Sequence) else [scale, scale] for scale in sampler.scales]
    valid = scales and all(len(pair) == 2 and min(pair) > 0 for pair in (*scales, sampler.divided_factor))
    require(valid, "scales and divided_factor must be made of [width, height] pairs above 0.")
    require_count("first_bs", sampler.first_bs)
    (width, height), (across, down) = scales[0], sampler.divided_factor
    sizes = [[h // down * down, w // across * across] for w, h in scales] if sampler.is_training else [[height, width]]
    require(min(map(min, sizes)) > 0, "a scale is smaller than its divided_factor.")
    pixels = width * height * sampler.first_bs
    counts = [sampler.first_bs if sampler.fix_bs else max(1, pixels // (h * w)) for h, w in sizes]

    chain.add(ResizeForBatch, "resize_for_batch", size=sizes[0])
    chain.normalize_line()
    chain.add(KeepKeys, keep_keys=keys)
    chain.key = (sampler.section, "sampler")
    if by_width:
        chain.add(SortByWidth, "ds_width")
    elif sampler.is_training:
        chain.add(Shuffle, "shuffle")
    _add_shard(chain, rank, "drop")
    if by_width:
        chain.add(WidthBatches, sampler.name, sizes=sizes, batch_size=counts, max_width=sampler.max_w)
    else:
        chain.add(MultiScale, sampler.name, sizes=sizes, batch_size=counts)


def _add_collate_and_workers(
    config: Config, chain: Chain, keys: list[str], loader: _Loader, forced: Sequence[str], on_error: str
) -> bool:
    """Returns whether the collate class is the user's."""
    key, name = (loader.section, "loader"), loader.collate_fn
    own = name is not None and (name != "SSLRotateCollate" or name in forced)
    chain.key = (*key, "collate_fn")
    if own:
        chain.steps[-1].options["lists"] = list(dict.fromkeys(keys))
        chain.add(ForeignCollate, name, name=name, keys=keys)
    elif name is not None:
        chain.add(JoinStacks, name)
    count = (config.get("Global") or {}).get("num_workers")
    workers = {"num_workers": loader.num_workers if count is None else count}
    # Where samples are dropped the caller makes the batches, and they are not to go back to the workers.
    last = len(chain.steps) - (name is not None and on_error == "skip")
    chain.steps.insert(last, Step((*key, "num_workers"), "multiprocess", Multiprocess, workers))
    return own
