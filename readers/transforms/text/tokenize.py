"""Text into token ids."""

import os
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Absent, Array, Chunk, Field, Job, Role, Sample, Spec, Traits, describe, note
from ...engine.roles import IGNORED
from ...errors import ConfigError, DataError, require, require_count, suggest
from ...storage.locations import PathName
from ...transform import Transform
from .tokenizer_file import load_tokenizer, template_marks


class Tokenize(Transform):
    """Turns the text in `field` into token ids in `output`. `tokenizer` is a tokenizer.json, a folder or a hub name.

    The marks of the tokenizer's template are added unless `special_tokens` is false, and then `end_token`, but none
    that the text has already. Only `max_length` cuts a text, and it spares the marks. If `prompt` names a field,
    its text comes first, and `labels` repeats the ids with -100 in place of the prompt's. `attention_mask` adds ones.
    """

    traits = Traits(unsaved=("tokenizer",))

    def __init__(
        self,
        source: ReaderBase,
        tokenizer: PathName,
        field: str = "text",
        prompt: str | None = None,
        max_length: int | None = None,
        end_token: str | None = None,
        special_tokens: bool = True,
        attention_mask: bool = False,
        output: str = "input_ids",
    ) -> None:
        require(not source.batched, "tokenize needs single samples. Put it before batch.")
        require(prompt != field, "prompt and field name two fields: the prompt's and the answer's.")
        self.tokenizer, self._digest = load_tokenizer(tokenizer)
        self._before, self._after = template_marks(self.tokenizer) if special_tokens else ([], [])
        if end_token is not None:
            end = self.tokenizer.token_to_id(end_token)
            if end is None:
                marks = [token.content for token in self.tokenizer.get_added_tokens_decoder().values()]
                raise ConfigError(
                    f"end_token {end_token!r} is no token of this tokenizer. {suggest(end_token, marks[:20])}"
                )
            self._after += [end] * (self._after[-1:] != [end])
        if max_length is not None:
            require_count("max_length", max_length, len(self._before) + len(self._after) + 1)
        self.max_length, self.prompt, self.output, self.attention_mask = max_length, prompt, output, attention_mask
        self.set_traits(needs=(field,) if prompt is None else (prompt, field))
        self._made = [output, *["labels"] * (prompt is not None), *["attention_mask"] * attention_mask]
        kinds = {"labels": Role("token_labels"), "attention_mask": Role("attention_mask"), output: Role("tokens")}
        self.set_traits(roles={name: kinds[name] for name in self._made})

    def fingerprint(self) -> Any:
        return self._digest

    def output_spec(self, spec: Spec) -> Spec:
        return {**self._others(spec), **dict.fromkeys(self._made, Field(np.int64, [None]))}

    def apply(self, sample: Sample) -> Sample:
        texts = [_text(sample.get(name), name) for name in self.traits.needs]
        return self._assembled(sample, [self.tokenizer.encode(text, add_special_tokens=False).ids for text in texts])

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk | None:
        if not job.runner.in_worker:  # The library would start threads, which a later fork does not survive.
            return None
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        texts = [[_text(value, name) for value in chunk.columns[name]] for name in self.traits.needs]
        encoded = [self.tokenizer.encode_batch_fast(column, add_special_tokens=False) for column in texts]
        kept, samples = job.each(
            self, chunk, lambda row: self._assembled(chunk.sample(row), [column[row].ids for column in encoded])
        )
        return kept.with_samples(samples)

    def _others(self, fields: dict[str, Any]) -> dict[str, Any]:
        others = {name: value for name, value in fields.items() if name not in self.traits.needs}
        for name in self._made:
            require(name not in others, f"tokenize would replace the field '{name}'. Rename it or leave it out first.")
        return others

    def _assembled(self, sample: Sample, parts: list[list[int]]) -> Sample:
        """`parts` holds the ids of the text, or those of the prompt and the answer."""
        if parts[0][: len(self._before)] == self._before:
            parts[0] = parts[0][len(self._before) :]
        *prompt, text = parts
        for mark in reversed(self._after):
            text = text[:-1] if text[-1:] == [mark] else text
        head = self._before + (prompt[0] if prompt else [])
        room = len(text) if self.max_length is None else self.max_length - len(head) - len(self._after)
        if room < min(1, len(text)):
            raise DataError(
                f"the prompt's {len(head)} tokens leave no room for the answer within max_length "
                f"({self.max_length}). Shorten the prompt, or raise max_length.",
                "prompt too long",
            )
        if prompt and not text and not self._after:
            raise DataError("the answer is empty, so there is nothing to learn. Remove the sample.", "empty answer")
        if room < len(text):
            note(f"text cut to {self.max_length} tokens")
        ids = np.array(head + text[:room] + self._after, np.int64)
        made = {**self._others(sample), self.output: ids}
        if prompt:
            made["labels"] = np.where(np.arange(len(ids)) < len(head), IGNORED, ids)
        if self.attention_mask:
            made["attention_mask"] = np.ones_like(ids)
        return made


def _text(value: Any, name: str) -> str:
    try:
        if isinstance(value, bytes):
            return value.decode()
        if isinstance(value, str):
            value.encode()  # JSON can hold half of a surrogate pair, which the library cannot.
            return str(value)
    except UnicodeError as error:
        raise DataError(f"the field '{name}' is not valid Unicode ({error}). Correct it.", "not text") from None
    found = "missing" if value is None or value is Absent.FIELD else f"{describe(value)}"
    raise DataError(f"the field '{name}' is {found}, but tokenize needs text. Correct the sample.", "not text")
