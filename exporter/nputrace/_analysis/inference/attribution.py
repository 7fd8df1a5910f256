"""Divide the time of one inference among its spans. Each figure is computed when first needed."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, compress
from math import isnan, nan
from operator import add
from typing import Any, NamedTuple

from nputrace._analysis.inference.roles import (
    Level,
    Roles,
    facts,
    is_type_total,
    roles_of,
)
from nputrace._model import attributes as attr
from nputrace._model.records import Value
from nputrace._model.shapes import memoised
from nputrace._model.trees import Tree
from nputrace._timeline.intervals import Cover, covered_ns, shared_ns, union
from nputrace._timeline.self_time import self_times_ns

_MOST_CALLS = 2**53
_NUMBERS = (int, float, bool)


class _Pieces(NamedTuple):
    """The intervals of ops' self time, in which an op ran and none of its children did."""

    rows: Sequence[int]
    starts_ns: Sequence[int]
    ends_ns: Sequence[int]


class Times:
    """Divides the time of one inference among its spans."""

    def __init__(self, tree: Tree) -> None:
        self.tree, self.roles = tree, roles_of(tree.shape)
        self.latency_ns = tree.durations_ns[0]
        #: Whether spans are known to nest and never to overlap, so that lengths simply add up.
        self.is_sequential = not (tree.overlapping or tree.overruns)
        self._columns: dict[str, list[Value | None]] = {}

    @cached_property
    def own_ns(self) -> Sequence[int]:
        """Each span's self time, indexed by its row in the tree. It is valid only for ops."""
        return self_times_ns(self.tree) if self.roles.nested else self.tree.durations_ns

    @cached_property
    def busy(self) -> Cover:
        """The intervals in which any op ran."""
        if not self.tree.overruns:
            return self.cover(_outermost_ops(self.roles))
        return union(self._pieces.starts_ns, self._pieces.ends_ns)

    @cached_property
    def busy_ns(self) -> int:
        return self._all_own_ns if self.is_sequential else self.busy.length_ns

    @property
    def ops_overlap(self) -> bool:
        return self.busy_ns < self._all_own_ns

    @property
    def fit(self) -> float:
        """The factor by which ops' times must shrink to fit in the latency, or 1 if they fit.

        Ops that really overlapped, but have no start times and were laid end to end, can exceed it.
        """
        return self.latency_ns / self.busy_ns if self.busy_ns > self.latency_ns else 1.0

    def shares_ns(self) -> Sequence[float]:
        """Return how much of the latency each op accounts for, indexed by its row in the tree.

        That is its self time, except that ops which run at once divide that time equally.
        """
        if not self.ops_overlap and self.fit == 1:
            return self.own_ns
        shares_ns, fit = [0.0] * len(self.tree), self.fit
        rows, starts_ns, ends_ns = self._pieces
        for row, share_ns in zip(rows, shared_ns(starts_ns, ends_ns), strict=True):
            shares_ns[row] += share_ns * fit
        return shares_ns

    def alone_ns(self, chosen: Sequence[bool], own_ns: int) -> int:
        """Return for how long the chosen ops ran while no other op did.

        `chosen` has a flag for each row of the tree, and `own_ns` is the sum of those ops' self
        times.
        """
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
        """Return for how long at least one of the spans in these rows was running."""
        starts_ns, durations_ns = self.tree.starts_ns, self.tree.durations_ns
        if len(rows) == 1:
            return durations_ns[rows[0]]
        if self.is_sequential:
            return sum(map(durations_ns.__getitem__, rows))
        ends_ns = [starts_ns[row] + durations_ns[row] for row in rows]
        return covered_ns(map(starts_ns.__getitem__, rows), ends_ns)

    def between_ns(self, level: Level) -> int:
        if not self.tree.overruns:
            return self.covered_ns(level.rows) - self.covered_ns(level.inner)
        return self.between(level).length_ns

    def between(self, level: Level) -> Cover:
        """Return the intervals in which a level's spans ran, but no span inside them did."""
        return self.cover(level.rows).without(self.cover(level.inner))

    def numbers(self, name: str, absent: float = 0.0) -> list[float]:
        """Return a numeric attribute's value for each span, with `absent` where a span has none."""
        return [value if type(value) in _NUMBERS else absent for value in self._column(name)]

    def value(self, row: int, name: str | None) -> Value | None:
        """Return an attribute of the span in this row, whether constant or per inference."""
        if not name:
            return None
        return facts(self.tree.ops[row]).get(name) or self._column(name)[row]

    def _column(self, name: str) -> list[Any]:
        if name not in self._columns:
            self._columns[name] = self.tree.column(name)
        return self._columns[name]

    @cached_property
    def calls(self) -> Sequence[float]:
        """How many calls of its op each span stands for.

        It is NaN for a span that totals an op type without saying how many calls that covers.
        """
        stated = zip(self.numbers(attr.CALLS, -1), _unstated_calls(self.roles), strict=True)
        return [float(n) if 0 <= n < _MOST_CALLS else default for n, default in stated]

    @cached_property
    def _all_own_ns(self) -> int:
        return sum(self.roles.op_rows.of(self.own_ns))

    @cached_property
    def _pieces(self) -> _Pieces:
        op_rows, nested = self.roles.op_rows, self.roles.nested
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
    """Return a number of calls for storing, with 0 in place of NaN, which means unknown."""
    return 0.0 if isnan(calls) else calls


@memoised
def _unstated_calls(roles: Roles) -> list[float]:
    return [nan if is_type_total(op) else 1.0 for op in roles.ops]


@memoised
def _outermost_ops(roles: Roles) -> list[int]:
    inner = set(chain.from_iterable(roles.nested.values()))
    return [row for row in roles.op_rows.numbers if row not in inner]
