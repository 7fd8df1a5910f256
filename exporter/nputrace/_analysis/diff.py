"""What changed between two runs. These classes are the public shape of `diff --json`."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple, TypeVar

from nputrace._analysis import causes, significance
from nputrace._analysis.anomalies import run_findings
from nputrace._analysis.causes import Difference, InputChange
from nputrace._analysis.gates import (
    GateResult,
    Gates,
    Outcome,
    budget_results,
    change_results,
    passed_if,
)
from nputrace._analysis.matching import matches
from nputrace._analysis.modules import module_tree
from nputrace._analysis.pairing import pairs
from nputrace._analysis.shape import Path
from nputrace._analysis.significance import Mean
from nputrace._analysis.stats import Kind, RunStats
from nputrace._analysis.summary import Description, describe, places_of, traits_by_op
from nputrace._analysis.sums import Figure, Operator, Table, least_certain
from nputrace._model.hints import FindingCode
from nputrace._model.records import Timing

#: A part that moves less than this much of the latency is left out, if only its time changed.
_LEAST_EFFECT = 0.001
#: Uncertain rows are added until at most this much of a change is left unexplained.
_MOST_REMAINDER = 0.1
#: Without a limit, an interval that holds both no change and this much is inconclusive.
_WIDEST_NOISE = 0.1

_Key = TypeVar("_Key", bound=Hashable)


class Status(StrEnum):
    SLOWER = "slower"
    FASTER = "faster"
    SAME = "same"
    APPEARED = "appeared"
    VANISHED = "vanished"
    FUSED = "fused"
    SPLIT = "split"


@dataclass(frozen=True)
class Side(Description):
    typical_ns: int
    findings: list[FindingCode]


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
    #: Whether noise could explain it.
    uncertain: bool
    base_name: str | None
    base_device: str | None
    new_device: str | None
    differences: list[Difference]


@dataclass(frozen=True, slots=True)
class ModuleChange:
    path: Path
    blocks: int
    base_ns: int
    new_ns: int
    effect_ns: int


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
    inconclusive: bool
    gates: list[GateResult]
    #: What the rows of each table and its remainder add up to.
    mean_change_ns: int
    remainders_ns: dict[str, int]
    modules: list[ModuleChange]
    lost_devices: list[str]
    new_fallbacks: list[str]
    input: InputChange | None
    attributes: list[Difference]


@dataclass(frozen=True, slots=True)
class Unmatched:
    #: "base" or "new".
    side: str
    captures: list[str]
    format: str
    model: str | None
    board: str | None


@dataclass(frozen=True, slots=True)
class Diff:
    comparisons: list[Comparison]
    unmatched: list[Unmatched]


def compare_all(
    base: Sequence[RunStats], new: Sequence[RunStats], gates: Gates, sum_repeated: bool
) -> Diff:
    """Of runs that are `comparable`."""
    found = Diff([], [])
    for ours, theirs in pairs(base, new):
        if ours and theirs:
            found.comparisons.append(compare(ours, theirs, gates, sum_repeated))
        elif run := ours or theirs:
            side = "base" if ours else "new"
            found.unmatched.append(Unmatched(side, run.captures, run.format, run.model, run.board))
    return found


def compare(
    base: RunStats, new: RunStats, gates: Gates | None = None, sum_repeated: bool = True
) -> Comparison:
    before, after, gates = _Means(base), _Means(new), gates or Gates()
    estimate = significance.estimate(
        before.typical, after.typical, before.listed_ns, after.listed_ns
    )
    tables = {
        "levels": [
            _Part(" > ".join(path) or "unexplained", ours, theirs)
            for path, ours, theirs in _by_key(before.totals.levels, after.totals.levels)
        ],
        "op_types": [_Part(*row) for row in _by_key(before.totals.types, after.totals.types)],
    }
    if not any(side.totals.by_type or not side.totals.ops for side in (before, after)):
        tables["ops"] = list(_op_parts(base, new))
    lost = causes.lost_devices(before.totals, after.totals)
    fallbacks = _new_fallbacks(tables.get("ops"), before, after)
    results = [
        *change_results(base, new, estimate, gates.percents),
        *budget_results(new, gates.budgets_ms),
    ]
    if gates.no_new_fallback:
        outcome = passed_if(not (lost or fallbacks)) if after.has_detail else Outcome.UNAVAILABLE
        results.append(GateResult("fallback", None, outcome, 0, len(fallbacks)))
    failed = [(r.gate, r.statistic) for r in results if r.outcome is Outcome.FAILED]
    inconclusive = any(result.outcome is Outcome.INCONCLUSIVE for result in results)
    if not (gates.percents or estimate.sign) and estimate.interval:
        inconclusive = estimate.interval[1] > _WIDEST_NOISE
    # A pair of averages can fail within its interval.
    sign = 1 if ("change", "typical") in failed and estimate.change > 0 else estimate.sign
    is_news = bool(sign) or any(gate == "change" for gate, _ in failed)
    judge = _Judge(before, after, sum(map(len, tables.values())), is_news)
    changes = {name: judge.changes(parts) for name, parts in tables.items()}
    return Comparison(
        _side(base),
        _side(new),
        _direction(sign, sign),
        estimate.change,
        estimate.interval,
        bool(failed),
        changes["levels"],
        changes["op_types"],
        changes.get("ops"),
        inconclusive,
        results,
        judge.change_ns,
        {name: judge.change_ns - sum(r.effect_ns for r in rows) for name, rows in changes.items()},
        judge.modules(tables.get("ops", []), sum_repeated),
        lost,
        fallbacks,
        causes.input_change(base, new),
        list(causes.attribute_differences(base, new)),
    )


def _direction(low: float, high: float) -> Status:
    return Status.SLOWER if low > 0 else Status.FASTER if high < 0 else Status.SAME


def _side(run: RunStats) -> Side:
    codes = list(dict.fromkeys(finding.code for finding in run_findings(run)))
    return Side(**vars(describe(run)), typical_ns=run.typical_ns, findings=codes)


class _Part(NamedTuple):
    """A level, a type or an op, with its figures on each side."""

    name: str
    base: list[Figure]
    new: list[Figure]
    type: str | None = None
    place: str | None = None
    members: Sequence[str] = ()
    is_split: bool = False
    base_name: str | None = None
    devices: tuple[str | None, str | None] = (None, None)
    differences: Sequence[Difference] = ()
    is_new_fallback: bool = False


def _by_key(
    base: Table[_Key], new: Table[_Key]
) -> Iterator[tuple[_Key, list[Figure], list[Figure]]]:
    before, after = base.figures(), new.figures()
    for key in before | after:
        yield key, [before[key]] if key in before else [], [after[key]] if key in after else []


def _op_parts(base: RunStats, new: RunStats) -> Iterator[_Part]:
    before, after = base.totals.ops.figures(), new.totals.ops.figures()
    places = places_of([*before]), places_of([*after])
    base_traits, new_traits = traits_by_op(base), traits_by_op(new)
    for match in matches(_in_order(before), _in_order(after)):
        is_base = not match.new or match.is_split
        op, others = (match.base[0], match.new) if is_base else (match.new[0], match.base)
        members = [other.name for other in others] if match.is_fused or match.is_split else []
        old = next(((op, base_traits[op]) for op in match.base), None)
        now = next(((op, new_traits[op]) for op in match.new), None)
        yield _Part(
            op.name,
            [before[op] for op in match.base],
            [after[op] for op in match.new],
            op.type,
            places[not is_base][op],
            members,
            match.is_split,
            old[0].name if old and old[0].name != op.name and not members else None,
            (old[1].device if old else None, now[1].device if now else None),
            causes.op_differences(old, now) if old and now else (),
            any(op.fallback for op in match.new) and not any(op.fallback for op in match.base),
        )


def _in_order(ops: dict[Operator, Figure]) -> list[Operator]:
    return sorted(ops, key=lambda op: ops[op].start_ns / ops[op].seen)


def _new_fallbacks(ops: list[_Part] | None, base: "_Means", new: "_Means") -> list[str]:
    """By type, where a side does not list all its ops."""
    if ops is not None:
        return [part.name for part in ops if part.is_new_fallback]
    before, after = base.fallback_calls(), new.fallback_calls()
    return [name for name, calls in after.items() if calls > before.get(name, 0)]


class _Means:
    """Turns the sums of one side into means."""

    def __init__(self, run: RunStats) -> None:
        self.totals, self.typical = run.totals, run.typical
        self.count = self.totals.inferences
        self.latency_ns = self.totals.latency_ns / self.count
        self.has_detail = bool(self.totals.types or self.totals.devices)
        self.listed_ns = run.latencies_ns if run.kind is Kind.LISTED else []
        self.is_sample = run.kind is Kind.LISTED and not run.uses_average and self.count > 1
        self._independent = significance.independence(self.listed_ns)

    def own(self, figures: list[Figure]) -> Mean:
        """The spreads of fused ops are added as if they rose and fell together, to be safe."""
        if not self.is_sample:
            return Mean(self.own_ns(figures), 0, 1)
        means = [
            significance.mean_of_sums(figure.own_ns, figure.squares, self.count, self._independent)
            for figure in figures or [Figure(Timing.MEASURED)]
        ]
        deviation = sum(mean.variance**0.5 for mean in means)
        return Mean(sum(mean.value for mean in means), deviation**2, means[0].size)

    def own_ns(self, figures: list[Figure]) -> float:
        return sum(figure.own_ns for figure in figures) / self.count

    def effect_ns(self, figures: list[Figure]) -> float:
        return sum(figure.effect_ns for figure in figures) / self.count

    def calls(self, figures: list[Figure]) -> float:
        return sum(figure.calls for figure in figures) / self.count

    def always_has(self, figures: list[Figure]) -> bool:
        return all(f.seen == self.count and f.calls % self.count == 0 for f in figures)

    def fallback_calls(self) -> dict[str, float]:
        symptoms = (s for s in self.totals.symptoms if s.code is FindingCode.FALLBACK)
        return {name: calls / self.count for s in symptoms for name, calls in s.calls.items()}


class _Judge:
    """Decides which rows changed. Uncertain ones are listed only beside a certain change."""

    def __init__(self, base: _Means, new: _Means, comparisons: int, is_news: bool) -> None:
        self._base, self._new, self._comparisons, self._is_news = base, new, comparisons, is_news
        self._least_ns = _LEAST_EFFECT * base.latency_ns
        self.change_ns = round(new.latency_ns - base.latency_ns)

    def changes(self, parts: list[_Part]) -> list[Change]:
        rows = sorted(map(self._change, parts), key=lambda row: abs(row[0].effect_ns), reverse=True)
        left_ns = sum(change.effect_ns for change, is_listed in rows if not is_listed)
        most_ns = max(_MOST_REMAINDER * abs(self.change_ns), self._least_ns)
        is_news, changes = self._is_news or any(is_listed for _, is_listed in rows), []
        for change, is_listed in rows:
            explains = abs(left_ns) > most_ns and change.effect_ns * left_ns > 0
            # An op also loses effect when another grows beside it, which is no change of its own.
            has_moved = change.effect_ns * (change.new_ns - change.base_ns) > 0
            if is_listed:
                changes.append(change)
            elif is_news and has_moved and (explains or abs(change.effect_ns) > most_ns):
                changes.append(_with_sign(change))
                left_ns -= change.effect_ns
        return changes

    def modules(self, ops: list[_Part], sum_repeated: bool) -> list[ModuleChange]:
        base, new = self._base, self._new
        sums: Iterable[tuple[str, Sequence[float]]] = (
            (op.name, (self._effect_ns(op), base.own_ns(op.base), new.own_ns(op.new))) for op in ops
        )
        return [
            ModuleChange(path, blocks, round(base_ns), round(new_ns), round(effect_ns))
            for path, blocks, (effect_ns, base_ns, new_ns) in module_tree(sums, sum_repeated)
            if self._is_news
        ]

    def _effect_ns(self, part: _Part) -> float:
        return self._new.effect_ns(part.new) - self._base.effect_ns(part.base)

    def _change(self, part: _Part) -> tuple[Change, bool]:
        """Also returns whether it is listed whatever the other rows are."""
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
        is_restructured = is_steady and bool(calls[0] != calls[1] or part.members)
        is_listed = status is not Status.SAME or is_restructured or bool(part.differences)
        if part.members:
            status = Status.SPLIT if part.is_split else Status.FUSED
        elif not (part.base and part.new):
            status = Status.VANISHED if part.base else Status.APPEARED
        is_certain = low_ns > 0 or high_ns < 0 or (is_steady and not (part.base and part.new))
        return Change(
            part.name,
            part.type,
            part.place,
            status,
            round(before.value),
            round(after.value),
            (round(low_ns), round(high_ns)) if is_tested else None,
            round(self._effect_ns(part)),
            *calls,
            least_certain(figure.timing for figure in (*part.base, *part.new)),
            list(part.members),
            bool(margin_ns) and not is_certain,
            part.base_name,
            *part.devices,
            list(part.differences),
        ), is_listed


def _with_sign(change: Change) -> Change:
    if change.status is not Status.SAME:
        return change
    return replace(change, status=_direction(change.effect_ns, change.effect_ns))
