"""Each operator's arguments, as a signature, and the steps that it becomes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ....readers import ConfigError, DecodeImage, EncodeClass, Normalize, Rename, ResizePad
from ....readers.errors import require
from ....readers.transforms.detection.paste import PasteText
from ....readers.transforms.text.join import JoinTextLines
from ...config.yaml_file import Key
from ...plan import Step
from . import crops, labels, layout, line_augment, maps, page_augment
from .literals import parsed_scale
from .moves import Move


class NotBuiltIn(Exception):
    """An operator is given an argument that only PaddleOCR's own can take."""


@dataclass
class Chain:
    """The steps so far, and what an operator needs to know of the others."""

    #: The keys that something later may read. None: any.
    wanted: Sequence[str] | None
    steps: list[Step] = field(default_factory=list)
    #: The operator that is being translated.
    key: Key = ()
    #: How many of the steps partners pass. None: all so far.
    partner_steps: int | None = None

    def add(self, make: Any, name: str | None = None, /, **options: Any) -> None:
        self.steps.append(Step(self.key, name or str(self.key[-1]), make, options))

    @property
    def bypass(self) -> int:
        return 0 if self.partner_steps is None else len(self.steps) - self.partner_steps

    def normalize_line(self, ratio: bool = True) -> None:
        self.add(Normalize, "normalize", padding=0)
        if ratio:
            self.add(layout.ValidRatio, "valid_ratio")


def _decode(
    chain: Chain,
    img_mode: Literal["RGB", "BGR", "GRAY"] = "RGB",
    channel_first: bool = False,
    ignore_orientation: bool = False,
) -> None:
    decoder = layout.DecodeGrey if img_mode == "GRAY" else DecodeImage
    chain.add(decoder, color=img_mode.lower(), alpha="drop", exif=not ignore_orientation)
    if channel_first:
        chain.add(layout.MoveChannels, "channel_first", first=True)


def _normalize(
    chain: Chain,
    scale: float | str = 1 / 255,
    mean: Sequence[float] = (0.485, 0.456, 0.406),
    std: Sequence[float] = (0.229, 0.224, 0.225),
    order: str | None = "chw",
) -> None:
    if order == "chw":
        chain.add(layout.MoveChannels, "channel_last", first=False)
    chain.add(Normalize, mean=mean, std=std, scale=parsed_scale(scale), layout="CHW" if order == "chw" else "HWC")


def _to_chw(chain: Chain) -> None:
    if chain.steps and chain.steps[-1].make is Normalize and chain.steps[-1].options.get("layout") == "HWC":
        chain.steps[-1].options["layout"] = "CHW"
    else:
        chain.add(layout.MoveChannels, first=True)


def _encoder(name: str) -> Callable[..., None]:
    def encode(
        chain: Chain,
        max_text_length: int,
        character_dict_path: str | None = None,
        use_space_char: bool = False,
        gtc_encode: str | None = None,
    ) -> None:
        encoders = {"label": name}
        if name == "MultiLabelEncode":
            if gtc_encode not in (None, *labels.schemes(0)):
                raise NotBuiltIn
            second = {"label_gtc": gtc_encode} if gtc_encode else {"label_sar": "SARLabelEncode"}
            encoders = {"label": "CTCLabelEncode", **second}
        counts = name == "CTCLabelEncode" and (chain.wanted is None or "label_ace" in chain.wanted)
        options = {"length": max_text_length, "dictionary": character_dict_path, "use_space": use_space_char}
        for step in chain.steps:  # Lines are not to be joined into what this rejects.
            if step.make is JoinTextLines:
                most = labels.longest_label(list(encoders.values()), max_text_length)
                step.options["max_length"] = max(1, min(step.options["max_length"], most))
        chain.add(labels.EncodeLabels, encoders=encoders, counts=counts, **options)
        if len(encoders) > 1:
            chain.add(Rename, "rename", columns={"label": "label_ctc"})

    return encode


def _encode_class(chain: Chain, label_list: Sequence[str | int]) -> None:
    chain.add(EncodeClass, classes=label_list)


def _line_size(image_shape: Sequence[int]) -> Sequence[int]:
    require(len(image_shape) == 3, f"image_shape must be [channels, height, width], not {image_shape}.")
    if image_shape[0] != 3:
        raise NotBuiltIn
    return image_shape[1:]


def _fit(chain: Chain, image_shape: Sequence[int], padding: bool = True) -> None:
    if padding:
        chain.add(ResizePad, size=_line_size(image_shape))
    else:
        chain.add(layout.FitLine, size=_line_size(image_shape), how="stretch")
    chain.normalize_line()


def _fit_padded(chain: Chain, image_shape: Sequence[int]) -> None:
    _fit(chain, image_shape)


def _fit_or_widen(
    chain: Chain,
    image_shape: Sequence[int],
    padding: bool = True,
    eval_mode: bool = False,
    infer_mode: bool = False,
    character_dict_path: str | None = "",
) -> None:
    if not (eval_mode or (infer_mode and character_dict_path is not None)):
        return _fit(chain, image_shape, padding)
    chain.add(layout.FitLine, size=_line_size(image_shape), how="widen")
    chain.normalize_line()


def _fit_turned(
    chain: Chain, image_shape: Sequence[int], padding: bool = False, select_all: bool = True, mode: str = "train"
) -> None:
    turns = [0] if mode == "test" else [0, 1, 2, 3] if select_all else [0, 2]
    chain.add(layout.FitLine, size=_line_size(image_shape), how="pad" if padding else "stretch", turns=turns)
    chain.normalize_line(ratio=False)


