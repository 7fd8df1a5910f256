"""Lay out a diff's bar chart, which shows how much time each op added or saved."""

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


class Effects:
    """The bar chart of a diff. Its title says whether the bars are ops, op types or levels."""

    def __init__(self, title: str, bars: list[Bar], unit: Unit) -> None:
        self.title, self.bars, self.unit = title, bars, unit
        effects_ns = [0, *(bar.effect_ns for bar in bars)]
        self._least_ns, self._most_ns = min(effects_ns), max(effects_ns)

    def x(self, effect_ns: int) -> float:
        return round(100 * (effect_ns - self._least_ns) / (self._most_ns - self._least_ns), 2)


def effects(comparison: Comparison, unit: Unit, top: int) -> Effects | None:
    """Return the bar chart of how much time each op and level added or saved, or None if none did.

    Op types are charted instead of ops if they explain most of the change and the listed ops do
    not.
    """
    tables = [one for one in listings(comparison, top) if any(c.effect_ns for c in one.shown)]
    if not tables:
        return None
    levels = tables.pop(0).shown if tables[1:] and tables[0].title == "Levels" else []
    table = max(reversed(tables), key=lambda one: _explains_most(one, levels))
    if levels and table.total_ns is not None:
        # A level's effect is that of its self time, so it does not count any op twice.
        both = sorted([*levels, *table.shown], key=lambda row: abs(row.effect_ns), reverse=True)
        table = table._replace(title=f"Levels and {table.title.lower()}", shown=both)
    bars = []
    for row in table.shown:
        kind = "uncertain" if row.uncertain else "change"
        bars.append(Bar(change_row(row, [], unit), row.effect_ns, kind, mark(row.timing)))
    if table.total_ns is not None and comparison.change is not None:
        timing = least_certain((comparison.base.timing, comparison.new.timing))
        if table.rest_ns:
            rest_mark = mark(least_certain([timing, *(row.timing for row in table.shown)]))
            bars.append(Bar(TableRow("everything else", []), table.rest_ns, "rest", rest_mark))
        if len(bars) > 1:
            total = TableRow("Change of the mean inference", [])
            bars.append(Bar(total, table.total_ns, "total", mark(timing)))
    return Effects(table.title, bars, unit)


def _explains_most(table: Listing, levels: list[RowChange]) -> bool:
    explained_ns = sum(abs(change.effect_ns) for change in (*levels, *table.shown))
    return 2 * explained_ns >= abs(table.total_ns or 0)
