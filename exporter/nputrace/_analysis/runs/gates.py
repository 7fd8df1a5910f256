"""Check a run against gates, which are limits such as a latency budget that can fail a CI job.

The fields of `GateResult` are public, as members of the JSON output.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from nputrace._analysis.inference.llm_phases import Phase
from nputrace._analysis.runs import significance
from nputrace._analysis.runs.latency import percentile
from nputrace._analysis.runs.significance import Count
from nputrace._analysis.runs.stats import Kind, RunStats
from nputrace._model.records import Basis

#: What a limit or a budget can apply to. Each but the first is a percentile.
STATISTICS = {"typical": 0, "p90": 90, "p99": 99}


class GateOutcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"
    #: The captures lack the figure, as averages lack percentiles.
    UNAVAILABLE = "unavailable"


class Reason(StrEnum):
    """Why a gate has its outcome, where comparing its value and limit does not explain that."""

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
    #: The figure is an estimate, or is not from the device. It can fail a gate, but not pass one.
    UNMEASURED = "unmeasured"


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
    outcome: GateOutcome
    #: Nanoseconds for a budget, ops for a fallback, and otherwise fractions.
    limit: float
    value: float | None
    inferences_needed: int | None = None
    reason: Reason | None = None
    phase: Phase | None = None
    #: The input shape that decided it, if one did.
    shape: str | None = None
    #: Whether a budget was held against the latency without the profiler.
    unprofiled: bool = False


def run_gates(run: RunStats, budgets_ms: Mapping[str, float]) -> list[GateResult]:
    """Check one run by itself against its latency budgets, and for failed inferences."""
    return with_failures(budget_results(run, budgets_ms), run)


def budget_results(run: RunStats, budgets_ms: Mapping[str, float]) -> Iterator[GateResult]:
    """Check a run against each latency budget. A language model's two phases are checked apart."""
    for part in (run.phases or [run]) if budgets_ms else ():
        for statistic, budget_ms in budgets_ms.items():
            yield _budget_result(part, statistic, round(budget_ms * 10**6))


def _budget_result(run: RunStats, statistic: str, limit_ns: int) -> GateResult:
    time_ns, shape = _time_ns(run, statistic), None
    if time_ns and run.phase is Phase.PREFILL and statistic == "typical" and len(run.inputs) > 1:
        # A short prompt must not make up for a long one.
        by_shape = run.latencies_by_input.items()
        time_ns, shape = max((round(significance.trimmed_mean(ns).value), s) for s, ns in by_shape)
    outcome = GateOutcome.UNAVAILABLE if time_ns is None else passed_if(time_ns <= limit_ns)
    result = GateResult(
        "budget", statistic, outcome, limit_ns, time_ns, phase=run.phase, shape=shape
    )
    if run.unprofiled_ns:
        return replace(result, unprofiled=True)
    if not run.is_measured and time_ns is not None:
        return replace(no_pass(result, Reason.UNMEASURED), reason=Reason.UNMEASURED)
    # A format has that note if its tool does measure a latency, which this capture then lacks.
    lacks_its_latency = run.basis is Basis.OPS and run.hints.no_latency_note
    return no_pass(result, Reason.PARTIAL) if run.is_in_pieces or lacks_its_latency else result


def passed_if(holds: bool) -> GateOutcome:
    return GateOutcome.PASSED if holds else GateOutcome.FAILED


def _time_ns(run: RunStats, statistic: str) -> int | None:
    if not run.has_latency:
        return None
    latencies_ns = run.unprofiled_ns or (run.latencies_ns if run.kind is Kind.LISTED else None)
    if rank := STATISTICS[statistic]:
        return percentile(sorted(latencies_ns), rank) if latencies_ns else None
    return round(significance.trimmed_mean(latencies_ns).value) if latencies_ns else run.typical_ns


def with_failures(
    results: Iterable[GateResult], run: RunStats, base: RunStats | None = None
) -> list[GateResult]:
    """Return the gates' results, with one more if too many of the run's inferences failed.

    The other gates see only the inferences that finished, so they would miss this. Against a
    `base`, the same share of failures as it has is allowed. With a budget, none is. The added gate
    fails, or is inconclusive if chance could explain the failures.
    """
    results = list(results)
    failures = Count(run.failed, run.failed + run.inferences)
    allowed = Count(0, failures.size)
    if base and all(result.gate != "budget" for result in results):
        allowed = Count(base.failed, base.failed + base.inferences)
    if not results or failures.hits * allowed.size <= allowed.hits * failures.size:
        return results
    shares = allowed.hits / allowed.size, failures.hits / failures.size
    gate = GateResult("failures", None, GateOutcome.FAILED, *shares)
    if not significance.is_more_frequent(allowed, failures):
        return [*results, undecided(gate, Reason.NOISE)]
    return [*(no_pass(result, Reason.FAILURES) for result in results), gate]


def undecided(result: GateResult, reason: Reason, needed: int | None = None) -> GateResult:
    return replace(
        result, outcome=GateOutcome.INCONCLUSIVE, reason=reason, inferences_needed=needed
    )


def no_pass(result: GateResult, reason: Reason) -> GateResult:
    """Make a passed gate inconclusive, for this reason. Any other outcome stays as it is."""
    return undecided(result, reason) if result.outcome is GateOutcome.PASSED else result
