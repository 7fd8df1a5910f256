"""From the paths on a command line to the captures to read, each once."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from nputrace._config import as_text
from nputrace._formats.discovery import find_captures
from nputrace._input.folder import Folder
from nputrace._input.source import ReadContext, Source, open_file, open_stream
from nputrace._model.traces import Trace
from nputrace._pipeline.archives import Member


class Input(NamedTuple):
    path: Path | None  # None for standard input
    #: The directory on the command line that it was found in, if it was not named itself.
    tree: Path | None = None
    folder: Folder | None = None
    #: For a capture in an archive. Its `path` then goes through the archive, as if a directory.
    member: Member | None = None
    archive: "Input | None" = None
    #: For one capture of a trace that nputrace wrote: its title, and its traces.
    converted: tuple[str, Iterator[Trace]] | None = None

    def __str__(self) -> str:
        return as_text(str(self.path or "standard input"))

    @property
    def title(self) -> str:
        if self.converted:
            return self.converted[0]
        if self.path and self.tree and self.path != self.tree:
            return as_text(str(self.path.relative_to(self.tree)))
        return self.name or str(self)

    @property
    def relative(self) -> str:
        """What path templates are held against: its place in its tree, or the path as named."""
        path = self.path.relative_to(self.tree) if self.path and self.tree else self.path
        return path.as_posix() if path and path.parts else ""

    @property
    def name(self) -> str | None:
        return as_text(self.path.absolute().name) if self.path else None

    @property
    def stream(self) -> str:
        """What tells it from an equal capture elsewhere, in its ids."""
        if self.archive and self.member:
            return f"{self.archive.stream}/{self.member.name}".removesuffix("/")
        return os.path.realpath(self.path) if self.path else "-"

    def of_member(self, member: Member) -> "Input":
        path = Path(self.path or str(self))
        folder = member.capture if isinstance(member.capture, Folder) else None
        return Input(path / member.name, self.tree or path, folder, member, self)

    def bytes_to_read(self) -> int:
        """About so many. A file is searched for formats first, and then read."""
        path = self.member.capture.path if self.member else self.path
        paths = self.folder.members if self.folder else [path] * 2 if path else ()
        try:
            return sum(Path(path).stat().st_size for path in paths)
        except OSError:
            return 0

    @contextmanager
    def open(self, others: ReadContext) -> Iterator[Source | Folder]:
        if self.folder:
            yield self.folder._replace(others=others)
        elif self.path is None:
            with open_stream(sys.stdin.buffer) as source:
                yield source
        elif stat.S_ISFIFO(self.path.stat().st_mode):  # such as <(adb logcat -d)
            with self.path.open("rb") as pipe, open_stream(pipe) as source:
                yield source
        else:
            with open_file(self.path, others) as source:
                yield source


def _in_tree(tree: Path, on_error: Callable[[str, OSError], None]) -> Iterator[Input]:
    """Paths keep the form in which the tree was named, for the sake of messages."""
    for found in find_captures(root := str(tree.absolute()), on_error, follow_file_links=True):
        yield Input(tree / Path(found.path).relative_to(root), tree, found.folder)


def find_inputs(paths: tuple[str, ...], on_error: Callable[[str, OSError], None]) -> list[Input]:
    found: dict[str, Input] = {}
    for name in paths:
        if name == "-":
            inputs = [Input(None)]
        elif os.path.isdir(name):  # noqa: PTH112 (Path.is_dir raises on what it may not see)
            inputs = list(_in_tree(Path(name), on_error))
        else:
            inputs = [Input(Path(name))]
        for each in inputs:
            found.setdefault(each.stream, each)
    folders = [each.folder for each in found.values() if each.folder]
    members = {os.path.realpath(member) for folder in folders for member in folder.members}
    return [each for stream, each in found.items() if stream not in members]
