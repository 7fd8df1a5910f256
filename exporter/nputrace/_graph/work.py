"""Count the work of each op: its multiply-accumulates, and the bytes that it reads and writes."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

from nputrace._graph.files import GraphError
from nputrace._graph.join import Assignment
from nputrace._graph.layers import Dimensions, Graph, InputShapes, Product, Sizes, Tensor
from nputrace._graph.op_types import is_conversion, is_dequantisation, is_lookup
from nputrace._model.hints import LayerNaming

#: A CPU pads channels to the next multiple of one of the first, and an NPU of any of these.
_CPU_BLOCKS = (4, 8, 16)
_NPU_BLOCKS = (*_CPU_BLOCKS, 32, 64)
_SHAPE = re.compile(
    r"([^\s,'\[\]=]*)(?:': )?(?:\[((?:\d{1,9}, ?)*(?:\d{1,9}|\.\.\.))\]|=((?:\d{1,9}x)*\d{1,9})\b)"
)


class Observed(NamedTuple):
    """An op's tensor shapes and precision, as far as its profiler recorded them."""

    inputs: Sequence[Dimensions] = ()
    outputs: Sequence[Dimensions] = ()
    #: The width of the numbers that it computed with.
    bits: int = 0


class OpWork(NamedTuple):
    macs: int | None
    bytes: int | None
    #: Its only convolution or matrix product.
    product: Product | None = None


def stated_shapes(graph: Graph, text: str) -> dict[str, Dimensions]:
    """Parse input shapes from text such as `ids[1,128],mask[1,128]` or `ids=1x128`.

    A shape without a name applies to every input, and `[4,...]` sets only the first dimension. Text
    with several shapes for one input, as in `ids[1,64][1,128]`, gives no shapes at all.
    """
    shapes = {}
    for name, listed, crossed in () if "][" in text else _SHAPE.findall(text):
        given = tuple(map(int, re.findall(r"\d+", listed or crossed)))
        for each in graph.inputs.keys() & {name} if name else graph.inputs:
            rest = graph.inputs[each][len(given) :] if listed.endswith("...") else ()
            shape = (*given, *(size for size in rest if isinstance(size, int)))
            if len(shape) == len(graph.inputs[each]):
                shapes[each] = shape
    return shapes


def input_shapes(
    graph: Graph,
    assignments: Sequence[Assignment | None],
    observed: Sequence[Observed],
    stated: Mapping[str, Dimensions],
) -> InputShapes:
    """Return the shapes that the model's inputs had, as far as the capture shows them."""
    shapes = dict(stated)
    for assignment, seen in zip(assignments, observed, strict=True):
        if assignment and assignment.layers and seen.inputs:
            names = list(filter(None, graph.layers[assignment.layers[0]].inputs))
            # A runtime leaves out weights that it has packed, and so only the first is certain.
            count = len(names) if len(names) == len(seen.inputs) else 1
            for name, shape in zip(names[:count], seen.inputs, strict=False):
                if name in graph.inputs and _can_be(graph.inputs[name], shape):
                    shapes.setdefault(name, shape)
    # An open dimension that has a name is the same in every input.
    bound = {
        symbol: size
        for name, shape in shapes.items()
        for symbol, size in zip(graph.inputs[name], shape, strict=False)
        if isinstance(symbol, str) and symbol
    }
    for name, declared in graph.inputs.items():
        sizes = tuple(bound.get(size, -1) if isinstance(size, str) else size for size in declared)
        if -1 not in sizes:
            shapes.setdefault(name, sizes)
    return tuple(sorted(shapes.items()))


def output_shapes(
    graph: Graph, names: Iterable[str], observed: Sequence[Observed]
) -> Iterator[tuple[str, Dimensions]]:
    """Yield the name and the profiled shape of each tensor whose op has exactly a layer's name.

    Ops that the runtime renamed are left out, since it may have changed their layout too.
    """
    layers = {layer.name: layer for layer in graph.layers}
    for name, seen in zip(names, observed, strict=True):
        if name in layers and len(layers[name].outputs) == len(seen.outputs):
            yield from zip(layers[name].outputs, seen.outputs, strict=True)


def _can_be(declared: tuple[int | str, ...], shape: Dimensions) -> bool:
    """Decide whether a profiled shape can be that of a model input with this declared shape.

    The fixed dimensions must agree, which rules out a padded or transposed copy. An image may
    differ in all but its channels, since a converter can change the batch and the image's size.
    """
    if len(declared) != len(shape):
        return False
    differing = {n for n, size in enumerate(declared) if isinstance(size, int) and size != shape[n]}
    return not differing or (len(shape) == 4 and 1 not in differing and declared[1] in (1, 3))


def model_macs(graph: Graph, sizes: Sizes) -> int | None:
    return _macs(graph.products, sizes)


def _macs(products: Sequence[int], sizes: Sizes) -> int | None:
    if not all(n in sizes.products for n in products):
        return None
    total = sum(sizes.products[n].macs for n in products)
    return total if 0 <= total < 2**63 else None


