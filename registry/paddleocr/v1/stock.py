"""PaddleOCR's stock readers as native sections. The keys that each reads are its function's signature."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ....readers.engine import Sample
from ....readers.errors import require
from ....readers.host.ranks import rank_and_world_size
from ....readers.storage.locations import PathName, Paths
from ...names import resolve
from ..characters import CharacterOps
from . import layouts
from .section import Section, Translation
from .sources import InferImages, ListedImages, RawLines
from .steps import EncodeLabel, EncodeWith, Process, ResizeOrWiden, SampleLists

_DB = "ppocr.data.det.db_process,DBProcess"
_NOT_PROVIDED = ("ppocr.data.det.east_process,EASTProcess", "ppocr.data.det.sast_process,SASTProcess")
_DB_NORMALIZE = {"normalize": {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}}


@dataclass
class _Chain:
    source: dict[str, Any]
    steps: list[Any]
    layout: Callable[[Sample], list[Any]]
    batched: bool = True
    #: A user's process_function, which comes after the steps.
    process: Any = None


def recognition_from_list(section: Section) -> Translation:
    return _finish(section, _recognition(section, _label_list))


def recognition_from_lmdb(section: Section) -> Translation:
    return _finish(section, _recognition(section, _lmdb))


def direction(section: Section) -> Translation:
    return _finish(section, section.read(_direction))


def detection_train(section: Section) -> Translation:
    _require_mode(section, section.mode == "train", "EvalTestReader")
    return _finish(section, section.read(_detection_train))


def detection_test(section: Section) -> Translation:
    _require_mode(section, section.mode != "train", "TrainReader")
    return _finish(section, section.read(_detection_test))


def _require_mode(section: Section, fits: bool, other: str) -> None:
    if not fits:
        raise section.config.error(section.key("reader_function"), f"mode {section.mode} needs the class {other}.")


# Sources


def _label_list(
    section: Section,
    label_file_path: Paths,
    img_set_dir: PathName = "",
    delimiter: str = "\t",
    encoding: str = "utf-8",
    skip_lines: int = 0,
    strip: bool = False,
    quoted: bool = False,
) -> dict[str, Any]:
    """PaddleOCR lacks the keys from `delimiter` on, but the messages about a label list advise them."""
    form = {"delimiter": delimiter, "encoding": encoding, "skip_lines": skip_lines, "strip": strip, "quoted": quoted}
    return {
        "reader_function": "label_list",
        "path": label_file_path,
        "root": img_set_dir,
        "extra_columns": "ignore",
        **form,
    }


def _lmdb(section: Section, lmdb_sets_dir: Paths) -> dict[str, Any]:
    return {"reader_function": "lmdb", "path": lmdb_sets_dir, "interleave": True}


def _infer_images(section: Section, infer_img: PathName | None = None) -> dict[str, Any] | None:
    return None if infer_img is None else {"reader_function": InferImages, "path": infer_img}


def _source(section: Section, labelled: Callable[..., dict[str, Any]]) -> tuple[dict[str, Any], bool]:
    """The file reader's keys, and whether it is the unlabelled images of `infer_img`."""
    if section.mode == "test":
        needed = next(iter(section.accept(labelled).parameters))
        if images := section.read(_infer_images):
            return images, True
        if section.values.get(needed) is None:
            raise section.config.error(
                (section.name,), "there is nothing to read. Set infer_img to an image or folder."
            )
    return section.read(labelled), False


# Text lines


def _image_shape(section: Section, image_shape: Sequence[int]) -> tuple[dict[str, Any], list[int]]:
    """The step that decodes to the shape's channels, and its height and width."""
    with section.config.at(section.key("image_shape")):
        require(
            len(image_shape) == 3 and image_shape[0] in (1, 3) and min(image_shape) > 0,
            f"expected [channels, height, width] with 1 or 3 channels, not {image_shape}.",
        )
    return _decode("gray" if image_shape[0] == 1 else "bgr"), list(image_shape[1:])


