"""Every reader that holds events is stopped while it reads them, not after."""

import json

import pytest

from nputrace._input import limits
from tests.support import armnn, chrome, ethosn, neuron, onnxruntime, trinity, xcore
from tests.support.processes import nputrace

LARGE = {
    "armnn": armnn.simple_profile(3),
    "chrome": chrome.trace(),
    "ethosn": ethosn.dump(),
    "neuron": neuron.report(),
    "trinity": trinity.kernel_log(),
    "xcore": xcore.block(),
}


@pytest.mark.parametrize("name", LARGE)
def test_held_events_are_limited(read, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_HELD_BYTES", 500)
    result = read(LARGE[name])
    assert (result.roots, result.codes) == ([], ["limit"])
    assert "NPUTRACE_MEMORY_MIB" in result.diagnostics[0].remedy
    monkeypatch.setenv("NPUTRACE_MEMORY_MIB", "1000000")
    assert read(LARGE[name]).roots


@pytest.mark.parametrize(
    ("setting", "advice"),
    [("", "above 1024"), ("100", "above 1024"), ("2048", "above 2048"), ("8G", "whole number")],
)
def test_a_refusal_says_what_to_set(read, monkeypatch, setting, advice):
    monkeypatch.setattr(limits, "MAX_HELD_BYTES", 1)
    monkeypatch.setenv("NPUTRACE_MEMORY_MIB", setting)
    assert advice in read(chrome.trace()).diagnostics[0].remedy


@pytest.mark.slow
def test_the_daemons_workers_follow_worker_memory_mib(tmp_path, receiver):
    event = onnxruntime.event("model_run", 1, 2, a="HERE")
    content = onnxruntime.profile(event.replace("HERE", "," * 5_000_000))
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.json").write_text(content)
    flags = "--config", tmp_path / "a.toml", "--otlp", receiver.url, "--once", "--settle", "0"
    for memory_mib, status in ((1024, 1), (2048, 0)):
        (tmp_path / "a.toml").write_text(f"worker_memory_mib = {memory_mib}")
        state = "--state", tmp_path / f"state{memory_mib}"
        assert nputrace("watch", tmp_path / "in", *flags, *state).returncode == status


@pytest.mark.parametrize(
    ("limit", "value"),
    [
        ("MAX_JSON_VALUE_CHARS", '"%s"' % ("a" * (3 << 20))),
        pytest.param("MAX_JSON_VALUE_ITEMS", [[]] * 900_000, marks=pytest.mark.slow),
    ],
    ids=["characters", "items"],
)
def test_one_json_value_is_limited(read, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, 600_000)
    event = onnxruntime.event("model_run", 1, 2, a="HERE").replace('"HERE"', str(value))
    assert read(onnxruntime.profile(event)).codes[-1] == "limit"
    monkeypatch.setenv("NPUTRACE_MEMORY_MIB", "8192")
    assert read(onnxruntime.profile(event)).codes == []


def test_a_trace_on_one_long_line_is_read_whatever_markers_it_holds(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_CHARS", 1000)
    result = read(json.dumps([chrome.event("run op_7()...", n * 9, 5) for n in range(50)]))
    assert (len(result.roots), result.codes) == (1, [])
    assert read("x" * 2000 + " op_7").codes == ["limit"]
    monkeypatch.setenv("NPUTRACE_MEMORY_MIB", "4096")
    assert "limit" not in read("x" * 2000 + " op_7").codes
