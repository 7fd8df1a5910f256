"""Inferences under the application's span."""

import json
from dataclasses import replace

import pytest

from nputrace._config import Settings
from nputrace._config.trace_context import caller_from
from nputrace._model.records import Record
from nputrace._pipeline.parenting import BytesByTrace, parent_to_caller
from tests.support import xcore
from tests.support.armnn import simple_profile
from tests.support.processes import EXAMPLES, invoke
from tests.support.trees import inference, span, traces_of

CALLER = TRACE_ID, SPAN_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = f"00-{TRACE_ID}-{SPAN_ID}-01"


def test_inferences_become_children_and_set_ups_link(convert):
    found = convert({"a": xcore.log(), "a.nputrace.json": {"traceparent": TRACEPARENT}})
    assert [(r.trace_id, r.parent_id, r.links) for r in found.inferences] == [(*CALLER, [])] * 2
    setups = [root for root in found.roots if root.tier == "setup"]
    assert [(r.trace_id == TRACE_ID, r.parent_id, r.links) for r in setups] == [
        (False, "", [CALLER])
    ] * 2
    assert len({span.span_id for span in found.spans}) == len(found.spans)


@pytest.mark.parametrize(
    ("sidecar", "flags"),
    [
        ({"traceparent": TRACEPARENT, "link": True}, ()),
        ({"traceparent": TRACEPARENT}, ("--link",)),
        ({"traceparent": TRACEPARENT[:-1] + "0"}, ()),  # no backend has a span that is not sampled
    ],
)
def test_links_instead(convert, sidecar, flags):
    roots = convert({"a": simple_profile(3), "a.nputrace.json": sidecar}, *flags).roots
    assert [(root.parent_id, root.links) for root in roots] == [("", [CALLER])] * 3
    assert len({root.trace_id for root in roots} - {TRACE_ID}) == 3


def test_all_captures_together_keep_to_the_size_limit_and_the_rest_link(convert, monkeypatch):
    monkeypatch.setenv("TRACEPARENT", TRACEPARENT)
    monkeypatch.setenv("TRACESTATE", "lab=" + "x" * 200)
    found = convert({name: simple_profile(60) for name in "abc"}, "--max-trace-mb", "0.1")
    size = sum(span.size for span in found.spans if span.trace_id == TRACE_ID)
    assert 90_000 < size < 100_000
    assert len(found.inferences) == 180
    assert all((root.parent_id == SPAN_ID) != (root.links == [CALLER]) for root in found.roots)


def test_a_wrong_variable_is_ignored_with_a_warning(convert, monkeypatch):
    monkeypatch.setenv("TRACEPARENT", "00-nonsense")
    found = convert({"a": simple_profile(1)})
    assert (found.roots[0].parent_id, "TRACEPARENT is ignored" in found.messages) == ("", True)


def test_json_has_the_parent_and_the_state(monkeypatch):
    monkeypatch.setenv("TRACEPARENT", TRACEPARENT)
    monkeypatch.setenv("TRACESTATE", "lab=b2")
    done = invoke("convert", EXAMPLES / "neuron", "--to", "otlp-json", "-o", "-")
    [scope] = json.loads(done.stdout)["resourceSpans"][0]["scopeSpans"]
    root = next(span for span in scope["spans"] if span["name"] == "inference")
    assert (root["traceId"], root["parentSpanId"], root["traceState"]) == (*CALLER, "lab=b2")


def test_the_parts_of_a_child_link_to_where_it_now_is():
    records = [Record(inference(9, None, span(1)), str(part), part=part) for part in range(3)]
    called = [replace(trace, caller=caller_from(TRACEPARENT)) for trace in traces_of(*records)]
    whole, *parts = parent_to_caller(called, Settings(), BytesByTrace())
    assert whole.trace_id.hex() == TRACE_ID
    assert [(part.parent, part.link) for part in parts] == [(None, whole.link_to(0))] * 2
