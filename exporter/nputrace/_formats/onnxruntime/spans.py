"""The spans of one run's nested events."""

import re

from nputrace._formats.common.names import kernel_name, short_name
from nputrace._formats.onnxruntime.events import NODE_SUFFIX, PREFIX, EventKind, ProfileEvent
from nputrace._model import attributes as attr
from nputrace._model.records import (
    Op,
    Pairs,
    RawSpan,
    Schedule,
    Tier,
    Value,
    shared_op,
    typed_cache,
)

_CPU = "CPU"
#: Providers that are kernel libraries for the CPU. What they leave has missed no accelerator.
_ON_THE_CPU = frozenset({_CPU, "Xnnpack", "Dnnl", "ACL", "Azure", ""})
#: The type of a single op. A provider numbers the types that it makes up for its partitions.
_OPERATOR = re.compile(r"(?!EPContext)[A-Za-z_]+")


class SpanBuilder:
    def __init__(self, events: list[ProfileEvent], caller: str) -> None:
        nodes = [event for event in events if event.kind is EventKind.NODE]
        devices = {
            dict(constant).get(attr.DEVICE, "") for constant in {node.constant for node in nodes}
        }
        self._accelerated = not devices <= _ON_THE_CPU
        workers = sorted({node.thread for node in nodes} - {caller})
        self._lanes = {thread: f"worker {n}" for n, thread in enumerate(workers, 1)}

    def spans(self, events: list[ProfileEvent], in_node: bool = False) -> list[RawSpan]:
        return [self._span(event, in_node) for event in events]

    def _span(self, event: ProfileEvent, in_node: bool) -> RawSpan:
        if event.kind is EventKind.KERNEL:
            op = _kernel(
                event.name, event.constant, str(event.changing.get(f"{PREFIX}.stream", ""))
            )
        elif event.kind is EventKind.NODE:
            judged = self._accelerated and not any(
                c.kind is EventKind.EXECUTOR for c in event.children
            )
            op = _node(event.name, event.constant, in_node, judged, self._lanes.get(event.thread))
        else:  # tiers never go backwards, so the executor of a loop's body is an op
            op = shared_op(event.name, Tier.OP if in_node else Tier.LEVEL)
        children = self.spans(event.children, in_node or event.kind is EventKind.NODE)
        length_ns = event.end_ns - event.start_ns
        attributes = event.changing or None
        return RawSpan(op, length_ns, event.start_ns, children, attributes, event=event.position)


@typed_cache
def _node(name: str, constant: Pairs, in_node: bool, judged: bool, lane: str | None) -> Op:
    """Return the op of a node or a provider's partition.

    Only a `judged` node is marked as a fallback or not. Control flow is never judged, since it
    always runs on the CPU.
    """
    attributes: dict[str, Value] = dict(constant)
    name, device = name.removesuffix(NODE_SUFFIX), attributes.get(attr.DEVICE)
    if name:
        attributes[attr.OP_NAME] = name
    is_named_by_provider = device and name.startswith(f"{device}ExecutionProvider_")
    if is_named_by_provider and not _OPERATOR.fullmatch(str(attributes.get(attr.OP_TYPE, ""))):
        attributes[attr.SUBGRAPH_ID] = attributes.pop(attr.OP_TYPE, name)
        tier = Tier.OP if in_node else Tier.SUBGRAPH
        return shared_op(f"{device} partition", tier, lane=lane, attributes=attributes)
    if judged and device:
        attributes[attr.OP_FALLBACK] = device in _ON_THE_CPU
    title = str(attributes.get(attr.OP_TYPE) or short_name(name))
    return shared_op(title, Tier.OP, lane=lane, attributes=attributes)


@typed_cache
def _kernel(name: str, constant: Pairs, stream: str) -> Op:
    lane = f"device stream {stream}" if stream else "device"
    attributes = {**dict(constant), attr.OP_NAME: name}
    return shared_op(
        kernel_name(name), Tier.OP, lane=lane, schedule=Schedule.QUEUED, attributes=attributes
    )
