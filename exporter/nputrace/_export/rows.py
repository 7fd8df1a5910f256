"""Encode the names and attributes of a tree's rows, in any format whose pieces can be joined.

What inferences share is encoded once, and counters are encoded a column at a time.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import add
from typing import NamedTuple

from nputrace._model.columns import Column
from nputrace._model.records import Attributes, Op
from nputrace._model.shapes import Shape, memoised
from nputrace._model.trees import RowAttributes, Tree

_MANY_ROWS = 16


class RowEncoder(NamedTuple):
    #: This function must cache its results.
    encode_op: Callable[[Op], bytes]
    encode_attributes: Callable[[Attributes], bytes]
    encode_counters: Callable[[Mapping[str, Column]], Sequence[Sequence[bytes]]]

    def encode(self, tree: Tree) -> list[bytes]:
        if tree.attributes:
            shared = _with_attributes(tree.attributes, tree.shape, self)
        else:
            shared = _ops(tree.shape, self)
        columns = self.encode_counters(tree.counters) if tree.counters else ()
        if len(columns) > 1:
            encoded = list(map(b"".join, zip(shared, *columns, strict=True)))
        else:  # adding is faster than joining
            encoded = list(map(add, shared, columns[0]) if columns else shared)
        encoded[0] += self.encode_attributes(tree.about)
        return encoded


@memoised
def _ops(shape: Shape, encoder: RowEncoder) -> list[bytes]:
    return list(map(encoder.encode_op, shape.ops))


@memoised
def _with_attributes(attributes: RowAttributes, shape: Shape, encoder: RowEncoder) -> list[bytes]:
    """Encode each row's op and own attributes. Many rows with the same names go as columns."""
    encoded = list(_ops(shape, encoder))
    alike = defaultdict(list)
    for row, own in attributes.items():
        alike[tuple(own)].append(row)
    for names, rows in alike.items():
        members = list(map(attributes.__getitem__, rows))
        parts: Iterable[bytes] = map(encoder.encode_attributes, members)
        if len(rows) >= _MANY_ROWS and names:
            columns = map(list, zip(*[own.values() for own in members], strict=True))
            fields = encoder.encode_counters(dict(zip(names, columns, strict=True)))
            parts = map(b"".join, zip(*fields, strict=True))
        for row, part in zip(rows, parts, strict=True):
            encoded[row] += part
    return encoded
