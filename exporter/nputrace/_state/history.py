"""Store each capture's figures, the runs that they make up, and the last assessment.

A capture is known by its stream. A read that only continues it adds a *piece*; any other read
replaces all its pieces, so nothing can count twice. Each capture has one small *sample* for each of
its series, which is all that detection reads. Pieces are large, and the old ones are thinned out.
"""

import os
import re
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from operator import attrgetter, itemgetter
from pathlib import PurePath
from typing import NamedTuple

from nputrace._analysis.history.assessment import SEARCHED_RUNS, SETTLED_RUNS, Assessment
from nputrace._analysis.history.dates import TOGETHER_NS, Redating, Stamp, is_well_dated, redate
from nputrace._analysis.history.figures import Figures, unpack
from nputrace._analysis.history.series import (
    Identity,
    Run,
    Series,
    SeriesKey,
    by_series,
    pool_capture,
)
from nputrace._analysis.history.silence import Arrival
from nputrace._analysis.runs.stats import Kind, RunStats
from nputrace._formats.discovery import Version
from nputrace._formats.registry import hints_for
from nputrace._model.diagnostics import EXPECTED, Code, Diagnostic
from nputrace._model.serialization import dumps, loads
from nputrace._state.history_series import series_for, series_number
from nputrace._state.history_updates import About, Coverage, Update
from nputrace._state.upgrade.version_4 import identify_old_series

#: Op detail is thinned only beyond this, so a small lab keeps all of it.
DETAIL_BYTES = 220 << 20
#: A piece is cut into rows, since one of 9 KB would take a page of 16 KB for itself.
_ROW_BYTES = 2000
_ALWAYS_DETAILED_RUNS, _KEEP_ONE_EVERY_NS = 16, 30 * 86_400 * 10**9
#: Captures with one run name are one run within this time. Nightly ones are under a day apart.
_SAME_RUN_NS = 20 * 3600 * 10**9
_MAX_WARNINGS, _MAX_WORD = 10, 1000
_SEEN_ANEW = Code.CUT_SHORT, Code.SIDECAR
_EMPTY = "NOT EXISTS (SELECT 1 FROM samples WHERE series = number)"
_DOUBTFUL = "is_well_dated IS NOT 1"
_UNCHECKED = f"{_DOUBTFUL} AND is_well_dated IS NULL"  # the first term selects the index
_RUN = "at_ns, typical_ns, name, inferences, low_ns, high_ns, fallback_ops, basis, timing"


class StoredCapture(NamedTuple):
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


_CAPTURE = f"SELECT {', '.join(StoredCapture._fields)} FROM captures"


