"""Open and lock the state directory, whose one database only the daemon writes.

Queueing a batch and recording the progress that it stands for are one transaction, so a crash
can neither lose nor double it.
"""

import json
import logging
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from nputrace._config.settings import ConfigError, checking_path
from nputrace._input.disk import spare_bytes
from nputrace._state.attempts import Attempts
from nputrace._state.boards import Boards
from nputrace._state.checkpoints import Checkpoints
from nputrace._state.destinations import Destinations
from nputrace._state.history import History
from nputrace._state.queue import Queue
from nputrace._state.read_only import STARTING_BYTES, is_full
from nputrace._state.space import RESERVE, Space, halve_reserve
from nputrace._state.upgrade.migrations import migrate, version_of

DATABASE, LOCK, REQUESTS, SCRATCH = "state.sqlite", "lock", "retry", "state.tmp"
_DATABASE_FILES = tuple(DATABASE + ending for ending in ("", "-wal", "-shm"))
#: The lock file says why the daemon is paused. At a fixed size it can be written on a full disk.
_NOTE_BYTES = 1024
#: The write-ahead log is copied into the database at this size, so it must fit in the reserve.
_LOG_BYTES = 4 << 20

_log = logging.getLogger(__name__)


def own_paths(directory: Path) -> set[str]:
    """Return the paths that the daemon writes in a state directory, which are never captures."""
    names = (*_DATABASE_FILES, LOCK, REQUESTS, RESERVE, SCRATCH, "damaged")
    return {str(directory), *(str(directory / name) for name in names)}


def is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


def is_storage_error(error: Exception) -> bool:
    """Return whether the disk or the database is at fault, and not the value being stored."""
    if isinstance(error, sqlite3.Error):
        return isinstance(error, sqlite3.OperationalError) or is_damage(error)
    return isinstance(error, OSError)


class State:
    """The open database, with an object for each group of its tables."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.path = directory, directory / DATABASE
        with checking_path(directory, "--state"):
            directory.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._lock = _lock(directory)
        try:
            if is_full(directory):
                halve_reserve(directory)
            self.note_pause(None)
            self._connect()
        except BaseException:
            self._lock.close()
            raise

    def close(self) -> None:
        with suppress(OSError, sqlite3.Error):
            if not self._db.execute("SELECT 1 FROM queue LIMIT 1").fetchall():
                reserve = self.directory / RESERVE
                os.truncate(reserve, min(reserve.stat().st_size, STARTING_BYTES))
        self._db.close()
        self._lock.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Run a part of a transaction so that, if it raises, only that part is rolled back."""
        self._db.execute("SAVEPOINT part")
        try:
            yield
        except Exception as error:
            if not is_storage_error(error):  # which ends the whole transaction
                self._db.execute("ROLLBACK TO part")
                self._db.execute("RELEASE part")
            raise
        self._db.execute("RELEASE part")

    def shift_times(self, first: float, last: float, step_s: float) -> None:
        """Add `step_s` to each stored time from `first` to `last`, when the clock is set."""
        query = """SELECT tbl_name, columns.name
                   FROM sqlite_master, pragma_table_info(tbl_name) AS columns
                   WHERE sqlite_master.type = 'table' AND columns.type = 'REAL'"""
        for table, column in self._db.execute(query).fetchall():
            statement = f"UPDATE {table} SET {column} = {column} + ? WHERE {column} BETWEEN ? AND ?"
            self._db.execute(statement, (step_s, first, last))

    def note_unlisted(self, causes: dict[str, str], now: float) -> None:
        """Store which directories cannot be listed and why. Each keeps the time it first failed."""
        since = dict(self._db.execute("SELECT path, since FROM unlisted").fetchall())
        self._db.execute("DELETE FROM unlisted")
        for path, cause in causes.items():
            key = os.fsencode(path)
            row = key, cause, since.get(key, now)
            self._db.execute("INSERT INTO unlisted VALUES (?, ?, ?)", row)

    def note_pause(self, reason: str | None) -> None:
        """Write why the daemon is paused into the lock file, where `status` reads it."""
        note = json.dumps({"pid": os.getpid(), "paused": reason and reason[:150]})
        with suppress(OSError):
            os.pwrite(self._lock.fileno(), note.encode().ljust(_NOTE_BYTES), 0)

    def start_again(self, cause: object) -> None:
        """Set a damaged database aside, and continue with an empty one."""
        self._db.close()
        self._set_aside(cause)
        self._connect()

    def _connect(self) -> None:
        try:
            self._db = _open(self.path)
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            if isinstance(error, sqlite3.OperationalError):  # such as a full disk
                raise
            self._set_aside(error)
            self._db = _open(self.path)
        self.attempts, self.space = Attempts(self._db), Space(self._db, self.path)
        self.destinations = Destinations(self._db)
        self.checkpoints, self.queue = Checkpoints(self._db), Queue(self._db)
        self.boards, self.history = Boards(self._db), History(self._db, is_writer=True)

    def _set_aside(self, cause: object) -> None:
        target = self.directory / "damaged" / str(time.time_ns())
        target.mkdir(parents=True)
        for name in _DATABASE_FILES:
            with suppress(FileNotFoundError):
                (self.directory / name).rename(target / name)
        _log.error(
            "%s is damaged (%s), and was set aside in %s; every capture that is still there "
            "will be exported again",
            *(self.path, cause, target),
        )


