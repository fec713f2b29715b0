"""Chats into token ids, with labels for the assistant's turns."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Field, Role, Sample, Spec, Traits, note
from ...engine.roles import IGNORED
from ...engine.spec import missing_field
from ...errors import DataError, require, require_count
from ...storage.locations import PathName
from ...transform import Transform
from .chat_template import ChatTemplate, Message
from .chat_turns import Span, Turns
from .messages import messages_of, parsed, with_arguments
from .tokenizer_file import Tokenizer, checked_text, common_start

#: What stands in for `messages`, where the samples lack it.
_USUAL_FIELDS = (["messages"], ["conversations"], ["chosen", "rejected"], ["completion"])


class Chat(Transform):
    """Turns chats into `input_ids` by the model's chat template, and `labels` that learn only the assistant's turns.

    The ids are those of transformers' `apply_chat_template`. A turn is learned with its end mark, and without what the
    generation prompt supplies. Messages have `role` and `content`, or ShareGPT's `from` and `value`.

    Args:
        tokenizer: A folder or a hub name.
        field: The field of the messages. Several, such as `[chosen, rejected]`, give `chosen_input_ids` and so on, and
            learn only where they differ. Without `messages`, it finds `conversations`, that pair, or `completion`.
        prompt: The field of what comes before a chat that begins with the answer. It is not learned.
        tools: The field of the tools' descriptions, in the samples that have it.
        max_length: Cuts the end of a longer chat.
        attention_mask: Adds a field of ones.
        template: A Jinja file to use in place of the tokenizer's template.
        variables: More values for the template, such as `enable_thinking`.

    Example:
        - chat: {tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct, max_length: 2048}
    """

    traits = Traits(unsaved=("tokenizer", "template"))

    def __init__(
        self,
        source: ReaderBase,
        tokenizer: PathName,
        field: str | Sequence[str] = "messages",
        prompt: str = "prompt",
        tools: str = "tools",
        max_length: int | None = None,
        attention_mask: bool = False,
        template: PathName | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> None:
        require(not source.batched, "chat needs single samples. Put it before batch.")
        require(field, "field must name the field of the messages.")
        if max_length is not None:
            require_count("max_length", max_length)
        self.tokenizer = Tokenizer(tokenizer)
        self._template = ChatTemplate(tokenizer, template, variables or {})
        self._turns = Turns(self._template, self.tokenizer.added)
        self._choices = _USUAL_FIELDS if field == "messages" else [[field] if isinstance(field, str) else list(field)]
        self.prompt, self.tools, self.max_length, self.attention_mask = prompt, tools, max_length, attention_mask
        kinds = {"input_ids": Role("tokens"), "labels": Role("token_labels")}
        kinds |= {"attention_mask": Role("attention_mask")} if attention_mask else {}
        prefixes = [prefix for names in self._choices for prefix in _prefixes(names)]
        self.set_traits(roles={prefix + kind: role for prefix in prefixes for kind, role in kinds.items()})

    def fingerprint(self) -> Any:
        return [self.tokenizer.digest, self._template.digest]

    def output_spec(self, spec: Spec) -> Spec:
        made = super().output_spec(spec)
        return made | dict.fromkeys([name for name in made if name in self.traits.roles], Field(np.int64, [None]))

    def apply(self, sample: Sample) -> Sample:
        names = next((names for names in self._choices if all(name in sample for name in names)), None)
        if names is None:
            raise missing_field(next(name for name in self._choices[0] if name not in sample), sample, self.step_name)
        has_prompt = sample.get(self.prompt) is not None
        chats, first = [messages_of(sample[name], name, "assistant" if has_prompt else None) for name in names], 0
        if has_prompt and all(chat[0]["role"] == "assistant" for chat in chats):
            prompt = messages_of(sample[self.prompt], self.prompt, "user")
            chats, first = [prompt + chat for chat in chats], len(prompt)
        while len(chats) > 1 and all(first < len(chat) - 1 and chat[first] == chats[0][first] for chat in chats):
            first += 1
        tools = parsed(sample.get(self.tools))
        tools = [parsed(tool) if isinstance(tool, str) else tool for tool in tools] if isinstance(tools, list) else None
        made = {name: value for name, value in sample.items() if name not in (*names, self.prompt, self.tools)}
        for prefix, chat in zip(_prefixes(names), chats, strict=True):
            ids, labels = self._encoded(chat, tools or None, first)
            fields = {"input_ids": ids, "labels": labels} | (
                {"attention_mask": np.ones_like(ids)} if self.attention_mask else {}
            )
            for kind, value in fields.items():
                require(prefix + kind not in made, f"chat would replace the field '{prefix + kind}'. Rename it first.")
                made[prefix + kind] = value
        return made

    def _encoded(self, chat: list[Message], tools: Any, first: int) -> tuple[Array, Array]:
        text, spans = self._rendered(chat, tools, first)
        text = self.tokenizer.beginning(checked_text(text, "messages", "chat"), self.max_length)
        ids = self.tokenizer.encode(text)
        labels = np.full(len(ids), IGNORED)
        borders = self._tokens_before(text, ids, [place for span in spans for place in span])
        for start, end in zip(borders[::2], borders[1::2], strict=True):
            labels[start:end] = ids[start:end]
        if (labels[: self.max_length] == IGNORED).all():
            where = (
                f" within max_length ({self.max_length}). Raise that"
                if spans and self.max_length
                else ". Add an answer"
            )
            raise DataError(f"the assistant says nothing{where}, or remove the sample.", "nothing to learn")
        if self.max_length is not None and len(ids) > self.max_length:
            note(f"chat cut to {self.max_length} tokens")
        return ids[: self.max_length], labels[: self.max_length]

    def _rendered(self, chat: list[Message], tools: Any, first: int) -> tuple[str, list[Span]]:
        if not any("tool_calls" in message for message in chat):
            return self._turns.find(chat, tools, first)
        if "tool_calls" not in self._template.source(tools):
            raise DataError("the chat template would leave out the tool calls. Give another `template`.", "no tools")
        try:
            return self._turns.find(chat, tools, first)
        except DataError:  # Some templates take the arguments only as JSON text.
            as_text = partial(with_arguments, change=partial(json.dumps, ensure_ascii=False))
            chat = [{**m, "tool_calls": list(map(as_text, m["tool_calls"]))} if "tool_calls" in m else m for m in chat]
            return self._turns.find(chat, tools, first)

    def _tokens_before(self, text: str, ids: Array, places: list[int]) -> list[int]:
        """The number of tokens that end by each of these rising places. tokenizers 1.x gives no offsets."""
        counts, known_place, known_count = [], 0, 0
        for place in places:
            piece = self.tokenizer.encode(text[known_place:place])
            count = known_count + common_start(piece, ids[known_count:])
            if count < known_count + len(piece):  # A token spans the place, or the piece alone is encoded otherwise.
                piece, known = self.tokenizer.encode(text[:place]), 0
                count = common_start(piece, ids)
            else:
                known = known_count
            if count == known + len(piece):
                known_place, known_count = place, count
            counts.append(count)
        return counts


def _prefixes(names: Sequence[str]) -> list[str]:
    return [f"{name}_" for name in names] if len(names) > 1 else [""]
