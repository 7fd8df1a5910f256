"""Work out which latency changes are still in effect, and when each board and model is overdue.

An `Assessment` depends only on the captures that were read, and not on the current time, so the
daemon computes it once and stores it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from zlib import crc32

from nputrace._analysis.comparison.context_changes import Difference
from nputrace._analysis.history.changes import detect, undone_steps
from nputrace._analysis.history.explain import ComparedRuns, Loader, explain
from nputrace._analysis.history.groups import Group, Scope, change_id, scope_of
from nputrace._analysis.history.series import Series, SeriesKey, rfc3339
from nputrace._analysis.history.silence import (
    UNREADABLE,
    Arrival,
    board_problem,
    clock_lag_ns,
    overdue_at_ns,
)
from nputrace._analysis.history.steps import median
from nputrace._analysis.history.tracks import Step
from nputrace._analysis.inference.buckets import group_by

TREND_RUNS = 30
#: After so many runs an explanation is final, and outlasts the op detail that it came from.
SETTLED_RUNS = 6
#: The daemon searches only the latest runs. A change that is about to leave them is kept as it is.
SEARCHED_RUNS, _FINAL_RUNS = 100, 80
#: How far later runs may move the estimate of a change's first run.
SAME_ONSET_RUNS = 2
#: By how much the latest runs may differ from a remembered change without revising it.
_NOISE = 0.03


@dataclass(frozen=True, slots=True)
class Affected:
    """How a latency change affected one model on one board: its median before and after."""

    board: str
    model: str
    format: str
    first_run_at_ns: int
    before_ns: int
    after_ns: int
    #: Whether its step shows only together with those of other series.
    pooled: bool = False
    #: If its step was partly undone, the change that is left.
    left: float | None = None
    basis: str | None = None
    timing: str | None = None

    @property
    def step(self) -> float:
        """The fraction by which the latency moved at first, ignoring any later recovery."""
        return self.after_ns / self.before_ns - 1

    @property
    def change(self) -> float:
        return self.step if self.left is None else self.left

    @property
    def key(self) -> SeriesKey:
        return SeriesKey(self.board, self.model, self.format)


@dataclass(frozen=True, slots=True)
class LatencyChange:
    """A lasting slowdown or speed-up that one or more models or boards share.

    It is an entry of `history --json`. The daemon also stores it, so its fields must stay readable.
    """

    id: str
    direction: Literal["slower", "faster"]
    scope: Scope
    boards: list[str]
    models: list[str]
    #: How many boards have run these models since, and how many models these boards have.
    out_of_boards: int
    out_of_models: int
    first_run: str
    first_run_at: str
    #: How many runs have shown it, in the series that has most.
    runs: int
    #: The median of its series' changes.
    change: float
    #: The latency that it adds to one inference of each of its series, summed.
    cost_ns: int
    confirmed: bool
    ops: list[dict[str, Any]]
    attributes: list[Difference]
    evidence: ComparedRuns | None
    series: list[Affected]
    accepted: bool = False

    @property
    def worst(self) -> float:
        """The largest fractional change among the affected models and boards."""
        pick = max if self.direction == "slower" else min
        return pick(affected.change for affected in self.series)

    def with_series(self, series: list[Affected]) -> "LatencyChange":
        """Return a copy that affects these series, with its size and cost recomputed from them."""
        change = median([affected.change for affected in series])
        return replace(self, series=series, change=change, cost_ns=_cost_ns(series))

    def size_in(self, key: SeriesKey) -> float:
        return next(affected.change for affected in self.series if affected.key == key)

    @property
    def is_alarming(self) -> bool:
        return self.confirmed and self.direction == "slower" and not self.accepted


@dataclass(frozen=True, slots=True)
class Trend:
    """The latest latencies of one model on one board, for the page's grid and trend lines."""

    key: SeriesKey
    last_run_at_ns: int
    overdue_at_ns: int | None
    typicals_ns: list[int]
    basis: str | None = None
    timing: str | None = None


@dataclass(frozen=True, slots=True)
class Rhythm:
    last_run_at_ns: int
    overdue_at_ns: int | None
    #: What is wrong with a board's last capture.
    problem: str | None = None


