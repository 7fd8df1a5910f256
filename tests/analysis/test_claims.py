"""A summary claims only what its capture says, and leaves out what says nothing."""

import pytest

from tests.analysis.support import command, op, picked, run_of, summary, summary_of
from tests.support import ascend, chrome, litert, onnxruntime, openvino, qnn, rknn, tensorrt
from tests.support.trees import inference

NNAPI, XNNPACK = "TfLiteNnapiDelegate", "TfLiteXNNPackDelegate"


def of_log(directory, text):
    return summary_of(directory, {"run.log": text})


def printed(directory, text, *flags):
    of_log(directory, text)
    return " ".join(command("summary", directory, *flags).stdout.split())


def costs(found):
    return dict(picked(found["findings"], "code", "time_ns"))


def onnx_runs(*runs):
    """Each run is a list of nodes: their names, types, durations and further arguments."""
    events, now = [], 1000
    for nodes in runs:
        start = now
        for name, kind, length, more in nodes:
            about = {"op_name": kind, "provider": onnxruntime.CPU, **more}
            events.append(onnxruntime.event(f"{name}_kernel_time", now, length, "Node", **about))
            now += length
        events.append(onnxruntime.event("model_run", start, now - start))
        now += 10
    return onnxruntime.profile(*events)


def shapes(*tensors, of="input"):
    return {f"{of}_type_shape": [{"float": list(tensor)} for tensor in tensors]}


def decoder(*steps):
    """Each step is a number of new tokens, and its duration. The mask is longer at each."""
    return onnx_runs(
        *(
            [
                ("mask", "Shape", 0, shapes((1, 100 + n))),
                ("embed", "Gather", 0, shapes((5000, 64), (1, tokens))),
                ("head", "MatMul", length, shapes((1, tokens, 64))),
            ]
            for n, (tokens, length) in enumerate(steps)
        )
    )


def test_a_language_model_has_a_first_token_and_a_rate(tmp_path):
    text = decoder((48, 600_000), *[(1, 40_000)] * 12)
    found = of_log(tmp_path, text)
    generation = found["generation"]
    assert (found["warm_up_ns"], found["findings"]) == ([], [])
    figures = picked([generation], "prompt_tokens", "first_token_ns", "tokens_per_second")
    assert figures == [(48, 600_000_000, 25)]
    slowest = [phase["breakdown"]["ops"][0] for phase in generation["phases"]]
    assert picked(slowest, "own_ns", "shape") == [(600_000_000, "1x48x64"), (40_000_000, "1x1x64")]
    words = printed(tmp_path, text)
    assert "600.00 ms to the first token, after a prompt of 48 tokens" in words
    assert "25.0 tokens a second" in words


def test_a_prompt_that_is_read_in_pieces_has_no_time_to_the_first_token(tmp_path):
    text = decoder((32, 900), (16, 500), *[(1, 40)] * 5)
    assert of_log(tmp_path, text)["generation"]["first_token_ns"] is None
    assert "first token" not in printed(tmp_path, text)


def test_a_shape_labels_only_an_op_whose_calls_all_have_it(tmp_path):
    calls = [
        chrome.event(name, 100 * n, 50, **{"Input Dims": [[rows, 8]], "Input type": ["float"]})
        for n, (name, rows) in enumerate([("aten::mm", 2), ("aten::mm", 900), ("aten::add", 4)])
    ]
    ops = of_log(tmp_path / "calls", chrome.trace(*calls))["breakdown"]["ops"]
    assert picked(ops, "calls", "data_type", "shape") == [(2, "float", None), (1, "float", "4x8")]
    runs = (
        [("stem", "Conv", 9, shapes((1, 3))), ("nms", "NonZero", 5, shapes((n,), of="output"))]
        for n in (7, 7, 30)
    )
    ops = of_log(tmp_path / "runs", onnx_runs(*runs))["breakdown"]["ops"]
    assert picked(ops, "name", "shape") == [("stem", "1x3"), ("nms", None)]


def test_a_convolution_is_not_charged_to_the_activation_that_names_it():
    names = ["/stage/act1/Relu_output_0_nchwc", "/stage/conv2/Conv", "/stage/dense/Relu"]
    ops = [op(name, 10, type="Conv") for name in names] + [op("/stage/act2/Relu", 1, type="Relu")]
    modules = {module.path: module.own_ns for module in summary(run_of(*ops)).breakdown.modules}
    inner = {("stage", "conv2"): 10, ("stage", "dense"): 10, ("stage", "act2"): 1}
    assert modules == {("stage",): 31, **inner}


