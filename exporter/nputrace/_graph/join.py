"""Decide which of a model's layers each profiled op ran.

First each op gets the layers that it names, its *anchors*. Each remaining layer then goes to the
neighbouring op that most likely fused it, judged by layer types and the graph's edges. A layer
stays unassigned if an op without any anchor could have run it.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from nputrace._graph import anchors
from nputrace._graph.anchors import ProfiledOp, Windows, is_compound, is_delegated, is_inserted
from nputrace._graph.files import GraphError
from nputrace._graph.layers import Graph
from nputrace._graph.op_types import is_pointwise, is_preparation, multiplies, plain
from nputrace._model.hints import COPY_OPS, LayerNaming, matches


class Assignment(NamedTuple):
    """The layers that one op ran, as positions in the graph. An inserted copy op has none."""

    layers: tuple[int, ...]
    #: What it is best known by: its products, or else the layer that it points to.
    label: str | None = None
    #: Whether other ops ran parts of the same layers, as on several cores.
    is_partial: bool = False
    #: Whether it may have run only part of a product, or also one that was given to no op.
    has_unknown_products: bool = False


def join(
    graph: Graph, ops: Sequence[ProfiledOp], naming: LayerNaming, is_whole: bool = True
) -> list[Assignment | None]:
    """Return the layers that each op ran, or None for an op whose layers are unknown.

    `ops` must be in running order, and `is_whole` says that no op is missing from them. Raise
    `GraphError` if the graph seems to be of another model.
    """
    joining = _Joining(graph, ops, naming)
    joining.anchor_the_nameless()
    joining.spread()
    joining.check_fit(is_whole)
    return joining.assignments()


class _Joining:
    def __init__(self, graph: Graph, ops: Sequence[ProfiledOp], naming: LayerNaming) -> None:
        self._graph, self._ops, self._naming = graph, ops, naming
        self._named = anchors.named_layers(graph, ops, naming)
        self._anchored = [op for op, layers in enumerate(self._named) if layers]
        #: The op of each layer that has one.
        self._owner: dict[int, int] = {}
        self._partial: set[int] = set()
        self._compound = {n for n, op in enumerate(ops) if is_compound(op, naming)}
        claims = defaultdict(list)
        for op, layers in enumerate(self._named):
            for n in layers:
                claims[n].append(op)
        for n, claimants in claims.items():
            self._settle(n, claimants)
        # A sum of two products is named by one of them, once the other has found its op.
        for _ in range(2):
            for op, layers in enumerate(self._named):
                if layers and multiplies(ops[op].type) and not self._has_product(layers):
                    way = anchors.product_before(graph, min(layers), self._owner)
                    self._give(dict.fromkeys(way[1:], op))

    def _settle(self, layer: int, claimants: list[int]) -> None:
        """Choose which of the ops that name a layer ran it, preferring an op of the layer's type.

        The other ops are marked as having run only a part of it. If there is no single choice, all
        are.
        """
        layer_type = self._graph.layers[layer].type
        alike = [op for op in claimants if _is_same_type(self._ops[op].type, layer_type)]
        winners = alike or claimants
        if multiplies(layer_type) and not any(map(self._may_multiply, claimants)):
            for op in claimants:
                self._named[op].remove(layer)
            return
        self._owner[layer] = winners[-1]
        if len(claimants) > 1 and layer not in self._graph.foldable:
            self._partial.update(op for op in claimants if [op] != winners)

    def _may_multiply(self, op: int) -> bool:
        op_type = self._ops[op].type
        return not op_type or multiplies(op_type) or op in self._compound

    def _give(self, owners: dict[int, int]) -> None:
        self._owner.update(owners)
        for n, op in owners.items():
            self._named[op].append(n)

    def _has_product(self, layers: Sequence[int]) -> bool:
        return any(self._graph.layers[n].is_product for n in layers)

    def _has_own_type(self, op: int) -> bool:
        """Decide whether any of an op's layers has the op's type."""
        types = (self._graph.layers[n].type for n in self._named[op])
        return any(_is_same_type(self._ops[op].type, layer_type) for layer_type in types)

    def _free(self) -> list[int]:
        taken = self._owner.keys() | self._graph.foldable
        return [n for n in range(len(self._graph.layers)) if n not in taken]

    def _unmatched(self, with_copies: bool = False) -> dict[int, ProfiledOp]:
        """Return the ops that have no layers, other than those that the runtime inserted."""
        return {
            n: op
            for n, op in enumerate(self._ops)
            if not (self._named[n] or is_inserted(op, self._naming))
            and (with_copies or not matches(COPY_OPS, plain(op.type)))
        }

    def _windows(self) -> Windows:
        return Windows(self._graph, self._owner, len(self._ops))

    def anchor_the_nameless(self) -> None:
        """Match the ops that have no useful name to layers, by their types and running order."""
        graph = self._graph

        def nameless(with_copies: bool) -> dict[int, ProfiledOp]:
            """Return the unmatched ops that have no name, or only one that the runtime made up."""
            ops = self._unmatched(with_copies).items()
            made_up = self._naming.made_up_names
            return {n: op for n, op in ops if op.name in ("", op.type) or matches(made_up, op.name)}

        if self._naming.keeps_order:
            self._give(anchors.by_order(graph, nameless(True), self._free(), self._naming))
        # One row of a delegate may be the sum of unrelated ops, so its place proves nothing.
        ops = {n: op for n, op in nameless(False).items() if not is_delegated(op, self._naming)}
        if self._owner and ops:
            self._give(anchors.by_elimination(graph, ops, self._free(), self._windows()))

    def spread(self) -> None:
        """Assign each remaining layer to a neighbouring op that probably fused it.

        The commonest fusions, such as an activation after a convolution, are tried first.
        """
        if not self._free():
            return
        layers, windows = self._graph.layers, self._windows()
        unmatched = list(self._unmatched())
        rivals = {n: windows.between(n, unmatched) for n in self._free()}
        free = [n for n, ops in rivals.items() if not ops]
        # A partition is named after no layer, and ran all those that no other op can have.
        self._give({n: ops[0] for n, ops in rivals.items() if self._is_partition(ops)})
        products, composites = set(), set()
        for op, (stated, named) in enumerate(zip(self._ops, self._named, strict=True)):
            if not named or (stated.name, stated.type) == layers[named[0]][:2]:
                continue  # a runtime that fuses a layer changes its name or its type
            if op in self._compound:
                composites.add(op)
            elif self._has_product(named):
                products.add(op)
            elif stated.type and not self._has_own_type(op):
                composites.add(op)

        def fits_composite(op: int, n: int) -> bool:
            return op in (self._compound if layers[n].is_product else composites)

        def follows_composite(op: int, n: int) -> bool:
            return op in self._compound or (op in composites and is_pointwise(layers[n].type))

        def precedes_any(_: int, n: int) -> bool:
            return is_preparation(layers[n].type) or is_pointwise(layers[n].type)

        self._forward(free, windows, lambda op, n: op in products and is_pointwise(layers[n].type))
        self._backward(free, fits_composite)
        self._forward(free, windows, follows_composite)
        self._backward(free, fits_composite)
        self._forward(free, windows, lambda _, n: is_pointwise(layers[n].type))
        self._backward(free, precedes_any)

    def _is_partition(self, ops: Sequence[int]) -> bool:
        return len(ops) == 1 and matches(self._naming.partition_ops, self._ops[ops[0]].name)

    def _forward(self, free: list[int], windows: Windows, fits: Callable[[int, int], bool]) -> None:
        """Assign each `free` layer to the op that computed its input, as a Relu goes to its Conv.

        `fits(op, layer)` must allow it. Every other layer that reads that input must be able to go
        to the same op, since a fused op does not write its intermediate results.
        """
        graph, owner, may_move = self._graph, self._owner, set(free)

        def can_take(op: int, n: int) -> bool:
            if n in owner:
                return owner[n] == op
            is_ready = windows.earliest[n] == op or not windows.is_ordered
            return n in graph.foldable or (n in may_move and is_ready and fits(op, n))

        for n in free:
            ops = set()
            for writer in graph.before[n] if n not in owner else ():
                tensor = graph.layers[writer].outputs[0]
                readers = graph.readers.get(tensor, ())
                is_private = writer in owner and n in readers and tensor not in graph.outputs
                if is_private and all(can_take(owner[writer], reader) for reader in readers):
                    ops.add(owner[writer])
            if len(ops) == 1:
                self._give({n: ops.pop()})

    def _backward(self, free: list[int], fits: Callable[[int, int], bool]) -> None:
        """Assign each `free` layer to the op that reads its outputs, as a Pad goes to its Conv.

        There must be only one such op, and `fits(op, layer)` must allow it.
        """
        graph, owner = self._graph, self._owner
        for n in reversed(free):
            if n not in owner and graph.outputs.isdisjoint(graph.layers[n].outputs):
                ops = {owner.get(m) for m in graph.after[n] if m not in graph.foldable}
                if len(ops) == 1 and (op := ops.pop()) is not None and fits(op, n):
                    self._give({n: op})

    def check_fit(self, is_whole: bool) -> None:
        """Raise `GraphError` if too few ops match layers for this to be the profiled model.

        Sharing many layer names is not enough, since two sizes of ResNet do that too.
        """
        matched = [op for op, layers in zip(self._ops, self._named, strict=True) if layers]
        unmatched = [op for op in self._unmatched().values() if self._should_match(op)]
        matched_products = sum(map(self._has_product, self._named))
        lost_products = sum(multiplies(op.type or op.name) for op in unmatched)
        count = f"{len(matched)} of its {len(matched) + len(unmatched)} ops"
        if len(unmatched) > len(matched) or 2 * lost_products > matched_products:
            cause = f"does not fit this capture: only {count} matched a layer"
            if len(unmatched) <= len(matched):
                cause += f", and {lost_products} of its convolutions and matrix products did not"
            error = GraphError(cause)
            if note := self._naming.mismatch_note:
                error.remedy += f" (if this is it: {note})"
            raise error
        self._check_types()
        products = self._graph.products
        unused = sum(n not in self._owner for n in products)
        is_whole &= not (self._unmatched() or any(op.is_partition for op in self._ops))
        if is_whole and matched and 3 * unused > len(products):
            raise GraphError(
                f"does not fit this capture: {count} matched a layer, but no op ran {unused} of "
                f"the model's {len(products)} convolutions and matrix products"
            )

    def _check_types(self) -> None:
        """Raise `GraphError` if many ops have other types than the layers that they name.

        Names that are only numbers can match any model by chance.
        """
        types = {plain(layer.type) for layer in self._graph.layers}
        agreeing = []
        for op in self._anchored:
            op_type = self._ops[op].type
            is_comparable = multiplies(op_type) or plain(op_type) in types
            if is_comparable and op not in self._partial and not is_preparation(op_type):
                agreeing.append(self._has_own_type(op))
        # A compiler does turn a few layers into convolutions.
        if agreeing.count(False) > max(1, len(agreeing) / 3):
            raise GraphError(
                f"does not fit this capture: only {sum(agreeing)} of {len(agreeing)} ops have the "
                "types of the layers that they name"
            )

    def _should_match(self, op: ProfiledOp) -> bool:
        """Decide whether an op ought to match a layer, so that a miss suggests a wrong model."""
        is_renamed = matches(self._naming.compound_ops, op.type or op.name)
        return bool(op.name or op.type) and not is_renamed

    def assignments(self) -> list[Assignment | None]:
        lost = [n for n in self._graph.products if n not in self._owner]
        windows = cache(self._windows)
        found: list[Assignment | None] = []
        for op, (stated, layers) in enumerate(zip(self._ops, self._named, strict=True)):
            if not layers:
                found.append(Assignment(()) if is_inserted(stated, self._naming) else None)
                continue
            is_partial = op in self._partial
            own = sorted(n for n in layers if is_partial or self._owner[n] == op)
            is_open = op in self._compound or (
                multiplies(stated.type) and not self._has_product(own)
            )
            is_unknown = is_open and any(
                windows().earliest[n] <= op <= windows().latest[n] or not windows().is_ordered
                for n in lost
            )
            if is_partial and self._has_product(own):
                is_unknown = self._may_multiply(op)
            products = [n for n in own if self._graph.layers[n].is_product]
            label = self._graph.label(products or layers[:1])
            found.append(Assignment(tuple(own), label, is_partial, is_unknown))
        return found


def _is_same_type(op_type: str, layer_type: str) -> bool:
    return plain(op_type) == plain(layer_type) or (multiplies(op_type) and multiplies(layer_type))
