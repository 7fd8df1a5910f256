"""Find the compiled model (`.tvn`) that a profile belongs to, in the profile's directory."""

from functools import cache, cached_property
from pathlib import PurePosixPath

from nputrace._formats.trinity.profile import Profile
from nputrace._formats.trinity.tvn import NodeTables, read_tables
from nputrace._input.siblings import nearest_siblings, sibling
from nputrace._input.source import Source, open_file
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics

_COPY_IT = "copy the model's .tvn, compiled with its node tables, into the same directory"


def file_name(model: str) -> str:
    return PurePosixPath(model.replace("\\", "/")).name


class ModelFinder:
    def __init__(self, source: Source, diagnostics: Diagnostics) -> None:
        self._source, self._diagnostics = source, diagnostics
        self._tables = cache(self._read_tables)

    def lacks(self, model: str) -> bool:
        """Return whether a model's file is missing or unreadable, as while it is being copied."""
        return isinstance(self._tables(file_name(model)), str)

    @cached_property
    def _models(self) -> list[str]:
        """The names of a few models beside the profile, enough to tell if there is only one."""
        paths = nearest_siblings(self._source, r"^[^.].*\.tvn(\.gz)?$", 3)
        return list({path.name.removesuffix(".gz") for path in paths})

    def find(self, profile: Profile) -> tuple[str, NodeTables] | None:
        """Return the file name and the node tables of a profile's model, if they can be used.

        A profile that names no model gets the only one in its directory, provided that both have
        the same number of instructions.
        """
        names = [file_name(profile.model)] if profile.model else self._models
        if len(names) != 1:
            return None
        name, tables = names[0], self._tables(names[0])
        if isinstance(tables, str):
            cause = f"{name} {tables}, so instructions have no nodes"
            self._diagnostics.warn(Code.MISSING_DETAIL, cause, _COPY_IT, profile.line)
            return None
        if len(tables.instructions) != len(profile.rows) and not profile.error:
            cause = f"{name} has {len(tables.instructions)} instructions, not {len(profile.rows)}"
            used = "they were paired in order" if profile.model else "it was not used"
            remedy = f"{used}; is it the model that ran?"
            self._diagnostics.warn(Code.INCONSISTENT, cause, remedy, profile.line)
        if profile.error or not (profile.model or len(tables.instructions) == len(profile.rows)):
            return None
        return name, tables

    def _read_tables(self, name: str) -> NodeTables | str:
        """Return the tables of the model with this file name, or else the reason why not."""
        if not (path := sibling(self._source, name) or sibling(self._source, f"{name}.gz")):
            return "is not beside the dump"
        self._source.companions.append(path)
        try:
            with open_file(path) as source:
                return read_tables(source)
        except ValueError as error:
            return str(error)
        except (OSError, CaptureError) as error:
            return f"cannot be read ({getattr(error, 'strerror', None) or error})"
