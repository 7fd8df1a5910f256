"""Store how far each file has been read, and what has been exported to each destination.

A *stream* is one capture's content, from when it is first read until other content replaces it.
Files point to streams, so that a stream survives renames, and its rotated copies share it.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nputrace._formats.discovery import Version
from nputrace._model.diagnostics import NOT_A_CAPTURE, Code, Diagnostic, printable
from nputrace._model.records import Link
from nputrace._state.history_updates import Coverage

#: A stream that no file points to is kept this long, so that a rotated copy can still find it.
_KEEP_UNUSED_STREAMS_S = 86_400
_KEEP_CLAIMS_S = 7 * 86_400
#: A file with one of these codes is not read again until it changes, or the readers do.
UNRECOGNISED = NOT_A_CAPTURE - {Code.COMPANION}
_TABLES_BY_PATH = ("files", "unfinished", "failed_members")
#: Stored in place of a record's digest when a revision under another key has replaced it.
REPLACED = "replaced"
#: Stored in place of a record's digest when its file was removed. Its trace still stands.
RETIRED = "retired"
#: Stored in place of a record's digest when a batch with its spans was damaged in the queue.
LOST = "lost"
#: SQL for the name by which files point to a stream: `ARCHIVE` for a member's `ARCHIVE/OWN`.
_OUTER = "substr(name, 1, instr(name || '/', '/') - 1)"


class Problem(NamedTuple):
    """Why a file could not be read, and what the user can do about it."""

    code: str
    cause: str
    remedy: str | None

    @classmethod
    def of(cls, error: Diagnostic) -> "Problem":
        return cls(error.code, printable(error.counted_cause), printable(error.remedy))


class Progress(NamedTuple):
    """What the last read of one file did, for one destination."""

    version: Version
    finished: bool = False
    stream: str | None = None
    fingerprint: str | None = None
    cursor: bytes | None = None
    problem: Problem | None = None


class Stream(NamedTuple):
    """One capture's content as a destination knows it, whichever files hold that content now."""

    name: str
    origin: bytes
    family: bytes
    previous: str | None
    title: str | None
    capture_id: str | None = None
    #: The fingerprint and the sketch are those of the longest file that has held this content.
    fingerprint: str | None = None
    end_unix_ns: int = 0
    sketch: bytes | None = None
    #: The file's modification time at the last read.
    modified_ns: int = 0
    #: How many bytes were read to the end. The records in them are not exported again.
    read_size: int = 0
    #: Whether that read held back a record that was unfinished.
    holding: bool = False
    #: Whether it gave a record that more input, such as a companion, could change.
    open_ended: bool = False


_STREAM = ", ".join(Stream._fields)
_STREAM_UPDATES = ", ".join(f"{name} = excluded.{name}" for name in (*Stream._fields[5:], "memo"))


class Exported(NamedTuple):
    """What is remembered of a record once its trace has been queued."""

    digest: str
    revision: int
    root: Link
    #: What the metrics counted it as, such as `inference` or `inference failed`.
    kind: str | None = None
    #: The root span's duration. It is None if it is unknown, or the detail budget left spans out.
    duration_ns: int | None = None


class Claim(NamedTuple):
    """A request to add `size` bytes of spans to an application's trace, whose limit is `room`."""

    trace_id: bytes
    size: int
    room: int


class UnfinishedRecord(NamedTuple):
    """A record that is held back, because more input could change it.

    `reason` says what is missing. It is None where the format has no end marker, and the record
    only waits for its file to stop changing.
    """

    line: int | None
    reason: str | None
    since: float = 0.0


