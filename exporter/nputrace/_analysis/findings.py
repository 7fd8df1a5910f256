"""Symptoms that cost enough to act on, each with its evidence and a next step.

This runs on every inference that is converted, so it must stay cheap to import and to call.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter, itemgetter

from nputrace._analysis.advice import HEADLINES, next_step
from nputrace._analysis.shape import PART_SPANS
from nputrace._analysis.symptoms import Code, Symptom, symptoms
from nputrace._analysis.times import Times
from nputrace._analysis.units import Unit, count
from nputrace._model.records import Tier, Timing
from nputrace._model.traces import Event, Trace

#: The share of the latency from which each is a finding.
LEAST_SHARE = {
    Code.FALLBACK: 0.05,
    Code.LEVEL_OVERHEAD: 0.15,
    Code.UNBALANCED_CORES: 0.01,
    Code.MEMORY_BOUND: 0.25,
    Code.IDLE: 0.20,
    Code.COPIES: 0.15,
    Code.MEMORY_TRAFFIC: 0.20,
}
#: Cores count as balanced while the quickest takes this much of the slowest's time.
_BALANCED = 0.9
MOST_EVIDENCE = 4


@dataclass(frozen=True, slots=True)
class Evidence:
    name: str
    time_ns: int
    calls: float | None = None

    def amount(self, unit: Unit) -> str:
        calls = f" in {count(self.calls)} call{'s' * (self.calls != 1)}" if self.calls else ""
        return unit(self.time_ns) + calls


@dataclass(frozen=True, slots=True)
class Finding:
    code: Code
    headline: str
    time_ns: int
    share: float
    evidence: list[Evidence]
    next_step: str


def root_events(trace: Trace) -> tuple[Event, ...]:
    """The findings that need only this one inference."""
    tree = trace.tree
    if trace.part or len(tree) >= PART_SPANS or not _is_one_inference(trace):
        return ()
    times = Times(tree)
    found = judge(symptoms(times, trace.format), times.latency_ns, trace.format)
    return tuple(_event(finding, times.latency_ns) for finding in found)


def _is_one_inference(trace: Trace) -> bool:
    """Or the average of one, which in these formats is all that has the rows that were elided."""
    if trace.tier is Tier.SUMMARY:
        return trace.format in ("neuron", "xcore") and trace.tree.ops[0].timing is Timing.AVERAGED
    return trace.tier is Tier.INFERENCE


def judge(
    found: Iterable[Symptom], latency_ns: float, format_name: str, inferences: int = 1
) -> list[Finding]:
    """The symptoms and the latency may be sums over several inferences."""
    findings = []
    for symptom in found:
        cost_ns = _cost_ns(symptom)
        # Above the whole latency, the capture contradicts itself, and a warning has said so.
        if 0 < LEAST_SHARE[symptom.code] * latency_ns <= cost_ns <= latency_ns:
            evidence = _evidence(symptom, inferences)
            advice = next_step(symptom.code, format_name, evidence[0].name)
            time_ns, share = round(cost_ns / inferences), cost_ns / latency_ns
            findings.append(
                Finding(symptom.code, HEADLINES[symptom.code], time_ns, share, evidence, advice)
            )
    return sorted(findings, key=attrgetter("share"), reverse=True)


def _cost_ns(symptom: Symptom) -> float:
    if symptom.code is not Code.UNBALANCED_CORES:
        return symptom.cost_ns
    # From the sums, so that cores which take turns at being the slowest count as balanced.
    busy_ns = symptom.parts_ns.values()
    balanced = min(busy_ns) >= _BALANCED * max(busy_ns)
    return 0 if balanced else max(busy_ns) - sum(busy_ns) / len(busy_ns)


def _evidence(symptom: Symptom, inferences: int) -> list[Evidence]:
    parts = sorted(symptom.parts_ns.items(), key=itemgetter(1), reverse=True)
    if symptom.code is Code.UNBALANCED_CORES:
        parts = [(f"{symptom.subject} {core}", time_ns) for core, time_ns in (parts[0], parts[-1])]
    else:
        parts = [part for part in parts[:MOST_EVIDENCE] if part[1] * 100 >= parts[0][1]]
    calls = {name: number / inferences for name, number in symptom.calls.items()}
    return [Evidence(name, round(time_ns / inferences), calls.get(name)) for name, time_ns in parts]


def _event(finding: Finding, latency_ns: int) -> Event:
    unit = Unit.for_latency(latency_ns)
    evidence = "; ".join(f"{one.name:.100}: {one.amount(unit)}" for one in finding.evidence)
    attributes = (
        ("npu.finding.evidence", f"{finding.headline}. {evidence}"),
        ("npu.finding.time_ns", finding.time_ns),
        ("npu.finding.share", round(finding.share, 4)),
        ("npu.finding.next_step", finding.next_step),
    )
    return Event(f"npu.finding.{finding.code}", attributes)
