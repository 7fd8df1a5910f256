"""Find each profiled op's *anchors*: the model's layers that it can be matched to directly.

An op is matched by a layer's name, by a layer's position in the file, or by the order of running.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import pairwise
from operator import or_
from typing import NamedTuple

from nputrace._graph.layers import Graph
from nputrace._graph.op_types import cores_of, multiplies, plain
from nputrace._model.hints import COPY_OPS, LayerNaming, matches

_MOST_AFFIXES = 6
_PRODUCT = "product"


class ProfiledOp(NamedTuple):
    """One op of a profile, to be matched to layers. A name or type that is unknown is empty."""

    name: str
    type: str
    #: The positions of its layers in the model, and their types.
    positions: tuple[int, ...] = ()
    position_types: tuple[str, ...] = ()
    #: Whether it is a delegate's partition, which lists none of its ops.
    is_partition: bool = False


def is_compound(op: ProfiledOp, naming: LayerNaming) -> bool:
    return op.is_partition or matches(naming.compound_ops, op.type or op.name)


def is_inserted(op: ProfiledOp, naming: LayerNaming) -> bool:
    """Decide whether an op looks like a copy or conversion that the runtime added to the model."""
    is_unnamed_copy = op.name == op.type and matches(COPY_OPS, op.type)
    return is_unnamed_copy or any(matches(naming.inserted_ops, text) for text in (op.type, op.name))


def is_delegated(op: ProfiledOp, naming: LayerNaming) -> bool:
    return matches(naming.delegate_ops, op.type)


def named_layers(graph: Graph, ops: Sequence[ProfiledOp], naming: LayerNaming) -> list[list[int]]:
    """Return, for each op, the layers that it refers to by name or by position.

    Several ops may refer to one layer. A name such as `Add_3` may be a layer's whole name, or `Add`
    with a suffix from the runtime. Both readings are tried, and the one that matches more layers is
    used for all the ops.
    """
    spellings = [[_spellings(name, naming) for name in _names(op, naming)] for op in ops]

    def read(skip: int) -> list[list[int]]:
        found = []
        for op, names in zip(ops, spellings, strict=True):
            layers = (_layer(graph, op, each[skip:] or each, naming) for each in names)
            named = list(dict.fromkeys(n for n in layers if n is not None))
            is_numbered = not (any(each[-1] for each in names) or is_delegated(op, naming))
            found.append(_numbered(graph, op, naming) if is_numbered else named)
        return found

    has_affixes = any(len(each) > 1 for names in spellings for each in names)
    return max(
        map(read, range(1 + has_affixes)),
        key=lambda found: len({n for layers in found for n in layers}),
    )


def _names(op: ProfiledOp, naming: LayerNaming) -> Iterator[str]:
    """Yield the possible layer names in an op's name: all of it, then each part between separators.

    A fused op often joins its layers' names. The name of a copy that the runtime added is not
    split.
    """
    yield op.name
    if naming.separators and not is_inserted(op, naming):
        parts = re.split(naming.separators, op.name)
        yield from filter(None, parts if len(parts) > 1 else ())


def _spellings(name: str, naming: LayerNaming) -> list[str]:
    """Return a name, followed by what is left as the runtime's prefixes and suffixes come off."""
    spellings = [name]
    while naming.affixes and len(spellings) <= _MOST_AFFIXES:
        name = re.sub(naming.affixes, "", name, count=1)
        if name == spellings[-1]:
            break
        spellings.append(name)
    return spellings


def _layer(graph: Graph, op: ProfiledOp, spellings: list[str], naming: LayerNaming) -> int | None:
    """Return the layer that one of these spellings names, preferring one of the op's type."""
    found = [n for name in spellings for n in graph.named.get(name, ())]
    alike = [n for n in found if not op.type or plain(op.type) == plain(graph.layers[n].type)]
    # An inserted op is named after the layer whose data it converts.
    return next(iter(alike if alike or is_inserted(op, naming) else found), None)


def _numbered(graph: Graph, op: ProfiledOp, naming: LayerNaming) -> list[int]:
    """Return the layers that an op lists by position, or none if their types contradict it."""
    if not graph.is_numbered or len(op.positions) != len(op.position_types):
        return []
    for n, stated in zip(op.positions, op.position_types, strict=True):
        if not 0 <= n < len(graph.layers):
            return []
        actual = graph.layers[n].type
        agrees = plain(stated) == plain(actual) or (stated == "CUSTOM" and not actual.isupper())
        if naming.has_own_types:
            agrees = multiplies(actual) or not multiplies(stated)
        if not agrees:
            return []
    return list(op.positions)


def product_before(graph: Graph, layer: int, owner: Mapping[int, int]) -> list[int]:
    """Find the convolution or matrix product that was fused into the op named after `layer`.

    A runtime often names a fused convolution after its bias or activation. So this walks back
    through layers that have no op in `owner` and feed nothing else. If it reaches exactly one
    product, it returns the path from `layer` to that, and otherwise an empty list.
    """
    ways: list[list[int]] = []
    seen, reached = {layer}, [[layer]]
    for way in reached:
        for n in graph.before[way[-1]]:
            readers = set(graph.after[n]) - graph.foldable
            if n not in owner and n not in graph.foldable and n not in seen and readers <= seen:
                seen.add(n)
                (ways if graph.layers[n].is_product else reached).append([*way, n])
    return ways[0] if len(ways) == 1 else []


