"""Turn the paths on a command line into a list of inputs, in which each appears once."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from nputrace._config import as_text
from nputrace._formats.discovery import find_captures
from nputrace._input.folder import Folder
from nputrace._input.source import ReadContext, Source, open_file, open_stream
from nputrace._model.traces import PlacedTrace
from nputrace._pipeline.captures import ReadableCapture


class Input(NamedTuple):
    """Something that a command reads, with the names that messages and ids know it by."""

    path: Path | None  # None for standard input
    #: The directory on the command line that it was found in, if it was not named itself.
    tree: Path | None = None
    folder: Folder | None = None
    #: It is set once the input is open.
    capture: ReadableCapture | None = None
    #: The archive that it is in. Its `path` then goes through the archive, as if a directory.
    archive: "Input | None" = None
    #: For one capture of a trace that nputrace wrote: its title, and its traces.
    converted: tuple[str, Iterator[PlacedTrace]] | None = None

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
        """The path that templates are matched against: below its tree, or else as it was named."""
        path = self.path.relative_to(self.tree) if self.path and self.tree else self.path
        return path.as_posix() if path and path.parts else ""

    @property
    def name(self) -> str | None:
        return as_text(self.path.absolute().name) if self.path else None

    @property
    def stream(self) -> str:
        """The real path, which goes into ids so that equal captures at two paths differ."""
        if self.archive and self.capture:
            return f"{self.archive.stream}/{self.capture.member}".removesuffix("/")
        return os.path.realpath(self.path) if self.path else "-"

    def opened(self, capture: ReadableCapture) -> "Input":
        """Return the input for one of the captures in this one."""
        if capture.member is None:
            return self._replace(capture=capture)
        path = Path(self.path or str(self))
        return Input(path / capture.member, self.tree or path, capture=capture, archive=self)

    def stored_bytes(self) -> int:
        content = self.capture.content if self.capture else self.folder
        if isinstance(content, Source):
            return content.size
        with suppress(OSError):
            paths = content.members if content else filter(None, [self.path])
            return sum(path.stat().st_size for path in paths)
        return 0

    def bytes_to_read(self) -> int:
        """Estimate the work of reading it. A file is searched for formats first, and then read."""
        is_file = self.capture and isinstance(self.capture.content, Source)
        return self.stored_bytes() * (2 if is_file else 1)

    def is_stream(self) -> bool:
        """Return whether it is a pipe or an open descriptor, which another process cannot read."""
        if not self.path or self.path.as_posix().startswith(("/dev/stdin", "/dev/fd/", "/proc/")):
            return True
        return not (self.folder or os.path.isfile(self.path))  # noqa: PTH113 (Path.is_file raises)

    def has_caller(self) -> bool:
        """Return whether its inferences may go into an application's trace."""
        settings = self.capture and self.capture.settings
        return bool(settings and not settings.link and (settings.caller or settings.calls))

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
    """Yield a directory's captures. Their paths begin as the user typed it, for messages."""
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
