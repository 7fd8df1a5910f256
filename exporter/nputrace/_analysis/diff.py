"""What changed between two runs. These classes are the public shape of `diff --json`."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import zip_longest
from typing import NamedTuple, TypeVar

from nputrace._analysis import significance
from nputrace._analysis.latency import Latency
from nputrace._analysis.matching import matches
from nputrace._analysis.notes import notes
from nputrace._analysis.significance import Mean
from nputrace._analysis.stats import Kind, RunStats
from nputrace._analysis.summary import findings, places_of
from nputrace._analysis.sums import Figure, Operator, least_certain
from nputrace._model.hints import FindingCode
from nputrace._model.records import Timing

#: A part that moves less than this much of the latency is left out, unless its calls changed.
_LEAST_EFFECT = 0.001

_Key = TypeVar("_Key", bound=Hashable)


class Status(StrEnum):
    SLOWER = "slower"
    FASTER = "faster"
    SAME = "same"
    APPEARED = "appeared"
    VANISHED = "vanished"
    FUSED = "fused"
    SPLIT = "split"


@dataclass(frozen=True, slots=True)
class Side:
    captures: list[str]
    format: str
    model: str | None
    kind: Kind
    timing: Timing
    inferences: int
    failed: int
    typical_ns: int
    latency: Latency | None
    findings: list[FindingCode]
    notes: list[str]


@dataclass(frozen=True, slots=True)
class Change:
    name: str
    type: str | None
    place: str | None
    status: Status
    base_ns: int
    new_ns: int
    interval_ns: tuple[int, int] | None
    effect_ns: int
    base_calls: float
    new_calls: float
    timing: Timing
    #: The ops that were fused into it, or that it was split into.
    members: list[str]


@dataclass(frozen=True, slots=True)
class Comparison:
    base: Side
    new: Side
    status: Status
    change: float
    interval: tuple[float, float] | None
    regression: bool
    levels: list[Change]
    op_types: list[Change]
    ops: list[Change] | None


def pairs(
    base: Sequence[RunStats], new: Sequence[RunStats]
) -> Iterator[tuple[RunStats | None, RunStats | None]]:
    """By the model's name, or else the path below each side, unless there is no choice."""
    if len(base) == len(new) == 1:
        yield base[0], new[0]
        return
    named: dict[Hashable, tuple[list[RunStats], list[RunStats]]] = defaultdict(lambda: ([], []))
    one_source_each = all(len({one.source for one in side}) == 1 for side in (base, new))
    for number, side in enumerate((base, new)):
        for one in side:
            named[one.format, one.model, None if one_source_each else one.source][number].append(
                one
            )
    for ours, theirs in named.values():
        yield from zip_longest(ours, theirs)


def comparable(runs: Sequence[RunStats]) -> list[RunStats]:
    """Those with a latency, but not an empty step beside real ones, such as PyTorch's last."""
    timed = [p for p in runs if p.kind not in (Kind.FAILED, Kind.TOTALS) and p.typical.value]
    with_ops = {(one.format, *one.captures) for one in timed if one.signature}
    return [one for one in timed if one.signature or (one.format, *one.captures) not in with_ops]


def compare(base: RunStats, new: RunStats, fail_above_percent: float | None = None) -> Comparison:
    before, after = base.typical, new.typical
    change, interval = (after.value - before.value) / before.value, None
    if min(before.worth, after.worth) > 1:
        low, high = significance.ratio_interval(before, after)
        interval = low - 1, high - 1
    status = _direction(*(interval or (change, change)))
    regression = status is Status.SLOWER and is_above(change, fail_above_percent)

    levels = _by_key(base.totals.levels.figures(), new.totals.levels.figures())
    types = _by_key(base.totals.types.figures(), new.totals.types.figures())
    parts = (
        [_Part(" > ".join(path) or "unexplained", b, n) for path, b, n in levels],
        [_Part(name, b, n) for name, b, n in types],
        _ops(base, new),
    )
    judge = _Judge(base, new, sum(len(some or ()) for some in parts))
    return Comparison(
        _side(base, before),
        _side(new, after),
        status,
        change,
        interval,
        regression,
        judge.changes(parts[0]),
        judge.changes(parts[1]),
        None if parts[2] is None else judge.changes(parts[2]),
    )


def is_above(change: float, percent: float | None) -> bool:
    return percent is not None and change > percent / 100


def _direction(low: float, high: float) -> Status:
    return Status.SLOWER if low > 0 else Status.FASTER if high < 0 else Status.SAME


def _side(run: RunStats, typical: Mean) -> Side:
    return Side(
        run.captures,
        run.format,
        run.model,
        run.kind,
        run.timing,
        run.inferences,
        run.failed,
        round(typical.value),
        run.latency,
        list(dict.fromkeys(finding.code for finding in findings(run))),
        list(notes(run)),
    )


