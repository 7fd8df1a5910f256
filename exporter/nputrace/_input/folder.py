"""A directory that is one capture."""

from dataclasses import dataclass
from pathlib import Path

from nputrace._input.source import ReadContext


@dataclass(frozen=True, slots=True)
class Folder:
    path: Path
    #: The files that belong to the capture. Others in the directory are inputs of their own.
    members: tuple[Path, ...]
    modified_ns: int
    others: ReadContext | None = None

    def name_of(self, member: Path) -> str:
        return member.relative_to(self.path).as_posix()
