"""Hold the counts against onnx-tool's and Vela's, and join what ONNX Runtime really runs."""

import csv
import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

import nputrace
from nputrace._graph.files import read_graph
from tests.graph import models
from tests.support.processes import need

pytestmark = pytest.mark.slow

ONNX_TOOL = """
import json, sys, numpy, onnx_tool
graph = onnx_tool.Model(sys.argv[1]).graph
graph.shape_infer({sys.argv[2]: numpy.zeros(json.loads(sys.argv[3]), "float32")})
graph.profile()
products = ("Conv", "ConvTranspose", "MatMul", "Gemm")
print(json.dumps({k: int(n.macs[0]) for k, n in graph.nodemap.items() if n.op_type in products}))
"""
RUNTIME = """
import json, sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.enable_profiling = True
session = onnxruntime.InferenceSession(sys.argv[1], options)
session.run(None, {sys.argv[2]: numpy.ones(json.loads(sys.argv[3]), "float32")})
print(json.dumps(session.end_profiling()))
"""


def varied_convolutions():
    model = models.OnnxModel(image=(2, 3, 33, 40))
    x = model.conv("/strided", "image", 3, 24, size=5, strides=[2, 2])
    x = model.conv("/depthwise", x, 24, 24, group=24)
    x = model.conv("/grouped", x, 24, 12, group=4, dilations=[2, 2])
    x = model.node("/Flatten", model.node("/GlobalAveragePool", x))
    model.node("/Gemm", x, model.weights(10, 12), transB=1)
    return model


CASES = pytest.mark.parametrize(
    ("model", "name", "shape"),
    [
        (varied_convolutions(), "image", (2, 3, 33, 40)),
        (models.residual_network(2, ("batch", 3, "height", "width")), "image", (2, 3, 24, 16)),
        (models.attention_network(2), "tokens", (2, 12, 32)),
    ],
    ids=["convolutions", "residual", "attention"],
)


def output_of(program, path, name, shape):
    arguments = [sys.executable, "-c", program, path, name, json.dumps(shape)]
    done = subprocess.run(arguments, cwd=path.parent, check=True, capture_output=True, text=True)
    return json.loads(done.stdout.splitlines()[-1])


@CASES
def test_onnx_tool_counts_the_same(tmp_path, model, name, shape):
    need(find_spec("onnx_tool"), "onnx-tool")
    graph = read_graph(path := model.save(tmp_path / "model.onnx"))
    products = graph.sizes(((name, shape),)).products
    ours = {graph.layers[n].name: product.macs for n, product in products.items()}
    assert ours == output_of(ONNX_TOOL, path, name, shape)


@CASES
def test_every_op_of_a_real_run_has_its_layers(tmp_path, monkeypatch, model, name, shape):
    need(find_spec("onnxruntime"), "ONNX Runtime")
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    graph = read_graph(path := model.save(tmp_path / "model.onnx"))
    [found] = nputrace.summary(tmp_path / output_of(RUNTIME, path, name, shape), graph=path)
    ops = found.breakdown.ops
    assert [op.name for op in ops if op.layers is None and op.type != "Reshape"] == []
    layers = [layer for op in ops for layer in op.layers or ()]
    assert len(layers) == len(set(layers))
    expected = sum(product.macs for product in graph.sizes(((name, shape),)).products.values())
    assert found.breakdown.macs == sum(op.macs or 0 for op in ops) == expected


def test_vela_counts_the_same(tmp_path):
    need(find_spec("ethosu"), "Vela")
    graph = read_graph(path := models.mobile_network(tmp_path / "net.tflite"))
    vela = [sys.executable, "-m", "ethosu.vela", path, "--verbose-performance"]
    subprocess.run(vela, cwd=tmp_path, check=True, capture_output=True)
    rows = csv.DictReader((tmp_path / "output/net_per-layer.csv").read_text().splitlines())
    theirs = {row["Name"]: int(row["MAC Count"]) for row in rows if int(row["MAC Count"])}
    ours = {graph.layers[n].name: one.macs for n, one in graph.sizes(()).products.items()}
    assert ours == {name: theirs[name] for name in ours}
    [found] = nputrace.summary(tmp_path / "output", graph=path)
    assert {op.main_layer: op.macs for op in found.breakdown.ops if op.macs} == ours
