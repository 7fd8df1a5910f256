"""Build a layer table's spans, with consecutive ops grouped by their target and their cores."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from nputrace._formats.common.names import short_name
from nputrace._input.values import cell_attributes, typed
from nputrace._model import attributes as attr
from nputrace._model.records import OP_CACHE_SIZE, Op, RawSpan, Tier, Timing, Value, shared_op
from nputrace._model.trees import Tree, leaves

PREFIX = "npu.rknn"
MAC_USAGE = f"{PREFIX}.mac_usage_percent"

_COPIES = ("InputOperator", "OutputOperator")
_SHARE = re.compile(r"([\d.]+)%(?=/| -|$)")
_RENAMED = {
    "layerid": "id",
    "datatype": "data_type",
    "inputshape": "input_shape",
    "outputshape": "output_shape",
    "rw": "rw_kb",
}


class LayerRow(NamedTuple):
    #: The cells that stay the same from frame to frame.
    constant: tuple[tuple[str, str], ...]
    time_us: int
    #: The runtime computes it from the time, so it changes from frame to frame too.
    mac_usage: str | None

    @classmethod
    def of(cls, row: dict[str, str]) -> "LayerRow":
        row = {**row, "target": row["target"].upper()} if "target" in row else {**row}
        time, mac_usage = row.pop("time"), row.pop("macusage", "").strip("\\")
        return cls(tuple(row.items()), int(time), mac_usage.replace(",", ".") or None)


class _LayerOp(NamedTuple):
    op: Op
    target: str | None
    cores: tuple[int, ...]


def layer_spans(layers: list[LayerRow]) -> Iterable[RawSpan]:
    accelerated = any(("target", "NPU") in layer.constant for layer in layers)
    rows = [(_layer_op(layer.constant, accelerated), layer) for layer in layers]
    if not rows[0][0].target:
        return _leaves(rows)
    subgraphs = []
    for target, on_target in groupby(rows, lambda row: row[0].target):
        children: list[RawSpan] = []
        for cores, on_cores in groupby(on_target, lambda row: row[0].cores):
            ops = _leaves(list(on_cores))
            children += [RawSpan(_cores(cores), None, children=ops)] if cores else ops
        subgraphs.append(RawSpan(_subgraph(target or ""), None, children=children))
    return subgraphs


def by_target(ops: list[RawSpan]) -> list[RawSpan]:
    """Group op spans under a subgraph span for each target, such as the CPU or the NPU.

    Ops without a target are returned after the groups.
    """
    targets = dict.fromkeys(span.op.lane for span in ops if span.op.lane)
    groups = ((target, [span for span in ops if span.op.lane == target]) for target in targets)
    subgraphs = [RawSpan(_subgraph(target), None, children=spans) for target, spans in groups]
    return subgraphs + [span for span in ops if not span.op.lane]


def identity(
    op_type: str | None, name: str | None, target: str | None, accelerated: bool
) -> dict[str, Value]:
    cells = {attr.OP_TYPE: op_type, attr.OP_NAME: name, attr.DEVICE: target}
    attributes: dict[str, Value] = {key: cell for key, cell in cells.items() if cell is not None}
    if accelerated and op_type not in _COPIES:
        attributes[attr.OP_FALLBACK] = target != "NPU"
    return attributes


def _leaves(rows: list[tuple[_LayerOp, LayerRow]]) -> Tree:
    usages = [typed(layer.mac_usage) if layer.mac_usage else None for _, layer in rows]
    return leaves(
        [layer_op.op for layer_op, _ in rows],
        [layer.time_us * 1000 for _, layer in rows],
        counters={MAC_USAGE: usages} if any(u is not None for u in usages) else {},
    )


def _subgraph(target: str) -> Op:
    return shared_op(target, Tier.SUBGRAPH, lane=target, attributes={attr.DEVICE: target})


def _cores(cores: tuple[int, ...]) -> Op:
    """Return the `Op` for a span that stands for several NPU cores together, such as `cores 0+1`.

    The table gives each core's share of a layer's work but not its time, so cores get no separate
    spans.
    """
    listed = "+".join(map(str, cores))
    name = f"core{'s' * (len(cores) > 1)} {listed}"
    return shared_op(name, Tier.CORE, attributes={attr.CORE_ID: typed(listed)})


@lru_cache(maxsize=OP_CACHE_SIZE)
def _layer_op(constant: tuple[tuple[str, str], ...], accelerated: bool) -> _LayerOp:
    row = dict(constant)
    op_type = row.pop("optype", None) or row.pop("operator", None)
    name = row.pop("fullname", None) or row.pop("name", None)
    target, workload = row.pop("target", None), row.pop("workload", "").replace(",", ".")
    shares = _SHARE.findall(workload.partition(" -")[0])
    if "cycles" in row:
        names = ("ddr_cycles", "npu_cycles", "total_cycles")
        row.update(zip(names, row.pop("cycles").split("/"), strict=True))
    row["rw"] = row.get("rw", "").replace(",", ".")
    row["improvement_percent"] = workload.partition("Up:")[2].removesuffix("%")
    row.update((f"core{core}_workload_percent", share) for core, share in enumerate(shares))
    attributes = identity(op_type, name, target, accelerated)
    attributes |= cell_attributes(PREFIX, ((_RENAMED.get(k, k), cell) for k, cell in row.items()))
    # Some releases print a share for work on the CPU too.
    cores = tuple(n for n, share in enumerate(shares) if share.strip("0.") and target == "NPU")
    op = shared_op(op_type or short_name(name or ""), Tier.OP, Timing.PLACED, attributes=attributes)
    return _LayerOp(op, target, cores)
