"""Every capture's figures, the runs that they make up, and the last assessment of those.

A capture is known by its stream. A read that only continues it adds a *piece*; any other read
replaces all its pieces, so nothing can count twice. Each capture has one small *sample* for each of
its series, which is all that detection reads. Pieces are large, and the old ones are thinned out.
"""

import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

from nputrace._analysis.history.figures import Figures, unpack
from nputrace._analysis.history.report import Assessment
from nputrace._analysis.history.series import Run, Series, SeriesKey, by_series, pool_capture
from nputrace._analysis.stats import Kind, RunStats
from nputrace._formats.registry import hints_for
from nputrace._model.diagnostics import Code, Diagnostic
from nputrace._model.serialization import dumps, loads
from nputrace._state.history_updates import About, Coverage, Update

#: Op detail is thinned only beyond this, so a small lab keeps all of it.
DETAIL_BYTES = 220 << 20
#: A piece is cut into rows, since one of 9 KB would take a page of 16 KB for itself.
_ROW_BYTES = 2000
_ALWAYS_DETAILED_RUNS, _KEEP_ONE_EVERY_NS = 16, 30 * 86_400 * 10**9
#: How many of each series' latest captures are searched for new changes.
_SEARCHED_RUNS = 100
_MAX_WARNINGS = 10
_CLOCK_SKEW_NS = 86_400 * 10**9
_RUN = "at_ns, typical_ns, name, inferences, low_ns, high_ns, fallback_ops"


class Capture(NamedTuple):
    number: int
    stream: str | None
    capture_id: str
    title: str
    board: str
    models: str
    at_ns: int
    read_at: float
    inferences: int
    failed: int
    typical_ns: int | None
    kind: str | None
    about: About


_CAPTURE = f"SELECT {', '.join(Capture._fields)} FROM captures"


