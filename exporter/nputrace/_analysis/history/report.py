"""What a history comes to: the changes that hold, and who is silent.

An `Assessment` depends only on the runs, so the daemon works it out once and stores it. A `Report`
adds what depends on the moment: the time, the user's decisions and a filter.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple

from nputrace._analysis.causes import Difference
from nputrace._analysis.history.changes import Detection, detect, group_by, merge
from nputrace._analysis.history.effects import Scope
from nputrace._analysis.history.explain import Evidence, Explanation, Loader, explain
from nputrace._analysis.history.series import Series, SeriesKey, natural_order, rfc3339
from nputrace._analysis.history.silence import overdue_at_ns
from nputrace._analysis.history.steps import median

TREND_RUNS = 30
#: After so many runs an explanation is final, and outlasts the op detail that it came from.
_SETTLED_RUNS = 6
#: How far later runs may move the estimate of a change's first run.
_SAME_ONSET_RUNS = 3


@dataclass(frozen=True, slots=True)
class Affected:
    """One series of a change, with its median latency on each side."""

    board: str
    model: str
    format: str
    first_run_at_ns: int
    before_ns: int
    after_ns: int

    @property
    def key(self) -> SeriesKey:
        return SeriesKey(self.board, self.model, self.format)


@dataclass(frozen=True, slots=True)
class Change:
    """The public shape of an entry in `history --json`, and a stored format."""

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
    change: float
    #: The latency that it adds to one inference of each of its series, summed.
    cost_ns: int
    confirmed: bool
    ops: list[dict[str, Any]]
    attributes: list[Difference]
    evidence: Evidence | None
    series: list[Affected]
    accepted: bool = False

    @property
    def is_alarming(self) -> bool:
        return self.confirmed and self.direction == "slower" and not self.accepted


@dataclass(frozen=True, slots=True)
class Trend:
    """The end of a series."""

    key: SeriesKey
    last_run_at_ns: int
    overdue_at_ns: int | None
    typicals_ns: list[int]


@dataclass(frozen=True, slots=True)
class Rhythm:
    last_run_at_ns: int
    overdue_at_ns: int | None


@dataclass(frozen=True, slots=True)
class Assessment:
    boards: dict[str, Rhythm] = field(default_factory=dict)
    models: dict[str, Rhythm] = field(default_factory=dict)
    trends: list[Trend] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)


@dataclass(slots=True)
class Decisions:
    """When each change was accepted, and each board or model retired, in Unix nanoseconds."""

    accepted: dict[str, int] = field(default_factory=dict)
    retired: dict[str, int] = field(default_factory=dict)


class Presence(NamedTuple):
    """Of a board or a model."""

    name: str
    last_run_at_ns: int
    overdue_at_ns: int | None
    silent: bool
    retired: bool


@dataclass(frozen=True, slots=True)
class Report:
    now_ns: int
    boards: list[Presence]
    models: list[Presence]
    trends: list[Trend]
    changes: list[Change]

    @property
    def alarming(self) -> list[Change]:
        return [change for change in self.changes if change.is_alarming]

    @property
    def silent(self) -> list[tuple[str, Presence]]:
        kinds = (("board", self.boards), ("model", self.models))
        return [(kind, one) for kind, all_of_kind in kinds for one in all_of_kind if one.silent]

    def as_json(self, all_series: Iterable[Series]) -> dict[str, Any]:
        keys = {trend.key for trend in self.trends}
        return {
            "boards": list(map(_presence_as_json, self.boards)),
            "models": list(map(_presence_as_json, self.models)),
            "series": [_series_as_json(series) for series in all_series if series.key in keys],
            "changes": list(map(asdict, self.changes)),
        }


def assess(all_series: Sequence[Series], load: Loader, known: Sequence[Change] = ()) -> Assessment:
    """`known` has the last assessment's changes. They keep their ids, and outlast their runs."""
    unmatched, explained = list(known), []
    for detection in detect(all_series):
        earlier = next((change for change in unmatched if _is_same(detection, change)), None)
        if earlier:
            unmatched.remove(earlier)
            detection.id = earlier.id
            if earlier.confirmed:  # so that evidence at the threshold does not toggle an alert
                detection.confirmed_on = min(detection.confirmed_on, detection.night)
        if earlier and earlier.runs >= _SETTLED_RUNS and earlier.scope is detection.scope:
            explanation = Explanation(earlier.ops, earlier.attributes, earlier.evidence)
        else:
            explanation = explain(detection, load)
        explained.append((detection, explanation))
    changes = [_change(*pair, all_series) for pair in _joined_by_attributes(explained, all_series)]
    by_key = {series.key: series for series in all_series}
    changes += [old for old in unmatched if old.confirmed and _still_holds(old, by_key, changes)]
    return Assessment(
        _rhythms(all_series, lambda key: key.board),
        _rhythms(all_series, lambda key: key.model),
        list(map(_trend, all_series)),
        sorted(changes, key=lambda change: (change.direction == "faster", -abs(change.cost_ns))),
    )


