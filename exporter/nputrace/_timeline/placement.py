"""Give every span a start and a duration, without changing any that the file reports.

The placer visits only the subtrees that lack a time. Which those are follows from the shape, so it
is planned once for all inferences of a model.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain, compress, count, repeat
from operator import add, sub
from typing import NamedTuple

from nputrace._model import attributes as attr
from nputrace._model.columns import Column, Picker, picker
from nputrace._model.records import Op, RawSpan, Schedule, Timing, retimed
from nputrace._model.shapes import Shape, memoised, shared_shape
from nputrace._model.trees import Tree, flatten
from nputrace._timeline.intervals import covered_ns
from nputrace._timeline.nesting import find_overlaps_and_overruns

#: The starts of these spans say nothing about when their parent began.
_APART = (Schedule.ASIDE, Schedule.OWN_CLOCK)
_FEW_ROWS = 3
# Looking a member up in its enum is slow.
_SEQUENTIAL, _PARALLEL = Schedule.SEQUENTIAL, Schedule.PARALLEL
_QUEUED, _OWN_CLOCK = Schedule.QUEUED, Schedule.OWN_CLOCK


def place(root: RawSpan) -> tuple[Tree, int | None]:
    """Return the placed tree, and the root's start on the record's clock if the file gives one."""
    tree = flatten(root)
    plan = _plan(tree.shape)
    placer = _Placer(tree, plan)
    clock_start_ns = placer.known_start_ns(0)
    placer.place(0, 0)
    tree.shape = plan.shape or tree.shape
    tree.starts_ns, tree.durations_ns = placer.starts_ns, placer.durations_ns
    if clock_start_ns:
        tree.starts_ns = [start_ns - clock_start_ns for start_ns in placer.starts_ns]
    find_overlaps_and_overruns(tree)
    if 0 in placer.busy_ns:
        tree.annotate({attr.BUSY_NS: placer.busy_ns.pop(0)})
    if placer.busy_ns:
        _add_counter(tree, attr.BUSY_NS, placer.busy_ns)
    if tree.overruns:
        _add_counter(tree, attr.OVERRUNS_PARENT, dict.fromkeys(tree.overruns, True))
    return tree, clock_start_ns


def _add_counter(tree: Tree, name: str, by_row: Mapping[int, int]) -> None:
    column: Column = list(map(by_row.get, range(len(tree))))
    tree.counters = {**tree.counters, name: column}


class _Plan(NamedTuple):
    #: The shape once placed, whose ops say which of their times were inferred. None if the same.
    shape: Shape | None
    #: The row after the last one in each row's subtree.
    ends: list[int]
    #: The rows whose earliest start a span takes: its own, or else the nearest inside it.
    anchors: dict[int, Sequence[int]]
    #: The rows that have a span inside them whose times must be worked out.
    unsettled: set[int]
    #: The rows in which everything goes end to end, and only the innermost spans have durations.
    #: Each picks the end of every span inside it from the running sum of those durations.
    sequences: dict[int, Picker]
    #: For a span without a duration, picks the children that it must cover.
    covered: dict[int, Picker]


@memoised
def _plan(shape: Shape) -> _Plan:
    ops, has_start, has_duration = shape.ops, shape.has_start, shape.has_duration
    placed = shared_shape(_retimed_ops(shape), shape.parents)
    ends = list(range(1, len(ops) + 1))
    plan = _Plan(None if placed is shape else placed, ends, {}, set(), {}, {})
    plan.anchors.update((row, (row,)) for row in compress(count(), has_start))
    can_queue = any(op.schedule is _QUEUED and not has_start[row] for row, op in enumerate(ops))
    moved = (_OWN_CLOCK, _QUEUED) if can_queue else (_OWN_CLOCK,)
    sequences: set[int] = set()

    def is_settled(row: int) -> bool:
        is_known = has_start[row] and has_duration[row] and ops[row].schedule not in moved
        return bool(is_known) and row not in plan.unsettled

    def follows(row: int) -> bool:
        is_plain = row not in shape.children or (row in sequences and not has_duration[row])
        return is_plain and not has_start[row] and ops[row].schedule is _SEQUENTIAL

    for row, children in sorted(shape.children.items(), reverse=True):
        plan.ends[row] = plan.ends[children[-1]]
        if not has_start[row]:
            found = (plan.anchors.get(n, ()) for n in children if ops[n].schedule not in _APART)
            if anchors := list(chain.from_iterable(found)):
                plan.anchors[row] = anchors
        if not has_duration[row]:
            plan.covered[row] = picker(n for n in children if ops[n].schedule is not Schedule.ASIDE)
        if all(map(follows, children)):
            sequences.add(row)
        if not all(map(is_settled, children)):
            plan.unsettled.add(row)
    for row in sequences:
        # Row by row is quicker for a short one.
        if shape.parents[row] not in sequences and plan.ends[row] - row > _FEW_ROWS:
            first = row + 1
            plan.sequences[row] = picker(end - first for end in plan.ends[first : plan.ends[row]])
    return plan


def _retimed_ops(shape: Shape) -> tuple[Op, ...]:
    """Return a shape's ops, with `derived` or `placed` timing where a time had to be inferred.

    A span without a duration is derived. One without a start, or with a start on another clock, is
    placed.
    """
    ops, on_own_clock = list(shape.ops), set[int]()
    for row, (op, parent) in enumerate(zip(shape.ops, shape.parents, strict=True)):
        if parent in on_own_clock or (row and op.schedule is _OWN_CLOCK):
            on_own_clock.add(row)
        if op.timing is not Timing.MEASURED:
            continue
        if not shape.has_duration[row]:
            ops[row] = retimed(op, Timing.DERIVED)
        elif not shape.has_start[row] or row in on_own_clock:
            ops[row] = retimed(op, Timing.PLACED)
    return tuple(ops)


class _Placer:
    """Fills in the unknown times of one tree, on the record's clock."""

    def __init__(self, tree: Tree, plan: _Plan) -> None:
        self.starts_ns, self.durations_ns = list(tree.starts_ns), list(tree.durations_ns)
        #: How long the children of a derived span ran, where they leave gaps in it.
        self.busy_ns: dict[int, int] = {}
        self._shape, self._plan = tree.shape, plan
        self._queue_ends_ns: dict[str | None, int] = {}

    def known_start_ns(self, row: int) -> int | None:
        """Return the start that the file gives for a span, or else for the first span in it."""
        anchors = self._plan.anchors.get(row)
        return min(map(self.starts_ns.__getitem__, anchors)) if anchors else None

    def place(self, row: int, start_ns: int) -> int:
        """Place a span and all below it, at this start unless the file has one. Return its end."""
        plan = self._plan
        if self._shape.has_start[row]:
            start_ns = self.starts_ns[row]
        elif row in plan.anchors:
            start_ns = min(map(self.starts_ns.__getitem__, plan.anchors[row]))
        self.starts_ns[row] = start_ns
        if row in plan.sequences:
            self._lay_end_to_end(row, start_ns)
            return start_ns + self.durations_ns[row]
        if row in plan.unsettled:
            self._place_children(row, start_ns)
        if children := plan.covered.get(row):
            inner = children(self.starts_ns), children(self.durations_ns)
            self.durations_ns[row], busy_ns = covering(start_ns, *inner)
            if busy_ns < self.durations_ns[row]:
                self.busy_ns[row] = busy_ns
        return start_ns + self.durations_ns[row]

    def _place_children(self, parent: int, start_ns: int) -> None:
        ops, cursor_ns = self._shape.ops, start_ns
        for row in self._shape.children[parent]:
            schedule = ops[row].schedule
            if schedule is _QUEUED:
                free_ns = max(start_ns, self._queue_ends_ns.get(ops[row].lane, start_ns))
                self._queue_ends_ns[ops[row].lane] = self.place(row, free_ns)
            elif schedule is _OWN_CLOCK:
                if (known_ns := self.known_start_ns(row)) is not None:
                    rows, shift_ns = slice(row, self._plan.ends[row]), start_ns - known_ns
                    self.starts_ns[rows] = map(add, self.starts_ns[rows], repeat(shift_ns))
                self.place(row, start_ns)
            else:
                end_ns = self.place(row, start_ns if schedule is _PARALLEL else cursor_ns)
                if end_ns > cursor_ns:
                    cursor_ns = end_ns

    def _lay_end_to_end(self, row: int, start_ns: int) -> None:
        """Place the spans below a row one after another, using one running sum of their durations.

        This is a faster equivalent of `_place_children`, for spans that have no starts.
        """
        rows = slice(row + 1, self._plan.ends[row])
        running_ns = list(accumulate(self.durations_ns[rows], initial=start_ns))
        self.durations_ns[rows] = map(sub, self._plan.sequences[row](running_ns), running_ns)
        end_ns = running_ns.pop()
        self.starts_ns[rows] = running_ns
        if not self._shape.has_duration[row]:
            self.durations_ns[row] = end_ns - start_ns


def covering(
    start_ns: int, starts_ns: Sequence[int], durations_ns: Iterable[int]
) -> tuple[int, int]:
    """Return the duration of a span that lasts until these children end, and how long they ran."""
    ends_ns = list(map(add, starts_ns, durations_ns))
    end_ns = max([start_ns, *ends_ns])
    return end_ns - start_ns, covered_ns(starts_ns, ends_ns, start_ns, end_ns)
