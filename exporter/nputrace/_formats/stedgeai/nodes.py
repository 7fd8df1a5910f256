"""Parse the rows of `Inference time per node`, and build their spans.

    c_id    m_id   type           dur (ms)       %    cumul  CPU cycles               name
    0       -      epoch (SW)        0.162   35.1%    35.1%  [  65   52  129,633 ]    EpochBlock_2

Types and names hold spaces, so a row is known by its duration and its two percentages. With the
Neural-ART NPU, a row is an epoch of the compiler's schedule. Otherwise it is a layer on the CPU.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from nputrace._formats.common.subgraphs import by_device
from nputrace._input.values import to_ns
from nputrace._model import attributes as attr
from nputrace._model.records import Span, Tier, Timing, Value, shared_op

PREFIX = "npu.stedgeai"
#: The table prints milliseconds with three decimals.
RESOLUTION_NS = 1000

_ROW = re.compile(
    r"(\d{1,6}) +(\S+) +(\S.{0,120}?) +(\d{1,9}\.\d+) +([\d.]+|nan) ?% +(?:[\d.]+|nan) ?%"
    r"(?: +\[([\d, ]{0,200})\])?(?: +(\S.*))?$"
)
_EPOCH_NUMBER = re.compile(r"_(\d+)$")
_TYPE_CODE = re.compile(r" \(0x\w+\)")


class TimedNode(NamedTuple):
    number: int
    model_layer: str
    type: str
    printed_ns: int
    counters: tuple[int, ...]
    name: str

    @property
    def is_epoch(self) -> bool:
        return self.type.lower().startswith("epoch")

    @property
    def is_fallback(self) -> bool:
        return self.is_epoch and self.type.upper().endswith(("(SW)", "(HYBRID)"))


def timed_node(text: str) -> TimedNode | None:
    if not (row := _ROW.match(text)):
        return None
    number, layer, node_type, duration, _, counters, name = row.groups("")
    figures = tuple(int(c) for c in counters.replace(",", "").split() if len(c) < 19)
    return TimedNode(int(number), layer, node_type, to_ns(duration, "ms"), figures, name)


def node_spans(
    nodes: list[TimedNode], cpu_mhz: float | None, operators: Mapping[str, str]
) -> list[Span]:
    """Return the ops, in subgraphs if the CPU and the NPU take turns.

    `operators` has, by an epoch's number, the operator that the compiler says it runs.
    """
    spans = [_span(node, cpu_mhz, operators) for node in nodes]
    return by_device(spans) if all(node.is_epoch for node in nodes) else spans


def _span(node: TimedNode, cpu_mhz: float | None, operators: Mapping[str, str]) -> Span:
    node_type = _TYPE_CODE.sub("", node.type).partition(" - ")[0]
    constant: dict[str, Value] = {f"{PREFIX}.c_id": node.number, f"{PREFIX}.type": node.type}
    if node.is_epoch:
        node_type = re.sub(r"\.\d+\)", ")", node_type)  # as in `epoch (extra HW.7)`
        constant[attr.OP_FALLBACK] = node.is_fallback
        constant[attr.DEVICE] = "CPU" if node.is_fallback else "NPU"
        if node.is_fallback and (epoch := _EPOCH_NUMBER.search(node.name)):
            node_type = operators.get(epoch[1], node_type)
    constant[attr.OP_TYPE] = node_type
    constant[attr.OP_NAME] = node.name or f"node {node.number}"
    if re.fullmatch(r"[0-9]{1,9}", node.model_layer):
        constant[f"{PREFIX}.m_id"] = int(node.model_layer)
    op = shared_op(node_type, Tier.OP, Timing.AVERAGED, attributes=constant)
    if not node.counters:
        return Span(op, node.printed_ns)
    about: dict[str, Value] = {f"{PREFIX}.counters": node.counters}
    # On some chips, the counters are of other things than the CPU's cycles.
    counted_ns = round(sum(node.counters) * 1000 / cpu_mhz) if cpu_mhz else None
    if counted_ns is not None and abs(counted_ns - node.printed_ns) <= RESOLUTION_NS:
        about[attr.CYCLES] = sum(node.counters)
    return Span(op, node.printed_ns, attributes=about)
