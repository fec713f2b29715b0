"""A model's chat template, rendered as transformers does it. It is foreign code, so it runs in Jinja's sandbox."""

import datetime
import hashlib
import json
import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NoReturn

from ...errors import ConfigError, DataError, require
from ...host.imports import optional
from ...storage.locations import PathName, expand, read_small, shown
from .tokenizer_file import EXTRA, file_beside

Message = dict[str, Any]
#: Unicode keeps these for a program's own use. They enclose what a template marks with `{% generation %}`.
OPEN, CLOSE = "\ufdd0", "\ufdd1"
_GENERATION = re.compile(r"\{%([-+]?)\s*(end)?generation\s*([-+]?)%\}")


class ChatTemplate:
    def __init__(self, tokenizer: PathName, file: PathName | None, variables: Mapping[str, Any]) -> None:
        settings = {
            **_json_beside(tokenizer, "special_tokens_map.json"),
            **_json_beside(tokenizer, "tokenizer_config.json"),
        }
        marks = {name: mark.get("content") if isinstance(mark, dict) else mark for name, mark in settings.items()}
        self.variables: dict[str, Any] = {
            name: mark for name, mark in marks.items() if name.endswith("_token") and isinstance(mark, str)
        }
        own = read_small(expand(file)[0], "a template") if file else file_beside(tokenizer, "chat_template.jinja")
        found: Any = own.decode("utf-8-sig").replace("\r\n", "\n") if own else settings.get("chat_template")
        found = found or _json_beside(tokenizer, "chat_template.json").get("chat_template")
        self._sources: dict[str, str] = (
            {each["name"]: each["template"] for each in found} if isinstance(found, list) else {"default": found}
        )
        require(
            self._sources.get("default"),
            f"The tokenizer {shown(tokenizer)} has no chat template. Name an instruction-tuned model's tokenizer, or "
            "give a Jinja file as `template`.",
        )
        described = json.dumps([self._sources, self.variables], sort_keys=True)
        self.digest = hashlib.sha256(described.encode()).hexdigest()[:16]
        # One time for all workers and all renderings of a chat.
        self.variables = {"strftime_now": datetime.datetime.now().strftime, **self.variables, **variables}
        for source in self._sources.values():
            _compiled(source)

    def source(self, tools: Any) -> str:
        return self._sources.get("tool_use" if tools else "default") or self._sources["default"]

    def render(self, messages: list[Message], tools: Any = None, prompt: bool = False) -> str:
        given = {
            "documents": None,
            **self.variables,
            "messages": messages,
            "tools": tools,
            "add_generation_prompt": prompt,
        }
        try:
            return str(_compiled(self.source(tools)).render(given))
        except optional("jinja2.exceptions", "chat", EXTRA).SecurityError as error:
            raise ConfigError(f"The chat template does what a template may not ({error}). Use another.") from None
        except Exception as error:
            raise DataError(
                f"the chat template refuses this chat ({type(error).__name__}: {error!s:.300}). Correct the sample, or "
                "give another `template`.",
                "refused by the chat template",
            ) from None


def _json_beside(tokenizer: PathName, file: str) -> dict[str, Any]:
    try:
        return dict(json.loads(file_beside(tokenizer, file) or "{}"))
    except (ValueError, TypeError) as error:
        if isinstance(error, ConfigError):
            raise
        raise ConfigError(f"The {file} of {shown(tokenizer)} is damaged ({error}). Save the tokenizer anew.") from None


@cache
def _compiled(source: str) -> Any:
    sandbox = optional("jinja2.sandbox", "chat", EXTRA)
    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters.update(tojson=_to_json, learned=lambda text: f"{OPEN}{text}{CLOSE}")
    environment.globals["raise_exception"] = _refuse
    try:
        return environment.from_string(
            _GENERATION.sub(
                lambda tag: f"{{%{tag[1]} {'endfilter' if tag[2] else 'filter learned'} {tag[3]}%}}", source
            )
        )
    except Exception as error:
        raise ConfigError(f"The chat template is no valid Jinja ({error}). Correct it, or give another.") from None


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own sorts the keys, and escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
