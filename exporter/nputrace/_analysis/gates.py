"""Limits that a run must keep for a job to pass. `GateResult` is public, in the JSON."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from nputrace._analysis import significance
from nputrace._analysis.inputs import ByShape
from nputrace._analysis.latency import percentile
from nputrace._analysis.phases import Phase
from nputrace._analysis.pooling import stops_early
from nputrace._analysis.significance import Count
from nputrace._analysis.slowdown import Slowdown
from nputrace._analysis.stats import Kind, RunStats
from nputrace._model.records import Basis

#: What a limit or a budget can apply to. Each but the first is a percentile.
STATISTICS = {"typical": 0, "p90": 90, "p99": 99}
#: No number of inferences could tell no change from a limit of 0.
_FINEST_LIMIT = 0.01
#: A gate cannot pass if more than this share of a side has input shapes that the other lacks.
_MOST_UNSHARED = 0.1


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"
    #: The captures lack the figure, as averages lack percentiles.
    UNAVAILABLE = "unavailable"


class Reason(StrEnum):
    """Why a gate has its outcome, where its value and its limit do not say."""

    #: The latency rose, but the best case did not.
    DISTURBED = "disturbed"
    #: The best case is above the limit, though the typical latency may not be.
    BEST_CASE = "best-case"
    #: Noise could explain the figure, or hide a larger one.
    NOISE = "noise"
    #: The figure keeps the limit, but leaves out many inferences that failed.
    FAILURES = "failures"
    #: The figure keeps the limit, but leaves out many inputs that only one side has.
    OTHER_INPUTS = "other-inputs"
    #: A side's time is no latency, or the two sides' times are not of the same kind.
    NO_LATENCY = "no-latency"
    #: The figure keeps the limit, but may cover only a part of the work.
    PARTIAL = "partial"


@dataclass(frozen=True, slots=True)
class Gates:
    #: By statistic, how many percent slower the new run may be.
    percents: Mapping[str, float] = field(default_factory=dict)
    #: By statistic, how long it may take.
    budgets_ms: Mapping[str, float] = field(default_factory=dict)
    no_new_fallback: bool = False


@dataclass(frozen=True, slots=True)
class GateResult:
    #: "change", "budget", "fallback" or "failures".
    gate: str
    statistic: str | None
    outcome: Outcome
    #: Nanoseconds for a budget, ops for a fallback, and otherwise fractions.
    limit: float
    value: float | None
    inferences_needed: int | None = None
    reason: Reason | None = None
    phase: Phase | None = None
    #: The input shape that decided it, if one did.
    shape: str | None = None


def budget_results(run: RunStats, budgets_ms: Mapping[str, float]) -> Iterator[GateResult]:
    """Hold a run against each budget, or a language model's phases one by one."""
    for part in (run.phases or [run]) if budgets_ms else ():
        for statistic, budget_ms in budgets_ms.items():
            yield _budget_result(part, statistic, round(budget_ms * 10**6))


def _budget_result(run: RunStats, statistic: str, limit_ns: int) -> GateResult:
    time_ns, shape = _time_ns(run, statistic), None
    if time_ns and run.phase is Phase.PREFILL and statistic == "typical" and len(run.inputs) > 1:
        # A short prompt must not make up for a long one.
        by_shape = run.latencies_by_input.items()
        time_ns, shape = max((round(significance.trimmed_mean(ns).value), s) for s, ns in by_shape)
    outcome = Outcome.UNAVAILABLE if time_ns is None else passed_if(time_ns <= limit_ns)
    result = GateResult(
        "budget", statistic, outcome, limit_ns, time_ns, phase=run.phase, shape=shape
    )
    # A format has that note if its tool does measure a latency, which this capture then lacks.
    lacks_its_latency = run.basis is Basis.OPS and run.hints.no_latency_note
    return _no_pass(result, Reason.PARTIAL) if run.is_in_pieces or lacks_its_latency else result


def passed_if(holds: bool) -> Outcome:
    return Outcome.PASSED if holds else Outcome.FAILED


def _time_ns(run: RunStats, statistic: str) -> int | None:
    if not run.has_latency:
        return None
    if not (rank := STATISTICS[statistic]):
        return run.typical_ns
    return percentile(sorted(run.latencies_ns), rank) if run.kind is Kind.LISTED else None


def with_failures(
    results: Iterable[GateResult], run: RunStats, base: RunStats | None = None
) -> list[GateResult]:
    """Add a gate on failed inferences, which every other gate leaves out, if there are too many.

    A change passes with as many as `base` has, and a budget with none.
    """
    results = list(results)
    failures = Count(run.failed, run.failed + run.inferences)
    allowed = Count(0, failures.size)
    if base and all(result.gate != "budget" for result in results):
        allowed = Count(base.failed, base.failed + base.inferences)
    if not results or failures.hits * allowed.size <= allowed.hits * failures.size:
        return results
    shares = allowed.hits / allowed.size, failures.hits / failures.size
    if not significance.is_more_frequent(allowed, failures):
        undecided = GateResult("failures", None, Outcome.INCONCLUSIVE, *shares, reason=Reason.NOISE)
        return [*results, undecided]
    results = [_no_pass(result, Reason.FAILURES) for result in results]
    return [*results, GateResult("failures", None, Outcome.FAILED, *shares)]


