"""When each board last gave a capture."""

import sqlite3


class Boards:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def heard_from(self, name: str, now: float) -> None:
        self._db.execute("INSERT OR REPLACE INTO boards VALUES (?, ?)", (name, now))

    def latest(self, limit: int) -> list[tuple[str, float]]:
        statement = "SELECT name, read_at FROM boards ORDER BY read_at DESC LIMIT ?"
        return self._db.execute(statement, [limit]).fetchall()

    def forget(self, before: float) -> None:
        self._db.execute("DELETE FROM boards WHERE read_at < ?", [before])
