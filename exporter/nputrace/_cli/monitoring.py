"""Start what watches the daemon itself: its metrics, and its pages. Both are off by default."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nputrace._config import ConfigError
from nputrace._config.endpoints import Endpoint, endpoint_from
from nputrace._config.listen import Listening, listening_from
from nputrace._daemon.health import Health
from nputrace._daemon.plan import Plan
from nputrace._export.chrome.directory import ChromeDirectory
from nputrace._state.database import State

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics.export import MetricReader

_LAST_PUSH_S = 1.0  # of the five that a stop may take

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Monitoring:
    listening: Listening | None
    metrics: Endpoint | None
    interval_s: float | None


def monitoring_from(
    listen: Mapping[str, str | None], push: bool, otlp: str | None, file: Mapping[str, Any]
) -> Monitoring:
    """`listen` has the flags, under the keys of the table that they override."""
    table = file.get("listen", {}) | {key: flag for key, flag in listen.items() if flag is not None}
    if table and "address" not in table:
        raise ConfigError("nothing is served without an address: give --listen, or listen.address")
    interval_s = file.get("metrics", {}).get("interval_seconds")
    return Monitoring(
        listening_from(**table) if table else None,
        _metrics_endpoint(push, otlp, file),
        None if os.environ.get("OTEL_METRIC_EXPORT_INTERVAL") else interval_s,
    )


def _metrics_endpoint(push: bool, otlp: str | None, file: Mapping[str, Any]) -> Endpoint | None:
    """They are not sent unasked, since Jaeger and Tempo take only traces."""
    exporters = os.environ.get("OTEL_METRICS_EXPORTER", "").lower().replace(",", " ").split()
    own_variable = os.environ.get("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", "").strip()
    if not (push or ("otlp" in exporters if exporters else own_variable or "metrics" in file)):
        return None
    table = file.get("metrics", {})
    if "endpoint" in table and not own_variable:
        # Another receiver: the credentials for the spans' must not reach it.
        return endpoint_from(None, {}, table, "metrics")
    table = table if own_variable else file.get("otlp", {}) | table
    endpoint = endpoint_from(None if own_variable else otlp, os.environ, table, "metrics")
    if not endpoint and (push or "metrics" in file):
        raise ConfigError("metrics have nowhere to go; give --otlp, or metrics.endpoint")
    return endpoint


@contextmanager
def monitored(
    monitoring: Monitoring, plan: Plan, state: State, health: Health, once: bool
) -> Iterator[None]:
    with ExitStack() as stack:
        if readers := list(_readers(monitoring)):
            from nputrace._daemon.metrics import Metrics

            wait_s = monitoring.metrics.timeout_s if once and monitoring.metrics else _LAST_PUSH_S
            stack.callback(Metrics(readers, health, state.path).close, wait_s)
        if listening := monitoring.listening:
            from nputrace._web.routes import Routes
            from nputrace._web.server import serving

            chrome = next((d for d in plan.destinations if isinstance(d, ChromeDirectory)), None)
            routes = Routes(listening, state.directory, health, chrome)
            url = stack.enter_context(serving(listening, routes))
            _log.info("serving %s/ with /metrics, /healthz and /readyz", url)
        yield


def _readers(monitoring: Monitoring) -> Iterator["MetricReader"]:
    if monitoring.listening:
        from opentelemetry.exporter.prometheus import PrometheusMetricReader

        yield PrometheusMetricReader()
    if monitoring.metrics:
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

        from nputrace._export.otlp.metrics import OtlpMetrics

        interval_ms = monitoring.interval_s and monitoring.interval_s * 1000
        yield PeriodicExportingMetricReader(OtlpMetrics(monitoring.metrics), interval_ms)
        _log.info("metrics go to %s", monitoring.metrics)
