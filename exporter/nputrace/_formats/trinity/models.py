"""Find the `.tvn` that a profile belongs to. It is only ever looked for beside the profile."""

from functools import cached_property
from pathlib import Path, PurePosixPath

from nputrace._formats.trinity.profile import Profile
from nputrace._formats.trinity.tvn import NodeTables, read_tables
from nputrace._input.source import Source, open_file
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics

_COPY_IT = "copy the model's .tvn, compiled with its node tables, into the same directory"


def file_name(model: str) -> str:
    return PurePosixPath(model.replace("\\", "/")).name


class ModelFinder:
    def __init__(self, source: Source, diagnostics: Diagnostics) -> None:
        self._source, self._diagnostics = source, diagnostics
        self._read: dict[str, NodeTables | str] = {}

    @cached_property
    def _paths(self) -> dict[str, Path]:
        return {path.name.removesuffix(".gz"): path for path in self._source.neighbours()}

    def lacks(self, model: str) -> bool:
        return file_name(model) not in self._paths

    def find(self, profile: Profile) -> tuple[str, NodeTables] | None:
        """A profile that names no model takes the only one there, if the lengths agree."""
        if profile.model:
            names = [file_name(profile.model)]
        elif len(names := [name for name in self._paths if name.endswith(".tvn")]) != 1:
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
            path = self._paths.get(name)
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
