"""A config as it may be shared: resolved, but without its secrets."""

import re
from typing import Any

from ...readers.errors import without_secrets
from .keys import Config
from .references import with_variables_kept
from .yaml_file import dump

_SECRET_NAME = re.compile(
    r"(.*_)?(password|passwd|secret|credentials?|authorization|(api|access|secret|private|account)_?key(_id)?)"
    r"|((hf|hub|api|auth|use_auth|access|session|sas|bearer|wandb)_)?token",
    re.IGNORECASE,
)


def is_secret(name: Any, value: Any) -> bool:
    return isinstance(value, str) and bool(_SECRET_NAME.fullmatch(str(name)))


def public_text(config: Config) -> str:
    """Text from the environment stays a reference. Passwords, tokens, and the secrets in URLs are left out."""
    values = dict(with_variables_kept(config))
    if isinstance(values.get("Global"), dict):  # It is laid over the rest already.
        values["Global"] = {name: value for name, value in values["Global"].items() if name != "reader_yml"}
    secrets = sorted(filter(None, _secrets(values)), key=len, reverse=True)
    return dump(_scrubbed(values, secrets), in_unicode=True)


def _secrets(value: Any) -> list[str]:
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [
        secret
        for name, item in items
        for secret in ([item] if is_secret(name, item) and "${env:" not in item else _secrets(item))
    ]


def _scrubbed(value: Any, secrets: list[str], name: Any = "") -> Any:
    if isinstance(value, dict):
        return {key: _scrubbed(item, secrets, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_scrubbed(item, secrets) for item in value]
    if not isinstance(value, str):
        return value
    if is_secret(name, value) and value in secrets:
        return "(hidden)"
    for secret in secrets:  # References may have copied it. A short one would match by chance.
        value = value.replace(secret, "(hidden)") if len(secret) >= 8 else value
    return without_secrets(value)
