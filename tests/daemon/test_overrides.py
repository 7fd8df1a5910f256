"""Sidecars, templates and the budget, where a file is read many times."""

import json
import os
import time

from nputrace._config import Settings
from nputrace._config.roots import Root
from nputrace._state.checkpoints import Checkpoints
from tests.support import xcore
from tests.support.armnn import simple_profile
from tests.support.spans import decode

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
CALLER = json.dumps({"traceparent": f"00-{TRACE_ID}-b7ad6b7169203331-01"})


def roots(receiver):
    return [span for span in receiver.spans() if span.tier == "inference"]


def test_names_come_from_the_path_and_the_sidecar_which_is_no_capture(lab, receiver):
    lab.restart(root=Root(lab.inbox, Settings(path_templates=("{board}/{model}/*",), run="fixed")))
    lab.write("imx/yolo/a.json", simple_profile(1))
    lab.write("imx/yolo/b.json.nputrace.json", '{"model": "bert", "rnu": 1}')
    lab.write("imx/yolo/b.json", simple_profile(1))
    lab.pass_time()
    assert sorted((*root.resource.values(), root["npu.run"]) for root in receiver.roots()) == [
        ("bert", "imx", "fixed"),
        ("yolo", "imx", "fixed"),
    ]
    assert (lab.status()["failed"], lab.status()["unrecognised"]) == ([], [])
    assert "did you mean run?" in str([one.about for one in lab.state.history.captures()])


def test_a_sidecar_that_is_a_link_or_a_pipe_is_not_followed(lab, receiver, caplog, tmp_path):
    (outside := tmp_path / "outside.json").write_text('{"model": "outside"}')
    (lab.inbox / "a.nputrace.json").symlink_to(outside)
    os.mkfifo(lab.inbox / "b.nputrace.json")
    for name in "ab":
        lab.write(name, simple_profile(1))
    lab.pass_time()
    assert [root.resource["service.name"] for root in receiver.roots()] == ["armnn"] * 2
    assert caplog.text.count("[sidecar]") == 2


def test_a_log_that_grows_follows_its_sidecar_and_uses_a_start_time_once(lab, receiver):
    for start in ("2026-09-21T14:00:00Z", None, "2099-01-01T00:00:00Z"):
        if start:
            lab.write("a.log.nputrace.json", json.dumps({"start_time": start, "run": start}))
        lab.write("a.log", xcore.block(), "a")
        lab.pass_time()
    assert [(root["npu.time_source"], root["npu.run"][:4]) for root in roots(receiver)] == [
        ("sidecar", "2026"),
        ("file_time", "2026"),
        ("sidecar", "2099"),
    ]


def test_the_callers_trace_keeps_to_its_limit_across_files_reads_and_restarts(
    lab, receiver, monkeypatch
):
    root = Root(lab.inbox, Settings(max_trace_bytes=100_000))
    stale, used_in = [], Checkpoints.used_in
    monkeypatch.setattr(
        Checkpoints, "used_in", lambda *given: stale.pop() if stale else used_in(*given)
    )
    for name in "aabb":
        lab.restart(root=root)
        if name == "b":
            stale.append(0)  # as a worker would see it that began before the others had stored
        lab.write(f"{name}.nputrace.json", CALLER)
        lab.write(name, xcore.block() * 30, "a")
        lab.pass_time()
    spans = decode(b"".join(receiver.accepted))
    assert 90_000 < sum(span.size for span in spans if span.trace_id == TRACE_ID) < 100_000
    assert len({root.span_id for root in roots(receiver)}) == len(roots(receiver)) == 120
    assert all(bool(root.parent_id) != bool(root.links) for root in roots(receiver))


def test_what_the_budget_leaves_out_is_counted_and_follows_the_whole_log(lab, receiver):
    lab.restart(root=Root(lab.inbox, Settings(detail_every=3)))
    for _ in range(4):
        lab.write("a.log", xcore.block(), "a")
        lab.pass_time()
    assert [bool(root.children) for root in receiver.inferences()] == [True, False, False, True]
    whole = len(list(receiver.inferences()[0].walk()))
    assert (lab.counts()["read"], lab.counts()["left_out"]) == (4 * whole, 2 * (whole - 1))


def test_rebased_reads_do_not_overlap(lab, receiver):
    lab.restart(root=Root(lab.inbox, Settings(rebase=True)))
    began_ns = time.time_ns()
    for _ in range(2):
        os.utime(lab.write("a.log", xcore.block([(0, "XC_pad", 10**9)]), "a"), (2e9, 2e9))
        lab.pass_time()
    first, second = receiver.inferences()
    assert began_ns <= first.end <= min(second.start, time.time_ns())
