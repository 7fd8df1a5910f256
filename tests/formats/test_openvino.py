import json
import os

import pytest

from tests.support.openvino import (
    LATENCY,
    NODES,
    PC_LAYOUTS,
    SUMMARY,
    as_json,
    csv,
    printed,
    scaled,
)

OUTLINE = """inference: inference (averaged) 0+1262
  op: Convolution (averaged) 0+1250
  op: Softmax (averaged) 1250+12"""
SORTED = """layerName,execStatus,layerType,execType,realTime (ms),cpuTime (ms),"proportion (%)
"
"stem ""conv; a,b",Status.EXECUTED,Convolution,jit_f32,1.250,1.250,99.05%
y,Status.EXECUTED,Softmax,jit_f32,0.012,0.012,0.95%

Total time: 1.26 milliseconds
"""
REPORT = "benchmark_detailed_counters_report.csv"


@pytest.mark.parametrize(
    "text",
    [
        csv(),
        csv(tool="C++"),
        csv().replace("0.", "0,").replace("1.", "1,"),
        SORTED,
        "\n".join(csv().splitlines()[n] for n in (0, 5, 2, 4, 1, 3)) + "\n",
        *(printed(layout=layout) for layout in PC_LAYOUTS),
        printed().partition("\n")[2],
        as_json(),
        as_json(average=True, number=float),
    ],
)
def test_every_layout(read, text):
    result = read(text)
    assert (result.outlines(), result.codes) == ([OUTLINE], [])
    assert result.roots[0].children[0]["npu.op.name"] == NODES[1][0]


@pytest.mark.parametrize("write", [csv, as_json, printed])
def test_the_requests_that_ran_are_averaged(read, write):
    [root] = read(write(scaled(0.5), scaled(1.5), scaled(0))).roots
    assert (root.outline(), root["npu.openvino.tables"]) == (OUTLINE, 2)
    assert root["npu.openvino.not_run"] == ["x", "relu"]


def test_joined_reports_of_two_models_stay_apart(read):
    assert [root.duration for root in read(csv(NODES, NODES[3:])).roots] == [1_262_000, 12_000]


def test_a_cut_table_is_left_out_of_the_mean(read):
    cut = csv(scaled(9)).partition("relu")[0]
    result = read(csv() + cut)
    assert (result.outlines(), result.codes, result.roots[0].error) == (
        [OUTLINE],
        ["cut-short"],
        "",
    )
    assert read(cut).roots[0].error


def test_the_summary_of_the_same_run_names_the_model_and_the_device(read, tmp_path):
    [alone] = read(SUMMARY, "benchmark_report.csv").roots
    assert (alone.duration, alone.children) == (3_410_000, [])
    [root] = read(csv(), REPORT).roots
    keys = ("npu.model", "npu.device", "npu.inference.count", "npu.openvino.latency_ms")
    assert ([root[key] for key in keys], root.outline()) == (
        ["detector", "NPU", 120, 3.41],
        OUTLINE,
    )
    [root] = read(csv(), REPORT.replace("detailed", "average")).roots
    assert "npu.model" not in root.attributes
    os.utime(tmp_path / "benchmark_report.csv", (10**9, 10**9))
    assert "npu.model" not in read(csv(), REPORT).roots[0].attributes


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (as_json(NODES[1:2], average=True), "damaged"),
        (csv(scaled(0)), "no-inference"),
        (csv().replace("1.250", "1250"), "inconsistent"),
        (csv().replace("0.012;", "0.0x2;"), "damaged"),
        (printed().replace("0.012", "0.0x2", 1), "damaged"),
        (printed().partition("Total")[0], "cut-short"),
        (LATENCY.partition("Max")[0], "cut-short"),
    ],
)
def test_doubtful_figures_are_reported(read, text, code):
    assert read(text).codes[0] == code


