"""Parse the layer reports of benchmark_app, in Python or C++, or of a plug-in's debug build.

    layerName;execStatus;layerType;execType;realTime (ms);cpuTime (ms)
    stem;Status.EXECUTED;Convolution;jit_f32;1.250;1.250
    Total;;;;1.250;1.250

    {"detailed_performance": [{"total_real_time": "1.250", "nodes": [
        {"name": "stem", "node_type": "Convolution", "status": "EXECUTED",
         "exec_type": "jit_f32", "real_time": "1.250", "cpu_time": "1.250"}]}]}

`detailed_performance` has a table for each infer request, and `avg_performance` one averaged table.
Names in the CSV are not quoted, and may hold semicolons. Times in the JSON are strings from Python,
and numbers from C++. The total CPU time, and the percentages that `-pcsort` adds, are ignored.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nputrace._config import Settings
from nputrace._formats.common.console_log import assign_key, warn_of_damaged_row
from nputrace._formats.openvino.benchmark_report import read_beside
from nputrace._formats.openvino.counters import CounterRow, CounterTable, run_records, same_model
from nputrace._formats.openvino.timed_inferences import timed_records
from nputrace._input.json_stream import COPY_AGAIN, member
from nputrace._input.limits import check_spans
from nputrace._input.lines import Line, lines_by_writer
from nputrace._input.log_prefixes import strip_prefixes
from nputrace._input.source import Source
from nputrace._input.tables import (
    Header,
    Row,
    find_header,
    fold_heading,
    normalise_numbers,
    split_row,
)
from nputrace._input.values import length_ns
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import Record

_REQUIRED = ("layername", "execstatus", "realtimems")
_COLUMNS = ("layername", "layertype", "exectype", "execstatus", "realtimems", "cputimems")
_SORTED_TOTAL = re.compile(r'"?Total time: ([\d.]+) milliseconds')
_STATUS = re.compile("EXECUTED|NOT_RUN|OPTIMIZED_OUT", re.IGNORECASE)


@dataclass
class _RawTable:
    """A table's rows as text. Its number format is inferred once all are there."""

    header: Header[bool]
    rows: list[Row] = field(default_factory=list)
    #: The row that ends it, or the figure of a sorted report's closing line.
    total: Row | str | None = None

    @cached_property
    def columns(self) -> dict[str, int]:
        return {fold_heading(heading): n for n, heading in enumerate(self.header.headings)}


