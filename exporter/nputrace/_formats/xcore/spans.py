"""Build the op spans of one init, prepare or invoke, from its node rows or its summary."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import repeat
from operator import mul

from nputrace._formats.xcore.phases import OperatorTotal, PhaseReport
from nputrace._input.limits import MAX_SPAN_DEPTH
from nputrace._model import attributes as attr
from nputrace._model.records import OP_CACHE_SIZE, Op, RawSpan, Tier, Timing, Value, shared_op
from nputrace._model.trees import leaves

#: The reference clock runs at 100 MHz, whatever the core's speed.
TICK_NS = 10
WRAP = 1 << 32

_CONTROL = frozenset({"OP_WHILE", "OP_IF", "OP_CALL_ONCE"})
_OPTIMISED = "OP_XC_"


def unwrapped(ticks: int) -> int:
    return ticks + WRAP if -WRAP // 2 <= ticks < 0 else ticks


class PhaseNodes:
    """Builds the spans for a report's node rows. Later reports with the same nodes reuse it."""

    def __init__(self, report: PhaseReport, invoking: bool) -> None:
        self._identity = invoking, report.numbers, report.operators
        #: The rows of each operator.
        self.rows: dict[str, list[int]] = defaultdict(list)
        for row, operator in enumerate(report.operators):
            self.rows[operator].append(row)
        self._nests = invoking and not _CONTROL.isdisjoint(self.rows)
        accelerated = invoking and any(name.startswith(_OPTIMISED) for name in self.rows)
        self._ops = list(map(_op, report.operators, map(int, report.numbers), repeat(accelerated)))

    def fits(self, report: PhaseReport, invoking: bool) -> bool:
        return self._identity == (invoking, report.numbers, report.operators)

    def spans(self, report: PhaseReport) -> Iterable[RawSpan]:
        """Return a span for each node row, nesting the body of a WHILE, IF or CALL_ONCE inside it.

        The log prints such a control operator after the nodes of its body.
        """
        if not (self._nests or report.convs or min(report.ticks, default=0) < 0):
            return leaves(self._ops, list(map(mul, report.ticks, repeat(TICK_NS))))
        done: list[tuple[int, int, RawSpan]] = []  # index, depth and span
        numbers = map(int, report.numbers)
        for op, number, ticks in zip(self._ops, numbers, report.ticks, strict=True):
            span, depth = _span(op, ticks), 0
            if self._nests and op.name in _CONTROL:
                first = _first_nested(done, number)
                depth = max((inner + 1 for _, inner, _ in done[first:]), default=0)
                if 0 < depth < MAX_SPAN_DEPTH:
                    # Each node restarts the one timer, so these ticks cover only the last node.
                    span.children, span.duration_ns = [inner for _, _, inner in done[first:]], None
                    span.op = _op(op.name, number, False, Timing.DERIVED)
                    span.attributes = {"npu.xcore.printed_ticks": ticks}
                    del done[first:]
            if conv := report.convs.get(number):
                span.annotate({f"npu.xcore.conv.{name}": n for name, n in conv._asdict().items()})
            done.append((number, depth, span))
        return [span for _, _, span in done]


def _first_nested(done: list[tuple[int, int, RawSpan]], control: int) -> int:
    """Return the index in `done` at which the body of a control operator, such as WHILE, begins.

    `control` is the operator's node number. Its body is the trailing entries with higher numbers,
    since the main graph is numbered first.
    """
    first = len(done)
    while first and done[first - 1][0] > control:
        first -= 1
    return first


def total_spans(totals: list[OperatorTotal]) -> list[RawSpan]:
    called = [row for row in totals if row.calls != 0]
    accelerated = any(row.calls and row.operator.startswith(_OPTIMISED) for row in called)
    spans = [_span(_op(r.operator, None, accelerated, Timing.AVERAGED), r.ticks) for r in called]
    for span, row in zip(spans, called, strict=True):
        if row.calls:
            span.annotate({attr.CALLS: row.calls})
    return spans


def _span(op: Op, ticks: int) -> RawSpan:
    printed = {"npu.xcore.printed_ticks": ticks} if ticks < 0 else None
    return RawSpan(op, unwrapped(ticks) * TICK_NS, attributes=printed)


@lru_cache(maxsize=OP_CACHE_SIZE)
def _op(name: str, number: int | None, accelerated: bool, timing: Timing = Timing.PLACED) -> Op:
    attributes: dict[str, Value] = {attr.OP_TYPE: name}
    if number is not None:
        attributes["npu.xcore.node"] = number
    # A model with no optimised kernel at all was not compiled to have any.
    if accelerated and name not in _CONTROL:
        attributes[attr.OP_FALLBACK] = not name.startswith(_OPTIMISED)
    return shared_op(name, Tier.OP, timing, attributes=attributes)
