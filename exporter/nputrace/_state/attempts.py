"""The reads that have begun and not ended. What a start finds here was interrupted by a kill."""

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
        """A read that stores something each time will finish, however often it is interrupted."""
        statement = "UPDATE attempts SET interruptions = 0 WHERE path = ?"
        self._db.execute(statement, [os.fsencode(path)])

    def end(self, path: str) -> None:
        self._db.execute("DELETE FROM attempts WHERE path = ?", [os.fsencode(path)])

    def interrupt(self, path: str) -> None:
        statement = "UPDATE attempts SET interruptions = max(interruptions, 1), running = 0"
        self._db.execute(f"{statement} WHERE path = ?", [os.fsencode(path)])

    def time_out(self, path: str) -> None:
        statement = "UPDATE attempts SET interruptions = interruptions + 1, running = 0"
        self._db.execute(f"{statement} WHERE path = ?", [os.fsencode(path)])

    def cancel_all(self) -> None:
        """The daemon itself stops the running reads, so they do not count as interrupted."""
        self._db.execute("DELETE FROM attempts WHERE interruptions = 0")
        self._db.execute("UPDATE attempts SET running = 0 WHERE running")

    def recover(self) -> dict[str, int]:
        """Count the reads that the last process left running, and return all suspects."""
        self._db.execute(
            "UPDATE attempts SET interruptions = interruptions + 1, running = 0 WHERE running"
        )
        return self.suspects()

    def suspects(self, daemon_is_running: bool = True) -> dict[str, int]:
        """How many times in a row the read of each was interrupted, the highest first."""
        rows = self._db.execute(
            """SELECT path, interruptions + (running AND NOT ?) AS total FROM attempts
               WHERE total > 0 ORDER BY total DESC, path""",
            [daemon_is_running],
        )
        return {os.fsdecode(path): total for path, total in rows}
