import subprocess
import sys
from array import array

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nputrace._analysis.inference.attribution import Times
from nputrace._analysis.inference.findings import RULES, judge, root_events
from nputrace._analysis.inference.symptoms import symptoms
from nputrace._formats.registry import FORMATS
from nputrace._model.hints import FindingCode
from nputrace._model.records import RawSpan, Record, Schedule, Tier, Timing, shared_op
from nputrace._model.trees import leaves
from tests.analysis.support import op, picked, run_of, summary, summary_of, traces, xcore_log
from tests.support import ascend, neuron, trinity
from tests.support.trees import inference, span, trees


def events(root, **options):
    [trace] = traces(root, **options)
    return {
        event.name.removeprefix("npu.finding."): {
            name.removeprefix("npu.finding."): value for name, value in event.attributes
        }
        for event in root_events(trace)
    }


def costs(root, **options):
    return {code: event["time_ns"] for code, event in events(root, **options).items()}


def codes(found):
    return [finding["code"] for finding in found["findings"]]


def test_an_event_has_evidence_a_share_and_a_next_step():
    slow = [op("TopK", 3_000_000, fallback=True) for _ in range(2)]
    assert events(run_of(op("Conv", 4_000_000, fallback=False), *slow), format="ascend") == {
        "fallback": {
            "evidence": f"{RULES['fallback'].headline}. TopK: 6.00 ms in 2 calls",
            "time_ns": 6_000_000,
            "share": 0.6,
            "next_step": FORMATS["ascend"].hints.advice["fallback"],
        }
    }


def test_a_small_fallback_is_healthy():
    assert not events(run_of(op("Conv", 960, fallback=False), op("TopK", 40, fallback=True)))


def test_a_run_that_is_all_on_the_cpu_has_not_fallen_back():
    assert not events(run_of(op("Conv", 900, fallback=True), op("TopK", 100, fallback=True)))


def test_ops_beside_an_opaque_partition_have_fallen_back():
    partition = span(600, tier=Tier.SUBGRAPH)
    assert costs(run_of(partition, op("TopK", 400, fallback=True))) == {"fallback": 400}


def test_kernels_count_for_their_op_and_only_once():
    kernels = [op("kernel", 200, type=None) for _ in range(2)]
    root = run_of(op("Conv", 500, None, *kernels, fallback=True), op("Add", 500, fallback=False))
    assert costs(root) == {"fallback": 500}


def test_work_that_hides_behind_other_work_costs_nothing():
    fast = op("Conv", 900, 0, fallback=False)
    assert not events(inference(1000, 0, fast, op("TopK", 800, 50, fallback=True)))
    assert costs(inference(1000, 0, fast, op("TopK", 800, 200, fallback=True))) == {"fallback": 100}


@pytest.mark.parametrize(
    ("operator", "advice"),
    [("DEPTHWISE_CONV_2D", "--xcore-conv-err-threshold"), ("SOFTMAX", "int8")],
)
def test_the_error_threshold_is_advice_for_convolutions_only(tmp_path, operator, advice):
    log = xcore_log([("XC_conv2d_v2", 400), (operator, 600)])
    [finding] = summary_of(tmp_path, {"run.log": log})["findings"]
    assert advice in finding["next_step"]
    assert ("accuracy" in finding["next_step"]) == ("CONV" in operator)


@pytest.mark.parametrize(
    ("format_name", "name"),
    [
        *(("ascend", name) for name in ("TransData", "trans_TransData", "TransposeD")),
        ("ascend", "aclnnMm_TransData_TransData"),
        ("xcore", "OP_TRANSPOSE"),
        ("onnxruntime", "ReorderInput"),
        ("onnxruntime", "MemcpyFromHost"),
        ("chrome", "aten::copy_"),
        ("litert", "Transpose (ND, X32)"),
        ("tensorrt", "Reformatting CopyNode for Input Tensor 0 to conv1"),
        ("without-hints", "Cast"),
    ],
)
def test_copies(format_name, name):
    assert costs(run_of(op("Conv", 700), op(name, 300)), format=format_name) == {"copies": 300}


@pytest.mark.parametrize(
    "name", ["ConvTranspose", "TRANSPOSE_CONV", "BroadcastTo", "CONV_2D+RESHAPE", "aclnnCast_Add"]
)
def test_work_that_only_sounds_like_a_copy(name):
    for format_name in FORMATS:
        assert not events(run_of(op("Conv", 700), op(name, 300)), format=format_name)


def test_a_copy_that_waits_for_the_gpu_is_no_copy():
    def root(lane):
        copy = span(900, name="CopyMemGeneric", tier=Tier.LEVEL)
        return run_of(span(100, name="Convolution2d", lane=lane), copy)

    assert costs(root("CpuAcc"), format="armnn") == {"copies": 900}
    assert not events(root("GpuAcc"), format="armnn")


