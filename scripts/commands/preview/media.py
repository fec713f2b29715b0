"""Sounds, spectrograms and clips."""

import base64
import io
import wave
from html import escape

import numpy as np

from ....readers import ReaderBase
from ....readers.engine import Array, Sample
from ....readers.host.opencv import cv2
from ....readers.transforms.audio.base import Timed, timed_roles
from .readable import Readable

STYLE = """
.media { margin: 0 0 6px; width: 480px; max-width: 100%; font-size: 12px; }
.media audio, .media svg, .spectrogram img { display: block; width: 100%; }
.media audio { height: 32px; }
.media svg { height: 48px; }
.media path { stroke: #1e88e5; }
.spectrogram img { height: 128px; }
.clip { display: grid; grid-template-columns: repeat(4, 1fr); gap: 2px; }
.clip img { width: 100%; }
"""
#: These keep the page small.
_MOST_SECONDS, _MOST_FRAMES, _WIDEST_FRAME, _COLUMNS = 30, 32, 240, 480


def figures(sample: Sample, reader: ReaderBase) -> dict[str, str]:
    """HTML for each field that this module shows."""
    shown, readable = {}, Readable(reader)
    for name, role in timed_roles(reader).items():
        values, length = np.asarray(sample.get(name)), sample.get(f"{name}_length")
        if values.dtype.kind == "f" and values.size and values.ndim == (2 if role.bands else 1):
            values = np.nan_to_num((values if role.time_first else values.T)[:length].astype(np.float32))
            shown[name] = (_spectrogram if role.bands else _sound)(name, values, role)
    for name, made in readable.roles.items():
        # Boxes and masks are drawn by the page, over the frames side by side.
        followed = any(other.moves and other.of == name for other in readable.roles.values())
        clip = value if isinstance(value := sample.get(name), np.ndarray) else np.empty(0)
        is_clip = made.kind == "image" and np.ndim(clip) == 4 and not followed
        if is_clip and (picture := readable.pixels(sample, name)) is not None:
            shown[name] = _clip(name, np.split(picture[0], len(clip), axis=1), picture[1])
    return shown


def _sound(name: str, samples: Array, role: Timed) -> str:
    played, file = samples[: int(_MOST_SECONDS * role.rate)], io.BytesIO()
    played = played / max(1, np.abs(played).max())
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, int(role.rate), 0, "NONE", ""))
        writer.writeframes((played * 32767).astype(np.int16).tobytes())
    starts = np.arange(_COLUMNS) * len(played) // _COLUMNS
    tops, bottoms = np.maximum.reduceat(played, starts), np.minimum.reduceat(played, starts)
    scale = 24 / (np.abs(played).max() or 1)
    lines = "".join(f"M{x} {-tops[x] * scale - 0.3:.1f}V{0.3 - bottoms[x] * scale:.1f}" for x in range(_COLUMNS))
    remark = f", of which the first {_MOST_SECONDS} s are here" * (len(played) < len(samples))
    return (
        f'<div class="media">{escape(name)}: {len(samples) / role.rate:.2f} s at {role.rate:g} Hz{remark}'
        f'<svg viewBox="0 -25 {_COLUMNS} 50" preserveAspectRatio="none"><path d="{lines}"/></svg>'
        f'<audio controls src="{_embedded("audio/wav", file.getvalue())}"></audio></div>'
    )


def _spectrogram(name: str, frames: Array, role: Timed) -> str:
    levels = ((frames.T[::-1] - frames.min()) * (255 / (np.ptp(frames) or 1))).astype(np.uint8)
    levels = cv2.resize(levels, (min(len(frames), 2 * _COLUMNS), len(levels)), interpolation=cv2.INTER_AREA)
    return (
        f'<div class="media spectrogram">{escape(name)}: {len(frames)} frames, {len(frames) / role.rate:.2f} s'
        f"{_image(name, cv2.applyColorMap(levels, cv2.COLORMAP_MAGMA))}</div>"
    )


def _clip(name: str, frames: list[Array], remark: str) -> str:
    height, width = frames[0].shape[:2]
    size = min(width, _WIDEST_FRAME), max(1, height * min(width, _WIDEST_FRAME) // width)
    numbers = np.linspace(0, len(frames) - 1, min(len(frames), _MOST_FRAMES)).round().astype(int)
    small = ((at, cv2.resize(frames[at][..., ::-1].copy(), size, interpolation=cv2.INTER_AREA)) for at in numbers)
    images = "".join(_image(f"frame {at}", pixels) for at, pixels in small)
    remarks = "".join(
        f"; {text}" for text in (remark, f"{len(numbers)} are shown" * (len(numbers) < len(frames))) if text
    )
    title = escape(f"{name}: {len(frames)} frames{remarks}")
    return f'<div class="media">{title}<div class="clip">{images}</div></div>'


def _image(name: str, bgr: Array) -> str:
    return f'<img alt="{escape(name)}" src="{_embedded("image/png", cv2.imencode(".png", bgr)[1].tobytes())}">'


def _embedded(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
