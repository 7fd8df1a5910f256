"""Decide which stream a file's content belongs to.

A record with a timestamp is the same record wherever it appears. One without is known only by its
position and its figures, which a deterministic chip repeats exactly in its next run. So for those
it matters whether the file was extended, rewritten with the same run, or replaced.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from nputrace._daemon.worker.fingerprints import extends, size_of
from nputrace._input.source import Source
from nputrace._model.records import Record
from nputrace._model.traces import Trace
from nputrace._state.checkpoints import Checkpoints, Progress, Stream

# What logrotate and its like add to a name, and what a copy is called until it is whole.
_ROTATION = re.compile(
    r"(?<=[^/])(?:\.\d{1,4}|[.-]\d{4}-?\d\d-?\d\d[\d_-]*|\.(?:gz|old|tmp|part|partial|filepart))$"
)


def family_of(path: str) -> str:
    for _ in range(3):
        path = _ROTATION.sub("", path)
    return path


def key_of(item: Record | Trace) -> str:
    return f"{item.format}:{item.key}"


class Undecided(Exception):
    """So far the file only repeats a part of its earlier content. It may be a copy under way."""


class Contents(NamedTuple):
    """All that a file holds, which takes a pass of its own to learn."""

    keys: set[str]
    #: Whether it is unlikely to be a copy that has paused.
    complete: bool


@dataclass(frozen=True, slots=True)
class StreamMatcher:
    checkpoints: Checkpoints
    destination: str
    path: str
    progress: Progress | None
    own: Stream | None

    def was_rotated_away(self) -> bool:
        """Whether the file's last content now lives on in a rotated copy."""
        if not self.own or family_of(self.path) != self.path:
            return False
        return self.checkpoints.is_shared(self.own.name, self.destination, self.path)

    def extended(self, source: Source, inode: int) -> Stream | None:
        if not (self.progress and self.own and extends(source, self.progress.fingerprint)):
            return None
        replaced = inode != self.progress.version.inode
        if family_of(self.path) != self.path and size_of(self.progress.fingerprint) != source.size:
            return None  # the next rotation may have put a longer copy of a like run here
        return None if replaced and self.was_rotated_away() else self.own

    def rewritten(
        self, source: Source | None, first: Record, contents: Callable[[], Contents]
    ) -> Stream | None:
        """For a file that was not merely extended. None means a new capture."""
        if source and (original := self._original(source, first, contents)):
            return original
        if not (self.own and self._knows(self.own, first)) or self.was_rotated_away():
            return None
        if first.clock:
            return self.own
        earlier, (keys, complete) = (
            self.checkpoints.keys(self.own.name, self.destination),
            contents(),
        )
        if keys < earlier and not complete:
            raise Undecided
        return self.own if earlier <= keys else None

    def _original(
        self, source: Source, first: Record, contents: Callable[[], Contents]
    ) -> Stream | None:
        family, path = family_of(self.path), os.fsencode(self.path)
        relatives = self.checkpoints.relatives(os.fsencode(family), self.destination)
        if family == self.path:  # what was here before and has left is not coming back
            relatives = [stream for stream in relatives if stream.origin != path]
        relatives = [stream for stream in relatives if self._knows(stream, first)]
        if extended := [stream for stream in relatives if extends(source, stream.fingerprint)]:
            return extended[0]
        if family == self.path or not relatives:
            return None
        keys = contents().keys
        return next(
            (
                s
                for s in relatives
                if first.clock or keys <= self.checkpoints.keys(s.name, self.destination)
            ),
            None,
        )

    def _knows(self, stream: Stream, record: Record) -> bool:
        return self.checkpoints.exported(stream.name, self.destination, key_of(record)) is not None