class Windows:
    """Works out which of the profiled ops could have run each layer of a model.

    Ops are numbered in running order, so each layer gets a range of numbers. It begins at the last
    op that ran one of the layer's ancestors, and ends at the first op that ran one of its
    descendants.
    """

    def __init__(self, graph: Graph, owner: Mapping[int, int], ops: int) -> None:
        count = len(graph.layers)
        self.earliest, self.latest = [-1] * count, [ops] * count
        for n in range(count):
            varying = (m for m in graph.before[n] if m in owner or m not in graph.foldable)
            self.earliest[n] = max((owner.get(m, self.earliest[m]) for m in varying), default=-1)
        for n in reversed(range(count)):
            varying = (m for m in graph.after[n] if m in owner or m not in graph.foldable)
            self.latest[n] = min((owner.get(m, self.latest[m]) for m in varying), default=ops)
        #: False for a table that is sorted by cost, whose order says nothing.
        self.is_ordered = all(self.earliest[n] <= op for n, op in owner.items())

    def between(self, layer: int, ops: Sequence[int]) -> Sequence[int]:
        """Return those of these sorted op numbers that ran when this layer could have."""
        if not self.is_ordered:
            return ops
        first = bisect_right(ops, self.earliest[layer])
        return ops[first : bisect_left(ops, self.latest[layer])]


def by_elimination(
    graph: Graph, ops: Mapping[int, ProfiledOp], free: Sequence[int], windows: Windows
) -> dict[int, int]:
    """Match `free` layers, which have no op yet, to ops by their types and running order.

    Between two matched layers, there must be as many unmatched ops of a type as layers of that
    type. If there are several, a layer is matched only if the graph fixes its order among them. The
    result maps layers to ops.
    """
    ops_by_type = defaultdict(list)
    for number, op in ops.items():
        types = (_PRODUCT,) if multiplies(op.type) else (plain(op.type), *cores_of(op.type))
        for name in dict.fromkeys(types):
            ops_by_type[name].append(number)
    groups = defaultdict(list)
    for n in free:
        name = _PRODUCT if graph.layers[n].is_product else plain(graph.layers[n].type)
        groups[tuple(windows.between(n, ops_by_type.get(name, ())))].append(n)
    wanted = Counter(op for candidates in groups for op in candidates)
    found = {}
    for candidates, layers in groups.items():
        if len(layers) != len(candidates) or any(wanted[op] > 1 for op in candidates):
            continue
        if len(layers) == 1:
            found[layers[0]] = candidates[0]
        elif windows.is_ordered:
            found |= {layers[n]: candidates[n] for n in _certain_places(graph, layers)}
    return found


def _certain_places(graph: Graph, layers: Sequence[int]) -> Iterator[int]:
    """Yield the indexes in `layers` of those whose running order among the others is fixed.

    Such a layer depends on all that come before it, and all that come after it depend on it.
    """
    bits = {n: 1 << place for place, n in enumerate(layers)}
    needs: dict[int, int] = {}
    for n in range(layers[0], layers[-1] + 1):
        needs[n] = reduce(or_, (needs.get(m, 0) for m in graph.before[n]), bits.get(n, 0))
    all_later_need = -1
    for place, n in reversed(list(enumerate(layers))):
        if needs[n] == 2 * bits[n] - 1 and all_later_need & bits[n]:
            yield place
        all_later_need &= needs[n]


def by_order(
    graph: Graph, ops: Mapping[int, ProfiledOp], free: Sequence[int], naming: LayerNaming
) -> dict[int, int]:
    """Match the n-th op of each type to the n-th `free` layer of that type, where the counts agree.

    A delegate renames convolutions and matrix products, so under one they all count as one type. If
    their counts differ, nothing is matched, since the other types could agree only by chance. The
    result maps layers to ops.
    """
    is_renamed = any(multiplies(op.type) and is_delegated(op, naming) for op in ops.values())

    def kind(op_type: str) -> str:
        return _PRODUCT if is_renamed and multiplies(op_type) else plain(op_type)

    groups: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for n in free:
        groups[kind(graph.layers[n].type)][0].append(n)
    for number, op in ops.items():
        groups[kind(op.type)][1].append(number)
    if any(
        multiplies(ops[numbers[0]].type) and len(layers) != len(numbers)
        for layers, numbers in groups.values()
        if numbers
    ):
        return {}
    pairs = sorted(
        pair
        for layers, numbers in groups.values()
        if len(layers) == len(numbers)
        for pair in zip(layers, numbers, strict=True)
    )
    is_fusing = any(op.is_partition or is_delegated(op, naming) for op in ops.values())
    if not is_fusing and len(pairs) < len(free):  # an interpreter runs every layer as it is
        return {}
    return dict(pairs) if all(a[1] < b[1] for a, b in pairwise(pairs)) else {}
