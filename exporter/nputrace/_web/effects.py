"""The geometry of a diff's chart of what added and saved time, in percent of its width."""

from typing import NamedTuple

from nputrace._analysis.diff import Comparison
from nputrace._analysis.sums import least_certain
from nputrace._analysis.units import Unit
from nputrace._analysis.views.blocks import Row
from nputrace._analysis.views.parts import mark
from nputrace._analysis.views.rows import Listing, change_row, listings


class Bar(NamedTuple):
    #: Its name and tags, as the table has them.
    row: Row
    effect_ns: int
    #: "change" for a row of the table, "uncertain" if noise could explain it, "rest" or "total".
    kind: str
    mark: str | None = None


class Effects(NamedTuple):
    #: What the bars are: "Ops", "Op types" or "Levels".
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
    title, shown, _, total_ns, _ = max(reversed(tables), key=_explains_most)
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
        timings = comparison.base.timing, comparison.new.timing, *(c.timing for c in shown)
        inferred = mark(least_certain(timings))
        rest_ns = total_ns - sum(change.effect_ns for change in shown)
        if unit(abs(rest_ns), signed=True) != unit(0, signed=True):
            bars.append(Bar(Row("everything else", []), rest_ns, "rest", inferred))
        if len(bars) > 1:
            bars.append(Bar(Row("Change of the mean inference", []), total_ns, "total", inferred))
    effects_ns = [0, *(bar.effect_ns for bar in bars)]
    return Effects(title, bars, unit, -min(effects_ns), max(effects_ns) - min(effects_ns))


def _explains_most(table: Listing) -> bool:
    return 2 * sum(abs(change.effect_ns) for change in table.shown) >= abs(table.total_ns or 0)
