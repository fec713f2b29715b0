import re

import pytest

from support import ROOT, needs, run_feedline, run_python

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
RUNNABLE = [
    "concepts",
    "config",
    "custom-readers",
    "guarantees",
    "profiling",
    "pipelines",
    "images",
    "formats",
    "kernels",
]
WITH_EXTRAS = [
    pytest.param("docs/text.md", marks=needs("tokenizers")),
    pytest.param("docs/tables.md", marks=needs("pyarrow")),
]


@pytest.fixture(scope="module")
def demo_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("docs")
    assert run_feedline("demo", "--words", 64, cwd=home).returncode == 0
    return home


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in RUNNABLE), *WITH_EXTRAS])
def test_the_examples_run(page, demo_home):
    """A block that starts with `# NAME` is that file. The other Python blocks of a page are one program."""
    program = []
    for language, code in re.findall(r"```(python|yaml)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        if named := re.match(r"# (\w+\.(py|yml))\n", code):
            (demo_home / named[1]).write_text(code, "utf-8")
        else:
            assert language == "python", "Name the file, and use it in an example."
            program.append(code)
    assert program
    result = run_python("-c", "\n".join(program), cwd=demo_home)
    assert result.returncode == 0, result.stderr


def test_the_examples_of_convert_run(demo_home):
    page = (ROOT / "docs/formats.md").read_text("utf-8")
    (demo_home / "raw.yml").write_text(re.search(r"# raw.yml\n.*\n", page)[0], "utf-8")
    commands = re.findall(r"^feedline (convert -c [^#\n]*)", page, re.MULTILINE)
    assert commands
    for command in commands:
        result = run_feedline(*command.split(), cwd=demo_home)
        assert result.returncode == 0, result.stderr


def test_the_reference_of_steps_is_current():
    result = run_python("-X", "utf8", "-c", "import write_steps; print(write_steps.page(), end='')", cwd=ROOT / "docs")
    assert result.stdout == (ROOT / "docs/steps.md").read_text("utf-8"), "Run python docs/write_steps.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
