"""A directory that is one capture."""

from pathlib import Path
from typing import NamedTuple

from nputrace._input.source import ReadContext


class Folder(NamedTuple):
    path: Path
    #: The files that belong to the capture. Others in the directory are inputs of their own.
    members: tuple[Path, ...]
    modified_ns: int
    others: ReadContext | None = None

    def name_of(self, member: Path) -> str:
        return member.relative_to(self.path).as_posix()
