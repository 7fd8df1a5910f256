"""Which op ran which layers, as each runtime names them."""

import json

import pytest

import nputrace
from tests.graph import models
from tests.graph.captures import (
    OPENVINO_OPS,
    ORT_OPS,
    openvino_report,
    ops_of,
    ort_profile,
    summary,
)
from tests.graph.models import BLOCK_MACS, MOBILE_LAYERS, STEM_MACS
from tests.support import litert, neuron, qnn, rknn, tensorrt

STEM = ["/stem/Conv", "/stem/Relu"]
FIRST = ["/block.0/conv1/Conv", "/block.0/act1/Relu"]
SECOND = ["/block.0/conv2/Conv", "/block.0/Add", "/block.0/act2/Relu"]
POOL = ["/pool/GlobalAveragePool"]
NAMES = [name for name, _, _ in MOBILE_LAYERS]


@pytest.fixture
def resnet(tmp_path):
    return models.residual_network().save(tmp_path / "model.onnx")


@pytest.fixture
def mobile(tmp_path):
    return models.mobile_network(tmp_path / "model.tflite")


def layers_of(model, capture):
    return sorted(op.layers for op in summary(model, capture).breakdown.ops if op.layers)


def rknn_table(*rows):
    table = rknn.table([(kind, "NPU", 100, "", "100.0%/0.0%/0.0%", name) for kind, name in rows])
    return table.replace(rknn.SHAPES[0], "(1,3,32,32)").replace(rknn.SHAPES[1], "(1,16,32,32)")


def qnn_report(*names):
    ops = [(f"{name}:OpId_{n}", 1000) for n, name in enumerate(names)]
    return f"{qnn.COLUMNS}\n{qnn.runtime_rows(ops=ops)}"


def neuron_report(*steps):
    rows = [(f"Execute On Device (subgraph#1 location#{step})", 500, 2) for step in steps]
    return neuron.untimed_report() + neuron.summary(neuron.LEVEL_2, rows, 2)


@pytest.mark.parametrize(
    "capture",
    [
        ort_profile(),
        openvino_report([op for op in OPENVINO_OPS if op[1] != "Subgraph"]),
        tensorrt.profile(
            [
                ("Reformatting CopyNode for Input Tensor 0 to /stem/Conv + /stem/Relu", 0.1),
                ("stem.weight + /stem/Conv + /stem/Relu", 1),
                ("/block.0/conv1/Conv + PWN(/block.0/act1/Relu)", 1),
                (" + ".join(SECOND), 1),
                (POOL[0], 1),
            ]
        ),
        rknn_table(
            ("InputOperator", "InputOperator:image"),
            ("ConvRelu", "Conv:/stem/Conv"),
            ("ConvRelu", ""),
            ("ConvAddRelu", "Conv:/block.0/conv2/Conv#2"),
            ("Conv", "Conv:/pool/GlobalAveragePool_2conv"),
        ),
        qnn_report(
            "Transpose_token_9_2",
            *(f"{layers[0]}_token_{n}_2" for n, layers in enumerate((STEM, FIRST, SECOND))),
            f"{POOL[0]}_3",
        ),
        qnn_report(
            "_stem_Conv", "_block_0_conv1_Conv", "_block_0_conv2_Conv", "_pool_GlobalAveragePool"
        ),
        ort_profile(
            [("InsertedPrecisionFreeCast_image", "Cast", 5)]
            + [(f"InsertedPrecisionFreeCast_{name}", *rest) for name, *rest in ORT_OPS[:4]]
        ),
        openvino_report(
            [*((f"Multiply_{n}", "Convolution", 9) for n in range(3)), OPENVINO_OPS[-1]]
        ),
    ],
    ids=["onnxruntime", "openvino", "tensorrt", "rknn", "qnn", "identifiers", "fp16", "renamed"],
)
def test_each_runtime_gives_the_same_fusions(resnet, capture):
    breakdown = summary(resnet, capture).breakdown
    assert layers_of(resnet, capture) == sorted([STEM, FIRST, SECOND, POOL])
    assert sum(op.macs for op in breakdown.ops if op.layers) == STEM_MACS + 2 * BLOCK_MACS
    assert breakdown.macs == STEM_MACS + 2 * BLOCK_MACS


