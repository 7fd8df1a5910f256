"""Split each night's log latencies into what the lab, each board and each model did.

This is Tukey's median polish, a night at a time. Noise that all the models of a board share drops
out of each model's effect, which is why a small change on many boards can be seen at all.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import pairwise

from nputrace._analysis.history.series import Series
from nputrace._analysis.history.steps import median

#: A median of fewer follows any one of them.
_QUORUM = 3
_REFERENCE_RUNS = 10
#: An effect's level follows it once three nights in a row are this far off.
_DEADBAND = 0.05


class Scope(StrEnum):
    SERIES = "series"
    MODEL = "model"
    BOARD = "board"
    LAB = "lab"


@dataclass(slots=True, eq=False)
class Effect:
    """What the lab, a board or a model did on each night; or what is left of one series' runs."""

    scope: Scope
    name: tuple[str, ...]
    members: list[Series] = field(default_factory=list)
    nights: list[int] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    #: Where it has settled. With old steps taken out, they cannot bias the medians of the others.
    level: float = 0.0
    #: Whether a wider effect has been taken out of its values.
    is_residual: bool = False
    _nights_off: int = 0
    _last_count: int = 0

    def add(self, night: int, departure: float) -> None:
        self.nights.append(night)
        self.values.append(self.level + departure)
        if -_DEADBAND < departure < _DEADBAND:
            self._nights_off = 0
            return
        side = 1 if departure > 0 else -1
        self._nights_off = self._nights_off + side if self._nights_off * side > 0 else side
        if abs(self._nights_off) == 3:
            self.level, self._nights_off = median(self.values[-3:]), 0

    def has_quorum(self, count: int) -> bool:
        """The first few results of a night are too noisy to stand for all."""
        usual, self._last_count = self._last_count, count
        return count >= max(_QUORUM, usual / 3)


@dataclass(slots=True)
class _Cell:
    own: Effect
    board: Effect
    model: Effect
    reference: float | None = None


def decompose(all_series: Sequence[Series]) -> tuple[list[Effect], dict[Series, Effect]]:
    """The shared effects, the lab's first; and each series' own, with a value for every run."""
    lab = Effect(Scope.LAB, (), list(all_series))
    shared: dict[tuple[Scope, tuple[str, ...]], Effect] = {}
    cells: dict[Series, _Cell] = {}
    for series in all_series:
        board, model = (
            shared.setdefault(key, Effect(*key))
            for key in ((Scope.BOARD, series.key[:1]), (Scope.MODEL, series.key[1:]))
        )
        board.members.append(series)
        model.members.append(series)
        cells[series] = _Cell(Effect(Scope.SERIES, series.key, [series]), board, model)

    by_night: dict[int, list[tuple[_Cell, int]]] = defaultdict(list)
    for series, nights in assign_nights(all_series).items():
        cell = cells[series]
        for night, run in zip(nights, series.runs, strict=True):
            by_night[night].append((cell, run.typical_ns))
    for night in sorted(by_night):
        _polish(night, by_night[night], lab)
    effects = [effect for effect in (lab, *shared.values()) if effect.values]
    return effects, {series: cell.own for series, cell in cells.items()}


def _polish(night: int, runs: list[tuple[_Cell, int]], lab: Effect) -> None:
    departures = []
    by_board: dict[Effect, dict[Effect, float]] = defaultdict(dict)
    by_model: dict[Effect, dict[Effect, float]] = defaultdict(dict)
    for cell, typical_ns in runs:
        board, model = cell.board, cell.model
        levels = lab.level + board.level + model.level + cell.own.level
        if cell.reference is None:
            first_runs = cell.own.members[0].runs[:_REFERENCE_RUNS]
            cell.reference = math.log(median([run.typical_ns for run in first_runs])) - levels
        departure = math.log(typical_ns) - cell.reference - levels
        by_board[board][model] = by_model[model][board] = departure
        departures.append(departure + cell.own.level)

    rows = {board: row for board, row in by_board.items() if board.has_quorum(len(row))}
    columns = {model: row for model, row in by_model.items() if model.has_quorum(len(row))}
    found: dict[Effect, float] = defaultdict(float)
    for effects in (rows, columns, rows, columns):
        for effect, row in effects.items():
            found[effect] = median([value - found[other] for other, value in row.items()])

    for (cell, _), departure in zip(runs, departures, strict=True):
        cell.own.add(night, departure - cell.own.level - found[cell.board] - found[cell.model])
        if cell.board in rows or cell.model in columns:
            cell.own.is_residual = True
    centres = []
    for effects in (rows, columns):
        centre = 0.0
        if len(effects) >= _QUORUM:
            centres.append(centre := median([found[effect] for effect in effects]))
        for effect in effects:
            effect.add(night, found[effect] - centre)
    if centres:
        lab.add(night, sum(centres))


def assign_nights(all_series: Sequence[Series]) -> dict[Series, list[int]]:
    """Number each run by its night: the lab's round of runs, whatever its real period is.

    Runs go together by name where the lab shares its run names, and otherwise by time.
    """
    names = Counter(run.name for series in all_series for run in series.runs)
    shared = sum(n for name, n in names.items() if name and 2 * n >= len(all_series))
    numbers: dict[object, int] = {}
    if by_name := 2 * shared > names.total():
        runs = sorted((run.at_ns, run.name or "") for series in all_series for run in series.runs)
        for at_ns, name in runs:
            numbers.setdefault(name or at_ns, len(numbers))
    else:
        period_ns, start_ns, night = _usual_gap_ns(all_series), -math.inf, -1
        for at_ns in sorted({run.at_ns for series in all_series for run in series.runs}):
            if at_ns - start_ns > 0.75 * period_ns:
                start_ns, night = at_ns, night + 1
            numbers[at_ns] = night
    nights: dict[Series, list[int]] = {}
    for series in all_series:
        latest, nights[series] = 0, []
        for run in series.runs:  # a name that was run again out of turn joins the current night
            latest = max(latest, numbers[(by_name and run.name) or run.at_ns])
            nights[series].append(latest)
    return nights


def _usual_gap_ns(all_series: Sequence[Series]) -> float:
    gaps = [
        median([b.at_ns - a.at_ns for a, b in pairwise(series.runs)])
        for series in all_series
        if len(series.runs) > 1
    ]
    return median(gaps) if gaps else 0.0
