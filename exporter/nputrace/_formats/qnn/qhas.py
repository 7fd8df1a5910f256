"""Parse a QHAS summary of one inference: when each HTP unit worked, and each node's cycles.

    {"data": {
      "htp_overall_summary": {"data": [{"time_us": 500, "graph_execute_us": 100,
        "htp_resources": {"data": [{"type": "HMX", "tid": 256, "start_cycle": 0, ...}]}}]},
      "qnn_op_instances_nodes": {"data": [{"qnn_op": "stem", "cycles": 900, ...}]}}}

`time_us` includes powering on, and the cycles cover only `graph_execute_us`.
The tables by op type, by HTP op and of the dominant path repeat these cycles, and are ignored.
"""

from collections.abc import Iterator
from typing import Any

from nputrace._config import Settings
from nputrace._formats.common.console_log import assign_key
from nputrace._formats.common.names import short_name
from nputrace._formats.qnn.calls import PREFIX
from nputrace._input.json_stream import COPY_AGAIN, member
from nputrace._input.source import Source
from nputrace._input.values import flattened, integer, length_ns, shares_ns
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import RawSpan, Record, Tier, Timing, Value, shared_op


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    if not isinstance(summary := member(source, "htp_overall_summary"), dict):
        return
    nodes = member(source, "qnn_op_instances_nodes")
    try:
        root = _inference(summary["data"], nodes["data"] if nodes else [], diagnostics)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = "the summary lacks a member or has a wrong one"
        raise CaptureError(Code.DAMAGED, cause, COPY_AGAIN) from error
    root.annotate(dict(flattened(f"{PREFIX}.model_id", member(source, "model_id"))))
    record = Record(root, "")
    if not nodes:
        record.error = "the summary has no nodes"
        diagnostics.warn(Code.CUT_SHORT, record.error, COPY_AGAIN)
    yield assign_key(record, 0, may_grow=not nodes)


def _inference(htps: list[Any], nodes: list[Any], diagnostics: Diagnostics) -> RawSpan:
    cores, used_cycles = list[RawSpan](), 0
    for htp in htps:
        units = htp.pop("htp_resources")["data"]
        used_cycles += sum(integer(unit["cycles_used"]) for unit in units)
        cores += _cores(htp, units, several=len(htps) > 1)
    longest = max(htps, key=lambda htp: length_ns(htp["time_us"], "us"))
    graph_ns, total_ns = _graph_ns(longest), length_ns(longest.pop("time_us"), "us")
    cycles = [length_ns(node.pop("cycles"), "ns") for node in nodes]
    expected = integer(longest.get("qnn_nodes", 0))
    if 0 < len(nodes) < expected and sum(cycles) < 0.99 * used_cycles:
        cause = f"only {len(nodes)} of {expected} nodes are listed, so the others' time is a gap"
        diagnostics.warn(Code.MISSING_DETAIL, cause, "use the summary as the viewer wrote it")
    durations_ns = shares_ns(graph_ns, cycles, max(used_cycles, sum(cycles)))
    children = [*map(_op, nodes, cycles, durations_ns), *cores]
    if "graph_execute_us" in longest:
        level = shared_op("Graph Execute", Tier.LEVEL, Timing.PLACED)
        children = [RawSpan(level, graph_ns, None, children)]
    op = shared_op("inference", Tier.INFERENCE, Timing.PLACED)
    return RawSpan(op, total_ns, 0, children, dict(flattened(PREFIX, longest)))


def _graph_ns(htp: dict[str, Any]) -> int:
    return length_ns(htp.get("graph_execute_us", htp["time_us"]), "us")


def _cores(htp: dict[str, Any], units: list[Any], several: bool) -> Iterator[RawSpan]:
    """Yield a span for each hardware unit of one Hexagon Tensor Processor (HTP).

    The units' times are in cycles. The file gives the graph's duration in both cycles and
    microseconds, and that ratio converts them to time.
    """
    graph_ns, timeline = _graph_ns(htp), integer(htp["timeline_cycles"]) or 1
    origin = min((integer(unit["start_cycle"]) for unit in units), default=0)
    for unit in units:
        start, end = (integer(unit.pop(key)) - origin for key in ("start_cycle", "end_cycle"))
        if not start <= end <= 2 * timeline:
            raise ValueError(end)
        kind, thread = str(unit.pop("type")), integer(unit.pop("tid"))
        lane = f"HTP {htp.get('htp')} " * several + f"{kind} {thread}"
        identity: dict[str, Value] = {attr.DEVICE: kind, attr.CORE_ID: thread}
        op = shared_op(kind, Tier.CORE, Timing.ESTIMATED, lane=lane, attributes=identity)
        cycles = start, end, min(integer(unit["cycles_used"]), end - start)
        start_ns, end_ns, busy_ns = (min(graph_ns * cycle // timeline, 2**62) for cycle in cycles)
        attributes = {attr.BUSY_NS: busy_ns, **dict(flattened(PREFIX, unit))}
        yield RawSpan(op, end_ns - start_ns, start_ns, attributes=attributes)


def _op(node: dict[str, Any], cycles: int, share_ns: int) -> RawSpan:
    name, kind = str(node.pop("qnn_op")), node.pop("qnn_op_type", None)
    identity = {attr.OP_NAME: name} | ({attr.OP_TYPE: str(kind)} if kind else {})
    op = shared_op(str(kind or short_name(name)), Tier.OP, Timing.ESTIMATED, attributes=identity)
    return RawSpan(op, share_ns, attributes={attr.CYCLES: cycles, **dict(flattened(PREFIX, node))})
