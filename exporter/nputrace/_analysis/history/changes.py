"""From the steps in each effect to one entry for each cause."""

import hashlib
import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from statistics import median_low

from nputrace._analysis.history.effects import Effect, Scope, decompose
from nputrace._analysis.history.series import Run, Series, rfc3339
from nputrace._analysis.history.steps import (
    FEWEST_RUNS,
    Rule,
    Step,
    confirmed_steps,
    latest_jump,
    median,
    spread,
)

_RULES = {
    Scope.LAB: Rule(),
    Scope.MODEL: Rule(),
    Scope.BOARD: Rule(min_runs=5, min_runs_if_visited=12),
    Scope.SERIES: Rule(min_runs=5, min_runs_if_visited=10),
}
#: A large lab has so many series that each must raise far fewer false alarms.
_LARGE_LAB_SERIES = 50
_LARGE_LAB_RULE = Rule(6.0, 0.04, min_runs=12, min_runs_if_visited=24, min_runs_before=12)
#: The sizes at which one run shows as unconfirmed: if it stands out from the noise, and anyway.
#: They are below the promised 10% and 25%, so that noise does not hide a step of that size.
_JUMP_OF_MANY, _JUMP_OF_MOST, _JUMP_OF_ONE = (0.05, 0.075), (0.04, 0.055), (0.15, 0.18)
#: Onsets that are this many nights apart may have one cause.
_SAME_ONSET = 1


@dataclass(slots=True)
class Detection:
    id: str
    scope: Scope
    night: int
    #: A difference of logarithms.
    size: float
    is_slower: bool
    #: The night on which it was confirmed, or infinity.
    confirmed_on: float
    #: The series that it covers, and the position of the first changed run in each.
    firsts: dict[Series, int]
    #: After a merge, those that changed on its night. A bad night of one must not date them all.
    punctual: Sequence[Series] = ()

    @property
    def confirmed(self) -> bool:
        return self.confirmed_on < math.inf

    @property
    def first_run(self) -> Run:
        runs = (series.runs[self.firsts[series]] for series in self.punctual or self.firsts)
        return min(runs, key=attrgetter("at_ns"))


def detect(all_series: Sequence[Series]) -> list[Detection]:
    """The changes that still hold."""
    return _Detector(all_series).detections()


def merge(detections: Sequence[Detection], all_series: Sequence[Series]) -> Detection:
    """One entry for several with the same cause. It keeps the id that was known first."""
    eldest = min(
        detections, key=lambda one: (one.confirmed_on, -len(one.firsts), one.night, one.id)
    )
    firsts = {series: first for one in detections for series, first in one.firsts.items()}
    size = median([one.size for one in detections for _ in one.firsts])
    scope = _scope_of(firsts, all_series, eldest.scope)
    night = median_low(one.night for one in detections for _ in one.firsts)
    punctual = [s for one in detections if one.night == night for s in one.punctual or one.firsts]
    return Detection(
        eldest.id, scope, night, size, eldest.is_slower, eldest.confirmed_on, firsts, punctual
    )


def coincide(one: Detection, other: Detection) -> bool:
    return one.is_slower == other.is_slower and abs(one.night - other.night) <= _SAME_ONSET


def group_by(
    detections: Iterable[Detection], related: Callable[[Detection, Detection], bool]
) -> list[list[Detection]]:
    groups: list[list[Detection]] = []
    for one in sorted(detections, key=lambda one: (one.confirmed_on, one.night)):
        if group := next((g for g in groups if coincide(g[0], one) and related(g[0], one)), None):
            group.append(one)
        else:
            groups.append([one])
    return groups


