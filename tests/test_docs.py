"""The manual's examples run, its links lead somewhere, and every step has its reference."""

import inspect
import json
import os
import re
import shutil

import pytest
import yaml

from feedline.registry.catalogue import entry
from feedline.registry.names import BUILT_IN
from support import ROOT, needs, run_feedline, run_python

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
TRAINS = [pytest.mark.slow, pytest.mark.timeout(300), needs("torch", "accelerate", "torchmetrics")]
RUNNABLE = {
    "../README": TRAINS,
    "tutorial": TRAINS,
    "trainers": [*TRAINS, needs("lightning", "transformers")],
    "concepts": [],
    "config": [],
    "custom-readers": [],
    "debugging": [],
    "gpus": [],
    "guarantees": [],
    "profiling": [],
    "pipelines": [],
    "images": [],
    "formats": [],
    "kernels": [],
    "text": [needs("tokenizers")],
    "audio": [needs("soundfile", "soxr")],
    "video": [needs("av")],
    "tables": [needs("pyarrow")],
}
#: The fixture makes a smaller demo, and the other forms of `convert` need public data sets.
COMMAND = r"feedline (?!demo|convert (?!-c))|python \w+\.py$"
#: One process runs all of a page, since imports take most of the time.
RUNNER = """
import json, runpy, shlex, sys
from feedline.scripts.cli import main

for language, code in json.load(sys.stdin):
    if language == "python":
        exec(code)
    elif (words := shlex.split(code.partition(" > ")[0], comments=True))[0] == "python":
        runpy.run_path(words[1], run_name="__main__")
    else:
        assert main(words[1:]) == ("status 1" in code), code
"""


@pytest.fixture(scope="module")
def demo_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("docs")
    assert run_feedline("demo", "--words", 64, cwd=home).returncode == 0
    return home


@pytest.mark.parametrize("page", [pytest.param(page, marks=marks) for page, marks in RUNNABLE.items()])
def test_the_examples_run(page, demo_home, tmp_path):
    """A block that starts with `# NAME` is that file. `python` and `sh` blocks run in order, and `console` ones do
    not. A page that shows a command's output shows what it prints."""
    shutil.copytree(demo_home, tmp_path, dirs_exist_ok=True)
    text, program = (ROOT / f"docs/{page}.md").read_text("utf-8"), []
    for language, code in re.findall(r"```(python|yaml|sh)\n(.*?)```", text, re.DOTALL):
        if named := re.match(r"# (\w+\.(py|yml))\n", code):
            (tmp_path / named[1]).write_text(code.replace("range(500)", "range(40)"), "utf-8")  # Fewer pictures.
        elif language == "sh":
            program += [(language, line) for line in code.splitlines() if re.match(COMMAND, line)]
        else:
            assert language == "python", "Name the file, and use it in an example."
            program.append((language, code))
    assert program
    environment = {**os.environ, "PYTHONIOENCODING": "utf-8", "XDG_CACHE_HOME": str(tmp_path)}
    result = run_python("-c", RUNNER, input=json.dumps(program), cwd=tmp_path, env=environment, timeout=250)
    assert result.returncode == 0, result.stderr
    for shown in re.findall(r"```sh\n[^`]*```\n\n```text\n(.*?)```", text, re.DOTALL):
        assert shown in result.stdout.replace("\\", "/")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor and not (target.name == "steps.md" and anchor in BUILT_IN):
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def reference_faults(name):
    """Options without a line, and keys of the example that are no options."""
    text, _, example = inspect.cleandoc(entry(name).description).partition("\nExample:\n")
    options = {option.partition("=")[0] for option in entry(name).options}
    shared = re.findall(r"`(\w+)`", (ROOT / "docs/steps.md").read_text("utf-8")) if "mask_fill" in options else []
    faults = options - {*shared, *re.findall(r"^    (\w+): ", text.partition("\nArgs:\n")[2], re.MULTILINE)}
    example = yaml.safe_load(example)
    if isinstance(example, dict) and example.get("reader_function") == name:
        return faults | example.keys() - options - {"reader_function", "decorators", "spec", "fields"}
    for step in example or ():
        if step == name or (isinstance(step, dict) and name in step):
            given = step[name] if isinstance(step, dict) else None
            return faults | (given.keys() - options if isinstance(given, dict) else set())
    return faults | {"Example"}


def test_every_step_has_a_line_for_each_option_and_an_example():
    assert {name: faults for name in BUILT_IN if (faults := reference_faults(name))} == {}
