"""Find the files of a directory tree that could be captures."""

import os
from collections.abc import Callable, Container, Iterator
from pathlib import Path


def walk(
    root: Path,
    on_error: Callable[[Path, OSError], None],
    *,
    follow_file_links: bool = False,
    exclude: Container[Path] = (),
) -> Iterator[tuple[Path, os.stat_result]]:
    """Yield regular files by name, each directory's own before those below it.

    Hidden names are passed over, which covers rsync's unfinished copies. Links to directories
    are never followed.
    """
    directories = [root]
    while directories:
        directory = directories.pop()
        try:
            with os.scandir(directory) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            on_error(directory, error)
            continue
        below = []
        for entry in entries:
            if entry.name.startswith(".") or (path := directory / entry.name) in exclude:
                continue
            try:
                if entry.is_dir(follow_symlinks=False):
                    below.append(path)
                elif entry.is_file(follow_symlinks=follow_file_links):
                    yield path, entry.stat()
            except FileNotFoundError:
                continue  # deleted since it was listed
            except OSError as error:
                on_error(path, error)
        directories.extend(reversed(below))
