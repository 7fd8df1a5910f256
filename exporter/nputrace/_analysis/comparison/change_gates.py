"""Check the change between two runs against the limits of `--fail-above` and similar flags."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from nputrace._analysis.comparison.input_shapes import ByShape
from nputrace._analysis.comparison.slowdown import Slowdown
from nputrace._analysis.runs import significance
from nputrace._analysis.runs.gates import (
    STATISTICS,
    GateOutcome,
    GateResult,
    Reason,
    no_pass,
    passed_if,
    undecided,
)
from nputrace._analysis.runs.grouping import stops_early
from nputrace._analysis.runs.latency import percentile
from nputrace._analysis.runs.significance import Count
from nputrace._analysis.runs.stats import RunStats
from nputrace._model.records import Basis

#: No number of inferences could tell no change from a limit of 0.
_FINEST_LIMIT = 0.01
#: A gate cannot pass if more than this share of a side has input shapes that the other lacks.
_MOST_UNSHARED = 0.1


def are_comparable(base: RunStats, new: RunStats) -> bool:
    """Decide whether two runs' latencies measure the same thing, so that a change can be computed.

    A sum of ops cannot be compared with an end-to-end time, for example. A run that an earlier
    release stored does not say what it measures, and is given the benefit of the doubt.
    """
    bases = {base.basis, new.basis} - {None}
    if len(bases) > 1 or bases & {Basis.LAUNCH, Basis.FRAGMENT}:
        return False
    if len({any(report.is_only_a_minimum for report in side.printed) for side in (base, new)}) > 1:
        return False
    clocks = {base.estimated_at_mhz, new.estimated_at_mhz}
    if len(clocks if new.basis is Basis.OFF_DEVICE else clocks - {None}) > 1:
        return False
    return base.has_latency == new.has_latency and base.is_total == new.is_total


def has_lost_most_ops(base: RunStats, new: RunStats) -> bool:
    """Decide whether the new run has under half of the base's ops, as if it had failed partway."""
    return 2 * len(new.signature) < len(base.signature) and stops_early(new, base)


def change_results(
    base: RunStats, new: RunStats, by_shape: ByShape, percents: Mapping[str, float]
) -> Iterator[GateResult]:
    """Yield a gate's result for each limit in `percents`, which are keyed by statistic.

    A limit applies to all inputs together, and to each input shape with enough inferences. The
    worst of those results is given.
    """
    for statistic, percent in percents.items():
        limit = percent / 100
        if not are_comparable(base, new):
            lacking = GateResult("change", statistic, GateOutcome.UNAVAILABLE, limit, None)
            yield replace(lacking, reason=Reason.NO_LATENCY, phase=new.phase)
            continue
        results = [change_result(by_shape.overall, statistic, limit)]
        for shape, slowdown in by_shape.each.items():
            result = change_result(slowdown, statistic, limit)
            if result.outcome is GateOutcome.FAILED or (result.value or 0) > limit:
                results.append(replace(result, shape=shape))
        worst = max(
            results,
            key=lambda r: (r.outcome is GateOutcome.FAILED, r.outcome is not GateOutcome.PASSED),
        )
        # Two counts at one assumed clock are in their true ratio.
        if new.basis is Basis.OFF_DEVICE or base.is_measured != new.is_measured:
            worst = no_pass(worst, Reason.UNMEASURED)
        if not new.has_latency:
            worst = no_pass(worst, Reason.NO_LATENCY)
        if has_lost_most_ops(base, new) or (new.is_in_pieces and not base.is_in_pieces):
            worst = no_pass(worst, Reason.PARTIAL)
        if by_shape.unshared > _MOST_UNSHARED:
            worst = no_pass(worst, Reason.OTHER_INPUTS)
        yield replace(worst, phase=new.phase)


def change_result(slowdown: Slowdown, statistic: str, limit: float) -> GateResult:
    """Check the slowdown of the typical latency, or of a percentile, against a fractional limit."""
    if STATISTICS[statistic]:
        return _tail_result(slowdown, statistic, limit)
    return _typical_result(slowdown, limit)


def _typical_result(slowdown: Slowdown, limit: float) -> GateResult:
    result = GateResult("change", "typical", GateOutcome.PASSED, limit, slowdown.change)
    if slowdown.is_clearly_above(limit):
        reason = Reason.BEST_CASE if slowdown.rests_on_best_cases(limit) else None
        return replace(result, outcome=GateOutcome.FAILED, reason=reason)
    limit = max(limit, _FINEST_LIMIT)
    if slowdown.change > limit and slowdown.is_disturbed(limit):
        return undecided(result, Reason.DISTURBED)
    if slowdown.change <= limit < (slowdown.best_change or 0):
        return undecided(result, Reason.BEST_CASE)
    if slowdown.change <= limit and not slowdown.is_too_noisy_for(limit):
        return result
    needed = None
    if slowdown.interval and slowdown.interval[0] <= 0 and not slowdown.is_between_runs:
        count = min(slowdown.base.count, slowdown.new.count)
        needed = significance.inferences_to_tell_means(slowdown.interval, count, limit)
    return undecided(result, Reason.NOISE, needed)


def _tail_result(slowdown: Slowdown, statistic: str, limit: float) -> GateResult:
    sides, rank = (slowdown.base, slowdown.new), STATISTICS[statistic]
    before_ns, after_ns = (percentile(s.ranked_ns, rank) if s.ranked_ns else None for s in sides)
    if not before_ns or after_ns is None:
        return GateResult("change", statistic, GateOutcome.UNAVAILABLE, limit, None)
    change = (after_ns - before_ns) / before_ns
    result = GateResult("change", statistic, passed_if(change <= limit), limit, change)
    if change <= limit or slowdown.is_clearly_above(limit):
        return result
    if slowdown.is_between_runs:
        each_ns = ([percentile(run.ranked_ns, rank) for run in side.runs] for side in sides)
        low, _ = significance.change_interval(*map(significance.mean_of_runs, each_ns)) or (0, 0)
        return result if low > 0 else undecided(result, Reason.NOISE)
    cut_ns = before_ns * (1 + limit)
    counts = [Count(sum(t > cut_ns for t in side.ranked_ns), side.count) for side in sides]
    if significance.is_more_frequent(*counts):
        return result
    return undecided(result, Reason.NOISE, significance.inferences_to_tell_counts(*counts))