@dataclass(frozen=True, slots=True)
class Assessment:
    boards: dict[str, Rhythm] = field(default_factory=dict)
    models: dict[str, Rhythm] = field(default_factory=dict)
    trends: list[Trend] = field(default_factory=list)
    changes: list[LatencyChange] = field(default_factory=list)
    #: Whether the daemon has captures that are not in it yet. This is set when it is loaded.
    catching_up: bool = False

    @property
    def unreadable(self) -> dict[str, int]:
        """The boards none of whose files could be read, each with the date of its last file."""
        return {
            name: rhythm.last_run_at_ns
            for name, rhythm in self.boards.items()
            if rhythm.problem == UNREADABLE
        }


def assess(
    all_series: Sequence[Series],
    load: Loader,
    known: Sequence[LatencyChange] = (),
    arrivals: Mapping[str, Arrival] | None = None,
    unreadable: Mapping[str, int] | None = None,
) -> Assessment:
    """Find and explain a lab's latency changes, and work out when each board and model is overdue.

    `known` has the changes of the previous assessment. They keep their ids, and are kept even after
    their runs have become too old to be searched. `arrivals` has the last capture of each board.
    `unreadable` has the boards none of whose files could be read, with the date of the last file.
    """
    unmatched = [change for n, change in enumerate(known) if change not in known[:n]]
    changes = []
    groups = detect([series.comparable() for series in all_series])
    groups.sort(key=lambda group: -len(group.steps))
    successors = [_successors(change, groups) for change in known]
    for group in groups:
        same = [change for change, found in zip(known, successors, strict=True) if group in found]
        unused = [change for change in unmatched if change in same]
        unmatched = [change for change in unmatched if change not in same]
        if any(change.runs >= _FINAL_RUNS for change in same):
            left = {step.key: _affected(step).left for step in group.steps}
            for old in unused:
                series = [replace(one, left=left.get(one.key, one.left)) for one in old.series]
                changes.append(old.with_series(series))
        else:
            changes.append(_change(group, next(iter(unused), None), all_series, load))
    whole = {series.key: series for series in all_series}
    changes += filter(None, (_remainder(old, whole) for old in unmatched if old.confirmed))
    changes.sort(key=lambda change: (change.direction == "faster", -abs(change.cost_ns)))

    arrivals = arrivals or {}
    by_board = group_by(all_series, lambda series: series.key.board)
    by_model = group_by(all_series, lambda series: series.key.model)
    lags_ns = {name: clock_lag_ns(by_board.get(name, []), one) for name, one in arrivals.items()}
    boards = {name: Rhythm(at_ns, None, UNREADABLE) for name, at_ns in (unreadable or {}).items()}
    boards |= {name: Rhythm(arrival.at_ns, None) for name, arrival in arrivals.items()}
    boards |= {name: _rhythm(members, lags_ns) for name, members in by_board.items()}
    for name, arrival in arrivals.items():
        boards[name] = replace(boards[name], problem=board_problem(by_board.get(name, []), arrival))
    return Assessment(
        boards,
        {name: _rhythm(members, lags_ns) for name, members in by_model.items()},
        [_trend(series, lags_ns) for series in all_series],
        _with_unique_ids(changes, known),
    )


def _successors(change: LatencyChange, groups: list[Group]) -> list[Group]:
    """Return the newly found groups of steps that are the same change as an earlier one.

    Such a group goes in the same direction, and begins within two runs of the earlier change.
    """
    onsets_ns = {affected.key: affected.first_run_at_ns for affected in change.series}
    near: dict[Group, float] = {}
    for group in groups:
        distances = [
            abs(step.track.series.index_at(onsets_ns[step.key]) - step.first)
            for step in group.steps
            if step.key in onsets_ns
        ]
        is_same_way = group.is_slower == (change.direction == "slower")
        if is_same_way and distances and median(distances) <= SAME_ONSET_RUNS:
            near[group] = median(distances)
    return [
        group
        for group in near
        if not any(near[other] < near[group] and other.keys & group.keys for other in near)
    ]


