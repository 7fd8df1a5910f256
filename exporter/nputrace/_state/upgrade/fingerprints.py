"""Compare a capture with the fingerprints and sketches that earlier releases stored of it."""

import hashlib
from collections.abc import Callable
from contextlib import suppress

from nputrace._input.folder import Folder
from nputrace._input.source import Source, open_file
from nputrace._model.compression import checksum
from nputrace._model.diagnostics import CaptureError
from nputrace._state.checkpoints import Checkpoints, Stream

#: Says whether a file has exactly the content that had a fingerprint.
_IsSame = Callable[[Source, str | None], bool]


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


def was_exported_file_by_file(
    folder: Folder, checkpoints: Checkpoints, destination: str, is_same: _IsSame
) -> bool:
    """Return whether version 3 or older exported one of a directory's unchanged files by itself.

    Those versions did not read every such directory as one capture. It must not now be exported
    again.
    """
    for path in folder.members:
        progress = checkpoints.progress(str(path), destination)
        stream = progress and checkpoints.stream(progress.stream, destination)
        if stream and not stream.sketch:
            with suppress(OSError, CaptureError), open_file(path) as source:
                if is_same(source, stream.fingerprint):
                    return True
    return False


def was_exported_as_a_log(archive: Source, own: Stream | None, is_same: _IsSame) -> bool:
    """Return whether an earlier release read this unchanged archive as a plain log.

    `own` is the stream of the archive file itself, which only such a release created.
    """
    return bool(own and is_same(archive, own.fingerprint))
