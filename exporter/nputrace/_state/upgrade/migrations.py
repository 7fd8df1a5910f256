"""Bring a state database of any earlier version to the current schema.

The tables, columns and indexes that it lacks are taken from `SCHEMA`. So only the conversions of
its rows are written here, and they write to the current tables.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from nputrace._config import ConfigError
from nputrace._state.schema import SCHEMA, VERSION


def version_of(db: sqlite3.Connection, path: Path) -> int:
    """Return the database's version, or 0 if it is empty. Refuse one that is too new."""
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise ConfigError(f"{path} was written by a newer nputrace; upgrade, or use --state")
    return version


def migrate(db: sqlite3.Connection, version: int) -> None:
    """Upgrade a database of this version in one transaction, or set up an empty one."""
    if version < VERSION:
        script = ";\n".join(_upgrade(db, version)) if version else SCHEMA
        db.executescript(f"BEGIN; {script}; PRAGMA user_version = {VERSION}; COMMIT;")


def _upgrade(db: sqlite3.Connection, version: int) -> Iterator[str]:
    """Yield the SQL that completes the tables, converts the rows, and then adds the indexes."""
    query = "SELECT name, sql FROM sqlite_master WHERE type = ? AND name NOT GLOB 'sqlite_*'"
    with closing(sqlite3.connect(":memory:")) as current:
        current.executescript(SCHEMA)
        for table, create in current.execute(query, ["table"]):
            yield from _complete(table, create, _columns(db, table), _columns(current, table))
        yield from (script for versions, script in _CONVERSIONS if version in versions)
        for _, create in current.execute(query, ["index"]):
            yield create.replace("INDEX", "INDEX IF NOT EXISTS", 1)


def _columns(db: sqlite3.Connection, table: str) -> dict[str, str]:
    """Return the definition of each of a table's columns, by name and in their order."""
    columns = {}
    for _, name, kind, not_null, default, _ in db.execute(f"PRAGMA table_info({table})"):
        columns[name] = f"{name} {kind} NOT NULL" if not_null else f"{name} {kind}"
        if default is not None:
            columns[name] += f" DEFAULT {default}"
    return columns


def _complete(table: str, create: str, old: dict[str, str], new: dict[str, str]) -> list[str]:
    """Return the SQL that gives a table its new columns.

    A table whose old columns do not come first is made anew. Its rows wait in `old_TABLE`, for a
    conversion to move them.
    """
    if not old:
        return [create]
    if list(old) != list(new)[: len(old)]:
        return [f"ALTER TABLE {table} RENAME TO old_{table}", create]
    return [f"ALTER TABLE {table} ADD COLUMN {new[name]}" for name in new if name not in old]


