"""Place the spans of a template a column at a time. The result is that of `placement.place`.

Each pass appends the figures that it works out to a pool, from which later passes pick, since
picking is done in C and assigning by position is not.
"""

from collections.abc import Sequence
from itertools import accumulate, repeat
from operator import add, le, sub
from typing import NamedTuple

from nputrace._model import attributes as attr
from nputrace._model.records import Column, Op, Schedule, Span, Timing, retimed
from nputrace._model.templates import Picker, Template, TemplateSpans, once_per_template, picker
from nputrace._model.traces import Tree
from nputrace._timeline.intervals import GroupSums, covered_ns

_IN_PLACE = (Schedule.SEQUENTIAL, Schedule.PARALLEL)
_ON_THE_CLOCK = {*_IN_PLACE, Schedule.QUEUED}


def place_template(root: Span, spans: TemplateSpans) -> tuple[Tree, int | None] | None:
    """The tree and its start on the record's clock. None if the spans must be placed one by one."""
    known = root.start_ns is not None, root.duration_ns is not None
    layout = _layout(spans.template, root.op, *known)
    return layout.place(root, spans) if layout.is_supported else None


class _Cover(NamedTuple):
    """A span that takes its start or its length from children that may leave gaps or overlap."""

    row: int
    starts: Picker | None  # None if they all start with it
    durations: Picker


class _Starts(NamedTuple):
    """Spans of one depth that have no start."""

    #: How far each moves its next sibling: by its length, or not at all if they are parallel.
    steps: Picker
    #: For each parent: its start, and the position of its first child among the steps.
    parent_starts: Picker
    firsts: Picker
    #: For each span, the position of its parent among those.
    groups: Picker


