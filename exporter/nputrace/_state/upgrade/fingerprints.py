"""Compare a capture with the fingerprints and sketches that earlier releases stored of it."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nputrace._input.folder import Folder
from nputrace._input.source import Source
from nputrace._model.compression import checksum
from nputrace._state.checkpoints import Checkpoints, Stream


def extends_version_1(source: Source, size: int, fingerprint: str) -> bool:
    """Return whether a file begins with the `size` bytes that a version 1 fingerprint hashed."""
    content, left = hashlib.blake2b(digest_size=16), size
    for block in source.stored_blocks():
        content.update(block[:left])
        left -= min(len(block), left)
    return not left and fingerprint.endswith(content.hexdigest())


def version_4_checksum(source: Source, size: int) -> int:
    """Return the checksum that a version 4 sketch has. It covers only the last 4 KiB."""
    return checksum(source.stored(max(size - 4096, 0), size))


def version_3_directory(folder: Folder, stream: Stream) -> Folder | None:
    """Return the files that a directory had at its last read, or None if they have changed since.

    Version 3 stored only a time, and the sum of the files' sizes with 1 added for each file.
    """
    sizes = {}
    for path in folder.members:
        with suppress(OSError):
            if (status := path.stat()).st_mtime_ns <= stream.modified_ns:
                sizes[path] = status.st_size + 1
    is_unchanged = sum(sizes.values()) == stream.read_size
    return folder._replace(members=tuple(sizes)) if is_unchanged else None


def version_3_exports(
    checkpoints: Checkpoints, destination: str, paths: tuple[Path, ...]
) -> Iterator[tuple[Path, str | None]]:
    """Yield those of these files that version 3 or older exported, with their fingerprints.

    It knew fewer kinds of directory, so it may have exported a directory's files one by one. Those
    must not be exported again as one new capture.
    """
    for path in paths:
        progress = checkpoints.progress(str(path), destination)
        stream = progress and checkpoints.stream(progress.stream, destination)
        if stream and not stream.sketch:
            yield path, stream.fingerprint