class _Detector:
    def __init__(self, all_series: Sequence[Series]) -> None:
        self._series = all_series
        self._shared, self._own = decompose(all_series)
        self._logs = {s: [math.log(run.typical_ns) for run in s.runs] for s in all_series}
        self._found: list[Detection] = []

    def detections(self) -> list[Detection]:
        """Wider causes come first, and absorb what they explain of the narrower ones."""
        for effect in self._shared:
            self._add(self._confirmed(effect, _RULES[effect.scope]))
        is_large = len(self._series) > _LARGE_LAB_SERIES
        for effect in self._own.values():
            rule = _LARGE_LAB_RULE if is_large and effect.is_residual else _RULES[Scope.SERIES]
            self._add(self._confirmed(effect, rule))
        for effect in self._shared:
            sizes = _JUMP_OF_ONE if effect.scope is Scope.BOARD else _JUMP_OF_MANY
            self._add(self._jump(effect, effect.values, sizes))
        self._add(self._jumps_on_most_boards())
        for series, effect in self._own.items():
            self._add(self._jump(effect, self._logs[series], _JUMP_OF_ONE))
            if effect.is_residual:  # a fast night of its board may have hidden it
                self._add(self._jump(effect, effect.values, _JUMP_OF_ONE))
        for series in self._series:
            self._add_fallback(series)
        return self._grouped()

    def _confirmed(self, effect: Effect, rule: Rule) -> Iterator[Detection]:
        for step in confirmed_steps(effect.values, rule):
            yield self._detection(effect, step)

    def _jump(
        self, effect: Effect, values: list[float], sizes: tuple[float, float]
    ) -> Iterator[Detection]:
        """Only the runs since the last change that covers all of it are compared."""
        nights = [d.night for d in self._found if all(s in d.firsts for s in effect.members)]
        start = bisect_left(effect.nights, max(nights, default=0))
        if step := latest_jump(values[start:], *sizes):
            step.first = step.first_as_found = start + step.first
            level = median(values[step.first :])
            visits = sum(value < level - step.size / 4 for value in values[: step.first])
            if step.size > 0 or visits < FEWEST_RUNS:  # to be as fast as before is no news
                yield self._detection(effect, step)

    def _jumps_on_most_boards(self) -> Iterator[Detection]:
        """A model's effect understates a jump on only some boards, and two boards give it none."""
        effects = {e.name: e for e in self._shared if e.scope is Scope.MODEL}
        by_model: dict[tuple[str, ...], list[Series]] = {}
        for series in self._series:
            by_model.setdefault(series.key[1:], []).append(series)
        for name, members in by_model.items():
            jumps: list[Detection] = []
            for series in members:
                own, values = self._own[series], self._logs[series]
                if model := effects.get(name):  # then the board's noise can be left out
                    nightly = dict(zip(model.nights, model.values, strict=True))
                    pairs = zip(own.nights, own.values, strict=True)
                    values = [value + nightly.get(night, model.level) for night, value in pairs]
                jumps += self._jump(own, values, _JUMP_OF_MOST)
            for group in group_by(jumps, lambda a, b: True):
                if 2 * len(group) > len(members) > 1:
                    yield merge(group, self._series)

    def _detection(self, effect: Effect, step: Step) -> Detection:
        night, is_slower = effect.nights[step.first], step.size > 0
        if effect.scope is Scope.SERIES:
            firsts = {effect.members[0]: step.first}
            seed = effect.members[0].runs[step.first_as_found]
        else:
            firsts = self._covered(effect, night, step.size)
            found_night = effect.nights[step.first_as_found]
            seeds = (self._runs_from(series, found_night) for series in effect.members)
            seed = min((runs[0] for runs in seeds if runs), key=attrgetter("at_ns"))
        return Detection(
            _identify(effect, is_slower, seed),
            _scope_of(firsts, self._series, effect.scope),
            night,
            step.size,
            is_slower,
            math.inf if step.confirmed_at is None else effect.nights[step.confirmed_at - 1],
            firsts,
        )

    def _runs_from(self, series: Series, night: int) -> list[Run]:
        first = bisect_left(self._own[series].nights, night)
        return series.runs[first : first + 1]

    def _covered(self, effect: Effect, night: int, size: float) -> dict[Series, int]:
        """Its series that ran before and after, but for those that clearly did not move."""
        narrower = [self._own[series] for series in effect.members]
        narrower += self._shared[1:] if effect.scope is Scope.LAB else []
        stayed = {s for one in narrower if _cancels(one, night, size) for s in one.members}
        if abs(size) < 0.08 and len(stayed) < 0.15 * len(effect.members):
            stayed = set()  # among many series, a few are in another mode by chance
        firsts = {s: bisect_left(self._own[s].nights, night) for s in effect.members}
        return {s: n for s, n in firsts.items() if 0 < n < len(s.runs) and s not in stayed}

    def _add(self, detections: Iterable[Detection]) -> None:
        for one in detections:
            wider = [
                other
                for other in self._found
                if abs(other.night - one.night) <= _SAME_ONSET + (not one.confirmed)
                and 2 * len(one.firsts.keys() & other.firsts) > len(one.firsts)
            ]
            # Series feel one cause differently. Far more than the others is a cause of its own.
            is_explained = any(abs(one.size) <= 2 * abs(other.size) for other in wider)
            if one.firsts and not is_explained and self._shows_in_latency(one):
                self._found.append(one)

    def _shows_in_latency(self, one: Detection) -> bool:
        """An effect also moves when the rest of the lab moves away from it."""
        shifts = [
            median(self._logs[s][first : first + 5]) - median(self._logs[s][:first][-5:])
            for s, first in one.firsts.items()
        ]
        return median(shifts) / one.size > 1 / 4

    def _add_fallback(self, series: Series) -> None:
        """An op that left the accelerator is a change, whatever it costs so far."""
        if (first := _fallback_onset(series.runs)) is None:
            return
        effect, logs = self._own[series], self._logs[series]
        night = effect.nights[first]
        if any(series in d.firsts and abs(d.night - night) <= _SAME_ONSET for d in self._found):
            return
        size = median(logs[first : first + 15]) - median(logs[:first][-15:])
        confirmed_on = min(effect.nights[first + FEWEST_RUNS - 1 :], default=math.inf)
        id = _identify(effect, True, series.runs[first])
        self._found.append(
            Detection(id, Scope.SERIES, night, size, True, confirmed_on, {series: first})
        )

    def _grouped(self) -> list[Detection]:
        """Join the series of a model, and then those of a board, that changed together."""
        found = self._found
        for name in (attrgetter("model", "format"), attrgetter("board")):

            def related(a: Detection, b: Detection, name: Callable[..., object] = name) -> bool:
                smaller, larger = sorted((abs(a.size), abs(b.size)))
                names = {name(series.key) for series in (*a.firsts, *b.firsts)}
                is_apart = not a.firsts.keys() & b.firsts
                return len(names) == 1 and is_apart and larger <= max(3 * smaller, 0.1)

            groups, found = group_by(found, related), []
            for group in groups:
                found += group if self._is_chance(group) else [merge(group, self._series)]
        # With two boards or two models there is no effect for the lab.
        grouped = []
        for group in group_by(found, lambda a, b: a.scope is b.scope is not Scope.SERIES):
            is_all = len({series for one in group for series in one.firsts}) == len(self._series)
            grouped += [merge(group, self._series)] if is_all else group
        return grouped

    def _is_chance(self, group: list[Detection]) -> bool:
        """Whether one series' change merely coincides with another's few bad nights."""
        covered = [series.key for one in group for series in one.firsts]
        if len(covered) != 2 or group[0].confirmed == group[-1].confirmed:
            return False
        name = attrgetter("board" if covered[0].board == covered[1].board else "model")
        return sum(name(series.key) == name(covered[0]) for series in self._series) > 3


