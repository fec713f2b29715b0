"""A name for what a chain makes of each sample, which changes when its steps, their options or their code do.

When in doubt it changes too often: that costs an epoch, where a stale cache would cost a wrong model.
"""

import glob
import hashlib
import inspect
import os
from typing import Any

from ...base import ReaderBase
from ...engine.randomness import Epoch
from ...file_reader import FileReader
from ...host.imports import installed_version
from ...storage.locations import is_url
from ...transform import Transform
from ..read_file import ReadFile
from .contents import Contents, Unidentifiable

#: What feedline itself keeps on a user's step.
_MACHINERY = {"source", "spec", "salt", "piece_rows", "takes_rng", "_takes_rng", "_probed_spec", "_config_label"}


def identity(reader: ReaderBase, check_data: bool) -> str:
    """Steps that only order samples are left out, so that all ranks and seeds share one cache."""
    digest = hashlib.sha256(installed_version().encode())
    for step in reader.walk():
        described: Any = len(step.upstream) > 1 and [sum(map(_makes_values, s.walk())) for s in step.upstream]
        if _makes_values(step):
            # A file reader whose every sample is compared may have moved. Else only its place tells it from a copy.
            described = _described(step, wholly=not (check_data and isinstance(step, FileReader)))
        try:
            digest.update(Contents().digest(described) if described else b"")
        except Unidentifiable as error:
            raise Unidentifiable(f"{step.step_name} depends on {error}") from None
    return digest.hexdigest()[:32]


def _makes_values(step: ReaderBase) -> bool:
    return isinstance(step, (FileReader, Transform))


def _described(step: ReaderBase, wholly: bool) -> list[Any]:
    args, kwargs = step._step_arguments
    given = inspect.signature(type(step).__init__).bind_partial(step, *args, **kwargs)
    left_out = ("source",) if wholly else ("source", *step.neutral_options)
    options = {name: value for name, value in list(given.arguments.items())[1:] if name not in left_out}
    described = [type(step), options, step.fingerprint()]
    if wholly and not type(step).__module__.startswith("feedline."):  # It may have loaded more than its options say.
        own = vars(step).items()
        described.append({n: value for n, value in own if n not in _MACHINERY and not n.startswith("_step_")})
    if isinstance(step, FileReader):
        described += [step.indexed and step.ticket_count(Epoch()), step.field_names, str(step._declared)]
    if wholly and isinstance(step, (FileReader, ReadFile)):
        given.apply_defaults()
        described += [_places(given.arguments.get(name)) for name in ("path", "root")]
    return described


def _places(paths: Any) -> list[Any]:
    """What a relative path or a pattern means here and now."""
    if isinstance(paths, (list, tuple)):
        return list(map(_places, paths))
    if not isinstance(paths, (str, os.PathLike)) or is_url(paths):
        return []
    whole = os.path.abspath(os.path.expanduser(paths))
    return [whole] if os.path.exists(whole) else [whole, *sorted(glob.glob(whole, recursive=True))]