class _Layout:
    def __init__(self, below: Template, root: Op, has_start: bool, has_duration: bool) -> None:
        starts, durations = [has_start, *below.has_start], [has_duration, *below.has_duration]
        ops = list(map(with_timing, [root, *below.ops], starts, durations))
        parents = [-1, *(parent + 1 for parent in below.parents)]
        self._template = Template(ops, parents, [None, *below.attributes], starts, durations)
        self._children = self._template.children()
        del self._children[-1]
        # Whether the file has a start for it, or for anything in it.
        self._anchored, depths = list(starts), [0] * len(ops)
        for row in reversed(range(1, len(ops))):
            self._anchored[parents[row]] |= self._anchored[row]
        self._levels: dict[int, list[int]] = {}  # the parents at each depth
        for row in sorted(self._children):
            depths[row] = depths[parents[row]] + 1 if row else 0
            self._levels.setdefault(depths[row], []).append(row)
        self.is_supported = all(map(self._are_alike, self._children.values()))
        # Where each row's start and length are in the pools. Position `size` holds a zero.
        self._start_at, self._duration_at = list(range(len(ops))), list(range(len(ops)))
        self._bottom_up = self._plan_lengths()
        self._top_down = self._plan_starts()
        self._starts, self._durations = picker(self._start_at), picker(self._duration_at)
        self._plan_checks()

    def _are_alike(self, rows: list[int]) -> bool:
        """Whether one rule places all of these siblings."""
        schedules = {self._template.ops[row].schedule for row in rows}
        if any(self._anchored[row] for row in rows):
            return all(self._anchored[row] for row in rows) and schedules <= _ON_THE_CLOCK
        return len(schedules) == 1 and schedules.issubset(_IN_PLACE)

    def _is_sequence(self, parent: int) -> bool:
        """Whether its children have no starts, and so go end to end."""
        first, ops = self._children[parent][0], self._template.ops
        return not self._anchored[first] and ops[first].schedule is Schedule.SEQUENTIAL

    def _is_disjoint(self, parent: int) -> bool:
        """The reader has checked this of spans that have both of their times."""
        rows, template = self._children[parent], self._template
        measured = all(template.has_start[row] and template.has_duration[row] for row in rows)
        return len(rows) == 1 or measured or self._is_sequence(parent)

    def _plan_lengths(self) -> list[GroupSums | _Cover]:
        template, passes = self._template, list[GroupSums | _Cover]()
        free = len(template.ops) + 1
        for depth in sorted(self._levels, reverse=True):
            summed = []  # derived spans whose children lie end to end
            for row in self._levels[depth]:
                rows = self._children[row]
                anchored = self._anchored[rows[0]]
                if not template.has_duration[row] and self._is_sequence(row):
                    summed.append(row)
                elif not template.has_duration[row] or (anchored and not template.has_start[row]):
                    lengths = picker(self._duration_at[child] for child in rows)
                    passes.append(_Cover(row, picker(rows) if anchored else None, lengths))
            if summed:
                groups = [[self._duration_at[n] for n in self._children[row]] for row in summed]
                passes.append(GroupSums(groups))
                for position, row in enumerate(summed, free):
                    self._duration_at[row] = position
                free += len(summed)
        return passes

    def _plan_starts(self) -> list[_Starts]:
        zero, passes = len(self._template.ops), []
        free = zero
        for _, level in sorted(self._levels.items()):
            if not (parents := [p for p in level if not self._anchored[self._children[p][0]]]):
                continue
            rows = [(n, p, row) for n, p in enumerate(parents) for row in self._children[p]]
            steps = (self._duration_at[row] if self._is_sequence(p) else zero for _, p, row in rows)
            firsts = accumulate((len(self._children[p]) for p in parents[:-1]), initial=0)
            parent_starts = picker(self._start_at[parent] for parent in parents)
            groups = picker(number for number, _, _ in rows)
            passes.append(_Starts(picker(steps), parent_starts, picker(firsts), groups))
            for position, (_, _, row) in enumerate(rows, free):
                self._start_at[row] = position
            free += len(rows)
        return passes

    def _plan_checks(self) -> None:
        """Only some children can be the first to leave their parent."""
        template, early, late = self._template, list[int](), list[int]()
        for parent, rows in self._children.items():
            is_disjoint = self._is_disjoint(parent)
            if template.has_start[parent] and self._anchored[rows[0]]:
                early += rows[:1] if is_disjoint else rows
            if template.has_duration[parent]:
                late += rows[-1:] if is_disjoint else rows
            if not is_disjoint:
                template.overlapping.add(parent)
            elif not any(row in self._children for row in rows):
                template.in_order[rows[0]] = rows[-1] + 1
        self._early = picker(early), picker(template.parents[row] for row in early)
        self._late = picker(late), picker(template.parents[row] for row in late)

    def place(self, root: Span, spans: TemplateSpans) -> tuple[Tree, int | None] | None:
        template = self._template
        starts, lengths = [root.start_ns or 0, *spans.starts_ns], [root.duration_ns or 0]
        lengths += *spans.durations_ns, 0
        busy_ns: dict[int, int] = {}
        for step in self._bottom_up:
            if isinstance(step, GroupSums):
                lengths += step.of(lengths)
            else:
                self._cover(step, starts, lengths, busy_ns)
        origin_ns = starts[0]
        if origin_ns:
            starts = list(map(sub, starts, repeat(origin_ns)))
        for level in self._top_down:
            sums = list(accumulate(level.steps(lengths), initial=0))
            shifts = list(map(sub, level.parent_starts(starts), level.firsts(sums)))
            starts += map(add, level.groups(shifts), sums)
        starts, lengths = list(self._starts(starts)), list(self._durations(lengths))
        if not self._is_contained(starts, lengths):
            return None
        counters: dict[str, Column] = dict(spans.counters)
        attributes = [root.attributes, *spans.template.attributes]
        tree = Tree(template.ops, template.parents, starts, lengths, attributes, template=template)
        if 0 in busy_ns:
            tree.annotate(0, {attr.BUSY_NS: busy_ns.pop(0)})
        if busy_ns:
            counters[attr.BUSY_NS] = list(map(busy_ns.get, range(1, len(starts))))
        tree.counters, tree.in_order = {1: counters} if counters else {}, template.in_order
        return tree, origin_ns if self._anchored[0] else None

    def _cover(
        self, step: _Cover, starts: list[int], lengths: list[int], busy_ns: dict[int, int]
    ) -> None:
        row, template, inner_lengths = step.row, self._template, step.durations(lengths)
        if not step.starts:
            lengths[row] = max(inner_lengths)
            return
        inner_starts = step.starts(starts)
        if not template.has_start[row]:
            starts[row] = min(inner_starts)
        if template.has_duration[row]:
            return
        if row in template.overlapping:
            ends = list(map(add, inner_starts, inner_lengths))
            end_ns = max(ends)
            covered = covered_ns(zip(inner_starts, ends, strict=True), starts[row], end_ns)
        else:
            end_ns, covered = inner_starts[-1] + inner_lengths[-1], sum(inner_lengths)
        lengths[row] = end_ns - starts[row]
        if covered < lengths[row]:
            busy_ns[row] = covered

    def _is_contained(self, starts: Sequence[int], lengths: Sequence[int]) -> bool:
        (early, their_parents), late = self._early, self._late
        ends = (map(add, rows(starts), rows(lengths)) for rows in late)
        return all(map(le, their_parents(starts), early(starts))) and all(map(le, *ends))


def with_timing(op: Op, has_start: bool, has_duration: bool) -> Op:
    """A span that lacks a start or a length is no longer a measurement."""
    if op.timing is not Timing.MEASURED or (has_start and has_duration):
        return op
    return retimed(op, Timing.PLACED if has_duration else Timing.DERIVED)


_layout = once_per_template(_Layout)
