"""Finding a tokenizer's files, and using it alike with versions 0.x and 1.x of the `tokenizers` library."""

import hashlib
import itertools
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ...engine import Absent, Array, describe
from ...errors import ConfigError, DataError, require
from ...host.imports import optional
from ...storage.locations import PathName, expand, is_url, read_small, shown

_FILE = "tokenizer.json"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
EXTRA = "'feedline[text]'"


class Layout(NamedTuple):
    """What a tokenizer's template makes of one or two texts."""

    #: The marks before, between and after the texts.
    marks: list[list[int]]
    #: The type ids of each of those groups, and that of each text.
    mark_types: list[list[int]]
    text_types: list[int]


class Tokenizer:
    """A tokenizer.json, without the padding, cutting and chance that it may ask for."""

    def __init__(self, name: PathName) -> None:
        library = optional("tokenizers", "A tokenizer", EXTRA)
        path = _located(name)
        data = read_small(path, "a tokenizer")
        self.digest, self._compiled = hashlib.sha256(data).hexdigest()[:16], hasattr(library.Tokenizer, "compile")
        try:
            settings: dict[str, Any] = {**json.loads(data), "padding": None, "truncation": None}
            if settings["model"].get("dropout"):  # Its draws cannot be seeded.
                settings["model"]["dropout"] = None
            if self._compiled:  # Its threads would not survive a fork, and the workers use the cores anyway.
                library.set_max_threads(1)
            loaded = library.Tokenizer.from_str(json.dumps(settings))
            self.library = loaded.compile() if self._compiled else loaded
        except Exception as error:  # The library raises no class of its own.
            raise ConfigError(
                f"{shown(path)} is no {_FILE} that tokenizers {library.__version__} can read ({error!s:.200}). "
                "Name the file that a fast tokenizer's save_pretrained writes, or upgrade tokenizers."
            ) from None
        self.added: list[str] = [token["content"] for token in settings.get("added_tokens") or ()]
        parts = [*_parts(settings.get("normalizer")), *_parts(settings.get("pre_tokenizer"))]
        #: Whether it puts a space before each text, and whether a word needs one to be taken for the start of a word.
        self.adds_space = any(map(_adds_space, parts))
        self.needs_space = not self.adds_space and any(part.get("type") == "ByteLevel" for part in parts)

    def encode(self, text: str) -> Array:
        """The ids of a text, without marks."""
        encoded = self.library.encode(text, add_special_tokens=False)
        return np.from_dlpack(encoded.ids_dlpack) if self._compiled else np.array(encoded.ids, np.int64)

    def encode_in_worker(self, texts: Sequence[str]) -> list[Array]:
        """Elsewhere the library would start threads, which a later fork does not survive."""
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        if self._compiled:
            optional("tokenizers", "A tokenizer", EXTRA).set_max_threads(1)
            return list(map(self.encode, texts))
        return [
            np.array(each.ids, np.int64) for each in self.library.encode_batch_fast(texts, add_special_tokens=False)
        ]

    def beginning(self, text: str, tokens: int | None) -> str:
        """Enough of a text for that many tokens. Encoding takes some 200 bytes of memory for each byte."""
        size = len(text) if tokens is None else 16 * tokens + 4096
        while tokens and size < len(text) and len(self.encode(text[:size])) < tokens + 256:
            size *= 4
        return text[:size]

    def layout(self, texts: int) -> Layout:
        text, ids = self._probe()
        encoded = (
            self.library.encode((text, text) if texts == 2 else text)
            if self._compiled
            else self.library.encode(*[text] * texts)
        )
        found, at = Layout([], [], []), 0
        for _ in range(texts):
            start = encoded.ids.index(ids[0], at)
            found.marks.append(encoded.ids[at:start])
            found.mark_types.append(encoded.type_ids[at:start])
            found.text_types.append(encoded.type_ids[start])
            at = start + len(ids)
        return Layout([*found.marks, encoded.ids[at:]], [*found.mark_types, encoded.type_ids[at:]], found.text_types)

    def _probe(self) -> tuple[str, list[int]]:
        """A text whose ids are no marks, whatever the vocabulary holds."""
        marks = set(self.library.encode("").ids)
        for text in itertools.chain("a", filter(None, map(self.library.id_to_token, range(1000)))):
            with suppress(Exception):  # A vocabulary may have no token for what it does not know.
                if (ids := self.encode(text).tolist()) and marks.isdisjoint(ids):
                    return text, ids
        raise ConfigError("This tokenizer has no tokens but its marks. Train it first.")


