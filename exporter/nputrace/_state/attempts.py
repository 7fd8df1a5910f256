"""Record the reads that have begun and not ended.

An attempt that is still here at the next start was interrupted by a kill. `_daemon/suspects.py`
decides what follows from that.
"""

import os
import sqlite3
from collections.abc import Iterable


class Attempts:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def begin(self, paths: Iterable[str]) -> None:
        self._db.executemany(
            "INSERT INTO attempts VALUES (?, 1, 0) ON CONFLICT (path) DO UPDATE SET running = 1",
            ([os.fsencode(path)] for path in paths),
        )

    def note_progress(self, path: str) -> None:
        """Reset a read's count of interruptions, because it has stored something.

        A read that stores something each time will finish, however often it is interrupted.
        """
        statement = "UPDATE attempts SET interruptions = 0 WHERE path = ?"
        self._db.execute(statement, [os.fsencode(path)])

    def end(self, path: str) -> None:
        self._db.execute("DELETE FROM attempts WHERE path = ?", [os.fsencode(path)])

    def interrupt(self, path: str) -> None:
        """Record that a read's worker died, so that after a restart its capture is read last."""
        statement = "UPDATE attempts SET interruptions = max(interruptions, 1), running = 0"
        self._db.execute(f"{statement} WHERE path = ?", [os.fsencode(path)])

    def time_out(self, path: str) -> None:
        """Count one more interruption for a read that hung."""
        statement = "UPDATE attempts SET interruptions = interruptions + 1, running = 0"
        self._db.execute(f"{statement} WHERE path = ?", [os.fsencode(path)])

    def cancel_all(self) -> None:
        """Clear the reads that the daemon itself stopped, without counting an interruption."""
        self._db.execute("DELETE FROM attempts WHERE interruptions = 0")
        self._db.execute("UPDATE attempts SET running = 0 WHERE running")

    def recover(self) -> dict[str, int]:
        """At start-up, count each read left running as interrupted, and return `suspects()`."""
        self._db.execute(
            "UPDATE attempts SET interruptions = interruptions + 1, running = 0 WHERE running"
        )
        return self.suspects()

    def suspects(self, daemon_is_running: bool = True) -> dict[str, int]:
        """Return how many times in a row each path's read was interrupted, the highest first."""
        rows = self._db.execute(
            """SELECT path, interruptions + (running AND NOT ?) AS total FROM attempts
               WHERE total > 0 ORDER BY total DESC, path""",
            [daemon_is_running],
        )
        return {os.fsdecode(path): total for path, total in rows}
