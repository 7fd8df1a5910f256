"""A summary, for people."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import starmap
from operator import attrgetter

from nputrace._analysis.findings import Finding
from nputrace._analysis.gates import Outcome
from nputrace._analysis.stats import Kind
from nputrace._analysis.summary import Breakdown, OpTime, Summary, TypeTime
from nputrace._analysis.units import Unit, count, counted, percent
from nputrace._analysis.views.blocks import Block, Heading, Name, Paragraph, Row, Table, Words
from nputrace._analysis.views.gates import gate_words
from nputrace._analysis.views.parts import (
    captures_named,
    details_note,
    largest,
    listed,
    mark,
    marked_table,
    op_named,
    subjects,
    whose,
)
from nputrace._model.records import Timing

_MOST_WARM_UPS = 5


def summaries_view(summaries: Sequence[Summary], top: int) -> Iterator[Block]:
    """Of several, a line for each model and board, and then the worst `top` in full."""
    groups: dict[object, list[Summary]] = {}
    for number, summary in enumerate(summaries):
        is_series = summary.model and (summary.board or summary.run)
        key = summary.format, summary.model, summary.board, summary.rank, summary.kind
        groups.setdefault(key if is_series else number, []).append(summary)
    ranked = [sorted(group, key=_badness, reverse=True) for group in groups.values()]
    named = zip(ranked, subjects([group[0] for group in ranked]), strict=True)
    lines = sorted(named, key=lambda line: _badness(line[0][0]), reverse=True)
    if len(summaries) > 1:
        headers = ["runs", "inferences", "latency", "failed"]
        yield Table("Model and board, worst first", headers, list(starmap(_line, lines)))
    shown = [s for group, _ in lines for s in (group[:1] if len(summaries) > top else group)]
    for number, summary in enumerate(shown[:top], 1):
        yield from summary_view(summary, top, number, len(summaries))
    yield from details_note(len(summaries) - len(shown[:top]))


def _badness(summary: Summary) -> tuple[bool, bool, int]:
    is_over = any(gate.outcome is Outcome.FAILED for gate in summary.gates)
    return is_over, summary.failed > 0, summary.typical_ns or 0


def _line(group: list[Summary], subject: Name) -> Row:
    """The latency and the findings are those of the worst run."""
    worst, failed = group[0], sum(summary.failed for summary in group)
    time_ns = worst.typical_ns
    inferences = [
        (s.printed.inferences if s.printed else s.inferences) if s.typical_ns else None
        for s in group
    ]
    cells = [
        count(len(group)),
        count(sum(filter(None, inferences))) if any(inferences) else "-",
        Unit.for_latency(time_ns)(time_ns) if time_ns else "-",
        count(failed) if failed else "-",
    ]
    codes = dict.fromkeys(finding.code.value for finding in worst.findings)
    over = "over budget" if _badness(worst)[0] else None
    timing = mark(worst.timing) if time_ns and worst.timing is not Timing.DERIVED else None
    return Row(subject, cells, [over, *codes, timing])


def summary_view(summary: Summary, top: int, number: int = 1, out_of: int = 1) -> Iterator[Block]:
    breakdown = summary.breakdown
    unit = Unit.for_latency(breakdown.time_ns)
    position = f"{number} of {out_of}, " if out_of > 1 else ""
    yield Heading(
        [position, *captures_named(summary.captures), f": {summary.format}", *whose(summary)]
    )
    yield from (Paragraph(gate_words(gate), strong=True) for gate in summary.gates)
    if summary.latency and summary.inferences + summary.failed > 1:
        yield from _latency(summary, unit)
    yield from _printed(summary, unit)
    if len(summary.inputs) > 1:
        inputs = largest(summary.inputs, top, attrgetter("inferences"))
        rows = [Row(Name(i.shape), [count(i.inferences), unit(i.median_ns)]) for i in inputs]
        yield marked_table("By input shape", ["inferences", "median"], rows, len(summary.inputs))
    notes: list[Words] = [[note] for note in summary.notes]
    yield Paragraph([_basis(summary, unit)], [*_conditions(summary), *notes])
    tables = (*_places(breakdown, unit, top), *_work(summary, unit, top))
    for table in (table for table in tables if table.rows):
        title = table.title.replace("(averaged)", "(totals)") if summary.is_total else table.title
        yield replace(table, title=title)
    yield Heading(["Findings"]) if summary.findings else Paragraph(["No findings."])
    yield from (_finding(finding, unit) for finding in summary.findings)


def _conditions(summary: Summary) -> Iterator[Words]:
    words: list[str] = []
    if summary.devices:
        words += ["On ", *listed(summary.devices), ". "]
    if len(summary.inputs) == 1:
        words += ["Input shape ", Name(summary.inputs[0].shape), ". "]
    if summary.setup_ns:
        words += [f"Set-up before it: {Unit.for_latency(summary.setup_ns)(summary.setup_ns)}."]
    if words:
        yield [*words[:-1], words[-1].rstrip()]


def _printed(summary: Summary, unit: Unit) -> Iterator[Table]:
    if printed := summary.printed:
        figures = {
            "median": printed.median_ns,
            "min": printed.min_ns,
            "max": printed.max_ns,
            "std. dev.": printed.stdev_ns,
            "first": printed.first_ns,
        }
        cells = {name: unit(time_ns) for name, time_ns in figures.items() if time_ns is not None}
        if cells:
            name = f"of {printed.inferences:,}" if printed.inferences else "of all"
            row = Row(name, [unit(printed.mean_ns), *cells.values()])
            yield Table("Latency, as printed", ["mean", *cells], [row])


def _latency(summary: Summary, unit: Unit) -> Iterator[Block]:
    latency, warm_up_ns = summary.latency, summary.warm_up_ns
    assert latency
    words = [counted(summary.inferences, "inference")]
    words += [f", and {summary.failed:,} more that failed"] * bool(summary.failed)
    if len(warm_up_ns) > _MOST_WARM_UPS:
        words += [f". Warm-up, set apart: {len(warm_up_ns):,}, up to {unit(max(warm_up_ns))}"]
    elif warm_up_ns:
        words += [f". Warm-up, set apart: {', '.join(map(unit, warm_up_ns))}"]
    yield Paragraph([*words, "."])
    if latency.stdev_ns is not None:
        times_ns = latency.median_ns, latency.p90_ns, latency.p99_ns, latency.min_ns, latency.max_ns
        cells = list(map(unit, (*times_ns, latency.stdev_ns)))
        row = Row(f"of {latency.inferences:,}", cells)
        yield Table("Latency", ["median", "p90", "p99", "min", "max", "std. dev."], [row])


def _basis(summary: Summary, unit: Unit) -> str:
    breakdown = summary.breakdown
    inferences, time = breakdown.inferences, unit(breakdown.time_ns)
    if summary.is_total:
        basis = f"The total of all runs: {time}"
    elif breakdown.timing is Timing.AVERAGED or summary.kind is Kind.AVERAGED:
        over = f" over {counted(inferences, 'inference')}" if inferences else ""
        basis = f"Averaged by the profiler{over}: {time}"
    elif inferences and inferences > 1:
        basis = f"The mean of {counted(inferences, 'inference')}: {time}"
    else:
        basis = f"{'1 inference' if summary.kind is Kind.LISTED else 'The whole capture'}: {time}"
    if not (breakdown.unexplained_ns and (breakdown.levels or breakdown.op_types)):
        return f"{basis}."
    share = percent(breakdown.unexplained_ns / breakdown.time_ns)
    return f"{basis}, of which nothing explains {unit(breakdown.unexplained_ns)} ({share})."


def _places(breakdown: Breakdown, unit: Unit, top: int) -> Iterator[Table]:
    levels = [
        Row(
            Name(part.path[-1]),
            [unit(part.time_ns), percent(part.share), unit(part.own_ns) if part.own_ns else "-"],
            [mark(part.timing)],
            len(part.path) - 1,
        )
        for part in largest(breakdown.levels, top, attrgetter("time_ns"))
    ]
    yield marked_table("Levels", ["time", "share", "own"], levels, len(breakdown.levels))
    cores = [
        Row(Name(part.name), [unit(part.time_ns), percent(part.share)], [mark(part.timing)])
        for part in largest(breakdown.cores, top, attrgetter("time_ns"))
    ]
    yield marked_table("Cores", ["time", "of latency"], cores, len(breakdown.cores))
    modules = [
        Row(
            Name(module.path[-1]),
            [count(module.calls), unit(module.own_ns), percent(module.share)],
            depth=len(module.path) - 1,
        )
        for module in largest(breakdown.modules, top, attrgetter("own_ns"))
    ]
    yield marked_table("Modules", ["calls", "time", "share"], modules, len(breakdown.modules))


def _work(summary: Summary, unit: Unit, top: int) -> Iterator[Table]:
    """A table that would only repeat the next is left out."""
    breakdown = summary.breakdown
    types, ops, nodes = breakdown.op_types, breakdown.ops, breakdown.nodes
    headers = ["calls", "own", "share"]

    def row(name: Name, part: TypeTime | OpTime, *tags: str | None) -> Row:
        cells = [count(part.calls), unit(part.own_ns), percent(part.share)]
        return Row(name, cells, [*tags, mark(part.timing)])

    if sorted(part.name for part in types) != sorted(part.type for part in ops):
        rows = [row(Name(part.name), part) for part in types[:top]]
        yield marked_table("Op types", headers, rows, len(types))
    if {part.name for part in ops} != {part.name for part in nodes}:
        rows = [
            row(op_named(part.name, part.type), part, *_op_tags(part, len(summary.devices) > 1))
            for part in ops[:top]
        ]
        yield marked_table("Slowest ops", headers, rows, len(ops))
    rows = [
        Row(
            Name(part.name),
            [
                count(part.cycles),
                percent(part.share),
                _traffic(part.dram_read_bytes, part.dram_write_bytes),
                _traffic(part.sram_read_bytes, part.sram_write_bytes),
            ],
            [mark(Timing.ESTIMATED)],
        )
        for part in nodes[:top]
    ]
    yield marked_table("Nodes", ["cycles", "share", "DRAM bytes", "SRAM bytes"], rows, len(nodes))


def _op_tags(op: OpTime, with_device: bool) -> list[str | None]:
    traits = op.device if with_device else None, op.data_type, op.shape
    return [
        op.place and Name(op.place),
        "fallback" if op.fallback else None,
        *(Name(t) for t in traits if t),
    ]


def _traffic(read: int | None, written: int | None) -> str:
    return "-" if read is written is None else count((read or 0) + (written or 0))


def _finding(finding: Finding, unit: Unit) -> Paragraph:
    cost = f"{unit(finding.time_ns)} ({percent(finding.share)})"
    evidence = [[Name(part.name), f": {part.amount(unit)}"] for part in finding.evidence]
    details: list[Words] = [*evidence, [f"Next: {finding.next_step}"]]
    return Paragraph([f"{finding.code}, {cost}: {finding.headline}"], details, strong=True)