def _remainder(change: LatencyChange, by_key: dict[SeriesKey, Series]) -> LatencyChange | None:
    """Check whether an earlier change, which the search did not find again, is still in effect.

    Return it with the size that the latest runs show, or None if the latency has recovered. The
    search misses a change once that is older than the runs which it covers.
    """
    count = 3 if len(change.series) > 2 or abs(change.change) > 0.15 else 7
    sign, kept, latest = math.copysign(1, change.change), [], []
    for affected in change.series:
        series, onset_ns = by_key.get(affected.key), affected.first_run_at_ns
        comparable = series.comparable() if series else None
        # If the kind of latency has changed since, the latest runs say nothing about the step.
        since_ns = max(onset_ns, series.runs[0].at_ns) if series else 0
        if comparable and comparable.runs[0].at_ns <= since_ns:
            now_ns = median([run.typical_ns for run in comparable.runs[-count:]])
            left = max(sign * (now_ns / affected.before_ns - 1), 0)
            first = comparable.index_at(onset_ns)
            if first and any(abs(n - first) <= 1 for n in undone_steps(comparable)):
                left = 0.0
            latest.append(left)
            is_smaller = left < sign * affected.step - _NOISE
            affected = replace(affected, left=sign * left if is_smaller else None)
        kept.append(affected)
    least = min(abs(change.change) / 2, 2 * _NOISE)
    holds = abs(change.change) >= 0.02 and latest and median(latest) > least
    return change.with_series(kept) if holds else None


def _cost_ns(series: list[Affected]) -> int:
    return round(sum(affected.change * affected.before_ns for affected in series))


def _change(
    group: Group, earlier: LatencyChange | None, all_series: Sequence[Series], load: Loader
) -> LatencyChange:
    series = sorted(map(_affected, group.steps), key=lambda affected: affected.key)
    first_run, boards, models = group.first_run, group.boards, group.models
    scope = scope_of(group.keys, [one.key for one in all_series])
    since = [one.key for one in all_series if one.runs[-1].at_ns >= first_run.at_ns]
    is_settled = earlier and earlier.runs >= SETTLED_RUNS and earlier.models == sorted(models)
    if earlier and is_settled and (not earlier.evidence or earlier.evidence.board in boards):
        explanation = earlier.ops, earlier.attributes, earlier.evidence
    else:
        explanation = explain(group, load)
    return LatencyChange(
        earlier.id if earlier else change_id(scope, series[0].key, group.is_slower, first_run),
        "slower" if group.is_slower else "faster",
        scope,
        sorted(boards),
        sorted(models),
        len({key.board for key in since if key.model in models} | boards),
        len({key.model for key in since if key.board in boards} | models),
        first_run.label,
        rfc3339(first_run.at_ns),
        max(len(step.track.logs) - step.first for step in group.steps),
        median([affected.change for affected in series]),
        _cost_ns(series),
        # Evidence at the threshold must not toggle an alert.
        group.confirmed or bool(earlier and earlier.confirmed),
        *explanation,
        series,
    )


def _affected(step: Step) -> Affected:
    before_ns, after_ns = (round(median([run.typical_ns for run in side])) for side in step.sides)
    left = step.left and math.expm1(step.left)
    run, pooled = step.run, bool(step.pooled_size)
    return Affected(*step.key, run.at_ns, before_ns, after_ns, pooled, left, run.basis, run.timing)


def _with_unique_ids(
    changes: list[LatencyChange], known: Sequence[LatencyChange]
) -> list[LatencyChange]:
    """Return the changes with distinct ids.

    Two changes of one model on the same day may hash to the same id. The one that had that id in
    the previous assessment keeps it, and the other gets a new one.
    """
    boards_of = {change.id: {*change.boards} for change in known}
    is_new = [boards_of.get(change.id, set()).isdisjoint(change.boards) for change in changes]
    ids: dict[int, str] = {}
    for number in sorted(range(len(changes)), key=is_new.__getitem__):
        id = changes[number].id
        while id in ids.values():
            id = f"{crc32(id.encode()):08x}"
        ids[number] = id
    return [replace(change, id=ids[number]) for number, change in enumerate(changes)]


def _trend(series: Series, lags_ns: Mapping[str, int]) -> Trend:
    runs, rhythm = series.comparable(to_latest=True).runs, _rhythm([series], lags_ns)
    typicals_ns, last = [run.typical_ns for run in runs[-TREND_RUNS:]], runs[-1]
    times_ns = rhythm.last_run_at_ns, rhythm.overdue_at_ns
    return Trend(series.key, *times_ns, typicals_ns, last.basis, last.timing)


def _rhythm(members: Sequence[Series], lags_ns: Mapping[str, int]) -> Rhythm:
    """Return when any of these series last ran, and the time after which they count as overdue.

    `lags_ns` has how far each board's clock is behind, which is added to that board's dates.
    """
    last_ns = max(one.runs[-1].at_ns + lags_ns.get(one.key.board, 0) for one in members)
    return Rhythm(last_ns, overdue_at_ns(members, last_ns))
