import json

import pytest

from tests.support import xcore
from tests.support.chrome import BASE_NS, event, named, trace
from tests.support.processes import invoke

STEP = """inference: inference 0+100
  level: backbone 5+60
    op: aten::linear 10.001+40
      op: cudaLaunchKernel 20+5
  core: GPU 0 stream 7 (derived) 90+30 overruns
    op: gemm_kernel 90+30"""


def half(phase, name, time, **more):
    return {"ph": phase, "name": name, "ts": time, "pid": 1, "tid": 1, **more}


def test_pytorchs_steps_are_inferences_and_kernels_go_with_their_launches(read):
    result = read(trace())
    setup, first, second = result.roots
    assert (result.outlines()[1:], result.codes) == ([STEP] * 2, [])
    assert setup.outline() == "setup: outside steps 0+500\n  op: aten::load 0+500"
    assert [(root["npu.inference.id"], root.start - BASE_NS) for root in (first, second)] == [
        ("1", 5_000_000),
        ("2", 5_100_000),
    ]
    assert first.one("gemm_kernel").links == [
        (first.trace_id, first.one("cudaLaunchKernel").span_id)
    ]


def test_a_chosen_name_or_else_the_whole_trace(read):
    roots = read(trace(), split_on="backbone").inferences
    assert [(root.duration, len(root.named("gemm_kernel"))) for root in roots] == [(60_000, 1)] * 2
    assert read(trace(), split_on="head").codes == ["missing-detail"]
    [root] = read(trace(event("a", 1, 2), event("b", 5, 1))).roots
    assert (root["npu.inference.synthetic"], root.duration) == (True, 5000)


def test_unix_microseconds_keep_their_nanoseconds(read):
    [root] = read('[{"ph": "X", "name": "a", "ts": 1790000000123456.789, "dur": 0.001}]').roots
    assert (root.start, root.duration) == (1_790_000_000_123_456_789, 1)


def test_an_annotation_in_an_op_is_an_op_and_partial_overlaps_are_siblings(read):
    events = event("a", 0, 10), event("note", 1, 2, "user_annotation"), event("b", 8, 5)
    assert read(trace(*events)).outlines()[0].splitlines()[1:] == [
        "  op: a 0+10",
        "    op: note 1+2",
        "  op: b 8+5",
    ]


def test_tensorflows_streams_appear_once(read):
    names = [
        "/job:box/replica:0/task:0/gpu:0",
        "/gpu:0/stream:all",
        "/gpu:0/memcpy",
        "/gpu:0/stream:7",
    ]
    events = [named("process_name", (pid, 0), f"{name} Compute") for pid, name in enumerate(names)]
    for pid in range(4):
        events.append(event("MatMul", 9 if pid else 0, 4, "Op", (pid, 0)))
        events[-1]["args"] = {"name": "dense/MatMul"}
    [root] = read(trace(*events)).roots
    assert [core.name for core in root.children] == ["gpu:0 (derived)", "gpu:0/stream:7 (derived)"]
    assert [op["npu.op.name"] for op in root.named("MatMul")] == ["dense/MatMul"] * 2


def test_pairs_in_an_array_that_was_never_closed(read):
    events = [half("E", "", 9, args={"rows": 3}), half("B", "outer", 0), half("B", "inner", 2)]
    events += [half("E", "", 4), half("b", "copy", 1, id=5), half("e", "copy", 12, id=5, tid=2)]
    result = read(json.dumps(events)[:-1] + ",")
    [root] = result.roots
    assert (root.outline().splitlines()[1:], root.error, result.codes) == (
        ["  op: outer 0+9", "    op: inner 2+2", "  op: copy 1+11"],
        "",
        ["cut-short"],
    )
    assert root.one("outer")["npu.chrome.rows"] == 3


@pytest.mark.parametrize(
    ("other", "code"), [(half("X", "b", 3), "damaged"), (half("B", "b", 3), "cut-short")]
)
def test_an_event_without_a_length_is_left_out(read, other, code):
    result = read(trace(event("a", 0, 9), other))
    assert (len(list(result.roots[0].walk())), result.codes) == (2, [code])


def test_every_step_of_a_cut_trace_has_error_status(read):
    roots = read(trace().partition("aten::load")[0]).roots
    assert [bool(root.error) for root in roots] == [True] * 2


def test_names_of_users_and_machines_are_not_passed_on():
    secrets = {"username": "kestrel", "Host Name": "bench4", "note": "on bench4 in /home/kestrel"}
    events = [
        event("/home/kestrel/net/model.py(12): forward", 0, 9, "python_function", **secrets),
        event("a", 1, 2, track=(9, 8), source="C:\\Users\\kestrel\\x", stack=["/srv/kestrel/a.py"]),
        event("/stem/Conv", 1, 2, track=(3, 0), rows=4),
        named("process_name", (3, 0), "bench4.lab /device:GPU:0"),
        named("thread_name", (9, 8), "loader on bench4"),
    ]
    text = trace(*events, host_name="bench4", traceName="/home/kestrel/t.json").encode()
    for kind in ("chrome", "otlp-json"):
        output = invoke("convert", "-", "--to", kind, "-o", "-", input=text).stdout.decode()
        assert not any(word in output for word in ("kestrel", "bench4"))
        assert all(word in output for word in ("forward", "/stem/Conv", "GPU:0", "npu.chrome.rows"))


def test_our_own_trace_is_known_even_when_it_was_saved_again(read):
    ours = invoke("convert", "-", "-o", "-", input=xcore.log().encode()).stdout
    assert read(ours).codes == read(json.dumps(json.loads(ours), indent=1)).codes == ["own-output"]


def test_other_json_is_no_trace(read):
    assert read('{"samples": [{"ph": 7.2, "site": "a"}]}').codes == ["unknown-format"]
