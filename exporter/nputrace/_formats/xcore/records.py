"""Read an xcore log into records.

A report's totals by operator are only sums of its node rows, so they are used only where rows are
missing.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count

from nputrace._config import Settings
from nputrace._formats.common.console_log import CAPTURE_AGAIN, read_log
from nputrace._formats.interface import Resumable
from nputrace._formats.xcore.phases import NODE_ROWS, WORDS, PhaseParser, PhaseReport
from nputrace._formats.xcore.spans import TICK_NS, WRAP, PhaseNodes, total_spans, unwrapped
from nputrace._input.lines import lines
from nputrace._input.source import Source
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.identity import Named, digest, digest_of_numbers
from nputrace._model.records import Basis, RawSpan, Record, Tier, Timing, shared_op


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Resumable:
    ended: int = source.start.state or 0
    positions, nodes = count(ended), None

    def to_records(report: PhaseReport, is_open: bool) -> Iterator[Record]:
        nonlocal ended, nodes
        ended, report.open = ended + 1, is_open
        if report.ticks or report.totals or report.error:
            invoking = report.phase in (None, "invoke")
            if not (nodes and nodes.fits(report, invoking)):
                nodes = PhaseNodes(report, invoking)
            yield from _records(report, nodes, diagnostics)
        elif report.convs:
            cause = "there is only a Conv section, whose times cannot be trusted"
            remedy = "build the model with TFLMC_XCORE_PROFILE too"
            diagnostics.warn(Code.NO_INFERENCE, cause, remedy, report.line)
        elif report.total_ticks is None:
            cause = f"{report.phase}() stops before its first row"
            diagnostics.warn(Code.CUT_SHORT, cause, CAPTURE_AGAIN, report.line)

    parser = partial(PhaseParser, positions, diagnostics)
    return read_log(lines(source, NODE_ROWS, WORDS), parser, to_records, lambda: ended)


def _records(report: PhaseReport, nodes: PhaseNodes, diagnostics: Diagnostics) -> Iterator[Record]:
    phase = report.phase or "invoke"
    name, tier = ("inference", Tier.INFERENCE) if phase == "invoke" else (phase, Tier.SETUP)
    _check_ticks(report, diagnostics)
    sums = Counter({o: sum(map(report.ticks.__getitem__, rows)) for o, rows in nodes.rows.items()})
    total_ns = _total_ticks(report) * TICK_NS
    rows_missing = _rows_missing(report, nodes, sums, diagnostics)
    by_operator = total_spans(report.totals or []) if rows_missing or not report.ticks else []
    if not report.ticks and by_operator:
        root = RawSpan(shared_op(name, tier, Timing.AVERAGED), total_ns, children=by_operator)
    else:
        duration_ns = total_ns if rows_missing else None
        root = RawSpan(shared_op(name, tier), duration_ns, children=nodes.spans(report))
    if tier is Tier.INFERENCE:
        root.annotate({attr.BASIS: Basis.OPS.value})  # a printed total is their sum too
    if report.total_ticks is not None:
        root.annotate({"npu.xcore.printed_ticks": report.total_ticks})
    if report.pid is not None:
        root.annotate({attr.PROCESS_PID: report.pid})

    rows = [Named("Class", **row._asdict()) for row in report.totals or ()]
    printed = None if report.totals is None else rows
    content = digest_of_numbers(report.ticks) if report.ticks else digest(printed)
    record = Record(root, f"{report.position}.{phase}.{content}", None, report.line, report.error)
    record.draft_key = f"{report.position}.open"
    if not (report.error or report.total_ticks is not None or _summary_is_whole(report, sums)):
        _mark_unfinished(record, report, diagnostics)
    yield record
    if rows_missing and report.ticks and by_operator:
        op = shared_op(f"{phase} by operator", Tier.SUMMARY, Timing.AVERAGED)
        summary = RawSpan(op, total_ns, children=by_operator)
        yield replace(record, root=summary, key=f"{record.key}.summary", draft_key=None, index=None)


def _mark_unfinished(record: Record, report: PhaseReport, diagnostics: Diagnostics) -> None:
    """Mark the record of a report that ends before its `Total time` line.

    If the summary by operator is missing too, the record gets an error, since the model failed or
    the log was cut. With the summary it gets none, since release 0.2.0 prints no total. If the log
    ends in the report, the record is also marked as pending, since more may be written.
    """
    phase = report.phase or "invoke"
    if report.totals is None:
        record.error = f"{phase}() stops without its summary: it failed, or the log was cut"
    if report.open or report.totals is None:
        cause = f"{phase}() stops before its {'summary' if record.error else 'total'}"
        diagnostics.warn(Code.CUT_SHORT, cause, CAPTURE_AGAIN, report.last_line)
    if report.open:
        record.pending = f"{record.key}.{len(report.totals or ())}"
    if report.open and (record.error or not report.ticks):
        record.key = f"{report.position}.open"


def _total_ticks(report: PhaseReport) -> int:
    """Return a report's total ticks, corrected for 32-bit overflow.

    An operator's total that overflowed is printed as negative, and leaves the printed total 2^32
    too small.
    """
    totals = report.totals or []
    if report.total_ticks is None:
        return sum(unwrapped(row.ticks) for row in totals)
    return max(report.total_ticks + WRAP * sum(row.ticks < 0 for row in totals), 0)


def _summary_is_whole(report: PhaseReport, sums: Counter[str]) -> bool:
    """Return whether the printed summary agrees with `sums`, the node rows' ticks by operator."""
    printed = {row.operator: row.ticks % WRAP for row in report.totals or ()}
    return bool(sums) and all(printed.get(name) == ticks % WRAP for name, ticks in sums.items())


