"""Finds a YOLO set's images, label files and class names, wherever the tool that exported it put them."""

import os
import re
from typing import Any

import yaml

from ...errors import ConfigError, require
from ...storage.locations import is_file, is_folder, read_small
from ...storage.textfile import as_utf8
from .sets import PART_NAMES, SUFFIXES, ByStem, files_below, lines_of, part_of, visible

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels/classes.txt")


class Layout:
    def __init__(self, path: str, mode: str, subset: str | None, encoding: str) -> None:
        self.encoding = encoding
        self.folder, self.file = (path, _settings_in(path)) if is_folder(path) else (os.path.dirname(path), path)
        self.settings: dict[str, Any] = {}
        if self.file is not None:
            listed = self.file.lower().endswith(".txt")
            self.settings = {} if listed else self._read_settings(self.file)
            parts = {"": self.file} if listed else {name: value for name, value in self.settings.items() if value}
            parts = {name: value for name, value in parts.items() if name in ("", subset) or name.lower() in PART_NAMES}
        if self.file is None or not parts:
            parts = _parts_in(self.folder)
        self.bases = self._bases()
        self._found: dict[tuple[str, str], list[str]] = {}
        places = parts.get("") or parts[part_of(parts, mode, subset, path)]
        require(subset is None or "" not in parts, f"{path} is not divided into parts, so `subset` means nothing.")
        found = (image for place in (places if isinstance(places, list) else [places]) for image in self._images(place))
        self.images = list(dict.fromkeys(found))
        require(self.images, f"{path}: there are no images in {places}. Label Studio exports them only on request.")
        texts = ByStem((".txt",))
        #: For each image, its label file or "".
        self.labels = [_label_file(image, texts) for image in self.images]
        require(
            any(self.labels),
            f"{path}: none of the {len(self.images)} images has a label file. That of {self.images[0]} would be a .txt "
            "of the same name beside it, or in a folder `labels` in place of `images`.",
        )

    def _read_settings(self, file: str) -> dict[str, Any]:
        text = as_utf8(read_small(file, "a set's description"), file, self.encoding).decode()
        if file.endswith(".data"):  # Darknet's.
            return dict(re.findall(r"(?m)^\s*(\w+)\s*=\s*(.*?)\s*$", text))
        try:
            # As text, so that a class called no or 01 keeps its name. Nothing in it is run.
            settings = yaml.load(text, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise ConfigError(f"{file} is not valid YAML. {error}") from None
        require(isinstance(settings, dict), f"{file} must have keys such as train, val and names.")
        return {key: value for key, value in settings.items() if value not in ("null", "~", "None")}

    def _bases(self) -> list[str]:
        """Where relative paths may start."""
        given = str(self.settings.get("path") or ".").replace("\\", "/")
        starts = self.folder, os.path.join(self.folder, "datasets"), os.getcwd()
        bases = [os.path.normpath(os.path.join(start, os.path.expanduser(given))) for start in starts]
        return list(dict.fromkeys([*filter(is_folder, bases[:2]), self.folder, *bases[2:] * (given != ".")]))

    def _candidates(self, entry: str, start: str = "") -> list[str]:
        """As written, and then by its end: a set is often moved, and Roboflow and CVAT write a folder too many."""
        entry = os.path.expanduser(entry.replace("\\", "/"))
        parts = [part for part in entry.split("/") if part not in ("", ".")]
        ends = ["/".join(parts[at:]) for at in range(1, len(parts))]
        bases = [start] * bool(start) + self.bases
        return [os.path.normpath(os.path.join(base, end)) for end in (entry, *ends) for base in bases]

    def _locate(self, entry: Any) -> str:
        require(isinstance(entry, str), f"{self.file}: expected a path, not {entry!r:.80}.")
        candidates = self._candidates(entry)
        # The bare end `images` could be that of any part.
        vague = {os.path.join(base, "images") for base in self.bases} - set(candidates[: len(self.bases)])
        found = next((path for path in candidates if path not in vague and (is_file(path) or is_folder(path))), None)
        require(
            found,
            f"{self.file} names {entry!r}, but there is no {candidates[0]}. Correct it, or its `path`."
            + " Its `download` entry is never run." * ("download" in self.settings),
        )
        return str(found)

    def _images(self, place: Any) -> list[str]:
        path = self._locate(place)
        if is_folder(path):
            inner = os.path.join(path, "images")
            return list(files_below(inner if is_folder(inner) else path, SUFFIXES))
        return [self._listed(line, os.path.dirname(path)) for line in lines_of(path, self.encoding)]

    def _listed(self, line: str, start: str) -> str:
        folder, _, name = line.replace("\\", "/").rpartition("/")
        if (folder, start) not in self._found:
            self._found[folder, start] = list(filter(is_folder, dict.fromkeys(self._candidates(folder or ".", start))))
        paths = [os.path.join(each, name) for each in self._found[folder, start]]
        require(paths, f"The list of images names {line!r}, but its folder is not in {start}. Correct the list.")
        return paths[0] if len(paths) == 1 else next(filter(is_file, paths), paths[0])

    def names(self) -> list[str] | None:
        given = self.settings.get("names")
        if isinstance(given, str) and given:
            return lines_of(self._locate(given), self.encoding)
        if isinstance(given, dict):
            numbers = [int(key) if key.isdecimal() and len(key) < 7 else -1 for key in given]
            require(min(numbers, default=-1) >= 0, f"{self.file}: the keys of `names` must be numbers from 0.")
            by_number = dict(zip(numbers, given.values(), strict=True))
            given = [by_number.get(number, str(number)) for number in range(max(numbers) + 1)]
        if given:
            require(all(isinstance(name, str) for name in given), f"{self.file}: `names` must be a list of names.")
            return list(given)
        folders = self.folder, os.path.dirname(next(filter(None, self.labels)))
        files = (os.path.join(folder, name) for folder in folders for name in _NAME_FILES)
        if file := next(filter(is_file, files), None):
            return lines_of(file, self.encoding)
        count = self.numbers("nc")
        return list(map(str, range(count[0]))) if count else None

    def numbers(self, key: str) -> list[int]:
        given = self.settings.get(key) or []
        items = given if isinstance(given, list) else [given]
        valid = all(isinstance(item, str) and item.isdecimal() and len(item) < 7 for item in items)
        require(valid, f"{self.file}: `{key}` must be made of whole numbers, not {given!r:.80}.")
        return list(map(int, items))


def _settings_in(folder: str) -> str | None:
    names = [name for name, inner in visible(folder) if not inner and name.lower().endswith((".yaml", ".yml", ".data"))]
    usual = [name for name in names if os.path.splitext(name)[0] in ("data", "dataset", "obj")]
    described = usual[:1] or [name for name in names if _has_names(os.path.join(folder, name))]
    require(len(described) < 2, f"{folder} has several descriptions of a set: {described}. Give one as `path`.")
    return os.path.join(folder, described[0]) if described else None


def _has_names(file: str) -> bool:
    return bool(re.search(rb"(?m)^(names|nc)\s*[:=]", read_small(file, "a set's description")))


def _parts_in(folder: str) -> dict[str, Any]:
    """By the folders' names. The part "" is an undivided set."""
    for outer in (os.path.join(folder, "images"), folder):
        found = {
            name.lower().removeprefix("obj_").removesuffix("_data"): name for name, inner in visible(outer) if inner
        }
        parts = {re.sub(r"\d{4}$", "", part): os.path.join(outer, name) for part, name in found.items()}
        if parts := {part: path for part, path in parts.items() if part in PART_NAMES}:
            return parts
    lists = {part: os.path.join(folder, f"{part}.txt") for part in PART_NAMES}
    return {part: path for part, path in lists.items() if is_file(path)} or {"": folder}


def _label_file(image: str, texts: ByStem) -> str:
    folder, name = os.path.split(image)
    parts = folder.split(os.sep)
    last = max((at for at, part in enumerate(parts) if part.lower() in ("images", "jpegimages")), default=None)
    folders = (
        [] if last is None else [os.sep.join([*parts[:last], to, *parts[last + 1 :]]) for to in ("labels", "Labels")]
    )
    return next((file for each in (*folders, folder) for file in texts.all(each, os.path.splitext(name)[0])), "")
