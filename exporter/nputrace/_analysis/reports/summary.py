"""Lay out the text and tables that `summary` prints."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from math import inf
from operator import attrgetter
from typing import NamedTuple, TypeVar

from nputrace._analysis.inference.buckets import group_by
from nputrace._analysis.inference.findings import Finding
from nputrace._analysis.reports.blocks import (
    Block,
    Heading,
    Name,
    Paragraph,
    ReportTable,
    TableRow,
    Words,
)
from nputrace._analysis.reports.breakdown import breakdown_tables
from nputrace._analysis.reports.common import (
    captures_named,
    details_note,
    largest,
    listed,
    mark,
    marked_table,
    sentence,
    subjects,
    whose,
)
from nputrace._analysis.reports.gates import gate_words
from nputrace._analysis.reports.work import work_view
from nputrace._analysis.runs.anomalies import run_findings
from nputrace._analysis.runs.gates import GateOutcome, run_gates
from nputrace._analysis.runs.latency import Latency, PrintedStats
from nputrace._analysis.runs.stats import Kind, RunStats
from nputrace._analysis.runs.summary import Breakdown, Generation, PhaseTime, Summary
from nputrace._model.records import Basis, Timing
from nputrace._model.units import Unit, count, counted, memory, percent

_MOST_WARM_UPS = 5
#: Waits for a core are worth a mention if they multiply the latency by this much.
_BUSY = 1.05
_BASIS_MARKS: dict[Basis | None, str] = {Basis.OPS: "ops only", Basis.OFF_DEVICE: "off the device"}

_Shown = TypeVar("_Shown")
#: Whether a run is over budget, whether any inference failed, and its latency or else 0.
_Badness = tuple[bool, bool, int]


class Section(NamedTuple):
    """The tables of one breakdown, with the sentences that introduce them."""

    breakdown: Breakdown
    unit: Unit
    blocks: list[Block]
    phase: PhaseTime | None = None


def worst_first(
    runs: Sequence[RunStats],
    budgets_ms: Mapping[str, float],
    top: int,
    in_full: Callable[[RunStats, int], Iterable[_Shown]],
    first: RunStats | None = None,
) -> Iterator[Block | _Shown]:
    """Yield the whole report of `summary`: an overview of all runs, then up to `top` in full.

    The overview has a row for each model and board. The runs shown in full are `first`, if given,
    and the worst. `in_full` lays out a run, given its number.
    """
    groups = group_by(runs, _line_key)
    badness = {run: _badness(run, budgets_ms) for run in runs}
    numbers = {run: number for number, run in enumerate(runs, 1)}
    ranked = [sorted(group, key=badness.__getitem__, reverse=True) for group in groups.values()]
    worst = [group[0] for group in ranked]
    named = zip(ranked, subjects(worst, [numbers[run] for run in worst]), strict=True)
    lines = sorted(named, key=lambda line: badness[line[0][0]], reverse=True)
    shown = [run for group, _ in lines for run in (group[:1] if len(runs) > top else group)]
    shown = [*filter(None, [first]), *(run for run in shown if run is not first)][:top]
    if len(runs) > 1:
        links = {run: numbers[run] for run in shown}
        rows = [_line(group, name, badness[group[0]], links.get(group[0])) for group, name in lines]
        headers = ["runs", "inferences", "latency", "failed"]
        yield ReportTable("Model and board, worst first", headers, rows)
    for run in shown:
        yield from in_full(run, numbers[run])
    yield from details_note(len(runs) - len(shown))


def _line_key(run: RunStats) -> object:
    """Return the key by which runs share a row of the overview.

    A run gets a row of its own unless it has a model name, and a board or run name.
    """
    is_series = run.model and (run.board or run.run)
    return (run.format, run.model, run.board, run.rank, run.kind, run.basis) if is_series else run


def _badness(run: RunStats, budgets_ms: Mapping[str, float]) -> _Badness:
    is_over = any(gate.outcome is GateOutcome.FAILED for gate in run_gates(run, budgets_ms))
    return is_over, run.failures > 0, run.typical_ns if run.has_latency else 0


def _line(group: list[RunStats], subject: Name, badness: _Badness, report: int | None) -> TableRow:
    """Build the overview's row for a group of runs, with the worst one's latency and findings."""
    worst, failed = group[0], sum(run.failures for run in group)
    is_over, _, time_ns = badness
    timed = [run for run in group if run.has_latency and run.typical_ns]
    inferences = sum((run.printed_stats or run).inferences or 0 for run in timed)
    cells = [
        count(sum(run.run_count for run in group)),
        count(inferences) if inferences else "-",
        Unit.for_latency(time_ns)(time_ns) if time_ns else "-",
        count(failed) if failed else "-",
    ]
    codes = dict.fromkeys(finding.code.value for finding in run_findings(worst))
    over = "over budget" if is_over else None
    timing = mark(worst.timing) if time_ns and worst.timing is not Timing.DERIVED else None
    basis = _BASIS_MARKS.get(worst.basis) if time_ns else None
    return TableRow(subject, cells, [over, *codes, basis, timing], report=report)


def summary_view(summary: Summary, top: int, number: int, out_of: int) -> Iterator[Block]:
    yield summary_heading(summary, number, out_of)
    yield from (paragraph for paragraph, _ in outcomes_view(summary))
    yield from latency_view(summary)
    for section in sections(summary, top):
        if section.phase:
            yield Heading([section.phase.name.capitalize()])
        yield from section.blocks
    yield from findings_view(summary)


def unit_of(summary: Summary) -> Unit:
    return Unit.for_latency(summary.typical_ns or (summary.end_to_end or summary.breakdown).time_ns)


def summary_heading(summary: Summary, number: int, out_of: int) -> Heading:
    position = f"{number} of {out_of}, " if out_of > 1 else ""
    return Heading(
        [position, *captures_named(summary.captures), f": {summary.format}", *whose(summary)]
    )


def outcomes_view(summary: Summary) -> Iterator[tuple[Paragraph, GateOutcome]]:
    """Yield how many inferences failed, and the outcome of each budget."""
    if summary.failed:
        yield Paragraph([_failures(summary)], strong=True), GateOutcome.FAILED
    for gate in summary.gates:
        yield Paragraph(gate_words(gate), strong=True), gate.outcome


def _failures(summary: Summary) -> str:
    if summary.kind is Kind.FAILED and summary.failed == 1:  # it may be part of an average's table
        return "The inference failed, or the capture is cut short."
    if summary.kind is Kind.FAILED:
        return f"{summary.failed:,} inferences failed or never ended."
    failed = counted(summary.failed, "inference")
    if summary.kind is Kind.LISTED:
        failed = f"{summary.failed:,} of {summary.failed + summary.inferences:,} inferences"
    return f"{failed} failed or never ended. The figures are those of the rest."


def latency_view(summary: Summary) -> Iterator[Paragraph]:
    """Yield the latency, and that of each phase of a language model."""
    own, unit = summary.end_to_end or summary.breakdown, unit_of(summary)
    details = [*_spread(summary, unit), *_conditions(summary), *([note] for note in summary.notes)]
    yield Paragraph([_headline(summary, own, unit)], details, strong=True)
    if summary.generation:
        yield from _generation(summary.generation)


def sections(summary: Summary, top: int) -> Iterator[Section]:
    """Yield the groups of tables that show where a run's time goes.

    There is one for the run, or one for each phase of a language model. Ops that were timed in a
    separate profiling pass get a further one.
    """
    if summary.generation:
        for phase in summary.generation.phases:
            unit = Unit.for_latency(phase.typical_ns)
            tables = _time_spent(phase.breakdown, True, unit, top)
            blocks = [*tables, *work_view(phase.breakdown, unit, top)]
            yield Section(phase.breakdown, unit, blocks, phase)
    else:
        own, unit = summary.end_to_end or summary.breakdown, unit_of(summary)
        tables = _time_spent(own, summary.kind is Kind.LISTED, unit, top)
        work = () if summary.end_to_end else work_view(own, unit, top)
        yield Section(own, unit, [*_inputs(summary, unit, top), *tables, *work])
    if summary.end_to_end:
        unit = Unit.for_latency(summary.breakdown.time_ns)
        yield Section(summary.breakdown, unit, list(_separate_pass(summary.breakdown, unit, top)))


def findings_view(summary: Summary) -> Iterator[Block]:
    if summary.findings:
        yield Heading(["Findings"])
        yield from (_finding(finding, unit_of(summary)) for finding in summary.findings)
    elif _was_examined(summary):
        yield Paragraph(["No findings."])


def _was_examined(summary: Summary) -> bool:
    """Whether "No findings" can be trusted: nothing failed, and ops cover most of the time."""
    breakdown = summary.breakdown
    is_whole = breakdown.has_shares and not summary.failed
    is_explained = 2 * breakdown.unexplained_ns <= breakdown.time_ns
    return bool(breakdown.op_types) and is_whole and is_explained


def _headline(summary: Summary, breakdown: Breakdown, unit: Unit) -> str:
    """Return a summary's first sentence, which gives the typical latency and how it was measured.

    If the capture has no latency, it gives the time that the capture does have, and says what that
    is.
    """
    time = unit(summary.typical_ns or breakdown.time_ns)
    if summary.is_total:
        return f"The total of all runs: {time}."
    if summary.kind is Kind.SYNTHETIC:
        return f"The whole capture: {time}."
    basis = Basis.FRAGMENT if summary.kind is Kind.FAILED else summary.basis
    subject = {
        Basis.OPS: "Latency, from the ops alone",
        Basis.OFF_DEVICE: "Latency, not from the device",
        Basis.LAUNCH: "The host's time to launch a step",
        Basis.FRAGMENT: "The part that the capture holds",
    }.get(basis or Basis.END_TO_END, "Latency")
    if summary.printed:
        number = summary.printed.inferences
        over = f" over {counted(number, 'inference')}" if number else ""
        if summary.inferences > 1:
            return f"{subject}: {time}, the mean of {summary.inferences:,} reports{over}."
        if _is_only_a_median(summary.printed):
            return f"{subject}: {time}, the profiler's median{over}."
        if summary.printed.is_only_a_minimum:
            return f"{subject}: {time}, the profiler's fastest{over}. A typical one takes longer."
        return f"{subject}: {time}, averaged by the profiler{over}."
    number = summary.latency.inferences if summary.latency else breakdown.inferences or 1
    if number == 1 and basis is Basis.OFF_DEVICE and summary.timing is Timing.ESTIMATED:
        return f"{subject}: {time}, estimated."
    if number == 1:
        return f"{subject}: {time}, in 1 inference."
    statistic = "typical" if summary.latency else "the mean"
    return f"{subject}: {time}, {statistic} of {number:,} inferences."


def _spread(summary: Summary, unit: Unit) -> Iterator[Words]:
    """Yield the lines on the latency's spread, its warm-up, and its value without the profiler."""
    if summary.printed:
        yield from _figures(_printed_figures(summary.printed), unit)
    elif summary.latency and not summary.generation:
        yield from _figures(_listed_figures(summary.latency), unit)
    warm_up_ns, words = summary.warm_up_ns, []
    if summary.runs > 1:
        words.append(f"{summary.runs:,} runs are combined.")
    if len(warm_up_ns) > _MOST_WARM_UPS:
        words.append(f"Warm-up, set apart: {len(warm_up_ns):,}, up to {unit(max(warm_up_ns))}.")
    elif warm_up_ns:
        words.append(f"Warm-up, set apart: {', '.join(map(unit, warm_up_ns))}.")
    if words:
        yield [" ".join(words)]
    if unprofiled := summary.unprofiled:
        inferences = counted(unprofiled.latency.inferences, "inference")
        yield [f"Without the profiler: {unit(unprofiled.typical_ns)}, typical of {inferences}."]
        if unprofiled.typical_ns > _BUSY * unprofiled.unhindered_ns:
            unhindered = unit(unprofiled.unhindered_ns)
            yield [f"The machine was busy. Less its waits for a core, that is {unhindered}."]


