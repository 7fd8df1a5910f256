"""Start the daemon's metrics and its web server. Both are off by default."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import click

from nputrace._config import ConfigError, precedence
from nputrace._daemon.health import Health
from nputrace._daemon.plan import WatchPlan
from nputrace._state.database import State

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics.export import MetricReader

_LAST_PUSH_S = 1.0  # of the five that a stop may take

_log = logging.getLogger(__name__)


class Monitoring:
    def __init__(self, flags: precedence.Keys, file: precedence.Keys) -> None:
        self._listening = precedence.listening_for(flags, file)
        self._endpoint = precedence.metrics_endpoint(flags, file)
        self._interval_ms = precedence.metrics_interval_ms(file)

    @contextmanager
    def running(self, plan: WatchPlan, state: State, health: Health, once: bool) -> Iterator[None]:
        with ExitStack() as stack:
            if readers := list(self._readers()):
                from nputrace._daemon.metrics import Metrics

                wait_s = self._endpoint.timeout_s if once and self._endpoint else _LAST_PUSH_S
                stack.callback(Metrics(readers, health, state.path).close, wait_s)
            if self._listening:
                from nputrace._web.routes import daemon_site
                from nputrace._web.server import serving

                site = daemon_site(self._listening, plan, state.directory, health)
                try:
                    url = stack.enter_context(serving(self._listening, site))
                except ConfigError as error:
                    # Status 1, since a busy port may come free: systemd does not restart after 2.
                    raise click.ClickException(str(error)) from error
                _log.info("serving %s/ with /metrics, /healthz and /readyz", url)
            yield

    def _readers(self) -> Iterator["MetricReader"]:
        if self._listening:
            from opentelemetry.exporter.prometheus import PrometheusMetricReader

            yield PrometheusMetricReader()
        if self._endpoint:
            from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

            from nputrace._export.otlp.metrics import OtlpMetrics

            yield PeriodicExportingMetricReader(OtlpMetrics(self._endpoint), self._interval_ms)
            _log.info("metrics go to %s", self._endpoint)
