"""Each inference goes under the call that contains it, or else under none."""

import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.trace import TracerProvider

import nputrace
from nputrace._api import sidecars
from tests.support import onnxruntime, xcore

ZERO_NS = 1_790_000_000 * 10**9
TRACER = TracerProvider().get_tracer("test")


def call(span, start_us, end_us=None, thread=7):
    return {
        "thread": thread,
        "start_unix_ns": ZERO_NS + start_us * 1000,
        "end_unix_ns": end_us and ZERO_NS + end_us * 1000,
        "traceparent": span and f"00-{span:032x}-{span:016x}-01",
    }


def profile(*runs):
    """Each run is its start and its thread, and takes 100 µs."""
    return onnxruntime.profile(*(event for run in runs for event in onnxruntime.run(*run)))


def parents_in(capture):
    roots = [root for root, *_ in nputrace.read(capture) if root.name == "inference"]
    return [root.parent and root.parent.span_id for root in roots]


@pytest.fixture
def parents(tmp_path):
    def parents(content, *calls, zero=ZERO_NS):
        (tmp_path / "a").write_text(content)
        sidecar = {"calls": calls, "clock_zero_unix_ns": zero}
        (tmp_path / "a.nputrace.json").write_text(json.dumps(sidecar))
        return parents_in(tmp_path / "a")

    return parents


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([call(2, 1990, 2110), call(1, 990, 1110)], [1, 2]),
        ([call(1, 990), call(2, 1990)], [1, 2]),
        ([call(1, 990), call(2, 1990, thread=8)], [1, 1]),
        ([call(1, 990), call(None, 1990)], [1, None]),
        ([call(1, 990), call(2, 1050)], [None, 2]),
        ([call(1, 990, 1099), call(2, 2001, 2200)], [None, None]),
        ([call(1, 990, 3000, thread=8)], [None, None]),
        ([call(1, 990, 3000, thread=None)], [1, 1]),
        ([call(1, 900, 3000), call(2, 990, 1110)], [None, 1]),
        ([call(1, 900, 3000), call(2, 1000, 1100)], [2, 1]),
    ],
)
def test_by_thread_and_time(parents, monkeypatch, calls, expected):
    monkeypatch.setenv("TRACEPARENT", call(9, 0)["traceparent"])
    assert parents(profile((1000, 7), (2000, 7)), *calls) == expected


def test_a_capture_without_a_clock_takes_the_latest_call(parents):
    assert parents(xcore.log(), call(2, 50), call(1, 0), zero=None) == [2, 2]


def test_a_clock_of_its_own_is_fitted_to_the_calls(parents, caplog):
    content = profile((1000, 7), (1020, 8), (3000, 7))
    calls = call(1, 50_000), call(2, 50_010, thread=8), call(3, 51_980)
    assert (parents(content, *calls, zero=None), caplog.text) == ([1, 2, 3], "")
    assert parents(content, *calls[:2], zero=None) == [None] * 3
    assert parents(content, *calls[:2], call(3, 50_050), zero=None) == [None] * 3
    assert caplog.text.count("add clock_zero_unix_ns") == 2


@pytest.mark.parametrize("faulty", [7, {}, call(2, 1990) | {"thread": "main"}])
def test_a_faulty_call_does_not_give_its_inference_to_the_one_before(parents, caplog, faulty):
    assert parents(profile((1000, 7), (2000, 7)), call(1, 990), faulty) == [None, None]
    assert "in call 2" in caplog.text


def test_the_daemon_counts_the_room_in_each_calls_trace(lab, receiver):
    sidecar = {"calls": [call(1, 990), call(2, 1990)], "clock_zero_unix_ns": ZERO_NS}
    lab.write("a.nputrace.json", json.dumps(sidecar))
    lab.write("a", profile((1000, 7), (2000, 7), (3000, 7)))
    lab.pass_time()
    once, twice = (lab.state.checkpoints.used_in(n.to_bytes(16)) for n in (1, 2))
    assert twice == pytest.approx(2 * once, rel=0.05)
    assert [int(s.parent_id, 16) for s in receiver.spans() if s.tier == "inference"] == [1, 2, 2]


def request(capture):
    with TRACER.start_as_current_span("request") as span:
        return span.context.span_id, nputrace.write_sidecar(capture)


def test_rewriting_the_sidecar_of_a_growing_log(lab, receiver):
    spans = []
    for runs in (1, 2, 3):
        spans.append(request(lab.inbox / "a.log")[0])
        lab.write("a.log", xcore.block() * runs)
        lab.pass_time()
    assert [int(s.parent_id, 16) for s in receiver.spans() if s.tier == "inference"] == spans


def test_a_profile_that_is_replaced_goes_under_the_call_since_the_last_one(tmp_path):
    capture = tmp_path / "a.json"
    for _ in range(2):
        span, _ = request(capture)
        capture.write_text(onnxruntime.profile())
        os.utime(capture, ns=(time.time_ns(),) * 2)  # a file's own clock is coarse
        assert parents_in(capture) == [span, span]
    _, path = [request(capture) for _ in range(3)][-1]
    assert len(json.loads(path.read_text())["calls"]) == 3


def test_write_sidecar_adds_calls_from_any_thread_up_to_a_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(sidecars, "MAX_CALLS", 40)
    with ThreadPoolExecutor(4) as pool:
        spans = {span for span, _ in pool.map(request, [tmp_path / "a"] * 40)}
    latest, path = request(tmp_path / "a")
    sidecar = json.loads(path.read_text())
    listed = [int(each["traceparent"].split("-")[2], 16) for each in sidecar["calls"]]
    assert (len(listed), len(spans - set(listed)), listed[-1]) == (40, 1, latest)
    assert sidecar["calls"][-1]["thread"] == threading.get_native_id()
    assert "traceparent" not in sidecar
