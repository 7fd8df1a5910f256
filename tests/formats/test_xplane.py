import gzip
import subprocess

import pytest

from tests.export.perfetto.test_encoder import packets_in
from tests.support import chrome, xplane
from tests.support.processes import NPUTRACE, PROJECT
from tests.support.xplane import event, field, hlo, plane, space, step

#: JAX 0.10.2 wrote this for five steps of a small MLP on a CPU. The plane of compiled programs and
#: the host's name were removed.
REAL = PROJECT / "tests" / "fixtures" / "jax_mlp.xplane.pb"


def host(*events, **threads):
    return plane("/host:CPU", {"python": events, **threads})


def ops_of(root):
    return [span for span in root.walk() if span.tier == "op"]


def test_a_real_profile_gives_the_figures_of_jaxs_own_reader(read):
    result = read(REAL.read_bytes())
    assert [root.duration for root in result.inferences] == [
        824550,
        822857,
        2393871,
        548037,
        3302185,
    ]
    assert sum(op.duration for root in result.roots for op in ops_of(root)) == 6989946
    assert (result.roots[0]["npu.model"], result.codes) == ("jit_mlp", [])


def test_a_step_holds_the_ops_of_other_threads_and_no_noise(read):
    first, second = read(xplane.cpu_run()).roots
    assert first.outline().splitlines() == [
        "inference: inference 0+500",
        "  level: PjitFunction(mlp) 10+480",
        "  op: dot 50+300",
        "  op: add_fusion 360+40",
    ]
    assert (first.start, first["npu.time_source"]) == (xplane.START_NS + 10**6, "capture")
    assert (first["npu.run.start"], first.one("dot")["npu.op.name"]) == ("first", "dot.3")
    assert (second["npu.inference.id"], second["npu.duration.basis"]) == ("1", "end_to_end")


def test_a_line_may_start_in_unix_time(read):
    content = space(plane("/host:CPU", {"python": [step(0, 1, 5)]}, xplane.START_NS))
    assert read(content).roots[0].start == xplane.START_NS + 1000


def test_a_gpus_kernel_counts_once(read):
    root = read(xplane.gpu_run()).roots[0]
    assert root.outline().splitlines()[1:] == [
        "  level: cuLaunchKernel 10+5",
        "  core: GPU:0 Stream #7(Compute) (derived) 100+300",
        "    op: gemm 100+300",
    ]
    assert root.one("gemm")["npu.op.name"] == "fusion.2"


def test_steps_that_do_not_wait_keep_their_kernels_and_are_no_latency(read):
    roots = read(xplane.gpu_run(step_us=50)).roots
    assert [(root["npu.duration.basis"], len(ops_of(root))) for root in roots] == [
        ("launch", 1)
    ] * 2


def test_a_cpus_queued_runs_go_with_their_calls(read):
    call = "CommonPjRtLoadedExecutable::ExecuteHelperOnSingleDevice"
    python = step(0, 0, 10), event(call, 1, 5), step(1, 10, 10), event(call, 11, 5)
    content = space(host(*python, worker=[hlo("dot.1", 15, 100, 7), hlo("dot.1", 120, 200, 8)]))
    assert [
        (root["npu.duration.basis"], root.one("dot").duration) for root in read(content).roots
    ] == [
        ("launch", 100_000),
        ("launch", 200_000),
    ]


def test_a_tpus_modules_are_subgraphs(read):
    ops = [event("%fusion.4 = f32[8] fusion(f32[8] %x)", 30, 20)]
    lines = {"XLA Modules": [event("jit_f(77)", 25, 30, run_id=3)], "XLA Ops": ops, "Steps": ops}
    content = space(
        plane("/device:TPU:0", lines), host(step(0, 0, 60), event("run", 1, 2, run_id=3))
    )
    assert read(content).outlines()[0].splitlines()[2:] == [
        "  subgraph: jit_f 25+30",
        "    core: TPU:0 XLA Ops (derived) 30+20",
        "      op: fusion 30+20",
    ]


def test_tensorflows_ops_have_a_node_and_a_type(read):
    worker = [event("ExecutorState::Process", 1, 8), event("dense/MatMul:_MklMatMul", 2, 5)]
    [op] = ops_of(read(space(host(step(0, 0, 10), worker=worker))).roots[0])
    assert (op["npu.op.name"], op["npu.op.type"]) == ("dense/MatMul", "_MklMatMul")