def _is_only_a_median(printed: PrintedStats) -> bool:
    """Whether the profiler printed only a median, which is then also stored as the mean."""
    return printed.median_ns == printed.mean_ns and printed.min_ns is None


def _printed_figures(printed: PrintedStats) -> dict[str, int | None]:
    is_first_apart = (printed.first_ns or 0) > (printed.max_ns or inf)
    return {
        "median": None if _is_only_a_median(printed) else printed.median_ns,
        "min": None if printed.is_only_a_minimum else printed.min_ns,
        "max": printed.max_ns,
        "std. dev.": printed.stdev_ns,
        "first (in the warm-up)" if is_first_apart else "first": printed.first_ns,
    }


def _listed_figures(latency: Latency) -> dict[str, int | None]:
    if latency.inferences == 1:
        return {}
    extremes = {"min": latency.min_ns, "max": latency.max_ns, "std. dev.": latency.stdev_ns}
    return {"median": latency.median_ns, **latency.tails_ns(latency.inferences), **extremes}


def _figures(times_ns: dict[str, int | None], unit: Unit) -> Iterator[Words]:
    known = [f"{name} {unit(time_ns)}" for name, time_ns in times_ns.items() if time_ns is not None]
    if text := ", ".join(known):
        yield [sentence(text)]


