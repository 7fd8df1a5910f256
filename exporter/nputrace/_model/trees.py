"""A `Tree` holds an inference's spans as columns. Every stage after the reader works on one."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from math import nan
from operator import add
from typing import Any

from nputrace._model.columns import Column, cells
from nputrace._model.records import Attributes, Op, RawSpan, Tier, Value, shared_op
from nputrace._model.shapes import Shape, memoised, shared_shape

#: Row 0 of a tree that is given as a span's children. `flatten` puts that span in its place.
ANY_PARENT = shared_op("", Tier.INFERENCE)


class RowAttributes(dict[int, Attributes]):
    """The attributes that spans below the root have besides their op's, by row.

    It never changes once it is built. Replayed inferences share one, and so share its `memo`.
    """

    @cached_property
    def memo(self) -> dict[object, object]:
        return {}

    @cached_property
    def by_name(self) -> dict[str, dict[int, Value]]:
        """The values of each attribute, by row."""
        values = defaultdict[str, dict[int, Value]](dict)
        for row, attributes in self.items():
            for name, value in attributes.items():
                values[name][row] = value
        return dict(values)

    def __reduce__(self) -> tuple[object, ...]:
        return RowAttributes, (dict(self),)


@dataclass(slots=True)
class Tree:
    """A shape, with one inference's numbers for its rows.

    A time that the shape does not know is 0. Once the tree is placed, all times are known, and
    starts count from the root's.
    """

    shape: Shape
    starts_ns: Sequence[int]
    durations_ns: Sequence[int]
    #: The root's attributes, besides its op's.
    about: Attributes = field(default_factory=dict)
    attributes: RowAttributes = field(default_factory=RowAttributes)
    #: Further attributes of the rows below the root, as whole columns. They are exported last.
    counters: Mapping[str, Column] = field(default_factory=dict)
    #: For each row that another span launched, the row of that span.
    launchers: Mapping[int, int] = field(default_factory=dict)
    #: The same for launchers that are not in this tree, until `flatten` joins the two.
    outside_launchers: Mapping[int, RawSpan] = field(default_factory=dict)
    #: Placement finds the rows whose children overlap, and the rows that leave their parent.
    overlapping: frozenset[int] = frozenset()
    overruns: frozenset[int] = frozenset()

    def __len__(self) -> int:
        return len(self.shape.ops)

    @property
    def ops(self) -> Sequence[Op]:
        return self.shape.ops

    @property
    def parents(self) -> Sequence[int]:
        return self.shape.parents

    @property
    def irregular(self) -> frozenset[int]:
        """The rows whose children overlap one another, or reach outside them."""
        return self.overlapping.union(map(self.parents.__getitem__, self.overruns))

    def annotate(self, attributes: Attributes) -> None:
        """Add attributes to the root."""
        self.about = {**self.about, **attributes}

    def extent_ns(self) -> tuple[int, int]:
        """Return the first start and the last end, which overruns can take beyond the root."""
        if not self.overruns:
            return 0, self.durations_ns[0]
        return min(self.starts_ns), max(map(add, self.starts_ns, self.durations_ns))

    def has(self, name: str) -> bool:
        """Whether any span has this attribute, other than through its op."""
        return name in self.counters or name in self.attributes.by_name or name in self.about

    def column(self, name: str) -> list[Value | None]:
        """Return each row's value of an attribute, leaving out the values that ops have."""
        values = list(cells(self.counters.get(name) or [None] * len(self)))
        for row, value in self.attributes.by_name.get(name, {}).items():
            values[row] = value
        values[0] = self.about.get(name)
        return values

    def attributes_of(self, row: int) -> dict[str, Value]:
        """Return a row's attributes, leaving out those of its op."""
        attributes = dict(self.attributes.get(row, ()) if row else self.about)
        for name, column in self.counters.items():
            if (value := column[row]) is not None and value == value:
                attributes[name] = value
        return attributes

    def __iter__(self) -> Iterator[RawSpan]:
        """Rebuild the root's children as `RawSpan`s, for readers that need not be fast."""
        return map(self._span, self.shape.children.get(0, ()))

    def _span(self, row: int) -> RawSpan:
        shape = self.shape
        return RawSpan(
            shape.ops[row],
            self.durations_ns[row] if shape.has_duration[row] else None,
            self.starts_ns[row] if shape.has_start[row] else None,
            list(map(self._span, shape.children.get(row, ()))),
            self.attributes_of(row) or None,
            self.outside_launchers.get(row),
        )


