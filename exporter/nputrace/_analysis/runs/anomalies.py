"""Find the problems that show only across a run's inferences.

Those are a slow first inference, a lasting change of latency, and single slow inferences.
"""

import statistics
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from heapq import nlargest

from nputrace._analysis.inference.buckets import group_by
from nputrace._analysis.inference.findings import (
    MOST_EVIDENCE,
    Evidence,
    Finding,
    finding,
    judge,
    without_options,
)
from nputrace._analysis.inference.llm_phases import Phase
from nputrace._analysis.inference.op_traits import elements
from nputrace._analysis.runs.inefficient_ops import inefficient_ops
from nputrace._analysis.runs.latency import (
    SLOW,
    PrintedStats,
    cold_above_ns,
    slow_above_ns,
    step_at,
)
from nputrace._analysis.runs.stats import Kind, RunStats, Sample
from nputrace._model.hints import FindingCode, FormatHints

_FEWEST_FOR_OUTLIERS = 5
_LEAST_OUTLIER_SHARE = 0.001
#: The input is the cause when it is larger in this much of the slow inferences.
_MOSTLY = 0.8
_INPUT_ADVICE = (
    "Compare inferences that have the same input shape. To bound the latency, limit or split long "
    "inputs."
)
_DECODE_ADVICE = (
    "Each token attends to all those before it, so decoding slows as the sequence grows. If the "
    "change is sudden, look for thermal throttling or another process."
)
_PRINTED_ADVICE = (
    "Warm up for longer and run it again. If the slowest stays, look for frequency scaling, heat "
    "or another process."
)


def run_findings(run: RunStats) -> list[Finding]:
    """Return all of a run's findings: those of its mean inference, then those such as outliers."""
    if not run.is_whole or run.kind is Kind.FAILED:
        return []
    if phases := run.phases:
        found = [replace(one, phase=part.phase) for part in phases for one in run_findings(part)]
        return [*found, *_slow_first(run)]
    totals, separate = run.inference_totals, run.separate_pass
    found = judge(totals.symptoms, totals.latency_ns, run.hints, totals.inferences)
    for one in judge(separate.symptoms, separate.latency_ns, run.hints, separate.inferences):
        found.append(replace(one, headline=f"{one.headline}, as a share of the ops' sum"))
    if not (run.is_total or run.is_pass_total):
        timed = separate if separate.inferences else totals
        found += inefficient_ops(timed, run.hints, len(run.inputs) == 1)
    if run.kind is Kind.LISTED:
        found += [*_slow_first(run), *_step_and_outliers(run)]
    elif printed := run.printed_stats:
        found += _in_printed_stats(printed, run.hints)
    return without_options(found, run.hints, run.options)


def _slow_first(run: RunStats) -> Iterator[Finding]:
    """Find a first inference that is far slower than the later ones with the same input shape."""
    first_ns = statistics.median_low([warm_up_ns[0] for warm_up_ns in run.warm_ups_ns] or [0])
    shapes = {session.inputs[0] for session in run.sessions}
    alike_ns = [sample.latency_ns for sample in run.samples() if sample.input in shapes]
    if first_ns > cold_above_ns(later_ns := alike_ns or run.latencies_ns):
        rest = Evidence("the median of the rest", round(statistics.median(later_ns)))
        yield _slow_first_finding(first_ns, rest, run.hints)


def _slow_first_finding(first_ns: int, rest: Evidence, hints: FormatHints) -> Finding:
    excess_ns, evidence = first_ns - (rest.time_ns or 0), [Evidence("the first", first_ns), rest]
    return finding(FindingCode.SLOW_FIRST, hints, excess_ns, excess_ns / first_ns, evidence)


def _step_and_outliers(run: RunStats) -> Iterator[Finding]:
    """Find a lasting change of latency, and single slow inferences.

    A step counts only within one run, since two runs often differ as wholes.
    """
    samples = run.samples()
    starts = sorted(
        (s.capture, s.indexes[0]) for s in run.sessions if s.begins_run and s.indexes[1:]
    )
    by_run = group_by(samples, lambda s: (s.capture, bisect_right(starts, (s.capture, s.number))))
    for listed in by_run.values():
        if at := step_at([sample.latency_ns for sample in listed]):
            before = Evidence(f"before {_named(listed[at], run)}", _median(listed[:at]))
            after = Evidence(f"from inference {listed[at].number} on", _median(listed[at:]))
            fast, slow = sorted((listed[:at], listed[at:]), key=_median)
            excess_ns = (_median(slow) - _median(fast)) * len(slow)
            yield _of_slow(FindingCode.LATENCY_STEP, run, slow, fast, excess_ns, [before, after])
            # The shorter side of a step would otherwise count as outliers.
            outliers = (*_outliers(run, fast), *_outliers(run, slow))
            yield from nlargest(1, outliers, key=lambda found: found.share or 0)
            return
    yield from _outliers(run, samples)


