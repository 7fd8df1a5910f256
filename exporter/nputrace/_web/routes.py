"""Serve the pages, metrics and health checks of `watch --listen`.

Each request for a page opens its own read-only connection to the state database.
"""

import shlex
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from io import RawIOBase
from pathlib import Path
from typing import Any

import bottle
from prometheus_client import generate_latest

from nputrace._analysis.history.assessment import Affected
from nputrace._analysis.history.report import Report
from nputrace._analysis.history.series import Run, Series, SeriesKey
from nputrace._config import ConfigError
from nputrace._config.listen import TRACE_ID, Listening
from nputrace._daemon.health import Health
from nputrace._daemon.plan import WatchPlan
from nputrace._export.delivery import short_name
from nputrace._export.directory import TraceDirectory
from nputrace._state import status
from nputrace._state.deliveries import deliveries, files_of
from nputrace._state.history import History, StoredCapture
from nputrace._state.history_decisions import read_decisions
from nputrace._web.captures import Whereabouts, main_run, trace_directory
from nputrace._web.lab import Grid, Witness, op_diff, run_named
from nputrace._web.rendering import render, unix_ns
from nputrace._web.reports import summary_reports
from nputrace._web.server import application, download, text
from nputrace._web.viewer import viewer_page

_PAGE_ROWS, _LATEST_CAPTURES, _MOST_RUNS, _TABLE_ROWS = 50, 8, 12, 6
_CAPTURE_ID = "<capture_id:re:[0-9a-f]{16}>"


def daemon_site(
    listening: Listening, plan: WatchPlan, state: Path, health: Health
) -> bottle.Bottle:
    app, scraping, traces = application(), threading.Lock(), trace_directory(plan.destinations)

    def answer(page: Callable[..., object], **parts_of_path: str) -> object:
        try:
            with closing(status.snapshot(state)) as db:
                return page(_Pages(listening, plan, state, db), **parts_of_path)
        except (ConfigError, sqlite3.Error) as error:
            raise text(f"the state cannot be read: {error}", 503) from None

    def metrics() -> bytes:
        bottle.response.content_type = "text/plain; version=0.0.4; charset=utf-8"
        with scraping:  # two at once would each take a part of the other's figures
            return generate_latest()

    suffix = traces.format.suffix if traces else ".perfetto.json"
    for path, page in (
        ("/", _Pages.overview),
        ("/change", _Pages.change),
        ("/series", _Pages.series),
        ("/captures", _Pages.captures),
        ("/capture", _Pages.capture),
        ("/files", _Pages.files),
        (f"/{_CAPTURE_ID}.html", _Pages.viewer),
        (f"/{_CAPTURE_ID}{suffix}", _Pages.trace),
    ):
        app.get(path)(partial(answer, page))
    app.get("/metrics")(metrics)
    app.get("/healthz")(lambda: _verdict(health.why_unhealthy()))
    app.get("/readyz")(lambda: _verdict(health.why_not_ready()))
    return app


