"""Build a report's inferences quickly, from whole columns of times.

This works if every step ran exactly once in every inference, so row n of each history table belongs
to inference n.
"""

from array import array
from collections.abc import Iterable, Iterator
from itertools import repeat
from operator import add, le

from nputrace._formats.common.replay import Events, replay
from nputrace._formats.neuron.histories import ListedInference
from nputrace._formats.neuron.reports import NeuronReport
from nputrace._formats.neuron.spans import inference_children
from nputrace._formats.neuron.steps import Role, StepTime, role_of
from nputrace._formats.neuron.tables import StepHistory, StepTable
from nputrace._model.columns import Column, picker
from nputrace._model.records import RawSpan

_Series = tuple[StepTable, StepHistory]


class RegularReport:
    def __init__(self, root: _Series, bindings: list[_Series], steps: list[_Series]) -> None:
        self._root, self._bindings, self._count = root, bindings, len(root[1])
        self._steps = steps = sorted(steps, key=lambda step: step[0].level > 2)
        #: The title and description of every history.
        self.listed = {(t.title, rows.description) for t, rows in (root, *bindings, *steps)}
        self._key = repr([(table.title, rows.description) for table, rows in steps])
        self._timestamps_ns, self._times_ns = array("q"), array("q")
        for _, rows in steps:
            self._timestamps_ns += rows.timestamps_ns
            self._times_ns += rows.times_ns
        self._with_start = sum(table.level <= 2 for table, _ in steps)
        hardware = {
            rows.description: n for n, (table, rows) in enumerate(steps) if table.level == 4
        }
        self._ip_times = picker(hardware.get(rows.description, -1) for _, rows in steps)

    def inferences(self) -> Iterator[tuple[ListedInference, Iterable[RawSpan]]]:
        """Yield each inference together with the spans of the steps that ran in it.

        The inference's `parts` hold only the calls that set its inputs and outputs, which get no
        spans.
        """
        for order in range(self._count):
            [root], bindings = _figures([self._root], order), _figures(self._bindings, order)
            yield ListedInference(root, bindings), self._children(order)

    def _children(self, order: int) -> Iterable[RawSpan]:
        timestamps_ns = self._timestamps_ns[order :: self._count].tolist()
        times_ns, starts = self._times_ns[order :: self._count].tolist(), self._with_start
        counters: dict[str, Column] = {
            "npu.neuron.exe_index": [order] * len(times_ns),
            "npu.neuron.recorded_unix_ns": [*repeat(None, starts), *timestamps_ns[starts:]],
            "npu.neuron.ip_time_ns": list(self._ip_times([*times_ns, None])),
        }
        # Timestamps decide the order of subgraphs, and which step each ran in.
        ranking = sorted(range(len(times_ns)), key=timestamps_ns.__getitem__)
        key = self._key, len(set(timestamps_ns[:starts])), *ranking
        events = Events(times_ns, timestamps_ns, counters)
        return replay(key, events, lambda: inference_children(_figures(self._steps, order)))


def regular(report: NeuronReport) -> RegularReport | None:
    """Return the report's times as columns, if every step ran exactly once in every inference.

    Otherwise return None, and the caller must assign the rows to inferences one by one.
    """
    count, by_role = report.inference_count() or 0, {role: list[_Series]() for role in Role}
    calls = {(table.title, row.description): row.calls for table, row in report.summaries()}
    for table, group in report.history_groups():
        rows = group.rows
        if not (isinstance(rows, StepHistory) and len(rows) == count > 1):
            return None
        if calls.pop((table.title, rows.description), None) != count:
            return None
        by_role[role_of(table, rows[0])].append((table, rows))
    if len(by_role[Role.INFERENCE]) != 1 or by_role[Role.SETUP]:
        return None
    [root], steps = by_role[Role.INFERENCE], by_role[Role.STEP] + by_role[Role.DEVICE]
    starts_ns = root[1].timestamps_ns.tolist()
    ends_ns = list(map(add, starts_ns, root[1].times_ns))
    for _, rows in steps:
        times_ns = rows.timestamps_ns.tolist()
        if not (all(map(le, starts_ns, times_ns)) and all(map(le, times_ns, ends_ns))):
            return None
    return RegularReport(root, by_role[Role.BINDING], steps)


def _figures(series: list[_Series], order: int) -> list[StepTime]:
    figures = []
    for event, (table, rows) in enumerate(series):
        row = rows[order]
        row.event = event
        figures.append(StepTime(table, row, row.time_ns))
    return figures