def test_overhead_between_levels_and_unbalanced_cores(tmp_path):
    overhead, cores = summary_of(tmp_path, {"run.log": neuron.report([2000] * 3)})["findings"]
    assert picked(overhead["evidence"], "name", "time_ns") == [
        ("between Execute and driver", 300_000),
        ("between driver and IP", 150_000),
    ]
    assert (overhead["code"], overhead["share"]) == ("level-overhead", 0.225)
    assert picked(cores["evidence"], "name", "time_ns") == [
        ("MDLA_5_0 #1 core0", 1_250_000),
        ("MDLA_5_0 #1 core1", 850_000),
    ]
    assert (cores["code"], cores["time_ns"]) == ("unbalanced-cores", 200_000)


def on_cores(*durations):
    def core(number):
        facts = {"npu.core.id": number}
        return shared_op(f"core{number}", Tier.CORE, schedule=Schedule.PARALLEL, attributes=facts)

    return run_of(*(RawSpan(core(n), duration) for n, duration in enumerate(durations)))


def test_cores_that_are_close_or_take_turns_are_balanced():
    assert not events(on_cores(1000, 950))
    assert costs(on_cores(1000, 600)) == {"unbalanced-cores": 200}
    assert not summary(on_cores(1000, 600), on_cores(600, 1000)).findings


@pytest.mark.parametrize(
    ("columns", "is_bound"),
    [
        ({"mte2_ratio": 0.7, "mac_ratio": 0.6, "vec_ratio": 0.1}, True),
        ({"mte2_ratio": 0.5, "mac_ratio": 0.6, "vec_ratio": 0.1}, False),
        ({"mte2_ratio": 0.5, "mac_ratio": 0.1, "vec_ratio": 0.6}, False),
        ({"mte2_ratio": 0.0, "mac_ratio": 0.0, "vec_ratio": 0.0}, False),
        ({"mte2_ratio": 0.5, "mac_ratio": 0.0, "vec_ratio": "N/A"}, False),
        ({"mte2_exe_ratio": 0.7, "mac_exe_ratio": 0.6}, True),
        ({"aic_mte2_ratio": 0.7, "aic_mac_ratio": 0.6, "aiv_mte2_ratio": 0.0}, True),
        ({"aic_mte2_ratio": 0.0, "aiv_vec_ratio": 0.2, "aiv_mte2_ratio": 0.9}, True),
        ({"memory_bound": 1.0}, True),
        ({"memory_bound": 0.9, "mte2_ratio": 0.7, "mac_ratio": 0.6}, False),
    ],
)
def test_memory_bound_ops_in_every_generations_columns(tmp_path, columns, is_bound):
    rows = [row | columns for row in ascend.op_rows(ids=True) if row["OP Type"] == "Conv2D"]
    found = summary_of(tmp_path, {"op_summary_0.csv": ascend.table(rows)})["findings"]
    assert picked(found, "code", "time_ns") == [("memory-bound", 120_500)] * is_bound


def test_idle_gaps_are_those_between_ops_on_any_stream():
    ops = [op("a", 100, 200), op("b", 300, 250), op("c", 100, 900)]
    assert costs(inference(1000, 0, *ops), format="ascend") == {"idle": 350}
    assert not events(inference(1000, 0, *ops[:2]), format="ascend")


def test_gaps_between_inferred_starts_are_not_idleness():
    ops = [op("a", 100, 0, timing=Timing.PLACED), op("b", 100, 900)]
    assert not events(inference(1000, 0, *ops), format="ascend")


@pytest.mark.parametrize(("start", "expected"), [(600, [("memory-traffic", 600)]), (0, [])])
def test_trinitys_dma_costs_only_while_nothing_computes(tmp_path, start, expected):
    work = [("ADMA_IN", 0x02, 600, 1, (9, 0, 0, 9)), ("CONV_I8", 0x14, 800, start + 1, (0,) * 4)]
    found = summary_of(tmp_path, {"a.json": trinity.dump(work, npu_mhz=1000)})
    assert picked(found["findings"], "code", "time_ns") == expected


@pytest.mark.parametrize(("total", "expected"), [(1200, [("memory-traffic", 400)]), (800, [])])
def test_without_starts_only_the_dma_that_cannot_have_been_hidden_costs(tmp_path, total, expected):
    work = [("ADMA_IN", 0x02, 600, 0, (9, 0, 0, 9)), ("CONV_I8", 0x14, 800, 0, (0,) * 4)]
    found = summary_of(tmp_path, {"a.log": trinity.kernel_log(work, total)})
    assert picked(found["findings"], "code", "time_ns") == expected


