import pytest

from tests.support.litert import REGULAR, ROWS, banner, block, latency, log, table, whole_table

OUTLINE = """inference: inference (averaged) 0+4100
  op: QUANTIZE (averaged) 0+40
  subgraph: Vx Delegate (averaged) 40+3500
  op: NON_MAX_SUPPRESSION_V4 (averaged) 3540+500"""
XNNPACK = ("Convolution (NHWC, F32) IGEMM", 0.5, 3, "Delegate/Convolution (NHWC, F32) IGEMM:0")
INNER = [
    ("DelegateOpInvoke", 1, 1, "Delegate/Conv:0"),
    ("DelegateOpInvoke", 2, 1, "Delegate/Add:1"),
]


@pytest.mark.parametrize("start", [False, True])
@pytest.mark.parametrize("csv", [False, True])
def test_text_and_csv_with_and_without_the_start_column(read, csv, start):
    result = read(log(csv=csv, start=start))
    setup, root = result.roots
    assert (root.outline(), result.codes, setup.duration) == (OUTLINE, [], 9_000_000)
    assert (root["npu.model"], root["npu.inference.count"]) == ("detector", 50)
    assert root.children[1]["npu.op.name"] == "boxes, scores"
    assert [op.attributes.get("npu.op.fallback") for op in root.children] == [True, None, True]


@pytest.mark.parametrize("change", [lambda text: text.replace("\t", " "), str])
@pytest.mark.parametrize("csv", [False, True])
def test_a_type_with_commas_and_a_run_that_is_wholly_on_the_cpu(read, change, csv):
    [root] = read(change(block([ROWS[0], XNNPACK], csv=csv))).roots
    assert (root.children[1]["npu.op.type"], root.children[1].duration) == (XNNPACK[0], 1_500_000)
    assert not any("npu.op.fallback" in op.attributes for op in root.children)


def test_a_csv_that_a_spreadsheet_saved(read):
    saved = block(mean_us=4100, csv=True).replace(", ", ";").replace("\n", ";;\n")
    assert read(saved.replace(".", ",")).outlines() == [OUTLINE]


def test_the_gpus_own_ops_are_no_fallbacks(read):
    rows = [("conv 0 -> relu 1", 1, 1, "Delegate/conv 0 -> relu 1:0"), XNNPACK]
    [root] = read("GPU delegate created.\n" + block(rows)).roots
    assert [(op["npu.device"], op["npu.op.fallback"]) for op in root.children] == [
        ("GPU", False),
        ("CPU", True),
    ]


def test_no_calls_count_as_one_only_if_every_row_has_none(read):
    assert read(block([("ADD", 1, 0, "[a]"), ("MUL", 2, 0, "[b]")])).roots[0].children[1].duration
    result = read(block([("ADD", 1, 1, "[a]:0"), ("MUL", 2, 0, "[b]:1")], 1500))
    assert [op.duration for op in result.roots[0].children] == [1_000_000, 0]
    assert result.codes == ["missing-detail"]


def test_a_mean_with_an_exponent_or_of_equal_runs(read):
    assert read(block(mean_us="2.9499e+06")).roots[0].duration == 2_949_900_000
    assert read(block(runs=1).replace("=4040", "=4040(all same)")).roots[0].duration == 4_040_000


def test_rounded_rows_may_add_up_to_more_than_the_mean(read):
    result = read(block(mean_us=4039))
    assert (result.roots[0].children[-1]["npu.overruns_parent"], result.codes) == (
        True,
        [],
    )
    assert read(block(mean_us=4020)).codes == ["overrun"]


@pytest.mark.parametrize(
    "text", [block() + "Delegate internal: \n" + block(INNER), block(ROWS + INNER, 4040)]
)
def test_a_delegates_ops_lie_in_it(read, text):
    [root] = read(text).roots
    assert [(op.name, op.duration) for op in root.one("Vx Delegate").children] == [
        ("Conv (averaged)", 1_000_000),
        ("Add (averaged)", 2_000_000),
    ]
    assert (root.duration, len(root.children)) == (4_040_000, 3)


def test_hexagons_cycles_only_share_out_its_time(read):
    rows = [("TfLiteHexagonDelegate", 0.6, 1, "[out]:9")]
    [root] = read(block(rows) + "Delegate internal: \n" + block(INNER)).roots
    assert [
        (op["npu.timing"], op.duration, op["npu.cycles"]) for op in root.children[0].children
    ] == [
        ("estimated", 200_000, 1000),
        ("estimated", 400_000, 2000),
    ]


def with_a_subgraph(*primary):
    title = "Subgraph (index: 1, name: body) "
    body = block([("ADD", 0.1, 4, "[sum]:0")], prefix=title)
    return f"{REGULAR}Primary graph (name: main) profile:\n{block(primary)}{title}profile:\n{body}"


