"""Where the time of one inference went. Each figure is worked out when it is first needed."""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, compress
from math import isnan, nan
from operator import add
from typing import NamedTuple

from nputrace._analysis.inference.cover import Cover, shared_ns, union
from nputrace._analysis.inference.roles import (
    Level,
    Roles,
    facts,
    is_type_total,
    once_per_shape,
    shape_of,
)
from nputrace._model import attributes as attr
from nputrace._model.records import Column, Value
from nputrace._model.traces import Tree
from nputrace._timeline.intervals import own_times_ns

_MOST_CALLS = 2**53


class _Pieces(NamedTuple):
    """The intervals in which an op ran and none of its children did."""

    rows: Sequence[int]
    starts_ns: Sequence[int]
    ends_ns: Sequence[int]


class Times:
    def __init__(self, tree: Tree) -> None:
        self.tree, self.shape = tree, shape_of(tree)
        self.latency_ns = tree.durations_ns[0]
        #: Whether spans are known to nest and never to overlap, so that lengths simply add up.
        self.is_sequential = bool(tree.template and not tree.template.overlapping)

    @cached_property
    def own_ns(self) -> Sequence[int]:
        """By row. It holds for the op rows only."""
        return own_times_ns(self.tree) if self.shape.nested else self.tree.durations_ns

    @cached_property
    def busy(self) -> Cover:
        """When any op ran."""
        if self.tree.template:  # no op outlasts the one that it is in
            return self.cover(_outermost_ops(self.shape))
        return union(self._pieces.starts_ns, self._pieces.ends_ns)

    @cached_property
    def busy_ns(self) -> int:
        return self._all_own_ns if self._one_run else self.busy.length_ns

    @property
    def ops_overlap(self) -> bool:
        return self.busy_ns < self._all_own_ns

    @property
    def fit(self) -> float:
        """Below 1 if the ops outlast their inference, as placed ones do that really overlapped."""
        return self.latency_ns / self.busy_ns if self.busy_ns > self.latency_ns else 1.0

    def shares_ns(self) -> Sequence[float]:
        """By row, each op's part of the latency. Ops that run at once share that time equally."""
        if not self.ops_overlap and self.fit == 1:
            return self.own_ns
        shares_ns, fit = [0.0] * len(self.tree), self.fit
        rows, starts_ns, ends_ns = self._pieces
        for row, share_ns in zip(rows, shared_ns(starts_ns, ends_ns), strict=True):
            shares_ns[row] += share_ns * fit
        return shares_ns

    def alone_ns(self, chosen: Sequence[bool], own_ns: int) -> int:
        """How long only the chosen rows ran, given the sum of their own times."""
        if own_ns and self.ops_overlap:
            rows, starts_ns, ends_ns = self._pieces
            others = [not chosen[row] for row in rows]
            rest = union(compress(starts_ns, others), compress(ends_ns, others))
            own_ns = self.busy_ns - rest.length_ns
        # Ops that outlast their inference overlapped somewhere, and it may have been here.
        return max(own_ns - max(self.busy_ns - self.latency_ns, 0), 0)

    def cover(self, rows: Sequence[int]) -> Cover:
        if len(rows) == 1:
            start_ns = self.tree.starts_ns[rows[0]]
            return Cover([start_ns], [start_ns + self.tree.durations_ns[rows[0]]])
        starts_ns = list(map(self.tree.starts_ns.__getitem__, rows))
        return union(starts_ns, map(add, starts_ns, map(self.tree.durations_ns.__getitem__, rows)))

    def covered_ns(self, rows: Sequence[int]) -> int:
        if self.is_sequential or len(rows) == 1:
            return sum(map(self.tree.durations_ns.__getitem__, rows))
        return self.cover(rows).length_ns

    def between_ns(self, level: Level) -> int:
        if self.tree.template:  # nothing overruns its parent
            return self.covered_ns(level.rows) - self.covered_ns(level.inner)
        return self.between(level).length_ns

    def between(self, level: Level) -> Cover:
        """When a level ran, but nothing inside it did."""
        return self.cover(level.rows).without(self.cover(level.inner))

    def numbers(self, name: str, absent: float = 0.0) -> list[float]:
        """A numeric attribute that varies from run to run, row by row."""
        numbers = [absent] * len(self.tree)
        for first, column in self._columns.get(name, {}).items():
            numbers[first : first + len(column)] = _numeric(column, absent)
        return numbers

    def value(self, row: int, name: str | None) -> Value | None:
        """Any attribute of one row."""
        if not name:
            return None
        value = facts(self.tree.ops[row]).get(name) or (self.tree.attributes[row] or {}).get(name)
        if value is None and (stretch := bisect_right(self._counter_rows, row)):
            first = self._counter_rows[stretch - 1]
            column = self.tree.counters[first].get(name, ())
            return column[row - first] if row - first < len(column) else None
        return value

    @cached_property
    def _counter_rows(self) -> list[int]:
        return sorted(self.tree.counters)

    def has(self, name: str) -> bool:
        return name in self._columns

    @cached_property
    def calls(self) -> Sequence[float]:
        """By row, how many calls it stands for. NaN for a type's total that does not say."""
        stated = zip(self.numbers(attr.CALLS, -1), _unstated_calls(self.shape), strict=True)
        return [float(n) if 0 <= n < _MOST_CALLS else default for n, default in stated]

    def varying(self, name: str) -> list[Value | None]:
        """Return each row's value for an attribute that is not among its op's constants."""
        values = [given.get(name) if given else None for given in self.tree.attributes]
        for first, counters in self.tree.counters.items():
            if column := counters.get(name):
                rows = slice(first, first + len(column))
                values[rows] = [a or b for a, b in zip(values[rows], column, strict=True)]
        return values

    def largest(self, name: str) -> int:
        """Return the largest value that any row has for a whole-number attribute, or else 0."""
        return max((value for value in self.varying(name) if type(value) is int), default=0)

    @cached_property
    def _columns(self) -> dict[str, dict[int, Column]]:
        """The stretches of rows that have each attribute, by their first row."""
        columns: dict[str, dict[int, Column]] = defaultdict(dict)
        for first, counters in self.tree.counters.items():
            for name, column in counters.items():
                columns[name][first] = column
        for row in compress(range(len(self.tree)), self.tree.attributes):
            for name, value in (self.tree.attributes[row] or {}).items():
                columns[name][row] = [value]
        return columns

    @cached_property
    def _all_own_ns(self) -> int:
        return sum(self.shape.op_rows.of(self.own_ns))

    @property
    def _one_run(self) -> bool:
        """Whether it is plain that no two ops ran at once."""
        if self.is_sequential:
            return True
        rows = self.shape.op_rows.numbers
        return not rows or self.tree.in_order.get(rows[0]) == rows[-1] + 1

    @cached_property
    def _pieces(self) -> _Pieces:
        op_rows, nested = self.shape.op_rows, self.shape.nested
        starts_ns = op_rows.of(self.tree.starts_ns)
        ends_ns = list(map(add, starts_ns, op_rows.of(self.tree.durations_ns)))
        if not nested:
            return _Pieces(op_rows.numbers, starts_ns, ends_ns)
        pieces: list[tuple[int, int, int]] = []
        for row, start_ns, end_ns in zip(op_rows.numbers, starts_ns, ends_ns, strict=True):
            own = Cover([start_ns], [end_ns])
            own = own.without(self.cover(nested[row])) if row in nested else own
            pieces += ((row, *piece) for piece in zip(*own, strict=True))
        return _Pieces(*zip(*pieces, strict=True))


def known_calls(calls: float) -> float:
    """Return a sum of `Times.calls` as it is stored, where 0 stands for unknown."""
    return 0.0 if isnan(calls) else calls


@once_per_shape
def _unstated_calls(shape: Roles) -> list[float]:
    return [nan if is_type_total(op) else 1.0 for op in shape.ops]


@once_per_shape
def _outermost_ops(shape: Roles) -> list[int]:
    inner = set(chain.from_iterable(shape.nested.values()))
    return [row for row in shape.op_rows.numbers if row not in inner]


def _numeric(column: Column, absent: float) -> Sequence[float]:
    if isinstance(column, array):
        return column.tolist()
    return [value if isinstance(value, int | float) else absent for value in column]
