"""Ascend's tables, alone and in the directories of each generation."""

import json

import pytest

from tests.support import ascend
from tests.support.ascend import BOOT, EPOCH, JOB, OUTPUT, PROF, legacy_ops, op_summary, table, us

DEVICE_WORK = [
    "subgraph: stream 5 (derived) 0+199.5",
    "  core: AI_CORE (derived) 0+120.5",
    "    op: Conv2D 0+120.5",
    "  core: AI_VECTOR_CORE (derived) 122.25+10.125",
    "    op: Relu 122.25+10.125",
    "  core: AI_CPU (derived) 134.125+65.375",
    "    op: TopK 134.125+65.375",
]
SCHEDULER = (
    "Time(%),Time(ns),Count,Avg,Min,Max,Waiting,Running,Pending,Type,API,Task ID,Stream ID\n"
    "90,482000,4,120500,1,1,0,0,0,kernel AI core task,KernelLaunch,0,5\n"
    "10,9000,4,2250,1,1,0,0,0,EVENT_RECORD,EventRecord,7,5\n"
)
GRAPH = (
    "Model Name,OP Name,Op Type,Task ID,Block Dim,Stream ID,Input Formats,Input Shapes\n"
    'tiny,stem/conv,Conv2D,0,8,5,NCHW,"""9,9"""\n'
)
FUSION = "Model Name,Model ID,Fusion Op,Original Ops,Memory Total(KB)\ntiny,1,stem/conv,conv;bn,4\n"
COUNTERS = "Task ID,Stream ID,Op Name,aicore_time(us),total_cycles,vec_ratio\n"
OP_COUNTS = "Model Name,OP Type,Core Type,Count,Total Time(us)\ntiny,Conv2D,AI_CORE,2,241\n"
RUNTIME = "Name,Stream ID,Time(%),Time(ns),Calls,Avg(ns)\nKernelLaunch,5,100,9000,6,1500\n"


def device_work(result):
    return [root.one("stream 5").outline().splitlines() for root in result.inferences]


def job(**tables):
    return {f"{JOB}/csv/{name}_0.csv": text for name, text in tables.items()}


def test_a_table_that_marks_nothing_is_one_synthetic_inference(read):
    result = read(op_summary([0], Device_id=2, Context_ID=ascend.NONE, Note="N/A"))
    [root] = result.roots
    assert (device_work(result), result.codes) == ([DEVICE_WORK], [])
    assert (root.start, root["npu.inference.synthetic"]) == (EPOCH + 100_000, True)
    assert root.one("TopK").attributes == {
        "npu.tier": "op",
        "npu.timing": "measured",
        "npu.op.name": "head/top",
        "npu.op.type": "TopK",
        "npu.op.fallback": True,
        "npu.device": "2",
        "npu.ascend.task_id": 2,
        "npu.ascend.task_wait_time_us": 1.75,
        "npu.ascend.block_dim": 8,
        "npu.ascend.input_shapes": "1,3,224;16",
        "npu.ascend.mac_ratio": 0.0,
    }
    assert isinstance(root.one("TopK")["npu.ascend.mac_ratio"], float)


def test_every_table_of_a_job(read_directory):
    counters = COUNTERS + "0,5,stem/conv,100,9,0.5\n0,5,stem/conv,101,8,0.5\n1,5,stem/relu,3,7,1\n"
    files = job(ai_core_op_summary=legacy_ops(), a=ascend.top_down(), b=ascend.acl(), c=GRAPH)
    files |= job(d=ascend.model_time(), e=FUSION, f=counters, g=OP_COUNTS, h=RUNTIME)
    result = read_directory(files)
    assert (result.codes, [root.tier for root in result.roots]) == (
        [],
        ["inference", "inference", "summary"],
    )
    root = result.roots[1]
    assert root.outline().splitlines()[:5] == [
        "inference: inference 0+400",
        "  level: GE Input 10+15",
        "  level: GE Infer 30+300",
        "    level: Task Scheduler 90+199.5",
        "      subgraph: stream 5 (derived) 90+199.5",
    ]
    about = [root[name] for name in ("npu.model", "npu.inference.id", "npu.ascend.request_id")]
    assert (about, root.resource["service.name"]) == (["tiny", "2", 1], "tiny")
    conv = root.one("Conv2D")
    assert (conv["npu.op.fused"], conv["npu.ascend.input_formats"]) == (["conv", "bn"], "NCHW")
    assert (conv["npu.ascend.total_cycles"], conv["npu.ascend.input_shapes"]) == (8, "1,3,224;16")
    assert root.one("Relu")["npu.ascend.counters_shared"]
    assert result.roots[2].one("KernelLaunch")["npu.calls"] == 6


def test_without_top_down_the_call_and_ges_stages_are_joined_by_time(read_directory):
    files = job(ai_core_op_summary=legacy_ops(), b=ascend.acl(), d=ascend.model_time())
    for root in read_directory(files).roots:
        assert (root.duration, root.one("GE Infer").children[0].tier) == (400_000, "subgraph")