def _parts(part: Any) -> list[dict[str, Any]]:
    inner = part and (part.get("normalizers") or part.get("pretokenizers"))
    return [each for item in inner for each in _parts(item)] if inner else [part] if part else []


def _adds_space(part: dict[str, Any]) -> bool:
    if part.get("type") == "Metaspace":
        return part.get("prepend_scheme") != "never" and part.get("add_prefix_space") is not False
    return part.get("type") == "Prepend" or bool(part.get("add_prefix_space"))


def common_start(one: Array, other: Array) -> int:
    size = min(len(one), len(other))
    return int(np.append(one[:size] != other[:size], True).argmax())


def checked_text(value: Any, name: str, step: str) -> str:
    try:
        if isinstance(value, bytes):
            return value.decode()
        if isinstance(value, str):
            if not value.isascii():
                value.encode()  # JSON can hold half of a surrogate pair, which the library cannot.
            return str(value)
    except UnicodeError as error:
        raise DataError(f"the field '{name}' is not valid Unicode ({error}). Correct it.", "not text") from None
    found = "missing" if value is None or value is Absent.FIELD else f"{describe(value)}"
    words = " For a list of words, set words: true." * (isinstance(value, list) and step == "tokenize")
    raise DataError(f"the field '{name}' is {found}, but {step} needs text. Correct the sample.{words}", "not text")


def prefix_of(output: str) -> str:
    """What sets the fields that come with `chosen_ids` or `chosen_input_ids` apart from those of another text."""
    return output.removesuffix("ids").removesuffix("input_") if output.endswith("_ids") else ""


def _is_on_hub(name: PathName) -> bool:
    path = os.path.expanduser(name)
    return (
        isinstance(name, str)
        and bool(_HUB_NAME.fullmatch(name))
        and not (os.path.exists(path) or path.endswith(".json"))
    )


def _located(name: PathName) -> str:
    path = os.path.expanduser(name)
    if is_url(path):
        return path if ".json" in path else f"{path.rstrip('/')}/{_FILE}"
    if os.path.isdir(path):
        require(
            os.path.exists(os.path.join(path, _FILE)),
            f"{path} has no {_FILE}. Write it with transformers: "
            "AutoTokenizer.from_pretrained(folder).save_pretrained(folder).",
        )
        return os.path.join(path, _FILE)
    if not _is_on_hub(name):
        return expand(path)[0]
    hub = optional("huggingface_hub", "A tokenizer from the hub", EXTRA)
    try:
        return str(hub.hf_hub_download(name, _FILE))
    except Exception as error:
        raise ConfigError(
            f"tokenizer '{name}' is no file or folder in {os.getcwd()}, and the Hugging Face Hub gave no {_FILE} for "
            f"it ({type(error).__name__}: {' '.join(str(error).split()):.300}). Correct the name, or log in."
        ) from None


def file_beside(name: PathName, file: str) -> bytes | None:
    """Another of a tokenizer's files, if it has that one."""
    if _is_on_hub(name):
        hub = optional("huggingface_hub", "A tokenizer from the hub", EXTRA)
        try:
            return read_small(hub.hf_hub_download(name, file), file)
        except (hub.utils.EntryNotFoundError, hub.utils.LocalEntryNotFoundError):
            return None
    path = _located(name)
    try:
        return read_small(
            f"{path.rpartition('/')[0]}/{file}" if is_url(path) else os.path.join(os.path.dirname(path), file), file
        )
    except FileNotFoundError:
        return None
