"""Turn measured symptoms into findings: causes of slowness, with evidence and advice.

Only a symptom that costs enough of the latency becomes a finding. This runs on every inference that
is converted, so it must stay cheap to import and to call.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

from nputrace._analysis.inference.attribution import Times
from nputrace._analysis.inference.llm_phases import Phase
from nputrace._analysis.inference.roles import PART_SPANS
from nputrace._analysis.inference.symptoms import UNTIMED, Symptom, symptoms
from nputrace._model import attributes as attr
from nputrace._model.hints import QUANTISING_OPS, FindingCode, FormatHints, matches
from nputrace._model.records import Attributes, Basis, Tier, Timing
from nputrace._model.traces import PlacedTrace, SpanEvent
from nputrace._model.units import Unit, count


class FindingRule(NamedTuple):
    headline: str
    #: The share of the latency from which it is reported. None if only a whole run has it.
    least_share: float | None
    #: For a format whose hints have none of their own.
    advice: str


RULES = {
    FindingCode.FALLBACK: FindingRule(
        "Ops missed the accelerator or a fast kernel",
        0.05,
        "Replace these ops with ones that the accelerator supports, or move them to the start or "
        "end of the model.",
    ),
    FindingCode.LEVEL_OVERHEAD: FindingRule(
        "Time is lost on the way to the hardware",
        0.15,
        "Much of this is paid per call, so make fewer and larger ones.",
    ),
    FindingCode.UNBALANCED_CORES: FindingRule(
        "Cores wait for the slowest of them",
        0.01,
        "Compile the model for another number of cores, and compare.",
    ),
    FindingCode.MEMORY_BOUND: FindingRule(
        "Ops load for longer than they compute",
        0.25,
        "Move less data: use float16 or int8, and fuse these ops with their neighbours. A larger "
        "batch reuses each weight that is loaded.",
    ),
    FindingCode.IDLE: FindingRule(
        "The device is idle",
        0.20,
        "The host may be launching ops too slowly: run the model as a graph, and avoid reading "
        "results in the middle of it.",
    ),
    FindingCode.COPIES: FindingRule(
        "Time goes into copies and conversions",
        0.15,
        "Keep one layout and one data type through the model, and give it inputs in those, in "
        "buffers that the device can use directly.",
    ),
    FindingCode.MEMORY_TRAFFIC: FindingRule(
        "Nothing computes while DMA moves data",
        0.20,
        "Shrink the largest tensors, so that they stay in on-chip memory.",
    ),
    FindingCode.COMMUNICATION: FindingRule(
        "Time goes into communication",
        0.15,
        "Overlap it with computing, or send less: use fewer and larger messages, or a smaller data "
        "type. It includes the wait for the slowest rank, so compare the ranks' captures first.",
    ),
    FindingCode.OUTSIDE_EXECUTOR: FindingRule(
        "Time is spent outside the runtime's executor",
        0.25,
        "Inputs and outputs are checked and copied there. Keep them in the device's memory, in "
        "buffers that are reused.",
    ),
    FindingCode.WEIGHT_LOADS: FindingRule(
        "Time goes into loading weights from flash or external memory",
        0.15,
        "Keep more of the weights in on-chip memory, or make the largest layers smaller.",
    ),
    FindingCode.SCALAR_BOUND: FindingRule(
        "Ops are bound by the scalar unit",
        0.25,
        "They spend longer on addresses and loops than on data, as ops on small or unaligned "
        "tensors do. Give each more work with a larger batch or by fusing, and align its shapes.",
    ),
    FindingCode.HOST_BOUND: FindingRule(
        "The host may not keep the device busy, since it takes about as long to launch the work",
        0.80,
        "Launch the model as one graph, or give each launch more work with a larger batch.",
    ),
    FindingCode.PARTITIONS: FindingRule(
        "The graph is cut into {} partitions, and each needs a handover to the accelerator",
        0,
        "Replace the ops between the partitions with ones that the accelerator supports, or move "
        "them to the start or end of the model.",
    ),
    FindingCode.INEFFICIENT_OPS: FindingRule(
        "Ops do their work far more slowly than others of their kind",
        None,
        "Each time is what the op would save at the usual rate. Make these layers like the others: "
        "round their channels up to the same multiple, or use the same window. Where weights are "
        "used only a few times, keep them in faster memory, or run a larger batch.",
    ),
    FindingCode.SLOW_FIRST: FindingRule(
        "The first inference is slow",
        None,
        "Run the model on dummy input at start-up, so that no request pays for this.",
    ),
    FindingCode.OUTLIERS: FindingRule(
        "Some inferences are far slower",
        None,
        "Open these inferences with `nputrace view` to see what grew. If all of it did, look for "
        "frequency scaling, heat or another process.",
    ),
    FindingCode.LATENCY_STEP: FindingRule(
        "The latency changes partway through the run",
        None,
        "Look for thermal throttling, frequency scaling or another process from that point. To "
        "compare runs, fix the clocks and let the board reach a steady temperature first.",
    ),
}
LEAST_SHARE = {code: r.least_share for code, r in RULES.items() if r.least_share is not None}
_MANY_PARTITIONS = 5
_UNTIMED_HEADLINE = "Ops missed the accelerator, and the capture does not say how long they take"
_QUANTISING_ADVICE = (
    "Give the model quantised inputs and outputs, and convert them once, where they are made or "
    "used. Inside the model, such ops surround a layer that was left in floating point."
)
#: Cores count as balanced while the quickest takes this much of the slowest's time.
_BALANCED = 0.9
MOST_EVIDENCE = 4


@dataclass(frozen=True, slots=True)
class Evidence:
    name: str
    #: None if the capture has only the calls.
    time_ns: int | None
    calls: float | None = None

    def amount(self, unit: Unit) -> str:
        calls = f"{count(self.calls)} call{'s' * (self.calls != 1)}" if self.calls else ""
        if self.time_ns is None:
            return calls
        return f"{unit(self.time_ns)} in {calls}" if calls else unit(self.time_ns)


@dataclass(frozen=True, slots=True)
class Finding:
    code: FindingCode
    headline: str
    #: Both are None if the capture does not say what it costs.
    time_ns: int | None
    share: float | None
    evidence: list[Evidence]
    next_step: str
    phase: Phase | None = None


def root_events(trace: PlacedTrace) -> tuple[SpanEvent, ...]:
    """Return the findings of a single inference, as span events to attach to its root span."""
    tree = trace.tree
    if trace.part or len(tree) >= PART_SPANS or not _is_one_inference(trace):
        return ()
    times = Times(tree)
    found = judge(symptoms(times, trace.hints, LEAST_SHARE), times.latency_ns, trace.hints)
    if not found:
        return ()
    found = without_options(found, trace.hints, options_of(tree.about))
    return tuple(_event(each, times.latency_ns) for each in found)


def _is_one_inference(trace: PlacedTrace) -> bool:
    basis = trace.tree.about.get(attr.BASIS)
    if trace.error or basis in (Basis.LAUNCH, Basis.FRAGMENT):
        return False
    if trace.tier is Tier.SUMMARY:
        is_mean = trace.tree.ops[0].timing is Timing.AVERAGED
        return is_mean and (trace.hints.summary_has_findings or attr.SEPARATE_PASS in trace.about)
    return trace.tier is Tier.INFERENCE


def options_of(about: Attributes) -> frozenset[str]:
    """Return the profiling tool's options that were in use, from a root span's attributes."""
    options = about.get(attr.OPTIONS)
    return frozenset(map(str, options) if isinstance(options, tuple) else ())


def without_options(
    found: list[Finding], hints: FormatHints, in_use: Collection[str]
) -> list[Finding]:
    """Return the findings without any advice to turn on an option that is already `in_use`."""
    if not in_use:
        return found
    return [replace(one, next_step=hints.without_options(one.next_step, in_use)) for one in found]


def judge(
    found: Iterable[Symptom], latency_ns: float, hints: FormatHints, inferences: int = 1
) -> list[Finding]:
    """Turn the symptoms that cost enough into findings, the largest first.

    The symptoms and the latency may be sums over several inferences.
    """
    findings, untimed = [], []
    for symptom in found:
        cost_ns = _cost_ns(symptom)
        if symptom.subject == UNTIMED:
            if any(symptom.calls.values()):
                untimed.append(_untimed_finding(symptom, hints, inferences))
            continue
        if symptom.code is FindingCode.PARTITIONS:
            if (number := round(sum(symptom.calls.values()) / inferences)) >= _MANY_PARTITIONS:
                one = finding(symptom.code, hints, None, None, [])
                findings.append(replace(one, headline=one.headline.format(number)))
            continue
        # Above the whole latency, the capture contradicts itself, and a warning has said so.
        if 0 < LEAST_SHARE[symptom.code] * latency_ns <= cost_ns <= latency_ns:
            time_ns, share = round(cost_ns / inferences), cost_ns / latency_ns
            evidence = _evidence(symptom, inferences)
            findings.append(finding(symptom.code, hints, time_ns, share, evidence))
    return [*untimed, *sorted(findings, key=lambda one: one.share or 0, reverse=True)]


def _untimed_finding(symptom: Symptom, hints: FormatHints, inferences: int) -> Finding:
    commonest = sorted(symptom.calls.items(), key=itemgetter(1), reverse=True)[:MOST_EVIDENCE]
    evidence = [Evidence(name, None, calls / inferences) for name, calls in commonest]
    return replace(finding(symptom.code, hints, None, None, evidence), headline=_UNTIMED_HEADLINE)


def finding(
    code: FindingCode,
    hints: FormatHints,
    time_ns: int | None,
    share: float | None,
    evidence: list[Evidence],
) -> Finding:
    """Build a finding with the most specific advice there is: for its op, its format, or its code.

    The op is the first entry of `evidence`, which must be sorted with the largest first.
    """
    advice = hints.advice.get(code, RULES[code].advice)
    by_op = {
        (FindingCode.COPIES, rf".*{QUANTISING_OPS}.*"): _QUANTISING_ADVICE,
        **hints.advice_by_op,
    }
    for (its_code, pattern), text in by_op.items():
        if its_code == code and evidence and matches(pattern, evidence[0].name):
            advice = text
    return Finding(code, RULES[code].headline, time_ns, share, evidence, advice)


def _cost_ns(symptom: Symptom) -> float:
    if symptom.code is not FindingCode.UNBALANCED_CORES:
        return symptom.cost_ns
    # From the sums, so that cores which take turns at being the slowest count as balanced.
    busy_ns = symptom.parts_ns.values()
    balanced = min(busy_ns) >= _BALANCED * max(busy_ns)
    return 0 if balanced else max(busy_ns) - sum(busy_ns) / len(busy_ns)


def _evidence(symptom: Symptom, inferences: int) -> list[Evidence]:
    parts = sorted(symptom.parts_ns.items(), key=itemgetter(1), reverse=True)
    if symptom.code is FindingCode.UNBALANCED_CORES:
        parts = [(f"{symptom.subject} {core}", time_ns) for core, time_ns in (parts[0], parts[-1])]
    else:
        parts = [part for part in parts[:MOST_EVIDENCE] if part[1] * 100 >= parts[0][1]]
    calls = {name: number / inferences for name, number in symptom.calls.items() if number}
    return [Evidence(name, round(time_ns / inferences), calls.get(name)) for name, time_ns in parts]


def _event(finding: Finding, latency_ns: int) -> SpanEvent:
    unit = Unit.for_latency(latency_ns)
    evidence = "; ".join(f"{part.name:.100}: {part.amount(unit)}" for part in finding.evidence)
    attributes: dict[str, str | float | None] = {
        "npu.finding.evidence": f"{finding.headline}. {evidence}".rstrip(),
        "npu.finding.time_ns": finding.time_ns,
        "npu.finding.share": finding.share and round(finding.share, 4),
        "npu.finding.next_step": finding.next_step,
    }
    known = tuple((name, value) for name, value in attributes.items() if value is not None)
    return SpanEvent(f"npu.finding.{finding.code}", known)
