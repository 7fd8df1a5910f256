"""Build the spans of one inference or set-up from its rows."""

import re
from functools import lru_cache
from typing import NamedTuple

from nputrace._formats.tflm.reports import Row, is_operator
from nputrace._model import attributes as attr
from nputrace._model.records import OP_CACHE_SIZE, Basis, Op, Span, Tier, Timing, Value, shared_op

#: The custom operators that each stand for a whole partition, with their devices.
_ACCELERATORS = {"ethos-u": "Ethos-U", "edgetpu-custom-op": "Edge TPU", "NeutronGraph": "Neutron"}
_INVOKE = re.compile(r"invoke|inference|erations\(", re.IGNORECASE)
_TICKS = "npu.tflm.ticks"


class TickRate(NamedTuple):
    mhz: float
    #: That of a single time at this rate.
    timing: Timing

    def ns(self, ticks: int) -> int:
        return round(ticks * 1000 / self.mhz)


def is_of_a_model(rows: list[Row]) -> bool:
    """Tell an inference from events that an application timed for its own purposes."""
    return any(is_operator(r.tag) or r.tag in _ACCELERATORS or _INVOKE.search(r.tag) for r in rows)


def inference(rows: list[Row], rate: TickRate, are_totals: bool = False) -> Span:
    """Return an inference as long as the application's event around its ops, or else their sum."""
    first, *rest = rows
    is_event = not is_operator(first.tag) and first.tag not in _ACCELERATORS
    is_around = is_event and (first.ticks or 0) >= sum(row.ticks or 0 for row in rest)
    root = _root("inference", Tier.INFERENCE, rest if is_around else rows, rate, are_totals)
    root.annotate({attr.BASIS: Basis.OPS.value})
    if is_around and first.ticks:
        root.duration_ns = rate.ns(first.ticks)
        root.annotate({_TICKS: first.ticks, "npu.tflm.tag": first.tag})
        root.annotate({attr.BASIS: Basis.END_TO_END.value})
    return root


def setup(rows: list[Row], rate: TickRate) -> Span:
    return _root("setup", Tier.SETUP, rows, rate, are_totals=False)


def _root(name: str, tier: Tier, rows: list[Row], rate: TickRate, are_totals: bool) -> Span:
    timing = Timing.AVERAGED if are_totals and rate.timing is Timing.MEASURED else rate.timing
    is_accelerated = any(row.tag in _ACCELERATORS for row in rows)
    spans = []
    for index, (tag, ticks, _, _) in enumerate(rows):
        op = _op(tag, None if are_totals else index, tier, timing, is_accelerated)
        if ticks is None:
            spans.append(Span(op, 0, attributes={"npu.tflm.never_ended": True}))
        else:
            spans.append(Span(op, rate.ns(ticks), attributes={_TICKS: ticks}))
    about: dict[str, Value] = {attr.CLOCK_MHZ: rate.mhz, _TICKS: sum(r.ticks or 0 for r in rows)}
    duration_ns = sum(span.duration_ns or 0 for span in spans)
    return Span(shared_op(name, tier, timing), duration_ns, None, spans, about)


@lru_cache(maxsize=OP_CACHE_SIZE)
def _op(tag: str, index: int | None, root: Tier, timing: Timing, is_accelerated: bool) -> Op:
    if root is Tier.SETUP:
        return shared_op(tag, Tier.LEVEL, timing)
    about: dict[str, Value] = {attr.TOTAL: True} if index is None else {"npu.tflm.index": index}
    if tag in _ACCELERATORS:
        about[attr.DEVICE] = _ACCELERATORS[tag]
        return shared_op(tag, Tier.SUBGRAPH, timing, attributes=about)
    about[attr.OP_TYPE] = tag
    if is_accelerated and is_operator(tag):
        about[attr.OP_FALLBACK] = True
    return shared_op(tag, Tier.OP, timing, attributes=about)
