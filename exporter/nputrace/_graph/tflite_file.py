"""Read the first subgraph of a TFLite model. A layer has the name of its first output."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from mmap import mmap
from typing import Any

import tflite

from nputrace._graph.layers import (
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
from nputrace._graph.op_types import bits_of

_TYPE_NAMES = {code: name for name, code in vars(tflite.TensorType).items() if name.isupper()}
#: These hold products, or may. Those that `_product` does not know leave the count unknown.
_PRODUCTS = ("CONV_", "_CONV", "FULLY_", "MATMUL", "DOT_", "LSTM", "RNN", "SVDF")
_OPAQUE = ("WHILE", "IF", "CALL", "STABLEHLO_WHILE", "STABLEHLO_COMPOSITE")
_CUSTOM_WITHOUT_PRODUCTS = ("TFLite_Detection_PostProcess", "Signal")


def read_tflite(content: mmap) -> Graph:
    model = tflite.Model.GetRootAs(content, 0)
    main = model.Subgraphs(0)
    stored = [main.Tensors(n) for n in range(main.TensorsLength())]
    names = [(tensor.Name() or b"").decode(errors="replace") for tensor in stored]
    counts = Counter(names)
    names = [name if name and counts[name] == 1 else f"{name}#{n}" for n, name in enumerate(names)]
    tensors = {name: _tensor(tensor) for name, tensor in zip(names, stored, strict=True)}
    types = [_type(model.OperatorCodes(n)) for n in range(model.OperatorCodesLength())]

    def named(table: Any, vector: str) -> tuple[str, ...]:
        return tuple(names[n] if n >= 0 else "" for n in _numbers(table, vector))

    layers, products = [], {}
    for n in range(main.OperatorsLength()):
        operator = main.Operators(n)
        layer_type, is_product = types[operator.OpcodeIndex()]
        outputs = named(operator, "Outputs")
        name = outputs[0] if outputs else layer_type
        layers.append(Layer(name, layer_type, named(operator, "Inputs"), outputs, is_product))
        if is_product and (product := _product(layers[n], operator, tensors)):
            products[n] = product
    inputs: dict[str, tuple[int | str, ...]] = {}
    for n in _numbers(main, "Inputs"):
        # The runtime starts from the stored shape. An open batch is 1 there, and so it runs, but
        # any other open dimension is 1 only as a placeholder.
        signature = _numbers(stored[n], "ShapeSignature")
        sizes = enumerate(tensors[names[n]].dimensions)
        inputs[names[n]] = tuple("" if k and signature[k : k + 1] == (-1,) else d for k, d in sizes)

    def sizes_for(given: InputShapes) -> Sizes:
        """Return the shapes that the file stores, or none if the inputs have other shapes."""
        shapes = inputs | dict(given)
        is_as_stored = all(shape == tensors[name].dimensions for name, shape in shapes.items())
        return Sizes(tensors, products) if is_as_stored else Sizes({}, {})

    return Graph(layers, inputs, named(main, "Outputs"), sizes_for, is_numbered=True)


def _numbers(table: Any, vector: str) -> Dimensions:
    is_empty = not getattr(table, f"{vector}Length")()
    return () if is_empty else tuple(getattr(table, f"{vector}AsNumpy")().tolist())


def _tensor(tensor: Any) -> Tensor:
    name = _TYPE_NAMES.get(tensor.Type(), "")
    return Tensor(_numbers(tensor, "Shape"), bits_of(name), "FLOAT" in name)


def _type(code: Any) -> tuple[str, bool]:
    """Return an operator's type name, and whether it may hold a convolution or matrix product."""
    if custom := (code.CustomCode() or b"").decode(errors="replace"):
        return custom, not custom.startswith(_CUSTOM_WITHOUT_PRODUCTS)
    if not (name := tflite.utils.BUILTIN_OPCODE2NAME.get(code.BuiltinCode())):
        return f"BUILTIN_{code.BuiltinCode()}", True
    return name, name in _OPAQUE or any(part in name for part in _PRODUCTS)


def _product(layer: Layer, operator: Any, tensors: dict[str, Tensor]) -> Product | None:
    inputs = [tensors[name].dimensions if name else () for name in layer.inputs]
    with suppress(IndexError, ValueError, ZeroDivisionError):  # the file stores no such shape
        output = tensors[layer.outputs[0]].dimensions
        match layer.type:
            case "CONV_2D":
                (*_, channels), (filters, *kernel, depth) = inputs[:2]
                macs, groups = prod(output) * prod(kernel) * depth, channels // depth
                steps = _steps(operator, tflite.Conv2DOptions())
                return convolution(macs, (channels, filters), groups, kernel, *steps)
            case "DEPTHWISE_CONV_2D":
                (*_, channels), (_, *kernel, filters) = inputs[:2]
                macs = prod(output) * prod(kernel)
                steps = _steps(operator, tflite.DepthwiseConv2DOptions())
                return convolution(macs, (channels, filters), channels, kernel, *steps)
            case "TRANSPOSE_CONV":
                (filters, *kernel, channels), image = inputs[1:3]
                macs = prod(image) * prod(kernel) * filters
                product = convolution(macs, (channels, filters), 1, kernel, (), ())
                return product._replace(kind="transposed convolution")
            case "CONV_3D":
                *kernel, channels, filters = inputs[1]
                macs = prod(output) * prod(kernel) * channels
                return convolution(macs, (channels, filters), 1, kernel, (), ())
            case "FULLY_CONNECTED":
                return matrix_product(output, inputs[1][-1])
            case "BATCH_MATMUL":
                options = _options(operator, tflite.BatchMatMulOptions())
                return matrix_product(output, inputs[0][-2 if options and options.AdjX() else -1])
            case "SVDF":  # a product with the features, and then one over time
                return Product(output[0] * (prod(inputs[1]) + prod(inputs[2])), "recurrent layer")
            case "UNIDIRECTIONAL_SEQUENCE_LSTM":  # every step uses each gate's weights once
                weights = sum(prod(shape) for shape in (*inputs[1:9], *inputs[16:17]) if shape)
                return Product(prod(output[:-1]) * weights, "recurrent layer")
    return None


def _options(operator: Any, options: Any) -> Any:
    if not (table := operator.BuiltinOptions()):
        return None
    options.Init(table.Bytes, table.Pos)
    return options


def _steps(operator: Any, options: Any) -> tuple[Sequence[int], Sequence[int]]:
    """Return a convolution's strides and dilations."""
    if not _options(operator, options):
        return (), ()
    dilations = options.DilationHFactor(), options.DilationWFactor()
    return (options.StrideH(), options.StrideW()), dilations
