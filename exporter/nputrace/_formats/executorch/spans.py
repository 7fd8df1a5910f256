"""Build the spans of one method's execution from its events, which are listed as they end.

native_call_mean.out, OPERATOR_CALL     one op: the kernel, and the instruction around it
a delegate's events, DELEGATE_CALL      one partition
Method::execute                         the inference
"""

from collections import defaultdict
from functools import lru_cache

from nputrace._formats.common.nesting import nest_by_time
from nputrace._formats.executorch.etdump import EtdumpEvent
from nputrace._formats.executorch.etrecord import Backends
from nputrace._formats.executorch.partitions import INSTRUCTION, PREFIX, partition_span
from nputrace._input.values import cycles_to_ns
from nputrace._model import attributes as attr
from nputrace._model.records import (
    OP_CACHE_SIZE,
    Op,
    RawSpan,
    Tier,
    Timing,
    Value,
    retimed,
    shared_op,
)

OPERATOR_CALL, DELEGATE_CALL = "OPERATOR_CALL", "DELEGATE_CALL"
_KERNEL = "native_call_"


class MethodSpans:
    """Turns events into spans. Ticks are cycles if it is given a clock, and else nanoseconds."""

    def __init__(self, clock_mhz: float | None) -> None:
        self._clock_mhz = clock_mhz

    def timed(self, op: Op, event: EtdumpEvent) -> RawSpan:
        if not self._clock_mhz:
            return RawSpan(op, event.end - event.start, event.start)
        start_ns, end_ns = (cycles_to_ns(at, self._clock_mhz) for at in (event.start, event.end))
        cycles = {attr.CYCLES: event.end - event.start}
        return RawSpan(
            retimed(op, Timing.ESTIMATED), end_ns - start_ns, start_ns, attributes=cycles
        )

    def levels(self, events: list[EtdumpEvent]) -> list[RawSpan]:
        """Return nested level spans for events that are not ops, such as the steps of loading."""
        own = (event for event in reversed(events) if not event.is_delegated)
        return nest_by_time(self.timed(shared_op(e.name.lstrip("+"), Tier.LEVEL), e) for e in own)

    def instructions(self, events: list[EtdumpEvent], backends: Backends) -> list[RawSpan]:
        """Return the spans of a method's ops and partitions. Any other event becomes a level."""
        is_fallback = any(e.name == DELEGATE_CALL or e.is_delegated for e in events) or None
        waiting: dict[tuple[int, int], list[EtdumpEvent]] = defaultdict(list)
        spans = []
        for event in events:
            place = event.chain, event.instruction
            if event.name == OPERATOR_CALL:
                spans.append(self._operator(event, waiting.pop(place, []), is_fallback))
            elif event.name == DELEGATE_CALL:
                backend = backends.get(event.instruction)
                spans.append(partition_span(event, waiting.pop(place, []), backend, self.timed))
            elif event.name != "Method::step":
                waiting[place].append(event)
        partitions = (span.op for span in spans if span.op.tier is Tier.SUBGRAPH)
        if any(attr.DEVICE in dict(op.attributes) for op in partitions):
            for span in spans:
                span.op = _on_the_cpu(span.op) if span.op.tier is Tier.OP else span.op
        if not waiting:
            return spans
        for left in waiting.values():
            spans += self._without_a_call(left, is_fallback)
        return sorted(spans, key=lambda span: span.start_ns or 0)

    def _operator(
        self, call: EtdumpEvent, inner: list[EtdumpEvent], is_fallback: bool | None
    ) -> RawSpan:
        """Merge an `OPERATOR_CALL` and its kernel's event into one op, named after the kernel."""
        has_kernel = inner and inner[-1].name.startswith(_KERNEL)
        kernel = inner.pop() if has_kernel else call
        span = self.timed(_kernel_op(kernel.name, call.instruction, is_fallback), call)
        if has_kernel:
            span.annotate({f"{PREFIX}.kernel_ticks": kernel.end - kernel.start})
        if inner:  # a kernel may time its own parts
            parts = (self.timed(shared_op(part.name, Tier.OP), part) for part in reversed(inner))
            span.children = nest_by_time(parts)
        return span

    def _without_a_call(self, events: list[EtdumpEvent], is_fallback: bool | None) -> list[RawSpan]:
        """Return the spans of events that have no `OPERATOR_CALL` or `DELEGATE_CALL` around them.

        The profiling level kProfileMethodOnly leaves those calls out.
        """
        kernels = [event for event in events if event.name.startswith(_KERNEL)]
        spans = [self.timed(_kernel_op(e.name, e.instruction, is_fallback), e) for e in kernels]
        spans += self.levels([event for event in events if not event.name.startswith(_KERNEL)])
        # Without their call, values in an unknown unit have no time to share.
        if delegated := [event for event in events if event.is_delegated and event.start]:
            start, end = min(e.start for e in delegated), max(e.end for e in delegated)
            extent = delegated[0]._replace(start=start, end=end)
            partition = partition_span(extent, delegated, None, self.timed)
            partition.start_ns = partition.duration_ns = None
            spans.append(partition)
        return spans


@lru_cache(maxsize=OP_CACHE_SIZE)
def _kernel_op(name: str, instruction: int, is_fallback: bool | None) -> Op:
    attributes: dict[str, Value] = {INSTRUCTION: instruction}
    if name.startswith(_KERNEL):
        attributes[f"{PREFIX}.kernel"] = kernel = name.removeprefix(_KERNEL)
        attributes[attr.OP_TYPE] = name = kernel.partition(".")[0]
    if is_fallback:
        attributes[attr.OP_FALLBACK] = True
    return shared_op(name, Tier.OP, attributes=attributes)


@lru_cache(maxsize=OP_CACHE_SIZE)
def _on_the_cpu(op: Op) -> Op:
    attributes = {**dict(op.attributes), attr.DEVICE: "CPU"}
    return shared_op(op.name, op.tier, op.timing, attributes=attributes)
