"""Give every span a start and a length, without changing any that the file reports."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, islice, repeat
from operator import add, attrgetter, le, sub

from nputrace._model import attributes as attr
from nputrace._model.records import Leaves, Op, Schedule, Span, Timing
from nputrace._model.templates import TemplateSpans
from nputrace._model.traces import Tree
from nputrace._timeline.intervals import covered_ns
from nputrace._timeline.layout import place_template, with_timing

_APART = (Schedule.ASIDE, Schedule.OWN_CLOCK)
_MAY_OVERRUN = (Schedule.QUEUED, Schedule.ASIDE)


def place(root: Span, resolution_ns: int = 0) -> tuple[Tree, int | None, list[int]]:
    """Return the tree, the root's start on the record's clock, and the rows that overrun.

    Spans that are asynchronous, or overrun only by rounding to `resolution_ns`, are marked like the
    others, but are not in that list.
    """
    if isinstance(root.children, TemplateSpans):
        if placed := place_template(root, root.children):
            return *placed, []
        root = replace(root, children=list(root.children))
    clock_start_ns = _first_start_ns(root)
    placer = _Placer(clock_start_ns or 0, resolution_ns)
    placer.add(root, -1, 0)
    placer.link_launchers()
    return placer.tree, clock_start_ns, placer.overruns


def _first_start_ns(span: Span) -> int | None:
    if span.start_ns is not None:
        return span.start_ns
    if isinstance(span.children, Leaves):
        return min(span.children.starts_ns or (), default=None)
    children = (child for child in span.children if child.op.schedule not in _APART)
    starts = (_first_start_ns(c) if c.children else c.start_ns for c in children)
    return min((start for start in starts if start is not None), default=None)


class _Placer:
    def __init__(self, origin_ns: int, resolution_ns: int) -> None:
        self.tree = Tree()
        self.overruns: list[int] = []
        self._origin_ns, self._resolution_ns = origin_ns, resolution_ns
        self._queue_ends_ns: dict[str | None, int] = {}
        self._on_own_clock = False
        self._rows: dict[int, int] = {}  # by the id of a span
        self._launched: list[tuple[int, Span]] = []

    def add(self, span: Span, parent: int, cursor_ns: int) -> int:
        """Add a span and all below it. It starts at the cursor, unless the file knows better."""
        tree = self.tree
        known_ns = _first_start_ns(span) if span.children else span.start_ns
        start_ns = cursor_ns if known_ns is None else known_ns - self._origin_ns
        has_start = span.start_ns is not None and not self._on_own_clock
        op = with_timing(span.op, has_start, span.duration_ns is not None)
        row = tree.add(op, parent, start_ns, span.duration_ns or 0, span.attributes)
        self._rows[id(span)] = row
        if span.launcher:
            self._launched.append((row, span.launcher))
        if isinstance(span.children, Leaves):
            self._add_leaves(span.children, row, covers=span.duration_ns is None)
        elif span.children:
            children = self._add_children(span, row, start_ns)
            if span.duration_ns is None:
                inside = [n for n in children if tree.ops[n].schedule is not Schedule.ASIDE]
                cover(tree, row, inside)
            self._mark_overruns(row, children)
        return row

    def link_launchers(self) -> None:
        self.tree.launchers = {row: self._rows[id(launcher)] for row, launcher in self._launched}

    def _add_leaves(self, leaves: Leaves, parent: int, covers: bool) -> None:
        """The same as `_add_children` and what follows it, a column at a time."""
        if not leaves:
            return
        tree, durations_ns = self.tree, leaves.durations_ns
        rows, start_ns = range(len(tree), len(tree) + len(leaves)), tree.starts_ns[parent]
        if leaves.starts_ns is None:
            *starts_ns, end_ns = accumulate(durations_ns, initial=start_ns)
            in_order = True
        else:
            starts_ns = list(map(sub, leaves.starts_ns, repeat(self._origin_ns)))
            ends_ns = list(map(add, starts_ns, durations_ns))
            in_order, end_ns = all(map(le, ends_ns, islice(starts_ns, 1, None))), ends_ns[-1]
        measured = leaves.starts_ns is not None and not self._on_own_clock
        tree.ops += leaves.ops if measured else _placed(leaves.ops)
        tree.parents += repeat(parent, len(rows))
        tree.starts_ns += starts_ns
        tree.durations_ns += durations_ns
        tree.attributes += repeat(None, len(rows))
        if leaves.counters:
            tree.counters[rows.start] = leaves.counters
        if leaves.launchers:
            pairs = zip(rows, leaves.launchers, strict=True)
            self._launched += ((row, launcher) for row, launcher in pairs if launcher)
        in_order &= start_ns <= starts_ns[0]
        if covers and in_order:
            _stretch(tree, parent, end_ns, sum(durations_ns))
        elif covers:
            cover(tree, parent, rows)
        if in_order and end_ns <= start_ns + tree.durations_ns[parent]:
            tree.in_order[rows.start] = rows.stop
        else:
            self._mark_overruns(parent, rows)

    def _add_children(self, span: Span, row: int, start_ns: int) -> list[int]:
        starts, durations = self.tree.starts_ns, self.tree.durations_ns
        children, cursor_ns = [], start_ns
        for child in span.children:
            schedule, lane = child.op.schedule, child.op.lane
            if schedule is Schedule.QUEUED:
                added = self.add(child, row, max(start_ns, self._queue_ends_ns.get(lane, start_ns)))
                self._queue_ends_ns[lane] = starts[added] + durations[added]
            elif schedule is Schedule.OWN_CLOCK:
                added = self._add_on_own_clock(child, row, start_ns)
            else:
                added = self.add(
                    child, row, start_ns if schedule is Schedule.PARALLEL else cursor_ns
                )
                cursor_ns = max(cursor_ns, starts[added] + durations[added])
            children.append(added)
        return children

    def _add_on_own_clock(self, span: Span, parent: int, start_ns: int) -> int:
        """Distances within it are kept, but no start in it is a measurement on this timeline."""
        outer = self._origin_ns, self._on_own_clock
        self._origin_ns, self._on_own_clock = (_first_start_ns(span) or 0) - start_ns, True
        row = self.add(span, parent, start_ns)
        self._origin_ns, self._on_own_clock = outer
        return row

    def _mark_overruns(self, row: int, children: Sequence[int]) -> None:
        tree = self.tree
        starts, durations = tree.starts_ns, tree.durations_ns
        start_ns, end_ns = starts[row], starts[row] + durations[row]
        for earlier, child in enumerate(children):
            if starts[child] < start_ns or starts[child] + durations[child] > end_ns:
                tree.annotate(child, {attr.OVERRUNS_PARENT: True})
                op = tree.ops[child]
                excess_ns = max(start_ns - starts[child], starts[child] + durations[child] - end_ns)
                # An inferred start carries the rounding of every sibling before it.
                steps = 2 if op.timing is Timing.MEASURED else 2 + earlier
                if op.schedule not in _MAY_OVERRUN and excess_ns > steps * self._resolution_ns:
                    self.overruns.append(child)


def _placed(ops: Sequence[Op]) -> Sequence[Op]:
    if Timing.MEASURED not in set(map(attrgetter("timing"), ops)):
        return ops
    return [with_timing(op, has_start=False, has_duration=True) for op in ops]


def cover(tree: Tree, row: int, children: Sequence[int]) -> None:
    """Stretch a span to the end of its children, and say how busy it was if they leave gaps."""
    starts_ns, durations_ns = tree.starts_ns, tree.durations_ns
    intervals = [(starts_ns[child], starts_ns[child] + durations_ns[child]) for child in children]
    end_ns = max([starts_ns[row], *(child_end_ns for _, child_end_ns in intervals)])
    _stretch(tree, row, end_ns, covered_ns(intervals, starts_ns[row], end_ns))


def _stretch(tree: Tree, row: int, end_ns: int, busy_ns: int) -> None:
    tree.durations_ns[row] = end_ns - tree.starts_ns[row]
    if busy_ns < tree.durations_ns[row]:
        tree.annotate(row, {attr.BUSY_NS: busy_ns})