def test_an_asynchronous_call_is_no_latency(read_directory):
    calls = ascend.top_down().replace(",400000", ",9000").replace("aclmdlExecute", "aclopExecute")
    root = read_directory(job(ai_core_op_summary=legacy_ops(), a=calls)).roots[0]
    assert (root["npu.timing"], root.one("aclopExecute").duration) == ("derived", 9000)


def test_headers_without_units(read_directory):
    calls = ascend.top_down(header="Infer ID,Module Name,API,Start Time,Duration")
    ops = legacy_ops().replace("(us)", "")
    result = read_directory(job(ai_core_op_summary=ops, a=calls))
    assert (device_work(result), result.codes) == ([DEVICE_WORK] * 2, ["assumed-unit"])
    assert result.roots[0].duration == 400_000


def test_unlabelled_durations_in_nanoseconds(read):
    rows = ascend.op_rows([0], BOOT, "Task Start Time", str)
    for row in rows:
        for name in ("Task Duration", "Task Wait Time"):
            row[name] = round(float(row.pop(f"{name}(us)")) * 1000)
    assert device_work(read(table(rows))) == [DEVICE_WORK]


@pytest.mark.parametrize(
    ("heading", "base", "unit"),
    [
        ("Task Start Time", BOOT, str),
        ("Task Start Time", 40 * 86_400 * 10**9, str),  # as large as Unix microseconds
        ("Task Start Time", BOOT, us),
        ("Task Start Time(us)", BOOT, us),
        ("Task Start Time(us)", EPOCH, us),
    ],
)
def test_each_meaning_of_the_start_column(read_directory, heading, base, unit):
    files = {
        f"{PROF}/device_3/summary/op_summary_3_1_1.csv": op_summary([0], base, heading, unit),
        f"{PROF}/device_3/start_info.3": ascend.start_info(monotonic_ns=base - 789),
    }
    result = read_directory(files)
    assert (device_work(result), result.codes) == ([DEVICE_WORK], [])
    assert (result.roots[0].start, result.roots[0]["npu.device"]) == (EPOCH + 100_000, "3")