class _Pages:
    """Answers one request, from one snapshot of the state."""

    def __init__(
        self, listening: Listening, plan: WatchPlan, state: Path, db: sqlite3.Connection
    ) -> None:
        self._listening, self._plan, self._state, self._db = listening, plan, state, db
        self._history, self._whereabouts = History(db), Whereabouts(db, plan.destinations)

    def overview(self) -> str:
        current, latest = self._report(), self._history.latest(_LATEST_CAPTURES)
        return _page(
            "overview.html",
            report=current,
            grid=Grid(current),
            captures=latest,
            conditions=self._whereabouts.conditions(latest),
            **self._status(),
        )

    def change(self) -> str:
        current = self._report()
        if not (change := next((c for c in current.changes if c.id == _query("id")), None)):
            raise _missing("This change no longer holds, or there never was one.")
        trends = {trend.key: trend for trend in current.trends}
        compared = _runs_around(change.series[0], self._history)
        if (witness := Witness.of(change, self._history)) and witness.diff and change.evidence:
            labels = change.evidence.base_run, change.evidence.new_run
            compared = [run_named(witness.series, label) for label in labels]
        return _page(
            "change.html",
            report=current,
            change=change,
            witness=witness,
            compared=compared,
            affected=[(one, trends[one.key]) for one in change.series if one.key in trends],
            state=shlex.quote(str(self._state)),
        )

    def series(self) -> str:
        key = SeriesKey(*map(_query, SeriesKey._fields))
        if not (series := next(iter(self._history.series(key)), None)):
            raise _missing("The history has no run of this model on this board.")
        for label in filter(None, map(_query, ("base", "new"))):
            if not run_named(series, label):
                raise _missing(f"This model has no run called {label} on this board.")
        current = self._report()
        usual = _runs_to_compare(series.comparable(), current)
        base = run_named(series, _query("base")) or usual[0]
        new = run_named(series, _query("new")) or usual[1]
        return _page(
            "series.html",
            report=current,
            series=series,
            changes=[c for c in current.changes if any(one.key == key for one in c.series)],
            base=base,
            new=new,
            detailed=self._history.detailed(key),
            diff=op_diff(self._history, key, base, new),
            page=_page_number(),
            rows=_PAGE_ROWS,
        )

    def captures(self) -> str:
        search, page = _query("q"), _page_number()
        found = self._history.captures(search, _PAGE_ROWS + 1, (page - 1) * _PAGE_ROWS)
        return _page(
            "captures.html",
            captures=found[:_PAGE_ROWS],
            conditions=self._whereabouts.conditions(found),
            search=search,
            page=page,
            has_more=len(found) > _PAGE_ROWS,
        )

    def capture(self) -> str:
        history, whereabouts = self._history, self._whereabouts
        if not (capture := history.numbered(_integer("n"))):
            raise _missing("There is no such capture, or it is past the retention.")
        runs, trace_url = history.capture_stats(capture.number), self._listening.trace_url
        run = main_run(capture, runs)
        root, stand_in_ns = whereabouts.opening(capture, run, whereabouts.backends)
        return _page(
            "capture.html",
            capture=capture,
            reports=summary_reports(runs, {}, _MOST_RUNS, _TABLE_ROWS, first=run),
            runs=runs,
            stand_in_ns=stand_in_ns,
            failed_indexes=history.failed_indexes(capture.number) if capture.failed else [],
            series=history.series_of(capture.number),
            files=files_of(self._db, capture.stream),
            deliveries=deliveries(self._db, capture.stream, capture.capture_id),
            condition=whereabouts.conditions([capture])[capture.number],
            writes_traces=bool(whereabouts.directory),
            lacks_trace_url=whereabouts.backends and not trace_url,
            backend_url=trace_url and root and trace_url.replace(TRACE_ID, root.trace_id.hex()),
        )

    def files(self) -> str:
        return _page("files.html", **self._status())

    def viewer(self, capture_id: str) -> str:
        directory, capture = self._find(capture_id)
        run = main_run(capture, self._history.capture_stats(capture.number))
        root, _ = self._whereabouts.opening(capture, run, [directory.name])
        format, window = directory.format, None
        if found := directory.snapshot(*self._whereabouts.file_key(capture)):
            with found[0] as file:
                window = (root and format.window_of(file, root)) or format.typical_window(file)
        name, perfetto_url = capture_id + format.suffix, self._listening.perfetto_url
        return viewer_page(capture.title, name, format, window, perfetto_url)

    def trace(self, capture_id: str) -> RawIOBase:
        directory, capture = self._find(capture_id)
        if not (found := directory.snapshot(*self._whereabouts.file_key(capture))):
            raise text("this trace is no longer in the trace directory", 404)
        file, size, tail = found
        return download(file, size, directory.format, capture.title, tail)

    def _report(self) -> Report:
        return Report(self._history.assessment(), read_decisions(self._state), time.time_ns())

    def _find(self, capture_id: str) -> tuple[TraceDirectory, StoredCapture]:
        """Return the trace directory and the capture with this id, or answer 404.

        Requests give only ids and never paths, so they cannot reach any other file.
        """
        directory = self._whereabouts.directory
        if not (directory and (capture := self._history.find(capture_id))):
            raise text("there is no such page", 404)
        return directory, capture

    def _status(self) -> dict[str, Any]:
        current = status.report(self._state, count_files=False)
        failed = sorted(current["failed"], key=lambda file: file["at"] or "", reverse=True)
        wait_ns = round(self._plan.unfinished_after_s * 1e9)
        return {
            "status": current,
            "destinations": list(map(_with_condition, current["destinations"])),
            "failed": [file for file in failed if not file["gone"]],
            "deleted": [file for file in failed if file["gone"]],
            "waiting": [
                file | {"until_ns": unix_ns(file["since"]) + wait_ns}
                for file in reversed(current["unfinished"])
            ],
        }


def _page(template: str, **values: Any) -> str:
    return render(template, now_ns=time.time_ns(), **values)


def _missing(cause: str) -> bottle.HTTPResponse:
    return bottle.HTTPResponse(_page("missing.html", cause=cause), 404)


def _with_condition(destination: dict[str, Any]) -> dict[str, Any]:
    # Times of this form sort as text.
    error_at, accepted_at = destination["last_error_at"], destination["last_accepted_at"] or ""
    if not destination["configured"]:
        condition = "unused"
    elif not error_at:
        condition = "up"
    elif destination["queued"] and error_at >= accepted_at:
        condition = "down"
    elif destination["set_aside"]:
        condition = "refusing"
    else:
        condition = "recovered" if accepted_at >= error_at else "refusing"
    return destination | {"name": short_name(destination["name"]), "condition": condition}


def _runs_around(affected: Affected, history: History) -> list[Run | None]:
    """Return a series' last run before a latency change, and its first run after.

    Either is None if the history no longer has it.
    """
    runs = [run for series in history.series(affected.key) for run in series.runs]
    before = [run for run in runs if run.at_ns < affected.first_run_at_ns]
    return [before[-1] if before else None, next(iter(runs[len(before) :]), None)]


def _runs_to_compare(series: Series, current: Report) -> tuple[Run, Run]:
    """Return the base and the new run that a series' page compares by default.

    The new run is the one that the request names, or else the latest. The base is the last run
    before the most recent unaccepted change. Without such a change, it is the run before the new
    one.
    """
    onsets = [
        series.index_at(affected.first_run_at_ns)
        for change in current.changes
        for affected in change.series
        if affected.key == series.key and not change.accepted
    ]
    new = run_named(series, _query("new")) or series.runs[-1]
    position = series.runs.index(new)
    before = max((onset for onset in onsets if onset <= position), default=position) - 1
    return series.runs[max(before, 0)], new


def _query(name: str) -> str:
    return str(bottle.request.query.getunicode(name, ""))


def _integer(name: str) -> int:
    digits = _query(name)
    return int(digits) if digits.isdecimal() and len(digits) < 13 else 0


def _page_number() -> int:
    return max(_integer("page"), 1)


def _verdict(why_not: str | None) -> bottle.HTTPResponse:
    return text(why_not, 503) if why_not else text("ok")
