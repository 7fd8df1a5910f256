"""Write the verdict of a diff: slower or faster, how certain that is, and what the gates say."""

from collections.abc import Iterator

from nputrace._analysis.comparison.changed_rows import Status
from nputrace._analysis.comparison.diff import Comparison, Side
from nputrace._analysis.inference.llm_phases import Phase
from nputrace._analysis.reports.blocks import Paragraph, Words
from nputrace._analysis.reports.gates import gate_words
from nputrace._analysis.runs.gates import GateOutcome, Reason
from nputrace._analysis.runs.significance import CONFIDENCE
from nputrace._analysis.runs.stats import Kind
from nputrace._model.hints import FindingCode
from nputrace._model.records import Basis, Timing
from nputrace._model.units import Unit, percent

#: An interval whose bounds are further apart than this factor says nothing.
_WIDEST_INTERVAL = 10
_MEASURES: dict[Basis | None, str] = {
    Basis.END_TO_END: "a latency measured end to end",
    Basis.OPS: "only the time of its ops",
    Basis.OFF_DEVICE: "no measurement of the device",
    Basis.LAUNCH: "only the host's time to launch the work",
    Basis.FRAGMENT: "only a part of an inference",
}


def verdict_view(comparison: Comparison, unit: Unit) -> Paragraph:
    details: list[Words] = [[sentence] for sentence in _evidence(comparison, unit)]
    details += (*map(gate_words, comparison.gates), *_advice(comparison))
    if comparison.change is not None:
        details += _findings(comparison)
    return Paragraph([_headline(comparison, unit)], details, strong=True)


def _headline(comparison: Comparison, unit: Unit) -> str:
    base, new, word = comparison.base, comparison.new, verdict_word(comparison)
    if comparison.change is None:
        return f"{word}: the two times do not measure the same whole inference"
    times = f"from {unit(base.typical_ns)} to {unit(new.typical_ns)}"
    change = percent(comparison.change, signed=True)
    figures = f"by {change}, shape by shape" if comparison.shapes else f"{times}, {change}"
    if comparison.pairing:
        figures = f"by {change}, pair by pair"
    if comparison.regression and comparison.status is not Status.SLOWER:
        return f"A gate fails. The typical latency changes {figures}"
    return f"{word}: {figures.removeprefix('by ')}"


def verdict_word(comparison: Comparison) -> str:
    if comparison.change is None:
        return "Not comparable"
    if comparison.status is not Status.SAME:
        return comparison.status.value.capitalize()
    if comparison.inconclusive:
        return "Inconclusive"
    if comparison.noisier:
        return "Noisier"
    if comparison.disturbed or (comparison.base.basis is Basis.OFF_DEVICE and comparison.change):
        return "No clear change"
    return "Within noise" if comparison.interval or comparison.change else "No change"


def _evidence(comparison: Comparison, unit: Unit) -> Iterator[str]:
    """Yield the sentences below a diff's headline: what was measured, and how certain it is."""
    base, new = comparison.base, comparison.new
    if comparison.change is None:
        yield f"The base's {unit(base.typical_ns)} is {_measure(base)}."
        yield f"The new run's {unit(new.typical_ns)} is {_measure(new)}."
        return
    if base.is_in_pieces or new.is_in_pieces:
        yield "Long inputs follow each other, so this may be the time of only a piece of a prompt."
    elif comparison.phase is Phase.PREFILL:
        yield "This is the time to the first token."
    if comparison.phase is Phase.DECODE and base.latency and new.latency:
        before, after = (10**9 / max(one.mean_ns, 1) for one in (base.latency, new.latency))
        rates = f"from {before:,.1f} to {after:,.1f} tokens a second"
        yield f"This is the time of each later token: {rates}."
    yield from _with_and_without_profiler(comparison, unit)
    if comparison.best_change is not None:
        yield f"The best case changed by {percent(comparison.best_change, signed=True)}."
    if comparison.disturbed:
        side = comparison.base if comparison.disturbed == "base" else comparison.new
        runs = f"The {comparison.disturbed} {'run was' if side.runs == 1 else 'runs were'}"
        yield f"{runs} disturbed, as by other load: the latency is higher, but not the best case."
    elif comparison.noisier:
        yield "The new inferences are noisier: their spread is at least twice as wide."
    if comparison.ops_changed_alike:
        verb = "slowed" if comparison.status is Status.SLOWER else "sped up"
        yield f"Every op {verb} alike, which points to the machine: its clock, heat or load."
    yield confidence(comparison)


