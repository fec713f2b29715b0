"""Finds the assistant's turns in a rendered chat.

Few templates mark them, and many render a turn differently once more follow, so a chat's beginnings do not tell.
Instead the chat is rendered once more with signs around what everyone else says. Between two such messages lie the end
of the one, the generation prompt, the assistant's turn with its end mark, and the head of the other.
"""

import itertools
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ...errors import ConfigError, DataError
from .chat_template import CLOSE, OPEN, ChatTemplate, Message

Span = tuple[int, int]
_BEGINS, _NUMBER, _ENDS = "\ufdd2", "\ufdd3", "\ufdd4"
_SIGNS = re.compile(f"{_BEGINS}|{_NUMBER}\\d+{_ENDS}")
_RESERVED = re.compile("[\ufdd0-\ufdd4]")


class Turns:
    def __init__(self, template: ChatTemplate, added_tokens: Sequence[str]) -> None:
        self._template = template
        marks = sorted((token for token in added_tokens if token.strip()), key=len, reverse=True)
        self._marks = re.compile("|".join(map(re.escape, marks)) or "(?!)")
        said = [f"@{number}@" for number in range(4)]
        chat = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, said, strict=True)]
        for probe in (chat, [{**message, "content": _as_parts(message["content"])} for message in chat]):
            with suppress(DataError):  # Some templates take only lists of parts.
                if len(pieces := re.split("|".join(said), self._plain(probe))) == 5:
                    _, head, between, _, last = pieces
                    closing, prompt = (self._plain(probe[:1], None, on).partition(said[0])[2] for on in (False, True))
                    break
        else:
            raise ConfigError("The chat template cannot render a plain chat of two turns. Give another `template`.")
        #: What follows a user's text up to the answer, if the template has no generation prompt to say so.
        self._head = head if prompt == closing else None
        self._prompt = (self._head or prompt)[len(_shared(closing, self._head or prompt)) :]
        self._opening = self._marks.findall(head)[1:]
        #: Whether a turn has an end mark of its own. If not, the next message's first mark ends it.
        self._closes = bool(last.strip())
        #: What follows the assistant's end mark: before a user's text, and at the end of the chat.
        self._before_user, self._at_end = (
            self._after_mark(own, other) for own, other in ((between, last), (last, between))
        )

    def _plain(self, messages: list[Message], tools: Any = None, prompt: bool = False) -> str:
        return self._template.render(messages, tools, prompt).replace(OPEN, "").replace(CLOSE, "")

    def _after_mark(self, text: str, other: str) -> str:
        """A turn ends with the marks that it has both inside a chat and at its end, or else with its first."""
        shared, end = len(_shared(text, other)), 0
        for mark in self._marks.finditer(text):
            if end and (mark.start() != end or mark.end() > shared or mark[0] in self._opening):
                break
            end = mark.end()
            if mark[0] == self._template.variables.get("eos_token"):
                break
        return text[end or shared :]

    def find(self, messages: list[Message], tools: Any, first: int) -> tuple[str, list[Span]]:
        """The chat's text, and in it what the assistant says from message number `first` on."""
        if _RESERVED.search(json.dumps([messages, tools], ensure_ascii=False, default=str)):
            raise DataError("the chat holds a code from U+FDD0 on, which is no character. Remove it.", "not text")
        text = self._template.render(messages, tools)
        wanted = [m["role"] == "assistant" and at >= first and m.get("weight") != 0 for at, m in enumerate(messages)]
        if OPEN in text and wanted == [message["role"] == "assistant" for message in messages]:
            places = [sign.start() - count for count, sign in enumerate(_RESERVED.finditer(text))]
            return _RESERVED.sub("", text), list(zip(places[::2], places[1::2], strict=False))
        text = _RESERVED.sub("", text)
        signed = [m if m["role"] == "assistant" else _signed(m, number) for number, m in enumerate(messages)]
        shown, spans, at = self._plain(signed, tools), [], 0
        exact, heads = _SIGNS.sub("", shown) == text, dict[str, str]()
        for is_assistant, run in itertools.groupby(range(len(messages)), lambda n: messages[n]["role"] == "assistant"):
            numbers = list(run)
            if not is_assistant or not any(wanted[number] for number in numbers):
                continue
            begin, gap = _gap(shown, numbers[0] - 1)
            at = len(_SIGNS.sub("", shown[:begin])) if exact else text.find(gap, at)
            start, end = self._start(gap, signed[: numbers[0]], tools, heads), self._end(gap, signed, numbers, tools)
            if at < 0 or start > end:
                raise _lost(numbers[0])
            turns = self._apart(gap, start, end) if len(numbers) > 1 else [(start, end)]
            chosen = [wanted[number] for number in numbers] if len(turns) == len(numbers) else [True] * len(turns)
            spans += [(at + low, at + high) for low, high in itertools.compress(turns, chosen)]
            at += len(gap)
        return text, spans

    def _start(self, gap: str, earlier: list[Message], tools: Any, heads: dict[str, str]) -> int:
        """What the generation prompt supplies is not learned."""
        role = earlier[-1]["role"] if earlier else "system"
        if role == "system" and (found := gap.find(self._prompt.partition("<think>")[0])) >= 0:
            return found + _shared_words(gap[found:], self._prompt)
        if role not in heads:
            head = self._head if role == "user" else None
            heads[role] = head or _gap(self._plain(earlier, tools, True), len(earlier) - 1)[1]
        return _shared_words(gap, heads[role])

    def _end(self, gap: str, messages: list[Message], numbers: list[int], tools: Any) -> int:
        if numbers[-1] == len(messages) - 1:
            return self._last_end(gap)
        if messages[numbers[-1] + 1]["role"] == "user" and gap.endswith(self._before_user):
            return len(gap) - len(self._before_user)
        # Before a tool's answer, say. The turn ends as it does when it is the last.
        alone = _gap(self._plain(messages[: numbers[-1] + 1], tools), numbers[0] - 1)[1]
        closed = alone[: self._last_end(alone)]
        marks = list(self._marks.finditer(closed))
        ends_in_mark = bool(marks) and marks[-1].end() == len(closed)
        for tail in [closed[-24:], *([closed[: marks[-1].start()][-24:]] if ends_in_mark else [])]:
            if (found := gap.rfind(tail)) >= 0:
                end = found + len(tail)
                mark = self._marks.match(gap, end)
                stops = ends_in_mark and tail == closed[-24:] and self._closes
                return end if stops or mark is None else mark.end()
        raise _lost(numbers[-1])

    def _last_end(self, gap: str) -> int:
        return len(gap) - len(self._at_end) if gap.endswith(self._at_end) else len(gap.rstrip())

    def _apart(self, gap: str, start: int, end: int) -> list[Span]:
        """Turns that follow each other directly, without the heads between them."""
        head = self._prompt.partition("<think>")[0]
        heads = (
            [found.span() for found in re.compile(rf"\s*{re.escape(head)}").finditer(gap, start, end)]
            if head.strip()
            else []
        )
        borders = [start, *itertools.chain(*heads), end]
        return list(zip(borders[::2], borders[1::2], strict=True))


