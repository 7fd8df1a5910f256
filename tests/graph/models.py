"""Build small ONNX and TFLite models. Their weights are arbitrary."""

from math import prod

import flatbuffers
import numpy as np
import onnx
import tflite
from onnx import TensorProto, helper, numpy_helper


class OnnxModel:
    """Names nodes and tensors as PyTorch's exporter does. Each method returns its node's output."""

    def __init__(self, opset=17, **inputs):
        self.nodes, self._weights, self._opset = [], [], opset
        self._inputs = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
            for name, shape in inputs.items()
        ]

    def constant(self, values, kind=np.int64, name=None):
        name = name or f"constant_{len(self._weights)}"
        self._weights.append(numpy_helper.from_array(np.asarray(values, kind), name))
        return name

    def weights(self, *shape, kind=np.float32):
        return self.constant((np.arange(prod(shape)) % 7).reshape(shape) / 100, kind)

    def node(self, name, *inputs, **attributes):
        op_type = name.rpartition("/")[2].partition("_")[0]
        output = f"{name}_output_0"
        self.nodes.append(helper.make_node(op_type, inputs, [output], name, **attributes))
        return output

    def conv(self, module, source, channels, filters, size=3, group=1, **attributes):
        weights = self.weights(filters, channels // group, size, size)
        attributes |= {"pads": [size // 2] * 4, "kernel_shape": [size] * 2, "group": group}
        return self.node(f"{module}/Conv", source, weights, **attributes)

    def dense(self, module, source, channels, outputs):
        product = self.node(f"{module}/MatMul", source, self.weights(channels, outputs))
        return self.node(f"{module}/Add", self.weights(outputs), product)

    def save(self, path, **options):
        output = helper.make_tensor_value_info(self.nodes[-1].output[0], TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "model", self._inputs, [output], self._weights)
        opsets = [helper.make_opsetid("", self._opset)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path, **options)
        return path


#: Those of `residual_network` at 32x32: its first convolution, and each of the others.
STEM_MACS, BLOCK_MACS = 32 * 32 * 16 * 3 * 9, 32 * 32 * 16 * 16 * 9


def residual_network(blocks=1, shape=(1, 3, 32, 32), width=16):
    model = OnnxModel(image=shape)
    x = model.node("/stem/Relu", model.conv("/stem", "image", 3, width))
    for name in (f"/block.{n}" for n in range(blocks)):
        y = model.node(f"{name}/act1/Relu", model.conv(f"{name}/conv1", x, width, width))
        y = model.node(f"{name}/Add", model.conv(f"{name}/conv2", y, width, width), x)
        x = model.node(f"{name}/act2/Relu", y)
    model.node("/pool/GlobalAveragePool", x)
    return model


def attention_network(blocks=1):
    """Return a model with open dimensions, which computes the shapes that it reshapes to."""
    model, x = OnnxModel(opset=11, tokens=("batch", "length", 32)), "tokens"
    node, number = model.node, lambda value: model.constant(value, np.float32)
    for block in (f"/layer.{n}" for n in range(blocks)):
        leading = node(
            f"{block}/Slice", node(f"{block}/Shape", x), *map(model.constant, ([0], [2]))
        )
        split = node(f"{block}/Concat", leading, model.constant([4, 8]), axis=0)
        heads = {}
        for name, order in {"query": (0, 2, 1, 3), "key": (0, 2, 3, 1)}.items():
            y = node(f"{block}/{name}/Reshape", model.dense(f"{block}/{name}", x, 32, 32), split)
            heads[name] = node(f"{block}/{name}/Transpose", y, perm=order)
        scores = node(f"{block}/MatMul", heads["query"], heads["key"])
        y = node(f"{block}/Softmax", node(f"{block}/Div", scores, number(8**0.5)), axis=3)
        y = node(
            f"{block}/Transpose", node(f"{block}/MatMul_1", y, heads["query"]), perm=(0, 2, 1, 3)
        )
        joined = node(f"{block}/Concat_1", leading, model.constant([32]), axis=0)
        y = model.dense(f"{block}/out", node(f"{block}/Reshape", y, joined), 32, 32)
        gate = node(f"{block}/gelu/Erf", node(f"{block}/gelu/Div", y, number(2**0.5)))
        gated = node(f"{block}/gelu/Mul", y, node(f"{block}/gelu/Add", gate, number(1)))
        x = node(f"{block}/gelu/Mul_1", gated, number(0.5))
    node("/Tanh", x)
    return model


def attention_macs(length, batch=1):
    """Return those of one block of `attention_network`."""
    return batch * (3 * length * 32 * 32 + 2 * 4 * length * length * 8)


#: The layers of `mobile_network`, with their types and multiply-accumulates.
MOBILE_LAYERS = [
    ("net/stem/Relu6", "CONV_2D", 16 * 16 * 8 * 3 * 9),
    ("net/block/depthwise", "DEPTHWISE_CONV_2D", 16 * 16 * 8 * 9),
    ("net/block/pointwise", "CONV_2D", 16 * 16 * 8 * 8),
    ("net/block/add", "ADD", 0),
    ("net/head/dense", "FULLY_CONNECTED", 2048 * 10),
]


def mobile_network(path, signature=None):
    """Write a quantised TFLite model that Vela can compile."""
    builder = flatbuffers.Builder()

    def table(name, **members):
        getattr(tflite, f"{name}Start")(builder)
        for member, value in members.items():
            getattr(tflite, f"{name}Add{member}")(builder, value)
        return getattr(tflite, f"{name}End")(builder)

    def numbers(values, kind=np.int32):
        return builder.CreateNumpyVector(np.array(values, kind))

    def tables(values):
        builder.StartVector(4, len(values), 4)
        for value in reversed(values):
            builder.PrependUOffsetTRelative(value)
        return builder.EndVector()

    buffers, tensors, operators = [table("Buffer")], [], []
    types = list(dict.fromkeys(layer_type for _, layer_type, _ in MOBILE_LAYERS))

    def tensor(name, shape, width=0, **members):
        """Add a tensor. One with a width, in bytes, is a constant."""
        if width:
            data = numbers(np.arange(prod(shape) * width) * 37 % 127 * (width == 1), np.uint8)
            buffers.append(table("Buffer", Data=data))
            members["Buffer"] = len(buffers) - 1
        scale = numbers([0.01 if width == 4 else 0.1], np.float32)
        steps = table("QuantizationParameters", Scale=scale, ZeroPoint=numbers([0], np.int64))
        kind = tflite.TensorType.INT32 if width == 4 else tflite.TensorType.INT8
        members |= {"Name": builder.CreateString(name), "Shape": numbers(shape)}
        tensors.append(table("Tensor", Type=kind, Quantization=steps, **members))
        return len(tensors) - 1

    def layer(inputs, weights, shape, options, **given):
        name, layer_type, _ = MOBILE_LAYERS[len(operators)]
        if weights:
            inputs += [tensor(f"{name}/weights", weights, 1), tensor(f"{name}/bias", shape[-1:], 4)]
        output = tensor(name, shape)
        members = {
            "Inputs": numbers(inputs),
            "Outputs": numbers([output]),
            "BuiltinOptionsType": getattr(tflite.BuiltinOptions, options),
            "BuiltinOptions": table(options, **given),
        }
        operators.append(table("Operator", OpcodeIndex=types.index(layer_type), **members))
        return output

    image = tensor("image", (1, 32, 32, 3), ShapeSignature=numbers(signature or (-1, 32, 32, 3)))
    shape, steps = (1, 16, 16, 8), {"StrideH": 1, "StrideW": 1}
    relu6 = {"FusedActivationFunction": tflite.ActivationFunctionType.RELU6}
    stem = layer([image], (8, 3, 3, 3), shape, "Conv2DOptions", StrideH=2, StrideW=2, **relu6)
    x = layer([stem], (1, 3, 3, 8), shape, "DepthwiseConv2DOptions", DepthMultiplier=1, **steps)
    x = layer([x], (8, 1, 1, 8), shape, "Conv2DOptions", **steps)
    x = layer([x, stem], None, shape, "AddOptions")
    x = layer([x], (10, 2048), (1, 10), "FullyConnectedOptions")
    ends = {
        "Inputs": numbers([image]),
        "Outputs": numbers([x]),
        "Name": builder.CreateString("main"),
    }
    graph = table("SubGraph", Tensors=tables(tensors), Operators=tables(operators), **ends)
    codes = [getattr(tflite.BuiltinOperator, name) for name in types]
    codes = [
        table("OperatorCode", DeprecatedBuiltinCode=c, BuiltinCode=c, Version=1) for c in codes
    ]
    members = {"OperatorCodes": codes, "Subgraphs": [graph], "Buffers": buffers}
    builder.Finish(table("Model", Version=3, **{k: tables(v) for k, v in members.items()}), b"TFL3")
    path.write_bytes(builder.Output())
    return path