def test_communication_costs_only_while_nothing_computes():
    def step(start):
        return inference(1000, 0, op("MatMul", 600, 0), op("hcom_allReduce_", 400, start))

    assert costs(step(600), format="ascend") == {"communication": 400}
    assert not events(step(250), format="ascend")


def with_ratios(name, **ratios):
    made = op(name, 1000)
    made.attributes = {f"npu.ascend.aiv_{unit}_ratio": ratio for unit, ratio in ratios.items()}
    return made


@pytest.mark.parametrize(
    ("name", "ratios", "expected"),
    [
        ("Gather", {"scalar": 0.9, "mte2": 0.2, "vec": 0.1}, ["scalar-bound"]),
        ("Gather", {"scalar": 0.6, "mte2": 0.7, "vec": 0.1}, ["memory-bound"]),
        ("Gather", {"scalar": 0.6, "mte2": 0.1, "vec": 0.2, "mte3": 0.8}, []),
        ("Gather", {"scalar": 0.4, "mte2": 0.1, "vec": 0.2}, []),
        ("Gather", {"scalar": 0.4, "mte2": 0.004, "vec": 0.0001}, []),
        ("MoeDistributeDispatchV2", {"scalar": 0.1, "mte2": 0.4, "vec": 0.1}, ["communication"]),
        ("MoeDistributeCombine", {"scalar": 0.9, "mte2": 0.4, "vec": 0.1}, ["communication"]),
        ("MoeLowLatencyCombineV2", {"mte2": 0.4, "vec": 0.1}, ["communication"]),
        ("MatmulAllReduceMc2AicpuKernel", {}, ["communication"]),
        ("MatmulAllReduce", {"mte2": 0.4, "vec": 0.1}, []),
        ("AlltoAllvGroupedMatMul", {"scalar": 0.9, "mte2": 0.4, "vec": 0.1}, []),
        ("BroadcastTo", {"mte2": 0.4, "vec": 0.1}, ["memory-bound"]),
    ],
)
def test_an_op_is_bound_by_one_thing(name, ratios, expected):
    assert list(events(run_of(with_ratios(name, **ratios)), format="ascend")) == expected


def stream(*kernels):
    return span(None, None, *kernels, name="stream 7", tier=Tier.CORE, schedule=Schedule.QUEUED)


def test_the_hosts_ops_neither_keep_the_device_busy_nor_hide_its_communication():
    host = op("aten::item", 1000, 0)
    kernels = stream(op("gemm", 100, 0), op("ncclKernel_AllReduce", 300, 600))
    assert costs(inference(1000, 0, host, kernels), format="chrome") == {
        "idle": 600,
        "communication": 300,
    }


def test_gaps_between_the_hosts_ops_are_not_idleness():
    root = inference(1000, 0, op("a", 100, 0), op("b", 100, 900))
    assert not any(events(root, format=name) for name in ("chrome", "onnxruntime", "armnn"))
    assert all(costs(root, format=name) == {"idle": 800} for name in ("trinity", "ethosn"))


def test_kernels_after_the_step_has_ended_add_no_idleness_to_it():
    root = inference(1000, 0, stream(op("a", 900, 0), op("b", 100, 1500)))
    assert not events(root, format="chrome")


def test_kernels_that_run_on_from_step_to_step_fill_its_gaps():
    kernels = stream(op("a", 100, 50), op("b", 100, 900), op("c", 450, 1100))
    assert costs(inference(1000, 0, kernels), format="chrome") == {"idle": 750 - 400}


def test_time_outside_the_executor():
    def run(start, length):
        name = "SequentialExecutor::Execute"
        executor = span(length, start, op("Conv", length, start), name=name, tier=Tier.LEVEL)
        return events(inference(9000, 0, executor), format="onnxruntime")

    [(code, event)] = run(3500, 430).items()
    assert (code, event["time_ns"]) == ("outside-executor", 8570)
    assert "after the executor: 5,070 ns; before the executor: 3,500 ns" in event["evidence"]
    assert not run(100, 8500)


def test_weights_loaded_from_flash(tmp_path):
    log = xcore_log([("XC_ld_flash", 1800), ("XC_conv2d_v2", 200)])
    found = summary_of(tmp_path, {"run.log": log})["findings"]
    assert picked(found, "code", "share") == [("weight-loads", 0.9)]


def lasting(*latencies):
    return summary(*(inference(latency) for latency in latencies))


def test_a_slow_first_inference():
    [finding] = lasting(5000, 1000, 1010, 990).findings
    assert (finding.code, finding.time_ns, finding.share) == ("slow-first", 4000, 0.8)


def test_outliers_are_named_by_their_index():
    [finding] = lasting(*[1000] * 7, 3000, 1000, 2000, 1000).findings
    evidence = [(one.name, one.time_ns) for one in finding.evidence]
    assert evidence == [("inference 7", 3000), ("inference 9", 2000), ("the median", 1000)]
    assert (finding.code, finding.share) == ("outliers", 3000 / 13_000)


