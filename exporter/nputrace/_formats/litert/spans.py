"""Build records from the graph profiles of one section.

Only the primary graph's rows add up to an inference. The other tables break down time that one of
those rows already includes, without saying which.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain

from nputrace._formats.common.printed_stats import latency_record
from nputrace._formats.litert.latency import spread_attributes
from nputrace._formats.litert.node_table import (
    PREFIX,
    Columns,
    Node,
    NodeStats,
    NodeTable,
    figure_columns,
)
from nputrace._input.values import cell_attributes, shares_ns
from nputrace._model import attributes as attr
from nputrace._model.columns import Column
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
from nputrace._model.trees import Tree, leaves

#: The `GraphProfile.index` of the ops inside delegates.
INTERNAL = -1
PROFILING_OPTION = "--enable_op_profiling"

_ON_THE_CPU = re.compile("xnnpack|flex", re.IGNORECASE)
_XNNPACK_OP = re.compile(r"\(N[A-Z]{1,4}[,)]")
_CONTROL = frozenset({"WHILE", "IF", "CASE", "CALL_ONCE", "STABLEHLO_WHILE", "STABLEHLO_COMPOSITE"})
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
        return any(row.node.is_unnamed for row in self.rows)


def setup_record(graph: GraphProfile) -> Record:
    steps = _spans(graph, lambda node: shared_op(node.op_type, Tier.LEVEL, Timing.AVERAGED))
    op = shared_op("initialisation", Tier.SETUP, Timing.AVERAGED)
    root = RawSpan(op, graph.mean_ns, None, steps, _timing_attributes(graph))
    return Record(root, "", line=graph.line, resolution_ns=_resolution_ns([graph]))


def inference_records(
    graphs: list[GraphProfile], on_gpu: bool, has_latency: bool, diagnostics: Diagnostics
) -> Iterator[Record]:
    """Yield the inference, and then a summary of any graphs that cannot be nested in it.

    The inference lasts the sum of its ops, until the caller gives it the measured latency.
    """
    primary, *inner_graphs = graphs
    # Early releases list the ops inside delegates among the others.
    if inner := [row for row in primary.rows if row.node.op_type == "DelegateOpInvoke"]:
        primary.rows = [row for row in primary.rows if row.node.op_type != "DelegateOpInvoke"]
        inner_graphs.append(GraphProfile(INTERNAL, None, primary.line, inner))
    rows, unplaced = _nested_spans(primary, inner_graphs, on_gpu)
    attributes = _timing_attributes(primary)
    if primary.is_total:
        attributes = {attr.TOTAL: True, f"{PREFIX}.total_of_runs": True}
        if not has_latency:
            cause = "LiteRT 2 adds up all runs without counting them, so these times are totals"
            remedy = "divide them by the number of runs"
            diagnostics.warn(Code.MISSING_DETAIL, cause, remedy, primary.line)
    elif len({row.calls > 0 for row in primary.rows}) > 1 and not _has_true_shares(primary):
        cause = "an op ran in only some runs, so its count is 0 and its time is a gap"
        diagnostics.warn(Code.MISSING_DETAIL, cause, "profile with inputs that take one path")
    record = latency_record(primary.mean_ns, attributes, primary.line)
    record.root.annotate({attr.BASIS: Basis.OPS.value, attr.OPTIONS: (PROFILING_OPTION,)})
    record.root.children = rows
    record.key, record.resolution_ns = digest(_durations_ns(primary.rows)), _resolution_ns(graphs)
    yield record
    if unplaced:
        op = shared_op("inside delegates and subgraphs", Tier.SUMMARY, Timing.AVERAGED)
        root = RawSpan(op, None, children=unplaced)
        yield Record(root, "", line=inner_graphs[0].line, resolution_ns=record.resolution_ns)


def _resolution_ns(graphs: list[GraphProfile]) -> int:
    """Return the step to which these graphs' times are rounded.

    A row is rounded to 1 us for each of its calls, and a `Timings` line to six digits.
    """
    calls = max(sum(row.calls for row in graph.rows) / (len(graph.rows) or 1) for graph in graphs)
    longest_ns = max(graph.mean_ns or 0 for graph in graphs)
    return max(round(1000 * calls), 1000, longest_ns // 100_000)


def _nested_spans(
    primary: GraphProfile, inner_graphs: list[GraphProfile], on_gpu: bool
) -> tuple[Iterable[RawSpan], list[RawSpan]]:
    """Return the primary graph's spans, with each other graph inside the row that ran it.

    Also return the spans of the graphs for which that row is ambiguous.
    """
    outer = [primary, *(graph for graph in inner_graphs if graph.index > 0)]
    is_accelerated = any(_accelerator(row.node, on_gpu) for graph in outer for row in graph.rows)
    if not inner_graphs:
        return _node_spans(primary, on_gpu, is_accelerated), []
    rows, *bodies = (list(_node_spans(graph, on_gpu, is_accelerated)) for graph in outer)
    partitions = [span for span in chain(rows, *bodies) if span.op.tier is Tier.SUBGRAPH]
    controls = [span for span in chain(rows, *bodies) if span.op.name in _CONTROL]
    unplaced = list(map(_subgraph_span, outer[1:], bodies))
    if unplaced and len(controls) == 1:
        [control] = controls
        name, identity = control.op.name, dict(control.op.attributes)
        control.op = shared_op(name, Tier.SUBGRAPH, Timing.AVERAGED, attributes=identity)
        control.children, unplaced = unplaced, []
    hosts = [span for span in partitions if span.op.lane] or partitions
    for ops in (_inner_ops(graph, hosts) for graph in inner_graphs if graph.index == INTERNAL):
        if len(hosts) == 1:
            hosts[0].children = ops
        else:
            op = shared_op("inside delegates", Tier.SUBGRAPH, Timing.AVERAGED)
            unplaced.append(RawSpan(op, None, children=ops))
    return rows, unplaced


def _spans(graph: GraphProfile, op_of: Callable[[Node], Op]) -> Tree:
    rows = graph.rows
    figures = figure_columns(rows, graph.substitute is Columns.TYPES) if rows else {}
    return leaves([op_of(row.node) for row in rows], _durations_ns(rows), counters=figures)


def _node_spans(graph: GraphProfile, on_gpu: bool, is_accelerated: bool) -> Iterable[RawSpan]:
    table = _spans(graph, partial(_node_op, on_gpu, is_accelerated))
    true_ns = [_corrected_ns(row, graph.mean_ns or 0) for row in graph.rows]
    if not (any(true_ns) and _has_true_shares(graph)):
        return table
    spans = list(table)
    for span, row, ns in zip(spans, graph.rows, true_ns, strict=True):
        if ns:
            span.duration_ns, calls = round(ns), round(ns / row.average_ns, 2)
            span.annotate({attr.CALLS: calls, f"{PREFIX}.times_called": row.calls})
    return spans


def _accelerator(node: Node, on_gpu: bool) -> str | None:
    if node.is_partition:
        return None if _ON_THE_CPU.search(node.op_type) else node.op_type
    is_on_gpu = on_gpu and node.printed_name.startswith("Delegate/")
    return "GPU" if is_on_gpu and not _XNNPACK_OP.search(node.op_type) else None


@lru_cache(maxsize=OP_CACHE_SIZE)
def _node_op(on_gpu: bool, is_accelerated: bool, node: Node) -> Op:
    op_type, accelerator = node.op_type.removeprefix("Delegate/"), _accelerator(node, on_gpu)
    name, attributes = (op_type, _identity(node)) if node.is_partition else _typed(op_type, node)
    if is_accelerated:
        attributes[attr.DEVICE] = accelerator or "CPU"
        if op_type not in _CONTROL and not (node.is_partition and accelerator):
            attributes[attr.OP_FALLBACK] = not accelerator
    tier = Tier.SUBGRAPH if node.is_partition else Tier.OP
    return shared_op(name, tier, Timing.AVERAGED, lane=accelerator, attributes=attributes)


def _has_true_shares(graph: GraphProfile) -> bool:
    """Return whether each row's `%` is its share of the mean on the graph's `Timings` line."""
    table, rows = graph.table, graph.rows
    if not (table and graph.mean_ns and any(row.calls for row in rows)) or graph.substitute:
        return False
    return table.reaches_its_end() and not table.missing_percent and not graph.is_total


def _corrected_ns(row: NodeStats, mean_ns: int) -> float | None:
    """Return the true time of an op whose `times called` was rounded down, or else None.

    That happens when an op runs in only some runs. Its `%` still shows its true time.
    """
    true_ns, printed_ns = mean_ns * row.percent / 100, row.average_ns * row.calls
    rounding_ns = 1000 * (row.calls + 1) + mean_ns / 10_000 + row.average_ns / 100
    return true_ns if rounding_ns < true_ns - printed_ns < row.average_ns else None


def _inner_ops(graph: GraphProfile, hosts: list[RawSpan]) -> Tree:
    """Return the spans of the ops inside delegates.

    Hexagon prints cycles in place of microseconds, so its ops only get shares of the delegate's
    time.
    """
    durations_ns, hosts_ns = _durations_ns(graph.rows), sum(host.duration_ns or 0 for host in hosts)
    hexagon = any("hexagon" in host.op.name.lower() for host in hosts)
    if not (hosts_ns and (hexagon or sum(durations_ns) > _IMPLAUSIBLE * hosts_ns)):
        return _spans(graph, partial(_inner_op, Timing.AVERAGED))
    ops = [_inner_op(Timing.ESTIMATED, row.node) for row in graph.rows]
    figures: dict[str, Column] = {attr.CYCLES: [printed_ns // 1000 for printed_ns in durations_ns]}
    figures[attr.CALLS] = [row.calls for row in graph.rows]
    return leaves(ops, shares_ns(hosts_ns, durations_ns, sum(durations_ns)), counters=figures)


@lru_cache(maxsize=OP_CACHE_SIZE)
def _inner_op(timing: Timing, node: Node) -> Op:
    title, attributes = _typed(node.name.removeprefix("Delegate/"), node)
    return shared_op(title, Tier.OP, timing, attributes=attributes)


def _subgraph_span(graph: GraphProfile, children: list[RawSpan]) -> RawSpan:
    identity = {attr.SUBGRAPH_ID: graph.index}
    op = shared_op(graph.name or "subgraph", Tier.SUBGRAPH, Timing.AVERAGED, attributes=identity)
    timings = _timing_attributes(graph)
    timings.pop(attr.INFERENCE_COUNT, None)
    return RawSpan(op, graph.mean_ns, None, children, timings)


def _durations_ns(rows: list[NodeStats]) -> list[int]:
    """Return each row's time in one inference. The oldest releases print all calls as 0."""
    counted = any(row.calls for row in rows)
    return [min(row.average_ns * (row.calls if counted else 1), 2**62) for row in rows]


def _identity(node: Node) -> dict[str, Value]:
    name, index = node.name, node.index_in_graph
    attributes: dict[str, Value] = {} if index is None else {f"{PREFIX}.node": index}
    if name and not node.is_unnamed:
        outputs = name.startswith("[") and name.endswith("]") and name[1:-1]
        attributes[attr.OP_NAME] = outputs or node.printed_name
    return attributes


def _typed(printed_type: str, node: Node) -> tuple[str, dict[str, Value]]:
    """Return an op's span name and constant attributes.

    A fused kernel has the type of its first op.
    """
    types = _GPU_OP.findall(printed_type) if _GPU_OP.match(printed_type) else [printed_type]
    attributes = _identity(node) | {attr.OP_TYPE: types[0]}
    if len(types) > 1:
        attributes[attr.OP_FUSED] = tuple(types)
    return " + ".join(types), attributes


def _timing_attributes(graph: GraphProfile) -> dict[str, Value]:
    cells = (("runs" if name == "count" else f"{name}_us", n) for name, n in graph.timings.items())
    return cell_attributes(PREFIX, cells) | spread_attributes(graph.timings)
