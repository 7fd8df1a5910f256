"""Look up what became of a capture's files and spans at each destination, for the daemon's pages.

A capture's ids depend on when and with which settings it was read, so they can differ between
destinations. Only the keys of its records are the same everywhere.
"""

import json
import os
import sqlite3
from collections.abc import Iterable
from typing import Literal, NamedTuple

from nputrace._config import as_text
from nputrace._export.delivery import short_name
from nputrace._model.records import Link
from nputrace._state.checkpoints import LOST, REPLACED


class Copy(NamedTuple):
    """The stream, the title and the capture id under which one destination got a capture."""

    destination: str
    stream: str
    title: str
    capture_id: str
    #: Why the destination rejected a part of a request that had spans of it.
    rejection: str | None


def copy_at(db: sqlite3.Connection, destination: str, stream: str | None) -> Copy | None:
    """Return the title and capture id under which a destination got a stream, if it did.

    A destination that was added later has its own stream for the same file, which is found by the
    path. Within an archive, the title tells the captures apart.
    """
    values = {"destination": destination, "stream": stream, "outer": (stream or "").split("/")[0]}
    columns = "SELECT streams.destination, name, title, capture_id, rejection"
    by_name = f"{columns} FROM streams WHERE destination = :destination AND name = :stream"
    by_path = f"""{columns} FROM files AS ours CROSS JOIN files AS theirs USING (path)
        CROSS JOIN streams ON name BETWEEN theirs.stream AND theirs.stream || '0'
        WHERE ours.stream = :outer AND theirs.destination = :destination
        AND streams.destination = :destination
        AND (:stream = :outer OR title IN (SELECT title FROM streams WHERE name = :stream))"""
    for statement in (by_name, by_path):
        found = db.execute(f"{statement} AND capture_id NOT NULL LIMIT 1", values).fetchone()
        if found:
            return Copy._make(found)
    return None


def typical_record(
    db: sqlite3.Connection, stream: str | None, typical_ns: float | None, steady_ns: Iterable[int]
) -> tuple[str | None, int | None]:
    """Choose the trace that a link to a capture opens. Return its key and its duration.

    The best is a successful inference that kept all its spans, came after the warm-up (its duration
    is in `steady_ns`), and is nearest to `typical_ns`. The conditions matter in that order. Of
    equal ones the latest is taken, since the earliest may be a warm-up.
    """
    row = db.execute(
        """SELECT key, duration_ns FROM records
           WHERE stream = ?1 AND digest != ?2 AND length(trace_id)
           ORDER BY kind LIKE '%failed%', kind NOT LIKE 'inference%', duration_ns IS NULL,
                    duration_ns NOT IN (SELECT value FROM json_each(?4)),
                    abs(duration_ns - ?3), length(key) DESC, key DESC LIMIT 1""",
        (stream, REPLACED, typical_ns, json.dumps(list(set(steady_ns)))),
    ).fetchone()
    return row or (None, None)


def delivered_root(db: sqlite3.Connection, copy: Copy, key: str | None) -> Link | None:
    """Return the root of a record's trace, unless it is still queued, or was refused or lost."""
    row = db.execute(
        """SELECT trace_id, span_id FROM records
           WHERE stream = ? AND destination = ? AND key = ? AND digest NOT IN (?, ?)
           AND length(trace_id) AND NOT EXISTS (
             SELECT 1 FROM queue WHERE queue.destination = records.destination
             AND queue.capture_id = ? AND queue.chunk IS records.chunk)""",
        (copy.stream, copy.destination, key, REPLACED, LOST, copy.capture_id),
    ).fetchone()
    return Link(*row) if row and not copy.rejection else None


def refused_captures(db: sqlite3.Connection) -> set[tuple[str, str]]:
    """Return the destination and the capture id of each batch that was refused and set aside."""
    return set(db.execute("SELECT destination, capture_id FROM queue WHERE refusal NOT NULL"))


def is_waiting_for_more(db: sqlite3.Connection, stream: str | None) -> bool:
    """Return whether one of the stream's files ends in the middle of an inference."""
    statement = "SELECT 1 FROM unfinished JOIN files USING (path) WHERE stream = ?"
    return bool(db.execute(statement, [stream]).fetchone())


class DeliveryStatus(NamedTuple):
    destination: str
    state: Literal["delivered", "queued", "refused", "partial", "unknown"]
    #: How many spans are queued or were refused.
    spans: int = 0
    cause: str | None = None


def files_of(db: sqlite3.Connection, stream: str | None) -> list[tuple[str, bool]]:
    """Return the path of each file that has this stream, and whether that file is gone."""
    statement = "SELECT path, min(missing_since NOT NULL) FROM files WHERE stream = ? GROUP BY path"
    rows = db.execute(statement, [stream])
    return [(as_text(os.fsdecode(path)), bool(gone)) for path, gone in rows]


def deliveries(db: sqlite3.Connection, stream: str | None, capture_id: str) -> list[DeliveryStatus]:
    """Return how far a capture's spans have got at each configured destination."""
    names = db.execute("SELECT name FROM destinations WHERE configured ORDER BY name").fetchall()
    return [_delivery(db, name, stream, capture_id) for (name,) in names]


def _delivery(
    db: sqlite3.Connection, name: str, stream: str | None, capture_id: str
) -> DeliveryStatus:
    known = copy_at(db, name, stream)
    queued, refused, cause = db.execute(
        """SELECT total(spans * (refusal IS NULL)), total(spans * (refusal NOT NULL)), max(refusal)
           FROM queue WHERE destination = ? AND capture_id = ?""",
        (name, known.capture_id if known else capture_id),
    ).fetchone()
    if refused:
        return DeliveryStatus(short_name(name), "refused", int(refused), cause)
    if queued:
        return DeliveryStatus(short_name(name), "queued", int(queued))
    if known and known.rejection:
        return DeliveryStatus(short_name(name), "partial", cause=known.rejection)
    return DeliveryStatus(short_name(name), "delivered" if known else "unknown")
