"""A name for what a chain makes of each sample, which changes when its steps, their options or their code do.

When in doubt it changes too often: that costs an epoch, where a stale cache would cost a wrong model.
"""

import glob
import hashlib
import itertools
import os
from dataclasses import replace
from typing import Any

from ...base import ReaderBase
from ...engine import Epoch, is_built_in, walk
from ...engine.chain import given_options
from ...file_reader import FileReader
from ...host.imports import installed_version
from ...storage.locations import is_url
from ...transform import Transform
from .contents import Contents, Unidentifiable
from .opened_files import version_of

_MOST_LISTED = 2_000_000
#: What feedline itself keeps on a user's step.
_MACHINERY = {"source", "spec", "salt", "traits", "facts"}


def identity(reader: ReaderBase, check_data: bool) -> str:
    """Steps that only order samples are left out, so that all ranks and seeds share one cache."""
    digest = hashlib.sha256(installed_version().encode())
    for step in walk(reader):
        described: Any = len(step.upstream) > 1 and [sum(map(_makes_values, walk(s))) for s in step.upstream]
        try:
            if _makes_values(step):
                # A file reader whose every sample is compared may have moved. Else only its place tells it from a copy.
                described = _described(step, wholly=not (check_data and isinstance(step, FileReader)))
            digest.update(Contents().digest(described) if described else b"")
        except Unidentifiable as error:
            raise Unidentifiable(f"{step.step_name} depends on {error}") from None
    return digest.hexdigest()[:32]


def _makes_values(step: ReaderBase) -> bool:
    return isinstance(step, (FileReader, Transform))


def _described(step: ReaderBase, wholly: bool) -> list[Any]:
    options = {name: value for name, value in given_options(step).items() if wholly or name not in step.traits.unsaved}
    roles = {name: replace(role, stated_sizes=()) for name, role in step.traits.roles.items()}
    described = [type(step), options, step.fingerprint(), roles]
    if wholly and not is_built_in(type(step)):  # It may have loaded more than its options say.
        own = vars(step).items()
        described.append({n: value for n, value in own if n not in _MACHINERY})
    if step.upstream and step.traits.users_code:  # It may read a folder's files in ways that Python does not see.
        inner = options.get("options")
        values = [*options.values(), *(inner.values() if isinstance(inner, dict) else ())]
        described.append(
            [_listing(value) for value in values if isinstance(value, (str, os.PathLike)) and str(value).strip("./")]
        )
    if isinstance(step, FileReader):
        described += [step.indexed and step.ticket_count(Epoch()), step.field_names, str(step.traits.declared)]
    if wholly and (not step.upstream or step.traits.opens_files):
        described += [_places(given_options(step, defaults=True).get(name)) for name in ("path", "root")]
    return described


def _listing(folder: Any) -> str:
    files = (
        os.path.join(at, name) for at, _, names in os.walk(folder) for name in names if not name.endswith(".cache")
    )
    found = list(itertools.islice(files, _MOST_LISTED + 1))
    if len(found) > _MOST_LISTED:
        raise Unidentifiable(f"the folder {folder}, which has over {_MOST_LISTED:,} files")
    return repr(sorted((path, version_of(path)) for path in found))


def _places(paths: Any) -> list[Any]:
    """What a relative path or a pattern means here and now."""
    if isinstance(paths, (list, tuple)):
        return list(map(_places, paths))
    if not isinstance(paths, (str, os.PathLike)) or is_url(paths):
        return []
    whole = os.path.abspath(os.path.expanduser(paths))
    return [whole] if os.path.exists(whole) else [whole, *sorted(glob.glob(whole, recursive=True))]
