"""Open the state database for reading, without importing all that the daemon needs to write it."""

import os
import sqlite3
from pathlib import Path

from nputrace._input.disk import free_bytes

#: The daemon needs so much room on the state's disk to start.
STARTING_BYTES = 1 << 19


def is_full(directory: Path) -> bool:
    return free_bytes(directory) < STARTING_BYTES


def read_only(database: Path) -> sqlite3.Connection:
    # Without a daemon there is no write-ahead log. One made by another user could lock it out,
    # and a full disk has no room for one.
    is_foreign = database.exists() and database.stat().st_uid != os.geteuid()
    immutable = (is_foreign or is_full(database.parent)) and not Path(f"{database}-wal").exists()
    uri = f"{database.as_uri()}?mode=ro&immutable={immutable:d}"
    return sqlite3.connect(uri, uri=True, isolation_level=None)
