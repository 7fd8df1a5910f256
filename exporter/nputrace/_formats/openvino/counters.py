"""Build one averaged inference from a report, which has a table for each infer request."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from nputrace._formats.common.attribute_columns import as_columns
from nputrace._formats.common.benchmark_runs import with_latency
from nputrace._formats.common.names import short_name
from nputrace._formats.common.printed_stats import latency_record
from nputrace._formats.openvino.benchmark_report import PREFIX, RunInfo, latency_only
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.identity import digest
from nputrace._model.records import (
    OP_CACHE_SIZE,
    Basis,
    Op,
    RawSpan,
    Record,
    Tier,
    Timing,
    Value,
    shared_op,
)

#: Rows are printed to the microsecond, and the total of a sorted report to ten.
_ROW_ROUNDING_NS, _TOTAL_ROUNDING_NS = 1000, 5000
#: A table that lacks its total is still whole if it ends with one of these.
_LAST_TYPES = ("Result", "Output")


class CounterRow(NamedTuple):
    name: str
    layer_type: str
    kernel: str
    executed: bool
    real_ns: int
    cpu_ns: int
    #: Its partition, under HETERO.
    subgraph: int | None = None


@dataclass(slots=True)
class CounterTable:
    nodes: list[CounterRow]
    line: int | None
    #: None if the table stops before it.
    total_ns: int | None
    by_cost: bool


def same_model(table: CounterTable, first: CounterTable) -> bool:
    names, first_names = ({node.name for node in each.nodes} for each in (table, first))
    return names == first_names or (table.total_ns is None and names < first_names)


def run_records(tables: list[CounterTable], run: RunInfo, diagnostics: Diagnostics) -> list[Record]:
    """Return a run's averaged inference.

    If the layers add up to more than the measured latency, they follow as a summary of their own.
    """
    measured = latency_only(run, tables[0].line) if run.gives_latency else None
    if layers := _mean_layers(tables, run, diagnostics):
        return with_latency(layers, measured)
    return [measured] if measured else []


def _mean_layers(
    tables: list[CounterTable], run: RunInfo, diagnostics: Diagnostics
) -> Record | None:
    """Return an inference with each layer's mean over the tables, or None without any times.

    A table without times is of a request that never started, and is left out of the mean.
    """
    used = [table for table in tables if any(n.executed and n.real_ns for n in table.nodes)]
    if not used:
        remedy = "check that the device supports performance counters, and that the model ran"
        diagnostics.warn(Code.NO_INFERENCE, "no layer has a time", remedy, tables[0].line)
        return None
    root_attributes: dict[str, Value] = {**run.attributes, f"{PREFIX}.tables": len(used)}
    if not_run := tuple(node.name for node in used[0].nodes if not node.executed):
        root_attributes[f"{PREFIX}.not_run"] = not_run
    if used[0].by_cost:
        root_attributes[f"{PREFIX}.sorted_by_cost"] = True
    record = latency_record(None, root_attributes, tables[0].line, run.model)
    record.root.children, record.resolution_ns = as_columns(_mean_spans(used)), _ROW_ROUNDING_NS
    if used[0].total_ns is None and used[0].nodes[-1].layer_type not in _LAST_TYPES:
        record.root.annotate({attr.BASIS: Basis.FRAGMENT.value})
    if missing_ns := sum(_missing_ns(table, diagnostics) for table in used):
        listed_ns = sum(node.real_ns for table in used for node in table.nodes if node.executed)
        record.root.duration_ns = round((listed_ns + missing_ns) / len(used))
    record.key = digest([node.real_ns for node in used[0].nodes])  # more tables only revise it
    return record


def _mean_spans(tables: list[CounterTable]) -> list[RawSpan]:
    """Return a span for each layer that ran, with its mean times over the tables."""
    totals: dict[tuple[str, int], CounterRow] = {}
    for table in tables:
        seen: dict[str, int] = {}  # names need not be unique
        for node in filter(attrgetter("executed"), table.nodes):
            seen[node.name] = seen.get(node.name, 0) + 1
            key = node.name, seen[node.name]
            if before := totals.get(key):
                real_ns, cpu_ns = before.real_ns + node.real_ns, before.cpu_ns + node.cpu_ns
                node = before._replace(real_ns=real_ns, cpu_ns=cpu_ns)
            totals[key] = node
    spans: list[RawSpan] = []
    for number, layers in groupby(totals.values(), attrgetter("subgraph")):
        ops = [_mean_span(layer, len(tables)) for layer in layers]
        if number is not None:
            about = {attr.SUBGRAPH_ID: number}
            op = shared_op(f"subgraph{number}", Tier.SUBGRAPH, attributes=about)
            ops = [RawSpan(op, None, children=ops)]
        spans += ops
    return spans


def _mean_span(total: CounterRow, count: int) -> RawSpan:
    op = _layer_op(total.name, total.layer_type, total.kernel)
    about = {"npu.openvino.cpu_time_ns": round(total.cpu_ns / count)}
    return RawSpan(op, round(total.real_ns / count), None, (), about)


@lru_cache(maxsize=OP_CACHE_SIZE)
def _layer_op(name: str, layer_type: str, kernel: str) -> Op:
    cells = {attr.OP_NAME: name, attr.OP_TYPE: layer_type, f"{PREFIX}.exec_type": kernel}
    about = {key: cell for key, cell in cells.items() if cell}
    return shared_op(layer_type or short_name(name), Tier.OP, Timing.AVERAGED, attributes=about)


def _missing_ns(table: CounterTable, diagnostics: Diagnostics) -> int:
    """Return the part of a table's total that no row accounts for. Warn of any mismatch."""
    sum_ns = sum(node.real_ns for node in table.nodes)
    rounding_ns = len(table.nodes) * _ROW_ROUNDING_NS + _TOTAL_ROUNDING_NS
    if table.total_ns is not None and abs(sum_ns - table.total_ns) > rounding_ns + sum_ns // 10**5:
        cause = f"the layers add up to {sum_ns / 1e6:g} ms, not {table.total_ns / 1e6:g}"
        remedy = "the longer was used; if the file was edited, use the original"
        diagnostics.warn(Code.INCONSISTENT, cause, remedy, table.line)
        return max(table.total_ns - sum_ns, 0)
    return 0
