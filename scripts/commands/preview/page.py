"""The preview's HTML: one file, with no script and nothing to fetch. All text passes through `escape`."""

import base64
from collections.abc import Iterable, Sequence
from html import escape

import numpy as np

from ....readers import ReaderBase
from ....readers.engine import Array, Sample
from ....readers.errors import without_secrets
from ....readers.host.opencv import cv2
from . import media, tokens
from .objects import Objects
from .readable import Readable, summary

#: The fields that are drawn over `image`, from the bottom up: their colours, and whether they start switched on.
_OVERLAYS = {
    "threshold_mask": ((171, 71, 188), False),
    "shrink_mask": ((229, 57, 53), False),
    "threshold_map": ((255, 179, 0), True),
    "shrink_map": ((30, 136, 229), True),
    "polygons": ((0, 200, 83), True),
}
_SHOWN_WIDTH = 256
#: The switch for the fields of each role.
_SWITCHES = {"mask": "masks", "instances": "masks", "boxes": "boxes", "points": "points"}
_STYLE = """
:root { color-scheme: light dark; font: 14px/1.4 system-ui, sans-serif; }
body { margin: 16px; }
h1 { font-size: 18px; margin: 0; }
header p { margin: 4px 0 12px; opacity: .7; }
label { margin-right: 12px; border-bottom: 3px solid; white-space: nowrap; }
main { display: flex; flex-wrap: wrap; gap: 12px; margin-top: 12px; align-items: flex-start; }
article { border: 1px solid #8886; border-radius: 6px; padding: 10px; max-width: calc(100% - 22px); }
figure { position: relative; margin: 0 0 6px; max-width: 100%; outline: 1px solid #8884; }
figure > * { display: block; width: 100%; image-rendering: pixelated; }
figure > :not(:first-child) { position: absolute; inset: 0; height: 100%; }
img { pointer-events: none; }
polygon { fill: transparent; stroke: #00c853; stroke-width: 2; vector-effect: non-scaling-stroke; }
polygon.ignored { stroke: #e53935; stroke-dasharray: 4 3; }
rect { fill: none; stroke: currentColor; stroke-width: 2; vector-effect: non-scaling-stroke; }
rect.crowd { stroke-dasharray: 4 3; }
text, circle { fill: white; stroke: black; stroke-width: .2em; paint-order: stroke; stroke-linejoin: round; }
circle { stroke-width: 2; vector-effect: non-scaling-stroke; }
.legend span { margin-right: 8px; padding-left: 4px; border-left: 12px solid; display: inline-block; }
h2, dl, .legend { width: 0; min-width: max(100%, 256px); margin: 0; overflow-wrap: anywhere; }
h2 { font-size: 20px; font-weight: 500; white-space: pre-wrap; }
dl { display: grid; grid-template-columns: auto 1fr; column-gap: 10px; font-size: 12px; }
dt { opacity: .7; }
dd { margin: 0; white-space: pre-wrap; }
"""


def render_page(title: str, description: str, samples: Sequence[Sample], reader: ReaderBase) -> str:
    readable = Readable(reader)
    cards = [_card(sample, readable, reader) for sample in samples]
    present = {name for sample in samples for name in sample}
    layers = {name: _OVERLAYS[name] for name in reversed(_OVERLAYS) if name in present}
    for name, role in readable.roles.items():
        if name in present and role.kind in _SWITCHES:
            layers[_SWITCHES[role.kind]] = (128, 128, 128), True
    switches = "".join(
        f'<label style="border-color: rgb{color}">'
        f'<input type="checkbox" id="{name}"{" checked" * checked}> {name}</label> '
        for name, (color, checked) in layers.items()
    )
    hiding = "".join(f"body:has(#{name}:not(:checked)) .{name} {{ display: none; }}\n" for name in layers)
    return (
        '<!doctype html>\n<html><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">\n'
        "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; img-src data:; media-src data:; "
        "style-src 'unsafe-inline'\">\n"
        f"<title>{escape(title)}</title><style>{_STYLE}{tokens.STYLE}{media.STYLE}{hiding}</style></head>\n"
        f"<body><header><h1>{escape(title)}</h1><p>{escape(description)}</p>{switches}</header>\n"
        f"<main>\n{''.join(cards)}</main></body></html>\n"
    )


