"""Build one averaged inference from layers' averages. Only its name says what a layer is."""

import re
from typing import NamedTuple

from nputrace._formats.common.names import short_name
from nputrace._model import attributes as attr
from nputrace._model.records import Op, Record, Span, Tier, Timing, Value, shared_op

PREFIX = "npu.tensorrt"

_REFORMAT = re.compile(
    r"^Reformatting CopyNode |(?:in|out)put (?:reformatter|to be reformatted) \d+"
)
#: What moves data to and from the DLA, or waits for it.
_HANDOVER = re.compile(r" (to nvm|from nvm|copy finish|finish)$")
_ADDED_BY_THE_RUNTIME = "[trainStation"
_WEIGHTS = (".weight", ".bias", ".running_mean", ".running_var")
_UNNAMED = re.compile(r"\(Unnamed Layer\* \d+\) \[(\w+)\]")
_FUSION = re.compile(r" (?:\+|\|\|) ")


class Layer(NamedTuple):
    name: str
    average_ns: int
    attributes: dict[str, Value]


def averaged_record(layers: list[Layer], count: int | None, line: int) -> Record:
    names = [layer.name for layer in layers]
    uses_dla = any(name.endswith((" to nvm", " from nvm")) for name in names)
    on_dla = [uses_dla and _is_dla_partition(names, n) for n in range(len(names))]
    beside_dla = any(on_dla)
    children = [
        Span(_op(layer.name, dla, beside_dla), layer.average_ns, attributes=layer.attributes)
        for layer, dla in zip(layers, on_dla, strict=True)
    ]
    attributes = {attr.INFERENCE_COUNT: count} if count else None
    root = Span(
        shared_op("inference", Tier.INFERENCE, Timing.AVERAGED), None, None, children, attributes
    )
    return Record(root, "", line=line)


def _is_group(name: str) -> bool:
    return name.startswith("{") and name.endswith("}")


def _is_dla_partition(names: list[str], n: int) -> bool:
    """A foreign node may as well be the GPU's, so it needs a handover beside it."""
    if not names[n].startswith("{ForeignNode["):
        return _is_group(names[n])
    return _is_group(names[n]) and any(map(_HANDOVER.search, names[max(n - 1, 0) : n + 2]))


def _op(name: str, on_dla: bool, beside_dla: bool) -> Op:
    attributes: dict[str, Value] = {attr.OP_NAME: name}
    tier = Tier.SUBGRAPH if _is_group(name) else Tier.OP
    if on_dla:
        title, attributes[attr.DEVICE] = "DLA partition", "DLA"
    elif tier is Tier.SUBGRAPH:
        title = "ForeignNode" if name.startswith("{ForeignNode[") else "layer group"
    elif beside_dla and (handover := _HANDOVER.search(name)):
        title = handover[1]
    elif _REFORMAT.search(name):
        title = attributes[attr.OP_TYPE] = "Reformat"
    else:
        fused = _FUSION.split(name)
        work = [part for part in fused if not part.endswith(_WEIGHTS)] or fused
        title = " + ".join(short_name(_UNNAMED.sub(r"\1", part)) for part in work)
        if len(fused) > 1:
            attributes[attr.OP_FUSED] = tuple(fused)
        if beside_dla and not name.startswith(_ADDED_BY_THE_RUNTIME):
            attributes |= {attr.DEVICE: "GPU", attr.OP_FALLBACK: True}
    lane = "DLA" if on_dla else None
    return shared_op(title, tier, Timing.AVERAGED, lane=lane, attributes=attributes)