def test_a_type_on_two_targets_has_its_calls_and_each_target_has_none(tmp_path):
    found = of_log(tmp_path, rknn.ranking())
    assert ("Transpose", 3) in picked(found["breakdown"]["op_types"], "name", "calls")
    [fallback] = [one for one in found["findings"] if one["code"] == "fallback"]
    assert fallback["evidence"] == [{"name": "Transpose", "time_ns": 2_000_000, "calls": None}]
    assert "Rockchip" in fallback["next_step"]


def test_the_last_rows_of_a_table_say_nothing_of_its_input_or_its_cores(tmp_path):
    text = rknn.table_of_1x(rknn.LAYERS[1:2], first=12).replace(": 1400", ": 9000")
    found = of_log(tmp_path, text + rknn.ranking())
    assert (found["inputs"], found["breakdown"]["cores"]) == ([], [])
    levels = picked(found["breakdown"]["levels"], "path", "time_ns")
    assert levels == [(["NPU"], 6_950_000), (["CPU"], 2_050_000)]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (tensorrt.printed(count=200).partition("stem.weight")[0].rpartition("[11/")[0], 200),
        ("".join(tensorrt.profile().splitlines(True)[2:3]), None),
        (openvino.printed().partition("Total")[0], None),
    ],
    ids=["cut table", "first row", "no total"],
)
def test_a_fragment_has_no_latency_shares_or_findings(tmp_path, text, count):
    found = of_log(tmp_path, text)
    assert picked([found], "basis", "typical_ns", "findings") == [("fragment", None, [])]
    assert {op["share"] for op in found["breakdown"]["ops"]} == {None}
    assert found["printed"]["inferences"] == count
    words = printed(tmp_path, text)
    assert not [claim for claim in ("%", "1 inference", "No findings") if claim in words]


def test_a_cut_table_has_shares_of_the_latency_that_its_log_printed(tmp_path):
    rows = [("CONV_2D", 4, 1, "[a]:0"), ("ADD", 1, 1, "[b]:1"), ("MUL", 5, 1, "[c]:2")]
    text = "count=50 first=9 curr=9 min=9900 max=10100 avg=10000 std=4\n"
    text += litert.banner("Run Order") + litert.whole_table(rows, keep=slice(2))
    assert picked(of_log(tmp_path, text)["breakdown"]["ops"], "share") == [(0.4,), (0.1,)]
    assert "10.00 ms, averaged by the profiler over 50 inferences" in printed(tmp_path, text)


def run_order(rows, mean_us, csv=False):
    timings = f"Timings (microseconds): count=50 first=1 curr=1 min=1 max=1 avg={mean_us} std=0\n"
    return litert.banner("Run Order") + litert.whole_table(rows, csv) + timings


def test_calls_that_were_rounded_down_are_taken_from_the_share(tmp_path):
    rows = [("FULLY_CONNECTED", 5, 1.9, "[step]:0"), ("SOFTMAX", 0.5, 1, "[s]:1")]
    found = of_log(tmp_path, run_order(rows, 10_000).replace(" 1.9\t", " 1\t"))
    ops = picked(found["breakdown"]["ops"], "calls", "own_ns")
    assert ops == [(1.9, 9_500_000), (1, 500_000)]


def test_ops_that_pass_their_inference_by_a_nanosecond_do_not_outlast_it():
    found = summary(inference(40_002, None, *(op(name, 10_001) for name in "abcd")))
    assert found.notes == []


def test_a_webgpu_kernel_counts_for_its_node(tmp_path):
    kernel = onnxruntime.event("top&TopK&TopKProgram", 1200, 7000, "Api", -1)
    events = onnxruntime.run(provider="WebGpuExecutionProvider")[:-1]
    found = of_log(
        tmp_path, onnxruntime.profile(*events, onnxruntime.event("model_run", 1000, 7500), kernel)
    )
    assert picked(found["breakdown"]["ops"], "name", "own_ns")[0] == ("top", 7_025_000)
    assert "outside-executor" not in costs(found)