class History:
    def __init__(self, db: sqlite3.Connection, is_writer: bool = False) -> None:
        self._db, self._is_writer = db, is_writer

    # Storing

    def mark_incomplete(self, stream: str) -> None:
        """Mark a capture's stored figures as lacking exported inferences, until its read ends."""
        self._db.execute("UPDATE captures SET coverage = 0 WHERE stream = ?", [stream])

    def remove(self, stream: str) -> None:
        self._delete("stream = ?", stream)

    def expect_again(self, path: str) -> None:
        """Prepare for `retry` of a file, so that its next read replaces its entry in the history.

        Otherwise that read, which gets a new stream, would count as a second capture.
        """
        self._db.execute(
            """UPDATE captures SET expected_at = ?1
               WHERE stream IN (SELECT stream FROM files WHERE path = ?1)""",
            [os.fsencode(path)],
        )

    def store(self, path: str, update: Update, warnings: list[Diagnostic], now: float) -> None:
        """Store what a read adds. Call this in the transaction that saves the end of the read."""
        earlier, figures = self._earlier(os.fsencode(path), update), update.figures
        if not (earlier or figures):
            return
        if update.previous and not earlier:  # a file that was overwritten has nothing left to fix
            self._db.execute(
                """UPDATE captures SET about = json_remove(CAST(about AS TEXT), '$.warnings')
                   WHERE stream = ?1 AND NOT EXISTS (SELECT 1 FROM files WHERE stream = ?1)""",
                [update.previous],
            )
        about = dumps(self._about(earlier, update, warnings, now))
        number = earlier.number if earlier else None
        added = self._db.execute(
            """INSERT INTO captures (number, stream, capture_id, member, about, title)
               VALUES (?1, ?2, ?3, ?4, ?5, coalesce(
                 (SELECT title FROM streams WHERE name = ?2 ORDER BY destination LIKE 'otlp%'), ?6))
               ON CONFLICT (number) DO UPDATE SET stream = ?2, capture_id = ?3, member = ?4,
               about = ?5, title = excluded.title, expected_at = NULL, is_well_dated = NULL""",
            (number, update.stream, update.capture_id, update.member, about, update.title),
        )
        if not figures:
            return
        number = number or added.lastrowid or 0
        coverage = Coverage.OPEN if figures.can_grow else Coverage.CLOSED
        statement = "UPDATE captures SET read_at = ?, board = ?, coverage = ? WHERE number = ?"
        self._db.execute(statement, (now, figures.board, coverage, number))
        if not earlier:
            self._add_figures(number, update.title, figures, figures.at_ns)
        elif update.is_whole:
            # Reading it again must not move a capture to the date of its file's last touch.
            is_same = earlier.inferences == figures.inferences and earlier.models
            self._drop_figures("number = ?", number)
            self._add_figures(
                number, update.title, figures, (earlier if is_same else figures).at_ns
            )
        else:
            self._add_piece(number, figures.body)
            self._db.execute(
                """UPDATE captures SET inferences = inferences + ?, failed = failed + ?,
                   at_ns = max(at_ns, ?), stale = 1 WHERE number = ?""",
                (figures.inferences, figures.failed, figures.at_ns, number),
            )
        self._db.execute("UPDATE assessment SET stale = 1 WHERE NOT stale")

    def _earlier(self, path: bytes, update: Update) -> StoredCapture | None:
        """Return the stored capture that an update continues or replaces, if there is one.

        It normally has the same stream. After `retry` the stream is new, so the path identifies it.
        """
        found = self._captures("WHERE stream = ?", update.stream)
        if not found and not update.previous:
            if update.member:
                found = self._captures("WHERE member = ?", update.member)
            else:
                others = "SELECT stream FROM files WHERE path = ?1"
                found = self._captures(f"WHERE expected_at = ?1 OR stream IN ({others})", path)
        return max(found, key=attrgetter("number"), default=None)

    def _about(
        self, earlier: StoredCapture | None, update: Update, warnings: list[Diagnostic], now: float
    ) -> About:
        old = earlier.about if earlier else About()
        # A read that resumed repeats no warning, but sees the end and the sidecar anew.
        kept = {} if update.saw_all else old.warnings
        current = {text: code for text, code in kept.items() if code not in _SEEN_ANEW}
        current |= {str(warning): warning.code for warning in (*update.warnings, *warnings)}
        latest = dict(list(current.items())[-_MAX_WARNINGS:])
        return About(
            update.service or old.service, now if update.has_grown else old.grew_at, latest
        )

    def _add_figures(self, number: int, title: str, figures: Figures, at_ns: int) -> None:
        self._add_piece(number, figures.body)
        names = []
        for key, runs in figures.samples.items():
            if identity := figures.unnamed.get(key):
                identify_old_series(self._db, key, self._latest_run)
            series, name = series_for(self._db, key, title, identity, runs[0])
            names.append(name)
            self._db.executemany(
                "INSERT INTO samples VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (
                    (series, number, part, min(run.at_ns, at_ns), *run[1:9])
                    for part, run in enumerate(runs)
                ),
            )
        self._forget_pooled("number = ?", number)
        counts, models = (figures.inferences, figures.failed), ", ".join(dict.fromkeys(names))
        self._db.execute(
            """UPDATE captures SET at_ns = ?, inferences = ?, failed = ?, typical_ns = ?, kind = ?,
               models = ?, stale = 0 WHERE number = ?""",
            (at_ns, *counts, figures.typical_ns, figures.kind, models, number),
        )

    def _latest_run(self, series: int) -> tuple[str, RunStats] | None:
        """Return the title and the figures of a series' latest capture that has op detail."""
        rows = self._db.execute(
            """SELECT capture, title, series.board, stem, format FROM samples
               JOIN series ON series.number = series JOIN captures ON captures.number = capture
               WHERE series = ? ORDER BY samples.at_ns DESC""",
            [series],
        )
        for number, title, *key in rows:
            if runs := by_series(self.capture_stats(number), title).get(SeriesKey(*key)):
                return title, runs[0]
        return None

    def identities(self) -> Iterator[tuple[SeriesKey, str, str, Identity | None]]:
        """Yield what identifies each series, so that several histories can be joined.

        That is its key, its stem, the title of its latest capture, and for an unnamed model its
        ops.
        """
        statement = "SELECT number, stem, board, model, format FROM series ORDER BY number"
        for number, stem, *key in self._db.execute(statement).fetchall():
            title, stats = self._latest_run(number) or ("", None)
            identity = Identity.of(stats) if stats and not stats.model else None
            yield SeriesKey(*key), stem, title, identity

    def _add_piece(self, number: int, body: bytes) -> None:
        slices = (body[start : start + _ROW_BYTES] for start in range(0, len(body), _ROW_BYTES))
        rows = ((number, len(part), part) for part in slices)
        self._db.executemany("INSERT INTO pieces VALUES (NULL, ?, ?, ?)", rows)

    def _delete(self, condition: str, value: object) -> bool:
        """Delete the captures that meet an SQL condition, and return whether there were any."""
        self._drop_figures(condition, value)
        if deleted := self._db.execute(f"DELETE FROM captures WHERE {condition}", [value]).rowcount:
            self._db.execute("UPDATE assessment SET stale = 1")
        return deleted > 0

    def _drop_figures(self, condition: str, *values: object) -> None:
        self._forget_pooled(condition, *values)
        for table in ("samples", "pieces"):
            chosen = f"SELECT number FROM captures WHERE {condition}"
            self._db.execute(f"DELETE FROM {table} WHERE capture IN ({chosen})", values)

    def _forget_pooled(self, condition: str, *values: object) -> None:
        """Delete the stored latencies of the combined runs that these captures are a part of."""
        self._db.execute(
            f"""DELETE FROM pooled WHERE (series, name, at_ns) IN (
                SELECT series, name, pooled.at_ns FROM samples JOIN pooled USING (series, name)
                WHERE capture IN (SELECT number FROM captures WHERE {condition})
                AND pooled.at_ns - samples.at_ns BETWEEN 0 AND {_SAME_RUN_NS})""",
            values,
        )

    # Upkeep

    def refresh(self) -> None:
        """Update the stored latencies before the history is assessed.

        For each capture that has grown, the figures of its reads are merged. Each new capture's
        date is checked.
        """
        for capture in self._captures("WHERE stale"):
            figures = Figures(self._pieces(capture.number), capture.title, is_final=False)
            self._drop_figures("number = ?", capture.number)
            self._add_figures(capture.number, capture.title, figures, figures.at_ns)
        self._db.executemany(
            "UPDATE captures SET is_well_dated = ? WHERE number = ?",
            [(is_well_dated(one), one.capture) for one in self._stamps(_UNCHECKED)],
        )

    def forget(self, read_before: float) -> None:
        """Delete the captures that were read before this time. Their own dates may be wrong."""
        if self._delete("read_at < ?", read_before):
            self._db.execute(f"DELETE FROM series WHERE {_EMPTY}")

    def thin(self, keep: Collection[int], max_bytes: float = DETAIL_BYTES) -> None:
        """Drop the op detail of the oldest captures, until the rest fits in `max_bytes`.

        Each series keeps the detail of its latest runs and of one run a month, even beyond that
        size. So do the captures whose numbers are in `keep`.
        """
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
        """Return all series, or only the one with this key.

        With `recent`, each has only its latest runs, as many as the search for changes looks at.
        """
        chosen = "WHERE board = ? AND model = ? AND format = ?" if key else ""
        statement = f"SELECT number, board, model, format FROM series {chosen} ORDER BY 2, 3, 4"
        doubtful = self._db.execute(
            f"""SELECT DISTINCT series FROM captures CROSS JOIN samples ON capture = number
                WHERE {_DOUBTFUL}"""
        )
        to_redate = {number for (number,) in doubtful}
        found = []
        for number, *names in self._db.execute(statement, key or ()).fetchall():
            key, samples = SeriesKey(*names), self._samples(number, number in to_redate)
            runs = [
                of_run[0] if len(of_run) == 1 else self._joined(number, key, of_run)
                for of_run in _by_run(samples, SEARCHED_RUNS if recent else None)
            ]
            if runs:
                found.append(Series.of(key, runs))
        return found

    def _samples(self, series: int, check_dates: bool) -> Iterable[Run]:
        """Return a series' samples, the newest first."""
        rows = self._db.execute(
            f"""SELECT {_RUN}, capture, part FROM samples WHERE series = ?
                ORDER BY at_ns DESC, capture DESC, part DESC""",
            [series],
        )
        samples = (Run._make((*row[:-2], row[-2:-1], row[-1:], False, None)) for row in rows)
        if not check_dates:
            return samples
        stamps = self._stamps("number IN (SELECT capture FROM samples WHERE series = ?)", series)
        redated = redate(stamps, time.time_ns())
        return _with_dates(samples, redated) if redated else samples

    def _stamps(self, condition: str, *values: object) -> list[Stamp]:
        rows = self._db.execute(
            f"""SELECT number, title, at_ns, CAST(read_at * 1e9 AS INTEGER), instr(about, ?) > 0
                FROM captures WHERE {condition}""",
            (dumps(Code.NO_CLOCK), *values),
        )
        return list(map(Stamp._make, rows))

    def _joined(self, series: int, key: SeriesKey, samples: list[Run]) -> Run:
        """Combine the samples that have one run name into a single run.

        Its latency is computed from all of their inferences together. That is slow, so it is
        stored.
        """
        counts = [run.fallback_ops for run in samples if run.fallback_ops is not None]
        captures, parts = zip(*sorted(run.captures + run.parts for run in samples), strict=True)
        run = samples[0]._replace(
            inferences=sum(run.inferences for run in samples),
            fallback_ops=max(counts, default=None),
            captures=captures,
            parts=parts,
        )
        which = series, run.name, run.at_ns, len(samples)
        figures = self._db.execute(
            """SELECT typical_ns, low_ns, high_ns FROM pooled
               WHERE series = ? AND name = ? AND at_ns = ? AND samples = ?""",
            which,
        ).fetchone()
        if not figures:
            pooled = Run.of(stats) if (stats := self.run_stats(key, run)) else run
            figures = pooled.typical_ns, pooled.low_ns, pooled.high_ns
            if self._is_writer:
                statement = "INSERT OR REPLACE INTO pooled VALUES (?, ?, ?, ?, ?, ?, ?)"
                self._db.execute(statement, (*which, *figures))
        return run._replace(typical_ns=figures[0], low_ns=figures[1], high_ns=figures[2])

    def run_stats(self, key: SeriesKey, run: Run) -> RunStats | None:
        """Return a run's full figures, unless they were thinned out."""
        statement = "SELECT stem FROM series WHERE number = ?"
        (stem,) = self._db.execute(statement, [series_number(self._db, key)]).fetchone() or [""]
        merged = None
        for number, parts in groupby(zip(run.captures, run.parts, strict=True), itemgetter(0)):
            if not (capture := self.numbered(number)):
                continue
            found = by_series(self.capture_stats(number), capture.title)
            of_series = found.get(key._replace(model=stem), [])
            for stats in (of_series[part] for _, part in parts if part < len(of_series)):
                if merged and stats.kind is merged.kind:
                    merged.merge(stats)
                merged = merged or stats
        return merged

    def arrivals(self, is_live: bool = True) -> dict[str, Arrival]:
        """Return the dates of each named board's latest capture, and whether it had a latency."""
        rows = self._db.execute(
            """SELECT board, max(at_ns), read_at, title, models != '' FROM captures
               WHERE board != '' GROUP BY board"""
        )
        found = {}
        for board, at_ns, read_at, title, has_latency in rows.fetchall():
            # A program may write one profile for each session, even for one that it never runs.
            timed = self._db.execute(
                "SELECT title FROM captures WHERE at_ns >= ? AND board = ? AND models != ''",
                (at_ns - TOGETHER_NS, board),
            )
            is_timed = has_latency or any(
                PurePath(other).parent == PurePath(title).parent for (other,) in timed
            )
            found[board] = Arrival(at_ns, round(read_at * 1e9), bool(is_timed), is_live)
        return found

    def unreadable_files(self) -> dict[str, int]:
        """Return the path and the date of each file that is still there and gave no capture."""
        rows = self._db.execute(
            """SELECT path, version, code FROM files
               WHERE problem NOT NULL AND missing_since IS NULL"""
        )
        return {
            os.fsdecode(path): Version.parse(version).modified_ns
            for path, version, code in rows
            if code not in EXPECTED
        }

    def capture_stats(self, number: int) -> list[RunStats]:
        """Return a capture's runs, combined as `summary` combines them."""
        return pool_capture(self._pieces(number))

    def failed_indexes(self, number: int) -> list[int]:
        failed = (run for run in self._pieces(number) if run.kind is Kind.FAILED)
        return sorted(index for run in failed for s in run.sessions for index in s.indexes)

    def _pieces(self, number: int) -> list[RunStats]:
        rows = self._db.execute("SELECT body FROM pieces WHERE capture = ? ORDER BY id", [number])
        return unpack(b"".join(body for (body,) in rows), hints_for)

    def detailed(self, key: SeriesKey) -> set[int]:
        """Return the numbers of the series' captures that still have their op detail."""
        rows = self._db.execute(
            "SELECT DISTINCT capture FROM samples JOIN pieces USING (capture) WHERE series = ?",
            [series_number(self._db, key)],
        )
        return {number for (number,) in rows}

    def series_of(self, number: int) -> list[tuple[SeriesKey, str | None]]:
        """Return the series that a capture has runs of, each with the run's name."""
        rows = self._db.execute(
            """SELECT DISTINCT board, model, format, name FROM samples
               JOIN series ON number = series WHERE capture = ? ORDER BY 1, 2""",
            [number],
        )
        return [(SeriesKey(*row[:3]), row[3]) for row in rows]

    # The assessment

    def assessment(self) -> Assessment:
        """Return the stored assessment, or an empty one if there is none or it cannot be read."""
        statement = "SELECT body, unread, outdated FROM assessment"
        body, is_behind, is_outdated = self._db.execute(statement).fetchone()
        stored = Assessment()
        with suppress(ValueError):
            stored = loads(body or b"", Assessment)
        if is_outdated:  # none of its changes is final
            stored.changes[:] = [replace(c, runs=min(c.runs, SETTLED_RUNS)) for c in stored.changes]
        return replace(stored, catching_up=bool(is_behind))

    def searched_series(self) -> list[Series]:
        """Return the series to search for changes, each with only its latest runs.

        If an earlier release made the last assessment, all runs are returned, to be searched
        afresh.
        """
        (is_outdated,) = self._db.execute("SELECT outdated FROM assessment").fetchone()
        return self.series(recent=not is_outdated)

    def is_assessed(self) -> bool:
        return not self._db.execute("SELECT stale FROM assessment").fetchone()[0]

    def save_assessment(self, assessment: Assessment) -> None:
        statement = "UPDATE assessment SET body = ?, stale = 0, outdated = 0"
        self._db.execute(statement, [dumps(assessment)])

    def has_unread(self) -> bool:
        return bool(self._db.execute("SELECT unread FROM assessment").fetchone()[0])

    def note_unread(self, has_unread: bool) -> None:
        self._db.execute("UPDATE assessment SET unread = ?", [has_unread])

    # Captures

    def find(self, capture_id: str) -> StoredCapture | None:
        found = self._captures("WHERE capture_id = ? ORDER BY number DESC LIMIT 1", capture_id)
        return found[0] if found else None

    def numbered(self, number: int) -> StoredCapture | None:
        return next(iter(self._captures("WHERE number = ?", number)), None)

    def latest(self, limit: int) -> list[StoredCapture]:
        """Return the captures that were read last, whatever their dates."""
        return self._captures("ORDER BY read_at DESC, at_ns DESC, number DESC LIMIT ?", limit)

    def captures(self, search: str = "", limit: int = 100, offset: int = 0) -> list[StoredCapture]:
        """Return a page of captures, the newest first, that match every word of a search.

        A word may be in the title, the board, the models or the id. A search for a board's exact
        name finds only that board. `run1` does not find `run12`. Words under 8 characters are not
        looked for in ids, where they would often occur by chance.
        """
        order = "ORDER BY at_ns DESC, number DESC LIMIT ? OFFSET ?"
        if search and self._captures("WHERE board = ? LIMIT 1", search):
            return self._captures(f"WHERE board = ? {order}", search, limit, offset)
        if not search.isascii():  # SQLite's own is faster, but knows only ASCII
            self._db.create_function("lower", 1, str.casefold)
        conditions, values = ["1"], []
        for word in search.casefold().split()[:8]:
            conditions.append(
                "(lower(title || ' ' || board || ' ' || models || ' ') GLOB ?"
                " OR instr(capture_id, ?))"
            )
            literal = re.sub(r"[*?[]", r"[\g<0>]", word[:_MAX_WORD])
            ending = "[^0-9]*" if word[-1].isdigit() else "*"
            values += [f"*{literal}{ending}", word if len(word) >= 8 else " "]
        return self._captures(f"WHERE {' AND '.join(conditions)} {order}", *values, limit, offset)

    def _captures(self, clauses: str, *values: object) -> list[StoredCapture]:
        rows = self._db.execute(f"{_CAPTURE} {clauses}", values)
        return [StoredCapture._make((*row[:-1], loads(row[-1], About))) for row in rows]


