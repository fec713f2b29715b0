"""Renders a small data set of words."""

import string
from pathlib import Path

import numpy as np

from ....readers.engine import Array
from ....readers.host.opencv import cv2

_CHARACTERS = list(string.digits + string.ascii_lowercase)


def render_word(word: str, rng: np.random.Generator) -> Array:
    font = int(rng.choice([cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_DUPLEX]))
    scale = rng.uniform(0.8, 1.1)
    (width, height), below = cv2.getTextSize(word, font, scale, 2)
    left, right, top, bottom = rng.integers(2, 7, 4).tolist()
    paper = rng.uniform(170, 255, 3) + rng.normal(0, 4, (top + height + below + bottom, left + width + right, 1))
    image = paper.clip(0, 255).astype(np.uint8)
    cv2.putText(image, word, (left, top + height), font, scale, rng.integers(0, 90, 3).tolist(), 2, cv2.LINE_AA)
    return image


def write_words(folder: Path, counts: dict[str, int]) -> None:
    """For each split, write its images and the label list SPLIT.txt. No word is in two splits."""
    rng = np.random.default_rng(0)
    used: set[str] = set()
    for split, count in counts.items():
        (folder / split).mkdir(parents=True, exist_ok=True)
        lines: list[str] = []
        while len(lines) < count:
            word = "".join(rng.choice(_CHARACTERS, rng.integers(3, 9)))
            if word not in used:
                used.add(word)
                name = f"{split}/{len(lines):05d}.jpg"
                (folder / name).write_bytes(cv2.imencode(".jpg", render_word(word, rng))[1].tobytes())
                lines.append(f"{name}\t{word}\n")
        (folder / f"{split}.txt").write_text("".join(lines), encoding="utf-8")