def _with_and_without_profiler(comparison: Comparison, unit: Unit) -> Iterator[str]:
    """Give the latencies with and without the profiler, and say which the verdict uses."""
    base, new, pairing = comparison.base, comparison.new, comparison.pairing
    profiled = f"from {unit(base.typical_ns)} to {unit(new.typical_ns)}"
    if base.unprofiled and new.unprofiled:
        times = f"from {unit(base.unprofiled.typical_ns)} to {unit(new.unprofiled.typical_ns)}"
        if pairing:
            used = f"from {unit(pairing.base_ns)} to {unit(pairing.new_ns)}"
            yield f"The verdict uses {pairing.pairs:,} pairs without the profiler: {used}."
            if used != times:
                yield f"That leaves out waits for a busy core. With them: {times}."
            yield f"With the profiler, as in the tables: {profiled}."
        else:
            yield f"The verdict uses the profiled latency. Without the profiler: {times}."
    elif pairing:
        yield f"The verdict uses {pairing.pairs:,} pairs of whole, profiled runs: {profiled}."


def _measure(side: Side) -> str:
    if side.is_total:
        return "a total over an unknown number of inferences"
    if side.kind is Kind.SYNTHETIC:
        return "a whole capture that marks no inferences"
    if side.printed and side.printed.is_only_a_minimum:
        return "only its fastest inference"
    if side.timing is Timing.ESTIMATED and side.basis is Basis.OFF_DEVICE:
        return "a compiler's estimate"
    if side.timing is Timing.ESTIMATED and side.basis in (Basis.END_TO_END, Basis.OPS):
        return f"{_MEASURES[side.basis]}, at an uncertain clock, which --clock-mhz can give"
    return _MEASURES.get(side.basis, "a latency")


def confidence(comparison: Comparison) -> str:
    """Give the confidence interval of the change in a sentence, or say why there is none."""
    base, new = comparison.base, comparison.new
    if new.basis is Basis.OFF_DEVICE:
        return "Neither side ran on the device, where the change may differ."
    if not comparison.interval:
        where = _where(not _has_spread(base), not _has_spread(new))
        return f"There is one run {where}, with only one figure, so noise may explain a change."
    if 1 in (base.runs, new.runs) and not comparison.pairing:
        where = _where(base.runs == 1, new.runs == 1)
        return f"There is one run {where}, which cannot tell the build from the machine."
    runs = f"{base.runs} and {new.runs} runs"
    if base.runs == new.runs:
        runs = f"{base.runs} runs a side"
    if comparison.pairing:
        runs = f"{len(comparison.pairing.rounds)} rounds"
    low, high = comparison.interval
    if 1 + high > _WIDEST_INTERVAL * (1 + low):
        return f"Over {runs}, the latency varies too much to bound the change."
    bounds = f"{percent(low, signed=True)} and {percent(high, signed=True)}"
    return f"Over {runs}, the change is between {bounds}, with {CONFIDENCE:.0%} confidence."


def _where(is_base: bool, is_new: bool) -> str:
    if is_base == is_new:
        return "a side"
    return "on the base side" if is_base else "on the new side"


def _has_spread(side: Side) -> bool:
    stats = side.latency or side.printed
    return bool(stats and (stats.inferences or 0) > 1 and stats.stdev_ns is not None)


def _advice(comparison: Comparison) -> Iterator[Words]:
    """Say how to get an answer from a gate that noise left inconclusive."""
    if comparison.regression or not any(
        gate.gate == "change"
        and gate.outcome is GateOutcome.INCONCLUSIVE
        and gate.reason in (Reason.DISTURBED, Reason.BEST_CASE, Reason.NOISE)
        and not gate.inferences_needed
        for gate in comparison.gates
    ):
        return
    if comparison.pairing:
        yield ["To settle it, record again with more --rounds."]
    elif min(comparison.base.runs, comparison.new.runs) > 1:
        yield ["To settle it, add runs, and let the two builds take turns."]
    else:
        yield ["To settle it, give each side a directory of five runs, and name them with --model."]


def _findings(comparison: Comparison) -> Iterator[Words]:
    """Yield lines that list the findings which only the base run has, and only the new run.

    If the whole model moved to the CPU, its `fallback` finding disappears, but is not listed as
    gone.
    """
    if comparison.base.has_detail != comparison.new.has_detail:
        return  # the side without ops could not have had the other's findings
    before, after = comparison.base.findings, comparison.new.findings
    after_all = [*after, FindingCode.FALLBACK] if comparison.lost_devices else after
    for label, here, there in (
        ("Findings that are gone", before, after_all),
        ("New findings", after, before),
    ):
        if codes := [code for code in here if code not in there]:
            yield [f"{label}: {', '.join(codes)}."]
