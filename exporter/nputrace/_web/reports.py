"""Arrange a summary or a diff for an HTML page: the headline, then the charts, then the tables.

The sentences and tables are the same objects that the terminal prints, so the two cannot disagree.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from typing import NamedTuple

from nputrace._analysis.comparison.changed_rows import Status
from nputrace._analysis.comparison.diff import Comparison
from nputrace._analysis.reports import diff as diff_text
from nputrace._analysis.reports import summary as summary_text
from nputrace._analysis.reports.blocks import Block, Paragraph, ReportTable
from nputrace._analysis.reports.verdict import confidence
from nputrace._analysis.runs.gates import GateOutcome
from nputrace._analysis.runs.stats import Kind, RunStats
from nputrace._analysis.runs.summary import Summary, summarise, typical_breakdown
from nputrace._web.effects import Effects, effects
from nputrace._web.icicle import Icicle, icicle
from nputrace._web.latency_plot import LatencyPlot, latency_plot
from nputrace._web.roofline_plot import RooflinePlot, roofline_plot

_ALL_ROWS = sys.maxsize
_GATE_TONES = {GateOutcome.FAILED: "bad", GateOutcome.PASSED: "faster"}


class LongTable(NamedTuple):
    """A table that `--top` cut short, with its full form, which the reader can expand."""

    largest: ReportTable
    whole: ReportTable


class Detail(NamedTuple):
    """Holds the charts and tables of a run, or of one phase of a language model."""

    phase: str | None
    icicles: list[Icicle]
    plot: LatencyPlot | None
    roofline: RooflinePlot | None
    tables: list[Block | LongTable]


class SummaryReport:
    """The headlines, findings, charts and tables of one run."""

    def __init__(self, summary: Summary, details: list[Detail], number: int, out_of: int) -> None:
        self.heading = summary_text.summary_heading(summary, number, out_of)
        outcomes = summary_text.outcomes_view(summary)
        #: The failed inferences and the outcome of each budget, with their tones.
        self.outcomes = [(text, _GATE_TONES.get(outcome, "warning")) for text, outcome in outcomes]
        #: The latency, and then that of each phase of a language model.
        self.latencies = list(summary_text.latency_view(summary))
        self.findings, self.unit = summary.findings, summary_text.unit_of(summary)
        #: What the text says if it has no findings to list.
        self.no_findings = [] if summary.findings else list(summary_text.findings_view(summary))
        self.details, self.number = details, number


class DiffReport(NamedTuple):
    heading: Block
    tone: str
    verdict: list[Block]
    chart: Effects | None
    tables: list[Block | LongTable]


def summary_reports(
    runs: Sequence[RunStats],
    budgets_ms: Mapping[str, float],
    most_runs: int,
    top: int,
    sum_repeated: bool = True,
    first: RunStats | None = None,
) -> list[Block | SummaryReport]:
    """Return the content of a summary's HTML page: an overview, and up to `most_runs` in full."""

    def in_full(run: RunStats, number: int) -> Iterator[SummaryReport]:
        summary = summarise(run, budgets_ms, sum_repeated)
        details = list(_details(run, summary, top, sum_repeated))
        yield SummaryReport(summary, details, number, len(runs))

    return list(summary_text.worst_first(runs, budgets_ms, most_runs, in_full, first))


def _details(run: RunStats, summary: Summary, top: int, sum_repeated: bool) -> Iterator[Detail]:
    parts = {part.phase: part for part in run.phases or [run]}
    both = zip(*(summary_text.sections(summary, rows) for rows in (top, _ALL_ROWS)), strict=True)
    for phase, group in groupby(both, lambda pair: pair[0].phase):
        sections, wholes = zip(*group, strict=True)
        plotted = parts.get(phase.name if phase else None)
        drawn = [(section.breakdown, _root_name(summary, section)) for section in sections]
        if plotted and len(plotted.latencies_ns) > 1:
            typical = typical_breakdown(plotted, sum_repeated)
            drawn[0] = (typical, "A typical inference") if typical else drawn[0]
        charts = (
            icicle(breakdown, name, summary.devices, section.unit, sum_repeated)
            for (breakdown, name), section in zip(drawn, sections, strict=True)
        )
        tables: list[Block | LongTable] = []
        for section, whole in zip(sections, wholes, strict=True):
            tables += _with_all_rows(section.blocks, whole.blocks)
        yield Detail(
            phase.name.capitalize() if phase else None,
            list(filter(None, charts)),
            latency_plot(plotted, sections[0].unit) if plotted else None,
            roofline_plot(sections[-1].breakdown, sections[-1].unit),
            tables,
        )


def _root_name(summary: Summary, section: summary_text.Section) -> str:
    """Return the label of an icicle chart's top box, which says whose time it is."""
    breakdown = section.breakdown
    if summary.end_to_end and breakdown is summary.breakdown:
        return "The ops, timed apart from the latency"
    if breakdown.is_total:
        return "The total of all runs"
    if summary.kind is Kind.SYNTHETIC:
        return "The whole capture"
    if summary.kind is Kind.FAILED:
        return "The failed inference" if summary.failed == 1 else "The mean failed inference"
    if summary.kind is not Kind.LISTED:
        return "The profiler's average"
    number = breakdown.inferences or 1
    return f"The mean of {number:,} inferences" if number > 1 else "The inference"


def diff_report(
    comparison: Comparison, top: int, paths: tuple[str, str] | None, is_proven: bool = False
) -> list[DiffReport]:
    heading, *blocks = diff_text.diff_view(comparison, top, paths)
    verdict = list(takewhile(lambda block: isinstance(block, Paragraph) and block.strong, blocks))
    if is_proven:  # other runs confirmed the change, so the doubt about these two does not apply
        doubt = [confidence(comparison)]
        for number, block in enumerate(verdict):
            if isinstance(block, Paragraph):
                verdict[number] = replace(block, details=[d for d in block.details if d != doubt])
    tables = _with_all_rows(blocks[len(verdict) :], diff_text.diff_view(comparison, _ALL_ROWS))
    chart = effects(comparison, diff_text.unit_of(comparison), top)
    return [DiffReport(heading, _tone(comparison), verdict, chart, list(tables))]


def _tone(comparison: Comparison) -> str:
    if comparison.regression or comparison.status is Status.SLOWER:
        return "slower"
    if comparison.status is Status.FASTER:
        return "faster"
    return "warning" if comparison.inconclusive else ""


def _with_all_rows(blocks: Iterable[Block], whole: Iterable[Block]) -> Iterator[Block | LongTable]:
    """Pair each table that `--top` cut short with the same table of the `whole` view."""
    uncut = {_subject(table): table for table in whole if isinstance(table, ReportTable)}
    for block in blocks:
        if isinstance(block, ReportTable) and block.more:
            yield LongTable(block, uncut[_subject(block)])
        else:
            yield block


def _subject(table: ReportTable) -> str:
    """Return a table's title without a caveat such as "(averaged)", which varies with its rows."""
    return table.title.partition(" (")[0]
