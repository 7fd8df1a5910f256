"""Push the SDK's metrics through the transports that spans use, and so with the same settings."""

import logging
from collections import deque
from typing import Any

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.metrics import Counter, Histogram, ObservableCounter
from opentelemetry.sdk.metrics.export import (
    AggregationTemporality,
    MetricExporter,
    MetricExportResult,
    MetricsData,
)

from nputrace._config.endpoints import Endpoint
from nputrace._export.delivery import Answer, Batch, Verdict
from nputrace._export.otlp.destination import Otlp

_log = logging.getLogger(__name__)

#: By preference, the instruments that report changes and not totals, as the specification lists.
_DELTAS: dict[str, tuple[type, ...]] = {
    "cumulative": (),
    "delta": (Counter, ObservableCounter, Histogram),
    "lowmemory": (Counter, Histogram),
}
_MAX_UNSENT_BYTES = 16 << 20


class OtlpMetrics(MetricExporter):
    """Exports metrics over OTLP.

    A cumulative push that is lost needs no retry, since the next one has the totals. Deltas are
    kept in memory until they arrive.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._deltas = _DELTAS[endpoint.temporality]
        super().__init__(dict.fromkeys(self._deltas, AggregationTemporality.DELTA))
        self._receiver, self._last = Otlp(endpoint), Answer(Verdict.ACCEPTED)
        self._unsent: deque[bytes] = deque()

    def _push(self, request: bytes) -> Answer:
        if not self._deltas:
            self._unsent.clear()
        while self._unsent and sum(map(len, self._unsent)) > _MAX_UNSENT_BYTES:
            self._unsent.popleft()
            _log.warning("metrics: dropped the oldest push waiting for %s", self._receiver)
        self._unsent.append(request)
        while True:
            answer = self._receiver.send(Batch(self._unsent[0], 0))
            if answer.verdict in (Verdict.RETRY, Verdict.BLOCKED):
                return answer
            self._unsent.popleft()
            if not self._unsent:
                return answer

    def export(
        self, metrics_data: MetricsData, timeout_millis: float = 0, **_: Any
    ) -> MetricExportResult:
        answer = self._push(encode_metrics(metrics_data).SerializeToString())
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
        """Do nothing, since the transport's connections end with the process."""
