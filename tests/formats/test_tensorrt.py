import pytest

import nputrace
from tests.support.tensorrt import (
    LAYERS,
    ON_DLA,
    logged,
    printed,
    profile,
    summary,
    times,
    true_table,
)

OUTLINE = """inference: inference (averaged) 0+1762.5
  op: Reformat (averaged) 0+12.5
  op: Conv + Relu (averaged) 12.5+250
  subgraph: ForeignNode (averaged) 262.5+1500"""


@pytest.mark.parametrize("text", [profile(), printed(), printed(release=7)])
def test_layers_give_one_averaged_inference(read, text):
    result = read(text)
    [root] = result.roots
    assert (root.outline(), root["npu.inference.count"], result.codes) == (OUTLINE, 40, [])
    assert root.children[1]["npu.op.fused"] == ["stem.weight", "/stem/Conv_0", "Relu_1"]
    assert not any({"npu.op.fallback", "npu.device"} & op.attributes.keys() for op in root.children)


def test_beside_the_dla_ordinary_layers_are_fallbacks(read):
    spans = read(profile(ON_DLA)).roots[0].children
    assert [(s.name, *map(s.attributes.get, ("npu.device", "npu.op.fallback"))) for s in spans] == [
        ("to nvm (averaged)", None, None),
        ("DLA partition (averaged)", "DLA", None),
        ("from nvm (averaged)", None, None),
        ("softmax (averaged)", "GPU", True),
    ]


def test_the_wait_for_the_dla_is_not_the_slowest_op(tmp_path):
    (path := tmp_path / "layers.json").write_text(profile(ON_DLA))
    [breakdown] = (found.breakdown for found in nputrace.summary(path))
    assert (breakdown.ops[0].name, breakdown.op_types[0].name) == ("softmax", "softmax")
    wait = breakdown.levels[-1]
    assert (wait.path, wait.time_ns) == (("waiting: from nvm",), 3_000_000)


def test_a_name_that_was_not_escaped(read):
    result = read(profile([(name := 'a "b" c\\d', 1), ("e", 2)]))
    assert (result.roots[0].children[0]["npu.op.name"], result.codes) == (name, [])


@pytest.mark.parametrize("words", [("H2d", "Compute", "D2h"), ("In", "Compute", "Out")])
def test_times_are_measured_and_may_wait_in_a_queue(read, words):
    result = read(times(words=words))
    first, second = result.roots
    assert (second.start - first.start, first["npu.tensorrt.start_enq_ms"]) == (1_000_000, 9)
    assert (second.outline().splitlines(), result.codes) == (
        [
            "inference: inference 0+2373.46",
            "  level: input 0+250",
            "  level: compute 1500+2000 overruns",
            "  level: output 3500+123.456 overruns",
        ],
        [],
    )


def test_late_timestamps_have_lost_their_digits(read):
    [root] = read(times([(12345.67, 12345.92, 12347.92)])).roots
    assert [stage.start - root.start for stage in root.children] == [0, 250_000, 2_250_000]
    assert "overruns" not in root.outline()


@pytest.mark.parametrize("text", [profile(), printed()])
def test_a_cut_profile_has_error_status(read, text):
    result = read(text.partition("ForeignNode")[0])
    assert (bool(result.roots[0].error), result.codes) == (True, ["cut-short"])


def test_a_lost_line_leaves_the_printed_total(read):
    result = read(printed().replace("0.2500", "0.2?00", 1))
    assert (result.roots[0].duration, result.codes) == (1_762_500, ["damaged", "inconsistent"])