def _join(
    chain: Chain,
    prob: float = 0.5,
    image_shape: Sequence[int] = (32, 320, 3),
    max_text_length: int = 25,
    ext_data_num: int = 1,
) -> None:
    options = {"size": list(image_shape[:2]), "max_length": max_text_length, "prob": prob, "count": ext_data_num}
    chain.add(JoinTextLines, bypass=chain.bypass, **options)


def _augment_line(
    chain: Chain,
    tia_prob: float = 0.4,
    crop_prob: float = 0.4,
    blur_prob: float = 0.4,
    hsv_aug_prob: float = 0.4,
    jitter_prob: float = 0.4,
    noise_prob: float = 0.4,
    reverse_prob: float = 0.4,
) -> None:
    warps = tia_prob if chain.key[-1] == "RecAug" else 0
    chances = warps, crop_prob, blur_prob, hsv_aug_prob, jitter_prob, noise_prob, reverse_prob
    chain.add(line_augment.AugmentLine, chances=dict(zip(line_augment.EFFECTS, chances, strict=True)))


def _rand_augment(
    chain: Chain, prob: float = 0.5, num_layers: int = 2, magnitude: float = 5, fillcolor: Sequence[int] = (128,) * 3
) -> None:
    chain.add(line_augment.RandomOperations, prob=prob, count=num_layers, magnitude=magnitude, fill=fillcolor)


def _decode_page_label(chain: Chain) -> None:
    chain.add(labels.DecodePageLabel)


def _resize_page(
    chain: Chain,
    image_shape: Sequence[int] | None = None,
    keep_ratio: bool = False,
    limit_side_len: int | None = None,
    limit_type: Literal["min", "max", "resize_long"] = "min",
    resize_long: int | None = None,
    max_side_limit: int = 4000,
) -> None:
    if image_shape is not None:
        chain.add(layout.ResizePage, rule="height" if keep_ratio else "fixed", side=image_shape)
    elif limit_side_len is not None:
        chain.add(layout.ResizePage, rule=limit_type, side=limit_side_len, max_side=max_side_limit)
    elif resize_long is not None:
        chain.add(layout.ResizePage, rule="long_by_128", side=resize_long)
    else:
        chain.add(layout.ResizePage, rule="min", side=736, max_side=max_side_limit)


def _paste(chain: Chain, objects_paste_ratio: float = 0.2, limit_paste: bool = True) -> None:
    chain.add(PasteText, share=objects_paste_ratio, avoid_text=limit_paste, bypass=chain.bypass)


def _move_page(chain: Chain, augmenter_args: Sequence[Mapping[str, Any]] | None = None) -> None:
    usual = [Move("Fliplr", 0.5), Move("Affine", 1, -10, 10), Move("Resize", 1, 0.5, 3)]
    chain.add(page_augment.MovePage, moves=usual if augmenter_args is None else list(map(_move, augmenter_args)))


def _move(entry: Mapping[str, Any]) -> Move:
    kind, given = entry.get("type"), entry.get("args") or {}
    known = {"Fliplr": {"p"}, "Flipud": {"p"}, "Affine": {"p", "rotate", "fit_output"}, "Resize": {"size"}}
    if not isinstance(kind, str) or kind not in known or not isinstance(given, Mapping) or given.keys() - known[kind]:
        raise NotBuiltIn
    amount = given.get("size", 1) if kind == "Resize" else given.get("rotate", 0)
    try:
        low, high = sorted(map(float, amount if isinstance(amount, (list, tuple)) else [amount] * 2))
        prob = float(given.get("p", 1))
    except (TypeError, ValueError):
        raise ConfigError(f"{kind} takes a number or [min, max], and a number as p, not {given!r:.80}.") from None
    require(kind != "Resize" or low > 0, f"Resize's size must be above 0, not {amount}.")
    return Move(kind, prob, low, high, bool(given.get("fit_output")))


def _cropper(kind: type) -> Callable[..., None]:
    def crop(
        chain: Chain,
        size: Sequence[int] = (640, 640),
        max_tries: int = 10,
        min_crop_side_ratio: float = 0.1,
        keep_ratio: bool = True,
    ) -> None:
        options = {"size": size, "max_tries": max_tries, "min_crop_side_ratio": min_crop_side_ratio}
        if chain.steps and chain.steps[-1].make is page_augment.MovePage and chain.partner_steps != len(chain.steps):
            before = chain.steps.pop()
            chain.add(kind, f"{before.name}+{chain.key[-1]}", keep_ratio=keep_ratio, **options, **before.options)
        else:
            chain.add(kind, keep_ratio=keep_ratio, **options)

    return crop


#: A function adds an operator's steps to the chain. A class is its one step, and takes its arguments as they are.
OPERATORS: dict[str, Callable[..., Any]] = {
    "DecodeImage": _decode,
    "NormalizeImage": _normalize,
    "ToCHWImage": _to_chw,
    **{name: _encoder(name) for name in (*labels.schemes(0), "MultiLabelEncode")},
    "ClsLabelEncode": _encode_class,
    "RecResizeImg": _fit_or_widen,
    "SVTRRecResizeImg": _fit,
    "ClsResizeImg": _fit_padded,
    "SSLRotateResize": _fit_turned,
    "RecConAug": _join,
    "RecAug": _augment_line,
    "BaseDataAugmentation": _augment_line,
    "RandAugment": _rand_augment,
    "DetLabelEncode": _decode_page_label,
    "DetResizeForTest": _resize_page,
    "CopyPaste": _paste,
    "IaaAugment": _move_page,
    "ColorJitter": page_augment.JitterColors,
    "RandomPerspective": page_augment.WarpPage,
    "EastRandomCropData": _cropper(crops.CropBetweenText),
    "RandomCrop": _cropper(crops.CropThroughText),
    "MakeBorderMap": maps.BorderMap,
    "MakeShrinkMap": maps.ShrinkMap,
}
