"""Finding and loading a tokenizer of the `tokenizers` library."""

import hashlib
import os
import re
from typing import Any

from ...errors import ConfigError, require
from ...host.imports import optional
from ...storage.locations import PathName, expand, is_url, read_small, shown

_FILE = "tokenizer.json"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_EXTRA = "'feedline[text]'"


def load_tokenizer(name: PathName) -> tuple[Any, str]:
    """The tokenizer, without the padding, cutting and chance that its file may ask for, and a hash of the file."""
    library = optional("tokenizers", "tokenize", _EXTRA)
    require(
        library.__version__.startswith("0."),
        f"tokenize cannot use tokenizers {library.__version__}, whose interface is another. "
        'Run: pip install "tokenizers<1"',
    )
    path = _located(name)
    data = read_small(path, "a tokenizer")
    try:
        tokenizer = library.Tokenizer.from_str(data.decode("utf-8-sig"))
    except Exception as error:  # The library raises no class of its own.
        raise ConfigError(
            f"{shown(path)} is no {_FILE} that tokenizers {library.__version__} can read ({error!s:.200}). "
            "Name the file that a fast tokenizer's save_pretrained writes, or upgrade tokenizers."
        ) from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if getattr(tokenizer.model, "dropout", None):  # Its draws cannot be seeded.
        tokenizer.model.dropout = None
    return tokenizer, hashlib.sha256(data).hexdigest()[:16]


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
    if os.path.exists(path) or path.endswith(".json") or not (isinstance(name, str) and _HUB_NAME.fullmatch(name)):
        return expand(path)[0]
    hub = optional("huggingface_hub", "A tokenizer from the hub", _EXTRA)
    try:
        return str(hub.hf_hub_download(name, _FILE))
    except Exception as error:
        raise ConfigError(
            f"tokenizer '{name}' is no file or folder in {os.getcwd()}, and the Hugging Face Hub gave no {_FILE} for "
            f"it ({type(error).__name__}: {' '.join(str(error).split()):.300}). Correct the name, or log in."
        ) from None


def template_marks(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The ids that the tokenizer's template puts before a text, and those after it."""
    probe = tokenizer.encode("", add_special_tokens=False)
    probe.pad(1, pad_id=(hole := 2**32 - 1))  # Stands for the text, whatever the vocabulary holds.
    ids = tokenizer.post_process(probe).ids
    return ids[: ids.index(hole)], ids[ids.index(hole) + 1 :]
