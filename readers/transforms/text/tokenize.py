"""Text into token ids."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Chunk, Field, Job, Role, Sample, Spec, Traits, describe, note
from ...engine.roles import IGNORED
from ...engine.schemes import ANSWER_FOLLOWS_PROMPT
from ...errors import ConfigError, DataError, require, require_count, suggest
from ...storage.locations import PathName
from ...transform import Transform
from .tokenizer_file import Layout, Tokenizer, checked_text, common_start, prefix_of

_ROLES = {
    "labels": Role("token_labels"),
    "attention_mask": Role("attention_mask"),
    "token_type_ids": Role("value", fill=0),
}


class Tokenize(Transform):
    """Turns text into token ids.

    The marks of the tokenizer's template are added, and then `end_token`, but none that a lone text has already.

    Args:
        tokenizer: A tokenizer.json, a folder or a hub name.
        field: The field of the text, which gives way to the ids.
        prompt: A field whose text comes first. Adds `labels`: the ids, with -100 in place of the prompt's.
        max_length: Cuts a longer text, or the longer one of a pair, and spares the marks.
        end_token: A token to end each text with.
        special_tokens: False leaves out the marks of the tokenizer's template.
        attention_mask: Adds a field of ones.
        output: The field of the ids. With `NAME_ids`, the others are `NAME_labels` and so on, and the prompt stays.
        pair: The field of a second text. Adds `token_type_ids`.
        words: Whether `field` is a list of words.
        word_labels: A field with a number for each word. Adds `labels`, with that number on the word's first token
            and -100 on all others.
        prefix: A text to put before each text or prompt, such as T5's "summarize: ".

    Example:
        - tokenize: {tokenizer: google-bert/bert-base-cased, field: premise, pair: hypothesis, max_length: 128}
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
        pair: str | None = None,
        words: bool = False,
        word_labels: str | None = None,
        prefix: str = "",
    ) -> None:
        require(not source.batched, "tokenize needs single samples. Put it before batch.")
        require(prompt != field, "prompt and field name two fields: the prompt's and the answer's.")
        self.prompt, self.pair, self.words, self.word_labels = prompt, pair, words or bool(word_labels), word_labels
        require(sum(map(bool, (prompt, pair, self.words))) < 2, "prompt, pair and words exclude each other. Keep one.")
        require(not (prefix and self.words), "prefix goes before a text, and not before a list of words. Remove it.")
        self.prefix = prefix
        self.tokenizer, texts = Tokenizer(tokenizer), 2 if pair else 1
        bare = Layout([[] for _ in range(texts + 1)], [[] for _ in range(texts + 1)], [0, 1])
        self._layout = layout = self.tokenizer.layout(texts) if special_tokens else bare
        if end_token is not None:
            if (end := self.tokenizer.library.token_to_id(end_token)) is None:
                nearest = suggest(end_token, self.tokenizer.added[:20])
                raise ConfigError(f"end_token {end_token!r} is no token of this tokenizer. {nearest}")
            if layout.marks[-1][-1:] != [end]:
                layout.marks[-1].append(end)
                layout.mark_types[-1].append(layout.text_types[texts - 1])
        self._marks = [np.array(marks, np.int64) for marks in layout.marks]
        if max_length is not None:
            require_count("max_length", max_length, sum(map(len, self._marks)) + texts)
        self.field, self.max_length, self.output = field, max_length, output
        self._room = None if max_length is None else max_length - sum(map(len, self._marks))
        wanted = {"labels": prompt or word_labels, "attention_mask": attention_mask, "token_type_ids": pair}
        self._names = {kind: prefix_of(output) + kind for kind in wanted if wanted[kind]}
        require(output not in self._names.values(), f"tokenize makes '{output}' beside the ids. Give another output.")
        needs = tuple(name for name in (prompt, field, pair, word_labels) if name is not None)
        self._used_up = {name for name in needs if name != prompt or not prefix_of(output)}
        self.set_traits(
            needs=needs,
            roles={output: _ROLES.get(output, Role("tokens")), **{self._names[k]: _ROLES[k] for k in self._names}},
        )
        self._joins = bool(prompt) and self.tokenizer.adds_space

    def fingerprint(self) -> Any:
        return self.tokenizer.digest

    def output_spec(self, spec: Spec) -> Spec:
        return {**self._others(spec), **dict.fromkeys(self.traits.roles, Field(np.int64, [None]))}

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        # Encoded alone, an answer would gain a space that is in no text.
        self._joins = bool(self.prompt) and self.tokenizer.adds_space and job.epoch.scheme >= ANSWER_FOLLOWS_PROMPT
        return super().load_rows(tickets, job)

    def apply(self, sample: Sample) -> Sample:
        return self._assembled(sample, list(map(self.tokenizer.encode, self._texts(sample))))

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk | None:
        if not job.runner.in_worker:
            return None
        samples = list(chunk.samples())
        texts = list(map(self._texts, samples))
        encoded = iter(self.tokenizer.encode_in_worker([text for own in texts for text in own]))
        parts = [[next(encoded) for _ in own] for own in texts]
        kept, made = job.each(self, chunk, lambda row: self._assembled(samples[row], parts[row]))
        return kept.with_samples(made)

    def _texts(self, sample: Sample) -> list[str]:
        """What is encoded apart."""
        if self.words:
            words: Any = sample.get(self.field)
            if not isinstance(words, (list, tuple, np.ndarray)):
                raise DataError(f"the field '{self.field}' is {describe(words)}, and no list of words.", "not words")
            return [" " * self.tokenizer.needs_space + checked_text(word, self.field, "tokenize") for word in words]
        texts = [checked_text(sample.get(name), name, "tokenize") for name in self.traits.needs]
        texts[0] = self.prefix + texts[0]
        if self._joins:
            texts[1] = texts[0] + texts[1]
        return texts if self.max_length is None else [self.tokenizer.beginning(t, self.max_length) for t in texts]

    def _others(self, fields: dict[str, Any]) -> dict[str, Any]:
        others = {name: value for name, value in fields.items() if name not in self._used_up}
        for name in others.keys() & self.traits.roles.keys():
            raise ConfigError(f"tokenize would replace the field '{name}'. Rename it or leave it out first.")
        return others

    def _assembled(self, sample: Sample, parts: list[Array]) -> Sample:
        make: Callable[..., tuple[Array, Sample]] = (
            self._pair if self.pair else self._words if self.words else self._text
        )
        ids, more = make(parts, sample)
        if "attention_mask" in self._names:
            more["attention_mask"] = np.ones_like(ids)
        return {**self._others(sample), self.output: ids, **{name: more[kind] for kind, name in self._names.items()}}

    def _text(self, parts: list[Array], sample: Sample) -> tuple[Array, Sample]:
        """`parts` holds the ids of the text, or those of the prompt and the answer."""
        before, after = self._marks
        if self._joins:
            parts = np.split(parts[1], [common_start(*parts)])
        if len(before) and np.array_equal(parts[0][: len(before)], before):
            parts[0] = parts[0][len(before) :]
        *prompt, text = parts
        for mark in reversed(self._layout.marks[1]):
            text = text[:-1] if len(text) and text[-1] == mark else text
        head = len(before) + sum(map(len, prompt))
        room = len(text) if self.max_length is None else self.max_length - head - len(after)
        if room < min(1, len(text)):
            raise DataError(
                f"the prompt's {head} tokens leave no room for the answer within max_length "
                f"({self.max_length}). Shorten the prompt, or raise max_length.",
                "prompt too long",
            )
        if prompt and not len(text) and not len(after):
            raise DataError("the answer is empty, so there is nothing to learn. Remove the sample.", "empty answer")
        ids = np.concatenate([before, *prompt, self._cut(text, room), after])
        return ids, {"labels": np.where(np.arange(len(ids)) < head, IGNORED, ids)} if prompt else {}

    def _cut(self, ids: Array, room: int | None) -> Array:
        if room is not None and room < len(ids):
            note(f"text cut to {self.max_length} tokens")
        return ids[:room]

    def _pair(self, parts: list[Array], sample: Sample) -> tuple[Array, Sample]:
        if self._room is not None:
            longer = int(len(parts[1]) >= len(parts[0]))
            parts[1 - longer] = (
                self._cut(parts[1 - longer], self._room // 2)
                if sum(map(len, parts)) > self._room
                else parts[1 - longer]
            )
            parts[longer] = self._cut(parts[longer], self._room - len(parts[1 - longer]))
        types = [[kind] * len(part) for kind, part in zip(self._layout.text_types, parts, strict=True)]
        return _woven(self._marks, parts), {"token_type_ids": _woven(self._layout.mark_types, types)}

    def _words(self, parts: list[Array], sample: Sample) -> tuple[Array, Sample]:
        text = self._cut(np.concatenate([np.empty(0, np.int64), *parts]), self._room)
        if not self.word_labels:
            return _woven(self._marks, [text]), {}
        given = np.asarray(sample.get(self.word_labels))
        if given.shape != (len(parts),) or (len(parts) and given.dtype.kind not in "iub"):
            raise DataError(
                f"the field '{self.word_labels}' is {describe(sample.get(self.word_labels))}, but the {len(parts)} "
                "words need one whole number each. Correct the sample, or turn names into numbers in a `map` step.",
                "labels do not fit the words",
            )
        sizes = np.array([len(part) for part in parts], np.int64)
        labels = np.full(sizes.sum(), IGNORED)
        labels[(np.cumsum(sizes) - sizes)[sizes > 0]] = given[sizes > 0]
        ignored = [[IGNORED] * len(marks) for marks in self._marks]
        return _woven(self._marks, [text]), {"labels": _woven(ignored, [labels[: len(text)]])}


def _woven(marks: Sequence[Any], texts: Sequence[Any]) -> Array:
    parts = [marks[0], *(part for text, after in zip(texts, marks[1:], strict=True) for part in (text, after))]
    return np.concatenate([np.asarray(part, np.int64) for part in parts])
