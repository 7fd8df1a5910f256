"""A list that keeps its first items in memory, and the rest in a temporary file."""

import pickle
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO, Generic, TypeVar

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
        #: Where each spilled item begins, and where the last ends.
        self._offsets = [0]
        self._file: IO[bytes] | None = None
        self._is_at_end = True

    def append(self, item: Item, size: int) -> None:
        self._room -= size
        if self._room >= 0:
            self._held.append(item)
            return
        if not self._file:
            self._file = _temporary_file()
            weakref.finalize(self, self._file.close)
        if not self._is_at_end:  # a seek would write the buffer out for each item
            self._file.seek(self._offsets[-1])
            self._is_at_end = True
        pickled = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        self._offsets.append(self._offsets[-1] + self._file.write(pickled))

    def __getitem__(self, position: int) -> Item:
        if (spilled := position - len(self._held)) < 0 or not self._file:
            return self._held[position]
        start, end = self._offsets[spilled : spilled + 2]
        self._is_at_end = False
        self._file.seek(start)
        item: Item = pickle.loads(self._file.read(end - start))
        return item

    def __iter__(self) -> Iterator[Item]:
        return map(self.__getitem__, range(len(self._held) + len(self._offsets) - 1))
