"""When each board was last heard from, and what became of a capture's files and spans."""

import os
import sqlite3
from typing import Literal, NamedTuple

from nputrace._config import as_text
from nputrace._export.delivery import short_name
from nputrace._state.exports import copy_at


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


class Delivery(NamedTuple):
    destination: str
    state: Literal["delivered", "queued", "refused", "partial", "unknown"]
    #: How many are queued or were refused.
    spans: int = 0
    cause: str | None = None


def files_of(db: sqlite3.Connection, stream: str | None) -> list[tuple[str, bool]]:
    """Each path that has this content, and whether the file is gone."""
    statement = "SELECT path, min(missing_since NOT NULL) FROM files WHERE stream = ? GROUP BY path"
    rows = db.execute(statement, [stream])
    return [(as_text(os.fsdecode(path)), bool(gone)) for path, gone in rows]


def deliveries(db: sqlite3.Connection, stream: str | None, capture_id: str) -> list[Delivery]:
    names = db.execute("SELECT name FROM destinations WHERE configured ORDER BY name").fetchall()
    return [_delivery(db, name, stream, capture_id) for (name,) in names]


def _delivery(db: sqlite3.Connection, name: str, stream: str | None, capture_id: str) -> Delivery:
    known = copy_at(db, name, stream)
    queued, refused, cause = db.execute(
        """SELECT total(spans * (refusal IS NULL)), total(spans * (refusal NOT NULL)), max(refusal)
           FROM queue WHERE destination = ? AND capture_id = ?""",
        (name, known.capture_id if known else capture_id),
    ).fetchone()
    if refused:
        return Delivery(short_name(name), "refused", int(refused), cause)
    if queued:
        return Delivery(short_name(name), "queued", int(queued))
    if known and known.rejection:
        return Delivery(short_name(name), "partial", cause=known.rejection)
    return Delivery(short_name(name), "delivered" if known else "unknown")