def test_cpu_kernels_beside_a_delegate_are_a_fallback(tmp_path):
    rows = [(NNAPI, 2, 1, "[a]:30"), (XNNPACK, 7, 1, "[b]:31"), (NNAPI, 1, 1, "[c]:32")]
    assert costs(of_log(tmp_path, run_order(rows, 10_000))) == {"fallback": 7_000_000}
    assert "--enable_op_profiling" not in printed(tmp_path, run_order(rows, 10_000))
    assert "--enable_op_profiling" in printed(tmp_path, litert.latency())


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (
            "Explicitly applied NNAPI delegate, and the model graph will be partially executed by "
            "the delegate w/ 37 delegate kernels.\n" + litert.latency(),
            37,
        ),
        (run_order([(NNAPI, 1, 1, f"[t{n}]:{n}") for n in range(6)], 6000), 6),
        (run_order([(NNAPI, 1, 1, f"[t{n}]:{n}") for n in range(4)], 4000), None),
        (run_order([(XNNPACK, 1, 1, f"[t{n}]:{n}") for n in range(6)], 6000), None),
    ],
    ids=["logged", "listed", "few", "on the CPU"],
)
def test_a_graph_in_many_partitions_is_a_finding_of_unknown_cost(tmp_path, text, count):
    assert costs(of_log(tmp_path, text)) == ({"partitions": None} if count else {})
    assert (f"into {count} partitions" in printed(tmp_path, text)) == bool(count)


def test_an_enqueue_as_long_as_the_latency_points_to_the_host(tmp_path):
    assert costs(of_log(tmp_path, tensorrt.summary())) == {}
    text = tensorrt.summary().replace("mean = 0.9 ms", "mean = 7.9 ms")
    assert costs(of_log(tmp_path, text)) == {"host-bound": 7_900_000}
    assert "--useCudaGraph" in printed(tmp_path, text)
    assert "--useCudaGraph" not in printed(tmp_path, text.replace("--fp16", "--useCudaGraph"))


def test_counters_that_were_printed_are_not_asked_for_again(tmp_path):
    report = openvino.SUMMARY.replace("detailed_counters", "no_counters")
    assert "with -pc" in printed(tmp_path, report)
    assert "with -pc" not in printed(tmp_path, report.replace("-report_type", "-pc;\n-report_type"))


def test_quantising_at_the_edges_counts_as_copies(tmp_path):
    ops = {"image_QuantizeLinear": 200, "mixer": 300, "scores_DequantizeLinear": 500}
    rows = [
        *(
            f"0,NODE,{n},CYCLES,BACKEND,SUB-EVENT,{name}:OpId_{n} (cycles)"
            for name, n in ops.items()
        ),
        "0,EXECUTE,1000,US,BACKEND,ROOT,QNN (execute) time",
    ]
    found = of_log(tmp_path, "\n".join([qnn.runtime_csv().splitlines()[0], *rows, ""]))
    assert costs(found) == {"copies": 700_000}
    assert "quantised inputs" in found["findings"][0]["next_step"]


def test_a_device_that_waits_for_the_data_loader_is_idle(tmp_path):
    events = [
        chrome.event("ProfilerStep#1", 0, 1000, "user_annotation"),
        chrome.event("enumerate(DataLoader)#next", 0, 600, "user_annotation"),
        chrome.event("gemm", 605, 390, "kernel", (0, 7)),
    ]
    [idle] = of_log(tmp_path, chrome.trace(*events))["findings"]
    assert (idle["code"], idle["share"], idle["evidence"][0]["time_ns"]) == ("idle", 0.61, 600_000)
    assert "num_workers" in idle["next_step"]


def test_peak_memory_is_the_most_that_an_inference_had_in_use(tmp_path):
    runs = ([("stem", "Conv", 9, {"mem_in_use_peak": str(n << 20)})] for n in (3, 5, 5, 4))
    assert "Peak memory: 5.0 MiB" in printed(tmp_path, onnx_runs(*runs))
    allocations = [
        {
            "ph": "i",
            "name": "[memory]",
            "pid": 9,
            "tid": 9,
            "ts": ts,
            "args": {"Total Allocated": n},
        }
        for ts, n in [(10, 9000), *((5010 + n, 100 + n) for n in range(50))]
    ]
    found = of_log(tmp_path, chrome.trace(*chrome.step(1, 5000), *allocations))
    assert found["peak_memory_bytes"] == 149


def test_no_findings_is_said_only_of_ops_that_were_examined(tmp_path):
    assert "No findings" not in printed(tmp_path, litert.latency())
    assert "No findings" in printed(tmp_path, openvino.csv())


@pytest.mark.parametrize(("count", "shown"), [(9, []), (10, ["p90"]), (100, ["p90", "p99"])])
def test_a_percentile_that_is_only_the_maximum_is_left_out(tmp_path, count, shown):
    words = printed(tmp_path, onnx_runs(*([("a", "Conv", 90 + n, {})] for n in range(count + 1))))
    assert [name for name in ("p90", "p99") if name in words] == shown


