"""What the writers of Chrome traces do differently: units, steps, labels and repeated tracks."""

import gzip
import json

import pytest

from tests.support import chrome, xplane
from tests.support.chrome import event, named
from tests.support.files import write_tree
from tests.support.processes import invoke

ONE_EVENT = [event("work", 0, 1920)]


def outermost_ops(span):
    return [span] if span.tier == "op" else [o for c in span.children for o in outermost_ops(c)]


def uncategorised(*events):
    return json.dumps([{k: v for k, v in each.items() if k != "cat"} for each in events])


@pytest.mark.parametrize("is_after_the_events", [False, True])
@pytest.mark.parametrize(
    ("header", "duration_ns"),
    [
        ({"displayTimeUnit": "ns"}, 1_920_000),
        ({"otherData": {"time_unit": "nanoseconds"}}, 1920),
        ({"timeUnit": "ms"}, 1_920_000_000),
        ({"memory": {"unit": "bytes"}}, 1_920_000),
        ({"otherData": {"timeUnit": "cycles"}}, None),
        ({"displayTimeUnit": "ticks"}, None),
        ({"header": {"artifact_type": "POWER_TRACE"}}, None),
    ],
)
def test_a_declared_unit_is_used_or_refused(read, header, duration_ns, is_after_the_events):
    body = {"traceEvents": ONE_EVENT}
    result = read(json.dumps(body | header if is_after_the_events else header | body))
    assert [root.duration for root in result.roots] == ([duration_ns] if duration_ns else [])
    assert result.codes == ([] if duration_ns else ["unsupported"])


def test_an_argument_of_an_event_declares_nothing(read):
    [root] = read(chrome.trace(event("work", 0, 5, time_unit="cycles"))).roots
    assert root.duration == 5000


def test_jax_steps_and_python_frames(read):
    events = [event("$profiler.py:151 start_trace", 0, 90)]
    for step, start in enumerate((100, 1200)):
        events += [
            event("listen", start, 1000, step_num=str(step)),
            event("PjitFunction(net)", start + 10, 60),
            event("ThunkExecutor::Execute", start + 90, 850, track=(9, 2)),
            event("dot.1", start + 100, 800, track=(9, 2), hlo_op="dot.1"),
        ]
    result = read(uncategorised(*events))
    assert [(r["npu.inference.id"], r.duration) for r in result.inferences] == [
        ("0", 10**6),
        ("1", 10**6),
    ]
    [op] = outermost_ops(result.inferences[0])
    assert (op["npu.op.type"], op["npu.op.name"], op.duration) == ("dot", "dot.1", 800_000)
    assert result.of_tier("setup")[0].one("start_trace").tier == "level"


def test_xla_tracks_that_restate_a_device_are_left_out(read):
    events = [named("process_name", (1, 0), "/device:GPU:0")]
    for tid, track in enumerate(("Stream #13(Compute)", "XLA Ops", "XLA Modules", "Steps")):
        events += [named("thread_name", (1, tid), track), event(track, 0, 50, track=(1, tid))]
    [root] = read(uncategorised(*events)).roots
    assert [op.name for op in outermost_ops(root)] == ["Stream #13(Compute)"]


def test_a_label_of_the_old_pytorch_profiler_hides_no_op(read):
    events = [
        event(name, start, length, track=(process, 1))
        for process in ("CPU functions", "CUDA functions")
        for name, start, length in (("block", 0, 1000), ("aten::conv2d", 10, 900))
    ]
    [root] = read(uncategorised(*events)).roots
    assert root.one("block").tier == "level"
    assert [(op["npu.op.type"], op.duration) for op in outermost_ops(root)] == [
        ("aten::conv2d", 900_000)
    ] * 2
    assert root.one("GPU").tier == "core"


@pytest.mark.parametrize(
    "name", ["cudaDeviceSynchronize", "synchronize", "synchronizeStream", "gif_merge"]
)
def test_a_wait_for_the_device_is_no_op(read, name):
    wait = event(name, 100, 9900, "cuda_runtime")
    [root] = read(chrome.trace(wait, event("gemm", 40, 8000, "kernel", (0, 7)))).roots
    assert [op.name for op in outermost_ops(root)] == ["gemm"]