def are_comparable(base: RunStats, new: RunStats) -> bool:
    """Decide whether the two sides' times measure the same thing, and all of it.

    A run that an earlier release stored has no basis, and may have any.
    """
    bases = {base.basis, new.basis} - {None}
    if len(bases) > 1 or bases & {Basis.LAUNCH, Basis.FRAGMENT}:
        return False
    return base.has_latency == new.has_latency and base.is_total == new.is_total


def has_lost_most_ops(base: RunStats, new: RunStats) -> bool:
    """Decide whether every new inference may have failed, as nothing in its own capture shows."""
    return 2 * len(new.signature) < len(base.signature) and stops_early(new, base)


def change_results(
    base: RunStats, new: RunStats, by_shape: ByShape, percents: Mapping[str, float]
) -> Iterator[GateResult]:
    """Hold the change against each limit: over all inputs, and for each shape that is common."""
    for statistic, percent in percents.items():
        limit = percent / 100
        if not are_comparable(base, new):
            lacking = GateResult("change", statistic, Outcome.UNAVAILABLE, limit, None)
            yield replace(lacking, reason=Reason.NO_LATENCY, phase=new.phase)
            continue
        results = [change_result(by_shape.overall, statistic, limit)]
        for shape, slowdown in by_shape.each.items():
            result = change_result(slowdown, statistic, limit)
            if result.outcome is Outcome.FAILED or (result.value or 0) > limit:
                results.append(replace(result, shape=shape))
        worst = max(
            results, key=lambda r: (r.outcome is Outcome.FAILED, r.outcome is not Outcome.PASSED)
        )
        if not new.has_latency:
            worst = _no_pass(worst, Reason.NO_LATENCY)
        if has_lost_most_ops(base, new) or (new.is_in_pieces and not base.is_in_pieces):
            worst = _no_pass(worst, Reason.PARTIAL)
        if by_shape.unshared > _MOST_UNSHARED:
            worst = _no_pass(worst, Reason.OTHER_INPUTS)
        yield replace(worst, phase=new.phase)


def change_result(slowdown: Slowdown, statistic: str, limit: float) -> GateResult:
    """Hold a change in the typical latency, or in a percentile, against a fraction."""
    if STATISTICS[statistic]:
        return _tail_result(slowdown, statistic, limit)
    return _typical_result(slowdown, limit)


def _typical_result(slowdown: Slowdown, limit: float) -> GateResult:
    result = GateResult("change", "typical", Outcome.PASSED, limit, slowdown.change)
    if slowdown.is_clearly_above(limit):
        reason = Reason.BEST_CASE if slowdown.rests_on_best_cases(limit) else None
        return replace(result, outcome=Outcome.FAILED, reason=reason)
    limit = max(limit, _FINEST_LIMIT)
    if slowdown.change > limit and slowdown.is_disturbed(limit):
        return _undecided(result, Reason.DISTURBED)
    if slowdown.change <= limit < (slowdown.best_change or 0):
        return _undecided(result, Reason.BEST_CASE)
    if slowdown.change <= limit and not slowdown.is_too_noisy_for(limit):
        return result
    needed = None
    if slowdown.interval and slowdown.interval[0] <= 0 and not slowdown.is_between_runs:
        count = min(slowdown.base.count, slowdown.new.count)
        needed = significance.inferences_to_tell_means(slowdown.interval, count, limit)
    return _undecided(result, Reason.NOISE, needed)


def _tail_result(slowdown: Slowdown, statistic: str, limit: float) -> GateResult:
    sides, rank = (slowdown.base, slowdown.new), STATISTICS[statistic]
    before_ns, after_ns = (percentile(s.ranked_ns, rank) if s.ranked_ns else None for s in sides)
    if not before_ns or after_ns is None:
        return GateResult("change", statistic, Outcome.UNAVAILABLE, limit, None)
    change = (after_ns - before_ns) / before_ns
    result = GateResult("change", statistic, passed_if(change <= limit), limit, change)
    if change <= limit or slowdown.is_clearly_above(limit):
        return result
    if slowdown.is_between_runs:
        each_ns = ([percentile(run.ranked_ns, rank) for run in side.runs] for side in sides)
        low, _ = significance.change_interval(*map(significance.mean_of_runs, each_ns)) or (0, 0)
        return result if low > 0 else _undecided(result, Reason.NOISE)
    cut_ns = before_ns * (1 + limit)
    counts = [Count(sum(t > cut_ns for t in side.ranked_ns), side.count) for side in sides]
    if significance.is_more_frequent(*counts):
        return result
    return _undecided(result, Reason.NOISE, significance.inferences_to_tell_counts(*counts))


def _undecided(result: GateResult, reason: Reason, needed: int | None = None) -> GateResult:
    return replace(result, outcome=Outcome.INCONCLUSIVE, reason=reason, inferences_needed=needed)


def _no_pass(result: GateResult, reason: Reason) -> GateResult:
    """Take back a pass that rests on too little. A failure stands."""
    return _undecided(result, reason) if result.outcome is Outcome.PASSED else result