def test_a_table_of_one_row_is_a_line_or_nothing(tmp_path):
    events = onnxruntime.node("stem", "Conv", 1001, 998), onnxruntime.executor(1000, 1000)
    text = onnxruntime.profile(*events, onnxruntime.event("model_run", 1000, 1000))
    words = printed(tmp_path, text)
    assert "Ops: only stem: Conv (float, 1x16). Calls 1, self 0.998 ms, share 99.8%." in words
    assert "Levels" not in words


@pytest.mark.parametrize(
    ("release", "total", "inferences"),
    [
        (7, "total compute time: 0.7455 s", 105),
        (7, "total compute time: 2.982 s", 420),
        (10, "Total GPU Compute Time: 0.7455 s", 105),
        (10, "Total GPU Compute Time: 2982 s", 420),
    ],
)
def test_the_items_of_a_batch_are_not_inferences(tmp_path, release, total, inferences):
    found = of_log(tmp_path, tensorrt.summary(release) + tensorrt.logged(total))
    assert found["printed"]["inferences"] == inferences


def test_an_enqueue_that_waits_for_the_profiler_does_not_point_to_the_host(tmp_path):
    text = tensorrt.summary().replace("mean = 0.9 ms", "mean = 7.9 ms")
    assert costs(of_log(tmp_path, text.replace("--fp16", "--exportProfile=p.json"))) == {}
    apart = text.replace("--fp16", "--exportProfile=p.json --separateProfileRun")
    assert costs(of_log(tmp_path, apart)) == {"host-bound": 7_900_000}


def test_a_paste_of_only_the_compute_time_is_read_as_no_end_to_end_latency(tmp_path):
    found = of_log(tmp_path, tensorrt.logged("GPU Compute", "min: 4 ms", "mean: 4.5 ms"))
    assert (found["basis"], found["typical_ns"]) == ("ops", 4_500_000)


def test_transfers_to_the_gpu_get_their_own_advice_and_empty_levels_no_row(tmp_path):
    text = tensorrt.summary().replace("mean = 0.6 ms", "mean = 0 ms")
    text = text.replace("mean = 0.3 ms", "mean = 3 ms").replace("mean = 7.1 ms", "mean = 5 ms")
    words = printed(tmp_path, text)
    assert "between the host and the GPU" in words
    assert "self compute 5.000 ms 62.5% 5.000 ms output 3.000 ms" in words


def test_a_median_that_stands_alone_is_not_called_an_average(tmp_path):
    text = "Count:      900 iterations\nDuration:   6000.00 ms\nLatency:    6.50 ms\n"
    words = printed(
        tmp_path, f"[Step 11/11] Dumping statistics report\n{text}Throughput: 150 FPS\n"
    )
    assert "Latency: 6.500 ms, the profiler's median over 900 inferences. The capture" in words


def test_a_first_run_above_the_maximum_is_said_to_be_of_the_warm_up(tmp_path):
    text = "count=60 first=2100 curr=2000 min=1900 max=2200 avg=2000 std=50\n"
    text += "Inference timings in us: Init: 70, First inference: 2500, Inference (avg): 2000\n"
    assert "first (in the warm-up) 2.500 ms" in printed(tmp_path, text)


@pytest.mark.parametrize(("init_us", "setup_us"), [(5050, 5050), (100, 5100)])
def test_the_steps_of_an_init_are_not_added_to_it(tmp_path, init_us, setup_us):
    steps = ("Init", init_us), ("Compose Graphs", 1000), ("Finalize", 4000), ("Execute", 700)
    text = "".join(f"{name} Stats:\n-----\n    NetRun:  {us} us\n\n" for name, us in steps)
    found = of_log(tmp_path, text.replace("Execute Stats", "Execute Stats (Average)"))
    assert found["setup_ns"] == setup_us * 1000


def test_ops_that_a_provider_renamed_are_not_partitions(tmp_path):
    provider = "ArrayExecutionProvider"
    nodes = [(f"{provider}_Add_{n}", "Add", 10, {"provider": provider}) for n in range(6)]
    found = of_log(tmp_path, onnx_runs(nodes))
    assert picked(found["breakdown"]["op_types"], "name", "calls", "own_ns") == [("Add", 6, 60_000)]
    assert found["findings"] == []


