"""Each span's own time, so that nested time is never counted twice."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from operator import add, sub

from nputrace._model.templates import Picker, Template, once_per_template, picker
from nputrace._model.traces import Tree


class GroupSums:
    """Adds up fixed groups of a column's positions, without a Python loop."""

    def __init__(self, groups: Sequence[Sequence[int]]) -> None:
        edges = list(accumulate(map(len, groups), initial=0))
        self._members = picker(chain(*groups))
        self._firsts, self._ends = picker(edges[:-1]), picker(edges[1:])

    def of(self, column: Sequence[int]) -> Iterator[int]:
        running = list(accumulate(self._members(column), initial=0))
        return map(sub, self._ends(running), self._firsts(running))


def own_times_ns(tree: Tree) -> Sequence[int]:
    """For each row, its length less the time inside it that any of its children covers."""
    starts_ns, durations_ns = tree.starts_ns, tree.durations_ns
    if template := tree.template:
        own_ns = list(map(sub, durations_ns, _sums_of_children(template).of(durations_ns)))
        for row, pick in _overlapping_children(template):
            inner = zip(pick(starts_ns), map(add, pick(starts_ns), pick(durations_ns)), strict=True)
            end_ns = starts_ns[row] + durations_ns[row]
            own_ns[row] = durations_ns[row] - covered_ns(inner, starts_ns[row], end_ns)
        return own_ns
    own_ns = list(durations_ns)
    # Such a run is all the children of its parent, and they neither overlap nor overrun.
    for first, end in tree.in_order.items():
        own_ns[tree.parents[first]] -= sum(durations_ns[first:end])
    children: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for row in rows_out_of_order(tree):
        children[tree.parents[row]].append((starts_ns[row], starts_ns[row] + durations_ns[row]))
    for row, intervals in children.items():
        own_ns[row] -= covered_ns(intervals, starts_ns[row], starts_ns[row] + durations_ns[row])
    return own_ns


@once_per_template
def _sums_of_children(template: Template) -> GroupSums:
    children = template.children()
    return GroupSums([children.get(row, ()) for row in range(len(template.ops))])


@once_per_template
def _overlapping_children(template: Template) -> list[tuple[int, Picker]]:
    children = template.children()
    return [(row, picker(children[row])) for row in template.overlapping]


def rows_out_of_order(tree: Tree) -> Iterator[int]:
    """The rows below the root that are in none of the runs of `tree.in_order`."""
    edges = [1, *chain.from_iterable(sorted(tree.in_order.items())), len(tree)]
    return chain.from_iterable(map(range, edges[::2], edges[1::2]))


def covered_ns(intervals: Iterable[tuple[int, int]], from_ns: int, to_ns: int) -> int:
    """How much of the time between two instants lies in at least one of the intervals."""
    total_ns = 0
    for start_ns, end_ns in sorted(intervals):
        start_ns, end_ns = max(start_ns, from_ns), min(end_ns, to_ns)
        if start_ns < end_ns:
            total_ns += end_ns - start_ns
            from_ns = end_ns
    return total_ns