class Checkpoints:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def _paths(self, query: str, *values: object) -> list[str]:
        return [os.fsdecode(path) for (path,) in self._db.execute(query, values)]

    def _streams(self, condition: str, *values: object) -> list[Stream]:
        """Return the streams that meet an SQL condition, the newest first."""
        query = f"SELECT {_STREAM} FROM streams WHERE {condition} ORDER BY rowid DESC"
        return [Stream(*row) for row in self._db.execute(query, values)]

    # Files

    def versions(
        self, destinations: list[str], path: str | None = None
    ) -> Iterator[tuple[str, tuple[Version, bool]]]:
        """Yield each file's last read version, and whether all these destinations finished it.

        Files that have gone missing are left out. With `path`, only that file is given, missing or
        not.
        """
        marks = ",".join("?" * len(destinations))
        chosen, values = (
            ("path = ?", [os.fsencode(path)]) if path else ("missing_since IS NULL", [])
        )
        rows = self._db.execute(
            f"""SELECT path, max(version), sum(finished) = ? AND min(version) = max(version)
                FROM files WHERE destination IN ({marks}) AND {chosen} GROUP BY path""",
            (len(destinations), *destinations, *values),
        )
        return ((os.fsdecode(p), (Version.parse(v), bool(done))) for p, v, done in rows)

    def progress(self, path: str, destination: str) -> Progress | None:
        row = self._db.execute(
            """SELECT version, finished, stream, fingerprint, cursor, code, problem, remedy
               FROM files WHERE path = ? AND destination = ?""",
            (os.fsencode(path), destination),
        ).fetchone()
        if not row:
            return None
        problem = Problem(*row[5:]) if row[5] else None
        return Progress(Version.parse(row[0]), bool(row[1]), row[2], row[3], row[4], problem)

    def save(self, path: str, destination: str, progress: Progress) -> None:
        problem = progress.problem or (None, None, None)
        self._db.execute(
            """INSERT OR REPLACE INTO files (path, destination, version, finished, stream,
               fingerprint, cursor, code, problem, remedy) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
            (os.fsencode(path), destination, str(progress.version), *progress[1:-1], *problem),
        )

    def reopen(self, path: str) -> None:
        """Have a file read again from its start, because one of its companions has changed."""
        for statement in (
            "UPDATE files SET finished = 0, cursor = NULL WHERE path = ?",
            """UPDATE streams SET read_size = 0
               WHERE name IN (SELECT stream FROM files WHERE path = ?)""",
        ):
            self._db.execute(statement, (os.fsencode(path),))

    def note_readers(self, digest: str) -> None:
        """Have unrecognised files read again if the release, plug-ins or settings have changed.

        Archives are read again too, since nothing records their unrecognised members.
        """
        statement = "UPDATE readers SET digest = ?1 WHERE digest IS NOT ?1"
        if self._db.execute(statement, [digest]).rowcount:
            self.reopen_unrecognised()
            self._db.execute(
                f"""UPDATE files SET finished = 0
                    WHERE stream IN (SELECT {_OUTER} FROM streams WHERE instr(name, '/'))"""
            )

    def reopen_unrecognised(self) -> None:
        self._db.execute(
            f"""UPDATE files SET finished = 0, cursor = NULL
                WHERE problem NOT NULL AND code IN ({",".join("?" * len(UNRECOGNISED))})""",
            list(UNRECOGNISED),
        )

    def save_failed_members(self, path: str, problems: dict[str, Problem]) -> None:
        self._db.execute("DELETE FROM failed_members WHERE path = ?", [os.fsencode(path)])
        rows = ((os.fsencode(path), name, *problem) for name, problem in problems.items())
        self._db.executemany("INSERT INTO failed_members VALUES (?, ?, ?, ?, ?)", rows)

    def open_ended_beside(self, path: str) -> list[str]:
        """Return the files beside this one whose traces a new companion file could change."""
        directory = os.fsencode(path).rpartition(b"/")[0] + b"/"
        query = """SELECT DISTINCT path FROM files JOIN streams USING (destination)
                   WHERE path BETWEEN ? AND ? AND name = stream AND open_ended"""
        below = self._paths(query, directory, directory + b"\xff")
        return [found for found in below if found.count("/") == path.count("/")]

    def move(self, moves: dict[str, str]) -> None:
        """Record that files were renamed, from each key of `moves` to its value.

        All are applied at once, since log rotation moves one file to where another has just been.
        """
        # Rows first get their new path behind a NUL, which no real path has.
        ends = [(os.fsencode(old), b"\0" + os.fsencode(new)) for old, new in moves.items()]
        for table in _TABLES_BY_PATH:
            statement = f"UPDATE {table} SET path = ?2 WHERE path = ?1"
            self._db.executemany(statement, ends)
            self._db.executemany(f"DELETE FROM {table} WHERE path = ?", ([p[1:]] for _, p in ends))
            self._db.executemany(statement, ((parked, parked[1:]) for _, parked in ends))

    def set_family(self, path: str, family: str) -> None:
        """Set the path under which rotated copies of this file will look for its streams."""
        self._db.execute(
            "UPDATE streams SET family = ? WHERE name IN (SELECT stream FROM files WHERE path = ?)",
            (os.fsencode(family), os.fsencode(path)),
        )

    def mark_missing(self, paths: Iterable[str], since: float | None) -> None:
        rows = [(since, os.fsencode(path)) for path in paths]
        self._db.executemany("UPDATE files SET missing_since = ? WHERE path = ?", rows)

    def missing_as(self, version: Version) -> str | None:
        """Return the path of a missing file that had this inode, size and modification time."""
        prefix = str(version).rpartition(" ")[0]
        query = "SELECT path FROM files WHERE missing_since IS NOT NULL AND version BETWEEN ? AND ?"
        return next(iter(self._paths(query, f"{prefix} ", f"{prefix}!")), None)

    def missing_before(self, moment: float) -> list[str]:
        return self._paths("SELECT DISTINCT path FROM files WHERE missing_since < ?", moment)

    def failed(self) -> list[str]:
        return self._paths(
            """SELECT DISTINCT path FROM files WHERE missing_since IS NULL
               AND (problem NOT NULL OR path IN (SELECT path FROM failed_members))"""
        )

    def named(self, name: str) -> list[str]:
        """Return the files at or below a path, or the files of the capture with this id."""
        path = os.fsencode(name).rstrip(b"/")
        query = f"""SELECT DISTINCT path FROM files WHERE path = ? OR path BETWEEN ? AND ?
                    OR stream IN (SELECT {_OUTER} FROM streams WHERE capture_id = ?)"""
        capture_id = name if name.isalnum() else ""
        return self._paths(query, path, path + b"/", path + b"/\xff", capture_id)

    def forget_for(self, path: str, destination: str) -> None:
        """Make the file's next read a new capture, for one destination only."""
        for statement in (
            """UPDATE streams SET family = x''
               WHERE name IN (SELECT stream FROM files WHERE path = ?1)""",
            """UPDATE files SET finished = 0, stream = NULL, fingerprint = NULL, cursor = NULL
               WHERE path = ?1""",
        ):
            self._db.execute(f"{statement} AND destination = ?2", (os.fsencode(path), destination))

    def forget(self, path: str) -> None:
        """Delete what is known of a file, so that its next read is a new capture."""
        self.set_family(path, "")
        for table in _TABLES_BY_PATH:
            self._db.execute(f"DELETE FROM {table} WHERE path = ?", [os.fsencode(path)])

    # Streams

    def stream(self, name: str | None, destination: str) -> Stream | None:
        found = self._streams("name = ? AND destination = ?", name, destination) if name else []
        return found[0] if found else None

    def relatives(self, family: bytes, destination: str) -> list[Stream]:
        """Return the streams of a log and of its rotated copies, the newest first."""
        return self._streams("family = ? AND destination = ?", family, destination)

    def history_coverage(self, stream: str) -> Coverage:
        rows = self._db.execute("SELECT coverage FROM captures WHERE stream = ?", [stream])
        return next((Coverage(coverage) for (coverage,) in rows.fetchall()), Coverage.PARTIAL)

    def memo(self, name: str, destination: str) -> bytes | None:
        """Return what a destination's encoder stored so that it can continue this stream."""
        statement = "SELECT memo FROM streams WHERE name = ? AND destination = ?"
        row = self._db.execute(statement, (name, destination)).fetchone()
        return row[0] if row else None

    def holders(self, name: str, destination: str) -> set[str]:
        """Return the files that point to a stream, including those that have gone missing."""
        query = "SELECT path FROM files WHERE stream = ? AND destination = ?"
        return set(self._paths(query, name, destination))

    def save_stream(self, stream: Stream, destination: str, memo: bytes | None) -> str:
        """Store a stream, and return its title.

        The title gets a number, as in `run.log (2)`, if earlier streams have the same capture id.
        """
        (earlier,) = self._db.execute(
            "SELECT count(*) FROM streams WHERE capture_id = ? AND destination = ? AND name != ?",
            (stream.capture_id, destination, stream.name),
        ).fetchone()
        titled = stream._replace(title=f"{stream.title} ({earlier + 1})") if earlier else stream
        self._db.execute(
            f"""INSERT INTO streams ({_STREAM}, destination, memo)
                VALUES ({"?, " * len(stream)} ?, ?) ON CONFLICT (name, destination) DO UPDATE SET
                title = coalesce(title, excluded.title), {_STREAM_UPDATES}""",
            (*titled, destination, memo),
        )
        return (self.stream(stream.name, destination) or stream).title or ""

    def drop_unused_streams(self, now: float) -> None:
        """Delete the streams, and their records, that no file has pointed to for a day."""
        replaced = "SELECT previous FROM streams WHERE previous NOT NULL"
        used = f"""(EXISTS (SELECT 1 FROM files WHERE stream = {_OUTER})
                    AND NOT (instr(name, '/') AND name IN ({replaced})))"""
        self._db.execute(f"UPDATE streams SET unused_since = NULL WHERE unused_since AND {used}")
        self._db.execute(
            f"UPDATE streams SET unused_since = ? WHERE unused_since IS NULL AND NOT {used}", [now]
        )
        old, limit = "FROM streams WHERE unused_since < ?", [now - _KEEP_UNUSED_STREAMS_S]
        self._db.execute(f"DELETE FROM records WHERE stream IN (SELECT name {old})", limit)
        self._db.execute(f"DELETE {old}", limit)

    # Records

    def exported(self, stream: str | None, destination: str, key: str) -> Exported | None:
        row = self._db.execute(
            """SELECT digest, revision, trace_id, span_id, kind, duration_ns
               FROM records WHERE stream = ? AND destination = ? AND key = ?""",
            (stream, destination, key),
        ).fetchone()
        return Exported(row[0], row[1], Link(row[2], row[3]), *row[4:]) if row else None

    def keys(self, stream: str, destination: str) -> set[str]:
        """Return the keys of a stream's exported records, except those that were replaced."""
        statement = "SELECT key FROM records WHERE stream = ? AND destination = ? AND digest != ?"
        return {key for (key,) in self._db.execute(statement, (stream, destination, REPLACED))}

    def mark_exported(
        self, stream: str, destination: str, entries: dict[str, Exported], chunk: int
    ) -> None:
        self._db.executemany(
            "INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (stream, destination, key, digest, revision, *root, kind, chunk, duration_ns)
                for key, (digest, revision, root, kind, duration_ns) in entries.items()
            ),
        )

    def mark_lost(self, destination: str, capture_id: str, chunk: int | None) -> list[str]:
        """Mark the records of a batch that was damaged in the queue, to be exported again.

        Return the files that must be read again for that.
        """
        streams = "FROM streams WHERE capture_id = :capture_id AND destination = :destination"
        files = f"stream IN (SELECT {_OUTER} {streams})"
        values = {"destination": destination, "capture_id": capture_id, "chunk": chunk}
        for statement in (
            f"""UPDATE records SET digest = '{LOST}' WHERE stream IN (SELECT name {streams})
                AND chunk IS :chunk AND digest NOT IN ('{REPLACED}', '{RETIRED}')""",
            "UPDATE streams SET read_size = 0 WHERE capture_id = :capture_id",
            f"UPDATE files SET finished = 0, cursor = NULL WHERE {files}",
        ):
            self._db.execute(f"{statement} AND destination = :destination", values)
        query = f"SELECT DISTINCT path FROM files WHERE {files} AND missing_since IS NULL"
        return [os.fsdecode(path) for (path,) in self._db.execute(query, values)]

    def mark_all_replaced(self, stream: str, destination: str) -> None:
        """Record that a trace of another capture has replaced all the traces of this stream.

        If its file is later read by itself again, it is exported anew.
        """
        values = {"stream": stream, "destination": destination, "replaced": REPLACED}
        for statement in (
            "UPDATE records SET digest = :replaced WHERE stream = :stream",
            "UPDATE streams SET memo = NULL, read_size = 0 WHERE name = :stream",
            "UPDATE files SET cursor = NULL WHERE stream = :stream",
        ):
            self._db.execute(f"{statement} AND destination = :destination", values)

    # Room in applications' traces

    def used_in(self, trace_id: bytes) -> int:
        query = "SELECT total(bytes) FROM callers WHERE trace_id = ?"
        return int(self._db.execute(query, [trace_id]).fetchone()[0])

    def grant(self, claims: list[Claim], now: float) -> bool:
        """Add the claimed bytes to the applications' traces if all fit. Return whether they did."""
        used = {claim: self.used_in(claim.trace_id) + claim.size for claim in claims}
        if any(size > claim.room for claim, size in used.items()):
            return False
        rows = ((claim.trace_id, size, now) for claim, size in used.items())
        self._db.executemany("INSERT OR REPLACE INTO callers VALUES (?, ?, ?)", rows)
        return True

    def drop_old_claims(self, now: float) -> None:
        self._db.execute("DELETE FROM callers WHERE used_at < ?", [now - _KEEP_CLAIMS_S])

    # Records that are held back

    def holds(self, path: str) -> dict[str, UnfinishedRecord]:
        statement = "SELECT token, line, reason, since FROM unfinished WHERE path = ?"
        return {
            row[0]: UnfinishedRecord(*row[1:])
            for row in self._db.execute(statement, [os.fsencode(path)])
        }

    def save_holds(self, path: str, holds: dict[str, UnfinishedRecord]) -> None:
        self._db.execute("DELETE FROM unfinished WHERE path = ?", (os.fsencode(path),))
        rows = ((os.fsencode(path), token, *hold) for token, hold in holds.items() if hold.reason)
        self._db.executemany("INSERT INTO unfinished VALUES (?, ?, ?, ?, ?)", rows)