def _by_run(newest_first: Iterable[Run], limit: int | None) -> list[list[Run]]:
    """Group samples into the latest runs, and return those with the oldest first."""
    runs: list[list[Run]] = []
    by_name: dict[object, list[Run]] = {}
    for sample in newest_first:
        which = sample.name, sample.basis, sample.inferred
        same = by_name.get(which) if sample.name else None
        if same and same[0].at_ns - sample.at_ns <= _SAME_RUN_NS:
            same.append(sample)
        elif len(runs) == limit:
            break
        else:
            runs.append([sample])
            by_name[which] = runs[-1]
    return runs[::-1]


def _with_dates(samples: Iterable[Run], redated: dict[Stamp, Redating]) -> list[Run]:
    """Give runs the corrected dates of their captures, and return all runs, the newest first."""
    moves = {old.capture: (new.at_ns - old.at_ns, new.fault) for old, new in redated.items()}
    moved = []
    for run in samples:
        shift_ns, fault = moves.get(run.captures[0], (0, None))
        moved.append(run._replace(at_ns=run.at_ns + shift_ns, clock_fault=fault))
    return sorted(moved, key=attrgetter("at_ns"), reverse=True)


_SPARED = f"""
    SELECT capture FROM (
        SELECT capture, row_number() OVER (PARTITION BY series ORDER BY at_ns DESC) AS age,
               row_number() OVER (PARTITION BY series, at_ns / {_KEEP_ONE_EVERY_NS}
                                  ORDER BY at_ns) AS in_month
        FROM samples WHERE capture IN (SELECT capture FROM pieces))
    WHERE age <= {_ALWAYS_DETAILED_RUNS} OR in_month = 1"""