def test_whole_microseconds_are_told_from_nanoseconds_by_the_waits(read):
    text = op_summary([0], BOOT, "Task Start Time", lambda ns: ns // 1000)
    assert read(text).roots[0].duration == 199_375


def test_iterations_that_end_in_device_ticks(read_directory):
    steps = ascend.step_trace(end=lambda ns: 5 * 10**11 + ns // 20, label="")
    device = f"{PROF}/device_0"
    files = {
        f"{device}/summary/op_summary_0.csv": op_summary((0, 1), BOOT, "Task Start Time", str),
        f"{device}/summary/step_trace_0.csv": steps,
    }
    assert read_directory(files).codes == ["inconsistent"]
    files[f"{device}/dev_start.log.0"] = f"clock_monotonic_raw: 1\ncntvct: {5 * 10**11}\n"
    files[f"{device}/host_start.log.0"] = f"[Device0]\nclock_monotonic_raw: {BOOT}\ncntvct: 2\n"
    files[f"{device}/info.json.0"] = json.dumps({"DeviceInfo": [{"hwts_frequency": "50"}]})
    result = read_directory(files)
    assert [(r.duration, r.children[0].start - r.start) for r in result.roots] == [
        (210_000, 5000)
    ] * 2


def test_a_summary_as_json(read):
    assert device_work(read(json.dumps(ascend.op_rows([0])))) == [DEVICE_WORK]


def test_slices_newer_exports_and_repeated_tables_give_each_op_once(read_directory):
    rows = ascend.op_rows(Device_id=0)
    times = "kernel_name,kernel_type,stream_id,task_id,task_time(us),task_start(us)\n"
    files = {
        f"{OUTPUT}/op_summary_slice_0_20260101000000.csv": op_summary([7]),
        f"{OUTPUT}/op_summary_slice_0_20260102000001.csv": table(rows[:4]),
        f"{OUTPUT}/op_summary_slice_1_20260102000002.csv": table(rows[4:]),
        f"{OUTPUT}/op_summary_slice_1_20260102000002 - Copy.csv": table(rows[4:]),
        f"{OUTPUT}/task_time_20260102000002.csv": f"{times}k,AI_CORE,5,0,1,{us(EPOCH)}\n",
        f"{OUTPUT}/step_trace_20260102000002.csv": ascend.step_trace(),
        f"{OUTPUT}/fusion_op_20260102000002.csv": FUSION,
    }
    result = read_directory(files)
    assert (device_work(result), result.codes) == ([DEVICE_WORK] * 2, [])
    assert [(root.duration, root["npu.model"]) for root in result.roots] == [(210_000, "tiny")] * 2
    del files[f"{OUTPUT}/op_summary_slice_0_20260102000001.csv"]
    del files[f"{OUTPUT}/op_summary_slice_0_20260101000000.csv"]
    assert read_directory(files).codes == ["cut-short"]


def test_the_ops_own_table_wins_where_another_has_the_same_column(read):
    graph = "Op Name,OP Type,Task ID,Input Shapes,mac_ratio,Note\nstem/conv,Conv2D,0,1,0.5,kept\n"
    conv = read(graph + op_summary([0])).roots[0].one("Conv2D")
    assert (conv["npu.ascend.mac_ratio"], conv["npu.ascend.note"]) == (0.625, "kept")


def test_devices_and_models_that_run_at_once_keep_their_own_iterations(read_directory):
    places = [(0, 1), (0, 0), (1, 1)]
    rows = [row for d, m in places for row in ascend.op_rows([0], Device_id=d, Model_ID=m)]
    steps = "".join(ascend.step_trace([0], device=d, model=m) for d, m in places)
    files = {f"{OUTPUT}/op_summary_20260102000002.csv": table(rows), f"{OUTPUT}/s.csv": steps}
    result = read_directory(files)
    assert device_work(result) == [DEVICE_WORK] * 3
    ids = [(r["npu.device"], r.children[0]["npu.ascend.model_id"]) for r in result.roots]
    assert ids == [(str(device), model) for device, model in places]


@pytest.mark.parametrize("op", ["stem/conv", "Conv2D"])
def test_split_on(read, op):
    result = read(table(ascend.op_rows([0, 1, 2])[1:]), split_on=op)
    before, *runs = result.roots
    assert device_work(result)[1:] == [DEVICE_WORK] * 2
    assert before["npu.inference.synthetic"]
    assert not any("npu.inference.synthetic" in root.attributes for root in runs)


def test_split_on_says_when_it_did_nothing(read):
    assert "'stem/conv'" in read(op_summary(), split_on="conv9").diagnostics[0].remedy
    assert read(legacy_ops(), split_on="Relu").codes == ["inconsistent"]


def test_a_row_without_a_start_follows_the_one_before(read):
    [root] = read(op_summary([0]).replace(us(EPOCH + 222_250), "N/A")).roots
    assert root.one("Relu").outline(root.start) == "op: Relu (~start) 120.5+10.125"
    assert root.one("TopK")["npu.timing"] == "measured"


TASK_TIMES = (
    "kernel_name,kernel_type,stream_id,task_id,task_time(us),task_start(ns),task_stop(ns)\n"
    'N/A,PROFILING_ENABLE,0,1,"""0.02""","""5""","""25"""\n'
    '_ZN2ns4gemmILi8EEEvPh,AI_CORE,5,1,"""2.5""","""900""","""3400"""\n'
)
STEP_FIGURES = "Step,Computing,Communication(Not Overlapped),Free,Stage\n4,1.5,0,20,21.5\n"


@pytest.mark.parametrize(
    ("text", "roots", "last"),
    [
        (TASK_TIMES, ["inference 0+2.5"], "op: gemm 0+2.5"),
        (SCHEDULER, ["inference (averaged) 0+482"], "op: unnamed kernel (averaged) 0+482"),
        (OP_COUNTS, ["inference (averaged) 0+241"], "op: Conv2D (averaged) 0+241"),
        (COUNTERS + "0,5,c,3.5,9,1\n", ["inference (averaged) 0+3.5"], "op: c (averaged) 0+3.5"),
        (ascend.top_down(), ["inference 0+400"] * 2, "level: Task Scheduler 90+199.5"),
        (ascend.model_time([0]), ["inference 0+320"], "level: GE Infer 20+300"),
        (ascend.acl(), ["inference 0+400"] * 2, "inference: inference 0+400"),
        (ascend.step_trace(), ["inference 0+210"] * 2, "inference: inference 0+210"),
        (STEP_FIGURES, ["inference 0+21.5"], "inference: inference 0+21.5"),
        (RUNTIME, ["host calls (averaged) 0+9"], "level: KernelLaunch (averaged) 0+9"),
    ],
)
def test_any_table_with_times_works_alone(read, text, roots, last):
    outlines = [outline.splitlines() for outline in read(text).outlines()]
    assert [lines[0].partition(": ")[2] for lines in outlines] == roots
    assert outlines[0][-1].strip() == last


def test_the_graph_names_the_schedulers_tasks_and_totals_that_say_more_are_kept(read_directory):
    [root] = read_directory(job(a=SCHEDULER, b=GRAPH)).roots
    assert root.one("Conv2D")["npu.calls"] == 4
    result = read_directory(job(a=SCHEDULER, ai_core_op_summary=legacy_ops([0])))
    assert [root.tier for root in result.roots] == ["inference", "summary"]


@pytest.mark.parametrize("text", [GRAPH, FUSION, op_summary().partition("\n")[0]])
def test_a_table_without_times_says_so(read, text):
    assert read(text).codes == ["no-inference"]


def test_a_row_without_a_start_is_placed_after_the_one_before_on_its_stream(read):
    result = read(
        "Stream ID,Op Name,Task Type,Task Start Time(us),Task Duration(us)\n"
        "1,stem,AI_CORE,1790000000000000.000,50\n"
        "1,cast,AI_CPU,N/A,20\n"
        "1,head,AI_CORE,1790000000000100.000,10\n"
    )
    [root] = result.inferences
    ops = [span for span in root.walk() if span.tier == "op"]
    assert [(op.start - root.start, op["npu.timing"]) for op in ops] == [
        (0, "measured"),
        (50_000, "placed"),
        (100_000, "measured"),
    ]
