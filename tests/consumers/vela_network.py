"""Write a small quantised model for Vela: two convolutions, with an op for the CPU between them.

usage: vela_network.py FILE
"""

import importlib
import sys
from pathlib import Path

import flatbuffers

INT32, INT8 = 2, 9
CONV_2D, SIN = 3, 66
CONV_2D_OPTIONS = 1
CHANNELS = 16


def table(builder, name, **members):
    """Add a table of TensorFlow Lite's schema, with the functions that Vela ships for it."""
    schema = importlib.import_module(f"ethosu.vela.tflite.{name}")
    getattr(schema, f"{name}Start")(builder)
    for member, value in members.items():
        getattr(schema, f"{name}Add{member}")(builder, value)
    return getattr(schema, f"{name}End")(builder)


def vector(builder, kind, values):
    size = 8 if kind == "Int64" else 4
    builder.StartVector(size, len(values), size)
    for value in reversed(values):
        getattr(builder, f"Prepend{kind}")(value)
    return builder.EndVector()


def model():
    builder = flatbuffers.Builder()
    buffers, tensors = [table(builder, "Buffer")], []

    def integers(*values):
        return vector(builder, "Int32", values)

    def tables(values):
        return vector(builder, "UOffsetTRelative", values)

    def tensor(name, shape, data=b"", kind=INT8, scale=0.1):
        if data:
            buffers.append(table(builder, "Buffer", Data=builder.CreateByteVector(data)))
        scales, zeros = vector(builder, "Float32", [scale]), vector(builder, "Int64", [0])
        members = {
            "Name": builder.CreateString(name),
            "Shape": integers(*shape),
            "Quantization": table(builder, "QuantizationParameters", Scale=scales, ZeroPoint=zeros),
            "Buffer": len(buffers) - 1 if data else 0,
        }
        tensors.append(table(builder, "Tensor", Type=kind, **members))
        return len(tensors) - 1

    def convolution(name, source, size):
        count = CHANNELS * size * size * CHANNELS
        data = bytes(n * 37 % 127 for n in range(count))
        weights = tensor(f"{name}/weights", (CHANNELS, size, size, CHANNELS), data)
        bias = tensor(f"{name}/bias", (CHANNELS,), bytes(4 * CHANNELS), INT32, 0.01)
        output = tensor(name, image)
        options = table(builder, "Conv2DOptions", StrideW=1, StrideH=1)
        ends = {"Inputs": integers(source, weights, bias), "Outputs": integers(output)}
        about = {"BuiltinOptionsType": CONV_2D_OPTIONS, "BuiltinOptions": options}
        return table(builder, "Operator", OpcodeIndex=0, **ends, **about), output

    image = (1, 32, 32, CHANNELS)
    stem, features = convolution("stem", source := tensor("input", image), 3)
    waves = tensor("waves", image)
    sine = table(
        builder, "Operator", OpcodeIndex=1, Inputs=integers(features), Outputs=integers(waves)
    )
    head, output = convolution("head", waves, 1)
    graph = table(
        builder,
        "SubGraph",
        Name=builder.CreateString("main"),
        Tensors=tables(tensors),
        Operators=tables([stem, sine, head]),
        Inputs=integers(source),
        Outputs=integers(output),
    )
    codes = [
        table(builder, "OperatorCode", DeprecatedBuiltinCode=code, BuiltinCode=code, Version=1)
        for code in (CONV_2D, SIN)
    ]
    members = {"OperatorCodes": codes, "Subgraphs": [graph], "Buffers": buffers}
    root = table(builder, "Model", Version=3, **{k: tables(v) for k, v in members.items()})
    builder.Finish(root, b"TFL3")
    return bytes(builder.Output())


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(model())
