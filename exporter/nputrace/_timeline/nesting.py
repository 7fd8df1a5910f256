"""Find where the spans of a placed tree do not nest strictly."""

from collections.abc import Iterator
from itertools import chain, compress
from operator import add, gt, lt
from typing import NamedTuple

from nputrace._model.columns import Picker, picker
from nputrace._model.records import Schedule, Timing
from nputrace._model.shapes import Shape, memoised
from nputrace._model.trees import Tree

_MAY_OVERRUN = (Schedule.QUEUED, Schedule.ASIDE)


class _Neighbours(NamedTuple):
    """Picks the rows that are compared: adjacent siblings, and each parent with its outer two."""

    earlier: Picker
    later: Picker
    parents: Picker
    firsts: Picker
    lasts: Picker


@memoised
def _neighbours(shape: Shape) -> _Neighbours:
    families = shape.children.values()
    return _Neighbours(
        picker(chain.from_iterable(rows[:-1] for rows in families)),
        picker(chain.from_iterable(rows[1:] for rows in families)),
        picker(shape.children),
        picker(rows[0] for rows in families),
        picker(rows[-1] for rows in families),
    )


def find_overlaps_and_overruns(tree: Tree) -> None:
    """Set `tree.overlapping` and `tree.overruns`."""
    pick, children, starts_ns = _neighbours(tree.shape), tree.shape.children, tree.starts_ns
    ends_ns = list(map(add, starts_ns, tree.durations_ns))
    overlaps = map(gt, pick.earlier(ends_ns), pick.later(starts_ns))
    tree.overlapping = frozenset(compress(pick.later(tree.parents), overlaps))
    # Children that follow one another are inside their parent if the first and the last are.
    suspects = tree.overlapping.union(
        compress(children, map(lt, pick.firsts(starts_ns), pick.parents(starts_ns))),
        compress(children, map(gt, pick.lasts(ends_ns), pick.parents(ends_ns))),
    )
    tree.overruns = frozenset(
        row
        for parent in suspects
        for row in children[parent]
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