def test_renamed_products_on_parallel_branches_get_no_layers(tmp_path):
    model, x = models.OnnxModel(x=(1, 4, 8, 8)), "x"
    for n in range(4):
        x = model.conv(f"/c{n}", x, 4, 4)
    model.node("/Tanh", model.node("/Add", model.conv("/a", x, 4, 4), model.conv("/b", x, 4, 4)))
    ops = [*((f"Multiply_{n}", "Convolution", 9) for n in range(6)), ("/Tanh", "Tanh", 1)]
    found = ops_of(model.save(tmp_path / "model"), openvino_report(ops))
    layers = [found[f"Multiply_{n}"].layers for n in range(6)]
    assert layers == [*([f"/c{n}/Conv"] for n in range(4)), None, None]


def test_fused_nodes_without_names(tmp_path):
    model = models.OnnxModel(x=(1, 4))
    x = model.node("Relu_1", model.node("Gemm_0", "x", model.weights(4, 8)))
    x = model.node("Relu_3", model.node("Gemm_2", x, model.weights(8, 2)))
    model.node("Tanh_4", x)
    for node in model.nodes:
        node.name = ""
    ops = [("fused ", "FusedGemm", 3), ("fused _token_0", "FusedGemm", 2), ("Tanh_4", "Tanh", 1)]
    found = summary(model.save(tmp_path / "model"), ort_profile(ops)).breakdown.ops
    assert [op.macs for op in found] == [32, 16, 0]


def test_a_suffix_that_is_also_part_of_a_name(tmp_path):
    model = models.OnnxModel(x=(1, 4))
    model.node("/Tanh_3", model.node("/Tanh", "x"))
    ops = ops_of(model.save(tmp_path / "model"), qnn_report("/Tanh_3", "/Tanh_3_3"))
    assert {name: op.layers for name, op in ops.items()} == {
        "/Tanh_3": ["/Tanh"],
        "/Tanh_3_3": ["/Tanh_3"],
    }


def test_a_named_partition_has_the_layers_up_to_its_outputs(resnet, mobile):
    def partition(model, capture):
        (path := model.with_name("capture")).write_text(capture)
        table = nputrace.table(path, graph=model)
        return json.loads(table["attributes"][table["tier"].index("subgraph")])["npu.op.layers"]

    rows = [("/stem/Conv + /stem/Relu", 1), (f"{{ForeignNode[{FIRST[0]}...{POOL[0]}]}}", 2)]
    assert partition(resnet, tensorrt.profile(rows)) == FIRST + SECOND + POOL
    rows = [("Vx Delegate", 3, 1, f"[{NAMES[3]}]:5"), ("FULLY_CONNECTED", 1, 1, f"[{NAMES[4]}]:4")]
    assert partition(mobile, litert.block(rows)) == NAMES[:4]


def test_a_partition_has_the_layers_that_no_other_op_can_have(resnet):
    partition = "QNNExecutionProvider_QNN_1_0"
    ops = [(partition, "QNN_1_0", 90), (POOL[0], "GlobalAveragePool", 5)]
    assert layers_of(resnet, ort_profile(ops)) == [POOL, STEM + FIRST + SECOND]


def test_a_layer_that_an_unknown_op_may_have_run_goes_to_none(resnet):
    ops = ops_of(resnet, ort_profile([*ORT_OPS[:3], ("my/kernel", "Custom", 7), *ORT_OPS[3:]]))
    assert (ops["my/kernel"].layers, ops["my/kernel"].macs) == (None, None)
    assert ops[ORT_OPS[2][0]].layers == SECOND[:1]