@pytest.mark.parametrize(("wait_us", "ops"), [(950, []), (300, ["aten::item"])])
def test_nor_is_an_op_that_only_waits(read, wait_us, ops):
    wait = event("cudaStreamSynchronize", 10, wait_us, "cuda_runtime", correlation=1)
    [root] = read(chrome.trace(event("aten::item", 0, 1000), wait)).roots
    assert [op.name for op in outermost_ops(root)] == ops


@pytest.mark.parametrize(("copy_start_us", "ops"), [(980, []), (20, ["aten::copy_"])])
def test_nor_is_a_copy_that_waits_for_earlier_kernels(read, copy_start_us, ops):
    call = event("cudaMemcpyAsync", 5, 990, "cuda_runtime", correlation=1)
    name = "Memcpy DtoH (Device -> Pageable)"
    copy = event(name, copy_start_us, 985 - copy_start_us, "gpu_memcpy", (0, 7), correlation=1)
    [root] = read(chrome.trace(event("aten::copy_", 0, 1000), call, copy)).roots
    assert [op.name for op in outermost_ops(root)] == [*ops, name]


def test_mtia_is_a_device_whose_waits_are_not_its_work(read):
    events = (
        named("process_labels", (3, 0), "MTIA 3"),
        event("event_wait", 0, 900, "mtia_ccp_events", (3, 1)),
        event("fc", 900, 50, "mtia_ccp_events", (3, 1)),
    )
    [root] = read(chrome.trace(*events)).roots
    assert [op.name for op in outermost_ops(root)] == ["fc"]
    assert (root.one("MTIA 3").tier, root.one("MTIA 3").duration) == ("core", 50_000)


def test_the_range_profilers_times_are_not_measured(read):
    result = read(chrome.trace(event("void a::fill<4>(int)", 0, 70, "cuda_profiler_range", (0, 0))))
    assert result.roots[0].one("fill")["npu.timing"] == "estimated"
    assert result.codes == ["missing-detail"]


def test_a_collective_on_the_cpu_is_an_op(read):
    [root] = read(chrome.trace(event("gloo:all_reduce", 0, 70, "user_annotation"))).roots
    assert root.one("gloo:all_reduce")["npu.op.type"] == "gloo:all_reduce"


@pytest.mark.parametrize(
    ("signature", "op_type"),
    [
        ("void cutlass::Kernel<toy_gemm_64x64>(toy_gemm_64x64::Params)", "toy_gemm_64x64"),
        ("void cutlass::device_kernel<toy::Attention<8> >(Params)", "Attention"),
        ("void toy::Kernel<float>(float*)", "Kernel"),
    ],
)
def test_a_kernel_is_not_named_after_its_launcher(read, signature, op_type):
    [root] = read(chrome.trace(event(signature, 0, 70, "kernel", (0, 7)))).roots
    assert [op["npu.op.type"] for op in outermost_ops(root)] == [op_type]


def test_a_compiled_region_hides_no_op(read):
    events = event("Torch-Compiled Region: 0/0", 0, 90), event("triton_poi_fused_0", 5, 20)
    [root] = read(chrome.trace(*events)).roots
    assert [op.duration for op in outermost_ops(root)] == [20_000]


def test_the_rank_is_on_every_root(read):
    roots = read(chrome.trace(distributedInfo={"backend": "nccl", "rank": 3})).roots
    assert {root["npu.chrome.rank"] for root in roots} == {3}


def test_work_after_the_steps_is_drawn_after_them(tmp_path):
    write_tree(tmp_path, {"a.json": chrome.trace(*chrome.step(1, 5000), event("save", 7000, 9))})
    events = json.loads(invoke("convert", tmp_path / "a.json", "-o", "-").stdout)["traceEvents"]
    roots = [e for e in events if e.get("cat") in ("setup", "inference")]
    assert [(e["pid"], e["ts"]) for e in roots] == [(roots[0]["pid"], 0), (roots[0]["pid"], 2000)]


def test_the_three_files_of_one_jax_profile_are_read_once(tmp_path):
    trace = gzip.compress(chrome.trace(*ONE_EVENT).encode())
    files = {"a.trace.json.gz": trace, "perfetto_trace.json.gz": trace}
    files["a.xplane.pb"] = xplane.cpu_run()
    done = invoke("convert", write_tree(tmp_path, files), "--strict", "-o", "-")
    assert (done.returncode, done.stdout.count(b'"cat":"inference"')) == (0, 1)