def read_csv(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    tables = [_csv_table(raw, diagnostics) for raw in _raw_tables(source)]
    if not tables:
        return
    run, reports = read_beside(source), _reports(tables)
    run = run._replace(gives_latency=run.gives_latency and len(reports) == 1)
    for position, report in enumerate(reports):
        whole = [table for table in report if table.total_ns is not None]
        cause = "a table stops before its total"
        if len(whole) < len(report):
            diagnostics.warn(Code.CUT_SHORT, cause, COPY_AGAIN, report[-1].line)
        for record in run_records(whole or report[:1], run, diagnostics):
            record.error = None if whole else cause
            # Nothing says how many tables there are.
            yield assign_key(record, position, may_grow=report[-1] is tables[-1])


def _reports(tables: list[CounterTable]) -> list[list[CounterTable]]:
    """Group the tables into reports, of which there are several only if files were joined."""
    reports: list[list[CounterTable]] = []
    for table in tables:
        if reports and reports[-1][0].nodes and same_model(table, reports[-1][0]):
            reports[-1].append(table)
        else:
            reports.append([table])
    return reports


def _raw_tables(source: Source) -> list[_RawTable]:
    tables: list[_RawTable] = []
    for line in lines_by_writer(source):
        if not _STATUS.search(line.text) and (header := find_header(line, _REQUIRED)):
            tables.append(_RawTable(header))
        elif tables:
            _add_line(tables[-1], line)
    return tables


def _add_line(table: _RawTable, line: Line) -> None:
    """Add a line to a table, as a row or as its total. Sorting may put rows after the total."""
    header, name, status = table.header, table.columns["layername"], table.columns["execstatus"]
    text = strip_prefixes(line.raw, header.prefixes).strip()
    row = split_row(text, header.delimiter, len(header.headings), name)
    if not row[status] and (total := _SORTED_TOTAL.match(text)):
        table.total = total[1]
    elif not row[status] and row[name].lower() == "total":
        table.total = table.total or (Row(line.number, row) if line.whole or row[-1] else None)
    elif line.whole and row[1] and (_STATUS.search(text) or (all(row) and not table.total)):
        table.rows.append(Row(line.number, row))
        check_spans(len(table.rows), "profile a smaller model", line.number)


def _csv_table(raw: _RawTable, diagnostics: Diagnostics) -> CounterTable:
    columns = [raw.columns.get(heading) for heading in _COLUMNS]
    times = [column for column in columns[-2:] if column is not None]
    rows = [*raw.rows, raw.total] if isinstance(raw.total, Row) else raw.rows
    normalise_numbers(rows, times, raw.header)
    nodes = []
    for line, row in raw.rows:
        name, layer_type, kernel, status, real, cpu = ("" if n is None else row[n] for n in columns)
        try:
            times_ns = length_ns(real, "ms"), length_ns(cpu or "0", "ms")
            nodes.append(CounterRow(name, layer_type, kernel, _is_executed(status), *times_ns))
        except ValueError:
            warn_of_damaged_row(diagnostics, line)
    total = raw.total.cells[times[0]] if isinstance(raw.total, Row) else raw.total
    table = CounterTable(nodes, raw.header.line, None, by_cost="%" in "".join(raw.header.headings))
    with suppress(ValueError):
        table.total_ns = length_ns(total, "ms")
    return table


def read_json(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    found = member(source, "(?:detailed|avg)_performance")
    entries = found if isinstance(found, list) else [found]
    if not (entries := [e for e in entries if isinstance(e, dict) and "nodes" in e]):
        return
    try:
        tables = list(map(_json_table, entries))
    except (KeyError, TypeError, ValueError) as error:
        cause = "a layer lacks a member or has a wrong one"
        raise CaptureError(Code.DAMAGED, cause, COPY_AGAIN) from error
    is_pythons_average = isinstance(found, dict) and isinstance(found["total_real_time"], str)
    if is_pythons_average and len(tables[0].nodes) == 1 and not tables[0].by_cost:
        cause = "this report has only the first layer, by a bug in the Python benchmark_app"
        remedy = "leave out -json_stats to get the CSV, or use -report_type detailed_counters"
        raise CaptureError(Code.DAMAGED, cause, remedy)
    records = run_records(tables, read_beside(source), diagnostics)
    if timed := member(source, "timed_inferences"):
        yield from timed_records(timed, member(source, "pid"), records)
    else:
        yield from (assign_key(record, 0) for record in records)


def _json_table(entry: dict[str, Any]) -> CounterTable:
    nodes = [
        CounterRow(
            str(node["name"]),
            str(node["node_type"]),
            str(node["exec_type"]),
            _is_executed(str(node["status"])),
            length_ns(node["real_time"], "ms"),
            length_ns(node["cpu_time"], "ms"),
        )
        for node in entry["nodes"]
    ]
    by_cost = any("%" in node for node in entry["nodes"])
    return CounterTable(nodes, None, length_ns(entry["total_real_time"], "ms"), by_cost)


def _is_executed(status: str) -> bool:
    """Return whether a status says that the layer ran. Raise ValueError if it is no status."""
    word = status.upper().removeprefix("STATUS.")
    if word not in ("EXECUTED", "NOT_RUN", "OPTIMIZED_OUT", "INVALID_STATUS"):
        raise ValueError(status)
    return word == "EXECUTED"