def test_a_latency_alone_is_one_inference_with_its_spread(read):
    result = read("[ INFO ] First inference took 6.34 ms\n" + LATENCY)
    [root] = result.roots
    assert (root.duration, root.children, root["npu.device"], result.codes) == (
        1_550_000,
        [],
        "NPU",
        [],
    )
    spread = [root[f"npu.duration.{name}_ns"] for name in ("min", "median", "max", "first")]
    assert (spread, root["npu.inference.count"]) == (
        [980_500, 1_520_000, 2_100_000, 6_340_000],
        400,
    )


def test_old_releases_and_a_report_without_counters_have_only_a_median(read):
    old = "Count:      120 iterations\nLatency:    3.41 ms\nThroughput: 290.1 FPS\n"
    for text in (old, SUMMARY.replace("detailed_counters", "no_counters")):
        [root] = read(text).roots
        assert root.duration == root["npu.duration.median_ns"] == 3_410_000
    assert read(old.partition("\n")[2]).codes == ["unknown-format"]


def test_each_run_of_a_log_is_one_inference_and_keeps_its_latency(read):
    first, second, third = read(printed() + LATENCY + LATENCY + printed(scaled(2))).roots
    assert (first.outline(), first["npu.openvino.latency_ms"]) == (
        OUTLINE.replace("1262", "1550"),
        1.52,
    )
    assert (second.duration, third.duration) == (1_550_000, 2_524_000)


def test_heteros_partitions_are_subgraphs(read):
    nodes = [(f"subgraph{n // 2}: {name}", *rest) for n, (name, *rest) in enumerate(NODES)]
    [root] = read(printed(nodes, layout="2021")).roots
    assert [(s.tier, s["npu.subgraph.id"], s.duration) for s in root.children] == [
        ("subgraph", 0, 1_250_000),
        ("subgraph", 1, 12_000),
    ]
    assert root.one("Softmax")["npu.op.name"] == "y"


def test_two_tables_pasted_without_their_totals_are_not_added_up(read):
    def rows(nodes):
        return "".join(printed(nodes).splitlines(True)[1:-2])

    on_gpu = [("reorder", "EXECUTED", "Reorder", 1), *NODES]
    result = read(f"{rows(NODES)}And on the GPU, the realTime is longer:\n{rows(on_gpu)}")
    assert [root.duration for root in result.roots] == [1_262_000, 2_262_000]
    assert result.codes == ["cut-short"]


@pytest.mark.parametrize("layout", PC_LAYOUTS)
def test_a_pasted_table_keeps_a_last_row_without_a_line_end(read, layout):
    executed = [node for node in NODES if node[1] == "EXECUTED"]
    [root] = read(printed(executed, layout=layout).partition("\nTotal")[0].rstrip()).roots
    assert root.duration == 1_262_000


@pytest.mark.parametrize("text", [csv(), printed()])
def test_a_lost_row_leaves_the_printed_total(read, text):
    result = read("".join(line for line in text.splitlines(True) if "1.250" not in line))
    assert (result.roots[0].duration, result.codes) == (1_262_000, ["inconsistent"])


def test_a_recorded_program_lists_its_inferences_without_the_layers_means(read):
    start_ns = 1_790_000_000 * 10**9
    timed = [{"thread": 7, "start_unix_ns": start_ns, "end_unix_ns": start_ns + 900}]
    timed.append({**timed[0], "failed": True})
    layer = {"name": "stem", "node_type": "Convolution", "status": "EXECUTED", "exec_type": "jit"}
    means = {"nodes": [layer | {"real_time": 0.5, "cpu_time": 0.5}], "total_real_time": 0.5}
    report = {"timed_inferences": timed, "pid": 7, "avg_performance": means}
    found = read(json.dumps(report))
    listed = [(r.start, r.duration, r.children, bool(r.error)) for r in found.inferences]
    assert listed == [(start_ns, 900, [], False), (start_ns, 900, [], True)]
    assert [op.duration for op in found.of_tier("summary")[0].children] == [500_000]
    assert read(json.dumps(report | {"timed_inferences": [{}]})).codes == ["damaged"]
