"""A user who copies an example and runs mypy gets no errors."""

import os
import re

import pytest

from support import ROOT, needs, run_python

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
#: The library is checked strictly. Examples may leave annotations out, and their functions' bodies are still checked.
LENIENT = "# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls, allow-subclassing-any\n"
#: An example may speak of a model or an optimizer that it does not define.
EXCERPT = '# mypy: disable-error-code="name-defined, used-before-def, has-type"\n'
DECLARED = """
from feedline import __version__, load_config, reader_main, register
from feedline.readers import Field, FileReader

class Short(FileReader):
    spec = {"x": "int64"}

class Long(FileReader):
    spec = {"x": Field("int64", [2]), "y": {"dtype": "float32", "shape": [-1]}}

    def __init__(self) -> None:
        self.spec = {"x": "int64"}

major: str = __version__.split(".")[0]
wrong: str = reader_main(load_config("a.yml"), "train").epoch  # The only error: it shows that our types are seen.
"""


@needs("mypy")
@pytest.mark.timeout(600)
def test_mypy_accepts_the_examples(tmp_path):
    (tmp_path / "feedline").symlink_to(ROOT)
    programs = {"declared.py": DECLARED}
    for page in PAGES:
        for code in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            named = re.match(r"# (\w+\.py)\n", code)
            name = named[1] if named else f"page_{page.stem.replace('-', '_')}.py"
            programs[name] = programs.get(name, "") + code
    for name, code in programs.items():
        excerpt = "" if name == "declared.py" else EXCERPT
        (tmp_path / name).write_text(LENIENT + excerpt + code, "utf-8")
    options = ["--config-file", ROOT / "pyproject.toml", "--no-error-summary"]
    options += ["--cache-dir", os.environ.get("MYPY_CACHE_DIR", ROOT / ".mypy_cache")]
    result = run_python("-m", "mypy", *options, *programs, cwd=tmp_path, timeout=590)
    errors = [line for line in result.stdout.splitlines() if ": error:" in line and line.split(":")[0] in programs]
    assert [line.partition(" error")[0] for line in errors] == ["declared.py:16:"], result.stdout + result.stderr
