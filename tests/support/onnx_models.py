"""Small ONNX models with made-up weights, for the real runtimes."""

import numpy
import onnx
from onnx import TensorProto, helper, numpy_helper


def save(path, nodes, inputs, outputs, weights=None, external=False):
    """`inputs` and `outputs` give each name's type and shape."""
    ports = ([helper.make_tensor_value_info(n, *p[n]) for n in p] for p in (inputs, outputs))
    tensors = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(nodes, "graph", *ports, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, path, save_as_external_data=external, location=f"{path.name}.data")
    return path


def perceptron(path, layers=2, width=64, rows="batch", external=False):
    """Its work grows in step with its layers and its rows."""
    random, nodes, weights, previous = numpy.random.default_rng(0), [], {}, "x"
    for n in range(layers):
        weights[f"w{n}"] = (random.standard_normal((width, width)) / width**0.5).astype("float32")
        nodes.append(helper.make_node("MatMul", [previous, f"w{n}"], [f"m{n}"], f"product{n}"))
        nodes.append(helper.make_node("Tanh", [f"m{n}"], [previous := f"t{n}"], f"tanh{n}"))
    port = TensorProto.FLOAT, [rows, width]
    return save(path, nodes, {"x": port}, {previous: port}, weights, external)
