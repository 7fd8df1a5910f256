"""Push the SDK's metrics through the transports that spans use, and so with the same settings."""

import logging
from typing import Any

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.metrics.export import MetricExporter, MetricExportResult, MetricsData

from nputrace._config.endpoints import Endpoint
from nputrace._export.delivery import Answer, Batch, Verdict
from nputrace._export.otlp.destination import Otlp

_log = logging.getLogger(__name__)


class OtlpMetrics(MetricExporter):
    """Nothing is queued: the figures are cumulative, so the next push makes up for a lost one."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__()
        self._receiver, self._last = Otlp(endpoint), Answer(Verdict.ACCEPTED)

    def export(
        self, metrics_data: MetricsData, timeout_millis: float = 0, **_: Any
    ) -> MetricExportResult:
        answer = self._receiver.send(Batch(encode_metrics(metrics_data).SerializeToString(), 0))
        accepted = answer.verdict is Verdict.ACCEPTED
        if answer.message and answer.message != self._last.message:
            _log.warning("metrics: %s %s%s", self._receiver, "says: " * accepted, answer.message)
        elif accepted and self._last.verdict is not Verdict.ACCEPTED:
            _log.info("%s is accepting metrics again", self._receiver)
        self._last = answer
        return MetricExportResult.SUCCESS if accepted else MetricExportResult.FAILURE

    def force_flush(self, timeout_millis: float = 0) -> bool:
        return True

    def shutdown(self, timeout_millis: float = 0, **_: Any) -> None:
        """The transport's connections end with the process."""
