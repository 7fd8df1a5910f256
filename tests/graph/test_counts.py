"""The work of each layer, and the reading of model files."""

import random

import numpy as np
import pytest
from onnx import helper

from nputrace._graph.files import GraphError, read_graph
from nputrace._graph.work import model_macs, stated_shapes
from tests.graph import models
from tests.graph.models import OnnxModel


def macs_of(path, **shapes):
    graph = read_graph(path)
    return model_macs(graph, graph.sizes(tuple(shapes.items())))


@pytest.mark.parametrize(
    ("op_type", "shape", "weights", "attributes", "macs"),
    [
        ("Conv", (2, 8, 10, 10), [(6, 4, 3, 3)], {"group": 2, "strides": [2, 2]}, 2 * 6 * 16 * 36),
        ("Conv", (1, 4, 20), [(5, 4, 3), (5,)], {"dilations": [2]}, 5 * 16 * 12),
        ("ConvTranspose", (1, 4, 5, 5), [(4, 6, 2, 2)], {"strides": [2, 2]}, 100 * 6 * 4),
        ("Gemm", (7, 3), [(5, 7)], {"transA": 1, "transB": 1}, 3 * 5 * 7),
        ("MatMul", (2, 1, 3, 4), [(5, 4, 6)], {}, 2 * 5 * 3 * 4 * 6),
        ("MatMul", (3, 4), [(4,)], {}, 12),
        ("Einsum", (2, 3, 4), [(4, 5)], {"equation": "...k,kj->...j"}, 2 * 3 * 4 * 5),
        ("LSTM", (9, 2, 3), [(1, 16, 3), (1, 16, 4)], {"hidden_size": 4}, 9 * 2 * 16 * 7),
        ("Relu", (1, 4), [], {}, 0),
        ("Mystery", (1, 4), [], {"domain": "com.example"}, None),
        ("MatMul", ("batch", 4), [(4, 4)], {}, None),
    ],
)
def test_the_work_of_one_layer(tmp_path, op_type, shape, weights, attributes, macs):
    model = OnnxModel(x=shape)
    model.node(op_type, "x", *(model.weights(*each) for each in weights), **attributes)
    assert macs_of(model.save(tmp_path / "model")) == macs


def test_shapes_that_the_graph_computes_are_followed(tmp_path):
    path = models.attention_network(blocks=2).save(tmp_path / "model")
    assert macs_of(path, tokens=(3, 20, 32)) == 2 * models.attention_macs(20, batch=3)


def test_a_product_of_weights_alone_is_no_work_of_an_inference(tmp_path):
    model = OnnxModel(x=(1, 4))
    model.node("MatMul_1", "x", model.node("MatMul_0", model.weights(4, 2), model.weights(2, 8)))
    assert macs_of(model.save(tmp_path / "model")) == 32


def test_a_product_in_a_branch_leaves_the_count_unknown(tmp_path):
    model = OnnxModel(x=(4, 4))
    inner = helper.make_node("MatMul", ["x", "x"], ["y"])
    branch = helper.make_graph([inner], "branch", [], [helper.make_empty_tensor_value_info("y")])
    model.node("If", model.constant(True, np.bool_), then_branch=branch, else_branch=branch)
    assert macs_of(model.save(tmp_path / "model")) is None


def test_nodes_need_not_be_in_order(tmp_path):
    model = models.residual_network()
    model.nodes[:-1] = reversed(model.nodes[:-1])
    assert macs_of(model.save(tmp_path / "model")) == models.STEM_MACS + 2 * models.BLOCK_MACS


def test_external_weights_are_not_needed(tmp_path):
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    path = models.residual_network().save(tmp_path / "model", **options)
    (tmp_path / "weights").unlink()
    assert macs_of(path) == models.STEM_MACS + 2 * models.BLOCK_MACS


def test_a_tflite_model(tmp_path):
    graph = read_graph(models.mobile_network(tmp_path / "model"))
    products = graph.sizes(()).products
    found = [
        (*layer[:2], n in products and products[n].macs) for n, layer in enumerate(graph.layers)
    ]
    assert found == models.MOBILE_LAYERS
    assert products[0][1:] == ("convolution", (3, 8), "3x3, stride 2")
    assert products[1].kind == "depthwise convolution"


def test_a_tflite_models_placeholder_for_an_open_size_is_not_counted(tmp_path):
    assert macs_of(models.mobile_network(tmp_path / "model", signature=(1, -1, -1, 3))) is None


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("[2,3,8,8]", (2, 3, 8, 8)),
        ("other[5],image[2,3,8,8]", (2, 3, 8, 8)),
        ("'image': [2, 3, 8, 8]", (2, 3, 8, 8)),
        ("image=2x3x8x8", (2, 3, 8, 8)),
        ("[4,...]", (4, 3, 32, 32)),
        ("image[1,3,?,?]", None),
        ("image[1..4,3,8,8]", None),
        ("image[1,3,8,8][1,3,9,9]", None),
        ("[1,128]", None),
    ],
)
def test_stated_shapes(tmp_path, text, shape):
    graph = read_graph(models.residual_network().save(tmp_path / "model"))
    assert stated_shapes(graph, text).get("image") == shape


def test_a_model_is_read_once_until_it_changes(tmp_path):
    path = models.residual_network().save(tmp_path / "model")
    first = read_graph(path)
    assert read_graph(path) is first
    assert read_graph(models.residual_network(blocks=2).save(path)).id != first.id


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"PK\3\4", "neither an ONNX nor a TFLite model"),
        (b"version https://git-lfs.example/spec/v1", "Git LFS pointer"),
        (b"\x08\x09\x3a\xff", "damaged or cut short"),
        (b"\xff\xff\0\0TFL3", "damaged or cut short"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, content, cause):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(GraphError, match=cause):
        read_graph(tmp_path / "model")


@pytest.mark.parametrize("write", [models.attention_network().save, models.mobile_network])
def test_a_damaged_model_is_counted_or_refused(tmp_path, write):
    content, chance, refused = write(tmp_path / "whole").read_bytes(), random.Random(1), 0
    for n in range(100):
        damaged = bytearray(content[: chance.randrange(len(content))] if n % 10 == 0 else content)
        damaged[chance.randrange(min(len(damaged), 2000))] = chance.randrange(256)
        (path := tmp_path / str(n)).write_bytes(damaged)
        try:
            assert (macs_of(path) or 0) >= 0
        except GraphError:
            refused += 1
    assert refused >= 10
