"""Prepare a lab's history for the daemon's page and for `history --html`."""

from collections import Counter, defaultdict
from typing import NamedTuple

from nputrace._analysis.comparison.diff import compare_phases
from nputrace._analysis.history.assessment import LatencyChange, Trend
from nputrace._analysis.history.report import Report
from nputrace._analysis.history.series import Run, Series, SeriesKey
from nputrace._analysis.history.view import Sections
from nputrace._analysis.inference.buckets import grouped
from nputrace._state.history import History
from nputrace._state.history_joined import JoinedHistory
from nputrace._web.rendering import render_file
from nputrace._web.reports import DiffReport, diff_report

ROWS = 15


class Cell(NamedTuple):
    trend: Trend
    #: Those that cover it, the most urgent first.
    changes: list[LatencyChange]
    is_overdue: bool


class Grid:
    """The table of a lab's boards by its models. A cell holds one `Cell` for each format."""

    def __init__(self, report: Report) -> None:
        urgent_first = sorted(
            (change for change in report.changes if not change.accepted),
            key=lambda c: (c.direction == "slower", c.confirmed, abs(c.change)),
            reverse=True,
        )
        changes = grouped((one.key, change) for change in urgent_first for one in change.series)
        cells = defaultdict(list)
        for trend in report.trends:
            is_overdue = trend.overdue_at_ns is not None and report.now_ns > trend.overdue_at_ns
            cells[trend.key[:2]].append(Cell(trend, changes[trend.key], is_overdue))
        self.models = [model.name for model in report.models if not model.retired]
        boards_of = Counter(trend.key.model for trend in report.trends)
        self.models.sort(key=lambda model: boards_of[model] == 1)  # stray captures come last
        boards = [board for board in report.boards if not board.retired]
        self.rows = [(b, [cells[b.name, model] for model in self.models]) for b in boards]


class Witness(NamedTuple):
    """The model and board that show a latency change best, with the diff of two runs across it."""

    series: Series
    diff: list[DiffReport] | None

    @classmethod
    def of(cls, change: LatencyChange, history: History | JoinedHistory) -> "Witness | None":
        evidence = change.evidence
        source = evidence or change.series[0]
        key = SeriesKey(source.board, source.model, source.format)
        for series in history.series(key):
            base = evidence and run_named(series, evidence.base_run)
            new = evidence and run_named(series, evidence.new_run)
            diff = op_diff(history, key, base, new, change.confirmed) if base and new else None
            return cls(series, diff)
        return None


def run_named(series: Series, label: str) -> Run | None:
    return next((run for run in reversed(series.runs) if run.label == label), None)


def op_diff(
    history: History | JoinedHistory, key: SeriesKey, base: Run, new: Run, is_proven: bool = False
) -> list[DiffReport] | None:
    """Compare the ops of two runs, or return None if either's op detail was thinned out."""
    before, after = history.run_stats(key, base), history.run_stats(key, new)
    if not (before and after):
        return None
    comparisons, labels = compare_phases(before, after), (base.label, new.label)
    return [one for c in comparisons for one in diff_report(c, ROWS, labels, is_proven)]


def history_file(report: Report, history: History | JoinedHistory, top: int) -> str:
    sections = Sections(report.changes)
    shown = [*sections.slower, *sections.unconfirmed, *sections.faster][:top]
    witnesses = [(change, witness) for change in shown if (witness := Witness.of(change, history))]
    grid, now_ns = Grid(report), report.now_ns
    return render_file("history.html", report=report, grid=grid, witnesses=witnesses, now_ns=now_ns)
