"""Supply what a database of version 4 or older lacks, when it is first needed."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress

from nputrace._analysis.history.series import Identity, SeriesKey, model_in_title
from nputrace._analysis.runs.stats import RunStats
from nputrace._config.roots import RootPatterns, is_watched
from nputrace._model.compression import is_readable, plain
from nputrace._model.serialization import dumps


def identify_old_series(
    db: sqlite3.Connection, key: SeriesKey, latest_run: Callable[[int], tuple[str, RunStats] | None]
) -> None:
    """Store the ops that identify each series of an unnamed model, from its latest capture."""
    statement = "SELECT number FROM series WHERE stem = ? AND format = ? AND ops IS NULL"
    for (series,) in db.execute(statement, key[1:]).fetchall():
        if latest := latest_run(series):
            values = model_in_title(latest[0])[1], dumps(Identity.of(latest[1])), series
            db.execute("UPDATE series SET file = ?, ops = ? WHERE number = ?", values)
        else:  # its only capture is being replaced
            has_samples = "EXISTS (SELECT 1 FROM samples WHERE series = number)"
            db.execute(f"DELETE FROM series WHERE number = ? AND NOT {has_samples}", [series])


def inferred_roots(
    db: sqlite3.Connection, name: str, has_queue: bool, watched: RootPatterns
) -> RootPatterns:
    """Infer which directories a destination was given, from the files that were read for it."""
    statement = "SELECT path FROM files WHERE destination = ?1"
    if has_queue:
        statement = """SELECT coalesce(path, origin) FROM streams LEFT JOIN files
            ON stream = name AND files.destination = ?1 WHERE streams.destination = ?1
            AND capture_id IN (SELECT capture_id FROM queue WHERE destination = ?1)"""
    paths = [os.fsdecode(path) for (path,) in db.execute(statement, [name])]
    outside = {(path.rpartition("/")[0], "") for path in paths if not is_watched(path, watched)}
    return outside or watched


def is_whole_without_checksum(destination: str, body: bytes) -> bool:
    """Check a batch that was queued without a checksum, as far as its encoding allows."""
    if not is_readable(body):
        return False
    if not destination.startswith("otlp"):
        return True
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    with suppress(DecodeError):
        return bool(ExportTraceServiceRequest.FromString(plain(body)).resource_spans)
    return False


def enable_shrinking(db: sqlite3.Connection) -> None:
    """Rebuild the database, so that from now on it can return free pages to the disk in steps."""
    with suppress(sqlite3.OperationalError):
        db.executescript("PRAGMA temp_store = FILE; PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
    db.executescript("PRAGMA temp_store = MEMORY; PRAGMA wal_checkpoint(TRUNCATE)")
