"""Chats as data sets store them, into the form that chat templates take."""

import json
from contextlib import suppress
from typing import Any

import numpy as np

from ...engine import describe
from ...errors import DataError
from .chat_template import Message

_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bot": "assistant",
    "model": "assistant",
    "observation": "tool",
}


def plain(value: Any) -> Any:
    """Without NumPy's types, and without the nulls that Arrow gives each row for the keys that others have."""
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items() if item is not None}
    return [plain(item) for item in value] if isinstance(value, (list, tuple)) else value


def parsed(value: Any) -> Any:
    """A list or a mapping, which may be stored as JSON text."""
    if isinstance(value, (str, bytes)):
        with suppress(ValueError, RecursionError):
            if isinstance(found := json.loads(value), (list, dict)):
                return found
    return plain(value)


def messages_of(value: Any, name: str, lone_role: str | None) -> list[Message]:
    """A text that holds no messages is one message in the role `lone_role`, if there is one."""
    found = parsed(value)
    items = [parsed(item) for item in (found if isinstance(found, list) else [found])]
    if items and all(isinstance(item, dict) and isinstance(item.get("role", item.get("from")), str) for item in items):
        return list(map(_message, items))
    if isinstance(value, str) and lone_role:
        return [{"role": lone_role, "content": value}]
    raise DataError(
        f"the field '{name}' is {'missing' if value is None else describe(value)}, but chat needs a list of messages, "
        "each with `role` and `content`, or with `from` and `value`.",
        "not a chat",
    )


def _message(given: Message) -> Message:
    message = {key: value for key, value in given.items() if key not in ("from", "value") and value is not None}
    role: Any = given.get("role", given.get("from"))
    content = given.get("content", given.get("value"))
    message.update(role=_ROLES.get(role.lower(), role.lower()), content="" if content is None else content)
    if role == "function_call":
        calls = parsed(content)
        listed = [{"type": "function", "function": call} for call in (calls if isinstance(calls, list) else [calls])]
        message.update(role="assistant", content="", tool_calls=listed)
    if (
        calls := parsed(message.pop("tool_calls", None))
        if isinstance(message.get("tool_calls"), str)
        else message.pop("tool_calls", None)
    ):
        message["tool_calls"] = [with_arguments(call, _from_text) for call in calls]
    return message


def _from_text(arguments: Any) -> Any:
    return parsed(arguments) if isinstance(arguments, str) else arguments


def with_arguments(call: Any, change: Any) -> Any:
    if isinstance(call, dict) and "function" in call:
        return {**call, "function": with_arguments(call["function"], change)}
    return {**call, "arguments": change(call["arguments"])} if isinstance(call, dict) and "arguments" in call else call