@pytest.mark.parametrize(("release", "stages_us"), [(10, [600, 7100, 300]), (7, [7100])])
def test_a_performance_summary_alone_is_one_inference(read, release, stages_us):
    result = read(summary(release) * 2)
    root, _ = result.roots
    assert (root.duration, root["npu.model"], result.codes) == (8_000_000, "detector", [])
    assert [stage.duration // 1000 for stage in root.children] == stages_us
    names = ("inference.count", "duration.min_ns", "duration.max_ns", "duration.median_ns")
    assert [root[f"npu.{name}"] for name in names] == [420, 7_800_000, 8_600_000, 7_900_000]


def test_a_script_may_put_its_prefix_before_trtexecs(read):
    assert read(summary().replace("[11/", "[INFO] [11/")).roots[0].duration == 8_000_000


def test_a_compute_time_alone_is_not_passed_off_as_the_latency(read):
    assert read(summary().splitlines(True)[-2]).codes == ["missing-detail"]
    result = read(logged("GPU Compute", "mean: 7.1 ms", "total compute time: 2.9 s"))
    assert (result.roots[0].duration, result.codes) == (7_100_000, ["missing-detail"])


def test_a_log_with_its_table_gives_one_inference(read):
    root, layers = read(summary() + printed()).roots
    assert (root.duration, root["npu.tensorrt.latency_mean_ms"]) == (8_000_000, 8)
    assert layers.outline() == OUTLINE.replace("inference: inference", "summary: ops")
    announced = summary().replace("fp16\n", "fp16\n" + logged("Profile: Enabled"))
    assert (read(announced).codes, read(announced + printed()).codes) == (["cut-short"], [])


@pytest.mark.parametrize(
    "text",
    [
        logged(*true_table(LAYERS)),
        "\n".join(true_table(LAYERS)),
        "".join(profile().splitlines(True)[2:-1]),
    ],
    ids=["logged", "bare", "json"],
)
def test_pasted_layers_have_an_unknown_count(read, text):
    result = read(text)
    assert (result.outlines(), result.codes) == ([OUTLINE], [])
    assert "npu.inference.count" not in result.roots[0].attributes


@pytest.mark.parametrize("back", range(1, 30))
def test_a_terminal_may_wrap_a_row_anywhere(read, back):
    header, first, *rows = logged(*true_table(LAYERS)).splitlines()
    result = read("\n".join([header, first[:-back], first[-back:], *rows, ""]))
    assert (result.outlines(), result.codes) == ([OUTLINE], [])


def test_a_wrapped_header_and_total_keep_the_count(read):
    table = logged("=== Profile (40 iterations ) ===", *true_table(LAYERS))
    result = read(table.replace("Time %", "Time\n%").replace("100.0", "100.\n0"))
    assert (result.outlines(), result.codes) == ([OUTLINE], [])
    assert result.roots[0]["npu.inference.count"] == 40


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("/a/Conv + PWN(PWN(/a/act/Sigmoid), /a/act/Mul_1)", "Conv + Sigmoid + Mul"),
        ("head.bias_clone_1 + onnx::MatMul_71 + /head/MatMul", "MatMul"),
        ("Conv_1 + Relu_2 || Conv_3 + Relu_4", "Conv + Relu"),
        ("__myl_MulAdd_myl2_3", "MulAdd"),
        ("[trainStation2]", "trainStation"),
        ("/neck/Resize_output_0 copy", "copy"),
    ],
)
def test_a_layer_is_named_for_its_ops(read, name, title):
    [op] = read(profile([(name, 1)])).roots[0].children
    assert (op.name, op["npu.op.name"]) == (f"{title} (averaged)", name)


def test_7x_may_swap_the_input_and_the_enqueue(read):
    entry = """[{ "startEnqMs" : 10, "endEnqMs" : 10.25, "startInMs" : 10.5, "endInMs" : 13,
        "startComputeMs" : 10.25, "startOutMs" : 12.25,
        "inMs" : 0.25, "computeMs" : 2, "outMs" : 0.5, "latencyMs" : 2.75 }]"""
    [root] = read(entry).roots
    assert [stage.start - root.start for stage in root.children] == [0, 250_000, 2_250_000]
    assert (root["npu.tensorrt.start_enq_ms"], "overruns" in root.outline()) == (10.5, False)
