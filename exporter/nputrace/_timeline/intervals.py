"""Each span's own time, so that nested time is never counted twice."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from nputrace._model.traces import Tree


def own_times_ns(tree: Tree) -> Sequence[int]:
    """For each row, its length less the time inside it that any of its children covers."""
    starts_ns, durations_ns = tree.starts_ns, tree.durations_ns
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