def _decode(color: str = "bgr") -> dict[str, Any]:
    return {"decode_image": {"color": color, "alpha": "drop", "exif": True}}


def _recognition(section: Section, labelled: Callable[..., dict[str, Any]]) -> _Chain:
    source, inferring = _source(section, labelled)
    decode, size = section.read(_image_shape)

    def chain(
        section: Section,
        loss_type: Literal["ctc", "attention", "srn"],
        max_text_length: int = 25,
        distort: bool = False,
        tps: Any = False,
        num_heads: int = 8,
    ) -> _Chain:
        char_ops = section.read(_char_ops)
        _count(section, "max_text_length", max_text_length)
        steps: list[Any] = [] if inferring else [_encode(char_ops, loss_type, max_text_length)]
        if loss_type == "srn":
            srn = {"size": size, "num_heads": num_heads, "max_length": max_text_length, "color": "bgr"}
            return _Chain(source, [*steps, _decode(), {"srn_inputs": srn}], layouts.srn, not inferring)
        widens = inferring and getattr(char_ops, "character_type", None) == "ch" and not tps
        steps += [decode, *["distort_text"] * (distort and section.mode == "train")]
        steps += [{ResizeOrWiden if widens else "resize_pad": {"size": size}}, {"normalize": {"padding": 0}}]
        layout = layouts.images if inferring else layouts.ctc if loss_type == "ctc" else layouts.attention
        return _Chain(source, steps, layout, not inferring)

    return section.read(chain)


def _char_ops(
    section: Section,
    char_ops: Any = None,
    character_type: Any = None,
    character_dict_path: PathName | None = None,
    use_space_char: bool = False,
) -> Any:
    with section.config.at(section.key("character_type")):
        return CharacterOps(section.values) if section.char_ops is None else section.char_ops  # The first raises.


def _encode(char_ops: Any, loss_type: str, max_length: int) -> dict[Any, Any]:
    if type(char_ops) is not CharacterOps or char_ops.loss_type != loss_type:
        return {EncodeWith: {"char_ops": char_ops, "loss_type": loss_type, "max_length": max_length}}
    options = {
        "characters": char_ops.character_str,
        "lowercase": char_ops.character_type == "en",
        "loss": "attention" if loss_type == "attention" else "ctc",
        "pad_value": char_ops.get_char_num() - 1 if loss_type == "srn" else None,
    }
    return {EncodeLabel: {**options, "max_length": max_length, "unknown": "drop"}}


def _direction(section: Section, label_list: Sequence[str | int] | None = None, distort: bool = False) -> _Chain:
    source, inferring = _source(section, _label_list)
    decode, size = section.read(_image_shape)
    if not inferring and not label_list:
        raise section.config.error((section.name,), "the option 'label_list' is missing. Add the class names.")
    steps: list[Any] = [decode] if inferring else [{"encode_class": {"classes": label_list}}, decode]
    steps += ["distort_text", "rand_augment"] * (distort and section.mode == "train")
    steps += [{"resize_pad": {"size": size}}, {"normalize": {"padding": 0}}]
    return _Chain(source, steps, layouts.images if inferring else layouts.classes, not inferring)


# Detection


def _own_process(section: Section, name: Any, stock: str) -> Any:
    """The user's class that `process_function` names. None: it names DB's stock one."""
    plain = str(name).replace(" ", "")
    with section.config.at(section.key("process_function")):
        require(
            plain not in [start + end for start in _NOT_PROVIDED for end in ("Train", "Test")],
            f"feedline has no stock EAST or SAST processing. What works: {_DB}{stock}, or a class of your own. "
            "To keep PaddleOCR's, copy its file into your project and name that module here.",
        )
        if plain in (f"{_DB}Train", f"{_DB}Test"):
            require(plain == _DB + stock, f"mode {section.mode} needs DBProcess{stock}.")
            return None
        return resolve(name, "process_function")


