"""Read the main graph of an ONNX model. Weights in other files are never opened."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from graphlib import TopologicalSorter
from math import prod
from typing import Any

import onnx

from nputrace._graph.layers import (
    MATRIX_PRODUCT,
    Dimensions,
    Graph,
    InputShapes,
    Layer,
    Product,
    Sizes,
    Tensor,
    convolution,
    matrix_product,
)
from nputrace._graph.onnx_shapes import ShapeInference, attributes_of, declared_shape

_PRODUCT = re.compile(
    r"Conv(?!ert)|MatMul|Gemm|Einsum|Attention|LSTM|GRU|RNN|MoE|EPContext|Search$|^Sampling"
)
#: Any op of another domain, such as a function of the model's own, might hold a product.
_KNOWN_DOMAINS = ("", "ai.onnx", "com.microsoft")
#: Where the weights are among a product's inputs, if they are not second.
_WEIGHTS_AT = {"QLinearConv": 3, "QLinearMatMul": 3, "QGemm": 3}


def read_onnx(content: bytes) -> Graph:
    model = onnx.ModelProto.FromString(content)
    if not (model.graph.node and model.opset_import):
        raise ValueError("it has no graph")
    inference = ShapeInference(model)
    # ONNX Runtime calls a node that has no name by its type and its position in the file.
    numbered = {id(node): f"{node.op_type}_{n}" for n, node in enumerate(inference.nodes)}
    inference.nodes = nodes = _in_running_order(inference.nodes)
    layers = [
        Layer(
            node.name or next(filter(None, node.output), node.op_type),
            node.op_type,
            _inputs(node),
            tuple(node.output),
            any(map(_is_product, (node, *_inner_nodes(node)))),
            "" if "/" in (node.name or "".join(node.output)) else _module(node),
        )
        for node in nodes
    ]

    if any(isinstance(text, bytes) for layer in layers for text in (*layer[:2], *layer.outputs)):
        raise ValueError("a name is not UTF-8")

    def sizes_for(given: InputShapes) -> Sizes:
        tensors, products = inference.tensors(dict(given)), {}
        for n, layer in enumerate(layers):
            if layer.is_product:
                with suppress(LookupError, ValueError, TypeError):  # a shape is unknown or wrong
                    products[n] = _product(nodes[n], tensors)
        return Sizes(tensors, products)

    inputs = {value.name: declared_shape(value.type) for value in inference.inputs}
    aliases = {numbered[id(node)]: n for n, node in enumerate(nodes) if not node.name}
    return Graph(layers, inputs, (value.name for value in model.graph.output), sizes_for, aliases)


def _in_running_order(nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Return the nodes in topological order. A file may list them otherwise, as runtimes allow."""
    writers = {name: n for n, node in enumerate(nodes) for name in node.output if name}
    before = [[writers[name] for name in _inputs(node) if name in writers] for node in nodes]
    if all(m < n for n, needed in enumerate(before) for m in needed):
        return nodes
    return [nodes[n] for n in TopologicalSorter(dict(enumerate(before))).static_order()]


def _module(node: onnx.NodeProto) -> str:
    """Return the path of the PyTorch module that a node was exported from, or "" if unknown.

    It comes from the node's metadata, or else from the name of its weights. The second is needed
    because the dynamo exporter leaves no metadata on a convolution into which it folds a
    normalisation.
    """
    metadata = {entry.key: entry.value for entry in node.metadata_props}
    scopes = re.findall(r"'([\w.]*)'", str(metadata.get("pkg.torch.onnx.name_scopes")))[:-1]
    weighted = [name.removesuffix(".weight") for name in node.input if name.endswith(".weight")]
    return re.sub(r"\.(?!\d)", "/", (scopes or weighted or [""])[-1])


def _inputs(node: onnx.NodeProto) -> tuple[str, ...]:
    return *node.input, *(name for inner in _inner_nodes(node) for name in inner.input)


def _inner_nodes(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """Yield the nodes of a loop's body or a condition's branches."""
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield inner
            yield from _inner_nodes(inner)


def _is_product(node: onnx.NodeProto) -> bool:
    return node.domain not in _KNOWN_DOMAINS or bool(_PRODUCT.search(node.op_type))


def _product(node: onnx.NodeProto, tensors: Mapping[str, Tensor]) -> Product:
    given = attributes_of(node)
    first, second = (
        tensors[node.input[n]].dimensions for n in (0, _WEIGHTS_AT.get(node.op_type, 1))
    )
    if node.op_type in ("LSTM", "GRU", "RNN"):  # every step uses each gate's weights once
        weights = prod(second) + tensors[node.input[2]].elements
        return Product(prod(first[:2]) * weights, "recurrent layer")
    output = tensors[node.output[0]].dimensions
    groups, steps = given.get("group", 1), (given.get("strides", ()), given.get("dilations", ()))
    match node.op_type:
        case "Conv" | "ConvInteger" | "QLinearConv" | "FusedConv" | "DeformConv":
            macs, channels = prod(output) * prod(second[1:]), (second[1] * groups, second[0])
            return convolution(macs, channels, groups, second[2:], *steps)
        case "ConvTranspose":
            macs, channels = prod(first) * prod(second[1:]), (second[0], second[1] * groups)
            product = convolution(macs, channels, groups, second[2:], *steps)
            return product._replace(kind="transposed convolution")
        case "Einsum" if len(node.input) == 2:
            return Product(_einsum_macs(given, first, second), MATRIX_PRODUCT)
        case name if re.search("MatMul|Gemm", name) and not given.get("transBatchA"):
            return matrix_product(output, first[-2 if given.get("transA") else -1])
    raise LookupError(node.op_type)


def _einsum_macs(given: Mapping[str, Any], *shapes: Dimensions) -> int:
    """Count an Einsum's multiply-accumulates, as the product of the sizes of all its indexes."""
    sizes: dict[object, int] = {}
    terms = given["equation"].decode().replace(" ", "").partition("->")[0].split(",")
    for term, shape in zip(terms, shapes, strict=True):
        head, _, tail = term.partition("...")
        indexes = [*head, *range(len(head) + len(tail) - len(shape), 0), *tail]
        for index, size in zip(indexes, shape, strict=True):
            sizes[index] = max(size, sizes.get(index, 0))
    return prod(sizes.values())