_SPLIT_PROGRESS = """
    INSERT INTO files (path, destination, version, finished, stream, fingerprint, problem)
        SELECT path, destination, version, finished,
               CASE WHEN capture_id IS NOT NULL THEN hex(path) END, fingerprint, problem
        FROM progress;
    INSERT INTO streams
        (name, destination, origin, family, capture_id, fingerprint, end_unix_ns, memo)
        SELECT hex(path), destination, path, path, capture_id, fingerprint, end_unix_ns, memo
        FROM progress WHERE capture_id IS NOT NULL;
    DROP TABLE progress;
    INSERT INTO records (stream, destination, key, digest, revision, trace_id, span_id)
        SELECT hex(path), destination, key, digest, revision, trace_id, span_id FROM exported;
    DROP TABLE exported;
    INSERT INTO destinations (name, read, rejected)
        SELECT destination, sum(spans), sum(spans * (refusal IS NOT NULL))
        FROM queue GROUP BY destination;
"""
_SPLIT_PROBLEMS = """
    -- A problem was one line, `file: error: cause; remedy [code]`.
    UPDATE files SET code = 'internal' WHERE problem NOT NULL;
    UPDATE files SET
        code = rtrim(
            substr(problem, length(rtrim(problem, 'abcdefghijklmnopqrstuvwxyz-]')) + 1), ']'),
        problem = substr(problem, 1, length(rtrim(problem, 'abcdefghijklmnopqrstuvwxyz-]')) - 2)
        WHERE problem GLOB '*: error: * [[]*]';
    UPDATE files SET problem = (
        WITH RECURSIVE name(size) AS (  -- it may itself contain the separator
            SELECT instr(problem, ': error: ') + 8
            UNION SELECT size + instr(substr(problem, size + 1), ': error: ') + 8 FROM name
            WHERE instr(CAST(path AS TEXT), substr(problem, 1, size))
            AND instr(substr(problem, size + 1), ': error: ')
        ) SELECT substr(problem, max(size) + 1) FROM name
    ) WHERE instr(problem, ': error: ');
"""
_FILL_READ_SIZES = """
    -- A read ran to its end if it finished, or left a cursor. CAST takes a text's first number.
    CREATE TEMP TABLE reads AS SELECT stream, destination, finished, fingerprint,
        substr(version, instr(version, ' ') + 1) AS size_and_times
        FROM files WHERE finished OR instr(CAST(cursor AS TEXT), fingerprint);
    CREATE INDEX temp.reads_by_stream ON reads (stream, destination);
    UPDATE streams SET (read_size, holding, modified_ns) = (
        SELECT max(CAST(coalesce(reads.fingerprint, size_and_times) AS INTEGER)), NOT finished,
               CAST(substr(size_and_times, instr(size_and_times, ' ')) AS INTEGER)
        FROM reads WHERE stream = name AND reads.destination = streams.destination
    ) WHERE (name, destination) IN (SELECT stream, destination FROM reads);
    DROP TABLE reads;
    UPDATE streams SET fingerprint = read_size || ' in members' WHERE fingerprint IS NULL;
    UPDATE files SET finished = 0 WHERE stream NOT NULL;  -- so that each gets its sketch
"""
_MOVE_RECENT_CAPTURES = """
    INSERT OR IGNORE INTO captures
        (stream, capture_id, title, board, at_ns, read_at, inferences, about)
        SELECT (SELECT name FROM streams WHERE capture_id = old.capture_id ORDER BY rowid DESC),
               capture_id, json_extract(text, '$.title'), json_extract(text, '$.board'),
               CAST(json_extract(text, '$.read_at') * 1e9 AS INTEGER),
               json_extract(text, '$.read_at'), json_extract(text, '$.inferences'),
               json_remove(text, '$.warnings')
        FROM (SELECT capture_id, CAST(summary AS TEXT) AS text FROM recent ORDER BY id) AS old
        WHERE json_valid(text);
    DROP TABLE recent;
"""
_REOPEN_LONG_FILES = """
    -- Version 4 knows a file by its first and last 64 KiB. Each that is longer gets a checksum, and
    -- each archive or directory, whose size is not there to compare, is looked at too.
    UPDATE files SET finished = 0 WHERE stream NOT NULL
        AND (fingerprint IS NULL OR CAST(fingerprint AS INTEGER) > 131072);
"""
_CONVERT_HISTORY = """
    UPDATE series SET stem = model;
    -- Up to version 4, the latency in these formats is the sum of the layers, if it has any.
    INSERT INTO samples (series, capture, part, at_ns, typical_ns, name, inferences, low_ns,
                         high_ns, fallback_ops, basis, timing)
        SELECT series, capture, 0, at_ns, typical_ns, name, inferences, low_ns, high_ns,
               fallback_ops, CASE WHEN format IN ('litert', 'openvino', 'tensorrt')
                                  AND fallback_ops NOT NULL THEN 'ops' END,
               (SELECT kind FROM captures WHERE captures.number = capture)
        FROM old_samples JOIN series ON number = series;
    DROP TABLE old_samples;
    -- These rows stay for the runs whose op detail was thinned out. A run is known by its end.
    INSERT INTO pooled (series, name, at_ns, samples, typical_ns, low_ns, high_ns)
        SELECT series, name, max(at_ns), count(*), old.typical_ns, old.low_ns, old.high_ns
        FROM old_pooled AS old JOIN samples USING (series, name) GROUP BY series, name;
    DROP TABLE old_pooled;
    UPDATE assessment SET outdated = 1, stale = 1 WHERE body NOT NULL;
"""

#: The scripts in the order in which they run, each with the versions that need it.
_CONVERSIONS = (
    ((1,), _SPLIT_PROGRESS),
    ((1, 2, 3), _SPLIT_PROBLEMS),
    ((1, 2, 3), _FILL_READ_SIZES),
    ((1, 2, 3), "INSERT INTO assessment (stale) VALUES (0)"),
    ((3,), _MOVE_RECENT_CAPTURES),
    ((1, 2, 3, 4), "INSERT INTO readers VALUES (NULL)"),
    ((1, 2, 3, 4), _REOPEN_LONG_FILES),
    ((4, 5), _CONVERT_HISTORY),
)
