"""What the site adds to the plain pages: the reference of steps, and the files outside docs/ that pages link to."""

import re
from pathlib import Path
from typing import Any

import griffe
from mkdocs.structure.files import File, Files

from feedline.registry.catalogue import entry
from feedline.registry.names import BUILT_IN
from feedline.registry.options import Schema, expected

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#\s]+")
#: A step is listed under the first of these that is its kind or its package.
GROUPS = {
    "file readers": "Readers",
    "decorators": "Order, batches and workers",
    "image": "Images",
    "text": "Text and text lines",
    "detection": "Text detection",
    "audio": "Sound",
    "video": "Video",
}
#: The checkout may have any name, so mkdocstrings reads `readers` and `registry` as packages of their own.
NAMES = {f"{step.__module__.removeprefix('feedline.')}.{step.__name__}": name for name, step in BUILT_IN.items()}


def steps_reference() -> str:
    groups: dict[str, list[str]] = {title: [] for title in GROUPS.values()}
    for path, name in sorted(NAMES.items(), key=lambda item: item[1]):
        title = next(title for key, title in GROUPS.items() if key in (entry(name).kind, *path.split(".")))
        options = "{show_root_heading: false, show_root_toc_entry: false}"
        groups[title].append(f"### {name}\n\n::: {path}\n    options: {options}\n\n")
    return "".join(f"\n## {title}\n\n{''.join(steps)}" for title, steps in groups.items() if steps)


class ConfigOptions(griffe.Extension):
    """Shows a step's types, defaults and example as a config has them, and not as Python does."""

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        if not (name := NAMES.get(cls.path)):
            return
        hints = Schema(BUILT_IN[name]).hints
        defaults = dict(option.partition("=")[::2] for option in entry(name).options)
        sections = cls.docstring.parsed
        for at, section in enumerate(sections):
            if isinstance(section, griffe.DocstringSectionParameters):
                section.title = "Options:"
                section.value = [option for option in section.value if option.name in defaults]
                for option in section.value:
                    option.annotation = expected(hints.get(option.name, Any)).removesuffix(" or null")
                    option.value = defaults[option.name]
            elif isinstance(section, griffe.DocstringSectionAdmonition) and section.title == "Example":
                sections[at] = griffe.DocstringSectionText(f"```yaml\n{section.value.description}\n```")
        if "mask_fill" in defaults:
            sections.append(griffe.DocstringSectionText("It also takes the [shared options](#shared-options)."))
        sections.append(griffe.DocstringSectionText(f"In Python: `feedline.readers.{cls.name}`."))


def page_name(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return path.name
    if path == ROOT / "README.md":
        return "index.md"
    return f"file-{'-'.join(path.relative_to(ROOT).parts).removesuffix('.md')}.md"


def listing(path: Path) -> str:
    """A page that shows a file, or those of a folder."""
    files = [file for file in sorted(path.rglob("*")) if file.suffix in (".py", ".yml", ".toml", ".cfg")] or [path]
    parts = ["---\nsearch: {exclude: true}\n---", f"# {path.relative_to(ROOT).as_posix()}"]
    for file in files:
        parts += [f"## {file.relative_to(path).as_posix()}"] * (file != path)
        parts += [f"````{file.suffix[1:].replace('yml', 'yaml')}\n{file.read_text('utf-8')}````"]
    return "\n\n".join(parts)


def on_files(files: Files, config: Any) -> None:
    """Make every page anew, with links that stay within the site."""
    paths = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]

    def relinked(page: Path, link: str) -> str:
        target = (page.parent / link).resolve()
        if target not in paths and not target.is_relative_to(DOCS):
            paths.append(target)
        return page_name(target)

    for path in paths:  # It grows as links are found.
        if path.suffix == ".md":
            text = LINK.sub(lambda link, page=path: relinked(page, link[0]), path.read_text("utf-8"))
        else:
            text = listing(path)
        if old := files.get_file_from_path(page_name(path)):
            files.remove(old)
        text += steps_reference() if path == DOCS / "steps.md" else ""
        files.append(File.generated(config, page_name(path), content=text))
