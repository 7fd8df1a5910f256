"""Limits that a run must keep for a job to pass. `GateResult` is public, in the JSON."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from nputrace._analysis import significance
from nputrace._analysis.latency import percentile
from nputrace._analysis.significance import Estimate
from nputrace._analysis.stats import Kind, RunStats

#: What a limit or a budget can apply to. Each but the first is a percentile.
STATISTICS = {"typical": 0, "p90": 90, "p99": 99}
#: No number of inferences could tell no change from a limit of 0.
_FINEST_LIMIT = 0.01


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"
    #: The captures lack the figure, as averages lack percentiles.
    UNAVAILABLE = "unavailable"


@dataclass(frozen=True, slots=True)
class Gates:
    #: By statistic, how many percent slower the new run may be.
    percents: Mapping[str, float] = field(default_factory=dict)
    #: By statistic, how long it may take.
    budgets_ms: Mapping[str, float] = field(default_factory=dict)
    no_new_fallback: bool = False


@dataclass(frozen=True, slots=True)
class GateResult:
    #: "change", "budget" or "fallback".
    gate: str
    statistic: str | None
    outcome: Outcome
    #: Fractions for a change, nanoseconds for a budget, and ops for a fallback.
    limit: float
    value: float | None
    inferences_needed: int | None = None


def has_latency(run: RunStats) -> bool:
    return run.has_latency


def budget_results(run: RunStats, budgets_ms: Mapping[str, float]) -> Iterator[GateResult]:
    for statistic, budget_ms in budgets_ms.items():
        limit_ns, time_ns = round(budget_ms * 10**6), _time_ns(run, statistic)
        outcome = Outcome.UNAVAILABLE if time_ns is None else passed_if(time_ns <= limit_ns)
        yield GateResult("budget", statistic, outcome, limit_ns, time_ns)


def passed_if(holds: bool) -> Outcome:
    return Outcome.PASSED if holds else Outcome.FAILED


def _time_ns(run: RunStats, statistic: str) -> int | None:
    if not (rank := STATISTICS[statistic]):
        return run.typical_ns if has_latency(run) else None
    return percentile(sorted(run.latencies_ns), rank) if run.kind is Kind.LISTED else None


def change_results(
    base: RunStats, new: RunStats, estimate: Estimate, percents: Mapping[str, float]
) -> Iterator[GateResult]:
    for statistic, percent in percents.items():
        if STATISTICS[statistic]:
            yield _tail_result(base, new, statistic, percent / 100)
        else:
            yield _typical_result(base, new, estimate, percent / 100)


def _typical_result(base: RunStats, new: RunStats, estimate: Estimate, limit: float) -> GateResult:
    """A profiler's average is judged as it stands: the deviation that it prints excuses nothing."""
    change, (low, high) = estimate.change, estimate.interval or (0, 0)
    is_average = Kind.AVERAGED in (base.kind, new.kind)
    outcome, needed = passed_if(change <= limit or not (estimate.sign > 0 or is_average)), None
    if outcome is Outcome.PASSED and estimate.sign >= 0 and not is_average:
        by_mode = significance.change_by_mode(base.latencies_ns, new.latencies_ns)
        if by_mode and by_mode > limit:
            return GateResult("change", "typical", Outcome.FAILED, limit, by_mode)
    resolution = max(limit, _FINEST_LIMIT)
    if outcome is Outcome.PASSED and estimate.sign == 0 and low <= 0 and high > resolution:
        count = min(_sample_size(base), _sample_size(new))
        outcome = Outcome.INCONCLUSIVE
        needed = significance.inferences_needed(estimate, count, resolution)
    return GateResult("change", "typical", outcome, limit, change, needed)


def _sample_size(run: RunStats) -> int:
    printed = run.printed_stats
    return (printed.inferences or 1) if printed else len(run.latencies_ns)


def _tail_result(base: RunStats, new: RunStats, statistic: str, limit: float) -> GateResult:
    before_ns, after_ns = _time_ns(base, statistic), _time_ns(new, statistic)
    if not before_ns or after_ns is None:
        return GateResult("change", statistic, Outcome.UNAVAILABLE, limit, None)
    change = after_ns / before_ns - 1
    if change <= limit:
        return GateResult("change", statistic, Outcome.PASSED, limit, change)
    needed = significance.needed_for_tail(
        base.latencies_ns, new.latencies_ns, before_ns * (1 + limit)
    )
    outcome = Outcome.INCONCLUSIVE if needed else Outcome.FAILED
    return GateResult("change", statistic, outcome, limit, change, needed)
