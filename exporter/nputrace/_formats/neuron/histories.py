"""Assign the rows of a report's history tables, which list every call, to their inferences.

A step can run several times in one inference, so a row's call number is not always its inference's
number. A row whose inference is uncertain is left unassigned.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from nputrace._formats.neuron.reports import NeuronReport
from nputrace._formats.neuron.steps import Role, StepTime
from nputrace._formats.neuron.tables import StepRow

_ROUNDING_NS = 2_000


@dataclass(slots=True)
class ListedInference:
    """One inference: its own row in a history table, and the rows of the steps that ran in it."""

    figure: StepTime
    parts: list[StepTime] = field(default_factory=list)

    def contains(self, time_ns: int) -> bool:
        start_ns = self.figure.start_ns
        if start_ns is None:
            return False
        return start_ns <= time_ns <= start_ns + self.figure.duration_ns + _ROUNDING_NS


def join(report: NeuronReport) -> tuple[list[ListedInference], list[StepRow]]:
    """Group a report's history rows by inference. Return the inferences, and the leftover rows."""
    listed: list[ListedInference] = []
    series: dict[tuple[str, str, int | None], list[StepTime]] = defaultdict(list)
    for table, row in report.histories():
        figure = StepTime(table, row, row.time_ns)
        if figure.role is Role.INFERENCE:
            listed.append(ListedInference(figure))
        else:
            series[*figure.key, row.graph].append(figure)

    index = _InferenceIndex(listed, report.inference_count() or len(listed))
    summed_calls = {(table.title, row.description): row.calls for table, row in report.summaries()}
    graphs = Counter(key[:2] for key in series)
    unassigned = []
    for key, figures in series.items():
        last_order = max(figure.row.order or 0 for figure in figures)
        calls = max(last_order + 1, index.count)
        # The summary's count of calls is no use if it covers several graphs. Nor is it if rows
        # repeat a number, which then counts inferences and not calls.
        numbers_calls = len({figure.row.order for figure in figures}) == len(figures)
        if graphs[key[:2]] == 1 and numbers_calls:
            calls = summed_calls.get(key[:2]) or calls
        for figure in figures:
            if owner := index.owner(figure, calls):
                owner.parts.append(figure)
            else:
                unassigned.append(figure.row)
    return listed, unassigned


class _InferenceIndex:
    """Finds the inference that a history row belongs to, by its number or by its timestamp."""

    def __init__(self, listed: list[ListedInference], count: int) -> None:
        self.count = count
        self._by_order = {inference.figure.row.order: inference for inference in listed}
        self._by_time = [inference for inference in listed if inference.figure.start_ns is not None]
        self._by_time.sort(key=lambda inference: inference.figure.start_ns or 0)
        self._starts_ns = [inference.figure.start_ns or 0 for inference in self._by_time]

    def owner(self, figure: StepTime, calls: int) -> ListedInference | None:
        order, time_ns = figure.row.order, figure.row.timestamp_ns
        by_number = None
        if order is not None and self.count and calls % self.count == 0:
            by_number = self._by_order.get(order // (calls // self.count))
        if time_ns is None or not self._by_time:
            return by_number
        one_each = by_number if calls == self.count else None
        if figure.role is Role.BINDING:
            return one_each or self._following(time_ns)
        # Where inferences touch or overlap, the row's number decides between them.
        if by_number and by_number.contains(time_ns):
            return by_number
        position = bisect_right(self._starts_ns, time_ns) - 1
        if position >= 0 and self._by_time[position].contains(time_ns):
            return self._by_time[position]
        return one_each

    def _following(self, time_ns: int) -> ListedInference | None:
        position = bisect_left(self._starts_ns, time_ns)
        if position == len(self._by_time):
            return None
        inference = self._by_time[position]
        order = inference.figure.row.order
        # If the inference before it is not listed, the call may have been that one's.
        return inference if not order or order - 1 in self._by_order else None