def _as_parts(text: str) -> list[Message]:
    return [{"type": "text", "text": text}]


def _signed(message: Message, number: int) -> Message:
    """The signs go inside of any spaces, which templates trim."""

    def signed(text: str) -> str:
        start = len(text) - len(text.lstrip())
        end = max(start, len(text.rstrip()))
        return f"{text[:start]}{_BEGINS}{text[start:end]}{_NUMBER}{number}{_ENDS}{text[end:]}"

    content = message["content"]
    if isinstance(content, list) and any(isinstance(part, dict) and "text" in part for part in content):
        parts = [{**part, "text": signed(str(part["text"]))} if "text" in part else part for part in content]
        return {**message, "content": parts}
    return {**message, "content": signed(content if isinstance(content, str) else "")}


def _gap(shown: str, before: int) -> tuple[int, str]:
    """The text from the end of that message to the next one's beginning, after its place."""
    sign = f"{_NUMBER}{before}{_ENDS}" if before >= 0 else ""
    if (found := shown.rfind(sign) if sign else 0) < 0:
        raise _lost(before)
    begin = found + len(sign)
    end = shown.find(_BEGINS, begin)
    return begin, shown[begin : None if end < 0 else end]


def _shared(one: str, other: str) -> str:
    return one[: next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(other))]


def _shared_words(text: str, head: str) -> int:
    """How far the text begins as the head does. Half of a word or of a mark is chance."""
    shared = _shared(text, head)
    return len(shared if shared == head else re.sub(r"[^\s>\]]*\Z", "", shared))


def _lost(number: int) -> DataError:
    return DataError(
        f"the chat template leaves out message {number + 1}, or hides where it ends. Give a `template` that shows it, "
        "or that marks the assistant's turns with {% generation %}.",
        "turn not found",
    )