def test_fused_attention_holds_both_products(tmp_path):
    model = models.attention_network().save(tmp_path / "model")
    ops = [(f"/layer.0/{name}/Add", "FullyConnected", 10) for name in ("query", "key")]
    ops += [("/layer.0/MatMul_1", "Subgraph", 9), ("/layer.0/out/Add", "FullyConnected", 10)]
    sidecar = '{"attributes": {"npu.input_shapes": "tokens[1,10,32]"}}'
    assert summary(model, openvino_report(ops)).breakdown.macs is None
    (tmp_path / "capture.nputrace.json").write_text(sidecar)
    found = ops_of(model, openvino_report(ops))
    assert found["/layer.0/MatMul_1"].macs == 2 * 4 * 10 * 10 * 8
    assert "/layer.0/gelu/Erf" in found["/layer.0/out/Add"].layers


def test_bytes_are_at_the_ops_own_precision(resnet):
    elements = 2 * 16 * 32 * 32 + 16 * 16 * 9
    for kernel, size in {"jit_f32": 4 * elements, "amx_bf16": 2 * elements, "DPU": None}.items():
        assert ops_of(resnet, openvino_report(kernel=kernel))[OPENVINO_OPS[2][0]].bytes == size


def test_bytes_are_at_the_type_of_the_ops_output(resnet):
    halved = (*ORT_OPS[1], {"output_type_shape": [{"float16": [1, 16, 32, 32]}]})
    ops = ops_of(resnet, ort_profile([ORT_OPS[0], halved, *ORT_OPS[2:]]))
    assert ops[halved[0]].bytes == 2 * (2 * 16 * 32 * 32 + 16 * 16 * 9)


def test_a_shape_that_depends_on_the_data_comes_from_the_capture(tmp_path):
    model = models.OnnxModel(x=(9, 4))
    kept = model.node("/Compress", "x", model.constant([True] * 9, bool), axis=0)
    model.node("/MatMul", kept, model.weights(4, 2))
    ops = [("/Compress", "Compress", 1, {"output_type_shape": [{"float": [5, 4]}]})]
    capture = ort_profile([*ops, ("/MatMul", "MatMul", 1)])
    assert summary(model.save(tmp_path / "model"), capture).breakdown.macs == 5 * 4 * 2


def test_each_inference_is_counted_at_its_own_shape(tmp_path):
    model = models.residual_network(shape=("batch", 3, 32, 32)).save(tmp_path / "model")
    stems = ((*ORT_OPS[0], {"input_type_shape": [{"float": [n, 3, 32, 32]}]}) for n in (1, 3))
    breakdown = summary(model, ort_profile(*([stem, *ORT_OPS[1:]] for stem in stems))).breakdown
    assert breakdown.macs == 2 * (STEM_MACS + 2 * BLOCK_MACS)
    assert breakdown.ops[0].macs == 2 * BLOCK_MACS


@pytest.mark.parametrize(
    "rows",
    [
        [(kind, 1, 1, f"[{name}]:{n}") for n, (name, kind, _) in enumerate(MOBILE_LAYERS)],
        [
            (kind, 1, 1, f"Delegate/{kind}:{n}")
            for n, kind in enumerate(
                [
                    "Convert (NC)",
                    "Convolution (NHWC, QC8) IGEMM",
                    "Convolution (NHWC, QC8) DWConv",
                    "Fully Connected (NC, QS8, QC8W) GEMM",
                    "Add (ND)",
                    "Fully Connected (NC, QS8, QC8W) GEMM",
                ]
            )
        ],
    ],
    ids=["by tensor", "by a delegate's order"],
)
def test_litert(mobile, rows):
    ops = summary(mobile, litert.block(rows)).breakdown.ops
    assert [(op.layers, op.macs) for op in ops if op.layers] == [
        ([name], macs) for name, _, macs in MOBILE_LAYERS
    ]