def report(
    assessment: Assessment,
    decisions: Decisions,
    now_ns: int,
    boards: Sequence[str] = (),
    models: Sequence[str] = (),
) -> Report:
    """`boards` and `models` are patterns. They choose what is shown, not what is compared."""

    def presence(name: str, rhythm: Rhythm) -> Presence:
        # A board that runs again is back in service.
        retired = decisions.retired.get(name, -1) >= rhythm.last_run_at_ns
        is_overdue = rhythm.overdue_at_ns is not None and now_ns > rhythm.overdue_at_ns
        last_ns, overdue_ns = rhythm.last_run_at_ns, rhythm.overdue_at_ns
        return Presence(name, last_ns, overdue_ns, is_overdue and not retired, retired)

    all_boards = {name: presence(name, rhythm) for name, rhythm in assessment.boards.items()}
    all_models = {name: presence(name, rhythm) for name, rhythm in assessment.models.items()}
    trends = [
        trend
        for trend in assessment.trends
        if _matches(trend.key.board, boards) and _matches(trend.key.model, models)
    ]
    keys = [trend.key for trend in trends]
    in_service = {
        k for k in keys if not (all_boards[k.board].retired or all_models[k.model].retired)
    }
    # A model whose boards are all silent or retired is not missing for a reason of its own.
    runnable = {key.model for key in in_service if not all_boards[key.board].silent}
    return Report(
        now_ns,
        [all_boards[name] for name in sorted({key.board for key in keys}, key=natural_order)],
        [
            all_models[name]._replace(silent=all_models[name].silent and name in runnable)
            for name in sorted({key.model for key in keys}, key=natural_order)
        ],
        trends,
        [
            replace(change, accepted=change.id in decisions.accepted)
            for change in assessment.changes
            if any(affected.key in in_service for affected in change.series)
        ],
    )


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(name == one or fnmatchcase(name, one) for one in patterns)


def _is_same(detection: Detection, change: Change) -> bool:
    firsts = {series.key: (series, first) for series, first in detection.firsts.items()}
    shared = [(*firsts[a.key], a.first_run_at_ns) for a in change.series if a.key in firsts]
    if detection.is_slower != (change.direction == "slower") or not shared:
        return False
    if 4 * len(shared) < len(change.series):  # a series' own change beside a wider one
        return False
    distances = [abs(series.index_at(at_ns) - first) for series, first, at_ns in shared]
    return median(distances) <= _SAME_ONSET_RUNS


def _still_holds(change: Change, by_key: dict[SeriesKey, Series], found: list[Change]) -> bool:
    """For a change that was not found again, as when its first runs are too old to be looked at."""
    if any(_absorbs(other, change, by_key) for other in found):
        return False
    count = 3 if len(change.series) > 2 or abs(change.change) > 0.15 else 7
    shifts = [
        median([run.typical_ns for run in by_key[affected.key].runs[-count:]]) / affected.before_ns
        for affected in change.series
        if affected.key in by_key
    ]
    is_measurable = abs(change.change) >= 0.02
    return is_measurable and bool(shifts) and (median(shifts) - 1) / change.change > 1 / 2


