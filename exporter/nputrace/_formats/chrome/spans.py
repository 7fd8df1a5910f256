"""Build the spans of one inference from its slices. On each track they nest by time."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from nputrace._formats.chrome.events import (
    COUNTED_KERNEL,
    PREFIX,
    Slice,
    SliceKind,
    TraceEvents,
    Track,
    kinds_of,
)
from nputrace._formats.chrome.levels import is_wait
from nputrace._formats.common.names import call_name, kernel_name
from nputrace._formats.common.nesting import extent_ns, nest_by_time
from nputrace._model import attributes as attr
from nputrace._model.records import (
    OP_CACHE_SIZE,
    Op,
    RawSpan,
    Schedule,
    Tier,
    Timing,
    Value,
    shared_op,
)

_ANNOTATIONS = ("user_annotation", "python_function")
_OPERATORS = ("cpu_op", "Operator", "Op")
_KERNELS = ("kernel", "Kernel", COUNTED_KERNEL)
#: On a device's track, but it is the host that waits.
_SYNC = "cuda_sync"
#: XLA numbers its instructions, as in `fusion.12` and `dot.3.clone`.
_HLO_INSTRUCTION = re.compile(r"%?([a-z][\w-]*)\.\d+(?:\.\w+)*")
_MOSTLY = 0.9
#: A longer one may be shortened where it is shown.
_LONG_NAME = 50


def build_spans(
    slices: list[Slice], events: TraceEvents, launched_by: dict[Slice, Slice], step: Slice | None
) -> list[RawSpan]:
    """Return the children of an inference's root.

    Each thread and device stream gets a lane. The exception is the step's own thread, or the only
    thread of a whole trace, which stays on the root's lane.
    """
    kinds = kinds_of(slices)
    places = {kind: (kind.track, kind.is_on_a_device, _is_device_wait(kind)) for kind in kinds}
    ops = {kind: _op(kind, None, events.is_level(kind)) for kind in kinds}
    launches = [(launched_by[event], event) for event in slices if event in launched_by]
    blocked = {call for call, work in launches if _waits_for(call, work)}
    tracks: dict[tuple[Track, bool, bool], list[Slice]] = defaultdict(list)
    spans: dict[Slice, RawSpan] = {}
    for number, event in enumerate(slices):
        kind = event.kind
        op, attributes = ops[kind], dict(zip(kind.keys, event.values, strict=True))
        if kind.category == "Op" or event in blocked:  # TensorFlow 1 has the node in an argument
            node = attributes.pop(f"{PREFIX}.name", None) if kind.category == "Op" else None
            op = _op(kind, node, event in blocked or events.is_level(kind))
        duration_ns = event.end_ns - event.start_ns
        spans[event] = RawSpan(
            op, duration_ns, event.start_ns, (), attributes or None, None, number
        )
        tracks[places[kind]].append(event)
    for call, work in launches:
        spans[work].launcher = spans.get(call)
    devices = {key: events.device_of(members[0].kind) for key, members in tracks.items()}
    threads = [key[0] for key, device in devices.items() if not device]
    own = step.track if step else threads[0] if len(threads) == 1 else None
    children = []
    for key, members in tracks.items():
        (track, _, waits), device = key, devices[key]
        outermost = nest_by_time(map(spans.__getitem__, members))
        if not device and (blocked or any(is_wait(kind.name) for kind in kinds_of(members))):
            _promote_waiting_ops(outermost, {spans[call].event for call in blocked & spans.keys()})
        _keep_tiers_in_order(outermost, in_op=bool(device) and not waits)
        if device and not waits:
            op = _core(device, events.thread_name(track))
            children.append(RawSpan(op, None, outermost[0].start_ns, outermost))
            continue
        lane = f"{device} waits" if device else None if track == own else events.lane_of(track)
        for span in outermost:
            if lane or (step and extent_ns(span)[1] > step.end_ns):
                span.op = _asynchronous(span.op, lane)
        children += outermost
    return sorted(children, key=lambda span: span.start_ns or 0)


def _is_device_wait(kind: SliceKind) -> bool:
    return kind.is_on_a_device and (kind.category == _SYNC or is_wait(kind.name))


def _waits_for(call: Slice, copy: Slice) -> bool:
    """Whether a call mostly waited for its copy to start.

    A copy to pageable memory blocks its caller until the stream's earlier work is done.
    """
    waited_ns = copy.start_ns - call.start_ns
    blocks = copy.kind.name.startswith("Memcpy DtoH") and copy.start_ns < call.end_ns
    return blocks and waited_ns > _MOSTLY * (call.end_ns - call.start_ns)


@lru_cache(maxsize=OP_CACHE_SIZE, typed=True)
def _op(kind: SliceKind, node: Value | None, is_level: bool) -> Op:
    name, category = kind.name, kind.category
    attributes: dict[str, Value] = {f"{PREFIX}.category": category} if category else {}
    title = kernel_name(name) if category in _KERNELS else call_name(name)
    if instruction := not (category or is_level) and _HLO_INSTRUCTION.fullmatch(name):
        title = instruction[1]
    # Gloo has no kernels: its annotation, on a worker thread, is the collective itself.
    is_operator = category in _OPERATORS or name.startswith(("aten::", "gloo:"))
    is_label = category in (*_ANNOTATIONS, _SYNC) and not name.startswith("gloo:")
    tier = Tier.LEVEL if is_level or is_label else Tier.OP
    is_typed = is_operator or kind.is_on_a_device or instruction
    if is_typed and tier is Tier.OP:
        attributes[attr.OP_TYPE] = title
    if node or title != name or len(name) > _LONG_NAME:
        attributes[attr.OP_NAME] = node or name
    timing = Timing.ESTIMATED if category == COUNTED_KERNEL else Timing.MEASURED
    return shared_op(title, tier, timing, attributes=attributes)


def _promote_waiting_ops(spans: Iterable[RawSpan], blocked: set[int | None]) -> int:
    """Make a level of an op that mostly waits, as `aten::item` does. Return the time waited.

    `blocked` has the `event` of each call that waits although its name does not say so.
    """
    total_ns = 0
    for span in spans:
        length_ns = waited_ns = span.duration_ns or 0
        if not (is_wait(span.op.name) or span.event in blocked):
            waited_ns = _promote_waiting_ops(span.children, blocked)
        if span.op.tier is Tier.OP and waited_ns > _MOSTLY * length_ns:
            attributes = {name: value for name, value in span.op.attributes if name != attr.OP_TYPE}
            span.op = shared_op(span.op.name, Tier.LEVEL, attributes=attributes)
        total_ns += waited_ns
    return total_ns


def _keep_tiers_in_order(spans: Iterable[RawSpan], in_op: bool) -> None:
    for span in spans:
        if in_op and span.op.tier is not Tier.OP:
            span.op = shared_op(span.op.name, Tier.OP, attributes=dict(span.op.attributes))
        if span.children:
            _keep_tiers_in_order(span.children, span.op.tier is Tier.OP)


def _core(device: str, stream: str) -> Op:
    name = f"{device} {stream}".strip()
    attributes = {attr.DEVICE: device.partition("/")[0]}
    return shared_op(name, Tier.CORE, lane=name, schedule=Schedule.QUEUED, attributes=attributes)


@lru_cache(maxsize=OP_CACHE_SIZE)
def _asynchronous(op: Op, lane: str | None) -> Op:
    """Mark an op as work that the step does not wait for, and that may outlast it."""
    attributes = dict(op.attributes)
    return shared_op(op.name, op.tier, lane=lane, schedule=Schedule.QUEUED, attributes=attributes)