def test_a_step_that_the_host_timed_is_end_to_end(tmp_path):
    found = summary_of(tmp_path, {f"{ascend.TORCH}/trace_view.json": ascend.timeline()})
    assert (found["basis"], found["typical_ns"], found["notes"]) == ("end_to_end", 500_000, [])


def test_the_profilers_own_frames_are_neither_set_up_nor_idle_time_of_the_step(tmp_path):
    events = [
        chrome.event("profiler.py(1): start_trace", 0, 90, "python_function"),
        chrome.event("ProfilerStep#1", 100, 1000, "user_annotation"),
        chrome.event("gemm", 200, 100, "kernel", (0, 7)),
        chrome.event("profiler.py(2): step", 1080, 500, "python_function"),
    ]
    found = of_log(tmp_path, chrome.trace(*events))
    [idle] = found["findings"]
    assert found["setup_ns"] is None
    assert dict(picked(idle["evidence"], "name", "time_ns")) == {
        "other gaps": 880_000,
        "ops running": 100_000,
        "idle during step": 20_000,
    }


def test_a_list_of_tensors_is_no_data_type(tmp_path):
    about = {"Input type": ["TensorList", "Scalar"], "Input Dims": [[[2, 8], [2, 8]], []]}
    found = of_log(tmp_path, chrome.trace(chrome.event("aten::cat", 0, 10, **about)))
    assert picked(found["breakdown"]["ops"], "data_type", "shape") == [(None, "2x8")]


def test_a_capture_that_is_mostly_unattributed_is_not_declared_healthy(tmp_path):
    def words(second_start):
        events = chrome.event("aten::mm", 0, 10), chrome.event("aten::add", second_start, 10)
        return printed(tmp_path, chrome.trace(*events))

    assert "No findings" in words(12)
    assert "No findings" not in words(90)


def test_a_long_table_of_levels_leaves_out_those_that_only_call_the_next(tmp_path):
    frames = [chrome.event(f"wrap{n}", n, 9000 - 2 * n, "python_function") for n in range(12)]
    work = chrome.event("work", 100, 3000, "python_function"), chrome.event("aten::mm", 100, 3000)
    words = printed(tmp_path, chrome.trace(*frames, *work))
    assert [word for word in words.split() if word[:4] in ("wrap", "work")] == [
        "wrap0",
        "wrap11",
        "work",
    ]


def test_op_types_that_hardly_group_the_ops_get_no_table(tmp_path):
    def words(types):
        nodes = [(f"node{n}", f"Kind{n % types}", 10, {}) for n in range(40)]
        return printed(tmp_path, onnx_runs(nodes))

    assert "Op types" in words(20)
    assert "Op types" not in words(39)


def test_layers_that_a_builder_renamed_keep_their_module_but_not_a_neighbours_type(tmp_path):
    layers = [
        ("reshape_before_/net/head/MatMul", 1),
        ("/net/head/MatMul", 4),
        ("PWN(PWN(/net/head/Sigmoid), /net/head/Mul)", 2),
        ("/net/stem/Conv", 3),
    ]
    found = of_log(tmp_path, tensorrt.profile(layers))["breakdown"]
    modules = {"/".join(module["path"]): module["own_ns"] for module in found["modules"]}
    assert modules == {"net": 10_000_000, "net/head": 7_000_000, "net/stem": 3_000_000}
    types = dict(picked(found["op_types"], "name", "own_ns"))
    assert (types["MatMul"], types["Reshape"]) == (4_000_000, 1_000_000)


def test_a_layer_that_fuses_only_copies_is_a_copy(tmp_path):
    layers = [("Reshape_1 + Transpose_2", 2), ("MatMul_3 + Transpose_4", 8)]
    assert costs(of_log(tmp_path, tensorrt.profile(layers))) == {"copies": 2_000_000}


def test_kernels_that_were_launched_before_the_recording_are_in_no_step(tmp_path):
    events = [
        chrome.event("early", 0, 90, "kernel", (0, 7), correlation=3),
        chrome.event("ProfilerStep#2", 100, 1000, "user_annotation"),
        chrome.event("early", 110, 300, "kernel", (0, 7), correlation=4),
        chrome.event("cudaLaunchKernel", 120, 5, "cuda_runtime", correlation=9),
        chrome.event("gemm", 420, 600, "kernel", (0, 7), correlation=9),
    ]
    found = of_log(tmp_path, chrome.trace(*events))
    assert picked(found["breakdown"]["cores"], "time_ns") == [(600_000,)]
    assert found["setup_ns"] is None
