"""Record which steps a user has accepted, and which boards and models are retired."""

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
    """Records one series' step as it was when it was accepted. It is a stored format."""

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
        """Narrow the times, so that they leave out another step of the series."""
        if other_ns < own_ns:
            return self._replace(earliest_ns=max(self.earliest_ns, other_ns + 1))
        return self._replace(latest_ns=min(self.latest_ns, other_ns - 1))

    def covers(self, affected: Affected, direction: str) -> bool:
        """Decide whether a series' step is this accepted one, and has hardly grown since."""
        if (self.key, self.direction) != (affected.key, direction):
            return False
        if self.change is not None and not affected.pooled:
            growth = (1 + affected.step) / (1 + self.change)
            if (growth if direction == "slower" else 1 / growth) > _LEEWAY:
                return False
        return self.earliest_ns <= affected.first_run_at_ns <= self.latest_ns


@dataclass(slots=True)
class Decisions:
    """Records when each change was accepted and each name retired, in Unix nanoseconds."""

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
        """Return the same decisions for series whose keys change, as `keys` maps them.

        A decision is dropped if its own series is not in `keys` and another series takes its name.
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
        """Accept a change's steps, and not those of the other changes that are `shown`."""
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
        """Decide whether the user has accepted the steps of all the series of a change.

        Series whose steps show only in a pool join and leave a change by chance. They need not have
        been accepted, as long as they are at most a third of its series.
        """
        by_key = group_by(chain.from_iterable(self.steps.values()), lambda step: step.key)
        new = [
            one
            for one in change.series
            if not any(step.covers(one, change.direction) for step in by_key[one.key])
        ]
        return all(one.pooled for one in new) and 3 * len(new) <= len(change.series)

    def undo(self, name: str, changes: Sequence[LatencyChange]) -> None:
        """Take back a retirement, or the acceptance of the steps that an id stands or stood for."""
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
