"""Find the `.tvn` that a profile belongs to. It is only ever looked for beside the profile."""

from functools import cached_property
from pathlib import Path, PurePosixPath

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
        self._read: dict[str, NodeTables | str] = {}

    def lacks(self, model: str) -> bool:
        """Also if its file cannot be read, as when a copy of it is under way."""
        return isinstance(self._tables(file_name(model)), str)

    @cached_property
    def _models(self) -> list[str]:
        """Two are as many as need be known."""
        paths = nearest_siblings(self._source, r"^[^.].*\.tvn(\.gz)?$", 3)
        return list({path.name.removesuffix(".gz") for path in paths})

    def find(self, profile: Profile) -> tuple[str, NodeTables] | None:
        """A profile that names no model takes the only one there, if the lengths agree."""
        if profile.model:
            names = [file_name(profile.model)]
        elif len(names := self._models) != 1:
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

    def _tables(self, name: str) -> NodeTables | str:
        if name not in self._read:
            path = sibling(self._source, name) or sibling(self._source, f"{name}.gz")
            self._read[name] = self._read_file(path) if path else "is not beside the dump"
        return self._read[name]

    def _read_file(self, path: Path) -> NodeTables | str:
        self._source.companions.append(path)
        try:
            with open_file(path) as source:
                return read_tables(source)
        except ValueError as error:
            return str(error)
        except (OSError, CaptureError) as error:
            return f"cannot be read ({getattr(error, 'strerror', None) or error})"