def work_of_ops(
    graph: Graph,
    sizes: Sizes,
    assignments: Sequence[Assignment | None],
    observed: Sequence[Observed],
    naming: LayerNaming,
) -> list[OpWork]:
    """Count each op's multiply-accumulates and bytes, from the layers that were assigned to it.

    Raise `GraphError` if the profiled shapes of convolutions and matrix products contradict the
    model's.
    """
    found, agreeing, differing = [], 0, 0
    blocks = _CPU_BLOCKS if naming.keeps_shapes else _NPU_BLOCKS
    assigned = {n for assignment in assignments if assignment for n in assignment.layers}
    for assignment, seen in zip(assignments, observed, strict=True):
        if not assignment or assignment.has_unknown_products:
            found.append(OpWork(None, None))
            continue
        if assignment.is_partial:
            found.append(OpWork(0, None))
            continue
        layers = assignment.layers
        products = [n for n in layers if graph.layers[n].is_product]
        written = [sizes.tensors.get(name) for n in layers for name in graph.layers[n].outputs]
        if products and seen.outputs and all(written):
            if not any(_is_like(each, seen.outputs[0], blocks) for each in filter(None, written)):
                differing += 1
                found.append(OpWork(None, None))
                continue
            agreeing += 1
        # A conversion has two types, and the op states only one of them.
        only_converts = layers and all(is_conversion(graph.layers[n].type) for n in layers)
        bits = 0 if only_converts else seen.bits
        size = _bytes(list(_traffic(graph, sizes, layers, assigned)), bits, naming.picks_precision)
        product = sizes.products.get(products[0]) if len(products) == 1 else None
        if product and _multiplies_inputs(graph, products[0]):
            product = product._replace(kind="product of two inputs", channels=None)
        found.append(OpWork(_macs(products, sizes), size, product))
    if differing > (0 if naming.keeps_shapes else agreeing // 2):
        raise GraphError(
            f"does not fit this capture: only {agreeing} of its {agreeing + differing} "
            "convolutions and matrix products have the shapes of their layers"
        )
    return found


def _multiplies_inputs(graph: Graph, product: int) -> bool:
    """Decide whether a matrix product has no weights, but two computed inputs, as in attention."""
    writers = [graph.writer.get(name) for name in graph.layers[product].inputs]
    return len(writers) == 2 and all(n is not None and n not in graph.foldable for n in writers)


def _is_like(tensor: Tensor, shape: Dimensions, blocks: Sequence[int]) -> bool:
    """Decide whether a profiled shape can be this tensor's, allowing for reshaping or padding.

    One axis may be padded up to a multiple of one of `blocks`.
    """
    if tensor.elements == prod(shape):
        return True
    pairs = zip(tensor.dimensions, shape, strict=False)
    changed = [(size, padded) for size, padded in pairs if size != padded]
    if len(changed) != 1:
        return False
    [(size, padded)] = changed
    return any(padded == size + -size % block for block in blocks)


def _traffic(
    graph: Graph, sizes: Sizes, layers: Sequence[int], assigned: set[int]
) -> Iterator[Tensor | None]:
    """Yield each tensor that enters or leaves a group of layers, or None if its size is unknown."""
    inside, seen = set(layers), {""}
    for n in layers:
        layer = graph.layers[n]
        for position, name in enumerate(layer.inputs):
            if name not in seen and graph.writer.get(name) not in inside:
                seen.add(name)
                tensor = _as_stored(graph, sizes, name, assigned)
                if tensor and position == 0 and is_lookup(layer.type):
                    rows = sizes.tensors.get(layer.outputs[0])
                    tensor = rows and tensor._replace(dimensions=rows.dimensions)
                if layer.type.lower() != "shape":
                    yield tensor
        for name in filter(None, layer.outputs):
            readers = set(graph.readers.get(name, ())) - inside
            is_used = readers if n in graph.foldable else readers - graph.foldable
            if is_used or name in graph.outputs:
                yield sizes.tensors.get(name)


def _as_stored(graph: Graph, sizes: Sizes, name: str, assigned: set[int]) -> Tensor | None:
    """Return the size and type of a tensor as an op really reads it from memory.

    If the model dequantises the tensor but no op ran that layer, the op reads the quantised form.
    """
    writer = graph.writer.get(name)
    skipped = None if writer is None or writer in assigned else graph.layers[writer]
    if skipped and is_dequantisation(skipped.type):
        stored = sizes.tensors.get(skipped.inputs[0])
        if stored and not stored.is_float:
            return stored
    return sizes.tensors.get(name)


def _bytes(tensors: Sequence[Tensor | None], stated_bits: int, picks_precision: bool) -> int | None:
    """Return the total size of these tensors in bytes, or None if any size is unknown.

    Floating-point tensors count at `stated_bits`, the precision that the op ran at, if that is
    known. If it is not, and the runtime `picks_precision` for itself, their size is unknown.
    """
    bits = 0
    for tensor in tensors:
        if not (tensor and tensor.bits):
            return None
        # Scales and biases are small, and do not show at which precision the op ran.
        is_data = len(tensor.dimensions) > 1 and tensor.is_float and tensor.bits > 16
        if is_data and picks_precision and not stated_bits:
            return None
        bits += tensor.elements * (stated_bits if tensor.is_float and stated_bits else tensor.bits)
    return (bits + 7) // 8 if 0 < bits < 2**63 else None
