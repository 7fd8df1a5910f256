import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

from nputrace._config.endpoints import endpoint_from
from nputrace._export.otlp.metrics import OtlpMetrics
from tests.support.receiver import Reply


@pytest.mark.parametrize(
    ("preference", "expected"),
    [("", [1, 7]), ("sometimes", [1, 7]), ("DELTA", [1, 2, 4]), ("lowmemory", [1, 2, 4])],
)
def test_an_outage_loses_no_count_in_either_temporality(receiver, preference, expected):
    environ = {"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": preference}
    exporter = OtlpMetrics(endpoint_from(receiver.url, environ, signal="metrics"))
    reader = PeriodicExportingMetricReader(exporter, float("inf"))
    provider = MeterProvider([reader], shutdown_on_exit=False)
    counter = provider.get_meter("test").create_counter("spans")
    for amount, status in (1, 200), (2, 503), (4, 200):
        receiver.respond = lambda _, status=status: Reply(status)
        counter.add(amount)
        reader.collect()
    requests = map(ExportMetricsServiceRequest.FromString, receiver.metrics)
    sums = [request.resource_metrics[0].scope_metrics[0].metrics[0].sum for request in requests]
    assert [total.data_points[0].as_int for total in sums] == expected
