"""Gather what `nputrace status` shows. This only reads, so it works while the daemon runs."""

import os
import sqlite3
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from nputrace._config import ConfigError, as_text
from nputrace._formats.discovery import Version
from nputrace._model.diagnostics import EXPECTED, NOT_A_CAPTURE
from nputrace._state.attempts import Attempts
from nputrace._state.database import DATABASE, running_daemon
from nputrace._state.read_only import read_only
from nputrace._state.schema import VERSION
from nputrace._state.upgrade.migrations import migrate, version_of


def snapshot(directory: Path) -> sqlite3.Connection:
    """Open the state as it is at this moment. An older one is migrated in a temporary copy."""
    if not (path := directory / DATABASE).is_file():
        raise ConfigError(f"there is no state in {directory}; give the daemon's own --state")
    with ExitStack() as stack:
        db = stack.enter_context(closing(read_only(path)))
        version = version_of(db, path)
        if version == VERSION:
            db.execute("BEGIN")
            stack.pop_all()
            return db
        db.backup(copy := sqlite3.connect(""))  # a temporary file
    migrate(copy, version)
    return copy


def report(directory: Path, count_files: bool = True) -> dict[str, Any]:
    """Return what `status --json` prints. docs/reference/status.md describes its members."""
    with closing(snapshot(directory)) as db:
        db.row_factory = sqlite3.Row
        daemon, problems = running_daemon(directory), _problems(db)
        (files,) = db.execute(_EXPORTED_FILES).fetchone() if count_files else [None]
        return {
            "state": as_text(str(directory)),
            "running": daemon is not None,
            "pid": daemon and daemon.get("pid"),
            "paused": daemon and daemon.get("paused"),
            "exported_files": files,
            "destinations": [_destination(db, row) for row in db.execute(_DESTINATIONS)],
            "unfinished": [
                {"path": _path(row), "line": row["line"], "cause": row["reason"]}
                | {"since": _time(row["since"])}
                for row in db.execute(_UNFINISHED)
            ],
            "unlisted": [
                {"path": _path(row), "cause": row["cause"], "since": _time(row["since"])}
                for row in db.execute("SELECT * FROM unlisted ORDER BY path")
            ],
            "suspects": [
                {"path": as_text(path), "interruptions": count}
                for path, count in Attempts(db).suspects(daemon is not None).items()
            ],
            "failed": [file for file in problems if file["code"] not in NOT_A_CAPTURE],
            "unrecognised": [file for file in problems if file["code"] in NOT_A_CAPTURE],
        }


_EXPORTED_FILES = """SELECT count(DISTINCT path) FROM files
                     WHERE stream NOT NULL AND missing_since IS NULL"""
_DESTINATIONS = "SELECT * FROM destinations ORDER BY NOT configured, name"
_UNFINISHED = """SELECT * FROM unfinished
                 WHERE path IN (SELECT path FROM files WHERE missing_since IS NULL)
                 ORDER BY since"""


def _destination(db: sqlite3.Connection, row: sqlite3.Row) -> dict[str, Any]:
    queued = db.execute(
        """SELECT coalesce(sum(spans), 0) AS queued, count(*) AS queued_batches,
           coalesce(sum(bytes), 0) AS queued_bytes
           FROM queue WHERE destination = ? AND refusal IS NULL""",
        [row["name"]],
    ).fetchone()
    aside = db.execute(
        """SELECT title AS capture, capture_id, sum(spans) AS spans, refusal AS cause FROM queue
           WHERE destination = ? AND refusal NOT NULL GROUP BY 1, 2 ORDER BY min(id)""",
        [row["name"]],
    )
    times = {name: _time(row[name]) for name in ("last_accepted_at", "last_error_at")}
    configured, set_aside = bool(row["configured"]), list(map(dict, aside))
    stored = dict(row)
    del stored["roots"], stored["credentials"]
    return {**stored, **queued, **times, "configured": configured, "set_aside": set_aside}


def _problems(db: sqlite3.Connection) -> list[dict[str, Any]]:
    rows = db.execute(
        """SELECT path, '' AS member, code, problem, remedy, missing_since, version
           FROM files WHERE problem NOT NULL GROUP BY path
           UNION ALL SELECT path, member, m.code, m.problem, m.remedy, missing_since, version
           FROM failed_members AS m JOIN files USING (path) GROUP BY path, member ORDER BY 1, 2"""
    )
    found = []
    for row in rows:
        code, cause = row["code"], "; ".join(filter(None, (row["problem"], row["remedy"])))
        gone = row["missing_since"] is not None
        if code not in EXPECTED and not (gone and code in NOT_A_CAPTURE):
            at = _time(Version.parse(row["version"]).changed_ns / 1e9)
            path = f"{_path(row)}/{row['member']}".removesuffix("/")
            found.append({"path": path, "code": code, "cause": cause, "gone": gone, "at": at})
    return found


def _path(row: sqlite3.Row) -> str:
    return as_text(os.fsdecode(row["path"]))


def _time(unix_s: float | None) -> str | None:
    return None if unix_s is None else f"{datetime.fromtimestamp(unix_s, UTC):%Y-%m-%dT%H:%M:%SZ}"
