"""Finds the stock operators that the user has edited in their `ppocr`, so that theirs run and not the built-in ones.

The code is parsed and never run. To add a release to stock_digests.py, call `digests` on its `ppocr` folder.
"""

import ast
import hashlib
import importlib.util
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path

from .stock_digests import STOCK_DIGESTS

_Definitions = dict[str, list[tuple[Path, ast.AST]]]


def edited_operators(names: Collection[str]) -> list[str]:
    spec = importlib.util.find_spec("ppocr")
    folders = [*((spec and spec.submodule_search_locations) or ()), "ppocr"]
    found = digests(Path(folders[0]), names)
    return [name for name, digest in found.items() if digest not in STOCK_DIGESTS[name].split()]


def digests(ppocr: Path, names: Collection[str]) -> dict[str, str]:
    """Of each operator with all that it uses, whatever the comments and the layout."""
    definitions: _Definitions = {}
    for file in sorted((ppocr / "data/imaug").rglob("*.py")):
        for name, node in _top_level(file):
            definitions.setdefault(name, []).append((file, node))
    return {
        name: hashlib.sha256(ascii(_outline(name, definitions)).encode()).hexdigest()[:8]
        for name in names
        if name in definitions
    }


def _top_level(file: Path) -> Iterator[tuple[str, ast.AST]]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of invalid escapes.
            module = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # Python could not import it either.
        return
    for node in module.body:
        if isinstance(node, (ast.ClassDef, ast.FunctionDef)):
            yield node.name, node
        elif isinstance(node, ast.Assign):
            yield from ((target.id, node) for target in node.targets if isinstance(target, ast.Name))


def _outline(name: str, definitions: _Definitions) -> list[object]:
    """Not `ast.dump`, which differs between versions of Python."""
    # MultiLabelEncode finds its second encoder by a name in the config.
    names = [name, "NRTRLabelEncode"] if name == "MultiLabelEncode" else [name]
    used, outline = [each for one in names for each in definitions.get(one, [])], list[object]()
    for file, definition in used:  # The list grows.
        nodes = [definition]
        for node in nodes:
            children = [child for child in ast.iter_child_nodes(node) if not _is_docstring(child)]
            nodes += children
            values = [value for _, value in ast.iter_fields(node) if isinstance(value, (str, int, float))]
            outline.append((type(node).__name__, values, len(children)))
            if isinstance(node, ast.Name) and node.id in definitions:
                own = [each for each in definitions[node.id] if each[0] == file]
                used += [each for each in own or _importable(definitions[node.id]) if each not in used]
    return outline


def _importable(found: list[tuple[Path, ast.AST]]) -> list[tuple[Path, ast.AST]]:
    return [each for each in found if not isinstance(each[1], ast.Assign)]


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
