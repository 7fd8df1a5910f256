"""Keep the history's assessment up to date, and log what is new in it."""

import logging
import shutil
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from math import inf

from nputrace._analysis.history import view
from nputrace._analysis.history.assessment import Assessment, LatencyChange, assess
from nputrace._analysis.history.report import Report
from nputrace._analysis.history.series import Series, SeriesKey
from nputrace._config.precedence import boards_of
from nputrace._config.roots import Root
from nputrace._state.database import State, is_storage_error
from nputrace._state.history import DETAIL_BYTES
from nputrace._state.history_decisions import readable_decisions, write_decisions
from nputrace._state.upgrade.decisions import upgrade_decisions

#: An assessment waits until reads have paused, but no longer than this.
_MAX_DELAY_S = 60.0
#: With a backlog of so many captures it waits longer, since a part of a lab gives other verdicts.
_BACKLOG, _CATCH_UP_S = 50, 900.0
#: The most of the daemon's time that assessing may take.
_CPU_SHARE = 0.02
_CHECK_GAP_S, _SILENCE_GAP_S, _TIDY_GAP_S = 1.0, 60.0, 3600.0

_log = logging.getLogger(__name__)


class Historian:
    def __init__(self, state: State, retention_s: float, roots: Sequence[Root]) -> None:
        self._state, self._retention_s, self._roots = state, retention_s, roots
        self._assessment = state.history.assessment()
        self._silent: set[tuple[str, str]] = set()
        self._check_at = self._silence_at = self._tidy_at = self._files_at = -inf
        self._unreadable = self._assessment.unreadable
        self._stale_since = self._caught_up_at = inf
        # This must come before the first assessment, which replaces the remembered changes.
        if upgrade_decisions(decisions := readable_decisions(state.directory), state.history):
            try:
                write_decisions(state.directory, decisions)
            except OSError as error:
                _log.warning("accepted changes alert until the next start: %s", error)

    def step(self, now: float, is_reading: bool, waiting: int, has_new: bool) -> None:
        """Search the history for latency changes and silent boards, if that is due.

        `waiting` counts the captures still to be read, and `has_new` says whether one of them was
        never read. Logs that merely keep growing do not count as a backlog, or the daemon would
        never catch up.
        """
        if now >= self._check_at:
            self._check(now, is_reading, waiting)
        self._note_unread(has_new or (is_reading and waiting >= _BACKLOG))

    def _note_unread(self, is_behind: bool) -> None:
        """Store whether the assessment lacks captures that wait to be read, so that reports say so.

        The flag is set as soon as the daemon is behind, and cleared only once it has assessed all
        that it read.
        """
        history = self._state.history
        if is_behind != history.has_unread() and (is_behind or history.is_assessed()):
            with suppress(sqlite3.OperationalError):  # on a full disk, sending must still go on
                history.note_unread(is_behind)

    def _check(self, now: float, is_reading: bool, waiting: int) -> None:
        self._check_at = now + _CHECK_GAP_S
        if not self._state.history.is_assessed():
            self._stale_since = min(self._stale_since, now)
        delay_s = _CATCH_UP_S if waiting >= _BACKLOG else _MAX_DELAY_S
        if not is_reading or now >= self._stale_since + delay_s:
            began_s = time.thread_time()
            self._update(now)
            self._check_at += (time.thread_time() - began_s) / _CPU_SHARE
        # Until the captures that came while the daemon was down are read, boards only seem silent.
        self._caught_up_at = min(self._caught_up_at, now + _CATCH_UP_S * is_reading)
        if now >= max(self._silence_at, self._caught_up_at):
            self._silence_at = now + _SILENCE_GAP_S
            self._log_silence()

    def make_room(self) -> None:
        """Thin out the op detail now, since the state's disk is nearly full."""
        # If not even this can be written, sending must still go on.
        with suppress(sqlite3.OperationalError), self._state.transaction():
            self._state.history.refresh()  # detail that is still to be summed is never thinned
            self._thin(self._assessment, self._state.history.series(recent=True))

    def _thin(self, assessment: Assessment, all_series: list[Series]) -> None:
        """Drop old op detail beyond its budget, which leaves room for the queue on a small disk."""
        disk_bytes = shutil.disk_usage(self._state.directory).total or inf
        max_bytes = min(DETAIL_BYTES, disk_bytes / 4)
        self._state.history.thin(_evidence(assessment, all_series), max_bytes)

    def finish(self, now: float, has_new: bool = False) -> None:
        """Assess the history now, as `--once` does before it exits."""
        self._tidy_at = self._files_at = -inf
        self._update(now)
        self._note_unread(has_new)
        self._log_silence()

    def _update(self, now: float) -> None:
        history, self._stale_since = self._state.history, inf
        if is_tidying := now >= self._tidy_at:
            self._tidy_at = now + _TIDY_GAP_S
            with self._state.transaction():
                history.forget(now - self._retention_s)
        before = self._unreadable
        if now >= self._files_at:
            self._files_at, self._unreadable = now + _SILENCE_GAP_S, self._unreadable_boards()
        is_current = history.is_assessed() and self._unreadable == before
        if is_current and (self._assessment.trends or not is_tidying):
            return
        with self._state.transaction():
            history.refresh()
            known, all_series = self._assessment.changes, history.searched_series()
        try:
            arrivals = history.arrivals()
            assessment = assess(all_series, history.run_stats, known, arrivals, self._unreadable)
        except Exception as error:  # no figure from a file may keep the daemon from exporting
            if is_storage_error(error):
                raise
            _log.error("the run history could not be assessed (%r); this is a bug", error)
            assessment = self._assessment
        with self._state.transaction():
            history.save_assessment(assessment)
            if is_tidying or assessment.changes != known:
                self._thin(assessment, all_series)
        self._assessment, self._silence_at = assessment, min(self._silence_at, now)
        self._log_changes(known)

    def _unreadable_boards(self) -> dict[str, int]:
        """Return each board that has files which gave no capture, with the latest one's date."""
        files = self._state.history.unreadable_files()
        boards: dict[str, int] = {}
        for root in self._roots:
            below = {
                root.relative(path): at_ns for path, at_ns in files.items() if root.holds(path)
            }
            boards |= boards_of(below, root.settings)
        return boards

    def _log_changes(self, known: list[LatencyChange]) -> None:
        before = {change.id: change for change in known if change.confirmed}
        for change in self._assessment.changes:
            if change.confirmed and not before.pop(change.id, None):
                causes = "".join(f"; {''.join(words)}" for words in view.causes(change))
                text = "".join([*view.headline(change), " since ", *view.onset(change), causes])
                level = logging.WARNING if change.direction == "slower" else logging.INFO
                _log.log(level, "change %s: %s", change.id, text, extra=_fields(change, "change"))
        for change in before.values():
            text, fields = "".join(view.headline(change)), _fields(change, "change_ended")
            _log.info("change %s no longer holds: %s", change.id, text, extra=fields)

    def _log_silence(self) -> None:
        decisions = readable_decisions(self._state.directory)
        current = Report(self._assessment, decisions, time.time_ns())
        for kind, one in current.presences:
            key, fields = (kind, one.name), {"event": "silent", kind: one.name}
            if one.silent and key not in self._silent:
                self._silent.add(key)
                text = "".join(view.silence(kind, one, current.now_ns))
                _log.warning("silent: %s", text, extra={"fields": fields})
            elif key in self._silent and not one.silent:
                self._silent.remove(key)
                fields["event"] = "silent_ended"
                state = "retired" if one.retired else "no longer silent"
                _log.info("%s %s is %s", *key, state, extra={"fields": fields})


def _fields(change: LatencyChange, event: str) -> dict[str, object]:
    names = "id", "direction", "scope", "boards", "models", "first_run", "change"
    return {"fields": {"event": event} | {name: getattr(change, name) for name in names}}


def _evidence(assessment: Assessment, all_series: list[Series]) -> set[int]:
    """Return the captures whose op detail explains a current change, and so must be kept."""
    runs_of = {series.key: series.runs for series in all_series}
    return {
        number
        for one in filter(None, (change.evidence for change in assessment.changes))
        for run in runs_of.get(SeriesKey(one.board, one.model, one.format), ())
        if run.label in (one.base_run, one.new_run)
        for number in run.captures
    }
