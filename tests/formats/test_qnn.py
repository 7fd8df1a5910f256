import pytest

import nputrace
from tests.support.files import write_tree
from tests.support.qnn import (
    COLUMNS,
    listed_text,
    op_trace,
    qhas,
    run_trace,
    runtime_csv,
    runtime_rows,
    viewer_csv,
    viewer_text,
)

OUTLINE = """inference: inference 0+2000
  level: RPC (execute) time (~start) 0+1800
    level: QNN accelerator (execute) time (~start) 0+900
      level: Accelerator (execute) time (~start) 0+600
        level: Accelerator (execute excluding wait) time (~start) 0+500
          op: Input (estimated) 0+50
          op: Conv (estimated) 50+300
          op: a, b (estimated) 350+0
          op: Output (estimated) 350+150"""


def test_onnx_runtimes_dialect_across_sessions(read):
    result = read(runtime_csv() + runtime_csv(1).partition("\n")[2])
    assert ([root.outline() for root in result.inferences], result.codes) == ([OUTLINE] * 3, [])
    assert result.outlines()[0].splitlines() == [
        "setup: finalize 0+7000",
        "  level: Graph Optimizations (~start) 0+5000",
        "  level: RPC (finalize) time (~start) 5000+400",
    ]
    root = result.inferences[0]
    assert [root.one("Conv")[key] for key in ("npu.op.name", "npu.qnn.op_id", "npu.cycles")] == [
        "/stem/Conv_3",
        17,
        6000,
    ]


def test_a_rotated_file_without_its_header_and_one_with_another_column(read):
    assert read(runtime_rows()).outlines() == [OUTLINE]
    rows = runtime_rows().replace("a, b", "ab").replace("OpId_17 (cycles)", "OpId_17 (cycles),c,r")
    [root] = read(f"{COLUMNS},ONNX Source Ops\n{rows}").roots
    assert (root.one("Conv")["npu.qnn.onnx_source_ops"], root.one("Conv").duration) == (
        "c,r",
        300_000,
    )


def test_a_csv_that_a_spreadsheet_saved(read):
    saved = runtime_csv(1).replace(",", ";").replace("a; b", "a, b").replace("000;", ".000;")
    assert read(saved).outlines()[1] == OUTLINE


