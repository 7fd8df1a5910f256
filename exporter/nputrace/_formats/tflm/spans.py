"""Build the spans of one inference or set-up from its rows."""

import re
from functools import lru_cache
from typing import NamedTuple

from nputrace._formats.common.attribute_columns import as_columns
from nputrace._formats.tflm.control_flow import CONTROL_FLOW
from nputrace._formats.tflm.reports import TickRow, is_operator
from nputrace._model import attributes as attr
from nputrace._model.records import (
    OP_CACHE_SIZE,
    Basis,
    Op,
    RawSpan,
    Tier,
    Timing,
    Value,
    shared_op,
)

#: The custom operators that each stand for a whole partition, with their devices.
_ACCELERATORS = {"ethos-u": "Ethos-U", "edgetpu-custom-op": "Edge TPU", "NeutronGraph": "Neutron"}
_INVOKE = re.compile(r"invoke|inference|erations\(", re.IGNORECASE)
_TICKS = "npu.tflm.ticks"


class TickRate(NamedTuple):
    mhz: float
    #: MEASURED if the user gave the rate, and ESTIMATED if it was inferred or assumed.
    timing: Timing

    def ns(self, ticks: int) -> int:
        return round(ticks * 1000 / self.mhz)


def is_of_a_model(rows: list[TickRow]) -> bool:
    """Return whether rows are of a model, rather than other work that an application timed."""
    return any(is_operator(r.tag) or r.tag in _ACCELERATORS or _INVOKE.search(r.tag) for r in rows)


def inference(rows: list[TickRow], rate: TickRate, are_totals: bool = False) -> RawSpan:
    """Return an inference's root span.

    Its duration is that of the application's event around the ops, or else the sum of the ops.
    """
    if are_totals:  # a table by tag lists the ops of a body too
        rows = [row for row in rows if row.tag not in CONTROL_FLOW] or rows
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


def setup(rows: list[TickRow], rate: TickRate) -> RawSpan:
    return _root("setup", Tier.SETUP, rows, rate, are_totals=False)


def _root(name: str, tier: Tier, rows: list[TickRow], rate: TickRate, are_totals: bool) -> RawSpan:
    timing = Timing.AVERAGED if are_totals and rate.timing is Timing.MEASURED else rate.timing
    is_accelerated = any(map(_uses_an_accelerator, rows))

    def span_of(row: TickRow, place: int | None) -> RawSpan:
        if tier is Tier.SETUP:
            op = shared_op(row.tag, Tier.LEVEL, timing)
        else:
            op = _op(row.tag, place, are_totals, timing, is_accelerated, _uses_an_accelerator(row))
        if row.ticks is None:
            return RawSpan(op, 0, attributes={"npu.tflm.never_ended": True})
        body = [span_of(inner, None) for inner in row.body]
        return RawSpan(op, rate.ns(row.ticks), None, body or (), {_TICKS: row.ticks})

    spans = [span_of(row, None if are_totals else place) for place, row in enumerate(rows)]
    about: dict[str, Value] = {attr.CLOCK_MHZ: rate.mhz, _TICKS: sum(r.ticks or 0 for r in rows)}
    duration_ns = sum(span.duration_ns or 0 for span in spans)
    return RawSpan(shared_op(name, tier, timing), duration_ns, None, as_columns(spans), about)


def _uses_an_accelerator(row: TickRow) -> bool:
    return row.tag in _ACCELERATORS or (bool(row.body) and any(map(_uses_an_accelerator, row.body)))


@lru_cache(maxsize=OP_CACHE_SIZE)
def _op(
    tag: str,
    index: int | None,
    is_total: bool,
    timing: Timing,
    is_accelerated: bool,
    is_subgraph: bool,
) -> Op:
    about: dict[str, Value] = {attr.TOTAL: True} if is_total else {}
    if index is not None:
        about["npu.tflm.index"] = index
    if tag in _ACCELERATORS:
        about[attr.DEVICE] = _ACCELERATORS[tag]
    if is_subgraph:
        return shared_op(tag, Tier.SUBGRAPH, timing, attributes=about)
    about[attr.OP_TYPE] = tag
    if is_accelerated and is_operator(tag):
        about[attr.OP_FALLBACK] = True
    return shared_op(tag, Tier.OP, timing, attributes=about)
