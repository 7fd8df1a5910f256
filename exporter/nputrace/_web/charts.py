"""Compute the coordinates of the latency trend charts in percent. Templates draw them as SVG."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nputrace._analysis.history.assessment import LatencyChange
from nputrace._analysis.history.series import Series, rfc3339
from nputrace._analysis.history.view import LEAST_TREND_SPAN
from nputrace._model.units import Unit

_MAX_DOTS, _DATES = 120, 4


class Axes(NamedTuple):
    """Converts a point's index to x and its latency to y, as percentages of a chart's size."""

    points: int
    bottom_ns: float
    top_ns: float

    def x(self, position: float) -> float:
        return round(100 * (position + 0.5) / self.points, 2)

    def y(self, time_ns: float) -> float:
        from_top = 100 * (self.top_ns - time_ns) / (self.top_ns - self.bottom_ns)
        return round(min(max(from_top, 0), 100), 2)

    def ticks(self, most_steps: int) -> list[tuple[float, str]]:
        """Return the y position and the label of each tick on the latency axis, at round values."""
        step_ns = round_step((self.top_ns - self.bottom_ns) / most_steps)
        unit = Unit.for_latency(self.top_ns)
        decimals = max(-math.floor(math.log10(step_ns / unit.size_ns) + 1e-9), 0)
        steps = range(math.ceil(self.bottom_ns / step_ns), math.floor(self.top_ns / step_ns) + 1)
        unit = Unit(unit.name, unit.size_ns, decimals)
        return [(self.y(n * step_ns), unit(n * step_ns)) for n in steps]


def sparkline(values: Sequence[float]) -> str:
    low, high = min(values), max(values)
    span = max(high - low, low * LEAST_TREND_SPAN)
    top = (low + high + span) / 2
    drawn = values if len(values) > 1 else [*values, *values]
    return _points(
        (100 * n / (len(drawn) - 1), 100 * (top - v) / span) for n, v in enumerate(drawn)
    )


class TrendChart:
    """The chart of a series' latency. Its runs are evenly spaced, so a burst hides no others."""

    def __init__(self, series: Series, changes: Iterable[LatencyChange]) -> None:
        runs = series.runs
        typicals_ns = [run.typical_ns for run in runs]
        low_ns, high_ns = min(typicals_ns), max(typicals_ns)
        span_ns = max(high_ns - low_ns, low_ns * LEAST_TREND_SPAN)
        # A wide spread may run off the chart, but must not flatten the trend.
        bottom_ns = max(min(run.low_ns or run.typical_ns for run in runs), low_ns - span_ns)
        top_ns = min(max(run.high_ns or run.typical_ns for run in runs), high_ns + span_ns)
        margin_ns = max(span_ns * 1.2 - (top_ns - bottom_ns), span_ns / 5) / 2
        axes = Axes(len(runs), max(bottom_ns - margin_ns, 0), top_ns + margin_ns)
        points = [(axes.x(n), axes.y(run.typical_ns), run) for n, run in enumerate(runs)]
        upper = [(x, axes.y(run.high_ns or run.typical_ns)) for x, _, run in points]
        lower = [(x, axes.y(run.low_ns or run.typical_ns)) for x, _, run in points]
        self.line = _points((x, y) for x, y, _ in points)
        #: From the 10th to the 90th percentile of each run.
        self.band = _points([*upper, *reversed(lower)])
        self.points = points if len(points) <= _MAX_DOTS else []
        dated = sorted({round(n * (len(runs) - 1) / (_DATES - 1)) for n in range(_DATES)})
        is_one_day = runs[-1].at_ns - runs[0].at_ns < 86_400 * 10**9
        part = slice(11, 16) if is_one_day else slice(10)
        #: The position and the label of each tick.
        self.latencies = axes.ticks(7)
        self.dates = [(axes.x(n), rfc3339(runs[n].at_ns)[part]) for n in dated]
        self.changes = [
            (axes.x(series.index_at(affected.first_run_at_ns) - 0.5), change)
            for change in changes
            for affected in change.series
            if affected.key == series.key
        ]


def round_step(least: float) -> float:
    """Return the next number that is 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(n * power for n in (1, 2, 5, 10) if n * power >= least)


def _points(pairs: Iterable[tuple[float, float]]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in pairs)
