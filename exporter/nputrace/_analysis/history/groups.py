"""Group the latency steps of different series that began together and have about the same size."""

import hashlib
import math
from collections.abc import Collection, Iterable
from enum import StrEnum
from operator import attrgetter
from statistics import median_low

from nputrace._analysis.history.series import Run, SeriesKey, rfc3339
from nputrace._analysis.history.steps import Rule, median
from nputrace._analysis.history.tracks import Step
from nputrace._analysis.inference.buckets import group_by

#: Two sizes are about the same if they differ by less than this share of the larger, or this much.
_SAME_SHARE, _SAME_SIZE = 0.25, 0.03
#: So many series that agree give a noisy one the benefit of the doubt.
_CROWD = 3


class Scope(StrEnum):
    SERIES = "series"
    MODEL = "model"
    BOARD = "board"
    LAB = "lab"


class Group:
    """The steps of several series that make one change. Sizes are differences of logarithms."""

    def __init__(self, step: Step) -> None:
        self.steps, self.sizes = [step], [step.pooled_size or step.shift.size]
        #: How far the noise may have put its size off.
        self.margin = 4 * max(step.shift.error, step.track.shift(step.first).error)

    @property
    def size(self) -> float:
        return median(self.sizes)

    @property
    def night(self) -> int:
        return median_low(step.night for step in self.steps)

    @property
    def is_slower(self) -> bool:
        return self.steps[0].is_slower

    @property
    def confirmed(self) -> bool:
        return any(step.confirmed for step in self.steps)

    @property
    def keys(self) -> set[SeriesKey]:
        return {step.key for step in self.steps}

    @property
    def boards(self) -> set[str]:
        return {key.board for key in self.keys}

    @property
    def models(self) -> set[str]:
        return {key.model for key in self.keys}

    @property
    def first_run(self) -> Run:
        """The run that the change is dated by: the earliest on the median night of its steps."""
        night = self.night
        return min((s.run for s in self.steps if s.night == night), key=attrgetter("at_ns"))

    @property
    def is_measurable(self) -> bool:
        return abs(median([step.shift.size for step in self.steps])) >= Rule().min_size

    def fits(self, other: "Group") -> bool:
        """Decide whether another group began at about the same time, with about the same size."""
        night, first = self.night, other.steps[0]
        # A series that missed some nights shows the step with its next run.
        runs_apart = abs(first.track.position_of(night) - first.first)
        is_together = runs_apart <= (2 if len(self.steps) >= _CROWD else 1)
        if len(other.steps) > 1:
            doubt_nights = 1 if abs(other.size) < 3 * other.margin else 0
            is_together = abs(other.night - night) <= doubt_nights
        if self.is_slower != other.is_slower or not is_together or self.keys & other.keys:
            return False
        unconfirmed = [group for group in (self, other) if not group.confirmed]
        if len(unconfirmed) == 1 and not unconfirmed[0].steps[0].is_shared:
            return False  # one board's bad night must not widen a confirmed change
        if len(unconfirmed) == 2 and len(self.models | other.models) == 1:
            return True  # a run or two cannot tell a larger step from a board's bad night
        larger = max(abs(self.size), abs(other.size))
        margin = max(_SAME_SHARE * larger, _SAME_SIZE, self.margin, other.margin)
        if len(self.steps) >= _CROWD and len(other.steps) == 1:
            # A board's slow mode can put its size off by the whole range of its noise.
            margin = max(margin, first.track.noise_range())
        else:  # however noisy two series are, a size between 8% and 35% would be true of neither
            margin = min(margin, max(larger / 2, _SAME_SIZE))
        return abs(self.size - other.size) <= margin


def alike(steps: Iterable[Step]) -> list[Group]:
    """Group the steps of one model, or of one board, that have about the same start and size.

    The most precisely measured steps are taken first, and the others join them.
    """
    return _merged(sorted(map(Group, steps), key=attrgetter("margin")))


def group_steps(steps: Iterable[Step]) -> list[Group]:
    """Group all of a lab's latency steps into changes.

    First each model's steps on different boards are grouped. Then the groups of different models
    are joined if they are alike and cover mostly the same boards.
    """
    moved = (s for s in steps if s.is_fallback or (s.shift.size > 0) == s.is_slower)
    by_model = group_by(moved, lambda step: step.key[1:])
    groups = [group for of_model in by_model.values() for group in alike(of_model)]
    groups = [group for group in groups if group.is_measurable or group.steps[0].is_fallback]
    for group in groups:
        group.margin /= math.sqrt(len(group.steps))  # the median of several is more precise
    return _merged(sorted(groups, key=lambda one: (-len(one.steps), one.margin)), same_boards=True)


def _merged(groups: list[Group], same_boards: bool = False) -> list[Group]:
    merged: list[Group] = []
    usual_margin = median([group.margin for group in groups] or [0])
    for one in groups:
        if not same_boards:  # a few runs can seem steadier than they are
            one.margin = max(one.margin, usual_margin)
        fitting = [other for other in merged if other.fits(one)]
        if same_boards:
            boards = one.boards
            fitting = [o for o in fitting if 2 * len(o.boards & boards) > len(o.boards | boards)]
        if not fitting:
            merged.append(one)
            continue
        nearest = min(fitting, key=lambda o: (abs(o.night - one.night), abs(o.size - one.size)))
        nearest.steps += one.steps
        nearest.sizes += one.sizes
    return merged


def scope_of(covered: set[SeriesKey], all_keys: Collection[SeriesKey]) -> Scope:
    boards, models = {key.board for key in covered}, {key.model for key in covered}
    if len(boards) == 1:
        return Scope.BOARD if len(models) > 1 else Scope.SERIES
    if len(models) == 1 or any(k.board in boards and k.model not in models for k in all_keys):
        return Scope.MODEL
    return Scope.LAB if all(key.board in boards for key in all_keys) else Scope.BOARD


def change_id(scope: Scope, key: SeriesKey, is_slower: bool, first_run: Run) -> str:
    """Hash a change's scope, direction and first run into a short id.

    If the change affects several series, only the day of that run is used, since boards report in
    any order. Users' stored decisions hold these ids, so the hash must not change.
    """
    names = {Scope.SERIES: key, Scope.MODEL: key[1:], Scope.BOARD: key[:1], Scope.LAB: ()}[scope]
    when = rfc3339(first_run.at_ns)
    if scope is not Scope.SERIES:
        when = when.partition("T")[0]
    parts = (scope, *names, str(is_slower), first_run.own_name or when)
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:8]
