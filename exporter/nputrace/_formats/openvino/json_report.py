"""Parse the counter reports as JSON. Times are strings from the Python tool, and numbers from C++.

    {"detailed_performance": [{"nodes": [
        {"name": "stem", "node_type": "Convolution", "status": "EXECUTED",
         "exec_type": "jit_f32", "real_time": "1.250", "cpu_time": "1.250"}],
      "total_real_time": "1.250"}]}

`avg_performance` has one table in place of the list. The total CPU time is ignored.
"""

from collections.abc import Iterator
from typing import Any

from nputrace._config import Settings
from nputrace._formats.common.console_log import assign_key
from nputrace._formats.openvino.benchmark_report import read_beside
from nputrace._formats.openvino.counters import CounterTable, Node, averaged_record, is_executed
from nputrace._input.json_stream import COPY_AGAIN, member
from nputrace._input.source import Source
from nputrace._input.values import length_ns
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import Record


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    found = member(source, "(?:detailed|avg)_performance")
    entries = found if isinstance(found, list) else [found]
    if not (entries := [e for e in entries if isinstance(e, dict) and "nodes" in e]):
        return
    try:
        tables = list(map(_table, entries))
    except (KeyError, TypeError, ValueError) as error:
        cause = "a layer lacks a member or has a wrong one"
        raise CaptureError(Code.DAMAGED, cause, COPY_AGAIN) from error
    if isinstance(found, dict) and _lost_its_nodes(found, tables[0]):
        cause = "this report has only the first layer, by a bug in the Python benchmark_app"
        remedy = "leave out -json_stats to get the CSV, or use -report_type detailed_counters"
        raise CaptureError(Code.DAMAGED, cause, remedy)
    if record := averaged_record(tables, read_beside(source), diagnostics):
        yield assign_key(record, 0)


def _table(entry: dict[str, Any]) -> CounterTable:
    nodes = [
        Node(
            str(node["name"]),
            str(node["node_type"]),
            str(node["exec_type"]),
            is_executed(str(node["status"])),
            length_ns(node["real_time"], "ms"),
            length_ns(node["cpu_time"], "ms"),
        )
        for node in entry["nodes"]
    ]
    by_cost = any("%" in node for node in entry["nodes"])
    return CounterTable(nodes, None, length_ns(entry["total_real_time"], "ms"), by_cost)


def _lost_its_nodes(entry: dict[str, Any], table: CounterTable) -> bool:
    return len(table.nodes) == 1 and isinstance(entry["total_real_time"], str) and not table.by_cost
