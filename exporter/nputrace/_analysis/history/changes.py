"""Find the lasting latency steps of a whole lab, and group those that seem to have one cause.

Each series (one model on one board) is first searched by itself. Smaller steps show only in the
average of a *pool*, which is one model on all its boards, or all the models of one board. A pool
only suggests the night of a step. Which series moved, and by how much, is measured in each series.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import product
from statistics import fmean

from nputrace._analysis.history.groups import Group, alike, group_steps
from nputrace._analysis.history.nights import assign_nights
from nputrace._analysis.history.series import Run, Series
from nputrace._analysis.history.standing import EVIDENCE_RUNS, SIZE_RUNS, Shift, standing
from nputrace._analysis.history.steps import FEWEST_RUNS, Rule, confirmed_steps, latest_jump, median
from nputrace._analysis.history.tracks import SeriesTrack, Step, sides_of
from nputrace._analysis.inference.buckets import group_by

_SERIES_RULE = Rule(min_runs=5, min_runs_if_visited=10)
#: A board's models share its slow modes, so their pool must wait longer than a model's.
_MODEL_RULE, _BOARD_RULE = Rule(), Rule(min_runs=5, min_runs_if_visited=12)
#: A large lab has so many series that each alone must raise far fewer false alarms.
_LARGE_LAB_SERIES = 50
_LARGE_LAB_RULE = Rule(
    6.5, 0.04, min_runs=12, min_runs_if_visited=24, min_runs_before=12, large_size=0.2
)
#: The sizes at which one run shows as unconfirmed: if it stands out from the noise, and anyway.
#: They are below the promised 10% and 25%, so that noise does not hide a step of that size.
_JUMP_OF_MODEL, _JUMP_OF_ONE = (0.04, 0.055), (0.15, 0.18)

#: What it takes to confirm a step, or the sizes at which a jump shows.
_Test = Rule | tuple[float, float]
#: By board and night, what the board's models have in common.
_Noise = dict[str, dict[int, float]]


def detect(all_series: Sequence[Series]) -> list[Group]:
    """Return the lab's latency changes that are still in effect, each as a group of steps."""
    tracks = [
        SeriesTrack(series, nights, [math.log(run.typical_ns) for run in series.runs])
        for series, nights in assign_nights(all_series).items()
    ]
    models = _pools(tracks, lambda track: track.series.key[1:])
    boards = _pools(tracks, lambda track: track.series.key.board)

    candidates: dict[SeriesTrack, list[Step]] = {}
    for track in tracks:
        candidates[track] = _find_own_steps(track, _SERIES_RULE)
        has_large = any(step.shift.size >= _LARGE_LAB_RULE.large_size for step in track.steps)
        if track.firsts and not has_large and len(tracks) > _LARGE_LAB_SERIES:
            _find_own_steps(track, _LARGE_LAB_RULE)
    _search_pools(models, boards, _MODEL_RULE, _BOARD_RULE)
    for pool in models:  # two boards that agree need not meet the stricter rule
        _extend(pool, (step for track in pool for step in candidates[track]))
    for pool in boards:
        _extend(pool, (step for track in pool for step in track.steps if not step.is_shared))

    _search_pools(models, boards, _JUMP_OF_MODEL, _JUMP_OF_ONE)
    board_noise = _board_noise(boards)
    for track in tracks:
        _add_jump(track, board_noise.get(track.series.key.board, {}))
        _keep_standing(track)
        _add_fallback(track)
    return group_steps([step for track in tracks for step in track.steps])


def _pools(
    tracks: list[SeriesTrack], key: Callable[[SeriesTrack], Hashable]
) -> list[list[SeriesTrack]]:
    return [pool for pool in group_by(tracks, key).values() if len(pool) > 1]


def undone_steps(series: Series) -> set[int]:
    """Return the run positions at which a series' latency stepped, and later went back."""
    logs = [math.log(run.typical_ns) for run in series.runs]
    firsts = confirmed_steps(logs, _SERIES_RULE)
    return {*firsts} - standing(logs, firsts).keys()


def _find_own_steps(track: SeriesTrack, rule: Rule) -> list[Step]:
    """Search one series, without help from others, for latency steps that are still in effect.

    The steps replace those that `track` had, and are also returned.
    """
    firsts = confirmed_steps(track.logs, rule)
    stand = standing(track.logs, firsts)
    track.undone = {*firsts} - stand.keys()
    track.steps = [Step(track, n, _size_at(track.logs, firsts, n) > 0, True) for n in stand]
    return list(track.steps)