def _absorbs(wider: Change, change: Change, by_key: dict[SeriesKey, Series]) -> bool:
    onsets = {affected.key: affected.first_run_at_ns for affected in wider.series}
    return wider.direction == change.direction and all(
        affected.key in onsets
        and abs(series.index_at(onsets[affected.key]) - series.index_at(affected.first_run_at_ns))
        <= _SAME_ONSET_RUNS
        for affected in change.series
        if (series := by_key.get(affected.key))
    )


def _joined_by_attributes(
    explained: list[tuple[Detection, Explanation]], all_series: Sequence[Series]
) -> Iterable[tuple[Detection, Explanation]]:
    """A new driver that slows three of twenty models on one night is one cause."""
    explanations = {id(detection): explanation for detection, explanation in explained}

    def related(one: Detection, other: Detection) -> bool:
        ours, theirs = (explanations[id(detection)].attributes for detection in (one, other))
        return bool(ours) and ours == theirs and not one.firsts.keys() & other.firsts

    for group in group_by((detection for detection, _ in explained), related):
        yield merge(group, all_series), explanations[id(group[0])]


def _change(detection: Detection, explanation: Explanation, all_series: Sequence[Series]) -> Change:
    series = [_affected(one, first) for one, first in detection.firsts.items()]
    first_run, change = detection.first_run, math.expm1(detection.size)
    boards, models = {one.board for one in series}, {one.model for one in series}
    since = [one.key for one in all_series if one.runs[-1].at_ns >= first_run.at_ns]
    return Change(
        detection.id,
        "slower" if detection.is_slower else "faster",
        detection.scope,
        sorted(boards),
        sorted(models),
        len({key.board for key in since if key.model in models}),
        len({key.model for key in since if key.board in boards}),
        first_run.label,
        rfc3339(first_run.at_ns),
        max(len(one.runs) - first for one, first in detection.firsts.items()),
        change,
        round(change * sum(affected.before_ns for affected in series)),
        detection.confirmed,
        explanation.ops,
        explanation.attributes,
        explanation.evidence,
        series,
    )


def _affected(series: Series, first: int) -> Affected:
    sides = series.runs[:first][-7:], series.runs[first : first + 7]
    before_ns, after_ns = (round(median([run.typical_ns for run in side])) for side in sides)
    return Affected(*series.key, series.runs[first].at_ns, before_ns, after_ns)


def _trend(series: Series) -> Trend:
    typicals_ns = [run.typical_ns for run in series.runs[-TREND_RUNS:]]
    return Trend(series.key, series.runs[-1].at_ns, overdue_at_ns([series]), typicals_ns)


def _rhythms(all_series: Sequence[Series], name: Callable[[SeriesKey], str]) -> dict[str, Rhythm]:
    groups = defaultdict(list)
    for series in all_series:
        groups[name(series.key)].append(series)
    return {
        name: Rhythm(max(series.runs[-1].at_ns for series in members), overdue_at_ns(members))
        for name, members in groups.items()
    }


def _presence_as_json(presence: Presence) -> dict[str, Any]:
    return {
        "name": presence.name,
        "last_run_at": rfc3339(presence.last_run_at_ns),
        "overdue_at": presence.overdue_at_ns and rfc3339(presence.overdue_at_ns),
        "silent": presence.silent,
        "retired": presence.retired,
    }


def _series_as_json(series: Series) -> dict[str, Any]:
    runs = [
        {
            "run": run.name,
            "at": rfc3339(run.at_ns),
            "inferences": run.inferences,
            "typical_ns": run.typical_ns,
            "p10_ns": run.low_ns or None,
            "p90_ns": run.high_ns or None,
        }
        for run in series.runs
    ]
    return series.key._asdict() | {"runs": runs}
