"""Keep room for the state on its disk, so that a queue can always be sent.

Recording a delivery is itself a write. So reading stops before the disk is full, and a *reserve*
file holds room in case another program fills the rest. Each failed write gives up only half of the
reserve, since that program may take the freed room too. Reading resumes once the reserve is whole.
"""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path

from nputrace._input import disk
from nputrace._state.upgrade.version_4 import enable_shrinking

RESERVE = "state.reserve"
#: Twice what the write-ahead log holds before it is copied into the database.
_RESERVE_BYTES = 8 << 20
#: Free pages are returned to the disk from this size on, and so many at a time.
_WORTH_RETURNING_BYTES, _PAGES_AT_ONCE = 1 << 20, 256
#: So much room cannot be used up in a second, so it is measured only that often.
_AMPLE_BYTES = 1 << 30
_INCREMENTAL = 2  # PRAGMA auto_vacuum


def halve_reserve(directory: Path) -> None:
    """Give half of the reserve back to the disk, so that the database can be written."""
    path = directory / RESERVE
    with suppress(OSError):
        os.truncate(path, path.stat().st_size // 2)


class Space:
    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db, self._path, self._reserve = db, path, path.with_name(RESERVE)
        self._has_reserve = self._has_tried_vacuum = False
        self._page_bytes = self._pragma("page_size")
        self.spare_bytes = disk.spare_bytes(path.parent)
        self._room_bytes = self._measured_at = 0.0

    def room_bytes(self, now: float) -> float:
        """Return how many bytes may be queued.

        That is half of what is free, since each byte is written to the write-ahead log first.
        """
        if not self._has_reserve:
            self._take_reserve()
        if self._room_bytes < _AMPLE_BYTES or abs(now - self._measured_at) >= 1:
            # The database's free pages do not count, since the log cannot use them.
            self._room_bytes, self._measured_at = (self._free_bytes() - self.spare_bytes) / 2, now
        return self._room_bytes if self._has_reserve else 0

    def release_reserve(self) -> None:
        self._has_reserve = False
        with suppress(OSError, sqlite3.Error):
            halve_reserve(self._path.parent)
            self._pragma("wal_checkpoint")

    def give_back(self, is_short: bool) -> bool:
        """Hand some of the database's free pages back to the disk. Return whether any were."""
        with suppress(sqlite3.OperationalError):  # on a full disk, sending must go on without it
            free_bytes = self._pragma("freelist_count") * self._page_bytes
            is_worthwhile = free_bytes >= (1 if is_short else _WORTH_RETURNING_BYTES)
            if is_worthwhile and self._pragma("auto_vacuum") == _INCREMENTAL:
                # Moving pages takes room in the log too.
                pages = min(self.spare_bytes // self._page_bytes // 4, _PAGES_AT_ONCE)
                self._db.executescript(f"PRAGMA incremental_vacuum({max(pages, 1)})")
                self._pragma("wal_checkpoint")
                return True
            if is_worthwhile and not self._has_tried_vacuum:
                used_bytes = self._pragma("page_count") * self._page_bytes - free_bytes
                if 2 * used_bytes < min(self._free_bytes(), self._path.stat().st_size):
                    self._has_tried_vacuum = True
                    enable_shrinking(self._db)
            if is_short:
                self._pragma("wal_checkpoint")  # then the next writes reuse the log's own room
        return False

    def _free_bytes(self) -> float:
        """Return what is free on the disk, less what copying the log to the database takes."""
        owed_bytes = self._pragma("page_count") * self._page_bytes - self._path.stat().st_size
        return disk.free_bytes(self._path.parent) - max(owed_bytes, 0)

    def _usable_bytes(self) -> float:
        """Return how much more the database can hold, counting its own free pages."""
        reusable_bytes = self._pragma("freelist_count") * self._page_bytes
        return self._free_bytes() - self.spare_bytes + reusable_bytes

    def _take_reserve(self) -> None:
        held = self._reserve.stat().st_size if self._reserve.exists() else 0
        size = int(min(_RESERVE_BYTES, self.spare_bytes, (self._free_bytes() + held) / 2))
        if 0 < size < self._usable_bytes() + held:
            with suppress(OSError), self._reserve.open("ab") as file:
                os.posix_fallocate(file.fileno(), 0, size)
            self._has_reserve = True  # reading can go on where the file system cannot reserve

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])
