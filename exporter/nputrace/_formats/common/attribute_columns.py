"""Store the attributes of a table's spans as columns, which later stages handle faster."""

from collections.abc import Iterable
from itertools import chain, repeat

from nputrace._model.records import RawSpan
from nputrace._model.trees import ANY_PARENT, RowAttributes, Tree, flatten

#: With more names than this, few spans can have each, and columns would be mostly empty.
_MAX_COLUMNS = 64


def as_columns(children: Iterable[RawSpan]) -> Tree:
    """Return a root's children as a tree, with a column for each of their attributes.

    Columns give all spans' attributes one order. Spans that disagree on it keep their mappings.
    """
    tree = flatten(RawSpan(ANY_PARENT, None, None, children))
    orders = sorted(dict.fromkeys(map(tuple, tree.attributes.values())), key=len, reverse=True)
    names = list(dict.fromkeys(chain(*orders)))
    if len(names) <= _MAX_COLUMNS and all(sorted(own, key=names.index) == [*own] for own in orders):
        rows = list(map(tree.attributes.get, range(len(tree)), repeat({})))
        tree.counters = {name: [row.get(name) for row in rows] for name in names}
        tree.attributes = RowAttributes()
    return tree