def test_a_subgraph_lies_in_the_only_op_that_can_have_run_it(read):
    assert read(with_a_subgraph(("WHILE", 0.5, 1, "[out]:0"))).outlines()[0].splitlines()[1:] == [
        "  subgraph: WHILE (averaged) 0+500",
        "    subgraph: body (averaged) 0+400",
        "      op: ADD (averaged) 0+400",
    ]


def test_what_several_rows_can_have_run_is_a_summary(read):
    root, summary = read(with_a_subgraph(("WHILE", 0.5, 1, "[a]:0"), ("IF", 1, 1, "[b]:1"))).roots
    assert (root.duration, summary.tier, summary.one("ADD").duration) == (
        1_500_000,
        "summary",
        400_000,
    )
    root, summary = read(block([ROWS[1]] * 2) + "Delegate internal: \n" + block(INNER)).roots
    assert (root.duration, summary.duration) == (7_000_000, 3_000_000)


def test_litert_2_gives_totals_and_says_so(read):
    rows = [("Delegate/Sigmoid (NC)", 0.02, 5, "[Delegate]:0"), ("LRN", 0.3, 5, "[Builtin]:2")]
    text = banner("Run Order") + table(rows, start=True) + banner("Delegate Statistics")
    result = read(text.replace("\t", " ") + "Timings (microseconds): count=2 curr=1600\n")
    [root] = result.roots
    assert root["npu.total"] is root["npu.litert.total_of_runs"] is True
    assert root.duration == 1_600_000
    assert ("npu.inference.count" in root.attributes, result.codes) == (False, ["missing-detail"])
    assert [op["npu.op.type"] for op in root.children] == ["Sigmoid (NC)", "LRN"]


def test_a_cut_profile(read):
    result = read(block().partition("NON_MAX")[0])
    assert (bool(result.roots[0].error), result.codes) == (True, ["cut-short"])
    [root] = read(block(mean_us=4100).partition("00 std")[0]).roots
    assert (root.error, root.duration) == ("", 4_040_000)


def test_a_damaged_row_swapped_columns_and_the_protobuf_mode(read):
    assert read(block(csv=True).replace("first, avg ms", "avg ms, first")).codes == ["damaged"]
    assert read(block().replace("3.500", "3.5x0")).codes == ["damaged"]
    assert read(b"\x12\x30\x0a\x0fAllocateTensors\x00").codes == ["unsupported"]


SPREAD = ("min", "max", "stddev", "first")
LITERT_2 = "Inference (avg):       5.50 ms (180 runs)\nInference (min):       5.47 ms\n"
BY_TYPE = (
    "[Node type]\t[count]\t[avg ms]\t[avg %]\t[cdf %]\t[mem KB]\t[times called]\n"
    "CONV_2D\t4\t{}\t75.000%\t75.000%\t0.000\t4\nADD\t1\t1.000\t25.000%\t100.000%\t0.000\t1\n"
)


def spread(span):
    return [span.attributes.get(f"npu.duration.{name}_ns") for name in SPREAD]


def test_a_latency_alone_is_one_inference_with_its_spread(read):
    result = read(f"Graph: [a.tflite]\n{latency()}Graph: [b.tflite]\n{latency(5700)}")
    assert [(r["npu.model"], r.duration, r.children) for r in result.roots] == [
        ("a", 5_500_000, []),
        ("b", 5_700_000, []),
    ]
    assert (result.roots[0]["npu.inference.count"], result.codes) == (180, [])
    assert spread(result.roots[0]) == [5_470_000, 5_960_000, 7000, 5_600_000]


@pytest.mark.parametrize("text", [LITERT_2, latency() + LITERT_2, LITERT_2 + latency()])
def test_litert_2_may_print_its_latency_twice(read, text):
    [root] = read(text).roots
    assert (root.duration, root["npu.inference.count"], spread(root)[0]) == (
        5_500_000,
        180,
        5_470_000,
    )


def test_another_programs_average_is_not_taken_for_litert_2s(read):
    assert read("Inference (avg):    5.50 ms  (min=5.4)\n").codes == ["unknown-format"]
    [root] = read(latency().partition("Inference t")[0] + LITERT_2).roots
    assert root["npu.duration.stddev_ns"] == 7000


def test_an_old_latency_has_no_count(read):
    [root] = read("Average inference timings in us: Warmup: 9, Init: 8, no stats: 797.5\n").roots
    assert (root.duration, "npu.inference.count" in root.attributes) == (797_500, False)