class History:
    def __init__(self, db: sqlite3.Connection, is_writer: bool = False) -> None:
        self._db, self._is_writer = db, is_writer

    # Storing

    def mark_incomplete(self, stream: str) -> None:
        """Progress is saved by the chunk, but figures at a read's end, which may not come."""
        self._db.execute("UPDATE captures SET coverage = 0 WHERE stream = ?", [stream])

    def remove(self, stream: str) -> None:
        self._delete("stream = ?", stream, tables=["samples", "pieces"])
        self._db.execute("DELETE FROM captures WHERE stream = ?", [stream])
        self._db.execute("UPDATE assessment SET stale = 1")

    def expect_again(self, path: str) -> None:
        """The file's next read begins a new stream, which is to replace its present capture."""
        self._db.execute(
            """UPDATE captures SET expected_at = ?1
               WHERE stream IN (SELECT stream FROM files WHERE path = ?1)""",
            [os.fsencode(path)],
        )

    def store(self, path: str, update: Update, warnings: list[Diagnostic], now: float) -> None:
        """Call this in the transaction that saves the end of the read."""
        earlier, figures = self._earlier(os.fsencode(path), update), update.figures
        if earlier:
            number = earlier.number
        elif figures:
            number = self._db.execute("INSERT INTO captures DEFAULT VALUES").lastrowid or 0
        else:
            return
        about = dumps(self._about(earlier, update, warnings))
        self._db.execute(
            """UPDATE captures SET stream = ?1, capture_id = ?2, member = ?3, about = ?4,
               expected_at = NULL, title = coalesce(
                 (SELECT title FROM streams WHERE name = ?1 ORDER BY destination LIKE 'otlp%'), ?5)
               WHERE number = ?6""",
            (update.stream, update.capture_id, update.member, about, update.title, number),
        )
        if not figures:
            return
        coverage = Coverage.OPEN if figures.can_grow else Coverage.CLOSED
        statement = "UPDATE captures SET read_at = ?, board = ?, coverage = ? WHERE number = ?"
        self._db.execute(statement, (now, figures.board, coverage, number))
        if update.is_whole or not earlier:
            # Reading it again must not move a capture to the date of its file's last touch.
            is_same = earlier and earlier.inferences == figures.inferences and earlier.models
            self._replace(number, figures, earlier.at_ns if earlier and is_same else figures.at_ns)
        else:
            self._add_piece(number, figures.body)
            self._db.execute(
                """UPDATE captures SET inferences = inferences + ?, failed = failed + ?,
                   at_ns = max(at_ns, ?), stale = 1 WHERE number = ?""",
                (figures.inferences, figures.failed, figures.at_ns, number),
            )
        self._db.execute("UPDATE assessment SET stale = 1 WHERE NOT stale")

    def _earlier(self, path: bytes, update: Update) -> Capture | None:
        """The same capture. After `retry`, or for a new destination, its stream is another."""
        if not (found := self._captures("WHERE stream = ?", update.stream)) and update.is_first:
            if update.member:
                found = self._captures("WHERE member = ?", update.member)
            else:
                others = "SELECT stream FROM files WHERE path = ?1"
                found = self._captures(f"WHERE expected_at = ?1 OR stream IN ({others})", path)
        return max(found, key=attrgetter("number"), default=None)

    def _about(self, earlier: Capture | None, update: Update, warnings: list[Diagnostic]) -> About:
        old = earlier.about if earlier else About()
        # A read that resumed in the middle repeats no warning, but does see the end anew.
        kept = {} if update.saw_all else old.warnings
        current = {text: code for text, code in kept.items() if code != Code.CUT_SHORT}
        current |= {str(warning): warning.code for warning in (*update.warnings, *warnings)}
        trace_id = update.trace_id if update.is_whole else ""
        if not (trace_id := trace_id or old.trace_id or update.trace_id):
            exported = "SELECT lower(hex(trace_id)) FROM records WHERE stream = ? LIMIT 1"
            (trace_id,) = self._db.execute(exported, [update.stream]).fetchone() or [""]
        latest = dict(list(current.items())[-_MAX_WARNINGS:])
        return About(update.service or old.service, trace_id, latest)

    def _replace(self, number: int, figures: Figures, at_ns: int) -> None:
        self._delete("number = ?", number, tables=("pieces", "samples"))
        self._add_piece(number, figures.body)
        for key, run in figures.samples.items():
            self._db.execute("INSERT OR IGNORE INTO series VALUES (NULL, ?, ?, ?)", key)
            self._db.execute(
                "INSERT INTO samples VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (self._series_number(key), number, min(run.at_ns, at_ns), *run[1:-1]),
            )
        self._forget_pooled("number = ?", number)
        counts = figures.inferences, figures.failed
        models = ", ".join(dict.fromkeys(key.model for key in figures.samples))
        self._db.execute(
            """UPDATE captures SET at_ns = ?, inferences = ?, failed = ?, typical_ns = ?, kind = ?,
               models = ?, stale = 0 WHERE number = ?""",
            (at_ns, *counts, figures.typical_ns, figures.kind, models, number),
        )

    def _add_piece(self, number: int, body: bytes) -> None:
        slices = (body[start : start + _ROW_BYTES] for start in range(0, len(body), _ROW_BYTES))
        rows = ((number, len(part), part) for part in slices)
        self._db.executemany("INSERT INTO pieces VALUES (NULL, ?, ?, ?)", rows)

    def _delete(self, condition: str, *values: object, tables: Iterable[str]) -> None:
        self._forget_pooled(condition, *values)
        for table in tables:
            chosen = f"SELECT number FROM captures WHERE {condition}"
            self._db.execute(f"DELETE FROM {table} WHERE capture IN ({chosen})", values)

    def _forget_pooled(self, condition: str, *values: object) -> None:
        self._db.execute(
            f"""DELETE FROM pooled WHERE (series, name) IN (SELECT series, name FROM samples
                WHERE capture IN (SELECT number FROM captures WHERE {condition}))""",
            values,
        )

    def _series_number(self, key: SeriesKey) -> int | None:
        statement = "SELECT number FROM series WHERE board = ? AND model = ? AND format = ?"
        return next((number for (number,) in self._db.execute(statement, key).fetchall()), None)

    # Upkeep

    def refresh(self) -> None:
        """Join the pieces of the captures that have grown, and renew their samples."""
        for capture in self._captures("WHERE stale"):
            figures = Figures.of(self._pieces(capture.number), capture.title, is_final=False)
            self._replace(capture.number, figures, figures.at_ns)

    def forget(self, before_ns: int) -> None:
        """An old capture that was read lately leaves the series, but stays in the list."""
        changes = self._db.total_changes
        self._delete("at_ns < ?", before_ns, tables=["samples"])
        if self._db.total_changes > changes:
            self._db.execute("UPDATE assessment SET stale = 1")
            self._db.execute(
                "DELETE FROM series WHERE NOT EXISTS (SELECT 1 FROM samples WHERE series = number)"
            )
        expired = "at_ns < ?1 AND read_at < ?1 / 1e9"
        self._delete(expired, before_ns, tables=["pieces"])
        self._db.execute(f"DELETE FROM captures WHERE {expired}", [before_ns])

    def thin(self, keep: Collection[int], max_bytes: float = DETAIL_BYTES) -> None:
        """Drop the oldest op detail, but for each series' latest runs, one a month, and `keep`."""
        (excess,) = self._db.execute("SELECT total(bytes) - ? FROM pieces", [max_bytes]).fetchone()
        if excess <= 0:
            return
        sizes = dict(self._db.execute("SELECT capture, sum(bytes) FROM pieces GROUP BY capture"))
        spared = {*keep, *(number for (number,) in self._db.execute(_SPARED))}
        oldest_first = self._db.execute(
            """SELECT number FROM captures WHERE number IN (SELECT capture FROM pieces)
               AND NOT stale ORDER BY at_ns"""
        )
        for (number,) in oldest_first.fetchall():
            if excess > 0 and number not in spared:
                excess -= sizes[number]
                self._db.execute("DELETE FROM pieces WHERE capture = ?", [number])
                statement = "UPDATE captures SET coverage = min(coverage, ?) WHERE number = ?"
                self._db.execute(statement, (Coverage.CLOSED, number))

    # Runs

    def series(self, key: SeriesKey | None = None, recent: bool = False) -> list[Series]:
        """All of them or one; whole, or only as much as is searched for changes."""
        chosen = "WHERE board = ? AND model = ? AND format = ?" if key else ""
        rows = self._db.execute(f"SELECT * FROM series {chosen} ORDER BY 2, 3, 4", key or ())
        found = []
        for number, *names in rows.fetchall():
            key = SeriesKey(*names)
            runs = [
                samples[0] if len(samples) == 1 else self._joined(number, key, samples)
                for samples in self._samples_by_run(number, _SEARCHED_RUNS if recent else None)
            ]
            if runs:
                found.append(Series(key, sorted(runs, key=attrgetter("at_ns"))))
        return found

    def _samples_by_run(self, series: int, limit: int | None) -> Iterable[list[Run]]:
        statement = f"SELECT {_RUN}, capture FROM samples WHERE series = ? ORDER BY at_ns DESC"
        by_run: dict[str | int, list[Run]] = defaultdict(list)
        future_ns = time.time_ns() + _CLOCK_SKEW_NS
        for row in self._db.execute(statement, [series]):
            if len(by_run) == limit and (row[2] or row[-1]) not in by_run:
                break
            run = Run._make((*row[:-1], row[-1:]))
            if run.at_ns > future_ns:  # it would stay the latest run, and hide a silent board
                (capture,) = self._captures("WHERE number = ?", row[-1])
                run = run._replace(at_ns=min(round(capture.read_at * 1e9), run.at_ns))
            by_run[row[2] or row[-1]].append(run)
        return reversed(by_run.values())

    def _joined(self, series: int, key: SeriesKey, samples: list[Run]) -> Run:
        """The captures that share a run's name. Their latencies are pooled, not averaged."""
        counts = [run.fallback_ops for run in samples if run.fallback_ops is not None]
        run = samples[0]._replace(
            inferences=sum(run.inferences for run in samples),
            fallback_ops=max(counts, default=None),
            captures=tuple(sorted(run.captures[0] for run in samples)),
        )
        statement = "SELECT typical_ns, low_ns, high_ns FROM pooled WHERE series = ? AND name = ?"
        if not (figures := self._db.execute(statement, (series, run.name)).fetchone()):
            pooled = Run.of(stats) if (stats := self.run_stats(key, run)) else run
            figures = pooled.typical_ns, pooled.low_ns, pooled.high_ns
            if self._is_writer:
                statement = "INSERT INTO pooled VALUES (?, ?, ?, ?, ?)"
                self._db.execute(statement, (series, run.name, *figures))
        return run._replace(typical_ns=figures[0], low_ns=figures[1], high_ns=figures[2])

    def run_stats(self, key: SeriesKey, run: Run) -> RunStats | None:
        """A run's full figures, unless they were thinned out."""
        merged = None
        for number in run.captures:
            if capture := self.numbered(number):
                stats = by_series(self.capture_stats(number), capture.title).get(key)
                if merged and stats and stats.kind is merged.kind:
                    merged.merge(stats)
                merged = merged or stats
        return merged

    def capture_stats(self, number: int) -> list[RunStats]:
        """As `summary` pools them."""
        return pool_capture(self._pieces(number))

    def failed_indexes(self, number: int) -> list[int]:
        failed = (run for run in self._pieces(number) if run.kind is Kind.FAILED)
        return sorted(index for run in failed for s in run.sessions for index in s.indexes)

    def _pieces(self, number: int) -> list[RunStats]:
        rows = self._db.execute("SELECT body FROM pieces WHERE capture = ? ORDER BY id", [number])
        return unpack(b"".join(body for (body,) in rows), hints_for)

    def detailed(self, key: SeriesKey) -> set[int]:
        """The series' captures that still have their op detail."""
        rows = self._db.execute(
            "SELECT DISTINCT capture FROM samples JOIN pieces USING (capture) WHERE series = ?",
            [self._series_number(key)],
        )
        return {number for (number,) in rows}

    def series_of(self, number: int) -> list[tuple[SeriesKey, str | None]]:
        """The series that a capture has runs of, with the run's name."""
        rows = self._db.execute(
            """SELECT board, model, format, name FROM samples JOIN series ON number = series
               WHERE capture = ? ORDER BY 1, 2""",
            [number],
        )
        return [(SeriesKey(*row[:3]), row[3]) for row in rows]

    # The assessment

    def assessment(self) -> Assessment:
        """The last that was stored, or an empty one if another version stored it."""
        for (body,) in self._db.execute("SELECT body FROM assessment WHERE body NOT NULL"):
            with suppress(ValueError):
                return loads(body, Assessment)
        return Assessment()

    def is_assessed(self) -> bool:
        return not self._db.execute("SELECT stale FROM assessment").fetchone()[0]

    def save_assessment(self, assessment: Assessment) -> None:
        self._db.execute("UPDATE assessment SET body = ?, stale = 0", [dumps(assessment)])

    # Captures

    def find(self, capture_id: str) -> Capture | None:
        found = self._captures("WHERE capture_id = ? ORDER BY number DESC LIMIT 1", capture_id)
        return found[0] if found else None

    def numbered(self, number: int) -> Capture | None:
        return next(iter(self._captures("WHERE number = ?", number)), None)

    def captures(self, search: str = "", limit: int = 100, offset: int = 0) -> list[Capture]:
        """The newest first, of those whose title, board, models or id have every word.

        A short word is not looked for in ids, since one such as `b1` is in many by chance.
        """
        words = search.split()[:8]
        if not search.isascii():  # SQLite's own is faster, but knows only ASCII
            self._db.create_function("lower", 1, str.casefold)
        text = "lower(title || ' ' || board || ' ' || models || ' ' || {})"
        texts = (text.format("capture_id" if len(word) >= 8 else "''") for word in words)
        matching = " AND ".join(["1", *(f"instr({text}, lower(?))" for text in texts)])
        order = "ORDER BY at_ns DESC, number DESC LIMIT ? OFFSET ?"
        return self._captures(f"WHERE {matching} {order}", *words, limit, offset)

    def _captures(self, clauses: str, *values: object) -> list[Capture]:
        rows = self._db.execute(f"{_CAPTURE} {clauses}", values)
        return [Capture._make((*row[:-1], loads(row[-1], About))) for row in rows]


_SPARED = f"""
    SELECT capture FROM (
        SELECT capture, row_number() OVER (PARTITION BY series ORDER BY at_ns DESC) AS age,
               row_number() OVER (PARTITION BY series, at_ns / {_KEEP_ONE_EVERY_NS}
                                  ORDER BY at_ns) AS in_month
        FROM samples WHERE capture IN (SELECT capture FROM pieces))
    WHERE age <= {_ALWAYS_DETAILED_RUNS} OR in_month = 1"""
