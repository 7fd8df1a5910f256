"""Record which latency changes the user has accepted, and which boards and models are retired."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from nputrace._analysis.history.assessment import SAME_ONSET_RUNS, Affected, LatencyChange
from nputrace._analysis.history.series import Series, SeriesKey
from nputrace._analysis.history.steps import FEWEST_RUNS
from nputrace._analysis.inference.buckets import group_by

#: Further runs may show an accepted step's latency to be off by this factor.
_LEEWAY = 1.04


class AcceptedStep(NamedTuple):
    """A latency step of one model on one board, as it was when the user accepted it.

    It is stored in the decisions file, so its fields must stay as they are.
    """

    board: str
    model: str
    format: str
    direction: str
    #: Between which times its first run may prove to be.
    earliest_ns: int
    latest_ns: int
    #: None if an earlier release kept only the id.
    change: float | None

    @classmethod
    def at(
        cls, series: Series, first: int, direction: str, change: float | None, now_ns: int
    ) -> "AcceptedStep":
        # Release 0.1, which stored no size, showed steps up to three runs apart as one.
        reach = FEWEST_RUNS if change is None else SAME_ONSET_RUNS
        near = series.runs[max(first - SAME_ONSET_RUNS, 0) : first + reach + 1]
        seen_ns = [run.at_ns for run in near if run.at_ns <= now_ns] or [near[0].at_ns]
        return cls(*series.key, direction, seen_ns[0], seen_ns[-1], change)

    @property
    def key(self) -> SeriesKey:
        return SeriesKey(self.board, self.model, self.format)

    def without(self, other_ns: int, own_ns: int) -> "AcceptedStep":
        """Return a copy whose time range excludes another step of the same series.

        This step began at `own_ns`, and the other at `other_ns`. Accepting one must not accept
        both.
        """
        if other_ns < own_ns:
            return self._replace(earliest_ns=max(self.earliest_ns, other_ns + 1))
        return self._replace(latest_ns=min(self.latest_ns, other_ns - 1))

    def covers(self, affected: Affected, direction: str) -> bool:
        """Decide whether this acceptance applies to a step that was just found.

        It does if the series, the direction and the start agree, and the step has hardly grown.
        """
        if (self.key, self.direction) != (affected.key, direction):
            return False
        if self.change is not None and not affected.pooled:
            growth = (1 + affected.step) / (1 + self.change)
            if (growth if direction == "slower" else 1 / growth) > _LEEWAY:
                return False
        return self.earliest_ns <= affected.first_run_at_ns <= self.latest_ns


@dataclass(slots=True)
class Decisions:
    """The changes that the user accepted and the names retired, with when, in Unix nanoseconds."""

    accepted: dict[str, int] = field(default_factory=dict)
    retired: dict[str, int] = field(default_factory=dict)
    #: What each accepted id stood for.
    steps: dict[str, list[AcceptedStep]] = field(default_factory=dict)

    @classmethod
    def joined(cls, several: Iterable["Decisions"]) -> "Decisions":
        joined = cls()
        for one in several:
            for name, at_ns in one.retired.items():
                joined.retired[name] = max(at_ns, joined.retired.get(name, 0))
            for id, steps in one.steps.items():
                joined.steps.setdefault(id, []).extend(steps)
        return joined

    def renamed(self, keys: Mapping[SeriesKey, SeriesKey]) -> "Decisions":
        """Return a copy in which the series have new keys. `keys` maps old keys to new ones.

        If a series keeps its key but another is renamed to it, the first one's decisions are
        dropped, so that they do not apply to the wrong model.
        """
        names = {old.name: new.name for old, new in keys.items()}
        names |= {old.model: new.model for old, new in keys.items()}
        renamed = Decisions(dict(self.accepted))
        for name, at_ns in self.retired.items():
            if name in names or name not in names.values():
                renamed.retired[names.get(name, name)] = at_ns
        for id, steps in self.steps.items():
            renamed.steps[id] = [
                step._replace(model=keys.get(step.key, step.key).model)
                for step in steps
                if step.key in keys or step.key not in keys.values()
            ]
        return renamed

    def accept(
        self,
        change: LatencyChange,
        all_series: Sequence[Series],
        now_ns: int,
        shown: Sequence[LatencyChange] = (),
    ) -> None:
        """Record that the user accepts a change, so that it raises no more alerts.

        `shown` has all the current changes. The acceptance is kept narrow enough not to cover
        others.
        """
        by_key = {series.key: series for series in all_series}
        others = [one for other in shown if other.id != change.id for one in other.series]
        self.accepted[change.id] = now_ns
        steps = self.steps.setdefault(change.id, [])
        for one in change.series:
            series = by_key.get(one.key)
            if series and (first := series.index_at(one.first_run_at_ns)) < len(series.runs):
                step = AcceptedStep.at(series, first, change.direction, one.step, now_ns)
                for other in (other for other in others if other.key == one.key):
                    step = step.without(other.first_run_at_ns, one.first_run_at_ns)
                steps.append(step)

    def accepts(self, change: LatencyChange) -> bool:
        """Decide whether the user has accepted a change, in all the series that it affects.

        A series whose step is too small to show by itself may join a change by chance. Such series
        need not have been accepted, as long as they are at most a third of the change's series.
        """
        by_key = group_by(chain.from_iterable(self.steps.values()), lambda step: step.key)
        new = [
            one
            for one in change.series
            if not any(step.covers(one, change.direction) for step in by_key[one.key])
        ]
        return all(one.pooled for one in new) and 3 * len(new) <= len(change.series)

    def undo(self, name: str, changes: Sequence[LatencyChange]) -> None:
        """Take back a board's or model's retirement, or the acceptance of a change by its id."""
        self.retired.pop(name, None)
        self.accepted.pop(name, None)
        self.steps.pop(name, None)
        for change in (change for change in changes if change.id == name):
            for steps in self.steps.values():
                steps[:] = [
                    step
                    for step in steps
                    if not any(step.covers(one, change.direction) for one in change.series)
                ]
