"""Find the captures in a directory tree: files, and directories that are read as one.

Paths are plain text, since a `Path` costs ten times more.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from nputrace._formats.registry import FORMATS
from nputrace._input.folder import Folder
from nputrace._model.records import SIDECAR_SUFFIX


class Version(bytes):
    """A capture's inode, size, modification time and change time.

    It changes whenever the capture's content or permissions do. The numbers are held as text: the
    daemon keeps a version for every file, and a tuple would be nearly three times the size.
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
        """The size and the modification time, which even a move to another file system keeps."""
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
    """Yield the captures below an absolute path, without opening any file.

    Every file is in exactly one of them, except sidecars, which are in none.
    """
    listing = _walk(root, on_error, follow_file_links, passes_over)
    files = {path: Version.of(s) for path, s in listing if not path.endswith(SIDECAR_SUFFIX)}
    owners: dict[str, str] = {}
    for format in FORMATS.values():
        if format.folders:
            owners |= format.folders.gather(root, [path for path in files if path not in owners])
    folders: dict[str, list[str]] = {}
    for path, owner in owners.items():
        folders.setdefault(owner, []).append(path)
    for path, version in files.items():
        if path not in owners:
            yield Found(path, version)
        elif members := folders.pop(owners[path], None):
            versions = [files[member] for member in members]
            version = Version.made(
                min(part.inode for part in versions),
                sum(part.size + 1 for part in versions),
                max(part.modified_ns for part in versions),
                max(part.changed_ns for part in versions),
            )
            folder = Folder(Path(owners[path]), tuple(map(Path, members)), version.modified_ns)
            yield Found(owners[path], version, folder)


def _walk(
    root: str,
    on_error: Callable[[str, OSError], None],
    follow_file_links: bool,
    passes_over: Callable[[str, bool], bool] | None,
) -> Iterator[tuple[str, os.stat_result]]:
    """Yield regular files by name, each directory's own before those below it.

    Hidden names are passed over, which covers rsync's unfinished copies. Links to directories
    are never followed. `passes_over` is given a path, and whether it is a directory.
    """
    directories = [root]
    while directories:
        directory = directories.pop()
        try:
            with os.scandir(directory) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            if directory == root or not isinstance(error, FileNotFoundError):
                on_error(directory, error)
            continue
        below = []
        for entry in entries:
            try:
                is_directory = entry.is_dir(follow_symlinks=False)
                if entry.name[0] == "." or (passes_over and passes_over(entry.path, is_directory)):
                    continue
                if is_directory:
                    below.append(entry.path)
                elif entry.is_file(follow_symlinks=follow_file_links):
                    yield entry.path, entry.stat()
            except FileNotFoundError:
                continue  # deleted since it was listed
            except OSError as error:
                on_error(entry.path, error)
        directories.extend(reversed(below))
