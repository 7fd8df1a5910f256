"""Recognise a capture that was rotated, copied, rewritten or extended, and find its stream.

A record with a timestamp is the same record wherever it appears. One without is known only by its
position and its figures, which a deterministic chip repeats exactly in its next run. So bytes are
compared first, and records only where bytes cannot tell.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from nputrace._daemon.birth_time import birth_time_ns
from nputrace._daemon.worker.fingerprints import (
    IN_MEMBERS,
    FileChange,
    compare,
    compare_members,
    extends,
    member_name,
    size_of,
)
from nputrace._formats.discovery import Version
from nputrace._input.folder import Folder
from nputrace._input.source import ReadContext, Source, open_file
from nputrace._model.diagnostics import CaptureError
from nputrace._model.records import Record
from nputrace._model.traces import PlacedTrace
from nputrace._state.checkpoints import Checkpoints, Exported, Progress, Stream
from nputrace._state.upgrade.fingerprints import version_3_directory

# What a file is called when it is compressed, or until a copy of it is whole.
_WRAPPING = re.compile(r"(?<=[^/])(?:\.(?:gz|tmp|part|partial|filepart))+$")
# The same endings, and those that logrotate and similar tools add to a name.
_ROTATION = re.compile(
    r"(?<=[^/])(?:\.\d{1,4}|[.-]\d{4}-?\d\d-?\d\d[\d_-]*|\.(?:gz|old|tmp|part|partial|filepart))$"
)


def family_of(path: str) -> str:
    """Return a path without the endings that rotation adds: `run.log` for `run.log.2.gz`."""
    for _ in range(3):
        if not (ending := _ROTATION.search(path)):
            break
        path = path[: ending.start()] + path[ending.end() :]
    return path


def key_of(item: Record | PlacedTrace) -> str:
    return f"{item.format}:{item.key}"


class Undecided(Exception):
    """Raised when a file has only some of its earlier records, and is still changing.

    It may be half rewritten or a new, shorter run, so it is read again once it has stopped
    changing.
    """


class Contents(NamedTuple):
    """The keys of all the records in a capture. Finding them takes a pass of its own."""

    keys: set[str]
    #: The keys of the records that more input would not change.
    final_keys: set[str]
    #: Whether the capture has stopped changing, and is not cut short.
    complete: bool


class Match(NamedTuple):
    """The stream that a capture belongs to, and how the capture relates to it."""

    stream: Stream
    #: The capture has all that the stream had, and perhaps more. So a missing record was false.
    extends: bool = False
    #: The capture has only what the stream had, so none of it is new.
    is_repeat: bool = False
    #: The files of a directory as they were at the last read, if they are all still so.
    earlier: Folder | None = None
    #: The stream begins with this read, so nothing is stored about it yet.
    is_new: bool = False


@dataclass(frozen=True)
class StreamMatcher:
    """Finds which stored stream the capture at one path continues, for one destination."""

    checkpoints: Checkpoints
    destination: str
    path: str
    #: The path of the log that it may be a rotated copy of, or else its own path.
    family: str
    progress: Progress | None
    own: Stream | None
    #: In an archive nothing is rotated or waited for, and the progress is the archive's.
    in_archive: bool = False

    def for_member(self, prefix: str, name: str) -> "StreamMatcher":
        """Return a matcher for a member of this archive, with the latest stream of that name."""
        path, family = f"{self.path}/{name}".rstrip("/"), f"{prefix}/{name}"
        own = next(iter(self.checkpoints.relatives(os.fsencode(family), self.destination)), None)
        progress = Progress(Version(), True, own.name, own.fingerprint) if own else None
        return replace(self, path=path, family=family, progress=progress, own=own, in_archive=True)

    def by_bytes(self, capture: Source | Folder, size: int) -> Match | None:
        """Find the stream that a capture continues or repeats, by comparing their bytes.

        `size` is the size in the capture's fingerprint.
        """
        if isinstance(capture, Folder):
            return self._directory(capture, size)
        if self.own and self._has_grown(capture, self.own, size):
            is_longest = size >= size_of(self.own.fingerprint)
            return Match(self.own, extends=is_longest, is_repeat=not is_longest)
        longer = (stream for stream in self._originals() if extends(capture, stream.fingerprint))
        return next((Match(stream, extends=True) for stream in longer), None)

    def by_records(
        self, capture: Source | Folder, first: Record, contents: Callable[[], Contents]
    ) -> Match | None:
        """Find the stream of a capture whose bytes were written anew, by comparing records.

        Return None if it is a new capture.
        """
        own = self.own
        if isinstance(capture, Folder):
            if not (own and (self._has(own, first) or contents().keys & self.keys_of(own))):
                return None
            if not (_is_directory(own) and own.sketch):
                return Match(own)
            return Match(own, extends=_lost_no_run(compare_members(capture, own.sketch)))
        if match := self._copy_by_records(capture, first, contents):
            return match
        if not (own and self._has(own, first)) or self.was_rotated_away():
            return None
        if first.clock:
            return Match(own)
        earlier, keys = self.keys_of(own), contents().keys
        if keys < earlier and not contents().complete:
            raise Undecided
        return Match(own) if earlier <= keys else None

    def twin_stream(self) -> str | None:
        """Return the stream of `x.gz` for the file `x`, or that of `x` for `x.gz`."""
        twin = self.path.removesuffix(".gz") if self.path.endswith(".gz") else f"{self.path}.gz"
        progress = self.checkpoints.progress(twin, self.destination)
        return progress.stream if progress else None

    def is_being_copied_over(self, source: Source, contents: Callable[[], Contents]) -> bool:
        """Return whether the file is now only a beginning of what it was, and was not rotated."""
        shorter = self.own and source.size and self._is_beginning(source, self.own, contents)
        return bool(shorter) and not self.was_rotated_away()

    def was_rotated_away(self) -> bool:
        """Return whether the content that this file last had is now in a rotated copy."""
        if not self.own or self.family != self.path:
            return False
        return bool(self._holders(self.own) - {self.path})

    def keys_of(self, stream: Stream) -> set[str]:
        return self.checkpoints.keys(stream.name, self.destination)

    def exported(self, stream: str | None, key: str) -> Exported | None:
        return self.checkpoints.exported(stream, self.destination, key) if stream else None

    def _has_grown(self, source: Source, own: Stream, size: int) -> bool:
        """Decide whether this is the file that was last read here, unchanged or appended to."""
        if not (self.progress and extends(source, self.progress.fingerprint)):
            return False
        if self.in_archive:
            return True
        same_size = size == size_of(self.progress.fingerprint)
        if self.family != self.path and own.origin != os.fsencode(self.path) and not same_size:
            return False  # the next rotation may have put a longer copy of a like run here
        version = self.progress.version
        if not self.was_rotated_away():
            return True
        if source.inode == version.inode and (birth_time_ns(self.path) or 0) <= version.changed_ns:
            return True
        # gzip and gunzip keep a file's time, which an equal run would not have.
        compressed = f"{self.path}.gz"
        return source.modified_ns == version.modified_ns and compressed in self._holders(own)

    @cached_property
    def _relatives(self) -> list[Stream]:
        """The streams of this file's log and of that log's rotated copies, the newest first."""
        if self.in_archive:
            return []
        streams = self.checkpoints.relatives(os.fsencode(self.family), self.destination)
        if self.family == self.path:  # what was here before and has left is not coming back
            return [stream for stream in streams if _ROTATION.search(os.fsdecode(stream.origin))]
        return streams

    def _originals(self) -> list[Stream]:
        """Return the streams that this file can be a copy of, the newest first."""
        return [stream for stream in self._relatives if self._can_be_copy_of(stream)]

    def _can_be_copy_of(self, stream: Stream) -> bool:
        """Decide from names and neighbours whether this file may be a copy of a stream's file.

        It may be the compressed or renamed form of that file, or a rotated copy of a log that
        really existed. Equal content under any other name is a new capture.
        """
        holders, origin = self._holders(stream), os.fsdecode(stream.origin)
        others = (holders | {origin}) - {self.path}
        if _WRAPPING.sub("", self.path) in {_WRAPPING.sub("", path) for path in others}:
            return True
        if self.family == self.path:
            return False
        if self.family not in others and not Path(self.family).is_file():
            return False  # there never was such a log
        if self.path in holders or not any(map(self._is_intact, holders - {self.family})):
            return True
        # Content is rotated once, so a further copy is an equal run, or else a backup of the log.
        return self.family in holders and self._is_intact(self.family)

    def _is_intact(self, path: str) -> bool:
        """Return whether another file still begins with what was last read from it."""
        progress = self.checkpoints.progress(path, self.destination)
        context = ReadContext(follow_links=False)
        with suppress(OSError, CaptureError), open_file(Path(path), context) as source:
            return extends(source, progress.fingerprint if progress else None)
        return False

    def _copy_by_records(
        self, source: Source, first: Record, contents: Callable[[], Contents]
    ) -> Match | None:
        """Find the stream of a related file, such as a backup, that has the same records."""
        if first.clock and self.family == self.path:  # a log whose backup was read before it
            backups = (s for s in self._relatives if extends(source, s.fingerprint))
            if backup := next(backups, None):
                return Match(backup, extends=True)
        for stream in self._originals():
            if self._is_beginning(source, stream, contents):
                return Match(stream, is_repeat=True)
            has_first = self._has(stream, first)
            if has_first and (first.clock or contents().keys <= self.keys_of(stream)):
                return Match(stream, is_repeat=not first.clock)
        return None

    def _is_beginning(
        self, source: Source, stream: Stream, contents: Callable[[], Contents]
    ) -> bool:
        """Decide whether a file is only the first part of a stream's content.

        A sketch only samples the bytes, so the file must also have no record that is new.
        """
        if _is_directory(stream) or compare(source, stream.sketch) is not FileChange.SHORTER:
            return False
        is_all_known = stream.read_size == size_of(stream.fingerprint)
        return not is_all_known or contents().final_keys <= self.keys_of(stream)

    def _directory(self, folder: Folder, size: int) -> Match | None:
        """Match a directory with its last read, by how each of its files has changed since."""
        if not ((own := self.own) and _is_directory(own)):
            return None
        if not own.sketch:
            if size == own.read_size:
                return Match(own, extends=True)
            earlier = version_3_directory(folder, own)
            return Match(own, extends=True, earlier=earlier) if earlier else None
        changes = compare_members(folder, own.sketch)
        kinds = set(changes.values())
        kept = tuple(path for path in folder.members if member_name(folder, path) in changes)
        if FileChange.DIFFERENT in kinds or not kept:
            return None
        if kinds == {FileChange.SAME}:
            return Match(own, extends=True, earlier=folder._replace(members=kept))
        all_sent = own.read_size == size_of(own.fingerprint) and not own.holding
        if all_sent and kept == folder.members and FileChange.LONGER not in kinds:
            return Match(own, is_repeat=True)  # it is being removed, or copied over itself
        return Match(own, extends=_lost_no_run(changes))

    def _holders(self, stream: Stream) -> set[str]:
        return self.checkpoints.holders(stream.name, self.destination)

    def _has(self, stream: Stream, record: Record) -> bool:
        return self.exported(stream.name, key_of(record)) is not None


def _is_directory(stream: Stream) -> bool:
    return (stream.fingerprint or "").endswith(IN_MEMBERS)


def _lost_no_run(changes: dict[str, FileChange | None]) -> bool:
    """Return whether a directory capture still has all its runs, although some files may be gone.

    A missing file at its top level may have been a whole run. One in a subdirectory was only a part
    of a run.
    """
    return all("/" in name for name, change in changes.items() if change is None)
