"""Find where the spans of a placed tree do not nest strictly."""

from collections.abc import Iterator
from itertools import chain, compress
from operator import add, gt
from typing import NamedTuple

from nputrace._model.columns import Picker, picker
from nputrace._model.records import Schedule, Timing
from nputrace._model.shapes import Shape, memoised
from nputrace._model.trees import Tree

_MAY_OVERRUN = (Schedule.QUEUED, Schedule.ASIDE)


class _Edges(NamedTuple):
    """Pairs of edges that are in order if spans nest strictly, picked from the starts and the ends.

    Each span must end before its next sibling begins. Children that follow one another are inside
    their parent if the first and the last are.
    """

    earlier: Picker
    later: Picker
    #: The parent that each pair is about. The pairs of siblings come first.
    parents: list[int]
    sibling_pairs: int


@memoised
def _edges(shape: Shape) -> _Edges:
    size, families = len(shape.ops), shape.children
    elders = list(chain.from_iterable(rows[:-1] for rows in families.values()))
    earlier = [size + row for row in elders]
    later = list(chain.from_iterable(rows[1:] for rows in families.values()))
    parents = list(map(shape.parents.__getitem__, elders))
    for parent, rows in families.items():
        earlier += parent, size + rows[-1]
        later += rows[0], size + parent
        parents += parent, parent
    return _Edges(picker(earlier), picker(later), parents, len(elders))


def find_overlaps_and_overruns(tree: Tree) -> None:
    """Record in the tree which spans have overlapping children, and which overrun their parent."""
    pairs, starts_ns = _edges(tree.shape), tree.starts_ns
    ends_ns = list(map(add, starts_ns, tree.durations_ns))
    edges_ns = [*starts_ns, *ends_ns]
    disordered = list(map(gt, pairs.earlier(edges_ns), pairs.later(edges_ns)))
    if True not in disordered:
        return
    tree.overlapping = frozenset(compress(pairs.parents, disordered[: pairs.sibling_pairs]))
    tree.overruns = frozenset(
        row
        for parent in set(compress(pairs.parents, disordered))
        for row in tree.shape.children[parent]
        if starts_ns[row] < starts_ns[parent] or ends_ns[row] > ends_ns[parent]
    )


def unexplained_overruns(tree: Tree, resolution_ns: int) -> Iterator[int]:
    """Yield the rows that overrun their parent, unless they are asynchronous or merely rounded."""
    starts_ns, durations_ns = tree.starts_ns, tree.durations_ns
    for parent in sorted({tree.parents[row] for row in tree.overruns}):
        start_ns, end_ns = starts_ns[parent], starts_ns[parent] + durations_ns[parent]
        for earlier, row in enumerate(tree.shape.children[parent]):
            op = tree.ops[row]
            excess_ns = max(start_ns - starts_ns[row], starts_ns[row] + durations_ns[row] - end_ns)
            # An inferred start carries the rounding of every sibling before it.
            steps = 2 if op.timing is Timing.MEASURED else 2 + earlier
            if op.schedule not in _MAY_OVERRUN and excess_ns > steps * resolution_ns:
                yield row