def _outliers(run: RunStats, samples: list[Sample]) -> Iterator[Finding]:
    latencies_ns, median_ns = [sample.latency_ns for sample in samples], _median(samples)
    limit_ns = slow_above_ns(latencies_ns)
    slow = [sample for sample in samples if sample.latency_ns > limit_ns]
    excess_ns = sum(sample.latency_ns - median_ns for sample in slow)
    if len(samples) < _FEWEST_FOR_OUTLIERS or excess_ns <= _LEAST_OUTLIER_SHARE * sum(latencies_ns):
        return
    slowest = nlargest(MOST_EVIDENCE - 1, slow, key=lambda sample: sample.latency_ns)
    evidence = [Evidence(_named(sample, run), sample.latency_ns) for sample in slowest]
    if more := len(slow) - len(slowest):
        quickest_ns = min(sample.latency_ns for sample in slow)
        evidence.append(Evidence(f"the quickest of {more:,} more", quickest_ns))
    evidence.append(Evidence("the median", median_ns))
    usual = [sample for sample in samples if sample.latency_ns <= limit_ns]
    yield _of_slow(FindingCode.OUTLIERS, run, slow, usual, excess_ns, evidence)


def _named(sample: Sample, run: RunStats) -> str:
    where = f" of {sample.capture}" if len(run.captures) > 1 else ""
    return f"inference {sample.number}{where}"


def _of_slow(
    code: FindingCode,
    run: RunStats,
    slow: list[Sample],
    usual: list[Sample],
    excess_ns: int,
    evidence: list[Evidence],
) -> Finding:
    """Build the finding about some slow inferences.

    If they had larger inputs than the `usual` ones, the finding names that as the cause.
    """
    latencies_ns = run.latencies_ns
    time_ns, share = round(excess_ns / len(latencies_ns)), excess_ns / sum(latencies_ns)
    found = finding(code, run.hints, time_ns, share, evidence)
    if code is FindingCode.LATENCY_STEP and run.phase is Phase.DECODE:
        return replace(found, next_step=_DECODE_ADVICE)
    sizes = sorted(elements(sample.input) for sample in usual)
    usual_size = sizes[int(len(sizes) * _MOSTLY)]
    longer = [sample for sample in slow if elements(sample.input) > usual_size > 0]
    if len(longer) < _MOSTLY * len(slow):
        return found
    inputs = []
    for group in (longer, usual):
        [(shape, _)] = Counter(sample.input for sample in group).most_common(1)
        alike = [sample for sample in group if sample.input == shape]
        inputs.append(Evidence(f"with an input of {shape}", _median(alike)))
    headline = f"{found.headline}, because the slow ones have a longer input"
    return replace(found, headline=headline, evidence=evidence + inputs, next_step=_INPUT_ADVICE)


def _median(samples: Sequence[Sample]) -> int:
    return round(statistics.median(sample.latency_ns for sample in samples))


def _in_printed_stats(printed: PrintedStats, hints: FormatHints) -> Iterator[Finding]:
    """Find a slow first inference and outliers in the statistics that a profiler printed."""
    usual = Evidence("the mean", printed.mean_ns)
    if printed.first_ns and printed.first_ns > SLOW * printed.mean_ns:
        yield _slow_first_finding(printed.first_ns, usual, hints)
    count, max_ns = printed.inferences or 0, printed.max_ns or 0
    if count < _FEWEST_FOR_OUTLIERS or max_ns == printed.first_ns:
        return
    time_ns = (max_ns - printed.mean_ns) / count
    if printed.median_ns:
        time_ns = max(time_ns, printed.mean_ns - printed.median_ns)
    if max_ns > SLOW * printed.mean_ns > 0 and time_ns > _LEAST_OUTLIER_SHARE * printed.mean_ns:
        evidence = [Evidence("the slowest", max_ns), usual]
        evidence += [Evidence("the median", printed.median_ns)] if printed.median_ns else []
        evidence += [Evidence("the quickest", printed.min_ns)] if printed.min_ns else []
        share = min(time_ns / printed.mean_ns, 1)
        found = finding(FindingCode.OUTLIERS, hints, round(time_ns), share, evidence)
        yield replace(found, next_step=hints.advice.get(found.code, _PRINTED_ADVICE))
