"""Each destination's persistent queue, and its span counters.

Every method keeps this true: spans read = accepted + rejected + queued + left out. A batch that was
set aside counts as rejected.
"""

import sqlite3
from collections.abc import Container, Iterable
from contextlib import closing
from typing import NamedTuple

from nputrace._export.delivery import Batch
from nputrace._model.compression import checksum
from nputrace._state.upgrade.version_4 import is_whole_without_checksum

_MAX_JOINED = 500
#: Stored as the refusal of a batch that no longer matches its checksum.
DAMAGED = "it was damaged on the state's disk"
_WAITING = "SELECT id, capture_id FROM queue WHERE destination = ? AND refusal IS NULL ORDER BY id"


class Queued(NamedTuple):
    id: int
    title: str
    capture_id: str
    batch: Batch
    #: A number that the batch shares with the records that it holds, if that is known.
    chunk: int | None
    is_damaged: bool


class Queue:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(
        self, destination: str, title: str, capture_id: str, batches: list[Batch], chunk: int | None
    ) -> None:
        self._insert(destination, title, capture_id, batches, chunk)
        self._count(destination, read=sum(batch.spans for batch in batches))

    def leave_out(self, destination: str, spans: int) -> None:
        self._count(destination, read=spans, left_out=spans)

    def oldest(
        self,
        destination: str,
        taken: Container[int],
        alone: Container[int],
        max_bytes: int,
        skipped_captures: Container[str],
    ) -> list[Queued]:
        """Return the batches for the next request: the oldest that fit in `max_bytes` uncompressed.

        Those that are `taken` are in flight already. A batch is returned by itself if it is
        damaged, is listed in `alone`, or is large: joining that would compress it again.
        """
        found: list[Queued] = []
        room = max_bytes
        with closing(self._db.execute(_WAITING, [destination])) as rows:
            for batch_id, capture_id in rows:
                if batch_id in taken or capture_id in skipped_captures:
                    continue
                queued = self._load(destination, batch_id, capture_id)
                size = queued.batch.plain_bytes
                if size > max_bytes // 3 or batch_id in alone or queued.is_damaged:
                    found = found or [queued]
                    break
                if size > room or len(found) == _MAX_JOINED:
                    break
                found.append(queued)
                room -= size
        return found

    def _load(self, destination: str, batch_id: int, capture_id: str) -> Queued:
        query = "SELECT title, CAST(body AS BLOB), spans, chunk, checksum FROM queue WHERE id = ?"
        title, body, spans, chunk, stored = self._db.execute(query, [batch_id]).fetchone()
        is_whole = checksum(body) == stored
        if stored is None:
            is_whole = is_whole_without_checksum(destination, body)
        return Queued(batch_id, title, capture_id, Batch(body, spans), chunk, not is_whole)

    def waiting(self, destination: str) -> list[tuple[str, str, int, int]]:
        """Return the title, id, spans and bytes of each capture in a destination's queue."""
        return self._db.execute(
            """SELECT title, capture_id, sum(spans), sum(bytes) FROM queue
               WHERE destination = ? AND refusal IS NULL GROUP BY title, capture_id""",
            (destination,),
        ).fetchall()

    def delivered(self, destination: str, rows: list[Queued], rejected: int, now: float) -> None:
        self._remove(rows)
        spans = sum(row.batch.spans for row in rows)
        self._count(destination, accepted=spans - rejected, rejected=rejected)
        statement = "UPDATE destinations SET last_accepted_at = ? WHERE name = ?"
        self._db.execute(statement, (now, destination))

    def replace(self, destination: str, row: Queued, batches: list[Batch]) -> list[int]:
        """Remove a batch, and put these at the back of the queue. Return their ids."""
        self._remove([row])
        return self._insert(destination, row.title, row.capture_id, batches, row.chunk)

    def set_aside(self, destination: str, row: Queued, refusal: str, max_bytes: int) -> None:
        """Take a refused batch out of the queue, and keep it for `nputrace retry`.

        Once more than `max_bytes` are set aside, the oldest are deleted. Their spans stay rejected.
        """
        self._db.execute("UPDATE queue SET refusal = ? WHERE id = ?", (refusal, row.id))
        self._count(destination, rejected=row.batch.spans)
        self._db.execute(
            """DELETE FROM queue WHERE id IN (
                 SELECT id FROM (SELECT id, sum(bytes) OVER (ORDER BY id DESC) AS total FROM queue
                                 WHERE destination = ? AND refusal IS NOT NULL)
                 WHERE total > ? AND id != ?)""",
            (destination, max_bytes, row.id),
        )

    def set_aside_bytes(self, destination: str) -> int:
        statement = "SELECT total(bytes) FROM queue WHERE destination = ? AND refusal IS NOT NULL"
        return int(self._db.execute(statement, [destination]).fetchone()[0])

    def requeue_set_aside(self, destination: str) -> int:
        """Queue the batches that were set aside again, except damaged ones. Return their spans."""
        statement = "DELETE FROM queue WHERE destination = ? AND refusal = ?"
        self._db.execute(statement, (destination, DAMAGED))
        aside = "WHERE destination = ? AND refusal IS NOT NULL"
        (spans,) = self._db.execute(
            f"SELECT total(spans) FROM queue {aside}", [destination]
        ).fetchone()
        self._db.execute(f"UPDATE queue SET refusal = NULL {aside}", [destination])
        self._count(destination, rejected=-int(spans))
        return int(spans)

    def note_rejection(self, destination: str, rows: list[Queued], message: str) -> None:
        """Note on each capture in a request that the receiver rejected some of the request's spans.

        The receiver does not say which spans, so all those captures get the note.
        """
        self._db.executemany(
            "UPDATE streams SET rejection = ? WHERE capture_id = ? AND destination = ?",
            {(message, row.capture_id, destination) for row in rows},
        )

    def note_error(self, destination: str, message: str, now: float) -> None:
        statement = "UPDATE destinations SET last_error = ?, last_error_at = ? WHERE name = ?"
        self._db.execute(statement, (message, now, destination))

    def _insert(
        self, destination: str, title: str, capture_id: str, batches: list[Batch], chunk: int | None
    ) -> list[int]:
        statement = "INSERT INTO queue VALUES (NULL, ?, ?, ?, ?, ?, NULL, ?, ?, ?)"
        rows = (
            (destination, title, capture_id, spans, len(body), body, checksum(body), chunk)
            for body, spans in batches
        )
        return [self._db.execute(statement, row).lastrowid or 0 for row in rows]

    def _remove(self, rows: Iterable[Queued]) -> None:
        self._db.executemany("DELETE FROM queue WHERE id = ?", ([row.id] for row in rows))

    def _count(self, destination: str, **spans: int) -> None:
        sums = ", ".join(f"{column} = {column} + ?" for column in spans)
        statement = f"UPDATE destinations SET {sums} WHERE name = ?"
        self._db.execute(statement, (*spans.values(), destination))
