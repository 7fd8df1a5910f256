"""Read a Neuron log into records.

A report gives a record for its set-up and one for each inference in its history tables. If its
summary tables cover calls that those omit, it also gives a record of averages.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

from nputrace._config import Settings
from nputrace._formats.common.console_log import read_log
from nputrace._formats.interface import Resumable
from nputrace._formats.neuron.checks import check
from nputrace._formats.neuron.histories import ListedInference, join
from nputrace._formats.neuron.repeated import regular
from nputrace._formats.neuron.reports import NeuronParser, NeuronReport
from nputrace._formats.neuron.spans import binding_attributes, inference_children, setup_span
from nputrace._formats.neuron.steps import Role, StepTime, role_of
from nputrace._input.lines import lines
from nputrace._input.source import Source
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.identity import digest
from nputrace._model.records import UNIX_CLOCK, RawSpan, Record, RunStart, Tier, Timing, shared_op

# A report is printed in one go. Closing those of silent writers bounds the memory of a long log.
_SILENT_LINES = 50_000


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Resumable:
    remembered: Counter[str] = Counter(source.start.state or {})
    seen = remembered.copy()
    untimed: list[str] = []  # identities without a timestamp, which a later report may repeat

    def to_records(report: NeuronReport, is_open: bool) -> Iterator[Record]:
        identity = _identity(report)
        seen[identity] += 1
        if not identity.isdecimal():
            untimed.append(identity)
        start = RunStart.ONLY if report.inference_count() == 1 else RunStart.FIRST
        mark = {attr.RUN_START: start.value}  # each report is of one run
        for record in _records(report, diagnostics):
            if mark and record.root.op.tier is Tier.INFERENCE:
                record.root.annotate(mark)
                mark = {}
            record.key = f"{identity}.{seen[identity]}.{record.key}"
            record.line = record.line or report.first_line
            if is_open and not report.followed:
                record.pending = f"{identity}.{report.last_line}"
            if report.pid is not None:
                record.root.annotate({attr.PROCESS_PID: report.pid})
            yield record

    parser = partial(NeuronParser, diagnostics)
    point = yield from read_log(
        lines(source), parser, to_records, untimed.__len__, silent_lines=_SILENT_LINES
    )
    return point and point._replace(state=dict(remembered + Counter(untimed[: point.state])))


def _identity(report: NeuronReport) -> str:
    """Return a text that identifies a report: its first timestamp, or a digest of its first table.

    Both are near the top, so the text stays the same while the rest of the report is being written.
    """
    for _, row in report.histories():
        if row.timestamp_ns is not None:
            return str(row.timestamp_ns)
    return digest([(row.description, row.time_ns) for row in report.tables[0].rows])


def _records(report: NeuronReport, diagnostics: Diagnostics) -> Iterator[Record]:
    whole = check(report, diagnostics)
    count = report.inference_count()
    setup, means = _summary_figures(report, count)
    columns = regular(report)
    listed, unassigned = ([], []) if columns else join(report)
    elided = any(table.elided for table in report.tables if not table.is_summary)
    if unassigned and whole and not elided:
        cause = f"{len(unassigned)} history rows belong to no listed inference"
        remedy = "their time shows only in the averaged spans"
        diagnostics.warn(Code.INCONSISTENT, cause, remedy, unassigned[0].line)

    if setup:
        root = RawSpan(
            shared_op("setup", Tier.SETUP), None, children=[setup_span(f) for f in setup]
        )
        yield Record(root, "setup")
    unlisted = _unlisted_rows(means, listed)
    if columns:
        for position, (inference, children) in enumerate(columns.inferences()):
            yield _listed_record(inference, position, children)
        if any(figure.key not in columns.listed for figure in unlisted):
            yield Record(_summary_root(report, means, Tier.SUMMARY, count), "summary")
        return
    if count == 1 and len(listed) == 1:
        # The summary of a single inference is that inference's own figure, not an average.
        calls = {f.key for f in listed[0].parts}
        listed[0].parts += [f for f in unlisted if f.key not in calls]
        unlisted = []
    for position, inference in enumerate(listed):
        yield _listed_record(inference, position, inference_children(inference.parts))
    if means and not listed:
        yield Record(_summary_root(report, means, Tier.INFERENCE, count), "averaged")
    elif unlisted:
        yield Record(_summary_root(report, means, Tier.SUMMARY, count), "summary")
    elif not listed and whole:
        cause = "the report holds no inference"
        remedy = "run the model at least once before the runtime is released"
        diagnostics.warn(Code.NO_INFERENCE, cause, remedy, report.first_line)


def _summary_figures(
    report: NeuronReport, count: int | None
) -> tuple[list[StepTime], list[StepTime]]:
    """Return two lists of times from the summary tables: set-up steps, and per-inference steps.

    A set-up step has its total time. Any other step has its mean time per inference.
    """
    setup, means = [], []
    for table, row in report.summaries():
        several_calls = (row.calls or 1) > 1
        if role_of(table, row) is Role.SETUP:
            setup.append(StepTime(table, row, row.time_ns, several_calls))
        elif row.mean_ns is not None and count != 0:
            means.append(StepTime(table, row, row.mean_ns, several_calls or (count or 1) > 1))
    return setup, means


def _unlisted_rows(means: list[StepTime], listed: list[ListedInference]) -> list[StepTime]:
    """Return the summary rows whose count of calls exceeds the calls in the listed inferences."""
    calls = Counter(f.key for inference in listed for f in (inference.figure, *inference.parts))
    return [figure for figure in means if calls[figure.key] < (figure.row.calls or 0)]


def _listed_record(
    inference: ListedInference, position: int, children: Iterable[RawSpan]
) -> Record:
    figure = inference.figure
    root = figure.span("inference", Tier.INFERENCE)
    root.children = children
    root.annotate(binding_attributes(inference.parts))
    if figure.row.order is not None:
        root.annotate({attr.INFERENCE_ID: str(figure.row.order)})
    timed = any(f.start_ns is not None for f in (figure, *inference.parts))
    return Record(root, str(position), UNIX_CLOCK if timed else None, figure.row.line)


def _summary_root(
    report: NeuronReport, means: list[StepTime], tier: Tier, count: int | None
) -> RawSpan:
    averaged = count != 1 if count else any(figure.averaged for figure in means)
    if own := next((figure for figure in means if figure.role is Role.INFERENCE), None):
        root = own.span(tier.value, tier)
    else:
        # Without level 1, the totals of level 2 are the outermost figure.
        totals = [t.total for t in report.tables if t.total and t.level == 2 and not t.is_setup]
        duration_ns = sum(total.mean_ns or 0 for total in totals) if totals else None
        timing = Timing.AVERAGED if averaged else Timing.MEASURED
        root = RawSpan(shared_op(tier.value, tier, timing), duration_ns)
    root.children = inference_children(means)
    root.annotate(binding_attributes(means))
    if averaged and count:
        root.annotate({attr.INFERENCE_COUNT: count})
    return root
