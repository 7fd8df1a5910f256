"""Find what has changed below the roots, and follow renames.

Only scanning finds files. File events merely make the next scan come sooner, because they are
missing for new directories and for network shares.
"""

import logging
import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import PurePath

from nputrace._config import as_text
from nputrace._config.roots import Root
from nputrace._daemon.birth_time import birth_time_ns
from nputrace._daemon.plan import WatchPlan
from nputrace._daemon.scheduler import PendingCapture, Scheduler
from nputrace._daemon.worker.stream_matching import family_of
from nputrace._formats.discovery import Found, Version, find_captures
from nputrace._state.checkpoints import UnfinishedRecord
from nputrace._state.database import State

_NO_HOLDS: Mapping[str, UnfinishedRecord] = {}

_log = logging.getLogger(__name__)


class Scanner:
    def __init__(self, plan: WatchPlan, state: State, scheduler: Scheduler) -> None:
        #: Set when a file was replaced or cut, since its rotated copy must be found first.
        self.scan_needed = True
        self._plan, self._state, self._scheduler = plan, state, scheduler
        self._destinations = [destination.name for destination in plan.destinations]
        # For each file that is present, the version that was last read; and the files that need
        # another read even if they do not change.
        self._last_read: dict[str, Version] = {}
        self._not_done: set[str] = set()
        #: For a file that bears on others: its version and those files, at its last read.
        self.last_affected: dict[str, tuple[Version, set[str]]] = {}
        self._load_versions()
        #: Why each directory of the last scan could not be listed.
        self.errors: dict[str, str] = {}
        self._populated: list[Root] = []
        self._may_have_new = False

    def knows(self, path: str) -> bool:
        return path in self._last_read or path in self._scheduler.pending

    def has_new(self) -> bool:
        """Return whether any capture waits for its first read."""
        if self._may_have_new:  # only a scan adds new captures
            self._may_have_new = not self._scheduler.pending.keys() <= self._last_read.keys()
        return self._may_have_new

    def title(self, capture: PendingCapture) -> str:
        root = capture.root.path
        with_root = len(self._plan.roots) > 1 or capture.path == str(root)
        return as_text(capture.path[len(str(root.parent if with_root else root)) :].lstrip("/"))

    def scan(self, now: float, unix_ns: int | None = None) -> int:
        """List the roots and update the scheduler. Return how many captures need no reading.

        The first scan gives the present time as `unix_ns`. A file's own modification time then says
        how long it has been unchanged, so an old file does not wait to settle.
        """
        found = self._list()
        self._track_moves_and_removals(found, now)
        pending, last_read = self._scheduler.pending, self._last_read
        for path, present in found.items():
            if capture := pending.get(path):
                self._scheduler.update(capture, present, now)
            elif last_read.get(path) != present.version or path in self._not_done:
                written_ns = max(present.version.modified_ns, present.version.changed_ns)
                self._add(present, now, max(unix_ns - written_ns, 0) / 1e9 if unix_ns else 0)
        self.scan_needed, self._may_have_new = False, True
        return len(found) - len(pending)

    def look_at(self, path: str, now: float) -> bool:
        """Check one capture for a change, without a scan. Return whether it is still there."""
        capture = self._scheduler.pending.get(path)
        if not (found := self._find(path, capture)):
            self.scan_needed = True
            return False
        before = capture.found.version if capture else self._last_read.get(path, found.version)
        if found.version.inode != before.inode or found.version.size < before.size:
            self.scan_needed = True
        elif capture:
            self._scheduler.update(capture, found, now)
        elif path in self._last_read and found.version != before:
            self._add(found, now)
        return True

    def was_read(self, path: str, version: Version, done: bool) -> None:
        self._last_read[path] = version
        if done:
            self._not_done.discard(path)
        else:
            self._not_done.add(path)

    def reopen(self, path: str, now: float) -> None:
        """Have a capture read again, although it has not changed."""
        if capture := self._scheduler.pending.get(path):
            self._scheduler.reopen(capture, now)
        elif path in self._last_read:
            self._not_done.add(path)
            self.scan_needed = True

    def forget_what_is_gone(self, now: float) -> None:
        """Delete the progress of files that have long been missing, and other expired rows.

        An empty root may be a share that is not mounted, so nothing below one is forgotten.
        """
        checkpoints = self._state.checkpoints
        with self._state.transaction():
            for path in checkpoints.missing_before(now - self._plan.forget_after_s):
                listed = any(root.holds(path) for root in self._populated)
                unlisted = any(path.startswith(f"{failed}/") for failed in self.errors)
                if listed and not unlisted and not os.path.lexists(path):
                    checkpoints.forget(path)
            checkpoints.drop_unused_streams(now)
            checkpoints.drop_old_claims(now)
            self._state.boards.forget(now - self._plan.forget_after_s)

    def _load_versions(self, only: str | None = None) -> None:
        for path, (version, done) in self._state.checkpoints.versions(self._destinations, only):
            if self._root_of(path):
                self.was_read(path, version, done)

    def _list(self) -> dict[str, Found]:
        errors: dict[str, OSError] = {}
        found: dict[str, Found] = {}
        self._populated = []
        for root in self._plan.roots:
            captures = list(self._captures(root, str(root.path), errors))
            if captures:
                self._populated.append(root)
            found.update((each.path, each) for each in captures if self._is_wanted(root, each))
        for path in errors.keys() - self.errors:
            reason = errors[path].strerror
            _log.warning("%s: cannot be listed: %s; still trying", as_text(path), reason)
        self.errors = {path: error.strerror or str(error) for path, error in errors.items()}
        return found

    def _captures(self, root: Root, below: str, errors: dict[str, OSError]) -> Iterable[Found]:
        return find_captures(below, errors.__setitem__, passes_over=root.passes_over)

    def _is_wanted(self, root: Root, found: Found) -> bool:
        members = map(str, found.folder.members) if found.folder else ()
        if not (root.includes(found.path) or any(map(root.includes, members))):
            return False
        return len(self._plan.roots) == 1 or self._root_of(found.path) is root

    def _root_of(self, path: str) -> Root | None:
        """Return the watched root that a path is in. If roots nest, it is the innermost."""
        roots = [root for root in self._plan.roots if root.holds(path)]
        return max(roots, key=lambda root: len(str(root.path)), default=None)

    def _find(self, path: str, capture: PendingCapture | None) -> Found | None:
        if capture and capture.found.folder:
            captures = self._captures(capture.root, path, {})
            return next((each for each in captures if each.path == path), None)
        try:
            status = os.lstat(path)
        except OSError:
            return None
        return Found(path, Version.of(status)) if stat.S_ISREG(status.st_mode) else None

    def _add(self, found: Found, now: float, age_s: float = 0.0) -> None:
        if root := self._root_of(found.path):
            was_read = found.path in self._last_read
            holds = self._state.checkpoints.holds(found.path) if was_read else _NO_HOLDS
            self._scheduler.add(PendingCapture(root, found, now - age_s, now, holds))

    def _track_moves_and_removals(self, found: dict[str, Found], now: float) -> None:
        pending, checkpoints = self._scheduler.pending, self._state.checkpoints
        before = dict(self._last_read)
        before.update((path, capture.found.version) for path, capture in pending.items())
        # A file is also gone if another has its path. Comparing whole versions first is faster.
        gone = {
            path: version
            for path, version in before.items()
            if path not in found
            or (found[path].version != version and found[path].version.inode != version.inode)
        }
        appeared = [path for path in found if path not in before or path in gone]
        if not (gone or appeared):
            return
        with self._state.transaction():
            moves = self._moves(gone, {path: found[path] for path in appeared})
            checkpoints.move(moves)
            for old, new in moves.items():
                if not found[new].folder and family_of(new) != family_of(old):
                    checkpoints.set_family(new, family_of(new))
            checkpoints.mark_missing((path for path in gone if path not in found), now)
            checkpoints.mark_missing(appeared, None)
        moved = [(pending[old], new) for old, new in moves.items() if old in pending]
        for path in (*moves, *moves.values(), *(path for path in gone if path not in found)):
            self._last_read.pop(path, None)
            self.last_affected.pop(path, None)
            self._not_done.discard(path)
            if path in pending:
                self._scheduler.drop(pending[path])
        for capture, new in moved:
            capture.found = found[new]._replace(version=capture.found.version)
            capture.root = self._root_of(new) or capture.root
            self._scheduler.add(capture)
        for path in appeared:
            if path not in self._last_read:
                self._load_versions(path)

    def _moves(self, gone: dict[str, Version], appeared: dict[str, Found]) -> dict[str, str]:
        """Work out which of the files that are gone were renamed. Return their new paths."""
        by_inode = {version.inode: path for path, version in gone.items()}
        # A move between file systems, or on a share that has no lasting inodes.
        by_content = {
            version.content: path for path, version in gone.items() if path not in appeared
        }
        # A file that arrives later may show that a directory is part of a larger capture.
        absorbed = {path.rpartition("/")[0]: path for path in gone if os.path.isdir(path)}  # noqa: PTH112
        moves: dict[str, str] = {}
        for path, capture in appeared.items():
            version = capture.version
            old = by_inode.get(version.inode) or _renamed_directory(capture, by_inode)
            if not (old and _is_same_file(old, gone[old], path, version)):
                old = by_content.get(version.content) or self._state.checkpoints.missing_as(version)
            old = old or absorbed.get(path)
            unchanged = path in gone and version.content == gone[path].content and old not in gone
            if old and old != path and old not in moves and not unchanged:
                moves[old] = path
        return moves


def _renamed_directory(capture: Found, gone_by_inode: dict[int, str]) -> str | None:
    """Return the path that a directory had before, if one of its files shows that it moved.

    A directory's version has the lowest inode of its files. A new file may have a lower one, so
    every file is tried.
    """
    if not (capture.folder and gone_by_inode):
        return None
    for member in capture.folder.members:
        with suppress(OSError):
            if (old := gone_by_inode.get(member.lstat().st_ino)) and not os.path.lexists(old):
                return old
    return None


def _is_same_file(old_path: str, old: Version, path: str, version: Version) -> bool:
    """Decide whether a file with a missing file's inode is that file, or only reuses the inode."""
    if version.content == old.content:
        return True
    if (born_ns := birth_time_ns(path)) is not None:
        return born_ns <= old.changed_ns
    same_name = PurePath(family_of(path)).name == PurePath(family_of(old_path)).name
    return same_name and version.size > old.size
