"""Encode the names and attributes of a tree's rows, in any format whose pieces can be joined.

What is constant about an op or a template is encoded once, and counters a column at a time.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress, count
from operator import add
from typing import NamedTuple

from nputrace._model.records import Attributes, Column, Op
from nputrace._model.templates import Template, once_per_template
from nputrace._model.traces import Tree


class RowEncoder(NamedTuple):
    #: It must cache its results.
    encode_op: Callable[[Op], bytes]
    encode_attributes: Callable[[Attributes], bytes]
    encode_counters: Callable[[Mapping[str, Column]], Sequence[Sequence[bytes]]]

    def encode(self, tree: Tree) -> list[bytes]:
        if tree.template:
            encoded = list(_template_rows(tree.template, self))
            encoded[0] += self.encode_attributes(tree.attributes[0] or {})
        else:
            encoded = _rows(tree, self)
        for first, counters in tree.counters.items():
            columns = self.encode_counters(counters)
            rows = slice(first, first + len(columns[0]))
            if len(columns) == 1:  # faster than joining
                encoded[rows] = map(add, encoded[rows], columns[0])
            else:
                encoded[rows] = map(b"".join, zip(encoded[rows], *columns, strict=True))
        return encoded


def _rows(tree: Tree | Template, encoder: RowEncoder) -> list[bytes]:
    encoded = list(map(encoder.encode_op, tree.ops))
    for row in compress(count(), tree.attributes):
        encoded[row] += encoder.encode_attributes(tree.attributes[row] or {})
    return encoded


_template_rows = once_per_template(_rows)
