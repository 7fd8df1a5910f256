"""Work out the shape of every tensor of an ONNX graph from the shapes of its inputs.

ONNX's own shape inference is applied one node at a time. Models with dynamic dimensions also
compute shapes in the graph, as the target of a `Reshape` for example. ONNX cannot follow that
arithmetic, so it is evaluated here.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import cache, lru_cache
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.shape_inference import infer_node_outputs

from nputrace._graph.layers import Dimensions, Tensor
from nputrace._graph.op_types import bits_of
from nputrace._model.hints import QUANTISING_OPS, matches

#: A tensor with more elements than this is data or weights, and no shape depends on its values.
_MOST_VALUES = 64
#: ONNX Runtime's own ops have no schema. These have the output of a standard op on some inputs.
_SHAPED_LIKE = {
    "FusedConv": ("Conv", slice(2)),
    "FusedGemm": ("Gemm", slice(2)),
    "QGemm": ("Gemm", slice(0, 4, 3)),
    "QLinearConcat": ("Concat", slice(2, None, 3)),
    "QLinearAveragePool": ("AveragePool", slice(1)),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", slice(1)),
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), ("Add", slice(0, 4, 3))),
    **dict.fromkeys(("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax"), ("Relu", slice(1))),
    **dict.fromkeys(("Gelu", "BiasGelu", "FastGelu", "QuickGelu"), ("Relu", slice(1))),
    "SkipLayerNormalization": ("Relu", slice(1)),
}


def _slice(given: Mapping[str, Any], values: Any, *bounds: Any) -> Any:
    (start,), (end,), *rest = bounds or (given["starts"], given["ends"])
    [_] = values.shape  # a list of dimensions has one axis
    return values[start : end : rest[1][0] if len(rest) > 1 else 1]


def _divide(_: object, a: Any, b: Any) -> Any:
    return np.trunc(a / b) if a.dtype.kind in "iu" else a / b


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *inputs: function(*inputs)


#: Each takes a node's attributes and inputs. Its result gets the inferred shape and type.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten"), lambda _, x, *rest: x
    ),
    "Gather": lambda given, x, indexes: np.take(x, indexes, given.get("axis", 0)),
    "Concat": lambda given, *parts: np.concatenate(parts, given["axis"]),
    "Transpose": lambda given, x: np.transpose(x, given.get("perm")),
    "Expand": lambda _, x, shape: x * np.ones(shape, x.dtype),
    "ConstantOfShape": lambda given, shape: np.full(shape, numpy_helper.to_array(given["value"])),
    "Slice": _slice,
    "Div": _divide,
    "Range": _plain(np.arange),
    "Where": _plain(np.where),
    "Add": _plain(np.add),
    "Sub": _plain(np.subtract),
    "Mul": _plain(np.multiply),
    "Mod": _plain(np.mod),
    "Neg": _plain(np.negative),
    "Min": lambda _, a, b: np.minimum(a, b),
    "Max": lambda _, a, b: np.maximum(a, b),
    "Equal": _plain(np.equal),
    "Floor": _plain(np.floor),
    "Ceil": _plain(np.ceil),
}


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def declared_shape(declared: onnx.TypeProto) -> tuple[int | str, ...]:
    """Return a tensor's dimensions. A dynamic one is given as its name, or "" if it has none."""
    return tuple(
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else str(d.dim_param)
        for d in declared.tensor_type.shape.dim
    )