def _cancels(effect: Effect, night: int, size: float) -> bool:
    """Whether a narrower effect clearly went the other way, which leaves its latency unchanged."""
    first = bisect_left(effect.nights, night)
    before, after = effect.values[:first][-15:], effect.values[first : first + 15]
    if len(before) < FEWEST_RUNS or not after:
        return False
    shift = median(after) - median(before)
    error = 1.25 * spread(before) * math.sqrt(1 / len(before) + 1 / len(after))
    return -1.5 < shift / size < -0.7 and abs(shift) > 4 * error


def _fallback_onset(runs: Sequence[Run]) -> int | None:
    """The latest run since which more ops have fallen back than in any of the three before it."""
    counts = [(n, run.fallback_ops) for n, run in enumerate(runs) if run.fallback_ops is not None]
    fewest_since = math.inf
    for at in range(len(counts) - 1, FEWEST_RUNS - 1, -1):
        if not (fewest_since := min(fewest_since, counts[at][1])):
            break
        if counts[at - 1][1] < fewest_since:
            usual = max(count for _, count in counts[at - FEWEST_RUNS : at])
            if usual < fewest_since:
                return counts[at][0]
    return None


def _scope_of(covered: Iterable[Series], all_series: Sequence[Series], found_as: Scope) -> Scope:
    boards = {series.key.board for series in covered}
    models = {series.key.model for series in covered}
    if len(boards) <= 1 or len(models) <= 1:
        return Scope.MODEL if len(boards) > 1 else Scope.BOARD if len(models) > 1 else Scope.SERIES
    some_boards = len(boards) < len({series.key.board for series in all_series})
    some_models = len(models) < len({series.key.model for series in all_series})
    if some_boards == some_models:
        return found_as if some_boards and found_as is not Scope.SERIES else Scope.LAB
    return Scope.BOARD if some_boards else Scope.MODEL


def _identify(effect: Effect, is_slower: bool, first_run: Run) -> str:
    """Boards report in any order, so a shared effect's night is known only by name or by day."""
    when = first_run.label if effect.scope is Scope.SERIES else rfc3339(first_run.at_ns)[:10]
    parts = (effect.scope, *effect.name, str(is_slower), first_run.name or when)
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:8]
