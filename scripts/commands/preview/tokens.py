"""Token ids as text, with the learned ones marked."""

import itertools
from collections.abc import Iterator
from functools import cache
from html import escape
from typing import Any

import numpy as np

from ....readers import ReaderBase
from ....readers.engine import Array, Sample, roles_of, walk
from ....readers.engine.roles import IGNORED
from ....readers.transforms.text.tokenizer_file import Tokenizer, prefix_of

STYLE = """
.tokens { white-space: pre-wrap; overflow-wrap: anywhere; width: 72ch; max-width: 100%; margin: 0 0 8px; }
.tokens { font: 13px/1.5 ui-monospace, monospace; max-height: 40em; overflow-y: auto; }
.tokens small { display: block; font-family: system-ui, sans-serif; opacity: .7; }
.tokens mark { background: #00c85344; color: inherit; }
.tokens hr { border: 0; border-top: 1px dashed #888; }
"""
_MOST_SHOWN = 8192
_loaded = cache(Tokenizer)


def figures(sample: Sample, reader: ReaderBase) -> dict[str, str]:
    """HTML for each field that this module shows."""
    kinds = {name: role.kind for name, role in roles_of(reader).items()}
    names = [name for name in kinds if kinds[name] == "tokens"]
    if not names and "input_ids" not in sample:  # A transcript, say, is only a target.
        names = [name for name in kinds if kinds[name] == "token_labels"]
    return {
        name: _figure(name, sample, _tokenizer(reader, name))
        for name in dict.fromkeys([*names, "input_ids"])
        if isinstance(ids := sample.get(name), np.ndarray) and ids.ndim == 1 and ids.dtype.kind in "iu"
    }


def _tokenizer(reader: ReaderBase, name: str) -> Any:
    steps = [step for step in walk(reader) if getattr(step, "tokenizer", None) and not step.traits.users_code]
    for step in [step for step in steps if name in step.traits.roles] or steps:
        return _loaded(step.tokenizer) if isinstance(step.tokenizer, str) else step.tokenizer
    return None


def _figure(name: str, sample: Sample, tokenizer: Any) -> str:
    ids, segments = sample[name], sample.get("segment_ids", ())
    segments = segments if np.shape(segments) == ids.shape else np.ones(len(ids), np.int64)
    length = min(int(sample.get(f"{name}_length", len(ids))), int(np.count_nonzero(segments)))
    labels: Any = sample.get(f"{prefix_of(name)}labels")
    has_labels = np.shape(labels) == ids.shape
    learned = np.asarray(labels) != IGNORED if has_labels else np.zeros(len(ids), bool)
    caption = f"{name}: {length:,} tokens" + f", {learned.sum():,} learned (marked)" * has_labels
    caption += f", {len(ids) - length:,} of padding" * (length < len(ids))
    caption += f"; the first {_MOST_SHOWN:,} are shown" * (length > _MOST_SHOWN)
    shown = slice(min(length, _MOST_SHOWN))
    text = "".join(_pieces(ids[shown], learned[shown], np.asarray(segments)[shown], tokenizer))
    return f'<div class="tokens" dir="auto"><small>{escape(caption)}</small>{text}</div>'


def _pieces(ids: Array, learned: Array, segments: Array, tokenizer: Any) -> Iterator[str]:
    start = previous = 0
    for (marked, segment), run in itertools.groupby(zip(learned.tolist(), segments.tolist(), strict=True)):
        end = start + len(list(run))
        if start and segment != segments[start - 1]:
            yield "<hr>"
            previous = start
        # A token's spaces depend on what comes before it.
        before, text = (_decoded(ids[previous:stop], tokenizer) for stop in (start, end))
        text = escape(text[len(before) :] if text.startswith(before) else _decoded(ids[start:end], tokenizer))
        yield f"<mark>{text}</mark>" if marked else text
        previous, start = start, end


def _decoded(ids: Array, tokenizer: Any) -> str:
    if tokenizer is None or (len(ids) and ids.min() < 0):
        return " ".join(map(str, ids.tolist()))
    return str(tokenizer.library.decode(ids.tolist(), skip_special_tokens=False))