def running_daemon(directory: Path) -> dict[str, Any] | None:
    """Return the pid and the pause reason of the daemon that holds this state, or None."""
    import fcntl

    with suppress(FileNotFoundError), (directory / LOCK).open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            with suppress(ValueError):
                return dict(json.loads(file.read()))
            return {"pid": None, "paused": None}
    return None


def _lock(directory: Path) -> IO[bytes]:
    import fcntl  # not on Windows, where only the other commands run

    (directory / LOCK).touch()
    file = (directory / LOCK).open("r+b")
    for _ in range(10):  # `status` holds it for a moment
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        time.sleep(0.02)
    file.close()
    cause = f"another nputrace is using {directory}"
    raise ConfigError(f"{cause}; stop it, or give this one its own --state")


def _make_private(database: Path) -> None:
    """Let only the owner read the database. SQLite gives its other files the same mode."""
    if not database.exists():
        database.touch(0o600)
    for path in map(database.with_name, (*_DATABASE_FILES, "damaged")):
        with suppress(OSError):  # it may be missing, or on a file system without modes
            path.chmod(path.stat().st_mode & 0o700)


def _check_sqlite() -> None:
    try:
        with closing(sqlite3.connect(":memory:")) as db:
            db.execute("SELECT row_number() OVER (), json_valid('1')")
    except sqlite3.OperationalError:
        needed, found = "SQLite 3.25 or newer with JSON1", f"SQLite {sqlite3.sqlite_version}"
        raise ConfigError(f"the daemon needs {needed}, but this Python has {found}") from None


def _open(path: Path) -> sqlite3.Connection:
    _check_sqlite()
    _make_private(path)
    db = sqlite3.connect(path, isolation_level=None)
    db.text_factory = partial(str, errors="replace")  # a damaged title must not stop its queue
    try:
        version = version_of(db, path)
        if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict.splitlines()[-1])
        # A power cut may undo the last commits, which only repeats their work. Debian's SQLite
        # would otherwise overwrite every delivered batch with zeros.
        db.executescript("""
            PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL; PRAGMA secure_delete = OFF;
            PRAGMA cache_size = -1024; PRAGMA temp_store = MEMORY;
        """)
        log_bytes = min(_LOG_BYTES, spare_bytes(path.parent) // 2 or _LOG_BYTES)
        db.execute(f"PRAGMA journal_size_limit = {log_bytes}")
        db.execute(f"PRAGMA wal_autocheckpoint = {log_bytes // 16384}")
        migrate(db, version)
    except BaseException:
        db.close()
        raise
    return db
