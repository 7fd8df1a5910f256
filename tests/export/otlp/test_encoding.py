import json
from collections import Counter
from dataclasses import replace

from google.protobuf.json_format import ParseDict
from hypothesis import given
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext

from nputrace._export.delivery import BATCH_BYTES
from nputrace._export.labels import constant_attributes, resource_attributes, span_name
from nputrace._export.otlp.encoder import OtlpEncoder
from nputrace._export.otlp.jsonl import json_lines, traces_json
from nputrace._model.records import Link, Record, Tier
from nputrace._model.traces import Caller, SpanEvent
from nputrace._version import __version__
from tests.consumers.jaeger import with_base64_ids
from tests.support.spans import decode
from tests.support.trees import encoded, inference, received, span, traces_of, trees


def through_the_sdk(trace):
    def context(row):
        span_id = int.from_bytes((trace.first_span_id + row).to_bytes(8, "little"))
        return SpanContext(int.from_bytes(trace.trace_id), span_id, is_remote=False)

    tree, resource = trace.tree, Resource(resource_attributes(trace.resource))
    spans = [
        ReadableSpan(
            span_name(op),
            context(row),
            context(tree.parents[row]) if row else None,
            resource,
            {**constant_attributes(op), **tree.attributes_of(row)},
            start_time=trace.start_unix_ns + tree.starts_ns[row],
            end_time=trace.start_unix_ns + tree.starts_ns[row] + tree.durations_ns[row],
        )
        for row, op in enumerate(tree.ops)
    ]
    return encode_spans(spans).SerializeToString()


@given(trees())
def test_our_framing_decodes_like_the_sdks_encoder(tree):
    def comparable(request):
        return [repr({**vars(span), "size": 0}) for span in decode(request)]

    [trace] = traces_of(tree, board="board")
    [batch] = encoded(OtlpEncoder(), [trace])
    assert comparable(batch.body) == comparable(through_the_sdk(trace))


@given(trees())
def test_json_holds_the_same_request_with_ids_in_hex(tree):
    record = Record(tree, "a", error="failed", link=Link(b"t" * 16, b"s" * 8))
    [trace] = traces_of(record)
    trace.events = (SpanEvent("finding", (("share", 0.5),)),)
    trace.caller = Caller(Link(trace.trace_id, b"p" * 8), "lab=b2")
    [batch] = encoded(OtlpEncoder(), [trace])
    document = json.loads(traces_json(batch.body), object_hook=with_base64_ids)
    expected = ExportTraceServiceRequest.FromString(batch.body)
    assert ParseDict(document, ExportTraceServiceRequest()) == expected


def test_a_large_inference_continues_in_linked_traces_of_at_most_4_mb():
    ops = [span(10, None, span(4, name="kernel"), attributes={"x": "y" * 900}) for _ in range(9000)]
    placed = traces_of(inference(100_000, None, span(95_000, None, *ops, tier=Tier.LEVEL)))
    batches = encoded(OtlpEncoder(), placed)
    first, *rest = roots = received(placed)

    assert max(len(batch.body) for batch in batches) < BATCH_BYTES + 1000
    assert all(sum(s.size for s in root.walk()) < 4_000_000 for root in roots)
    assert (first.duration, "npu.part" in first.attributes) == (100_000, False)
    assert [(root["npu.part"], root["npu.timing"]) for root in rest] == [
        (1, "derived"),
        (2, "derived"),
    ]
    assert all(root.links == [(first.trace_id, first.span_id)] for root in rest)
    spans = [s for root in roots for s in root.walk()]
    assert Counter(s.duration for s in spans if s.tier == "op") == {10: 9000, 4: 9000}
    assert {s["npu.timing"] for s in spans if s.tier == "op"} == {"placed"}


@given(trees())
def test_splitting_repeats_only_derived_spans(tree):
    def reported(roots):
        spans = (s for root in roots for s in root.walk() if s["npu.timing"] != "derived")
        return Counter((s.name, s.start, s.end) for s in spans)

    assert reported(received(traces_of(tree, max_trace_bytes=600))) == reported(
        received(traces_of(tree))
    )


def test_long_names_are_shortened_but_keep_their_mark():
    [root] = received(traces_of(inference(9, None, span(1, name="x" * 500))))
    assert root.children[0].name == "x" * 54 + "… (~start)"


def test_a_link_to_a_launcher_survives_the_division_into_parts():
    calls = [span(1, n, name=f"call {n}", tier=Tier.LEVEL) for n in range(60)]
    ops = [replace(span(1, 99 + n, name=f"op {n}"), launcher=call) for n, call in enumerate(calls)]
    roots = received(traces_of(inference(200, 0, *calls, *ops), max_trace_bytes=4000))
    found = {(one.trace_id, one.span_id): one for root in roots for one in root.walk()}
    launched = {s.name: found[s.links[0]].name for s in found.values() if s.tier == "op"}
    assert len(roots) > 2
    assert launched == {f"op {n}": f"call {n}" for n in range(60)}


def test_the_resource_says_what_made_it_unless_the_user_does():
    placed = traces_of(inference(1), resource=(("telemetry.sdk.language", "c"),))
    [batch] = encoded(OtlpEncoder(), placed)
    [group] = ExportTraceServiceRequest.FromString(batch.body).resource_spans
    assert {pair.key: pair.value.string_value for pair in group.resource.attributes} == {
        "service.name": "test",
        "telemetry.sdk.name": "nputrace",
        "telemetry.sdk.language": "c",
        "telemetry.sdk.version": __version__,
    }


def test_json_lines_stay_under_1_mib_however_much_json_adds():
    ops = [span(1, attributes={"x": "\x01" * 900}) for _ in range(900)]  # six bytes each in JSON
    [batch] = encoded(OtlpEncoder(), traces_of(inference(900, None, *ops)))
    lines = json_lines(batch.body).splitlines(keepends=True)
    assert (len(lines), max(map(len, lines)) < 1 << 20) == (6, True)
    documents = [json.loads(line, object_hook=with_base64_ids) for line in lines]
    requests = [ParseDict(document, ExportTraceServiceRequest()) for document in documents]
    assert decode(b"".join(request.SerializeToString() for request in requests)) == decode(
        batch.body
    )
