"""From a section's blocks to its records.

Only the primary graph's rows add up to an inference. Other blocks detail time that one of those
rows has already counted, without saying which.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from nputrace._formats.litert.rows import NodeStats
from nputrace._input.values import cell_attributes, digest, shares_ns
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.records import Record, Span, Tier, Timing, Value, shared_op

PREFIX = "npu.litert"
#: The `GraphProfile.graph` of the ops inside delegates.
INTERNAL = -1

_PARTITION = re.compile(
    r"(?!Delegate/|DelegateOpInvoke).*delegate|DISPATCH_OP$|LITERT_|edgetpu-custom-op|ethos-u$",
    re.IGNORECASE,
)
_ON_THE_CPU = re.compile("xnnpack|flex", re.IGNORECASE)
_XNNPACK_OP = re.compile(r"\(N[A-Z]{1,4}[,)]")
_CONTROL = frozenset({"WHILE", "IF", "CASE", "CALL_ONCE", "STABLEHLO_WHILE", "STABLEHLO_COMPOSITE"})
_NODE = re.compile(r"(.*):(\d{1,9})", re.DOTALL)
#: LiteRT 2 has these in place of names.
_UNNAMED = ("[Builtin]", "[Delegate]", "[Unknown]")
#: Ops that take so many times longer than their delegate are not in microseconds.
_IMPLAUSIBLE = 10


@dataclass(slots=True)
class GraphProfile:
    #: 0 for the primary graph.
    graph: int
    name: str | None
    line: int
    rows: list[NodeStats] = field(default_factory=list)
    #: From its `Timings` line, in microseconds.
    timings: dict[str, str] = field(default_factory=dict)
    mean_ns: int | None = None


def is_partition(row: NodeStats) -> bool:
    return bool(_PARTITION.match(row.kind)) and not row.name.startswith("Delegate/")


def setup_record(block: GraphProfile) -> Record:
    steps = [
        Span(shared_op(row.kind, Tier.LEVEL, Timing.AVERAGED), length, attributes=_figures(row))
        for row, length in zip(block.rows, _lengths_ns(block.rows), strict=True)
    ]
    op = shared_op("initialisation", Tier.SETUP, Timing.AVERAGED)
    return Record(Span(op, block.mean_ns, None, steps, _about(block)), "", line=block.line)


def inference_records(
    blocks: list[GraphProfile], on_gpu: bool, faults: Diagnostics
) -> Iterator[Record]:
    primary, *others = blocks
    # Early releases list the ops inside delegates among the others.
    if inner := [row for row in primary.rows if row.kind == "DelegateOpInvoke"]:
        primary.rows = [row for row in primary.rows if row.kind != "DelegateOpInvoke"]
        others.append(GraphProfile(INTERNAL, None, primary.line, inner))
    builder = _Builder(primary.rows + [r for b in others if b.graph > 0 for r in b.rows], on_gpu)
    rows, about = builder.spans(primary.rows), _about(primary)
    if any(_node(row)[0] in _UNNAMED for row in primary.rows):
        about = {f"{PREFIX}.total_of_runs": True}
        cause = "LiteRT 2 adds up all runs without counting them, so these times are their total"
        faults.warn(Code.MISSING_DETAIL, cause, "divide them by the number of runs", primary.line)
    elif any(row.calls for row in primary.rows) and not all(row.calls for row in primary.rows):
        cause = "an op ran in only some runs, so its count is 0 and its time is a gap"
        faults.warn(Code.MISSING_DETAIL, cause, "profile with inputs that take one path")
    details = builder.details(others)
    root = Span(shared_op("inference", Tier.INFERENCE, Timing.AVERAGED), primary.mean_ns)
    root.children, root.attributes = rows, about
    yield Record(root, digest(_lengths_ns(primary.rows)), line=primary.line)
    if details:
        op = shared_op("inside delegates and subgraphs", Tier.SUMMARY, Timing.AVERAGED)
        yield Record(Span(op, None, children=details), "", line=others[0].line)


class _Builder:
    def __init__(self, rows: list[NodeStats], on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        self._accelerated = any(map(self._accelerator, rows))
        self._partitions: list[Span] = []
        self._controls: list[Span] = []

    def spans(self, rows: list[NodeStats]) -> list[Span]:
        return list(map(self._span, rows, _lengths_ns(rows)))

    def details(self, blocks: list[GraphProfile]) -> list[Span]:
        """Put each block into the row that ran it. Return those for which several could have."""
        graphs = [
            _holding(block, block.name or "subgraph", self.spans(block.rows))
            for block in blocks
            if block.graph > 0
        ]
        if graphs and len(self._controls) == 1:
            [control] = self._controls
            op, control.children, graphs = control.op, graphs, []
            control.op = shared_op(
                op.name, Tier.SUBGRAPH, op.timing, attributes=dict(op.attributes)
            )
        for block in blocks:
            if block.graph == INTERNAL:
                hosts = [span for span in self._partitions if span.op.lane] or self._partitions
                ops = _inner_ops(block.rows, hosts)
                if len(hosts) == 1:
                    hosts[0].children = ops
                else:
                    graphs.append(
                        _holding(GraphProfile(INTERNAL, None, 0), "inside delegates", ops)
                    )
        return graphs

    def _accelerator(self, row: NodeStats) -> str | None:
        if is_partition(row):
            return None if _ON_THE_CPU.search(row.kind) else row.kind
        inner = row.name.startswith("Delegate/") and not _XNNPACK_OP.search(row.kind)
        return "GPU" if inner and self._on_gpu else None

    def _span(self, row: NodeStats, length_ns: int) -> Span:
        kind, attributes = row.kind.removeprefix("Delegate/"), _identity(row)
        accelerator, partition = self._accelerator(row), is_partition(row)
        if not partition:
            attributes[attr.OP_TYPE] = kind
        if self._accelerated:
            attributes[attr.DEVICE] = accelerator or "CPU"
            if kind not in _CONTROL and not (partition and accelerator):
                attributes[attr.OP_FALLBACK] = not accelerator
        tier = Tier.SUBGRAPH if partition else Tier.OP
        op = shared_op(kind, tier, Timing.AVERAGED, lane=accelerator, attributes=attributes)
        span = Span(op, length_ns, attributes=_figures(row))
        if partition or kind in _CONTROL:
            (self._partitions if partition else self._controls).append(span)
        return span


def _inner_ops(rows: list[NodeStats], hosts: list[Span]) -> list[Span]:
    """Hexagon reports cycles where microseconds belong, so they can only share out its time."""
    lengths_ns, hosts_ns = _lengths_ns(rows), sum(host.duration_ns or 0 for host in hosts)
    hexagon = any("hexagon" in host.op.name.lower() for host in hosts)
    in_cycles = hosts_ns and (hexagon or sum(lengths_ns) > _IMPLAUSIBLE * hosts_ns)
    timing = Timing.ESTIMATED if in_cycles else Timing.AVERAGED
    shown_ns = shares_ns(hosts_ns, lengths_ns, sum(lengths_ns)) if in_cycles else lengths_ns
    spans = []
    for row, length_ns, printed_ns in zip(rows, shown_ns, lengths_ns, strict=True):
        kind = _node(row)[0].removeprefix("Delegate/")
        op = shared_op(kind, Tier.OP, timing, attributes={**_identity(row), attr.OP_TYPE: kind})
        cycles = {attr.CYCLES: min(printed_ns // 1000, 2**63 - 1), attr.CALLS: row.calls}
        spans.append(Span(op, length_ns, attributes=cycles if in_cycles else _figures(row)))
    return spans


def _holding(block: GraphProfile, name: str, children: list[Span]) -> Span:
    attributes = {attr.SUBGRAPH_ID: block.graph} if block.graph > 0 else None
    op = shared_op(name, Tier.SUBGRAPH, Timing.AVERAGED, attributes=attributes)
    about = {key: value for key, value in _about(block).items() if key != attr.INFERENCE_COUNT}
    return Span(op, block.mean_ns, None, children, about)


def _lengths_ns(rows: list[NodeStats]) -> list[int]:
    """In one inference. The oldest releases print 0 calls for every row."""
    counted = any(row.calls for row in rows)
    return [min(row.average_ns * (row.calls if counted else 1), 2**62) for row in rows]


def _node(row: NodeStats) -> tuple[str, int | None]:
    return (node[1], int(node[2])) if (node := _NODE.fullmatch(row.name)) else (row.name, None)


def _identity(row: NodeStats) -> dict[str, Value]:
    name, index = _node(row)
    attributes: dict[str, Value] = {} if index is None else {f"{PREFIX}.node": index}
    if name not in _UNNAMED:
        outputs = name.startswith("[") and name.endswith("]") and name[1:-1]
        attributes[attr.OP_NAME] = outputs or row.name
    return attributes


def _figures(row: NodeStats) -> dict[str, Value]:
    figures = {**cell_attributes(PREFIX, row.others), f"{PREFIX}.avg_ms": row.average_ns / 1e6}
    return figures | ({attr.CALLS: row.calls} if row.calls else {})


def _about(block: GraphProfile) -> dict[str, Value]:
    about = cell_attributes(PREFIX, ((f"{name}_us", cell) for name, cell in block.timings.items()))
    if (count := about.pop(f"{PREFIX}.count_us", None)) is not None:
        about[f"{PREFIX}.runs"] = about[attr.INFERENCE_COUNT] = count
    return about