def _rows_missing(
    report: PhaseReport, nodes: PhaseNodes, sums: Counter[str], diagnostics: Diagnostics
) -> bool:
    """Return whether node rows were lost, judging by the calls and ticks in the printed summary.

    Also warn if the summary and the node rows disagree.
    """
    # The last row of a log that ends here may have been cut.
    totals = (report.totals or [])[: -1 if report.open else None]
    differing = [row for row in totals if (row.ticks - sums[row.operator]) % WRAP]
    missing = any((row.calls or 0) > len(nodes.rows.get(row.operator, ())) for row in totals)
    adds_up = report.total_ticks is None or (report.total_ticks - sums.total()) % WRAP == 0
    if adds_up and not (differing or missing):
        return False
    counted = bool(totals) and all(row.calls is not None for row in totals)
    if _total_ticks(report) >= sum(map(unwrapped, report.ticks)) and (missing or not counted):
        if report.ticks and not report.elided:
            cause = "the summary counts nodes that have no row, so their time is a gap"
            remedy = "check that the console drops no lines"
            diagnostics.warn(Code.MISSING_DETAIL, cause, remedy, report.line)
        return True
    what = differing[0].operator if differing else "the total"
    cause = f"the node rows do not add up to the summary's figure for {what}"
    diagnostics.warn(Code.INCONSISTENT, cause, "the node rows were used", report.line)
    return False


def _check_ticks(report: PhaseReport, diagnostics: Diagnostics) -> None:
    ticks = report.ticks or [row.ticks for row in report.totals or ()]
    if ticks and not any(ticks):
        cause = "every tick count is 0, as in a build for a PC, which reads no timer"
        diagnostics.warn(Code.MISSING_DETAIL, cause, "run the model on an xcore", report.line)
    if min(ticks, default=0) < 0:
        cause = "a count of over 21.47 s overflowed, and was printed as negative"
        remedy = "2^32 ticks were added, which is right up to 42.95 s"
        diagnostics.warn(Code.REPAIRED, cause, remedy, report.line)
