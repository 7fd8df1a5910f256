"""Build records from the graph profiles of one section.

Only the primary graph's rows add up to an inference. The other tables break down time that one of
those rows already includes, without saying which.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from nputrace._formats.common.printed_stats import printed_stats
from nputrace._formats.litert.latency import spread_attributes
from nputrace._formats.litert.node_table import UNNAMED, Columns, NodeStats, NodeTable
from nputrace._input.values import cell_attributes, shares_ns
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.identity import digest
from nputrace._model.records import Basis, Record, RunStart, Span, Tier, Timing, Value, shared_op

PREFIX = "npu.litert"
#: The `GraphProfile.index` of the ops inside delegates.
INTERNAL = -1
PROFILING_OPTION = "--enable_op_profiling"

_PARTITION = re.compile(
    r"(?!Delegate/|DelegateOpInvoke).*delegate|DISPATCH_OP$|LITERT_|edgetpu-custom-op|ethos-u$",
    re.IGNORECASE,
)
_ON_THE_CPU = re.compile("xnnpack|flex", re.IGNORECASE)
_XNNPACK_OP = re.compile(r"\(N[A-Z]{1,4}[,)]")
_CONTROL = frozenset({"WHILE", "IF", "CASE", "CALL_ONCE", "STABLEHLO_WHILE", "STABLEHLO_COMPOSITE"})
_NODE = re.compile(r"(.*):(\d{1,9})", re.DOTALL)
#: The GPU delegate lists the ops of a kernel with their node ids: `convolution_2d 1 -> relu 2`.
_GPU_OP = re.compile(r"(?<![\w(])([a-z]\w*) \d+\b")
#: Ops that add up to this many times their delegate's time are in cycles, not microseconds.
_IMPLAUSIBLE = 10


@dataclass(slots=True)
class GraphProfile:
    #: 0 for the primary graph.
    index: int
    name: str | None
    line: int
    rows: list[NodeStats] = field(default_factory=list)
    #: The figures of its `Timings` line, in microseconds.
    timings: dict[str, str] = field(default_factory=dict)
    mean_ns: int | None = None
    #: If the Run Order table is missing, the layout of the table that gave the rows instead.
    substitute: Columns | None = None
    table: NodeTable | None = None

    @property
    def is_total(self) -> bool:
        """Whether the times are totals over all runs, as in the summary of LiteRT 2."""
        return any(_name_and_index(row)[0] in UNNAMED for row in self.rows)

    def has(self, node: NodeStats) -> bool:
        return any(row[:4] == node[:4] for row in self.rows)


def is_partition(row: NodeStats) -> bool:
    return bool(_PARTITION.match(row.op_type)) and not row.name.startswith("Delegate/")


def setup_record(graph: GraphProfile) -> Record:
    steps = [
        Span(shared_op(row.op_type, Tier.LEVEL, Timing.AVERAGED), ns, None, (), _figures(row))
        for row, ns in zip(graph.rows, _durations_ns(graph.rows), strict=True)
    ]
    op = shared_op("initialisation", Tier.SETUP, Timing.AVERAGED)
    root = Span(op, graph.mean_ns, None, steps, _timing_attributes(graph))
    return Record(root, "", line=graph.line, resolution_ns=_resolution_ns([graph]))


def inference_records(
    graphs: list[GraphProfile], on_gpu: bool, has_latency: bool, diagnostics: Diagnostics
) -> Iterator[Record]:
    """Yield the inference as the sum of its ops, and then the graphs that have no place in it."""
    primary, *inner_graphs = graphs
    # Early releases list the ops inside delegates among the others.
    if inner := [row for row in primary.rows if row.op_type == "DelegateOpInvoke"]:
        primary.rows = [row for row in primary.rows if row.op_type != "DelegateOpInvoke"]
        inner_graphs.append(GraphProfile(INTERNAL, None, primary.line, inner))
    subgraph_rows = (row for graph in inner_graphs if graph.index > 0 for row in graph.rows)
    builder = _SpanBuilder([*primary.rows, *subgraph_rows], on_gpu)
    rows, attributes = builder.spans(primary), _timing_attributes(primary)
    if primary.is_total:
        attributes = {attr.TOTAL: True, f"{PREFIX}.total_of_runs": True}
        if not has_latency:
            cause = "LiteRT 2 adds up all runs without counting them, so these times are totals"
            remedy = "divide them by the number of runs"
            diagnostics.warn(Code.MISSING_DETAIL, cause, remedy, primary.line)
    elif not _has_true_shares(primary) and len({row.calls > 0 for row in primary.rows}) > 1:
        cause = "an op ran in only some runs, so its count is 0 and its time is a gap"
        diagnostics.warn(Code.MISSING_DETAIL, cause, "profile with inputs that take one path")
    unplaced = builder.nest(inner_graphs)
    op = shared_op("inference", Tier.INFERENCE, Timing.AVERAGED)
    root = Span(op, primary.mean_ns, None, rows, attributes)
    root.annotate({attr.RUN_START: RunStart.FIRST.value, attr.BASIS: Basis.OPS.value})
    root.annotate({attr.OPTIONS: (PROFILING_OPTION,)})
    key, resolution_ns = digest(_durations_ns(primary.rows)), _resolution_ns(graphs)
    yield Record(root, key, line=primary.line, resolution_ns=resolution_ns)
    if unplaced:
        op = shared_op("inside delegates and subgraphs", Tier.SUMMARY, Timing.AVERAGED)
        root = Span(op, None, children=unplaced)
        yield Record(root, "", line=inner_graphs[0].line, resolution_ns=resolution_ns)


def _resolution_ns(graphs: list[GraphProfile]) -> int:
    """Return the step to which these graphs' times are rounded.

    A row is rounded to 1 us for each of its calls, and a `Timings` line to six digits.
    """
    calls = max(sum(row.calls for row in graph.rows) / (len(graph.rows) or 1) for graph in graphs)
    longest_ns = max(graph.mean_ns or 0 for graph in graphs)
    return max(round(1000 * calls), 1000, longest_ns // 100_000)


class _SpanBuilder:
    def __init__(self, rows: list[NodeStats], on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        self._accelerated = any(map(self._accelerator, rows))
        self._partitions: list[Span] = []
        self._controls: list[Span] = []

    def spans(self, graph: GraphProfile) -> list[Span]:
        spans = list(map(self._span, graph.rows, _durations_ns(graph.rows)))
        if graph.mean_ns and _has_true_shares(graph):
            for span, row in zip(spans, graph.rows, strict=True):
                _correct_calls(span, row, graph.mean_ns)
        return spans

    def nest(self, graphs: list[GraphProfile]) -> list[Span]:
        """Nest each graph in the row that ran it. Return those whose row is ambiguous."""
        unplaced = [_subgraph_span(g, self.spans(g)) for g in graphs if g.index > 0]
        if unplaced and len(self._controls) == 1:
            [control] = self._controls
            name, identity = control.op.name, dict(control.op.attributes)
            control.op = shared_op(name, Tier.SUBGRAPH, Timing.AVERAGED, attributes=identity)
            control.children, unplaced = unplaced, []
        for graph in graphs:
            if graph.index == INTERNAL:
                hosts = [span for span in self._partitions if span.op.lane] or self._partitions
                ops = _inner_ops(graph.rows, hosts)
                if len(hosts) == 1:
                    hosts[0].children = ops
                else:
                    op = shared_op("inside delegates", Tier.SUBGRAPH, Timing.AVERAGED)
                    unplaced.append(Span(op, None, children=ops))
        return unplaced

    def _accelerator(self, row: NodeStats) -> str | None:
        if is_partition(row):
            return None if _ON_THE_CPU.search(row.op_type) else row.op_type
        inner = row.name.startswith("Delegate/") and not _XNNPACK_OP.search(row.op_type)
        return "GPU" if inner and self._on_gpu else None

    def _span(self, row: NodeStats, duration_ns: int) -> Span:
        op_type = row.op_type.removeprefix("Delegate/")
        accelerator, partition = self._accelerator(row), is_partition(row)
        name, attributes = (op_type, _identity(row)) if partition else _typed(op_type, row)
        if self._accelerated:
            attributes[attr.DEVICE] = accelerator or "CPU"
            if op_type not in _CONTROL and not (partition and accelerator):
                attributes[attr.OP_FALLBACK] = not accelerator
        tier = Tier.SUBGRAPH if partition else Tier.OP
        op = shared_op(name, tier, Timing.AVERAGED, lane=accelerator, attributes=attributes)
        span = Span(op, duration_ns, attributes=_figures(row))
        if partition or op_type in _CONTROL:
            (self._partitions if partition else self._controls).append(span)
        return span


def _has_true_shares(graph: GraphProfile) -> bool:
    """Return whether a graph's `%` column divides up the mean on its `Timings` line."""
    table, rows = graph.table, graph.rows
    if not (table and graph.mean_ns and any(row.calls for row in rows)) or graph.substitute:
        return False
    return table.reaches_its_end() and not table.missing_percent() and not graph.is_total


