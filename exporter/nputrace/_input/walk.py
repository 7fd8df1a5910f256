"""Find the files of a directory tree. Paths are plain text, since a `Path` costs ten times more."""

import os
from collections.abc import Callable, Iterator


def walk(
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
