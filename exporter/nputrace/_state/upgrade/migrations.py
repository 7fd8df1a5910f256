"""Bring a state database of any earlier version to the current schema."""

import sqlite3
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
    """Run the migrations after `version`, each in a transaction, or set up an empty database."""
    scripts = MIGRATIONS if version else {VERSION: SCHEMA}
    for target, script in scripts.items():
        if target > version:
            db.executescript(f"BEGIN; {script}; PRAGMA user_version = {target}; COMMIT;")


#: For each version, the script that leads to it from the one before. A released one never changes.
MIGRATIONS = {
    2: """
    CREATE TABLE files (
        path BLOB NOT NULL,
        destination TEXT NOT NULL,
        version TEXT NOT NULL,  -- when it was last read
        finished INTEGER NOT NULL,  -- whether that version needs no further reading
        stream TEXT,
        fingerprint TEXT,  -- when it last gave a record
        cursor BLOB,  -- where reading can go on, if it has only grown since
        problem TEXT,
        missing_since REAL,
        PRIMARY KEY (path, destination)
    ) WITHOUT ROWID;
    CREATE INDEX files_by_stream ON files (stream, destination);
    CREATE INDEX missing_files ON files (version) WHERE missing_since IS NOT NULL;
    INSERT INTO files
        SELECT path, destination, version, finished,
               CASE WHEN capture_id IS NOT NULL THEN hex(path) END, fingerprint, NULL, problem, NULL
        FROM progress;

    CREATE TABLE streams (
        name TEXT NOT NULL,
        destination TEXT NOT NULL,
        origin BLOB NOT NULL,  -- the path at which it was first read
        family BLOB NOT NULL,  -- that path without what rotation adds
        previous TEXT,  -- the stream that it replaced there
        title TEXT,
        capture_id TEXT,
        fingerprint TEXT,  -- of the longest copy
        end_unix_ns INTEGER NOT NULL,  -- of the last trace that was placed by the file's time
        memo BLOB,  -- the encoder's
        unused_since REAL,
        UNIQUE (name, destination)
    );
    CREATE INDEX streams_by_family ON streams (family, destination);
    CREATE INDEX streams_by_capture ON streams (capture_id, destination);
    INSERT INTO streams
        SELECT hex(path), destination, path, path, NULL, NULL, capture_id, fingerprint,
               end_unix_ns, memo, NULL
        FROM progress WHERE capture_id IS NOT NULL;
    DROP TABLE progress;

    CREATE TABLE records (
        stream TEXT NOT NULL,
        destination TEXT NOT NULL,
        key TEXT NOT NULL,
        digest TEXT NOT NULL,
        revision INTEGER NOT NULL,
        trace_id BLOB NOT NULL,
        span_id BLOB NOT NULL,
        PRIMARY KEY (stream, destination, key)
    ) WITHOUT ROWID;
    INSERT INTO records
        SELECT hex(path), destination, key, digest, revision, trace_id, span_id FROM exported;
    DROP TABLE exported;

    CREATE TABLE unfinished (
        path BLOB NOT NULL,
        token TEXT NOT NULL,  -- the reader's, which changes when the record does
        line INTEGER,
        reason TEXT NOT NULL,
        since REAL NOT NULL,
        PRIMARY KEY (path, token)
    ) WITHOUT ROWID;

    CREATE TABLE destinations (
        name TEXT PRIMARY KEY,
        address TEXT NOT NULL DEFAULT '',
        configured INTEGER NOT NULL DEFAULT 0,
        read INTEGER NOT NULL DEFAULT 0,  -- spans, as are the next two
        accepted INTEGER NOT NULL DEFAULT 0,
        rejected INTEGER NOT NULL DEFAULT 0,
        last_accepted_at REAL,
        last_error TEXT,
        last_error_at REAL
    );
    INSERT INTO destinations (name, read, rejected)
        SELECT destination, sum(spans), sum(spans * (refusal IS NOT NULL))
        FROM queue GROUP BY destination;
    """,
    3: """
    ALTER TABLE destinations ADD COLUMN left_out INTEGER NOT NULL DEFAULT 0;

    CREATE TABLE callers (
        trace_id BLOB PRIMARY KEY,  -- an application's
        bytes INTEGER NOT NULL,  -- of the spans that were put into that trace
        used_at REAL NOT NULL
    ) WITHOUT ROWID;

    CREATE TABLE recent (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        capture_id TEXT NOT NULL UNIQUE,
        summary BLOB NOT NULL  -- JSON, for the page
    );

    CREATE TABLE boards (name TEXT PRIMARY KEY, read_at REAL NOT NULL) WITHOUT ROWID;
    """,
    4: """
    -- In version 3 a problem is one line, `file: error: cause; remedy [code]`. It is split.
    ALTER TABLE files ADD COLUMN code TEXT;
    ALTER TABLE files ADD COLUMN remedy TEXT;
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

    ALTER TABLE records ADD COLUMN kind TEXT;
    ALTER TABLE streams ADD COLUMN rejection TEXT;  -- of part of a request that had its spans
    ALTER TABLE streams ADD COLUMN sketch BLOB;
    ALTER TABLE streams ADD COLUMN modified_ns INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE streams ADD COLUMN read_size INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE streams ADD COLUMN holding INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE streams ADD COLUMN open_ended INTEGER NOT NULL DEFAULT 0;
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

    CREATE TABLE attempts (
        path BLOB PRIMARY KEY,
        running INTEGER NOT NULL,
        interruptions INTEGER NOT NULL  -- kills in a row during its read, with nothing stored
    ) WITHOUT ROWID;

    CREATE TABLE unlisted (path BLOB PRIMARY KEY, cause TEXT NOT NULL, since REAL NOT NULL);

    CREATE TABLE captures (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        stream TEXT UNIQUE,
        member BLOB,  -- for one in an archive, its title and path
        expected_at BLOB,  -- the path at which `retry` will read it again
        coverage INTEGER NOT NULL DEFAULT 0,  -- of what was exported, by its pieces
        stale INTEGER NOT NULL DEFAULT 0,  -- whether its samples lag behind its pieces
        capture_id TEXT NOT NULL DEFAULT '',
        title TEXT NOT NULL DEFAULT '',
        board TEXT NOT NULL DEFAULT '',
        models TEXT NOT NULL DEFAULT '',
        at_ns INTEGER NOT NULL DEFAULT 0,  -- when its last inference ended
        read_at REAL NOT NULL DEFAULT 0,
        inferences INTEGER NOT NULL DEFAULT 0,
        failed INTEGER NOT NULL DEFAULT 0,
        typical_ns INTEGER,
        kind TEXT,
        about BLOB NOT NULL DEFAULT '{}'  -- JSON, for the page
    );
    CREATE INDEX captures_by_id ON captures (capture_id);
    CREATE INDEX captures_by_time ON captures (at_ns);
    CREATE INDEX archived_captures ON captures (member) WHERE member NOT NULL;
    CREATE INDEX expected_captures ON captures (expected_at) WHERE expected_at NOT NULL;
    CREATE INDEX stale_captures ON captures (stale) WHERE stale;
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

    CREATE TABLE pieces (
        id INTEGER PRIMARY KEY,
        capture INTEGER NOT NULL,
        bytes INTEGER NOT NULL,
        body BLOB NOT NULL  -- the RunStats of one read or more
    );
    CREATE INDEX pieces_by_capture ON pieces (capture, bytes);

    CREATE TABLE series (
        number INTEGER PRIMARY KEY,
        board TEXT NOT NULL,
        model TEXT NOT NULL,
        format TEXT NOT NULL,
        UNIQUE (board, model, format)
    );
    CREATE TABLE samples (
        series INTEGER NOT NULL,
        capture INTEGER NOT NULL,
        at_ns INTEGER NOT NULL,
        typical_ns INTEGER NOT NULL,
        name TEXT,  -- the run's
        inferences INTEGER NOT NULL,
        low_ns INTEGER NOT NULL,
        high_ns INTEGER NOT NULL,
        fallback_ops INTEGER,
        PRIMARY KEY (series, at_ns, capture)
    ) WITHOUT ROWID;
    CREATE INDEX samples_by_capture ON samples (capture);
    CREATE TABLE pooled (  -- a cache of the runs that have several captures
        series INTEGER NOT NULL,
        name TEXT NOT NULL,
        typical_ns INTEGER NOT NULL,
        low_ns INTEGER NOT NULL,
        high_ns INTEGER NOT NULL,
        PRIMARY KEY (series, name)
    ) WITHOUT ROWID;

    CREATE TABLE assessment (stale INTEGER NOT NULL, body BLOB);
    INSERT INTO assessment VALUES (0, NULL);
    CREATE INDEX files_with_problems ON files (path) WHERE problem NOT NULL;
    """,
    5: """
    ALTER TABLE destinations ADD COLUMN roots TEXT;  -- JSON: the directories whose spans it gets
    ALTER TABLE destinations ADD COLUMN credentials TEXT NOT NULL DEFAULT '';  -- their digest
    ALTER TABLE queue ADD COLUMN checksum INTEGER;  -- of its body
    ALTER TABLE queue ADD COLUMN chunk INTEGER;  -- it shares this with the records that it holds
    ALTER TABLE records ADD COLUMN chunk INTEGER;

    CREATE TABLE failed_members (  -- of archives
        path BLOB NOT NULL,
        member TEXT NOT NULL,
        code TEXT NOT NULL,
        problem TEXT NOT NULL,
        remedy TEXT,
        PRIMARY KEY (path, member)
    ) WITHOUT ROWID;

    CREATE TABLE readers (digest TEXT);  -- of the release, plug-ins and settings of the last start
    INSERT INTO readers VALUES (NULL);

    -- Version 4 knows a file by its first and last 64 KiB. Each that is longer gets a checksum, and
    -- each archive or directory, whose size is not there to compare, is looked at too.
    UPDATE files SET finished = 0 WHERE stream NOT NULL
        AND (fingerprint IS NULL OR CAST(fingerprint AS INTEGER) > 131072);
    """,
    6: """
    ALTER TABLE records ADD COLUMN duration_ns INTEGER;  -- of its root, if no span was left out

    -- A series whose model has no name is known by its files and its ops.
    ALTER TABLE series ADD COLUMN stem TEXT;  -- the model's name within each capture
    ALTER TABLE series ADD COLUMN file TEXT;  -- the latest file's name
    ALTER TABLE series ADD COLUMN ops BLOB;  -- JSON: the latest file's ops and input shape
    UPDATE series SET stem = model;
    CREATE INDEX series_by_stem ON series (stem, format);

    ALTER TABLE samples RENAME TO old_samples;
    CREATE TABLE samples (
        series INTEGER NOT NULL,
        capture INTEGER NOT NULL,
        part INTEGER NOT NULL,  -- which of the capture's runs of this series it is
        at_ns INTEGER NOT NULL,
        typical_ns INTEGER NOT NULL,
        name TEXT,  -- the run's
        inferences INTEGER NOT NULL,
        low_ns INTEGER NOT NULL,
        high_ns INTEGER NOT NULL,
        fallback_ops INTEGER,
        basis TEXT,
        timing TEXT,
        PRIMARY KEY (series, at_ns, capture, part)
    ) WITHOUT ROWID;
    -- Up to version 4, the latency in these formats is the sum of the layers, if it has any.
    INSERT INTO samples
        SELECT series, capture, 0, at_ns, typical_ns, name, inferences, low_ns, high_ns,
               fallback_ops, CASE WHEN format IN ('litert', 'openvino', 'tensorrt')
                                  AND fallback_ops NOT NULL THEN 'ops' END,
               (SELECT kind FROM captures WHERE captures.number = capture)
        FROM old_samples JOIN series ON number = series;
    DROP TABLE old_samples;
    CREATE INDEX samples_by_capture ON samples (capture);

    -- Its rows stay for the runs whose op detail was thinned out. A run is known by its end.
    ALTER TABLE pooled RENAME TO old_pooled;
    CREATE TABLE pooled (  -- the figures of the runs that have several samples
        series INTEGER NOT NULL,
        name TEXT NOT NULL,
        at_ns INTEGER NOT NULL,
        samples INTEGER NOT NULL,
        typical_ns INTEGER NOT NULL,
        low_ns INTEGER NOT NULL,
        high_ns INTEGER NOT NULL,
        PRIMARY KEY (series, name, at_ns)
    ) WITHOUT ROWID;
    INSERT INTO pooled
        SELECT series, name, max(at_ns), count(*), old.typical_ns, old.low_ns, old.high_ns
        FROM old_pooled AS old JOIN samples USING (series, name) GROUP BY series, name;
    DROP TABLE old_pooled;

    ALTER TABLE captures ADD COLUMN is_well_dated INTEGER;
    CREATE INDEX doubtful_dates ON captures (is_well_dated) WHERE is_well_dated IS NOT 1;
    CREATE INDEX captures_by_reading ON captures (read_at);
    ALTER TABLE assessment ADD COLUMN unread INTEGER NOT NULL DEFAULT 0;  -- whether captures wait
    ALTER TABLE assessment ADD COLUMN outdated INTEGER NOT NULL DEFAULT 0;  -- by another method
    UPDATE assessment SET outdated = 1, stale = 1 WHERE body NOT NULL;
    """,
}
