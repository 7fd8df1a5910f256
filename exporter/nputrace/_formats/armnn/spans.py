"""Turn Arm NN's events into spans. An event's name gives its tier, op type and backend."""

import re
from dataclasses import dataclass
from functools import lru_cache

from nputrace._formats.armnn.events import TimedEvent, TopEvent
from nputrace._formats.common.replay import learn
from nputrace._model import attributes as attr
from nputrace._model.records import (
    OP_CACHE_SIZE,
    Op,
    RawSpan,
    RunStart,
    Schedule,
    Tier,
    Value,
    shared_op,
)

_PREFIX = re.compile(r"(Ref|Neon|Cl|EthosN)(?=[A-Z])")
_BACKENDS = {"Ref": "CpuRef", "Neon": "CpuAcc", "Cl": "GpuAcc", "EthosN": "EthosNAcc"}
# Backends from slowest to fastest. An op has fallen back if its inference also used a faster one.
_BACKEND_RANK = {"CpuRef": 0, "CpuAcc": 1, "GpuAcc": 2, "EthosNAcc": 3}
_GPU, _NPU = _BACKEND_RANK["GpuAcc"], _BACKEND_RANK["EthosNAcc"]
_KERNEL = re.compile(r"(?:(\w+)/(\d{1,9}): ?)?(.*?)(?: GWS\[([^]]*)\].*)?", re.DOTALL)


@dataclass(frozen=True, slots=True)
class _Workload:
    """The type, layer and backend in an event's name, and the tier that they imply."""

    name: str
    tier: Tier
    kind: str | None = None
    layer: str | None = None
    backend: str | None = None


@lru_cache(maxsize=OP_CACHE_SIZE)
def _parse_name(event_name: str) -> _Workload:
    """Extract the layer, backend and op type from an event's name, and choose its tier.

    A workload is named `<layer>_<Backend><Kind>Workload_<Step>`. Any other event is runtime
    overhead.
    """
    words = event_name.split("_")
    if len(words) > 1 and words[-1] == "Execute":
        position = len(words) - 2
    else:
        position = max((n for n, w in enumerate(words) if w.endswith("Workload")), default=-1)
    if position < 0:
        name = "Execute" if event_name == "layer_measurements" else event_name
        return _Workload(name, Tier.LEVEL)
    layer, step = "_".join(words[:position]) or None, " ".join(words[position + 1 :])
    kind = words[position].removesuffix("Workload") or words[position]
    if kind.endswith("MemGeneric"):
        return _Workload(kind, Tier.LEVEL, layer=layer)
    prefix = _PREFIX.match(kind)
    backend = _BACKENDS[prefix[1]] if prefix else None
    if "PreCompiled" in kind or "NPU" in kind:
        name = kind if step in ("Execute", "") else step
        return _Workload(name, Tier.SUBGRAPH, kind, layer, backend)
    kind = kind[prefix.end() :] if prefix else kind
    name = kind if step in ("Execute", "") else f"{kind} {step}"
    return _Workload(name, Tier.OP, kind, layer, backend)


def root_span(run: TopEvent) -> RawSpan:
    event = run.event
    speeds = [_backend_rank(inner) for inner in event.walk()] if run.is_inference else []
    fastest = max((speed for speed in speeds if speed is not None), default=None)
    op = shared_op(event.name, Tier.INFERENCE if run.is_inference else Tier.SETUP)
    root = RawSpan(op, event.duration_ns, event.start_ns, attributes=_printed(event.printed_ns))
    root.children = run.replayed or [_span(child, op.tier, fastest) for child in event.children]
    if run.lesson:
        learn(*run.lesson, root.children)
    if event.name == "load":
        root.annotate({attr.RUN_START: RunStart.FIRST.value})
    if run.synthetic:
        root.annotate({attr.INFERENCE_SYNTHETIC: True})
    return root


def _backend_rank(event: TimedEvent) -> int | None:
    work = _parse_name(event.name)
    if work.tier is Tier.LEVEL:
        return None
    if_unknown = _NPU if work.tier is Tier.SUBGRAPH else None
    return _BACKEND_RANK.get(event.backend or work.backend or "", if_unknown)


def _span(event: TimedEvent, outer: Tier, fastest: int | None) -> RawSpan:
    op = _event_op(event, outer, fastest)
    children = [
        RawSpan(_kernel_op(kernel.name), kernel.duration_ns, attributes=_printed(kernel.printed_ns))
        for kernel in event.kernels
    ]
    children += [_span(child, op.tier, fastest) for child in event.children]
    return RawSpan(op, event.duration_ns, event.start_ns, children, _printed(event.printed_ns))


def _event_op(event: TimedEvent, outer: Tier, fastest: int | None) -> Op:
    work = _parse_name(event.name)
    backend = event.backend or work.backend
    # Whatever is inside a subgraph or an op is a part of it.
    tier = outer if outer in (Tier.SUBGRAPH, Tier.OP) else work.tier
    attributes: dict[str, Value] = {"npu.armnn.event": event.name}
    if backend:
        attributes["npu.armnn.backend"] = backend
    if work.layer:
        attributes[attr.OP_NAME] = work.layer
    if tier is Tier.OP and outer is not Tier.OP and work.kind:
        attributes[attr.OP_TYPE] = work.kind
        speed = _backend_rank(event)
        # The profile does not say whether a run that is all on one CPU backend was meant to be.
        if speed is not None and fastest is not None and (speed < fastest or speed >= _GPU):
            attributes[attr.OP_FALLBACK] = speed < fastest
    lane = None
    if tier is not outer and tier is not Tier.LEVEL:
        lane = backend or ("NPU" if tier is Tier.SUBGRAPH else None)
    attributes.update(event.details or {})
    return shared_op(work.name, tier, lane=lane, attributes=attributes)


def is_gpu_kernel(key: str) -> bool:
    return key.startswith("OpenCl")


@lru_cache(maxsize=OP_CACHE_SIZE)
def _kernel_op(key: str) -> Op:
    parts = _KERNEL.fullmatch(key)
    assert parts  # every part of the pattern is optional
    _, index, symbol, work_size = parts.groups()
    attributes: dict[str, Value] = {"npu.armnn.kernel": key}
    if index:
        attributes["npu.armnn.kernel_index"] = int(index)
    if work_size:
        attributes["npu.armnn.global_work_size"] = work_size
    name = symbol.partition("/")[0]
    if not (name and name.isascii() and name.isprintable()):
        name = "kernel"  # some releases print freed memory here
    if not is_gpu_kernel(key):
        return shared_op(name, Tier.OP, attributes=attributes)
    # An OpenCL workload only submits its kernels. The GPU runs them later, one after another.
    lane = "GpuAcc kernels"
    return shared_op(name, Tier.OP, lane=lane, schedule=Schedule.QUEUED, attributes=attributes)


def _printed(printed_ns: int | None) -> dict[str, Value] | None:
    return None if printed_ns is None else {"npu.armnn.printed_duration_ns": printed_ns}
