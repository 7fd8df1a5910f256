import json
from collections import Counter

import pytest
from hypothesis import given
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from nputrace._analysis.inference.roles import roles_of
from nputrace._analysis.runs.collector import Collector
from nputrace._config import ConfigError, Settings
from nputrace._config.precedence import metrics_endpoint
from nputrace._config.roots import Root
from nputrace._daemon import metrics
from nputrace._model.records import Schedule, Tier, Timing
from nputrace._timeline.self_time import self_times_ns
from tests.consumers.rotel import rotel
from tests.support import xcore
from tests.support.armnn import simple_profile
from tests.support.processes import EXAMPLES, eventually, nputrace
from tests.support.receiver import Reply
from tests.support.trees import inference, span, traces_of, trees

TEMPLATES = ("{board}/{model}/*",)


def metered(lab, destinations=None, **settings):
    """Restart, and return a function that gives a metric's points by their labels."""
    lab.restart(destinations, Root(lab.inbox, Settings(path_templates=TEMPLATES, **settings)))
    metrics.Metrics([reader := InMemoryMetricReader()], lab.daemon.health, lab.state.path)

    def points(name, *labels):
        [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
        found = [p for one in scope.metrics if one.name == name for p in one.data.data_points]
        return {" ".join(p.attributes[n] for n in labels): getattr(p, "value", p) for p in found}

    return points


def test_they_are_worked_out_before_the_budget(lab):
    points = metered(lab, detail_every=100)
    lab.write("b1/kws/a.log", xcore.log() + xcore.block())
    lab.pass_time()
    [(labels, histogram)] = points("npu.inference.duration", "host.name", "npu.model").items()
    assert (labels, histogram.count, histogram.sum) == ("b1 kws", 3, pytest.approx(0.00249))
    assert (histogram.explicit_bounds[0], histogram.explicit_bounds[-1]) == (0.0001, 10)
    assert points("npu.op.time", "npu.op.type") == pytest.approx(
        {"OP_XC_pad": 27e-6, "OP_XC_conv2d_v2": 1560e-6, "OP_DEPTHWISE_CONV_2D": 903e-6}
    )
    assert points("npu.fallback.time", "host.name") == pytest.approx({"b1": 903e-6})
    spans = points("nputrace.spans", "destination", "outcome")
    assert (spans["otlp accepted"], spans["chrome left_out"]) == (lab.counts()["accepted"], 6)


def test_a_model_with_no_name_has_the_same_label_as_in_the_history(lab):
    points = metered(lab)
    lab.write("kws-7.log", xcore.block())
    lab.pass_time()
    for name in ("npu.inference.duration", "npu.op.time", "npu.run.latency"):
        assert points(name, "npu.model").keys() == {"kws"}


def test_averages_and_failures_stay_out_of_the_histogram(lab):
    points = metered(lab)
    lab.write("b1/kws/averaged.log", xcore.block(listed=[]))
    lab.write("b1/kws/failed.log", xcore.block().partition("\nCumulative")[0] + xcore.block())
    lab.pass_time()
    assert [one.count for one in points("npu.inference.duration").values()] == [1]
    assert points("npu.inference.failures", "host.name") == {"b1": 1}
    assert points("npu.op.time", "npu.timing").keys() == {"measured", "averaged"}


def test_neither_a_revision_nor_a_new_destination_counts_again(lab, receiver):
    points = metered(lab, lab.destinations[1:])
    lab.write("b1/m/a.json", simple_profile(2))
    lab.pass_time()
    lab.write("b1/m/a.json", simple_profile(2).replace("100.000000", "101.000000"))
    lab.pass_time()
    assert (len(receiver.inferences()), points("npu.inference.duration")[""].count) == (4, 2)
    points = metered(lab)
    lab.pass_time()
    assert (len(list(lab.traces.iterdir())), points("npu.inference.duration")) == (1, {})
    assert points("npu.board.last_capture", "host.name") == {"b1": pytest.approx(32, abs=2)}


def test_series_are_bounded_and_the_total_stays_true(lab, monkeypatch):
    monkeypatch.setattr(metrics, "_MAX_SERIES", 3)
    points = metered(lab)
    for number in range(8):
        lab.write(f"b{number}/{'m' * 200}/a.json", simple_profile(1))
    lab.pass_time()
    counts = {k: v.count for k, v in points("npu.inference.duration", "host.name").items()}
    assert (len(counts), counts["other"], sum(counts.values())) == (4, 5, 8)
    assert points("npu.op.time", "npu.model").keys() == {"m" * 100}
    assert len(points("npu.board.last_capture", "host.name")) == 3


def test_the_daemons_own(lab, receiver):
    receiver.respond = lambda _: Reply(503)
    points = metered(lab)
    for name, text in {"a": simple_profile(1), "b": simple_profile(1)[:500], "c": "hi"}.items():
        lab.write(name, text)
    lab.pass_time()
    assert points("nputrace.files", "outcome") == {"exported": 1, "failed": 1, "unrecognised": 1}
    assert points("nputrace.queue.spans", "destination") == {"chrome": 0, "otlp": 3}
    assert points("nputrace.queue.size", "destination")["otlp"] == lab.counts()["queued_bytes"]
    assert points("nputrace.send.errors", "destination")["otlp"] == len(receiver.requests)
    receiver.respond = lambda _: Reply(400)
    lab.pass_time(60)
    assert points("nputrace.spans", "destination", "outcome")["otlp rejected"] == 3
    assert points("nputrace.queue.spans", "destination")["otlp"] == 0


def test_a_kernel_counts_once_and_for_its_op_and_core():
    def core(name, *ops):
        return span(50, None, *ops, name=name, tier=Tier.CORE, schedule=Schedule.PARALLEL)

    def conv():
        return span(30, None, span(20, name="kernel"), name="conv")

    measurer = Collector()
    for trace in traces_of(inference(90, None, core("c0", conv(), conv()), core("c1", conv()))):
        measurer.add(trace)
    times_ns = measurer.take()[0].op_time_ns
    assert {kind.core: time_ns for kind, time_ns in times_ns.items()} == {"c0": 60, "c1": 30}


@pytest.mark.slow
@given(trees(), trees())
def test_op_time_is_the_sum_of_own_times_whatever_came_before(first, second):
    measurer, expected = Collector(), Counter()
    for trace in traces_of(first, first, second, first):
        measurer.add(trace)
        work = roles_of(trace.tree.shape).op_rows  # context, such as a host call, adds no time
        for op, own_ns in work.of(
            list(zip(trace.tree.ops, self_times_ns(trace.tree), strict=True))
        ):
            expected[op.tier] += own_ns * (op.timing is not Timing.DERIVED)
    assert sum(sum(run.op_time_ns.values()) for run in measurer.take()) == expected[Tier.OP]


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json", "grpc"])
def test_every_protocol_takes_them_to_rotel(tmp_path, receiver, monkeypatch, protocol):
    with rotel(tmp_path, receiver.url) as urls:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        flags = "--otlp", urls[protocol], "--metrics", "--once", "--settle", "0"
        assert nputrace("watch", EXAMPLES / "neuron", *flags).returncode == 0
        [request] = eventually(lambda: receiver.metrics)
    [scope] = ExportMetricsServiceRequest.FromString(request).resource_metrics[0].scope_metrics
    [duration] = [one for one in scope.metrics if one.name == "npu.inference.duration"]
    assert (duration.unit, duration.histogram.data_points[0].count) == ("s", 4)
    assert all(getattr(one, one.WhichOneof("data")).data_points for one in scope.metrics)


def test_a_backend_that_takes_no_metrics_costs_a_warning_and_no_span(receiver):
    receiver.respond = lambda body: Reply(404 if b"nputrace.spans" in body else 200)
    flags = "--otlp", receiver.url, "--metrics", "--once", "--settle", "0", "--log-format", "json"
    done = nputrace("watch", EXAMPLES / "neuron", *flags)
    *_, capture, last = map(json.loads, done.stderr.splitlines())
    assert (done.returncode, last["level"], "404" in last["message"]) == (0, "warning", True)
    assert (capture["trace_id"], capture["inferences"]) == (receiver.inferences()[0].trace_id, 4)


OTLP = {"endpoint": "http://a", "headers": {"key": "secret"}}


@pytest.mark.parametrize(
    ("variables", "file", "expected"),
    [
        ({}, {"otlp": OTLP}, None),
        ({}, {"otlp": OTLP, "metrics": {}}, ("http://a/v1/metrics", {"key": "secret"})),
        ({}, {"otlp": OTLP, "metrics": {"endpoint": "http://b"}}, ("http://b/v1/metrics", {})),
        ({"METRICS_EXPORTER": "none"}, {"otlp": OTLP, "metrics": {}}, None),
        ({"EXPORTER_OTLP_METRICS_ENDPOINT": "http://c/m"}, {"otlp": OTLP}, ("http://c/m", {})),
        (
            {"METRICS_EXPORTER": "otlp", "EXPORTER_OTLP_ENDPOINT": "http://d/v1/traces"},
            {},
            ("http://d/v1/metrics", {}),
        ),
    ],
)
def test_they_are_sent_only_when_asked_and_with_no_other_receivers_key(
    monkeypatch, variables, file, expected
):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    endpoint = metrics_endpoint({}, file)
    assert (endpoint and (endpoint.url, endpoint.headers)) == expected


def test_they_need_somewhere_to_go():
    with pytest.raises(ConfigError, match="nowhere"):
        metrics_endpoint({"metrics": True}, {})
