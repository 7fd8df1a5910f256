"""From the paths on a command line to the files to read, each once."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nputrace._config import as_text
from nputrace._formats.source import Source, open_file, open_stream
from nputrace._formats.walk import walk


@dataclass(frozen=True, slots=True)
class Input:
    path: Path | None  # None for standard input
    #: The directory on the command line that it was found in, if it was not named itself.
    tree: Path | None = None

    def __str__(self) -> str:
        return as_text(str(self.path or "standard input"))

    @property
    def title(self) -> str:
        if self.path and self.tree:
            return as_text(str(self.path.relative_to(self.tree)))
        return as_text(self.path.name) if self.path else str(self)

    @property
    def stream(self) -> str:
        return os.path.realpath(self.path) if self.path else "-"

    @contextmanager
    def open(self) -> Iterator[Source]:
        if self.path is None:
            with open_stream(sys.stdin.buffer) as source:
                yield source
        elif stat.S_ISFIFO(self.path.stat().st_mode):  # such as <(adb logcat -d)
            with self.path.open("rb") as pipe, open_stream(pipe) as source:
                yield source
        else:
            with open_file(self.path) as source:
                yield source


def find_inputs(paths: tuple[str, ...], on_error: Callable[[Path, OSError], None]) -> list[Input]:
    found: dict[str, Input] = {}
    for name in paths:
        if name == "-":
            inputs = [Input(None)]
        elif os.path.isdir(name):  # noqa: PTH112 (Path.is_dir raises on what it may not see)
            files = walk(Path(name), on_error, follow_file_links=True)
            inputs = [Input(path, Path(name)) for path, _ in files]
        else:
            inputs = [Input(Path(name))]
        for one in inputs:
            found.setdefault(one.stream, one)
    return list(found.values())