def _detection_train(section: Section, process_function: Any, data_ratio_list: Sequence[float] | None = None) -> _Chain:
    process, source = _own_process(section, process_function, "Train"), section.read(_label_list)
    if process is not None:
        source["reader_function"] = RawLines
    if data_ratio_list is not None and isinstance(paths := source["path"], (list, tuple)):
        with section.config.at(section.key("data_ratio_list")):
            require(len(data_ratio_list) == len(paths), f"expected {len(paths)} ratios, one for each label file.")
        parts = [{**source, "path": path, "on_error": "raise"} for path in paths]
        source = {"reader_function": "mix", "readers": parts, "weights": data_ratio_list}
    if process is not None:
        return _Chain(source, [], layouts.items, process=process)
    steps = [
        "decode_polygons",
        _decode(),
        "random_horizontal_flip",
        {"random_rotation": {"degrees": 10, "interpolation": "bilinear"}},
        "random_scale",
        {"random_text_crop": {"size": section.read(_image_shape)[1]}},
        "db_targets",
        _DB_NORMALIZE,
    ]
    return _Chain(source, steps, layouts.db_targets)


def _detection_test(
    section: Section, process_function: Any, test_image_shape: Sequence[int] | None = None, max_side_len: int = 2400
) -> _Chain:
    process, (source, inferring) = _own_process(section, process_function, "Test"), _source(section, _label_list)
    if not inferring:
        source["reader_function"] = ListedImages
    if process is not None:
        return _Chain(source, [_decode()], layouts.items, process=process)
    resize = {"resize_for_detection": {"size": test_image_shape, "max_side": max_side_len}}
    return _Chain(source, [_decode(), resize, _DB_NORMALIZE], layouts.pages)


# What all share


def _train_batch(section: Section, train_batch_size_per_card: int) -> dict[str, Any]:
    return {"batch_size": _count(section, "train_batch_size_per_card", train_batch_size_per_card), "drop_last": True}


def _test_batch(section: Section, test_batch_size_per_card: int) -> dict[str, Any]:
    return {"batch_size": _count(section, "test_batch_size_per_card", test_batch_size_per_card)}


def _count(section: Section, name: str, count: int) -> int:
    if count < 1:
        raise section.config.error(section.key(name), f"expected 1 or more, not {count}.")
    return count


def _running(
    section: Section,
    num_workers: int | Literal["auto"] | None = None,
    on_error: Literal["raise", "skip", "replace"] | None = None,
    max_bad_share: float = 0.99,
) -> dict[str, Any]:
    """PaddleOCR drops any share of bad samples. The limit only spares a wait for an epoch that has no good one."""
    if on_error is None and section.mode == "train" and rank_and_world_size()[1] > 1:
        on_error = "replace"  # Ranks that dropped samples would get unequal numbers of batches, and hang.
    return {"num_workers": num_workers, "on_error": on_error, "max_bad_share": max_bad_share}


def _finish(section: Section, chain: _Chain) -> Translation:
    train, keys = section.mode == "train", section.read(_running)
    steps = ["shuffle", "shard", *chain.steps] if train else list(chain.steps)
    if chain.process is not None:
        if keys["on_error"] is None:  # Unreadable images are dropped, but an exception in the user's code is raised.
            steps.append({"on_error": {"action": "skip", "max_bad_share": keys["max_bad_share"]}})
            keys["on_error"] = "raise"
        steps.append(
            {Process: {"make": chain.process, "params": section.params(), "drops": keys["on_error"] == "raise"}}
        )
    section.accept(batch := _train_batch if train else _test_batch)
    if chain.batched:
        steps.append({SampleLists: section.read(batch)})
    section.warn_of_unused_keys()
    native = {**chain.source, **keys, "on_error": keys["on_error"] or "skip", "decorators": steps}
    return Translation(native, chain.layout if chain.batched else layouts.unbatched(chain.layout))