def _card(sample: Sample, readable: Readable, reader: ReaderBase) -> str:
    shown = tokens.figures(sample, reader) | media.figures(sample, reader)
    figures, labels, rows = list(shown.values()), [], []
    for name, value in sample.items():
        text = summary(value)
        if (label := readable.label(sample, name)) is not None:
            labels.append(f'<h2 dir="auto">{escape(without_secrets(label))}</h2>')
        elif (
            name not in _OVERLAYS
            and name not in shown
            and not readable.follows_image(name)
            and (picture := readable.pixels(sample, name)) is not None
        ):
            pixels, remark = picture
            height, width = pixels.shape[:2]
            over = "".join(_overlays(sample, height, width)) if name == "image" else ""
            zoom = max(1, _SHOWN_WIDTH // max(height, width))
            objects = Objects(sample, readable.roles, name, readable.classes)
            for field, layer, legend in objects.masks(height, width):
                over += _image(layer, field, css_class="masks")
                keys = (f'<span style="border-color: rgb{rgb}">{escape(word)}</span>' for word, rgb in legend.items())
                labels.append(f'<p class="legend">{"".join(keys)}</p>')
            for field, drawing in objects.drawings(zoom):
                switch = _SWITCHES[readable.roles[field].kind]
                over += f'<svg class="{switch}" viewBox="0 0 {width} {height}">{drawing}</svg>'
            figures.append(f'<figure style="width: {width * zoom}px">{_image(pixels, name)}{over}</figure>')
            text += f" ({remark})" if remark else ""
        rows.append(f'<dt>{escape(str(name))}</dt><dd dir="auto">{escape(without_secrets(text))}</dd>')
    return f"<article>{''.join(figures + labels)}<dl>{''.join(rows)}</dl></article>\n"


def _overlays(sample: Sample, height: int, width: int) -> Iterable[str]:
    for name, (color, _) in _OVERLAYS.items():
        if name == "polygons" and name in sample:
            yield f'<svg class="polygons" viewBox="0 0 {width} {height}">{"".join(_polygons(sample))}</svg>'
        elif isinstance(values := sample.get(name), np.ndarray) and values.size and 2 <= values.ndim <= 3:
            strength = np.nan_to_num(values.reshape(-1, *values.shape[-2:])[0].astype(np.float32))
            if name == "shrink_mask":  # It is 1 nearly everywhere. What it leaves out is what there is to see.
                strength = 1 - strength
            elif name == "threshold_map":  # Its background is its least value, and not 0.
                strength = (strength - strength.min()) / (np.ptp(strength) or 1)
            layer = np.full((*strength.shape, 4), (*color, 0), np.uint8)
            layer[..., 3] = strength.clip(0, 1) * 150
            yield _image(layer, name, css_class=name)


def _polygons(sample: Sample) -> Iterable[str]:
    ignore, texts = sample.get("ignore", ()), sample.get("texts", ())
    for at, polygon in enumerate(sample["polygons"][: sample.get("polygons_length")]):
        points = " ".join(f"{value:.1f}" for value in np.asarray(polygon, np.float64).ravel())
        kind = "ignored" if at < len(ignore) and ignore[at] else "kept"
        title = f"<title>{escape(str(texts[at]))}</title>" if at < len(texts) else ""
        yield f'<polygon class="{kind}" points="{points}">{title}</polygon>'


def _image(pixels: Array, name: str, css_class: str = "") -> str:
    """RGB or RGBA pixels as a PNG, which alters none of them."""
    png = cv2.imencode(".png", np.ascontiguousarray(pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]))[1]
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img class="{css_class}" alt="{escape(str(name))}" src="{source}">'
