"""The daemon, then the OpenTelemetry Collector as a gateway, then Jaeger 2."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
import urllib3
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1.metrics_pb2 import AggregationTemporality

from nputrace._config.endpoints import endpoint_from
from nputrace._export.delivery import Answer, Verdict
from nputrace._export.otlp.destination import Otlp
from tests.analysis.support import command
from tests.consumers.collector import Collector
from tests.consumers.jaeger import Jaeger
from tests.export.otlp.test_http import send
from tests.support import ascend, xcore
from tests.support.armnn import simple_profile
from tests.support.files import write_tree
from tests.support.processes import EXAMPLES, NPUTRACE, eventually, nputrace, running
from tests.support.receiver import Reply, partial_success
from tests.support.samples import SAMPLES
from tests.support.spans import decode

pytestmark = pytest.mark.slow

PROTOCOLS = ["http/protobuf", "http/json", "grpc"]
ONCE = ("--once", "--settle", "0")


@pytest.fixture
def jaeger(tmp_path):
    with Jaeger(tmp_path) as jaeger:
        yield jaeger


@pytest.fixture
def gateway(tmp_path, jaeger, receiver):
    with Collector(tmp_path, jaeger.otlp_url, receiver.url) as gateway:
        yield gateway


def converted(*arguments):
    return decode(command("convert", *arguments, "--to", "otlp-proto", "-o", "-").stdout_bytes)


def one_full_batch():
    """A capture of few spans, with so much in each that they nearly fill 1 MiB."""
    return ascend.op_summary(range(17), Notes="x" * 19_900)


def by_id(spans):
    """Jaeger sorts the events of one instant by name."""
    found = {span.span_id: replace(span, size=0, events=dict(span.events)) for span in spans}
    assert len(found) == len(spans)
    return found


def warnings_in(jaeger):
    return {w for t in jaeger.traces() for span in t["spans"] for w in span["warnings"] or ()}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_formats_sample_comes_back_from_jaeger_as_it_was_sent(
    tmp_path, gateway, jaeger, receiver, monkeypatch, protocol
):
    for name, sample in SAMPLES.items():
        write_tree(tmp_path / "inbox" / name, sample())
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    flags = tmp_path / "inbox", "--host-calls"
    done = nputrace("watch", *flags, "--otlp", gateway.url(protocol), "--metrics", *ONCE)
    assert done.returncode == 0, done.stderr

    expected = converted(*flags)
    assert len({span.attributes.get("npu.format") for span in expected} - {None}) >= 13
    assert any(span.events for span in expected)
    assert any(span.links for span in expected)
    stored = by_id(jaeger.spans())
    for span in expected:
        # Jaeger remarks on two things that profilers do report. It warns of nothing else.
        warnings = stored[span.span_id].attributes.pop("@jaeger@warnings", [])
        if not span.duration:
            span.end += 1
            assert warnings[0].startswith("Negative duration detected")
        else:
            assert len(warnings) <= span.attributes.get("npu.overruns_parent", 0)
            assert all(warning.startswith("clock skew adjustment disabled") for warning in warnings)
    assert stored == by_id(expected)
    assert {span.telemetry["telemetry.sdk.name"] for span in stored.values()} == {"nputrace"}

    [scope] = metrics_in(receiver.metrics[-1])
    [duration] = [metric for metric in scope.metrics if metric.name == "npu.inference.duration"]
    assert duration.unit == "s"
    assert sum(point.count for point in duration.histogram.data_points) > len(SAMPLES)


def metrics_in(request):
    return ExportMetricsServiceRequest.FromString(request).resource_metrics[0].scope_metrics


def test_delta_metrics_pass_the_collector(gateway, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "Delta")
    nputrace("watch", EXAMPLES / "neuron", "--otlp", gateway.url(), "--metrics", *ONCE)
    [scope] = metrics_in(*receiver.metrics)
    data = [getattr(m, kind) for m in scope.metrics if (kind := m.WhichOneof("data")) != "gauge"]
    assert {d.aggregation_temporality for d in data} == {
        AggregationTemporality.AGGREGATION_TEMPORALITY_DELTA
    }


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_nothing_is_lost_while_jaeger_and_then_the_collector_are_stopped(
    lab, gateway, jaeger, protocol
):
    lab.restart([Otlp(endpoint_from(gateway.url(protocol), {}, {"protocol": protocol}))])
    for number, service in enumerate([jaeger, gateway]):
        service.stop()
        lab.write(f"{number}.json", simple_profile(3))
        lab.pass_time(20, tick=2)
        assert lab.counts()["queued"] == lab.counts()["read"] > 0
    for service in jaeger, gateway:
        service.start()
    eventually(lambda: lab.pass_time(40, tick=40) or not lab.counts()["queued"])
    assert lab.counts()["rejected"] == 0
    assert by_id(jaeger.spans()) == by_id(converted(lab.inbox))


def limited(protocol, **limit):
    return {"receivers": {"otlp": {"protocols": {protocol: limit}}}}


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
@pytest.mark.parametrize("refuser", ["the Collector", "Jaeger", "a backend that answers 413"])
def test_a_batch_that_is_too_large_is_halved(tmp_path, receiver, monkeypatch, protocol, refuser):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    small = limited("http", max_request_body_size=3000)
    inbox = write_tree(tmp_path / "inbox", {"a.log": xcore.log() * 2})
    if refuser == "Jaeger":
        with Jaeger(tmp_path, **small) as jaeger, Collector(tmp_path, jaeger.otlp_url) as gateway:
            done = nputrace("watch", inbox, "--otlp", gateway.url(protocol), *ONCE)
            assert (done.returncode, by_id(jaeger.spans())) == (0, by_id(converted(inbox)))
        return
    if refuser != "the Collector":
        receiver.respond, small = lambda body: Reply(413 if len(body) > 3000 else 200), {}
    elif protocol == "grpc":  # its least limit is 1 MiB, which a batch's resource can exceed
        small = limited("grpc", max_recv_msg_size_mib=1)
        monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "notes=" + "x" * 60_000)
        write_tree(inbox, {"a.log": one_full_batch()})
    with Collector(tmp_path, receiver.url, **small) as gateway:
        done = nputrace("watch", inbox, "--otlp", gateway.url(protocol), *ONCE)
    assert (done.returncode, by_id(receiver.spans())) == (0, by_id(converted(inbox)))
    limit = 1 << 20 if (refuser, protocol) == ("the Collector", "grpc") else 3000
    assert max(map(len, receiver.accepted)) <= limit < sum(map(len, receiver.accepted))


def test_a_backends_refusals_keep_their_meaning_behind_the_gateway(tmp_path, receiver):
    too_old = b"\x12\x0espan too old!!"  # a Status with this message
    verdicts = {400: Verdict.REFUSED, 401: Verdict.BLOCKED, 429: Verdict.RETRY, 503: Verdict.RETRY}
    verdicts[500] = Verdict.SERVER_ERROR
    with Collector(tmp_path, receiver.url) as gateway:
        for status, verdict in verdicts.items():
            receiver.respond = lambda _, status=status: Reply(status, too_old)
            for protocol in PROTOCOLS:
                answer = send(gateway.url(protocol), PROTOCOL=protocol)
                assert (answer.verdict, "span too old!!" in answer.message) == (verdict, True)


def test_grpc_to_the_http_port_names_the_port(tmp_path, receiver):
    with Collector(tmp_path, receiver.url) as gateway:
        answer = send(gateway.url(), PROTOCOL="grpc")
    assert answer == Answer(
        Verdict.BLOCKED, "answered in HTTP/1, not gRPC; check the port (usually 4317)"
    )


def test_the_gateway_hides_a_partial_rejection(tmp_path, receiver):
    receiver.respond = lambda _: partial_success(3, "too old")
    with Collector(tmp_path, receiver.url) as gateway:
        assert send(gateway.url()) == Answer(Verdict.ACCEPTED)
    assert "too old" in (tmp_path / "collector.log").read_text()


def test_the_collector_parses_each_line_of_otlp_json(tmp_path, receiver):
    inbox = write_tree(tmp_path / "inbox", {"a.log": one_full_batch()})
    lines = nputrace("convert", inbox, "--to", "otlp-json", "-o", "-").stdout.splitlines()
    assert 900_000 < max(map(len, lines)) < 1 << 20 < sum(map(len, lines))
    with Collector(tmp_path, receiver.url) as gateway:
        for line in lines:
            headers = {"Content-Type": "application/json"}
            urllib3.request("POST", f"{gateway.url()}/v1/traces", body=line, headers=headers)
    assert by_id(receiver.spans()) == by_id(converted(inbox))


def test_the_search_in_the_log_finds_the_capture_and_no_other(tmp_path, gateway, jaeger):
    flags = "--otlp", gateway.url(), "--model", "detector", *ONCE
    assert nputrace("watch", EXAMPLES / "armnn", *flags, "--state", tmp_path / "a").returncode == 0
    _, service, _, tags, _ = nputrace("watch", EXAMPLES / "neuron", *flags).stderr.split('"')
    found = jaeger.search(service, dict(tag.split("=") for tag in tags.split()))
    assert (service, len(found)) == ("detector", 4)
    first = min(found, key=lambda trace: trace["spans"][0]["startTime"])["spans"]
    names = {span["spanID"]: span["operationName"] for span in first}
    assert {
        span["operationName"]: (*(names[r["spanID"]] for r in span["references"]), span["duration"])
        for span in first
    } == {
        "inference": (2410,),
        "Bind": ("inference", 20),
        "Transit Execute": ("inference", 120),
        "Input Preprocess": ("Transit Execute", 80),
        "Execute": ("inference", 2110),
        "MDLA_5_0 driver (~start)": ("Execute", 1687),
        "core0 driver (~start)": ("MDLA_5_0 driver (~start)", 1687),
        "core0 IP (~start)": ("core0 driver (~start)", 1537),
        "core1 driver (~start)": ("MDLA_5_0 driver (~start)", 1205),
        "core1 IP (~start)": ("core1 driver (~start)", 1055),
        "Output Postprocess": ("inference", 60),
    }


APPLICATION = """
import sys, time, urllib3, nputrace
from pathlib import Path
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