def _correct_calls(span: Span, row: NodeStats, mean_ns: int) -> None:
    """Correct the duration and the calls of an op whose `times called` was rounded down.

    That happens when an op runs in only some runs. Its `%` still shows its true time.
    """
    true_ns, printed_ns = mean_ns * row.percent / 100, row.average_ns * row.calls
    rounding_ns = 1000 * (row.calls + 1) + mean_ns / 10_000 + row.average_ns / 100
    if rounding_ns < true_ns - printed_ns < row.average_ns:
        span.duration_ns = round(true_ns)
        calls = round(true_ns / row.average_ns, 2)
        span.annotate({attr.CALLS: calls, f"{PREFIX}.times_called": row.calls})


def _inner_ops(rows: list[NodeStats], hosts: list[Span]) -> list[Span]:
    """Return the spans of the ops inside delegates.

    Hexagon prints cycles in place of microseconds, so its ops only get shares of the delegate's
    time.
    """
    durations_ns, hosts_ns = _durations_ns(rows), sum(host.duration_ns or 0 for host in hosts)
    hexagon = any("hexagon" in host.op.name.lower() for host in hosts)
    in_cycles = hosts_ns and (hexagon or sum(durations_ns) > _IMPLAUSIBLE * hosts_ns)
    timing = Timing.ESTIMATED if in_cycles else Timing.AVERAGED
    shown_ns = shares_ns(hosts_ns, durations_ns, sum(durations_ns)) if in_cycles else durations_ns
    spans = []
    for row, duration_ns, printed_ns in zip(rows, shown_ns, durations_ns, strict=True):
        name, attributes = _typed(_name_and_index(row)[0].removeprefix("Delegate/"), row)
        op = shared_op(name, Tier.OP, timing, attributes=attributes)
        cycles = {attr.CYCLES: min(printed_ns // 1000, 2**63 - 1), attr.CALLS: row.calls}
        spans.append(Span(op, duration_ns, attributes=cycles if in_cycles else _figures(row)))
    return spans


def _subgraph_span(graph: GraphProfile, children: list[Span]) -> Span:
    identity = {attr.SUBGRAPH_ID: graph.index}
    op = shared_op(graph.name or "subgraph", Tier.SUBGRAPH, Timing.AVERAGED, attributes=identity)
    timings = _timing_attributes(graph)
    timings.pop(attr.INFERENCE_COUNT, None)
    return Span(op, graph.mean_ns, None, children, timings)


def _durations_ns(rows: list[NodeStats]) -> list[int]:
    """Return each row's time in one inference. The oldest releases print all calls as 0."""
    counted = any(row.calls for row in rows)
    return [min(row.average_ns * (row.calls if counted else 1), 2**62) for row in rows]


def _name_and_index(row: NodeStats) -> tuple[str, int | None]:
    return (node[1], int(node[2])) if (node := _NODE.fullmatch(row.name)) else (row.name, None)


def _identity(row: NodeStats) -> dict[str, Value]:
    name, index = _name_and_index(row)
    attributes: dict[str, Value] = {} if index is None else {f"{PREFIX}.node": index}
    if name and name not in UNNAMED:
        outputs = name.startswith("[") and name.endswith("]") and name[1:-1]
        attributes[attr.OP_NAME] = outputs or row.name
    return attributes


def _typed(printed_type: str, row: NodeStats) -> tuple[str, dict[str, Value]]:
    """Return an op's span name and constant attributes.

    A fused kernel has the type of its first op.
    """
    types = _GPU_OP.findall(printed_type) if _GPU_OP.match(printed_type) else [printed_type]
    attributes = _identity(row) | {attr.OP_TYPE: types[0]}
    if len(types) > 1:
        attributes[attr.OP_FUSED] = tuple(types)
    return " + ".join(types), attributes


def _figures(row: NodeStats) -> dict[str, Value]:
    calls = row.other_cells.get("times_called", row.calls)
    return {
        **cell_attributes(PREFIX, row.other_cells.items()),
        f"{PREFIX}.avg_ms": row.average_ns / 1e6,
        **printed_stats("ms", calls=calls, first=row.other_cells.get("first_ms")),
    }


def _timing_attributes(graph: GraphProfile) -> dict[str, Value]:
    cells = (("runs" if name == "count" else f"{name}_us", n) for name, n in graph.timings.items())
    return cell_attributes(PREFIX, cells) | spread_attributes(graph.timings)
