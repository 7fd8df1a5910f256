"""The captures of a directory tree: files, and directories that are read as one."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from nputrace._formats.registry import FORMATS
from nputrace._input.folder import Folder
from nputrace._input.walk import walk
from nputrace._model.records import SIDECAR_SUFFIX


class Version(bytes):
    """Changes whenever a capture's content or readability does.

    It is four numbers, held as their text: the daemon keeps one for every file, and a tuple of
    them is nearly three times the size.
    """

    __slots__ = ()

    @classmethod
    def of(cls, status: os.stat_result) -> "Version":
        return cls.made(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    @classmethod
    def made(cls, inode: int, size: int, modified_ns: int, changed_ns: int) -> "Version":
        return cls(b"%d %d %d %d" % (inode, size, modified_ns, changed_ns))

    @classmethod
    def parse(cls, text: str) -> "Version":
        return cls(text.encode())

    def __str__(self) -> str:
        return self.decode()

    @property
    def inode(self) -> int:
        return int(self.split()[0])

    @property
    def size(self) -> int:
        return int(self.split()[1])

    @property
    def modified_ns(self) -> int:
        return int(self.split()[2])

    @property
    def changed_ns(self) -> int:
        return int(self.split()[3])

    @property
    def content(self) -> tuple[int, int]:
        """What a move keeps, even to another file system."""
        return self.size, self.modified_ns


class Found(NamedTuple):
    path: str
    version: Version
    folder: Folder | None = None


def find_captures(
    root: str,
    on_error: Callable[[str, OSError], None],
    *,
    follow_file_links: bool = False,
    passes_over: Callable[[str, bool], bool] | None = None,
) -> Iterator[Found]:
    """Every file below an absolute path but a sidecar is in exactly one of them. None is opened."""
    listing = walk(root, on_error, follow_file_links, passes_over)
    files = {path: Version.of(s) for path, s in listing if not path.endswith(SIDECAR_SUFFIX)}
    owners: dict[str, str] = {}
    for known in FORMATS.values():
        if known.folders:
            owners |= known.folders.gather(root, [path for path in files if path not in owners])
    folders: dict[str, list[str]] = {}
    for path, owner in owners.items():
        folders.setdefault(owner, []).append(path)
    for path, version in files.items():
        if path not in owners:
            yield Found(path, version)
        elif members := folders.pop(owners[path], None):
            versions = [files[member] for member in members]
            version = Version.made(
                min(one.inode for one in versions),
                sum(one.size + 1 for one in versions),
                max(one.modified_ns for one in versions),
                max(one.changed_ns for one in versions),
            )
            folder = Folder(Path(owners[path]), tuple(map(Path, members)), version.modified_ns)
            yield Found(owners[path], version, folder)