capture, profile, collector = sys.argv[1:]
tracer = TracerProvider(resource=Resource({"service.name": "doorbell"})).get_tracer("doorbell")
with tracer.start_as_current_span("POST /ring") as request:
    with tracer.start_as_current_span("detect") as detect:
        nputrace.write_sidecar(capture, model="kws", board="xu316")
        time.sleep(0.01)
        Path(capture).write_text(profile)
body = encode_spans([request, detect]).SerializeToString()
headers = {"Content-Type": "application/x-protobuf"}
urllib3.request("POST", f"{collector}/v1/traces", body=body, headers=headers)
"""


def test_an_application_and_the_daemon_give_one_trace(tmp_path, gateway, jaeger):
    command = [*NPUTRACE, "watch", tmp_path / "inbox", "--settle", "0.05", "--otlp", gateway.url()]
    with running(command, tmp_path / "log"):
        arguments = tmp_path / "inbox" / "a.log", xcore.block(), gateway.url()
        subprocess.run([sys.executable, "-c", APPLICATION, *arguments], check=True)
        eventually(lambda: [t for t in jaeger.search("doorbell", {}) if len(t["spans"]) == 6])
    [trace] = jaeger.search("kws", {"host.name": "xu316"})
    spans = {span["spanID"]: span for span in trace["spans"]}
    span, path = next(s for s in spans.values() if s["operationName"].startswith("OP_XC_pad")), []
    while span:
        path.insert(0, span["operationName"])
        span = span["references"] and spans[span["references"][0]["spanID"]]
    assert path == ["POST /ring", "detect", "inference", "OP_XC_pad (~start)"]
    assert warnings_in(jaeger) == set()
    [finding] = [log["fields"] for span in spans.values() for log in span["logs"]]
    assert "npu.finding.fallback" in json.dumps(finding)


def test_forty_boards_on_one_share_can_be_told_apart(tmp_path, jaeger):
    names = [f"board-{n}/{model}/a.json" for n in range(40) for model in ("kws", "yolo")]
    share = write_tree(tmp_path / "share", dict.fromkeys(names, simple_profile(1)))
    flags = "--path-template", "{board}/{model}/*", "--otlp", jaeger.otlp_url, *ONCE
    assert nputrace("watch", share, *flags).returncode == 0
    assert [len(jaeger.search(model, {})) for model in ("kws", "yolo")] == [40, 40]
    assert len(jaeger.search("yolo", {"host.name": "board-17"})) == 1
