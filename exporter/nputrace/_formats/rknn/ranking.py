"""Parse the ranking table, which adds up one frame's layers by type.

    OpType     CallNumber  CPUTime(us)  GPUTime(us)  NPUTime(us)  TotalTime(us)  TimeRatio(%)
    ConvRelu   12          0            0            6000         6000           66.67%
    Total                  0            0            6000         6000

It is used only for what the layer table lacks. Before 1.6 it has no GPU column and no total.
"""

import re
from collections import Counter
from dataclasses import dataclass, field

from nputrace._formats.rknn.spans import LayerRow, identity
from nputrace._input.tables import fold_heading
from nputrace._model import attributes as attr
from nputrace._model.records import RawSpan, Tier, Timing, shared_op

_TARGET = re.compile(r"([CGN]PU) ?Time")
_ROW = re.compile(r"(\S+) (\d{1,9})((?: \d{1,12})+) (\d{1,3}(?:\.\d+)?)%?")
_END_OF_A_ROW = re.compile(r"\d \S+ \d+\.\d+%?$")
_TOTAL = re.compile(r"Total(?: \d{1,12})* (\d{1,12})")


@dataclass(slots=True)
class Ranking:
    targets: list[str]
    #: Each op type's calls, and its microseconds on each target.
    calls: Counter[str] = field(default_factory=Counter)
    times_us: dict[str, Counter[str]] = field(default_factory=dict)
    percent: float = 0

    @classmethod
    def from_header(cls, text: str) -> "Ranking | None":
        is_header = text[:6].lower() == "optype" and "callnumber" in fold_heading(text[:40])
        return cls(_TARGET.findall(text)) if is_header else None

    def add(self, text: str) -> bool:
        """Parse a line as a row of the ranking table, and store it. Return False if it is none."""
        row = _ROW.fullmatch(text)
        times = row[3].split() if row else []
        if not row or len(times) <= len(self.targets):
            return False
        self.calls[row[1]] = int(row[2])
        self.times_us[row[1]] = Counter(dict(zip(self.targets, map(int, times), strict=False)))
        self.percent += float(row[4])
        return True

    def is_whole(self) -> bool:
        return self.percent > 100 - 0.01 * (len(self.calls) + 1)

    def is_damaged_row(self, text: str) -> bool:
        """Return whether a line that failed to parse looks like a damaged row of this table.

        Once the rows' percentages add up to 100, the table is complete, and later lines are other
        output.
        """
        return not self.is_whole() and bool(_END_OF_A_ROW.search(text[-60:]))

    def spans(self, listed: list[LayerRow]) -> list[RawSpan]:
        """Return a span for each op type, with its total time minus that of the `listed` layers.

        A type that ran on two targets, such as the CPU and the NPU, gets a span for each. The table
        does not divide the calls between targets, so both spans carry the combined count.
        """
        calls, rest_us = self.calls.copy(), self.times_us
        accelerated = any(times_us["NPU"] for times_us in rest_us.values())
        for layer in listed:
            cells = dict(layer.constant)
            if (op_type := cells.get("optype", "")) in rest_us:
                calls[op_type] -= 1
                rest_us[op_type][cells["target"]] -= layer.time_us
        spans = []
        for op_type in +calls:
            times_us = +rest_us[op_type]
            for target, time_us in times_us.items() or [(None, 0)]:
                constant = identity(op_type, None, target, accelerated and bool(target))
                op = shared_op(op_type, Tier.OP, Timing.AVERAGED, lane=target, attributes=constant)
                counted = {attr.CALLS: calls[op_type]}
                if len(times_us) > 1:
                    counted = {attr.TYPE_CALLS: self.calls[op_type]}
                spans.append(RawSpan(op, time_us * 1000, attributes=counted))
        return spans


def total_us(text: str) -> int | None:
    return int(total[1]) if (total := _TOTAL.fullmatch(text)) else None
