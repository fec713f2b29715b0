"""Fails if code asks for a particular step's class anywhere but in the places listed here. Ask its traits instead."""

import ast
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BASES = {"ReaderBase", "FileReader", "DecoratedReader", "Reorder", "Transform", "ImageTransform", "GeometricTransform"}
#: These use a step's own options or methods.
ALLOWED = {
    "readers/profiling/bottleneck.py": ["DecodeImage"],
    "readers/transforms/image/normalize.py": ["ResizePad"],
    "registry/config/references.py": ["Memory"],
    "registry/paddleocr/v2/operators.py": ["JoinTextLines", "Normalize"],
    "registry/plan.py": ["Multiprocess"],
    "scripts/commands/check/survey.py": ["DecodeImage", "EncodeText"],
    "scripts/commands/preview/readable.py": ["EncodeText"],
    "scripts/training/fields.py": ["EncodeText"],
}


def main() -> None:
    paths = [path for folder in ("readers", "registry", "scripts") for path in (ROOT / folder).rglob("*.py")]
    nodes = {path.relative_to(ROOT).as_posix(): list(ast.walk(ast.parse(path.read_bytes()))) for path in paths}
    bases = {
        n.name: set(map(ast.unparse, n.bases)) for file in nodes.values() for n in file if isinstance(n, ast.ClassDef)
    }
    steps = {"ReaderBase"}
    while more := {name for name in bases if bases[name] & steps} - steps:
        steps |= more
    wrong = False
    for path, file in nodes.items():
        calls = [
            n for n in file if isinstance(n, ast.Call) and ast.unparse(n.func) in ("isinstance", "issubclass", "_is")
        ]
        asked = [n.args[1] for n in calls] + [
            part for n in file if isinstance(n, ast.Compare) for part in n.comparators
        ]
        names = [each for part in asked for each in getattr(part, "elts", [part]) if isinstance(each, ast.Name)]
        if (found := sorted(name.id for name in names if name.id in steps - BASES)) != ALLOWED.get(path, []):
            wrong = True
            print(f"{path} checks for the classes {found}, and may check for {ALLOWED.get(path, [])}.")
    sys.exit(wrong)


if __name__ == "__main__":
    main()