def test_a_wide_spread_has_no_outliers():
    assert not lasting(*(1000 + n * 1700 % 3000 for n in range(30))).findings


def test_a_part_of_an_inference_has_no_events():
    root = run_of(op("Conv", 500, fallback=False), op("TopK", 500, fallback=True))
    assert events(root)
    assert not events(Record(root, "key", part=1))


def test_every_code_has_a_rule_and_all_advice_is_for_a_code():
    assert set(RULES) == set(FindingCode)
    for hints in (known.hints for known in FORMATS.values()):
        assert {*hints.advice, *(code for code, _ in hints.advice_by_op)} <= set(FindingCode)


@pytest.mark.slow
@given(trees(), st.sampled_from(["ascend", "neuron", "trinity"]))
def test_skipping_small_symptoms_loses_no_finding(root, format_name):
    [trace] = traces(root, format=format_name)
    every = judge(symptoms(Times(trace.tree), trace.hints), trace.tree.durations_ns[0], trace.hints)
    assert list(events(root, format=format_name)) == [each.code for each in every]


@st.composite
def ascend_cores(draw):
    kinds = st.sampled_from(["Conv", "Cast", "TopK"])
    ratio = st.sampled_from([0.0, 0.25, 0.5])
    row = st.tuples(kinds, st.integers(0, 60), st.integers(0, 30), ratio, ratio, ratio)
    return draw(st.lists(st.lists(row, min_size=1, max_size=5), min_size=1, max_size=3))


@pytest.mark.slow
@settings(max_examples=300)
@given(ascend_cores(), st.booleans())
def test_the_fast_way_agrees_with_counting_nanoseconds(cores, as_columns):
    def core(rows):
        kinds, starts, durations, *ratios = zip(*sorted(rows, key=lambda row: row[1]), strict=True)
        ops = [op(kind, 0, fallback=kind == "TopK").op for kind in kinds]
        names = (f"npu.ascend.{name}_ratio" for name in ("mte2", "mac", "vec"))
        counters = {name: array("d", some) for name, some in zip(names, ratios, strict=True)}
        table = leaves(ops, durations, starts, counters)
        return RawSpan(shared_op("core", Tier.CORE), None, None, table if as_columns else [*table])

    rows = [row for some in cores for row in some]

    def instants(test):
        return {n for row in rows if test(*row) for n in range(row[1], row[1] + row[2])}

    def alone(test):
        return len(instants(test) - instants(lambda *row: not test(*row)))

    extent = max(row[1] + row[2] for row in rows) - min(row[1] for row in rows)
    is_mixed = len({row[0] == "TopK" for row in rows}) == 2
    expected = {
        "fallback": (alone(lambda kind, *_: kind == "TopK") * is_mixed, 5),
        "copies": (alone(lambda kind, *_: kind == "Cast"), 15),
        "memory-bound": (alone(lambda *row: 0 < max(row[4:]) <= row[3] >= 0.05), 25),
        "idle": (extent - len(instants(lambda *_: True)), 20),
    }
    assert costs(inference(100, 0, *map(core, cores)), format="ascend") == {
        code: cost for code, (cost, least) in expected.items() if cost >= least
    }


@pytest.mark.slow
@given(trees(), st.sampled_from(["ascend", "neuron", "trinity"]))
def test_any_tree_gives_shares_within_its_latency(root, format_name):
    assert all(0 < event["share"] <= 1 for event in events(root, format=format_name).values())


@pytest.mark.parametrize("format_name", ["ascend", "chrome", "neuron", "xcore"])
def test_a_repeated_shape_costs_no_call_for_each_op(format_name):
    def calls(count):
        kinds = ["Conv", "Cast", "TopK", "hcom_allReduce"] * count
        ops = [op(kind, 0, fallback=kind == "TopK").op for kind in kinds]
        names = (f"npu.ascend.{unit}_ratio" for unit in ("mte2", "mac", "scalar"))
        counters = {name: array("d", [0.5, 0.7, 0.2, 0.6] * count) for name in names}
        table = leaves(ops, [10] * len(ops), range(0, 15 * len(ops), 15), counters)
        [trace] = traces(
            run_of(RawSpan(shared_op("core", Tier.CORE), None, None, table)), format=format_name
        )
        assert root_events(trace)
        made = []
        sys.setprofile(lambda frame, event, argument: made.append(event))
        root_events(trace)
        sys.setprofile(None)
        return len(made)

    assert calls(200) < calls(20) + 50


def test_importing_it_is_cheap():
    program = "import sys, nputrace._analysis.inference.findings; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"rich", "statistics", "difflib"}.isdisjoint(modules)
