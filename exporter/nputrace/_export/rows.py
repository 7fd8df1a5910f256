"""Encode the names and attributes of a tree's rows, in any format whose pieces can be joined.

What inferences share is encoded once, and counters are encoded a column at a time.
"""

from collections.abc import Callable, Mapping, Sequence
from operator import add
from typing import NamedTuple

from nputrace._model.columns import Column
from nputrace._model.records import Attributes, Op
from nputrace._model.shapes import Shape, memoised
from nputrace._model.trees import RowAttributes, Tree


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
    encoded = list(_ops(shape, encoder))
    for row, own in attributes.items():
        encoded[row] += encoder.encode_attributes(own)
    return encoded