def leaves(
    ops: Sequence[Op],
    durations_ns: Sequence[int],
    starts_ns: Sequence[int] | None = None,
    counters: Mapping[str, Column] | None = None,
) -> Tree:
    """Turn a table of childless ops into a `RawSpan.children`, with no object for each row."""
    size = len(ops) + 1
    has_start = bytes([starts_ns is not None]) * size
    shape = shared_shape((ANY_PARENT, *ops), (-1, *repeat(0, len(ops))), has_start)
    columns = {name: _absent(column, 1) + column for name, column in (counters or {}).items()}
    starts_ns = [0] * size if starts_ns is None else [0, *starts_ns]
    return Tree(shape, starts_ns, [0, *durations_ns], counters=columns)


def flatten(root: RawSpan) -> Tree:
    """Turn a span and everything below it into columns."""
    below = root.children
    if not isinstance(below, Tree):
        return _Flattener(root).tree()
    shape = _rooted(below.shape, root.op, root.start_ns is not None, root.duration_ns is not None)
    starts_ns, durations_ns = list(below.starts_ns), list(below.durations_ns)
    starts_ns[0], durations_ns[0] = root.start_ns or 0, root.duration_ns or 0
    about = root.attributes or {}
    return Tree(shape, starts_ns, durations_ns, about, below.attributes, below.counters)


@memoised
def _rooted(shape: Shape, root: Op, has_start: bool, has_duration: bool) -> Shape:
    starts, durations = [has_start, *shape.has_start[1:]], [has_duration, *shape.has_duration[1:]]
    return shared_shape((root, *shape.ops[1:]), shape.parents, starts, durations)


def _absent(like: Column, size: int) -> Any:
    """Return a column of this kind that has no values."""
    return array("d", [nan]) * size if isinstance(like, array) else [None] * size


class _Flattener:
    def __init__(self, root: RawSpan) -> None:
        self._ops: list[Op] = []
        self._parents: list[int] = []
        self._starts_ns: list[int] = []
        self._durations_ns: list[int] = []
        self._has_start, self._has_duration = bytearray(), bytearray()
        self._attributes = RowAttributes()
        #: The children that came as columns, each with what must be added to its rows.
        self._pieces: list[tuple[int, Tree]] = []
        self._launchers: dict[int, RawSpan] = {}
        self._rows: dict[int, int] = {}  # by the id of a span
        self._add(root, -1)

    def _add(self, span: RawSpan, parent: int) -> None:
        self._rows[id(span)] = row = len(self._ops)
        self._ops.append(span.op)
        self._parents.append(parent)
        self._starts_ns.append(span.start_ns or 0)
        self._durations_ns.append(span.duration_ns or 0)
        self._has_start.append(span.start_ns is not None)
        self._has_duration.append(span.duration_ns is not None)
        if span.attributes:
            self._attributes[row] = span.attributes
        if span.launcher:
            self._launchers[row] = span.launcher
        if type(span.children) is Tree:
            self._add_columns(span.children, row)
        else:
            for child in span.children:
                self._add(child, row)

    def _add_columns(self, piece: Tree, parent: int) -> None:
        """Append the rows of a piece. Its row 0 is the parent, which was appended last."""
        self._ops += piece.ops[1:]
        self._parents += map(add, piece.parents[1:], repeat(parent))
        self._starts_ns += piece.starts_ns[1:]
        self._durations_ns += piece.durations_ns[1:]
        self._has_start += piece.shape.has_start[1:]
        self._has_duration += piece.shape.has_duration[1:]
        self._attributes.update((parent + row, own) for row, own in piece.attributes.items())
        self._launchers.update((parent + row, by) for row, by in piece.outside_launchers.items())
        self._pieces.append((parent, piece))

    def tree(self) -> Tree:
        shape = shared_shape(self._ops, self._parents, self._has_start, self._has_duration)
        about, counters = self._attributes.pop(0, {}), self._counters()
        launchers = {row: self._rows[id(launcher)] for row, launcher in self._launchers.items()}
        times = self._starts_ns, self._durations_ns
        return Tree(shape, *times, about, self._attributes, counters, launchers)

    def _counters(self) -> dict[str, Column]:
        counters: dict[str, Any] = {}
        for parent, piece in self._pieces:
            for name, column in piece.counters.items():
                if name not in counters:
                    counters[name] = _absent(column, len(self._ops))
                if type(counters[name]) is not type(column):
                    counters[name], column = cells(counters[name]), cells(column)
                counters[name][parent : parent + len(column)] = column
        return counters
