"""The latest captures, for the page, and when each board was last heard from."""

import sqlite3
from base64 import b64decode, b64encode
from dataclasses import dataclass, field

import orjson

from nputrace._analysis.pooling import CaptureStats, count_inferences, merge_runs
from nputrace._analysis.stats import Kind, RunStats
from nputrace._model.records import Timing

_KEPT, _MAX_WARNINGS = 100, 10


@dataclass(slots=True)
class Latency:
    #: Empty, or the word that must qualify the figures.
    kind: str = ""
    count: int = 0
    total_ns: int = 0
    least_ns: int = 0
    most_ns: int = 0

    @classmethod
    def of(cls, runs: list[RunStats]) -> "Latency":
        """Of the first run with single inferences, or else of what stands in for them."""
        words = {Kind.LISTED: "", Kind.AVERAGED: "averaged", Kind.SYNTHETIC: "all its work"}
        if not (run := next((r for kind in words for r in runs if r.kind is kind), None)):
            return cls()
        word = words[run.kind] or "estimated" * (run.timing is Timing.ESTIMATED)
        times_ns = run.latencies_ns
        return cls(word, len(times_ns), sum(times_ns), min(times_ns), max(times_ns))


@dataclass(slots=True)
class Capture:
    """All reads of one capture. It is stored as JSON, so a new member needs a default."""

    capture_id: str
    #: What its batches are queued under.
    title: str
    read_at: float
    board: str
    service: str
    trace_id: str
    inferences: int
    latency: Latency
    warnings: list[str]
    runs: list[str] = field(default_factory=list)


class Recent:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(
        self,
        title: str,
        tally: CaptureStats,
        runs: list[RunStats],
        warnings: list[str],
        now: float,
        whole: bool = False,
    ) -> None:
        """With `whole`, the runs are all that the capture has, and replace those stored."""
        about = tally.board, tally.service, tally.trace_id, count_inferences(runs), Latency()
        capture = Capture(tally.capture_id, title, now, *about, warnings)
        stored = []
        if earlier := None if whole else self.find(tally.capture_id):
            capture.inferences += earlier.inferences
            stored = [RunStats.from_bytes(b64decode(run)) for run in earlier.runs]
            capture.warnings = list(dict.fromkeys(earlier.warnings + warnings))
        merge_runs(stored, runs)
        capture.latency = earlier.latency if earlier and not stored else Latency.of(stored)
        capture.runs = [b64encode(run.to_bytes()).decode() for run in stored]
        del capture.warnings[:-_MAX_WARNINGS]
        statement = "INSERT OR REPLACE INTO recent VALUES (NULL, ?, ?)"
        self._db.execute(statement, (tally.capture_id, orjson.dumps(capture)))
        last_kept = "SELECT id FROM recent ORDER BY id DESC LIMIT 1 OFFSET ?"
        self._db.execute(f"DELETE FROM recent WHERE id < ({last_kept})", [_KEPT - 1])
        if tally.board:
            self._db.execute("INSERT OR REPLACE INTO boards VALUES (?, ?)", (tally.board, now))

    def find(self, capture_id: str) -> Capture | None:
        rows = self._db.execute("SELECT summary FROM recent WHERE capture_id = ?", [capture_id])
        return next((_capture(summary) for (summary,) in rows.fetchall()), None)

    def captures(self) -> list[Capture]:
        """The newest first."""
        rows = self._db.execute("SELECT summary FROM recent ORDER BY id DESC")
        return [_capture(summary) for (summary,) in rows]

    def boards(self, limit: int) -> list[tuple[str, float]]:
        """The latest to be heard from."""
        statement = "SELECT name, read_at FROM boards ORDER BY read_at DESC LIMIT ?"
        return self._db.execute(statement, [limit]).fetchall()

    def forget_boards(self, before: float) -> None:
        self._db.execute("DELETE FROM boards WHERE read_at < ?", [before])


def _capture(summary: bytes) -> Capture:
    members = orjson.loads(summary)
    return Capture(**members | {"latency": Latency(**members["latency"])})
