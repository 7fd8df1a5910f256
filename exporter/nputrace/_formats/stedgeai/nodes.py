"""Parse the rows of `Inference time per node`, and build their spans.

    c_id    m_id   type           dur (ms)       %    cumul  CPU cycles               name
    0       -      epoch (SW)        0.162   35.1%    35.1%  [  65   52  129,633 ]    EpochBlock_2

Types and names hold spaces, so a row is known by its duration and its two percentages. With the
Neural-ART NPU, a row is an epoch of the compiler's schedule. Otherwise it is a layer on the CPU.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from nputrace._formats.common.op_table import by_device, op_table
from nputrace._input.values import to_ns
from nputrace._model import attributes as attr
from nputrace._model.records import OP_CACHE_SIZE, Op, Tier, Timing, Value, shared_op
from nputrace._model.trees import Tree

PREFIX = "npu.stedgeai"
#: The table prints milliseconds with three decimals.
RESOLUTION_NS = 1000

_ROW = re.compile(
    r"(\d{1,6}) +(\S+) +(\S.{0,120}?) +(\d{1,9}\.\d+) +(?:[\d.]+|nan) ?% +(?:[\d.]+|nan) ?%"
    r"(?: +\[([\d, ]{0,200})\])?(?: +(\S.*))?$"
)
_EPOCH_NUMBER = re.compile(r"_(\d+)$")
_TYPE_CODE = re.compile(r" \(0x\w+\)")


class Node(NamedTuple):
    number: int
    model_layer: str
    type: str
    name: str
    is_epoch: bool
    is_fallback: bool


class TimedNode(NamedTuple):
    node: Node
    printed_ns: int
    counters: tuple[int, ...]


def timed_node(text: str) -> TimedNode | None:
    if not (row := _ROW.match(text)):
        return None
    number, layer, node_type, duration, counters, name = row.groups("")
    figures = tuple([int(c) for c in counters.replace(",", "").split() if len(c) < 19])
    return TimedNode(_node(number, layer, node_type, name), to_ns(duration, "ms"), figures)


@lru_cache(maxsize=OP_CACHE_SIZE)
def _node(number: str, model_layer: str, node_type: str, name: str) -> Node:
    is_epoch = node_type.lower().startswith("epoch")
    is_fallback = is_epoch and node_type.upper().endswith(("(SW)", "(HYBRID)"))
    return Node(int(number), model_layer, node_type, name, is_epoch, is_fallback)


def node_spans(rows: list[TimedNode], cpu_mhz: float | None, operators: Mapping[str, str]) -> Tree:
    """Return the ops, in subgraphs if the CPU and the NPU take turns.

    `operators` has, by an epoch's number, the operator that the compiler says it runs.
    """
    nodes, ops = [row.node for row in rows], []
    for node in nodes:
        epoch = node.is_fallback and _EPOCH_NUMBER.search(node.name)
        ops.append(_op(node, operators.get(epoch[1]) if epoch else None))
    are_epochs = all(node.is_epoch for node in nodes)
    groups = by_device(node.is_fallback for node in nodes) if are_epochs else []
    counters = [_counters(row, cpu_mhz) for row in rows]
    return op_table(ops, [row.printed_ns for row in rows], counters, groups=groups)


@lru_cache(maxsize=OP_CACHE_SIZE)
def _op(node: Node, operator: str | None) -> Op:
    node_type = _TYPE_CODE.sub("", node.type).partition(" - ")[0]
    constant: dict[str, Value] = {f"{PREFIX}.c_id": node.number, f"{PREFIX}.type": node.type}
    if node.is_epoch:
        node_type = operator or re.sub(r"\.\d+\)", ")", node_type)  # as in `epoch (extra HW.7)`
        constant[attr.OP_FALLBACK] = node.is_fallback
        constant[attr.DEVICE] = "CPU" if node.is_fallback else "NPU"
    constant[attr.OP_TYPE] = node_type
    constant[attr.OP_NAME] = node.name or f"node {node.number}"
    if re.fullmatch(r"[0-9]{1,9}", node.model_layer):
        constant[f"{PREFIX}.m_id"] = int(node.model_layer)
    return shared_op(node_type, Tier.OP, Timing.AVERAGED, attributes=constant)


def _counters(row: TimedNode, cpu_mhz: float | None) -> dict[str, Value]:
    if not row.counters:
        return {}
    about: dict[str, Value] = {f"{PREFIX}.counters": row.counters}
    # On some chips, the counters are of other things than the CPU's cycles.
    if cpu_mhz and abs(round(sum(row.counters) * 1000 / cpu_mhz) - row.printed_ns) <= RESOLUTION_NS:
        about[attr.CYCLES] = sum(row.counters)
    return about
