"""A list that keeps its first items in memory, and the rest in a temporary file."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO, Generic, TypeVar, cast

from nputrace._model.diagnostics import CaptureError, Code

Item = TypeVar("Item")


def _temporary_file() -> IO[bytes]:
    try:
        return tempfile.TemporaryFile()
    except (FileNotFoundError, PermissionError) as error:
        cause = f"no temporary file can be made in {tempfile.tempdir} ({error.strerror})"
        raise CaptureError(Code.UNREADABLE, cause, "set TMPDIR to a writable directory") from error


class SpillList(Generic[Item]):
    """A list that spills to a temporary file. An item that was spilled comes back as a copy."""

    def __init__(self, max_size_in_memory: int) -> None:
        self._room = max_size_in_memory
        self._held: list[Item] = []
        self._offsets: list[int] = []
        self._file: IO[bytes] | None = None

    def append(self, item: Item, size: int) -> None:
        self._room -= size
        if self._room >= 0:
            self._held.append(item)
            return
        if not self._file:
            self._file = _temporary_file()
            weakref.finalize(self, self._file.close)
        self._offsets.append(self._file.seek(0, os.SEEK_END))
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)

    def __getitem__(self, position: int) -> Item:
        if position < len(self._held) or not self._file:
            return self._held[position]
        self._file.seek(self._offsets[position - len(self._held)])
        return cast(Item, pickle.load(self._file))

    def __iter__(self) -> Iterator[Item]:
        return map(self.__getitem__, range(len(self._held) + len(self._offsets)))
