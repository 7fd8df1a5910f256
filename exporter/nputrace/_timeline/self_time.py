"""Each span's self time, which counts nested time only once."""

from collections.abc import Sequence
from itertools import accumulate, chain
from operator import add, sub

from nputrace._model.columns import Picker, picker
from nputrace._model.shapes import Shape, memoised
from nputrace._model.trees import Tree
from nputrace._timeline.intervals import covered_ns


def self_times_ns(tree: Tree) -> Sequence[int]:
    """Return each row's duration, less the time inside it that any of its children covers."""
    starts_ns, durations_ns = tree.starts_ns, tree.durations_ns
    by_parent, firsts, ends = _children_by_parent(tree.shape)
    running_ns = list(accumulate(by_parent(durations_ns), initial=0))
    self_ns = list(map(sub, durations_ns, map(sub, ends(running_ns), firsts(running_ns))))
    for row in tree.irregular:
        children = tree.shape.children[row]
        inner_starts_ns = [starts_ns[child] for child in children]
        inner_ends_ns = map(add, inner_starts_ns, map(durations_ns.__getitem__, children))
        extent_ns = starts_ns[row], starts_ns[row] + durations_ns[row]
        self_ns[row] = durations_ns[row] - covered_ns(inner_starts_ns, inner_ends_ns, *extent_ns)
    return self_ns


@memoised
def _children_by_parent(shape: Shape) -> tuple[Picker, Picker, Picker]:
    """Pick all children in the order of their parents, and where each parent's begin and end."""
    groups = [shape.children.get(row, ()) for row in range(len(shape.ops))]
    edges = list(accumulate(map(len, groups), initial=0))
    return picker(chain.from_iterable(groups)), picker(edges[:-1]), picker(edges[1:])
