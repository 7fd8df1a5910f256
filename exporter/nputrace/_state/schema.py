"""The current schema of the state database.

It is a stored format. To change it, edit `SCHEMA` and raise `VERSION`. An older database then gets
the new tables, columns and indexes from `upgrade/migrations.py`, where any conversion of its rows
goes. A new column goes last, where ALTER TABLE puts it.

A REAL column holds readings of the daemon's clock, which move with that clock when it is set.
"""

VERSION = 7

SCHEMA = """
-- What has been read. `checkpoints.py` explains streams, and the columns of the first three tables.

CREATE TABLE files (
    path BLOB NOT NULL, destination TEXT NOT NULL,
    version TEXT NOT NULL, finished INTEGER NOT NULL,
    stream TEXT, fingerprint TEXT, cursor BLOB,
    problem TEXT, missing_since REAL, code TEXT, remedy TEXT,
    PRIMARY KEY (path, destination)
) WITHOUT ROWID;
CREATE INDEX files_by_stream ON files (stream, destination);
CREATE INDEX missing_files ON files (version) WHERE missing_since IS NOT NULL;
CREATE INDEX files_with_problems ON files (path) WHERE problem NOT NULL;

CREATE TABLE streams (
    name TEXT NOT NULL, destination TEXT NOT NULL,
    origin BLOB NOT NULL, family BLOB NOT NULL, previous TEXT,
    title TEXT, capture_id TEXT, fingerprint TEXT, end_unix_ns INTEGER NOT NULL,
    memo BLOB,  -- what the destination's encoder needs to continue
    unused_since REAL,
    rejection TEXT,  -- why the destination rejected part of a request that had its spans
    sketch BLOB, modified_ns INTEGER NOT NULL DEFAULT 0, read_size INTEGER NOT NULL DEFAULT 0,
    holding INTEGER NOT NULL DEFAULT 0, open_ended INTEGER NOT NULL DEFAULT 0,
    UNIQUE (name, destination)
);
CREATE INDEX streams_by_family ON streams (family, destination);
CREATE INDEX streams_by_capture ON streams (capture_id, destination);

CREATE TABLE records (  -- one for each exported trace
    stream TEXT NOT NULL, destination TEXT NOT NULL, key TEXT NOT NULL,
    digest TEXT NOT NULL, revision INTEGER NOT NULL, trace_id BLOB NOT NULL, span_id BLOB NOT NULL,
    kind TEXT, chunk INTEGER, duration_ns INTEGER,
    PRIMARY KEY (stream, destination, key)
) WITHOUT ROWID;

CREATE TABLE unfinished (  -- records that are held back, because more input could change them
    path BLOB NOT NULL,
    token TEXT NOT NULL,  -- from the reader; it changes when the record does
    line INTEGER, reason TEXT NOT NULL, since REAL NOT NULL,
    PRIMARY KEY (path, token)
) WITHOUT ROWID;

CREATE TABLE failed_members (  -- the members of archives that could not be read
    path BLOB NOT NULL, member TEXT NOT NULL,
    code TEXT NOT NULL, problem TEXT NOT NULL, remedy TEXT,
    PRIMARY KEY (path, member)
) WITHOUT ROWID;

CREATE TABLE attempts (  -- reads that have begun and not ended
    path BLOB PRIMARY KEY, running INTEGER NOT NULL,
    interruptions INTEGER NOT NULL  -- how many in a row were killed with nothing stored
) WITHOUT ROWID;

-- The directories that cannot be listed.
CREATE TABLE unlisted (path BLOB PRIMARY KEY, cause TEXT NOT NULL, since REAL NOT NULL);

-- One row: a digest of the release, the formats and the settings of the last start.
CREATE TABLE readers (digest TEXT);
INSERT INTO readers VALUES (NULL);

-- What is to be sent, and where.

CREATE TABLE destinations (
    name TEXT PRIMARY KEY, address TEXT NOT NULL DEFAULT '', configured INTEGER NOT NULL DEFAULT 0,
    read INTEGER NOT NULL DEFAULT 0,  -- counts spans, as do accepted, rejected and left_out
    accepted INTEGER NOT NULL DEFAULT 0, rejected INTEGER NOT NULL DEFAULT 0,
    last_accepted_at REAL, last_error TEXT, last_error_at REAL,
    left_out INTEGER NOT NULL DEFAULT 0,
    roots TEXT,  -- JSON: the directories whose spans it gets
    credentials TEXT NOT NULL DEFAULT ''  -- their digest
);

CREATE TABLE queue (  -- encoded batches
    id INTEGER PRIMARY KEY AUTOINCREMENT, destination TEXT NOT NULL,
    title TEXT NOT NULL, capture_id TEXT NOT NULL, spans INTEGER NOT NULL, bytes INTEGER NOT NULL,
    refusal TEXT,  -- why it was set aside
    body BLOB NOT NULL, checksum INTEGER,
    chunk INTEGER  -- a number that it shares with the records that it holds
);
CREATE INDEX waiting ON queue (destination, id, bytes) WHERE refusal IS NULL;

CREATE TABLE callers (  -- how many bytes of spans were put into each application's trace
    trace_id BLOB PRIMARY KEY, bytes INTEGER NOT NULL, used_at REAL NOT NULL
) WITHOUT ROWID;

-- The run history. `history.py` explains pieces and samples.

CREATE TABLE boards (name TEXT PRIMARY KEY, read_at REAL NOT NULL) WITHOUT ROWID;

CREATE TABLE captures (
    number INTEGER PRIMARY KEY AUTOINCREMENT, stream TEXT UNIQUE,
    member BLOB,  -- for a capture in an archive, its title and path
    expected_at BLOB,  -- the path at which `retry` will read it again
    coverage INTEGER NOT NULL DEFAULT 0,  -- whether its pieces cover all that was exported
    stale INTEGER NOT NULL DEFAULT 0,  -- whether its samples lag behind its pieces
    capture_id TEXT NOT NULL DEFAULT '', title TEXT NOT NULL DEFAULT '',
    board TEXT NOT NULL DEFAULT '', models TEXT NOT NULL DEFAULT '',
    at_ns INTEGER NOT NULL DEFAULT 0,  -- when its last inference ended
    read_at REAL NOT NULL DEFAULT 0,
    inferences INTEGER NOT NULL DEFAULT 0, failed INTEGER NOT NULL DEFAULT 0,
    typical_ns INTEGER, kind TEXT,
    about BLOB NOT NULL DEFAULT '{}',  -- JSON, for the page
    is_well_dated INTEGER  -- NULL until its date is checked
);
CREATE INDEX captures_by_id ON captures (capture_id);
CREATE INDEX captures_by_time ON captures (at_ns);
CREATE INDEX captures_by_reading ON captures (read_at);
CREATE INDEX archived_captures ON captures (member) WHERE member NOT NULL;
CREATE INDEX expected_captures ON captures (expected_at) WHERE expected_at NOT NULL;
CREATE INDEX doubtful_dates ON captures (is_well_dated) WHERE is_well_dated IS NOT 1;
CREATE INDEX stale_captures ON captures (stale) WHERE stale;

CREATE TABLE pieces (  -- the RunStats of each read of a capture
    id INTEGER PRIMARY KEY, capture INTEGER NOT NULL, bytes INTEGER NOT NULL, body BLOB NOT NULL
);
CREATE INDEX pieces_by_capture ON pieces (capture, bytes);

CREATE TABLE series (
    number INTEGER PRIMARY KEY, board TEXT NOT NULL, model TEXT NOT NULL, format TEXT NOT NULL,
    stem TEXT,  -- the model's name within each capture
    file TEXT,  -- for a model with no name: the name of its latest file,
    ops BLOB,  -- and that file's ops and input shape, as JSON
    UNIQUE (board, model, format)
);
CREATE INDEX series_by_stem ON series (stem, format);

CREATE TABLE samples (
    series INTEGER NOT NULL, capture INTEGER NOT NULL,
    part INTEGER NOT NULL,  -- which of the capture's runs of this series it is
    at_ns INTEGER NOT NULL, typical_ns INTEGER NOT NULL,
    name TEXT,  -- the run's name
    inferences INTEGER NOT NULL, low_ns INTEGER NOT NULL, high_ns INTEGER NOT NULL,
    fallback_ops INTEGER, basis TEXT, timing TEXT,
    PRIMARY KEY (series, at_ns, capture, part)
) WITHOUT ROWID;
CREATE INDEX samples_by_capture ON samples (capture);

CREATE TABLE pooled (  -- the figures of each run that has several samples, by the run's end
    series INTEGER NOT NULL, name TEXT NOT NULL, at_ns INTEGER NOT NULL, samples INTEGER NOT NULL,
    typical_ns INTEGER NOT NULL, low_ns INTEGER NOT NULL, high_ns INTEGER NOT NULL,
    PRIMARY KEY (series, name, at_ns)
) WITHOUT ROWID;

CREATE TABLE assessment (  -- one row: the changes that were last found
    stale INTEGER NOT NULL, body BLOB,
    unread INTEGER NOT NULL DEFAULT 0,  -- whether captures are waiting to be read
    outdated INTEGER NOT NULL DEFAULT 0  -- whether it was made by an earlier method
);
INSERT INTO assessment (stale) VALUES (0);
"""