def _conditions(summary: Summary) -> Iterator[Words]:
    """Yield a line with the devices, the input, the set-up, the throughput and the memory."""
    words: list[str] = []
    if summary.devices:
        is_partly = len({bool(op.device) for op in summary.breakdown.ops}) > 1
        words += ["Partly on " if is_partly else "On ", *listed(summary.devices), ". "]
    if len(summary.inputs) == 1:
        words += ["Input shape ", Name(summary.inputs[0].shape), ", at its first op. "]
    if summary.setup_ns:
        words += [f"Set-up before it: {Unit.for_latency(summary.setup_ns)(summary.setup_ns)}. "]
    if summary.inferences_per_second:
        words += [f"Throughput, measured apart: {summary.inferences_per_second:,.1f} a second. "]
    if summary.peak_memory_bytes:
        words += [f"Peak memory: {memory(summary.peak_memory_bytes)}."]
    if words:
        yield [*words[:-1], words[-1].rstrip()]


def _inputs(summary: Summary, unit: Unit, top: int) -> Iterator[ReportTable]:
    if len(summary.inputs) > 1:
        inputs = largest(summary.inputs, top, attrgetter("inferences"))
        rows = [TableRow(Name(i.shape), [count(i.inferences), unit(i.median_ns)]) for i in inputs]
        yield marked_table("By input shape", ["inferences", "median"], rows, len(summary.inputs))


