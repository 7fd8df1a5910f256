"""Every reader that holds events is stopped while it reads them, not after."""

import json

import pytest

from nputrace._input import limits
from tests.support import armnn, chrome, ethosn, neuron, onnxruntime, trinity, xcore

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


@pytest.mark.parametrize(
    ("limit", "value"),
    [
        ("MAX_JSON_VALUE_CHARS", '"%s"' % ("a" * (3 << 20))),
        ("MAX_JSON_VALUE_ITEMS", [[]] * 900_000),
    ],
    ids=["characters", "items"],
)
def test_one_json_value_is_limited(read, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, 600_000)
    event = onnxruntime.event("model_run", 1, 2, a="HERE").replace('"HERE"', str(value))
    assert read(onnxruntime.profile(event)).codes[-1] == "limit"


def test_a_trace_on_one_long_line_is_read_whatever_markers_it_holds(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_CHARS", 1000)
    result = read(json.dumps([chrome.event("run op_7()...", n * 9, 5) for n in range(50)]))
    assert (len(result.roots), result.codes) == (1, [])
    assert read("x" * 2000 + " op_7").codes == ["limit"]
