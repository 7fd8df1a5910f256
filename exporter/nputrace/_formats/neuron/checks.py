"""Check a report against its own counts and totals, so that lost lines are noticed."""

from collections.abc import Iterator
from itertools import islice

from nputrace._formats.neuron.reports import CAPTURE_AGAIN, NeuronReport
from nputrace._formats.neuron.steps import Role, role_of
from nputrace._formats.neuron.tables import StepTable
from nputrace._model.diagnostics import Code, Diagnostics

_ROUNDING_NS = 1_000


def check(report: NeuronReport, diagnostics: Diagnostics) -> bool:
    """Warn of damaged rows, missing lines and wrong totals in a report.

    Return True if no row is damaged or missing.
    """
    damaged = [line for table in report.tables for line in table.damaged_lines]
    for line in damaged:
        cause = "this row does not fit its table's columns, and was left out"
        diagnostics.warn(Code.DAMAGED, cause, "keep other output out of the log", line)
    gap = next(_missing_lines(report), None)
    if gap:
        diagnostics.warn(Code.CUT_SHORT, gap[0], CAPTURE_AGAIN, gap[1])
    for table in report.tables:
        _check_total(table, diagnostics)
    return not (gap or damaged)


def _missing_lines(report: NeuronReport) -> Iterator[tuple[str, int]]:
    """Yield a message and a line number for each sign that the report has lost lines.

    The most certain signs come first.
    """
    for table in report.tables:
        if table.cut_row:
            yield "the report ends in the middle of a row", table.cut_row
    for table in report.tables:
        if table.elided or table.damaged_lines or table.is_excerpt:
            continue
        lacks_total = table.is_summary and not table.is_multicore and not table.total
        if lacks_total or not (any(group.rows for group in table.groups) or table.total):
            yield f"the table {table.title!r} stops before its end", table.last_line
        for group in table.groups:
            if group.announced is not None and len(group.rows) < group.announced:
                listed = f"{len(group.rows)} of its {group.announced} rows"
                line = group.rows[-1].line if group.rows else group.line
                yield f"the history of {group.step!r} has only {listed}", line
    if line_number := report.tables[-1].cut_title:
        yield "the report ends in the middle of a table's title", line_number
    # Neuron 7 opens with the initial status, has timestamps, and gives every step a history.
    if any(table.is_excerpt for table in report.tables):
        return
    has_timestamps = (row.timestamp_ns is not None for _, row in report.histories())
    if report.tables[0].opens_report or any(has_timestamps):
        listed_steps = {(t.title, b.step) for t in report.tables for b in t.groups}
        for table, group in report.history_groups():
            rows = islice(group.rows, 1 if group.step else None)  # under a heading, all are alike
            listed_steps.update((table.title, row.description) for row in rows)
        for table, row in report.summaries():
            expected = row.calls and role_of(table, row) is not Role.SETUP and table.op_core is None
            if expected and (table.title, row.description) not in listed_steps:
                yield f"the history of {row.description!r} is missing", report.last_line


def _check_total(table: StepTable, diagnostics: Diagnostics) -> None:
    if not table.total or table.is_excerpt or table.elided or table.damaged_lines:
        return
    rows = table.rows
    sum_ns, total_ns = sum(row.time_ns for row in rows), table.total.time_ns
    if abs(sum_ns - total_ns) > _ROUNDING_NS * (len(rows) + 1):
        cause = (
            f"the rows add up to {sum_ns / 1e6:.3f} ms, but their Total is {total_ns / 1e6:.3f} ms"
        )
        remedy = "the rows were kept as printed; check whether the table was edited or lost a line"
        diagnostics.warn(Code.INCONSISTENT, cause, remedy, table.total.line)