def test_a_log_with_its_op_profile_gives_one_inference(read):
    [root] = read(
        log().replace("Profiling Info for B", latency() + "Profiling Info for B")
    ).inferences
    assert (root.outline(), root["npu.litert.inference_avg_us"]) == (
        OUTLINE.replace("0+4100", "0+5500"),
        5500,
    )
    assert spread(root) == [5_470_000, 5_960_000, 7000, 5_600_000]  # the first is of the warm-up
    assert spread(root.children[0])[-1] == 80_000
    for tail in ("Average inference timings in us: Warmup: 9, Inference: 4200\n", LITERT_2):
        assert read(block(mean_us=4100) + tail).outlines() == [OUTLINE]
    assert len(read(block() + latency()).roots) == 2
    assert read("Enable op profiling: [1]\n" + latency()).codes == ["cut-short"]


@pytest.mark.parametrize("title", ["", banner("Run Order")])
@pytest.mark.parametrize("csv", [False, True])
@pytest.mark.parametrize("save", [str, str.rstrip])
def test_a_pasted_table_that_reaches_100_percent_is_whole(read, title, csv, save):
    result = read(save(title + whole_table(csv=csv)))
    [root] = result.roots
    assert (root.duration, len(root.children), root.error, result.codes) == (4_040_000, 3, "", [])
    assert "npu.inference.count" not in root.attributes


def test_without_banners_a_ranking_is_told_from_another_run(read):
    ranking, other = whole_table(keep=slice(1, 2)), whole_table([("ADD", 1, 1, "[a]:0")])
    result = read(whole_table() + ranking + other)
    assert ([root.duration for root in result.roots], result.codes) == ([4_040_000, 1_000_000], [])


def test_rows_that_were_left_out_of_a_paste_are_noticed(read):
    result = read(whole_table(keep=slice(None, None, 2)))
    assert (bool(result.roots[0].error), result.codes) == (True, ["inconsistent"])


def test_another_table_stands_in_for_a_missing_run_order(read):
    slowest = banner("Top by Computation Time") + whole_table(keep=slice(1, 2))
    result = read(slowest + "Timings (microseconds): count=5 curr=4040(all same)\n")
    assert (result.roots[0].duration, len(result.roots[0].children), result.codes) == (
        4_040_000,
        1,
        [],
    )
    assert read(slowest).roots[0].error
    [root] = read(slowest + banner("Summary by node type") + BY_TYPE.format("3.000")).roots
    assert [op.duration for op in root.children] == [3_000_000, 1_000_000]
    [totals] = read(BY_TYPE.format("0.750")).roots
    assert (totals.duration, totals["npu.total"]) == (4_000_000, True)


def test_the_gpus_types_have_no_node_ids(read):
    kernels = ["convolution_2d 1 -> relu 2", "winograd_4x4_to_36 7"]
    [root] = read(block([(k, 1, 1, f"Delegate/{k}:{n}") for n, k in enumerate(kernels)])).roots
    assert [(op["npu.op.type"], op.attributes.get("npu.op.fused")) for op in root.children] == [
        ("convolution_2d", ["convolution_2d", "relu"]),
        ("winograd_4x4_to_36", None),
    ]


def test_tensorflows_own_benchmark_is_named(read):
    prefix = "2026-01-02 10:11:12.624324: I tensorflow/core/util/stat_summarizer.cc:85] "
    [error] = read("".join(prefix + line for line in block().splitlines(True))).diagnostics
    assert (error.code, "TensorFlow's own" in error.cause) == ("unsupported", True)


@pytest.mark.parametrize("timings", ["", "Timings (microseconds): count=50 avg=4000 std=3\n"])
@pytest.mark.parametrize("first_type", ["CONV_2D", "TfLiteFlexDelegate"])
def test_each_pasted_summary_by_type_is_an_inference(read, first_type, timings):
    pasted = banner("Summary by node type") + BY_TYPE.format("3.000") + timings
    result = read(pasted.replace("CONV_2D", first_type) + pasted)
    assert ([root.duration for root in result.roots], result.codes) == ([4_000_000] * 2, [])
    assert [op["npu.calls"] for op in result.roots[1].children] == [4, 1]


def test_a_column_that_was_added_to_the_csv_is_no_part_of_the_name(read):
    [root] = read(whole_table(csv=True).replace("\n", ",note\n")).roots
    assert (root.children[0]["npu.op.name"], root.children[0]["npu.litert.node"]) == (
        "tfl.quantize",
        0,
    )


def test_a_full_profile_buffer_is_reported(read):
    [warning] = read(f"INFO: Warning: Dropping ProfileBuffer event.\n{block()}").diagnostics
    assert (warning.line, "--max_profiling_buffer_entries" in warning.remedy) == (1, True)
