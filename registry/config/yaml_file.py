"""YAML text into plain values, remembering the line of each. Nothing in it is ever run."""

import re
import unicodedata
from typing import Any

import yaml

from ...readers import ConfigError
from .limits import Budget

Key = tuple[Any, ...]
Places = dict[Key, str]

_TAG = "tag:yaml.org,2002:"
_ODD_SPACE = "[\u00a0\u2000-\u200b\u202f\u3000\ufeff]"
#: What web pages and input methods put in place of YAML's spaces and colons. YAML would make it part of a name.
_LOOK_ALIKE = re.compile(
    rf"""^[ -]*\w*({_ODD_SPACE}|\uff1a)|^[^#'"\n]*(?:[:,] ?({_ODD_SPACE})|({_ODD_SPACE})$)""",
    re.MULTILINE | re.ASCII,
)
_ADVICE = {
    "\\t": "Indent and separate with spaces, not tabs.",
    "'`'": "Remove the ``` lines around it.",
    "escape": "Put text with backslashes in single quotes.",
    "but got '{'": 'Inside {...} or [...], quote references: "${a.b}".',
    "mapping values": "Check the indentation, and that a space follows each key's colon, here and in the line above.",
}


class _Loader(yaml.SafeLoader):
    """YAML 1.1 without its traps: 1e-3 is a number, while 010, 1:30 and 2024-01-01 stay text."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag[len(_TAG) :] in ("bool", "null", "merge")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str, max_depth: int) -> None:
        super().__init__(text)
        self._max_depth = max_depth

    def fetch_flow_collection_start(self, token_class: Any) -> None:
        if self.flow_level > self._max_depth:  # The scanner is quadratic in this depth.
            raise RecursionError
        super().fetch_flow_collection_start(token_class)  # type: ignore[no-untyped-call]


class _Dumper(yaml.SafeDumper):
    """Quotes the text that either YAML 1.1 or `_Loader` would take for something else."""


for _name, _pattern in (
    ("int", r"[-+]?(0|[1-9][0-9_]*|0x[0-9a-fA-F][0-9a-fA-F_]*)$"),
    ("float", r"[-+]?(([0-9][0-9_]*\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+|\.(inf|Inf|INF))$"),
    ("float", r"\.(nan|NaN|NAN)$"),
):
    for _user in (_Loader, _Dumper):
        _user.add_implicit_resolver(_TAG + _name, re.compile(_pattern), list("-+.0123456789"))  # type: ignore[no-untyped-call]


def dump(values: Any, in_unicode: bool) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, default_flow_style=False, allow_unicode=in_unicode)


def parse(text: str, name: str, budget: Budget) -> tuple[Any, Places]:
    """The value of a document, and "name:line" for the key path of everything in it."""
    if found := _LOOK_ALIKE.search(text):
        line, character = text.count("\n", 0, found.end()) + 1, found[0][-1]
        raise ConfigError(
            f"{name}:{line}: U+{ord(character):04X} ({unicodedata.name(character).lower()}) is no space or colon to "
            "YAML. Type a plain one, or if it is meant, put the text in quotes."
        )
    try:
        loader = _Loader(text, budget.limits.max_depth)
        node = loader.get_single_node()
        reading = _Reading(loader, name, budget)
        return None if node is None else reading.value(node, (), 0), reading.places
    except RecursionError:
        raise ConfigError(
            f"{name}: nested more than {budget.limits.max_depth} deep. If that is meant, raise max_depth."
        ) from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = name if mark is None else f"{name}:{mark.line + 1}:{mark.column + 1}"
        begun = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        advice = next((advice for sign, advice in _ADVICE.items() if sign in str(error.problem)), "Correct the YAML.")
        raise ConfigError(f"{place}: {error.problem}{begun}. {advice}") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{name}: {' '.join(str(error).split())}") from None


class _Reading:
    def __init__(self, loader: _Loader, name: str, budget: Budget) -> None:
        self.loader, self.name, self.budget = loader, name, budget
        self.places: Places = {}

    def _place(self, node: yaml.Node) -> str:
        return f"{self.name}:{node.start_mark.line + 1}"

    def value(self, node: yaml.Node, key: Key, depth: int) -> Any:
        """An alias gives a copy, so that changing one section never changes another."""
        self._spend(node, depth)
        if isinstance(node, yaml.SequenceNode) and node.tag == _TAG + "seq":
            self.places.update({(*key, at): self._place(item) for at, item in enumerate(node.value)})
            return [self.value(item, (*key, at), depth + 1) for at, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode) and node.tag == _TAG + "map":
            entries = self._entries(node, depth)
            self.places.update({(*key, name): self._place(name_node) for name, (name_node, _) in entries.items()})
            return {name: self.value(item, (*key, name), depth + 1) for name, (_, item) in entries.items()}
        return self._scalar(node)

    def _spend(self, node: yaml.Node, depth: int) -> None:
        if depth > self.budget.limits.max_depth:
            raise RecursionError
        try:
            self.budget.spend(node.value)
        except ConfigError as error:
            raise ConfigError(f"{self._place(node)}: {error}") from None

    def _scalar(self, node: yaml.Node) -> Any:
        if node.tag.removeprefix(_TAG) not in ("str", "int", "float", "bool", "null", "binary"):
            shown = node.tag.replace(_TAG, "!!")
            raise ConfigError(f"{self._place(node)}: {shown} is refused here: a config holds plain values only.")
        try:
            return self.loader.construct_object(node)  # type: ignore[no-untyped-call]
        except (ValueError, KeyError, IndexError):
            raise ConfigError(f"{self._place(node)}: {node.value!r:.40} does not fit its type. Correct it.") from None

    def _entries(self, node: yaml.Node, depth: int) -> dict[Any, tuple[yaml.Node, yaml.Node]]:
        if not isinstance(node, yaml.MappingNode):
            raise ConfigError(f"{self._place(node)}: << merges mappings only.")
        own: dict[Any, tuple[yaml.Node, yaml.Node]] = {}
        merged = []
        for name_node, item in node.value:
            self._spend(name_node, depth)
            if name_node.tag == _TAG + "merge":
                for part in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                    self._spend(part, depth)
                    merged.append(self._entries(part, depth + 1))
                continue
            if not isinstance(name_node, yaml.ScalarNode):
                raise ConfigError(f'{self._place(name_node)}: a key must be a name. Quote references: "${{a.b}}".')
            name = self._scalar(name_node)
            if ":" in name_node.value and not name_node.style and item.value == "":
                raise ConfigError(f"{self._place(name_node)}: '{name}' has no value. Put a space after its colon.")
            if name in own:
                first = own[name][0].start_mark.line + 1
                raise ConfigError(f"{self._place(name_node)}: the key '{name}' repeats line {first}. Remove one.")
            own[name] = name_node, item
        return {name: entry for entries in (*reversed(merged), own) for name, entry in entries.items()}
