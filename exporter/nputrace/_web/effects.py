"""Lay out a diff's chart of what added and saved time, in percent of its width."""

from typing import NamedTuple

from nputrace._analysis.comparison.changed_rows import RowChange
from nputrace._analysis.comparison.diff import Comparison
from nputrace._analysis.inference.totals import least_certain
from nputrace._analysis.reports.blocks import TableRow
from nputrace._analysis.reports.changed_rows import Listing, change_row, listings
from nputrace._analysis.reports.common import mark
from nputrace._model.units import Unit


class Bar(NamedTuple):
    #: Its name and tags, as the table has them.
    row: TableRow
    effect_ns: int
    #: "change" for a row of the table, "uncertain" if noise could explain it, "rest" or "total".
    kind: str
    mark: str | None = None


class Effects(NamedTuple):
    #: What the bars are: "Ops", "Op types" or "Levels", or the levels beside one of the other two.
    title: str
    bars: list[Bar]
    unit: Unit
    #: The most time that a bar saves, and the range from there to the most that one adds.
    saved_ns: int
    range_ns: int

    def x(self, effect_ns: int) -> float:
        return round(100 * (self.saved_ns + effect_ns) / self.range_ns, 2)


def effects(comparison: Comparison, unit: Unit, top: int) -> Effects | None:
    """Return the chart of the finest table that explains most of the change, or else the finest.

    There is none if no row's time changed.
    """
    tables = [one for one in listings(comparison, top) if any(c.effect_ns for c in one.shown)]
    if not tables:
        return None
    levels = tables.pop(0).shown if tables[1:] and tables[0].title == "Levels" else []
    title, shown, _, total_ns, _ = max(reversed(tables), key=lambda t: _explains_most(t, levels))
    if levels and total_ns is not None:
        # A level's effect is that of its self time, so it does not count any op twice.
        title = f"Levels and {title.lower()}"
        shown = sorted([*levels, *shown], key=lambda change: abs(change.effect_ns), reverse=True)
    bars = [
        Bar(
            change_row(change, [], unit),
            change.effect_ns,
            "uncertain" if change.uncertain else "change",
            mark(change.timing),
        )
        for change in shown
    ]
    if total_ns is not None and comparison.change is not None:
        timing = least_certain((comparison.base.timing, comparison.new.timing))
        rest_mark = mark(least_certain([timing, *(change.timing for change in shown)]))
        rest_ns = total_ns - sum(change.effect_ns for change in shown)
        if unit(abs(rest_ns), signed=True) != unit(0, signed=True):
            bars.append(Bar(TableRow("everything else", []), rest_ns, "rest", rest_mark))
        if len(bars) > 1:
            bars.append(
                Bar(TableRow("Change of the mean inference", []), total_ns, "total", mark(timing))
            )
    effects_ns = [0, *(bar.effect_ns for bar in bars)]
    return Effects(title, bars, unit, -min(effects_ns), max(effects_ns) - min(effects_ns))


def _explains_most(table: Listing, levels: list[RowChange]) -> bool:
    explained_ns = sum(abs(change.effect_ns) for change in (*levels, *table.shown))
    return 2 * explained_ns >= abs(table.total_ns or 0)
