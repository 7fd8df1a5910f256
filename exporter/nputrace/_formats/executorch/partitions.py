"""Build the span of one delegate call. Each delegate logs its events in a way of its own.

XNNPACK   Convolution (NHWC, F32) IGEMM #1            durations, laid end to end
Core ML   a name with metadata                        estimates, laid end to end
Qualcomm  aten_relu_default:OpId_21 (cycles)          a value as the end, and 0 as the start
Vulkan    {"kernel_name": "relu_buffer_float", ...}   times on the GPU's clock
Neutron   a number                                    ticks of the NPU's clock
Ethos-U   +EthosUBackend::execute()NPU                phases of the call, and no ops
"""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise

from nputrace._formats.common.names import short_name
from nputrace._formats.common.nesting import nest_by_time
from nputrace._formats.executorch.etdump import EtdumpEvent
from nputrace._input.values import shares_ns, snake_case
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

PREFIX = "npu.executorch"
INSTRUCTION = f"{PREFIX}.instruction"

#: Returns the span of an event whose times are on the runtime's clock.
SpanMaker = Callable[[Op, EtdumpEvent], RawSpan]

_XNNPACK = "XnnpackBackend"
#: A name that only one backend gives to its events.
_SIGNS = {
    _XNNPACK: re.compile(r".* \(N[A-Z]*[,)].* #\d+$"),
    "QnnBackend": re.compile(r".*\(execute\) time|.*OpId_\d"),
    "VulkanBackend": re.compile(r'ETVK_|\{.*"kernel_name"'),
    "EthosUBackend": re.compile(r"\+?EthosUBackend::"),
}
_QNN_TOTAL = re.compile(r"(?!.*OpId_)(?:Num|.*\btime\b|.* \((?:us|bytes|count)\)$)")
_QNN_ACCELERATOR_US = "Accelerator (execute) time (us)"
_VULKAN_SHADER = re.compile(r'"kernel_name": "([^"]+)"|^(\w+)\{')
_VULKAN_OPERATOR = re.compile(r'"operator": \{ ?"name": "([^"]+)"')
_NUMBERING = re.compile(r" #\d+$|[: ]OpId_\d+.*")
_MAX_NAME_CHARS = 1000


def partition_span(
    call: EtdumpEvent, events: list[EtdumpEvent], backend: str | None, timed: SpanMaker
) -> RawSpan:
    """Return the subgraph span of a delegate call, with the delegate's events below it.

    `backend` is from an ETRecord. Without one, it is inferred from the events' names.
    """
    backend = backend or next(filter(None, (_backend_of(event.name) for event in events)), None)
    span = timed(_partition(backend, call.instruction), call)
    phases, totals, ops = [], {}, []
    for event in events:
        if not event.is_delegated or event.name.startswith("ETVK_"):
            phases.append(timed(shared_op(event.name.lstrip("+"), Tier.SUBGRAPH), event))
        elif not event.start and _QNN_TOTAL.match(event.name):
            totals[event.name] = event.end
        else:
            ops.append(event)
    if totals:
        span.annotate({f"{PREFIX}.{snake_case(name)}": value for name, value in totals.items()})
    span.children = nest_by_time(phases)
    if ops and "{" in ops[0].name:
        holder = next((one for one in phases if one.op.name == "ETVK_COMPUTE_GRAPH_EXECUTE"), span)
        holder.children = [*holder.children, _gpu_span(ops)]
    elif ops and (backend == _XNNPACK or all(_lies_in(call, op) for op in ops)):
        span.children = [*span.children, *_timed_ops(ops, timed)]
    elif ops:
        call_ns = span.duration_ns or 0
        accelerator_ns = 1000 * totals.get(_QNN_ACCELERATOR_US, 0)
        span.children = [*span.children, *_shares(ops, min(accelerator_ns or call_ns, call_ns))]
    return span


def _lies_in(call: EtdumpEvent, event: EtdumpEvent) -> bool:
    return max(call.start, 1) <= event.start and event.end <= call.end


def _timed_ops(events: list[EtdumpEvent], timed: SpanMaker) -> list[RawSpan]:
    """Return the spans of a delegate's ops that are timed in the runtime's ticks.

    If each op begins exactly as the last ends, the delegate made the starts up, so they are
    dropped.
    """
    is_end_to_end = all(before.end == after.start for before, after in pairwise(events))
    is_estimate = is_end_to_end and events[0].has_metadata
    timing = Timing.ESTIMATED if is_estimate else Timing.MEASURED
    spans = [timed(_delegated_op(e.name, e.instruction, timing), e) for e in events]
    if not is_end_to_end:
        return nest_by_time(spans)
    for span in spans:
        span.start_ns = None
    return spans


def _gpu_span(events: list[EtdumpEvent]) -> RawSpan:
    shaders = [
        RawSpan(_delegated_op(e.name, e.instruction, Timing.MEASURED), e.end - e.start, e.start)
        for e in sorted(events, key=lambda event: event.start)
    ]
    core = shared_op("GPU", Tier.CORE, lane="GPU", schedule=Schedule.OWN_CLOCK)
    return RawSpan(core, None, None, shaders)


def _shares(events: list[EtdumpEvent], total_ns: int) -> list[RawSpan]:
    """Divide a time among ops whose own figures are in an unknown unit, and keep those figures."""
    values = [event.end - event.start for event in events]
    durations_ns = shares_ns(total_ns, values, sum(values))
    return [
        RawSpan(
            _delegated_op(event.name, event.instruction, Timing.ESTIMATED),
            duration_ns,
            attributes={attr.CYCLES if "(cycles)" in event.name else f"{PREFIX}.ticks": value},
        )
        for event, value, duration_ns in zip(events, values, durations_ns, strict=True)
    ]


@lru_cache(maxsize=OP_CACHE_SIZE)
def _backend_of(name: str) -> str | None:
    start = name[:_MAX_NAME_CHARS]
    return next((backend for backend, sign in _SIGNS.items() if sign.match(start)), None)


@lru_cache(maxsize=OP_CACHE_SIZE)
def _partition(backend: str | None, instruction: int) -> Op:
    attributes: dict[str, Value] = {attr.SUBGRAPH_ID: instruction, attr.OP_FALLBACK: False}
    if backend:
        attributes[f"{PREFIX}.backend"] = backend
    if backend and backend != _XNNPACK:  # which is no accelerator
        attributes[attr.DEVICE] = backend.removesuffix("Backend")
    return shared_op(backend or "DELEGATE_CALL", Tier.SUBGRAPH, attributes=attributes)


@lru_cache(maxsize=OP_CACHE_SIZE)
def _delegated_op(name: str, instruction: int, timing: Timing) -> Op:
    attributes: dict[str, Value] = {INSTRUCTION: instruction, attr.OP_FALLBACK: False}
    if shader := _VULKAN_SHADER.search(name):
        title = shader[1] or shader[2]
        operator = _VULKAN_OPERATOR.search(name)
        attributes[attr.OP_TYPE] = operator[1] if operator else title
        attributes[f"{PREFIX}.dispatch"] = name[:_MAX_NAME_CHARS]
    elif name.lstrip("-").isdecimal():
        title, attributes[attr.OP_NAME] = "delegated op", name
    else:
        attributes[attr.OP_NAME] = name = name[:_MAX_NAME_CHARS].removesuffix(" (cycles)")
        title = _NUMBERING.sub("", name)
        if " #" in name:  # XNNPACK numbers its types, and the others name the model's nodes
            attributes[attr.OP_TYPE] = title
        else:
            title = short_name(title)
    return shared_op(title, Tier.OP, timing, attributes=attributes)