def test_neurons_locations_are_positions(mobile):
    steps = "0: CONV_2D", "1#2#3: DEPTHWISE_CONV_2D + CONV_2D + ADD", "4: FULLY_CONNECTED"
    assert layers_of(mobile, neuron_report(*steps)) == sorted([NAMES[:1], NAMES[1:4], NAMES[4:]])


def test_a_layer_that_several_ops_share_is_no_ops_alone(resnet):
    halves = [(f"/stem/Conv_token_{n}", "Conv", 50) for n in (1, 2)]
    ops = ops_of(resnet, ort_profile([*halves, *ORT_OPS[1:]]))
    for name, _, _ in halves:
        assert (ops[name].layers, ops[name].macs, ops[name].part_of[0]) == (None, None, STEM[0])


def test_another_model_is_refused(tmp_path, mobile):
    def refusal(model, capture):
        with pytest.raises(nputrace.ReadError, match="does not fit this capture") as raised:
            summary(model, capture)
        return str(raised.value)

    assert "only 0 of its 4 ops matched" in refusal(mobile, ort_profile())
    assert "only 0 of its 2 ops" in refusal(mobile, neuron_report("1: CONV_2D", "9: ADD"))
    deeper = models.residual_network(blocks=2).save(tmp_path / "deeper")
    assert "no op ran 2 of the model's 5" in refusal(deeper, ort_profile())
    wider = models.residual_network(width=32).save(tmp_path / "wider")
    shaped = [(*op, {"output_type_shape": [{"float": [1, 16, 32, 32]}]}) for op in ORT_OPS]
    assert "only 0 of its 3 convolutions" in refusal(wider, ort_profile(shaped))
    # One layer is enough, and a CPU does not pad 16 channels to 32.
    shaped[1] = (*ORT_OPS[1], {"output_type_shape": [{"float": [1, 32, 32, 32]}]})
    narrower = models.residual_network().save(tmp_path / "narrower")
    assert "only 2 of its 3 convolutions" in refusal(narrower, ort_profile(shaped))
    partition = tensorrt.profile([("{ForeignNode[/encoder/Add.../encoder/Mul]}", 1)])
    assert "only 0 of its 1 ops" in refusal(narrower, partition)


def test_a_model_whose_names_fit_only_as_numbers_is_refused(tmp_path):
    model, x = models.OnnxModel(x=(1, 4)), "x"
    for op_type in ("Tanh", "Softmax", "Sigmoid", "Tanh"):
        x = model.node(op_type, x)
        x = model.nodes[-1].name = model.nodes[-1].output[0] = str(len(model.nodes))
    ops = [("1", "Softmax", 1), ("2", "Sigmoid", 1), ("3", "Tanh", 1), ("4", "Tanh", 1)]
    with pytest.raises(nputrace.ReadError, match="only 1 of 4 ops have the types of the layers"):
        summary(model.save(tmp_path / "model"), openvino_report(ops))


def test_quantised_sums_are_not_taken_for_products(tmp_path):
    model, x = models.OnnxModel(x=(1, 4)), "x"
    for n in range(3):
        x = model.node(f"/{n}/Add", x, x)
    ops = [(node.name, "QLinearAdd", 1) for node in model.nodes]
    assert len(layers_of(model.save(tmp_path / "model"), ort_profile(ops))) == 3


def test_micro_runs_its_ops_in_the_models_order(mobile):
    rows = [
        f"{kind} took {1000 * (9 - n)} ticks ({9 - n} ms).\n"
        for n, (_, kind, _) in enumerate(MOBILE_LAYERS)
    ]
    assert [op.layers for op in summary(mobile, "".join(rows)).breakdown.ops] == [
        [n] for n in NAMES
    ]
    for others in (rows[::-1], [rows[1], rows[4]]):
        with pytest.raises(nputrace.ReadError, match="does not fit"):
            summary(mobile, "".join(others))
