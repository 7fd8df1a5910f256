"""Parse the rows of `Inference time per node`, and build their spans.

    c_id    m_id   type           dur (ms)       %    cumul  CPU cycles               name
    0       -      epoch (SW)        0.162   35.1%    35.1%  [  65   52  129,633 ]    EpochBlock_2

Types and names hold spaces, so a row is known by its duration and its two percentages. With the
Neural-ART NPU, a row is an epoch of the compiler's schedule. Otherwise it is a layer on the CPU.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from nputrace._formats.common.attribute_columns import as_columns
from nputrace._formats.common.subgraphs import by_device
from nputrace._input.values import to_ns
from nputrace._model import attributes as attr
from nputrace._model.records import OP_CACHE_SIZE, Op, RawSpan, Tier, Timing, Value, shared_op

PREFIX = "npu.stedgeai"
#: The table prints milliseconds with three decimals.
RESOLUTION_NS = 1000

_ROW = re.compile(
    r"(\d{1,6}) +(\S+) +(\S.{0,120}?) +(\d{1,9}\.\d+) +(?:[\d.]+|nan) ?% +(?:[\d.]+|nan) ?%"
    r"(?: +\[([\d, ]{0,200})\])?(?: +(\S.*))?$"
)
_EPOCH_NUMBER = re.compile(r"_(\d+)$")
_TYPE_CODE = re.compile(r" \(0x\w+\)")


class TimedNode(NamedTuple):
    number: int
    model_layer: str
    type: str
    name: str
    printed_ns: int
    counters: tuple[int, ...]


def timed_node(text: str) -> TimedNode | None:
    if not (row := _ROW.match(text)):
        return None
    number, layer, node_type, duration, counters, name = row.groups("")
    figures = tuple(int(c) for c in counters.replace(",", "").split() if len(c) < 19)
    return TimedNode(int(number), layer, node_type, name, to_ns(duration, "ms"), figures)


def node_spans(
    nodes: list[TimedNode], cpu_mhz: float | None, operators: Mapping[str, str]
) -> Iterable[RawSpan]:
    """Return the ops, in subgraphs if the CPU and the NPU take turns.

    `operators` has, by an epoch's number, the operator that the compiler says it runs.
    """
    spans = [_span(node, cpu_mhz, operators) for node in nodes]
    return as_columns(by_device(spans) if all(_is_epoch(node.type) for node in nodes) else spans)


def _is_epoch(printed_type: str) -> bool:
    return printed_type.lower().startswith("epoch")


def _span(node: TimedNode, cpu_mhz: float | None, operators: Mapping[str, str]) -> RawSpan:
    epoch = _EPOCH_NUMBER.search(node.name)
    op = _op(node.number, node.model_layer, node.type, node.name, epoch and operators.get(epoch[1]))
    if not node.counters:
        return RawSpan(op, node.printed_ns)
    about: dict[str, Value] = {f"{PREFIX}.counters": node.counters}
    # On some chips, the counters are of other things than the CPU's cycles.
    counted_ns = round(sum(node.counters) * 1000 / cpu_mhz) if cpu_mhz else None
    if counted_ns is not None and abs(counted_ns - node.printed_ns) <= RESOLUTION_NS:
        about[attr.CYCLES] = sum(node.counters)
    return RawSpan(op, node.printed_ns, attributes=about)


@lru_cache(maxsize=OP_CACHE_SIZE)
def _op(number: int, model_layer: str, printed_type: str, name: str, operator: str | None) -> Op:
    node_type = _TYPE_CODE.sub("", printed_type).partition(" - ")[0]
    constant: dict[str, Value] = {f"{PREFIX}.c_id": number, f"{PREFIX}.type": printed_type}
    if _is_epoch(printed_type):
        is_fallback = printed_type.upper().endswith(("(SW)", "(HYBRID)"))
        node_type = re.sub(r"\.\d+\)", ")", node_type)  # as in `epoch (extra HW.7)`
        node_type = operator if is_fallback and operator else node_type
        constant |= {attr.OP_FALLBACK: is_fallback, attr.DEVICE: "CPU" if is_fallback else "NPU"}
    constant |= {attr.OP_TYPE: node_type, attr.OP_NAME: name or f"node {number}"}
    if re.fullmatch(r"[0-9]{1,9}", model_layer):
        constant[f"{PREFIX}.m_id"] = int(model_layer)
    return shared_op(node_type, Tier.OP, Timing.AVERAGED, attributes=constant)
