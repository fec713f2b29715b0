"""A data set's `transforms` into steps."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ....readers.errors import log
from ...config.keys import Config
from ...config.yaml_file import Key
from ...options import Schema
from .edits import edited_operators
from .foreign import ForeignOperator
from .operators import OPERATORS, Chain, NotBuiltIn

Entry = tuple[Key, Mapping[str, Any] | None]


def mapping_at(config: Config, key: Key, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise config.error(key, "this is missing. Add it." if value is None else f"expected keys, not {value!r:.60}.")
    return value


def arguments(
    config: Config, key: Key, target: Callable[..., Any], own: Mapping[str, Any], overlaid: bool = False
) -> dict[str, Any]:
    """The checked values that a signature names after its first parameter. `overlaid`: those of Global win.

    Stock configs have stray keys, so only one that looks like a slip of the pen draws a warning.
    """
    schema, settings = Schema(target, skip=1), (config.get("Global") or {}) if overlaid else {}
    for name in own.keys() - schema.parameters.keys():
        if near := difflib.get_close_matches(str(name), schema.parameters.keys() - own.keys(), 1, 0.85):
            place = config.place((*key, name))
            log.warning("%s%s ignores %r. Did you mean '%s'?", place, config.dotted(key), name, near[0])
    given: dict[Key, Any] = {("Global", name): settings[name] for name in schema.parameters if name in settings}
    given.update({(*key, name): own[name] for name in schema.parameters if name in own and name not in settings})
    return schema.check(config, key, given)


def _keep_keys(_: None, keep_keys: Sequence[str]) -> None:
    """KeepKeys' arguments."""


def translate_transforms(
    config: Config,
    key: Key,
    transforms: Sequence[Any],
    partner_operators: int,
    forced: Sequence[str],
    trusted: Sequence[str],
) -> tuple[Chain, list[str]]:
    """The steps of all operators but the last, and the keys that the last one keeps."""
    entries = [_entry(config, (*key, at), entry) for at, entry in enumerate(transforms)]
    if not entries or entries[-1][0][-1] != "KeepKeys":
        raise config.error(key, "the last operator must be KeepKeys. Add it.")
    last, given = entries.pop()
    keys = list(arguments(config, last, _keep_keys, given or {}, overlaid=True)["keep_keys"])
    if edited := edited_operators({str(at[-1]) for at, _ in entries} & OPERATORS.keys() - {*forced, *trusted}):
        log.warning(
            "Your ppocr's %s: the code differs from every release that feedline knows, so yours runs, more slowly. "
            "If you have changed nothing that matters, list the name under %s.stock_operators.",
            ", ".join(sorted(edited)),
            config.dotted(key[:-1]),
        )
    built_in = [at[-1] in OPERATORS and at[-1] not in (*forced, *edited) for at, _ in entries]
    chain = Chain(keys if all(built_in) else None)
    for number, (chain.key, given) in enumerate(entries):
        if number == partner_operators:
            chain.partner_steps = len(chain.steps)
        if not built_in[number] or not _add_built_in(config, chain, given or {}):
            options = {"arguments": given, "settings": config.get("Global") or {}, "known": list(OPERATORS)}
            chain.add(ForeignOperator, name=chain.key[-1], bypass=chain.bypass, **options)
    chain.key = last
    return chain, keys


def _entry(config: Config, key: Key, entry: Any) -> Entry:
    if not isinstance(entry, Mapping) or len(entry) != 1 or not isinstance(next(iter(entry)), str):
        raise config.error(
            key, f"expected one operator, as in `- RecAug:`, not {entry!r:.60}. Indent its arguments below the name."
        )
    [(name, given)] = entry.items()
    return (*key, name), None if given is None else mapping_at(config, (*key, name), given)


def _add_built_in(config: Config, chain: Chain, given: Mapping[str, Any]) -> bool:
    target = OPERATORS[str(chain.key[-1])]
    options = arguments(config, chain.key, target, given, overlaid=True)
    try:
        with config.at(chain.key):
            if isinstance(target, type):
                chain.add(target, **options)
            else:
                target(chain, **options)
    except NotBuiltIn:
        return False
    return True