class ShapeInference:
    """Computes an ONNX model's tensor shapes, for any shapes of its inputs.

    It copies the nodes and the weights' shapes, since a reference to any part of the model would
    keep all the weights in memory.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        versions = {opset.domain: opset.version for opset in model.opset_import}
        version = versions.get("", versions.get("ai.onnx", onnx.defs.onnx_opset_version()))
        self._schema = cache(lambda op_type: onnx.defs.get_schema(op_type, version))
        self._constants: dict[str, onnx.TypeProto] = {}
        self._values: dict[str, onnx.TensorProto] = {}
        for weights in graph.initializer:
            self._keep(weights.name, weights)
        self.nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            if node.op_type != "Constant":
                self.nodes.append(deepcopy(node))
                continue
            value = helper.get_attribute_value(node.attribute[0])
            if isinstance(value, onnx.TensorProto):
                self._keep(node.output[0], value)
            elif isinstance(value, int | float | list):
                array = np.array(value, np.int64 if "int" in node.attribute[0].name else np.float32)
                self._keep(node.output[0], numpy_helper.from_array(array))
        self.inputs = [deepcopy(v) for v in graph.input if v.name not in self._constants]
        self._stored = {v.name: deepcopy(v.type) for v in (*graph.value_info, *graph.output)}

    def _keep(self, name: str, tensor: onnx.TensorProto) -> None:
        self._constants[name] = helper.make_tensor_type_proto(tensor.data_type, list(tensor.dims))
        if prod(tensor.dims) <= _MOST_VALUES and tensor.data_location != tensor.EXTERNAL:
            self._values[name] = deepcopy(tensor)

    def tensors(self, given: Mapping[str, Dimensions]) -> dict[str, Tensor]:
        """Return the tensors whose shapes follow from the declared inputs and the given shapes."""
        types, values, stored = dict(self._constants), dict(self._values), self._stored
        for value in self.inputs:
            types[value.name] = value.type
            if (shape := given.get(value.name)) and shape != declared_shape(value.type):
                element = value.type.tensor_type.elem_type
                types[value.name] = helper.make_tensor_type_proto(element, shape)
                stored = {}  # those hold only for the declared inputs
        tensors = {name: tensor for name in types if (tensor := _tensor(types[name]))}
        for node in self.nodes:
            inferred = self._inferred(node, types, values)
            for name in filter(None, node.output):
                for declared in filter(None, (inferred.get(name), stored.get(name))):
                    types[name] = declared
                    if tensor := _tensor(declared):
                        tensors[name] = tensor
                        break
                if name not in tensors and name in given and name in types:
                    element = types[name].tensor_type.elem_type
                    types[name] = helper.make_tensor_type_proto(element, given[name])
                    tensors[name] = Tensor(given[name], *_element(element))
            output = tensors.get(node.output[0]) if node.output else None
            if output and output.elements <= _MOST_VALUES:
                with suppress(LookupError, ValueError, TypeError, ArithmeticError):
                    values[node.output[0]] = _computed(node, types, tensors, values)
        return tensors

    def _inferred(
        self,
        node: onnx.NodeProto,
        types: Mapping[str, onnx.TypeProto],
        values: dict[str, onnx.TensorProto],
    ) -> Mapping[str, onnx.TypeProto]:
        """Return the types of a node's outputs, or none where ONNX cannot tell."""
        try:
            if node.domain not in ("", "ai.onnx") and not matches(QUANTISING_OPS, node.op_type):
                return {node.output[0]: self._of_extension(node, types)}
            inputs = {name: types[name] for name in node.input if name}
            return infer_node_outputs(self._schema(node.op_type), node, inputs, values)
        except Exception:  # ONNX's errors share no base class
            return {}

    def _of_extension(
        self, node: onnx.NodeProto, types: Mapping[str, onnx.TypeProto]
    ) -> onnx.TypeProto:
        """Infer the type and shape of the first output of an op that only ONNX Runtime defines."""
        given, names = attributes_of(node), node.input[:1]
        if node.op_type == "MatMulNBits":
            shape = (*declared_shape(types[names[0]])[:-1], given["N"])
        else:
            op_type, chosen = _SHAPED_LIKE[node.op_type]
            schema, names = self._schema(op_type), node.input[chosen]
            given = {name: value for name, value in given.items() if name in schema.attributes}
            floats = {
                name: helper.make_tensor_type_proto(
                    onnx.TensorProto.FLOAT, declared_shape(types[name])
                )
                for name in names
            }
            standard = helper.make_node(op_type, names, ["output"], **given)
            shape = declared_shape(infer_node_outputs(schema, standard, floats)["output"])
        return helper.make_tensor_type_proto(types[names[0]].tensor_type.elem_type, shape or None)


def _tensor(declared: onnx.TypeProto) -> Tensor | None:
    return _parsed_tensor(declared.SerializeToString())


@lru_cache(maxsize=1024)
def _parsed_tensor(serialized: bytes) -> Tensor | None:
    """Parse a serialised ONNX type, or return None if its shape is not fully known.

    It is cached, since most of a model's tensors have one of a few types.
    """
    declared = onnx.TypeProto.FromString(serialized)
    shape = declared_shape(declared)
    sizes = tuple(size for size in shape if isinstance(size, int))
    if not declared.tensor_type.HasField("shape") or sizes != shape:
        return None
    return Tensor(sizes, *_element(declared.tensor_type.elem_type))


@cache
def _element(code: int) -> tuple[int, bool]:
    """Return the bits of an element type, and whether it is a floating-point type."""
    types = onnx.TensorProto.DataType
    name = types.Name(code) if code in types.values() else ""
    return bits_of(name), "FLOAT" in name or name == "DOUBLE"


def _computed(
    node: onnx.NodeProto,
    types: Mapping[str, onnx.TypeProto],
    tensors: Mapping[str, Tensor],
    values: Mapping[str, onnx.TensorProto],
) -> onnx.TensorProto:
    """Evaluate a node whose inputs are shapes or small constants, and return its output.

    Raise `LookupError` if an input's value is unknown, or the op is not one that is evaluated here.
    """
    output = node.output[0]
    with np.errstate(all="raise"):
        if node.op_type == "Shape":
            given = attributes_of(node)
            result = tensors[node.input[0]].dimensions[given.get("start") : given.get("end")]
        else:
            arithmetic = _ARITHMETIC[node.op_type]
            inputs = [numpy_helper.to_array(values[name]) for name in node.input]
            result = arithmetic(attributes_of(node), *inputs)
        element = helper.tensor_dtype_to_np_dtype(types[output].tensor_type.elem_type)
        array = np.asarray(result).astype(element).reshape(tensors[output].dimensions)
    return numpy_helper.from_array(array)