def _generation(generation: Generation) -> Iterator[Paragraph]:
    prefill, decode = generation.phases
    shortest, longest = generation.min_prompt_tokens, generation.max_prompt_tokens
    tokens = f"{shortest:,} to {longest:,}" if shortest < longest else f"{longest:,}"
    units = [Unit.for_latency(phase.typical_ns) for phase in generation.phases]
    first = f"{units[0](prefill.typical_ns)} to the first token, after a prompt of {tokens} tokens"
    if generation.first_token_ns is None:
        first = f"{units[0](prefill.typical_ns)} for each input of {tokens} tokens"
    rest = f"{units[1](decode.typical_ns)} for each further token"
    if generation.tokens_per_second:
        rest += f", and {generation.tokens_per_second:,.1f} tokens a second overall"
    for phase, text, unit in zip(generation.phases, (first, rest), units, strict=True):
        spread = list(_figures(_listed_figures(phase.latency), unit))
        yield Paragraph([f"{phase.name.capitalize()}: {text}."], spread, strong=True)


def _time_spent(breakdown: Breakdown, is_listed: bool, unit: Unit, top: int) -> Iterator[Block]:
    """Yield a breakdown's tables, after a line with the mean latency and the unattributed time."""
    if not (tables := list(breakdown_tables(breakdown, unit, top))):
        return
    words, inferences = [], breakdown.inferences or 1
    if is_listed and inferences > 1:
        mean = unit(breakdown.time_ns)
        words.append(f"The tables show the mean of {inferences:,}, which takes {mean}.")
    if breakdown.has_shares and breakdown.unexplained_ns * 1000 >= breakdown.time_ns > 0:
        share = percent(breakdown.unexplained_ns / breakdown.time_ns)
        words.append(f"{unit(breakdown.unexplained_ns)} ({share}) is unattributed.")
    if words:
        yield Paragraph([" ".join(words)])
    yield from tables


def _separate_pass(breakdown: Breakdown, unit: Unit, top: int) -> Iterator[Block]:
    total = unit(breakdown.time_ns) + (" over all its inferences" if breakdown.is_total else "")
    text = f"The ops were timed apart from the latency, and add up to {total}."
    if breakdown.has_shares:
        text += " Their shares are of that sum."
    yield Paragraph([text])
    yield from _time_spent(breakdown, False, unit, top)
    yield from work_view(breakdown, unit, top)


def _finding(finding: Finding, unit: Unit) -> Paragraph:
    title = f"{finding.code} in {finding.phase}" if finding.phase else finding.code.value
    if finding.time_ns is not None and finding.share is not None:
        title += f", {unit(finding.time_ns)} ({percent(finding.share)})"
    evidence = [[Name(part.name), f": {part.amount(unit)}"] for part in finding.evidence]
    details: list[Words] = [*evidence, [f"Next: {finding.next_step}"]]
    return Paragraph([f"{title}: {finding.headline}"], details, strong=True)