def test_without_steps_it_is_one_inference_without_the_profilers_own_start(read):
    frames = (
        event("$contextlib.py:9 __enter__", 0, 900),
        event("$profiler.py:1 start_trace", 0, 899),
    )
    calls = [event("predict", at, 10) for at in (1000, 1100)]
    content = space(host(*frames, *calls))
    [root] = read(content).roots
    assert (root.duration, root["npu.inference.synthetic"]) == (110_000, True)
    assert [root.duration for root in read(content, split_on="predict").roots] == [10_000] * 2


def test_work_outside_the_steps_is_set_up(read):
    content = space(host(event("compile", 0, 50), step(0, 100, 10), event("save", 200, 5)))
    assert [(r.tier, "npu.between_inferences" in r.attributes) for r in read(content).roots] == [
        ("setup", False),
        ("inference", False),
        ("setup", True),
    ]


def test_no_host_name_or_source_path_is_forwarded(read):
    stats = {
        "source": "/srv/secret/model.py:12",
        "_src": "secret/thunk.cc",
        "peer": f"grpc://{xplane.HOST}:80",
        "note": "at /srv/secret/layers.py:3",
        "program": b"secret",
        "flops": 12,
    }
    events = step(0, 0, 10), event("$/srv/my secret/model.py:12 forward", 1, 8, **stats)
    content = space(plane("/host:metadata", code=b"secret"), host(*events))
    result = read(content + field(3, f"{xplane.HOST}: events dropped"), f"{xplane.HOST}.xplane.pb")
    assert result.roots[0].one("forward")["npu.xplane.flops"] == 12
    text = repr(result.roots) + result.diagnostics[0].cause
    assert ("secret" in text, xplane.HOST in text, "events dropped" in text) == (False, False, True)


def test_totals_without_a_start_are_left_out_with_a_warning(read):
    result = read(space(host(step(0, 0, 10), event("total", None, 5))))
    assert (result.roots[0].children, result.codes) == ([], ["missing-detail"])


def test_it_may_be_compressed(read):
    assert read(gzip.compress(xplane.cpu_run())).outlines() == read(xplane.cpu_run()).outlines()


@pytest.mark.parametrize(
    ("content", "code", "cause"),
    [
        (space(host(event("$profiler.py:1 trace", 0, 5))), "no-inference", "no events"),
        (xplane.cpu_run()[:200], "cut-short", "ends after 200"),
        (xplane.cpu_run().decode(errors="replace").encode(), "damaged", "saved as text"),
        (xplane.cpu_run() + b"\x07", "damaged", "impossible tag"),
        (xplane.cpu_run() * 2, "unsupported", "several XPlanes"),
    ],
    ids=["empty", "cut", "saved as text", "damaged", "joined"],
)
def test_what_cannot_be_read_gets_its_cause(read, content, code, cause):
    [diagnostic] = read(content).diagnostics
    assert (diagnostic.code, cause in diagnostic.cause) == (code, True)


@pytest.mark.parametrize(
    ("process", "name"), [("/host:CPU", "….trace.json.gz"), ("python", "box.lan.trace.json.gz")]
)
def test_the_json_twin_does_not_name_the_host_either(read, process, name):
    trace = chrome.trace(chrome.named("process_name", (9, 9), process), *chrome.step(1, 5000))
    result = read(gzip.compress(trace.encode()), "box.lan.trace.json.gz")
    assert {root["file.name"] for root in result.roots} == {name}


@pytest.mark.parametrize("to", ["chrome", "perfetto", "otlp-json"])
def test_no_trace_has_the_host_from_the_files_name(tmp_path, to):
    capture, output = tmp_path / "box.lan.xplane.pb", tmp_path / "trace"
    capture.write_bytes(REAL.read_bytes())
    subprocess.run([*NPUTRACE, "convert", capture, "--to", to, "-o", output], check=True)
    content = output.read_bytes()
    if to == "perfetto":
        content = b"".join(packet.SerializeToString() for packet in packets_in(content))
    assert "….xplane.pb".encode() in content
    assert b"box.lan" not in content
