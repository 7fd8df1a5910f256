"""Build one averaged inference from the layers' averages.

A profile has no op types or devices, so both are inferred from each layer's name.
"""

import re
from typing import NamedTuple

from nputrace._formats.common.names import short_name
from nputrace._formats.common.printed_stats import latency_record, printed_stats
from nputrace._model import attributes as attr
from nputrace._model.records import Op, RawSpan, Record, Tier, Timing, Value, shared_op

PREFIX = "npu.tensorrt"

_REFORMAT = re.compile(
    r"^Reformatting CopyNode |(?:in|out)put (?:reformatter|to be reformatted) \d+"
)
#: What moves data to and from the DLA, or waits for it.
_HANDOVER = re.compile(r" (to nvm|from nvm|copy finish|finish)$")
_ADDED_BY_THE_RUNTIME = "[trainStation"
#: Constants that were folded into a layer: parameters, and tensors that an exporter numbered.
_CONSTANT = re.compile(
    r"[._](?:weights?|bias(?:es)?|running_mean|running_var|gamma|beta)(?:_[\d_]*|_clone_\d+)?$"
    r"|^onnx::|^ONNXTRT_|^\d+$|_output_\d+(?:_clone_\d+)?$"
)
#: A fused pointwise kernel lists its ops in brackets, and may nest: `PWN(PWN(Sigmoid_1), Mul_2)`.
_POINTWISE = re.compile(r"\bPWN\(")
#: What the graph compiler appends to its kernels' names, and puts before them.
_GENERATED = re.compile(r"_0x[0-9a-f]{8,}|_+my[le]\d+(?:_\d+)*$|^__my[le]\d*_|_clone_\d+")
#: Work that the runtime adds: `[trainStation1]`, `tensor[DevicetoShapeHostCopy]`, `tensor copy`.
_ADDED = re.compile(r"(?:\[([A-Za-z]+)\d*\]| (copy))$")
#: The builder names the reshapes that it puts around a layer after that layer.
_RESHAPE = re.compile("reshape_(?:before|after)_")
_UNNAMED = re.compile(r"\(Unnamed Layer\* \d+\) \[(\w+)\]")
_FUSION = re.compile(r" (?:\+|\|\|) ")


class EngineLayer(NamedTuple):
    name: str
    average_ns: int
    attributes: dict[str, Value]
    percent: float = 0


def averaged_record(layers: list[EngineLayer], count: object, line: int) -> Record:
    names = [layer.name for layer in layers]
    uses_dla = any(name.endswith((" to nvm", " from nvm")) for name in names)
    on_dla = [uses_dla and _is_dla_partition(names, n) for n in range(len(names))]
    beside_dla = any(on_dla)
    record = latency_record(None, printed_stats("ms", count=count), line)
    record.root.children = [
        RawSpan(_op(layer.name, dla, beside_dla), layer.average_ns, attributes=layer.attributes)
        for layer, dla in zip(layers, on_dla, strict=True)
    ]
    return record


def _is_group(name: str) -> bool:
    return name.startswith("{") and name.endswith("}")


def _is_dla_partition(names: list[str], n: int) -> bool:
    """Return whether the nth layer is a partition that ran on the DLA.

    The GPU has foreign nodes too, so one counts only if a handover is next to it.
    """
    if not names[n].startswith("{ForeignNode["):
        return _is_group(names[n])
    return _is_group(names[n]) and any(map(_HANDOVER.search, names[max(n - 1, 0) : n + 2]))


def _title(name: str) -> str:
    """Return a layer's span name: its distinct ops, without paths, indexes and constants."""
    name = _UNNAMED.sub(r"\1", name)
    if added := _ADDED.search(name):
        return added[1] or added[2]
    if _POINTWISE.search(name):
        name = _POINTWISE.sub("", name).replace(")", "").replace(", ", " + ")
    parts = ["Reshape" if _RESHAPE.match(part) else part for part in _FUSION.split(name)]
    work = [part for part in parts if not _CONSTANT.search(part)] or parts
    return " + ".join(dict.fromkeys(short_name(_GENERATED.sub("", part)) for part in work))


def _op(name: str, on_dla: bool, beside_dla: bool) -> Op:
    attributes: dict[str, Value] = {attr.OP_NAME: name}
    tier = Tier.SUBGRAPH if _is_group(name) else Tier.OP
    if on_dla:
        title, attributes[attr.DEVICE] = "DLA partition", "DLA"
    elif tier is Tier.SUBGRAPH:
        title = "ForeignNode" if name.startswith("{ForeignNode[") else "layer group"
    elif (handover := _HANDOVER.search(name)) and (beside_dla or "nvm" in handover[1]):
        title = handover[1]
    elif _REFORMAT.search(name):
        title = attributes[attr.OP_TYPE] = "Reformat"
    else:
        title = _title(name)
        if len(fused := _FUSION.split(name)) > 1:
            attributes[attr.OP_FUSED] = tuple(fused)
        if beside_dla and not name.startswith(_ADDED_BY_THE_RUNTIME):
            attributes |= {attr.DEVICE: "GPU", attr.OP_FALLBACK: True}
    lane = "DLA" if on_dla else None
    return shared_op(title, tier, Timing.AVERAGED, lane=lane, attributes=attributes)
