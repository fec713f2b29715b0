"""Chunks of rows, their random draws, and the jobs and runs that make them. It knows no particular reader.

The names that most steps need can be imported from here.
"""

from .chain import Step, by_uid, named, roles_of, shares_of, walk
from .chunk import Absent, Array, Chunk, Column, Sample, join, numbered, recut
from .copies import detached
from .failures import Failure
from .job import Job, Outcome, Task, TaskRunner, note
from .looking import look, probe, probed_spec
from .overrides import stands_in_for
from .places import Place
from .randomness import Epoch, Indices, derive, permute, scramble, uniforms
from .roles import Role, Roles, pixels_of
from .run import Run
from .seeding import OwnGlobals, takes
from .spec import Field, Spec, describe, missing_field, require_fields, with_roles
from .traits import Traits, is_built_in

__all__ = [
    "Absent", "Array", "Chunk", "Column", "Epoch", "Failure", "Field", "Indices", "Job", "Outcome", "OwnGlobals",
    "Place", "Role", "Roles", "Run", "Sample", "Spec", "Step", "Task", "TaskRunner", "Traits", "by_uid", "derive",
    "describe", "detached", "is_built_in", "join", "look", "missing_field", "named", "note", "numbered", "permute",
    "pixels_of", "probe", "probed_spec", "recut", "require_fields", "roles_of", "scramble", "shares_of",
    "stands_in_for", "takes", "uniforms", "walk", "with_roles",
]  # fmt: skip