class _Part(NamedTuple):
    """A level, a type or an op, with its figures on each side."""

    name: str
    base: list[Figure]
    new: list[Figure]
    type: str | None = None
    place: str | None = None
    members: Sequence[str] = ()
    is_split: bool = False


def _by_key(
    base: Mapping[_Key, Figure], new: Mapping[_Key, Figure]
) -> Iterator[tuple[_Key, list[Figure], list[Figure]]]:
    for key in {**base, **new}:
        yield key, [base[key]] if key in base else [], [new[key]] if key in new else []


def _ops(base: RunStats, new: RunStats) -> list[_Part] | None:
    """None where a side has only totals by type, or no ops."""
    if any(side.totals.by_type or not side.totals.ops for side in (base, new)):
        return None
    before, after = base.totals.ops.figures(), new.totals.ops.figures()
    base_places, new_places = places_of([*before]), places_of([*after])
    parts = []
    for match in matches(_in_order(before), _in_order(after)):
        is_base = not match.new or match.is_split
        op, others = (match.base[0], match.new) if is_base else (match.new[0], match.base)
        members = [other.name for other in others] if match.is_fused or match.is_split else []
        figures = [before[op] for op in match.base], [after[op] for op in match.new]
        place = base_places[op] if is_base else new_places[op]
        parts.append(_Part(op.name, *figures, op.type, place, members, match.is_split))
    return parts


def _in_order(ops: Mapping[Operator, Figure]) -> list[Operator]:
    return sorted(ops, key=lambda op: ops[op].start_ns / ops[op].seen)


class _Sums:
    """Turns the sums of one side into means."""

    def __init__(self, run: RunStats) -> None:
        totals = run.totals
        self.count = totals.inferences
        self.is_sample = run.kind is Kind.LISTED and not run.uses_average and self.count > 1
        self._independent = significance.independence(run.latencies_ns)

    def own(self, figures: list[Figure]) -> Mean:
        """The spreads of fused ops are added as if they rose and fell together, to be safe."""
        if not self.is_sample:
            return Mean(sum(one.own_ns for one in figures) / self.count, 0, 1)
        means = [
            significance.mean_of_sums(one.own_ns, one.squares, self.count, self._independent)
            for one in figures or [Figure(Timing.MEASURED)]
        ]
        deviation = sum(one.variance**0.5 for one in means)
        return Mean(sum(one.value for one in means), deviation**2, means[0].worth)

    def effect_ns(self, figures: list[Figure]) -> float:
        return sum(one.effect_ns for one in figures) / self.count

    def calls(self, figures: list[Figure]) -> float:
        return sum(one.calls for one in figures) / self.count

    def always_has(self, figures: list[Figure]) -> bool:
        return all(one.seen == self.count and one.calls % self.count == 0 for one in figures)


class _Judge:
    def __init__(self, base: RunStats, new: RunStats, comparisons: int) -> None:
        self._base, self._new, self._comparisons = _Sums(base), _Sums(new), comparisons
        self._least_ns = _LEAST_EFFECT * base.totals.latency_ns / base.totals.inferences

    def changes(self, parts: list[_Part]) -> list[Change]:
        found = filter(None, map(self._change, parts))
        return sorted(found, key=lambda change: abs(change.effect_ns), reverse=True)

    def _change(self, part: _Part) -> Change | None:
        base, new = self._base, self._new
        before, after = base.own(part.base), new.own(part.new)
        is_tested = base.is_sample and new.is_sample
        margin_ns = significance.margin(before, after, self._comparisons) if is_tested else 0
        low_ns, high_ns = (after.value - before.value + sign * margin_ns for sign in (-1, 1))
        is_large = abs(after.value - before.value) >= self._least_ns
        status = _direction(low_ns, high_ns) if is_large else Status.SAME
        calls = base.calls(part.base), new.calls(part.new)
        # An op that a branch runs only now and then may be missing from a side by chance.
        is_steady = base.always_has(part.base) and new.always_has(part.new)
        if status is Status.SAME and not (is_steady and (calls[0] != calls[1] or part.members)):
            return None
        if part.members:
            status = Status.SPLIT if part.is_split else Status.FUSED
        elif not (part.base and part.new):
            status = Status.VANISHED if part.base else Status.APPEARED
        return Change(
            part.name,
            part.type,
            part.place,
            status,
            round(before.value),
            round(after.value),
            (round(low_ns), round(high_ns)) if is_tested else None,
            round(new.effect_ns(part.new) - base.effect_ns(part.base)),
            *calls,
            least_certain(one.timing for one in (*part.base, *part.new)),
            list(part.members),
        )