def _keep_standing(track: SeriesTrack) -> None:
    """Remove the steps of a series that later steps have reversed.

    A jump in only the latest run may be noise, so it does not count as reversing anything.
    """
    last = len(track.logs) - 1
    firsts = [first for first in track.firsts if first < last]
    left = {last: None} | standing(track.logs, firsts)
    track.undone |= {*firsts} - left.keys()
    track.steps = [step for step in track.steps if step.first in left]
    for step in track.steps:
        step.left = left[step.first]


def _size_at(values: Sequence[float], firsts: list[int], first: int) -> float:
    before, after = sides_of(first, firsts, SIZE_RUNS)
    return median(values[after]) - median(values[before])


def _add_jump(track: SeriesTrack, board_noise: dict[int, float]) -> None:
    """Add an unconfirmed step if a series' latest runs are far from its earlier latency.

    A night on which the whole board ran fast could hide the jump. So the search is repeated after
    subtracting `board_noise`, the nightly deviation that all the board's models share.
    """
    start = max(track.firsts, default=0)
    logs, nights = track.logs[start:], track.nights[start:]
    own = [log - board_noise.get(night, 0) for log, night in zip(logs, nights, strict=True)]
    if position := latest_jump(logs, *_JUMP_OF_ONE) or latest_jump(own, *_JUMP_OF_ONE):
        first = start + position
        size = track.shift(first).size
        has_moved = abs(size) >= _JUMP_OF_ONE[0] / 2  # and not only the board's other models
        if has_moved and (size > 0 or not track.was_as_fast_before(first)):
            track.steps.append(Step(track, first, size > 0, confirmed=False))


def _board_noise(boards: list[list[SeriesTrack]]) -> _Noise:
    return {pool[0].series.key.board: _nightly(pool, {}, fewest=3) for pool in boards}


def _search_pools(
    models: list[list[SeriesTrack]],
    boards: list[list[SeriesTrack]],
    of_model: _Test,
    of_board: _Test,
) -> None:
    """Search for steps in each model's average over its boards, and each board's over its models.

    A model is searched twice. The first search subtracts each board's nightly noise. The second
    does not, since subtracting it also hides a step that all the models share.
    """
    board_noise = _board_noise(boards)
    for pool in models:
        _search(pool, of_model, board_noise)
        _search(pool, of_model, {})
    for pool in boards:
        _search(pool, of_board, {})


def _extend(pool: list[SeriesTrack], steps: Iterable[Step]) -> None:
    """Where several series of a pool show the same step, look for it in the pool's other series."""
    for group in alike(steps):
        if len(group.steps) > 1:
            _add_shared(pool, group.night, group.size, confirmed=True)


def _nightly(pool: list[SeriesTrack], board_noise: _Noise, fewest: int = 2) -> dict[int, float]:
    """Return, for each night, how far a pool of series was from its usual log latency.

    Each series' known steps and its board's noise are subtracted first, and then the middle half of
    the series is averaged. Nights on which fewer than `fewest` series ran are left out.
    """
    by_night: dict[int, dict[SeriesTrack, float]] = defaultdict(dict)
    for track in pool:
        noise = board_noise.get(track.series.key.board, {})
        for night, residual in zip(track.nights, track.residuals(), strict=True):
            by_night[night][track] = residual - noise.get(night, 0)
    averages, usual = {}, 0
    for night in sorted(by_night):
        ranked = sorted(by_night[night].values())
        if len(ranked) >= max(fewest, usual / 2):  # a night's first results cannot stand for all
            trimmed = (len(ranked) + 1) // 4
            averages[night] = fmean(ranked[trimmed : len(ranked) - trimmed])
        usual = len(ranked)
    return averages


