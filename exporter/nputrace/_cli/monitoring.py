"""Start the daemon's metrics and its web server. Both are off by default."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, NamedTuple

import click

from nputrace._config import ConfigError
from nputrace._config.endpoints import Endpoint
from nputrace._config.listen import Listening
from nputrace._daemon.health import Health
from nputrace._daemon.plan import Plan
from nputrace._state.database import State

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics.export import MetricReader

_LAST_PUSH_S = 1.0  # of the five that a stop may take

_log = logging.getLogger(__name__)


class Monitoring(NamedTuple):
    listening: Listening | None
    metrics: Endpoint | None
    interval_s: float | None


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
            from nputrace._web.routes import daemon_site
            from nputrace._web.server import serving

            site = daemon_site(listening, plan, state.directory, health)
            try:
                url = stack.enter_context(serving(listening, site))
            except ConfigError as error:
                # Status 1, since a busy port may come free: systemd does not restart after 2.
                raise click.ClickException(str(error)) from error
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