@pytest.mark.parametrize(
    ("text", "timing", "count"), [(viewer_csv(), "placed", 2), (viewer_text(), "averaged", 1)]
)
def test_the_viewers_csv_and_text(read, text, timing, count):
    result = read(text)
    assert (result.roots[0].outline(), result.codes) == ("setup: init 0+9000", [])
    assert [(r["npu.timing"], r.duration) for r in result.inferences] == [
        (timing, 2_100_000)
    ] * count
    root = result.inferences[0]
    lengths = [span.duration // 1000 for span in root.walk()]
    assert lengths == [2100, 2000, 1800, 900, 600, 500, 500, 50, 300, 0, 150]
    assert (root["npu.model"], root.one("detector").tier) == ("detector", "subgraph")


def test_a_backend_that_times_its_ops(read):
    rows = "0,EXECUTE,90,US,BACKEND,ROOT,NULL\n0,NODE,70,US,BACKEND,SUB-EVENT,conv\n"
    outline = "inference: inference 0+90\n  op: conv (~start) 0+70"
    assert read(f"{COLUMNS}\n{rows * 2}").outlines() == [outline] * 2


def test_rows_that_the_viewer_adds_begin_no_inference(read):
    more = "1,EXECUTE,5,BYTES,NETRUN,ROOT,memory\n" + "1,EXECUTE,7,US,BACKEND,ROOT,null\n" * 2
    text = viewer_csv(1).replace("6001,EXECUTE,4,", more + "6001,EXECUTE,4,")
    [root] = read(text).inferences
    assert (root["npu.qnn.memory_bytes"], root.one("Conv").duration) == (5, 300_000)


def test_a_killed_session_does_not_spoil_the_next(read):
    result = read(runtime_csv(1).partition("0,NODE,0,")[0] + runtime_rows())
    killed, whole = result.inferences
    assert (bool(killed.error), killed["npu.timing"], result.codes) == (
        True,
        "derived",
        ["cut-short"],
    )
    assert (whole.outline(), whole["npu.qnn.number_of_hvx_threads_used"]) == (OUTLINE, 4)


def test_a_lost_op_leaves_a_gap(read):
    result = read(runtime_rows().replace("NODE,1000,", "NODE,1?00,"))
    assert (result.roots[0].one("Conv").duration, result.codes) == (
        300_000,
        ["damaged", "inconsistent"],
    )


def test_the_summary_has_the_units_and_the_nodes(read):
    result = read(qhas())
    assert (result.outlines()[0].splitlines(), result.codes) == (
        [
            "inference: inference 0+800",
            "  op: Conv2d (estimated) 0+600",
            "  op: ElementWiseAdd (estimated) 600+200",
            "  core: HMX (estimated) 0+800",
            "  core: HVX (estimated) 200+400",
        ],
        [],
    )
    result = read(qhas([("add", "ElementWiseAdd", 400)]))
    assert (result.roots[0].children[0].duration, result.codes) == (200_000, ["missing-detail"])


def test_the_raw_log_is_answered_with_the_command(read):
    [fault] = read(bytes(range(256)), "qnn-profiling-data_0.log").diagnostics
    assert (fault.code, "qnn-profile-viewer" in fault.remedy) == ("not-exported", True)
    read(runtime_csv(), "run.csv")
    assert read(bytes(range(256)), "run_qnn.log").codes == ["companion"]


def test_the_raw_log_is_known_by_its_labels_under_any_name(read):
    assert read(b"\x08b\0\0\x10\0\0\0QNN (execute) time\0", "dev.log").codes == ["not-exported"]


def test_the_summarys_cycles_cover_the_graph_and_not_the_power_on(read):
    [root] = read(qhas(graph_execute_us=120)).roots
    assert root.outline().splitlines() == [
        "inference: inference 0+800",
        "  level: Graph Execute (~start) 0+120",
        "    op: Conv2d (estimated) 0+90",
        "    op: ElementWiseAdd (estimated) 90+30",
        "    core: HMX (estimated) 0+120",
        "    core: HVX (estimated) 30+60",
    ]
    assert root.one("HMX")["npu.busy_ns"] == 100_000


@pytest.mark.parametrize("indent", ["", "    "])
def test_the_text_may_list_each_inference(read, indent):
    result = read(listed_text(indent=indent))
    assert (result.outlines(), result.codes) == (["setup: init 0+9000", OUTLINE, OUTLINE], [])
    assert [root["npu.inference.id"] for root in result.inferences] == ["1", "2"]


def test_text_that_was_pasted_without_its_titles(read):
    assert read(listed_text().partition("Execute Stat 1")[2]).outlines() == [OUTLINE] * 2
    result = read(viewer_text().partition("(detector):")[2])
    assert ([(r.duration, r["npu.timing"]) for r in result.roots], result.codes) == (
        [(2_100_000, "averaged")],
        [],
    )


def test_the_average_has_the_minimum_of_its_own_graph(read):
    other = "Graph 1 (head):\n    NetRun:  7 us\nExecute Stats (Overall)"
    [root] = read(viewer_text().replace("Execute Stats (Overall)", other)).inferences
    assert (root["npu.duration.min_ns"], "npu.inference.count" in root.attributes) == (
        2_050_000,
        False,
    )


LINTING_CSV = (
    "1,EXECUTE,100,CYCLES,BACKEND,SUB-SUB-EVENT,Wait (Scheduler) time\n"
    '1,EXECUTE,"",CYCLES,BACKEND,SUB-SUB-SUB-EVENT,add:OpId_9 \n'
    '1,EXECUTE,"HVX, DMA",CYCLES,BACKEND,SUB-SUB-EVENT,Resources\n'
)
LINTING_TEXT = "  Wait (Scheduler) time: 100  cycles\n    add:OpId_9\n  Resources: HVX, DMA\n"


@pytest.mark.parametrize(
    ("text", "rows"),
    [(viewer_csv(1), LINTING_CSV), (viewer_text(), LINTING_TEXT)],
    ids=["csv", "text"],
)
def test_the_linting_level_adds_attributes_to_each_op(read, text, rows):
    text = "".join(line + rows * ("OpId_17" in line) for line in text.splitlines(True))
    result = read(text.replace("(execute) time (cycles)", "(critical path execute) time (cycles)"))
    conv = result.inferences[0].one("Conv")
    names = ("wait_scheduler_time_cycles", "overlapped_ops", "resources")
    assert [conv[f"npu.qnn.{name}"] for name in names] == [100, "add:OpId_9", "HVX, DMA"]
    assert (conv.duration, result.codes) == (300_000, [])
    assert "npu.qnn.resources" not in result.inferences[0].one("Input").attributes


def test_generated_parts_are_left_out_of_span_names(read):
    ops = [("/a/Conv_token_12:OpId_4", 1), ("_MatMul_3:OpId_5", 1), ("OpId_17", 1)]
    spans = [span for span in read(runtime_rows(ops=ops)).roots[0].walk() if span.tier == "op"]
    assert [(op.name.split()[0], op["npu.qnn.op_id"]) for op in spans] == [
        ("Conv", 4),
        ("MatMul", 5),
        ("OpId", 17),
    ]


def test_the_run_trace_counts_ticks(read):
    result = read(run_trace())
    first, second = result.roots
    assert (second.start - first.start, first["npu.model"], result.codes) == (
        50_000_000,
        "detector",
        [],
    )
    assert second.outline().splitlines() == [
        "inference: inference 0+500",
        "  level: Resource Power On 35+350",
        "  level: Graph Execute 395+100",
    ]


def test_the_op_trace_counts_cycles_at_the_clock_of_the_run_trace_beside_it(read):
    alone = read(op_trace(), "trace.json")
    assert (alone.roots[0].duration, alone.codes) == (115_200, ["assumed-clock"])
    assert read(op_trace(), "trace.json", clock_mhz=500).roots[0].duration == 230_400
    read(run_trace(), "trace_runtrace.json")
    result = read(op_trace(), "trace.json")
    [root] = result.roots
    assert (root["npu.format"], root["npu.clock_mhz"], result.codes) == ("qnn", 1920, [])
    assert root.outline().splitlines() == [
        "inference: inference (estimated) 0+60",
        "  core: HMX (derived) 0+52",
        "    op: InputSlice (estimated) 0+1",
        "    op: ConvLayer_s1.opt (estimated) 2+50",
        "  core: HVX (derived) 50+10",
        "    op: ForceFormat_Flat (estimated) 50+10",
    ]
    assert (root.one("HMX")["npu.busy_ns"], root.one("ConvLayer_s1.opt")["npu.op.type"]) == (
        51_000,
        "Conv2d",
    )


@pytest.mark.parametrize("text", [run_trace(), op_trace(), listed_text()])
def test_the_last_inference_of_a_cut_file_has_error_status(read, text):
    result = read(text[:-150], clock_mhz=1000)
    assert (bool(result.roots[-1].error), result.codes) == (True, ["cut-short"])


@pytest.mark.parametrize("text", [runtime_csv(), viewer_csv(), listed_text(), viewer_text()])
@pytest.mark.parametrize(("printed", "expected"), [(1536, [80, 1536]), (80, [80, None])])
def test_a_power_on_that_does_not_fit_the_wait_is_in_ticks(read, text, printed, expected):
    root = read(text.replace("30000", str(printed))).inferences[0]
    name = "npu.qnn.time_for_hvx_hmx_power_on_and_acquire"
    assert [root.attributes.get(f"{name}_{unit}") for unit in ("us", "ticks")] == expected


def test_an_op_inside_another_is_its_child(read):
    [root] = read(op_trace().replace('"ts": 0,', '"ts": 5000,'), clock_mhz=1000).roots
    assert [op.name for op in root.one("ConvLayer_s1.opt").children] == ["InputSlice (estimated)"]


@pytest.mark.parametrize("model", [None, "detector"])
def test_the_files_of_an_optrace_run_are_never_pooled(tmp_path, model):
    nodes = [("Input", "Input", 100), ("stem", "Conv2d", 1200), ("stem", "Conv2d", 300)]
    files = {"t.json": op_trace(), "t_runtrace.json": run_trace(1), "t_summary.json": qhas(nodes)}
    summaries = nputrace.summary(write_tree(tmp_path / "run", files), model=model)
    assert [summary.inferences for summary in summaries] == [1, 1, 1]
