"""Lay out the plot of each inference's latency. Coordinates are percentages of the plot's size."""

from bisect import bisect
from collections.abc import Iterator
from itertools import pairwise, repeat
from typing import NamedTuple

from nputrace._analysis.history.view import LEAST_TREND_SPAN
from nputrace._analysis.reports.common import mark
from nputrace._analysis.runs.stats import Kind, RunStats, Sample
from nputrace._model.units import Unit
from nputrace._web.charts import Axes, round_step

#: A longer run is cut into this many stretches, and three inferences of each are drawn.
_STRETCHES = 120
_MOST_RUN_MARKS, _INDEX_TICKS = 24, 6
#: How far from a dot the pointer may be, and about how much wider than high the plot is.
_REACH_X, _REACH_Y, _ASPECT = 2, 12, 6


class Target(NamedTuple):
    """The rectangle around a dot in which hovering shows that dot's figures."""

    x: float
    y: float
    width: float
    height: float


class Dot(NamedTuple):
    x: float
    y: float
    target: Target
    sample: Sample
    is_warm_up: bool
    #: A slow warm-up would flatten the rest, so it is drawn at the top edge.
    is_off_scale: bool


class LatencyPlot:
    """The plot of a run's latencies, in the order of its inferences."""

    def __init__(self, run: RunStats, unit: Unit) -> None:
        samples: list[Sample] = []
        starts = []
        for session in run.sessions:
            if samples and (session.begins_run or session.capture != samples[-1].capture):
                starts.append(len(samples))
            captures = repeat(session.capture)
            samples += map(Sample, session.latencies_ns, captures, session.indexes, session.inputs)
        steady = set(run.samples())
        axes = Axes(len(samples), *_axis_ns(run))
        x, y = axes.x, axes.y
        drawn = {n: samples[n] for n in _drawn(run.all_latencies_ns)}
        points = [(x(n), y(sample.latency_ns)) for n, sample in drawn.items()]
        self.dots = [
            Dot(*point, _target(point, points), s, s not in steady, s.latency_ns > axes.top_ns)
            for point, s in zip(points, drawn.values(), strict=True)
        ]
        self.unit, self.inferences, self.mark = unit, len(samples), mark(run.timing)
        self.typical_ns, self.typical_y = run.typical_ns, y(run.typical_ns)
        self.has_several_captures = len(run.captures) > 1
        self.has_several_inputs = len(run.inputs) > 1
        labelled = range(0, len(samples), round(round_step(max(len(samples) / _INDEX_TICKS, 1))))
        #: The position and the label of each tick.
        self.latencies = axes.ticks(5)
        self.indexes = [(x(n), samples[n].number) for n in labelled if len(run.captures) == 1]
        #: Where a further run begins.
        self.run_starts = [x(n - 0.5) for n in starts] if len(starts) <= _MOST_RUN_MARKS else []


def latency_plot(run: RunStats, unit: Unit) -> LatencyPlot | None:
    """Return the plot of a run, or None unless it lists the latencies of several inferences."""
    has_several = run.kind is Kind.LISTED and run.has_latency and run.inferences > 1
    return LatencyPlot(run, unit) if has_several and run.typical_ns else None


def _target(point: tuple[float, float], points: list[tuple[float, float]]) -> Target:
    """Return a point's hover area. It ends halfway to each neighbour, so that no two overlap."""
    x, y = point
    left, right, top, bottom = x - _REACH_X, x + _REACH_X, y - _REACH_Y, y + _REACH_Y
    start, end = (bisect(points, (x + side * 2 * _REACH_X,)) for side in (-1, 1))
    for other_x, other_y in points[start:end]:
        middle_x, middle_y = (x + other_x) / 2, (y + other_y) / 2
        is_stacked = abs(other_y - y) > _ASPECT * abs(other_x - x)
        if is_stacked and other_y < y:
            top = max(top, middle_y)
        elif is_stacked:
            bottom = min(bottom, middle_y)
        elif other_x < x:
            left = max(left, middle_x)
        elif other_x > x:
            right = min(right, middle_x)
    return Target(left, top, right - left, bottom - top)


def _axis_ns(run: RunStats) -> tuple[float, float]:
    """Return the range of the latency axis, which covers all but a very slow warm-up."""
    low_ns, high_ns = min(run.all_latencies_ns), max(run.latencies_ns)
    span_ns = max(high_ns - low_ns, high_ns * LEAST_TREND_SPAN)
    high_ns = max(ns for ns in run.all_latencies_ns if ns <= high_ns + span_ns)
    margin_ns = max(span_ns * 1.2 - (high_ns - low_ns), (high_ns - low_ns) / 4) / 2
    return max(low_ns - margin_ns, 0), high_ns + margin_ns


def _drawn(latencies_ns: list[int]) -> Iterator[int]:
    """Yield the indexes of the inferences to draw.

    A short run is drawn whole. A long one is cut into 120 stretches, and only the quickest, the
    median and the slowest of each are drawn.
    """
    count = len(latencies_ns)
    if count <= 3 * _STRETCHES:
        yield from range(count)
        return
    for start, end in pairwise(count * n // _STRETCHES for n in range(_STRETCHES + 1)):
        ranked = sorted(range(start, end), key=latencies_ns.__getitem__)
        yield from sorted({ranked[0], ranked[len(ranked) // 2], ranked[-1]})