def _search(pool: list[SeriesTrack], test: _Test, board_noise: _Noise) -> None:
    """Find steps in the nightly average of several series, and add each to those that moved."""
    averages = _nightly(pool, board_noise)
    nights, values = list(averages), list(averages.values())
    if isinstance(test, Rule):
        firsts = confirmed_steps(values, test)
    else:
        firsts = [first] if (first := latest_jump(values, *test)) else []
    stand = standing(values, firsts)
    undone = [first for first in firsts if first not in stand]
    if undone and any(0 < first - other < EVIDENCE_RUNS for first in stand for other in undone):
        for track, first in product(pool, undone):
            position, bounds = track.position_of(nights[first]), (0, *track.firsts)
            if position < len(track.logs) and all(abs(position - n) > 1 for n in bounds):
                track.undone.add(position)
    for first in stand:
        _add_shared(pool, nights[first], _size_at(values, firsts, first), isinstance(test, Rule))


def _add_shared(pool: list[SeriesTrack], night: int, size: float, confirmed: bool) -> None:
    """Add a step on this night to each series of the pool whose latency moved by about `size`."""
    is_slower, known, shifts = size > 0, [], {}
    for track in pool:
        first = track.position_of(night)
        if not 0 < first < len(track.logs):
            continue
        if near := [s for s in track.steps if abs(s.first - first) <= 1 + s.doubt_runs]:
            known += [step for step in near if step.is_slower == is_slower][:1]
        elif first in track.undone:
            continue
        elif confirmed or is_slower or not track.was_as_fast_before(first):
            shifts[track] = track.shift(first)
    if 2 * sum(step.is_shared for step in known) > len(pool):
        return  # it was proposed before, perhaps for another night
    size, moved = _moved(shifts, size, [step.shift.size for step in known])
    if len(known) + len(moved) < 2 or abs(size) < _MODEL_RULE.min_size:
        return
    for step in known:
        first, others = step.track.position_of(night), step.track.steps
        if step.doubt_runs and not step.is_shared and all(s.first != first for s in others):
            step.first = first
        step.is_shared = True
    if moved and median([_remainder(track, night) / size for track in moved]) > 1 / 3:
        for track in moved:
            first = track.position_of(night)
            track.steps.append(Step(track, first, is_slower, confirmed, size, is_shared=True))


def _remainder(track: SeriesTrack, night: int) -> float:
    """Return how far a series' latest log latencies are from those just before this night."""
    first = track.position_of(night)
    before, _ = sides_of(first, track.firsts, EVIDENCE_RUNS)
    return median(track.logs[first:][-7:]) - median(track.logs[before])


def _moved(
    shifts: dict[SeriesTrack, Shift], size: float, known_sizes: list[float]
) -> tuple[float, list[SeriesTrack]]:
    """Decide which series moved by about `size`, and return a better size with those series.

    This fits a mixture of series that moved and series that stayed. A noisy series thereby goes
    with the majority, and a steady one by its own runs. `known_sizes` are those of the series that
    are already known to have moved.
    """
    known_sizes = [known for known in known_sizes if 1 / 2 < known / (size or 1) < 2]
    share, moved = 0.5, []
    if not (shifts and size):
        return size, []
    for _ in range(6):
        chances = {}
        for track, (shift, error) in shifts.items():
            if_moved = share * _likelihood((shift - size) / error)
            chances[track] = if_moved / (if_moved + (1 - share) * _likelihood(shift / error))
        expected = sum(chances.values()) + len(known_sizes)
        share = (expected + 0.5) / (len(chances) + len(known_sizes) + 1)
        moved = [t for t, chance in chances.items() if chance > 0.5 and shifts[t].size / size > 0]
        size = median([*known_sizes, *(shifts[track].size for track in moved)] or [size])
    return size, moved


def _likelihood(deviates: float) -> float:
    """Return the density of Student's t with five degrees of freedom, up to a constant."""
    return (1 + deviates**2 / 5) ** -3


def _add_fallback(track: SeriesTrack) -> None:
    """Add a step at the run where more ops began to miss the accelerator.

    The step is added even if the latency hardly changed.
    """
    first = _fallback_onset(track.series.runs)
    if first and all(abs(step.first - first) > 1 for step in track.steps):
        confirmed = len(track.logs) - first >= FEWEST_RUNS
        step = Step(track, first, True, confirmed, is_fallback=True)
        track.steps.append(step)
        step.left = standing(track.logs, track.firsts).get(first, 0)


def _fallback_onset(runs: Sequence[Run]) -> int | None:
    """Return the position of the run from which more ops have missed the accelerator, if any.

    Every run since then must have more such ops than each of the three runs before it.
    """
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
