"""Lay out the roofline chart on two logarithmic axes. Coordinates are percentages of its size."""

from math import ceil, floor, log10
from typing import NamedTuple

from nputrace._analysis.reports.common import mark
from nputrace._analysis.runs.roofline import WorkSummary
from nputrace._analysis.runs.summary import Breakdown, OpTime
from nputrace._model.units import Unit, percent, rate

_MOST_DOTS, _MOST_TICKS = 300, 6
_LEAST_RADIUS, _MOST_RADIUS = 3, 9


class OpDot(NamedTuple):
    x: float
    y: float
    radius: float
    name: str
    figures: str


class _LogAxis:
    """An axis between two powers of ten. Calling it gives a value's position, in percent."""

    def __init__(self, values: list[float]) -> None:
        self._first, self._last = floor(log10(min(values)) - 0.05), ceil(log10(max(values)) + 0.05)
        self.low, self.high = 10.0**self._first, 10.0**self._last

    def __call__(self, value: float) -> float:
        return round(100 * (log10(value) - self._first) / (self._last - self._first), 2)

    def ticks(self) -> list[tuple[float, str]]:
        powers = range(self._first, self._last + 1, ceil((self._last - self._first) / _MOST_TICKS))
        return [(self(10.0**n), f"{10.0**n:,.{max(-n, 0)}f}") for n in powers]


class RooflinePlot:
    """The chart of each op's rate against its multiply-accumulates per byte."""

    def __init__(self, ops: list[OpTime], work: WorkSummary, unit: Unit) -> None:
        points = [(op, op.gmacs / op.gbps, op.gmacs) for op in ops if op.gmacs and op.gbps]
        points, gmacs, gbps = points[:_MOST_DOTS], work.peak_gmacs, work.peak_gbps
        ridge = [gmacs / gbps] if gmacs and gbps else []
        x = _LogAxis([intensity for _, intensity, _ in points] + ridge)
        roof, self.peaks = [], []
        if gbps:
            end = ridge[0] if ridge else x.high
            roof.append((x.low, x.low * gbps, end, end * gbps))
            self.peaks.append(f"{rate(gbps)} GB/s")
        if gmacs:
            roof.append((ridge[0] if ridge else x.low, gmacs, x.high, gmacs))
            self.peaks.append(f"{rate(gmacs)} GMAC/s")
        y = _LogAxis([own for _, _, own in points] + [end for line in roof for end in line[1::2]])
        # The slowest op comes first, so that it hides no other.
        self.dots, longest_ns = [], points[0][0].own_ns or 1
        for op, intensity, own in points:
            figures = [unit(op.own_ns), f"{rate(own)} GMAC/s", f"{rate(intensity)} MACs a byte"]
            if op.efficiency:
                limit = "its limit" if work.has_peaks else "the best of its kind"
                figures.append(f"{percent(op.efficiency)} of {limit}")
            radius = round(max(_MOST_RADIUS * (op.own_ns / longest_ns) ** 0.5, _LEAST_RADIUS), 1)
            name = op.main_layer or op.name
            self.dots.append(OpDot(x(intensity), 100 - y(own), radius, name, ", ".join(figures)))
        #: The two ends of each line of the roof.
        self.roof = [(x(x1), 100 - y(y1), x(x2), 100 - y(y2)) for x1, y1, x2, y2 in roof]
        #: The position and the label of each tick.
        self.intensities = x.ticks()
        self.rates = [(100 - position, label) for position, label in y.ticks()]
        self.mark = mark(points[0][0].timing)


def roofline_plot(breakdown: Breakdown, unit: Unit) -> RooflinePlot | None:
    """Return the chart of the ops whose work and bytes are known, or None if there are none."""
    if breakdown.work and any(op.gmacs and op.gbps for op in breakdown.ops):
        return RooflinePlot(breakdown.ops, breakdown.work, unit)
    return None
