"""A summary, for people."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from heapq import nlargest
from operator import attrgetter
from typing import TypeVar

from nputrace._analysis.findings import Finding
from nputrace._analysis.stats import Kind
from nputrace._analysis.summary import Breakdown, CoreTime, LevelTime, OpTime, Summary, TypeTime
from nputrace._analysis.units import Unit, count, counted, percent
from nputrace._analysis.views.blocks import Block, Heading, Name, Paragraph, Row, Table, Words
from nputrace._model.records import Timing

_MOST_WARM_UPS = 5

_Place = TypeVar("_Place", LevelTime, CoreTime)


def summary_view(summary: Summary, top: int, number: int = 1, out_of: int = 1) -> Iterator[Block]:
    breakdown = summary.breakdown
    unit = Unit.for_latency(breakdown.time_ns)
    model = [", ", Name(summary.model)] if summary.model else []
    position = f"{number} of {out_of}, " if out_of > 1 else ""
    yield Heading([position, *captures_named(summary.captures), f": {summary.format}", *model])
    if summary.latency and summary.inferences + summary.failed > 1:
        yield from _latency(summary, unit)
    yield Paragraph([_basis(summary, unit)], [[note] for note in summary.notes])
    tables = (*_places(breakdown, unit, top), *_work(breakdown, unit, top))
    yield from (table for table in tables if table.rows)
    yield Heading(["Findings"]) if summary.findings else Paragraph(["No findings."])
    yield from (_finding(finding, unit) for finding in summary.findings)


def captures_named(captures: Sequence[str]) -> Words:
    others = f" and {counted(len(captures) - 1, 'other capture')}" if len(captures) > 1 else ""
    return [Name(captures[0]), others]


def mark(timing: Timing) -> str | None:
    """A placed span's length is as measured, and no table shows a start."""
    return None if timing in (Timing.MEASURED, Timing.PLACED) else timing.value


def op_named(name: str, kind: str | None) -> Name:
    says_it = all(word in name.lower() for word in (kind or "").lower().split())
    return Name(name if says_it else f"{name}: {kind}")


def marked_table(title: str, headers: Sequence[str], rows: list[Row], out_of: int) -> Table:
    """A row's last tag is its mark. One that all rows have is said once, in the title."""
    if len(marks := {row.tags[-1] for row in rows}) == 1 and (common := marks.pop()):
        title, rows = f"{title} ({common})", [replace(row, tags=row.tags[:-1]) for row in rows]
    return Table(title, headers, rows, out_of - len(rows))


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
    if summary.kind is Kind.TOTALS:
        basis = f"In all: {time}"
    elif breakdown.timing is Timing.AVERAGED or summary.kind is Kind.AVERAGED:
        over = f" over {counted(inferences, 'inference')}" if inferences else ""
        basis = f"Averaged by the profiler{over}: {time}"
    elif inferences and inferences > 1:
        basis = f"The mean of {counted(inferences, 'inference')}: {time}"
    else:
        basis = f"{'1 inference' if summary.kind is Kind.LISTED else 'The whole capture'}: {time}"
    if not breakdown.unexplained_ns:
        return f"{basis}."
    share = percent(breakdown.unexplained_ns / breakdown.time_ns)
    return f"{basis}, of which nothing explains {unit(breakdown.unexplained_ns)} ({share})."


def _places(breakdown: Breakdown, unit: Unit, top: int) -> Iterator[Table]:
    levels = [
        Row(
            Name(one.path[-1]),
            [unit(one.time_ns), percent(one.share), unit(one.own_ns) if one.own_ns else "-"],
            [mark(one.timing)],
            len(one.path) - 1,
        )
        for one in _longest(breakdown.levels, top)
    ]
    yield marked_table("Levels", ["time", "share", "own"], levels, len(breakdown.levels))
    cores = [
        Row(Name(one.name), [unit(one.time_ns), percent(one.share)], [mark(one.timing)])
        for one in _longest(breakdown.cores, top)
    ]
    yield marked_table("Cores", ["time", "of latency"], cores, len(breakdown.cores))


def _longest(places: list[_Place], top: int) -> list[_Place]:
    """In their own order, which for levels is that of their tree."""
    longest = set(nlargest(top, places, key=attrgetter("time_ns")))
    return [one for one in places if one in longest]


def _work(breakdown: Breakdown, unit: Unit, top: int) -> Iterator[Table]:
    """A table that would only repeat the next is left out."""
    types, ops, nodes = breakdown.op_types, breakdown.ops, breakdown.nodes
    headers = ["calls", "own", "share"]

    def row(name: Name, one: TypeTime | OpTime, *tags: str | None) -> Row:
        cells = [count(one.calls), unit(one.own_ns), percent(one.share)]
        return Row(name, cells, [*tags, mark(one.timing)])

    if sorted(one.name for one in types) != sorted(one.type for one in ops):
        rows = [row(Name(one.name), one) for one in types[:top]]
        yield marked_table("Op types", headers, rows, len(types))
    if {one.name for one in ops} != {one.name for one in nodes}:
        rows = [
            row(op_named(one.name, one.type), one, one.place, "fallback" if one.fallback else None)
            for one in ops[:top]
        ]
        yield marked_table("Slowest ops", headers, rows, len(ops))
    rows = [
        Row(
            Name(one.name),
            [
                count(one.cycles),
                percent(one.share),
                _traffic(one.dram_read_bytes, one.dram_write_bytes),
                _traffic(one.sram_read_bytes, one.sram_write_bytes),
            ],
            [mark(Timing.ESTIMATED)],
        )
        for one in nodes[:top]
    ]
    yield marked_table("Nodes", ["cycles", "share", "DRAM bytes", "SRAM bytes"], rows, len(nodes))


def _traffic(read: int | None, written: int | None) -> str:
    return "-" if read is written is None else count((read or 0) + (written or 0))


def _finding(finding: Finding, unit: Unit) -> Paragraph:
    cost = f"{unit(finding.time_ns)} ({percent(finding.share)})"
    evidence = [[Name(one.name), f": {one.amount(unit)}"] for one in finding.evidence]
    details: list[Words] = [*evidence, [f"Next: {finding.next_step}"]]
    return Paragraph([f"{finding.code}, {cost}: {finding.headline}"], details, strong=True)
