"""Keep the daemon's metrics in the SDK's meter provider. docs/reference/metrics.md lists them."""

import socket
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from uuid import NAMESPACE_URL, uuid5

from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader
from opentelemetry.sdk.metrics.view import ExplicitBucketHistogramAggregation, View
from opentelemetry.sdk.resources import Resource

from nputrace._analysis.history.assessment import Assessment
from nputrace._analysis.history.report import Report
from nputrace._analysis.history.series import model_in_title
from nputrace._analysis.inference.breakdown import UNKNOWN, timing_label
from nputrace._analysis.runs.stats import Kind, RunStats
from nputrace._daemon.health import Health
from nputrace._daemon.sender import Sender
from nputrace._export.delivery import short_name
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import printable
from nputrace._state.boards import Boards
from nputrace._state.history import History
from nputrace._state.history_decisions import readable_decisions
from nputrace._state.read_only import read_only
from nputrace._version import __version__

_DURATION = "npu.inference.duration"
#: The buckets go from 100 µs to 10 s. With five a decade, a quantile is off by at most 60%.
_BUCKETS_S = [*(float(f"{n}e{e}") for e in range(-4, 1) for n in (1, 1.6, 2.5, 4, 6.3)), 10.0]
_MAX_SERIES, _MAX_LABEL_CHARS = 1500, 100
_OVERFLOW, _SEVERAL = "other", "several"

_Labels = Mapping[str, str]
_Readings = Iterable[tuple[float, _Labels]]


class Metrics:
    def __init__(self, readers: list[MetricReader], health: Health, database: Path) -> None:
        self._health, self._database = health, database
        # A counter that starts again at the same value would look as if nothing had happened.
        self._start = {"nputrace.started": str(time.time_ns() // 10**6)}
        self._series: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        buckets = ExplicitBucketHistogramAggregation(_BUCKETS_S)
        self._provider = MeterProvider(
            readers,
            _resource(database),
            shutdown_on_exit=False,
            views=[View(instrument_name=_DURATION, aggregation=buckets)],
        )
        meter = self._meter = self._provider.get_meter("nputrace", __version__)
        self._duration = meter.create_histogram(_DURATION, "s", "The latency of one inference")
        self._failures = meter.create_counter(
            "npu.inference.failures", "{inference}", "Inferences that failed or never ended"
        )
        self._op_time = meter.create_counter("npu.op.time", "s", "Ops' self time")
        self._fallback_time = meter.create_counter(
            "npu.fallback.time", "s", "Self time of ops that missed the accelerator or its kernels"
        )
        self._observe_the_daemon()
        health.record = self.record

    def close(self, timeout_s: float) -> None:
        """Push the metrics once more, without letting a dead collector hold up the exit."""
        with suppress(Exception):  # the SDK raises nothing narrower
            self._provider.shutdown(timeout_s * 1000)

    def record(self, runs: list[RunStats]) -> None:
        for run in runs:
            self._record(run)

    def _record(self, run: RunStats) -> None:
        whose = _labels(run)
        if run.kind is Kind.LISTED and run.has_latency and run.inferences:
            labels = self._bounded("duration", whose | {attr.TIMING: timing_label(run.timing)})
            for latency_ns in run.all_latencies_ns:
                self._duration.record(latency_ns / 1e9, labels)
        elif run.kind is Kind.FAILED:
            self._failures.add(run.inferences, self._bounded("failures", whose))
        for kind, time_ns in run.op_time_ns.items():
            common = whose | {attr.TIMING: kind.timing}
            if kind.fallback:
                self._fallback_time.add(
                    time_ns / 1e9, {**self._bounded("fallback", common), **self._start}
                )
            del common[attr.HOST_NAME]  # boards times models times types would be too many
            labels = common | {attr.OP_TYPE: kind.type, "npu.core": kind.core}
            self._op_time.add(time_ns / 1e9, {**self._bounded("ops", labels), **self._start})

    def _bounded(self, metric: str, labels: _Labels) -> _Labels:
        """Return the labels to record a value under, limiting how many series a metric can have.

        Beyond the limit, every label of a new series becomes `other`, so that totals stay true.
        """
        values, known = tuple(map(_label, labels.values())), self._series[metric]
        if values not in known and len(known) >= _MAX_SERIES:
            return dict.fromkeys(labels, _OVERFLOW)
        known.add(values)
        return dict(zip(labels, values, strict=True))

    def _observe_the_daemon(self) -> None:
        health, meter = self._health, self._meter
        gauge, counter = meter.create_observable_gauge, meter.create_observable_counter

        def each(read: Callable[[Sender], float]) -> Callable[[], _Readings]:
            return lambda: ((read(one), _destination(one)) for one in health.senders.values())

        def files() -> _Readings:
            outcomes = ("exported", "failed", "unrecognised")
            return ((health.reads[outcome], {"outcome": outcome}) for outcome in outcomes)

        def spans() -> _Readings:
            return (
                (one.counts[outcome], _destination(one) | {"outcome": outcome})
                for one in health.senders.values()
                for outcome in ("accepted", "rejected", "left_out")
            )

        def observe(
            create: Callable[..., object], name: str, unit: str, read: Callable[[], _Readings]
        ) -> None:
            def callback(_: CallbackOptions) -> Iterator[Observation]:
                for value, labels in read():
                    yield Observation(value, {key: _label(text) for key, text in labels.items()})

            create(name, [callback], unit, _DESCRIPTIONS[name])

        observe(gauge, "npu.board.last_capture", "s", self._boards)
        observe(gauge, "npu.board.silent", "", lambda: self._silent(attr.HOST_NAME))
        observe(gauge, "npu.model.silent", "", lambda: self._silent(attr.MODEL))
        observe(gauge, "npu.run.latency", "s", self._latest_runs)
        observe(gauge, "npu.latency.change", "", self._changes)
        observe(counter, "nputrace.files", "{file}", files)
        observe(gauge, "nputrace.files.waiting", "{file}", lambda: [(health.waiting, {})])
        observe(counter, "nputrace.spans", "{span}", spans)
        observe(counter, "nputrace.send.errors", "{request}", each(lambda c: c.counts["errors"]))
        observe(gauge, "nputrace.queue.spans", "{span}", each(lambda c: c.waiting.total()))
        observe(gauge, "nputrace.queue.size", "By", each(lambda c: c.queued_bytes))
        observe(gauge, "nputrace.queue.limit", "By", each(lambda c: c.max_queue_bytes))
        observe(gauge, "nputrace.paused", "", lambda: [(int(bool(health.paused)), {})])

    def _boards(self) -> _Readings:
        """Return when each board last gave a capture. It is stored, and so survives a restart."""
        with suppress(sqlite3.Error), closing(read_only(self._database)) as db:
            boards = reversed(Boards(db).latest(_MAX_SERIES))
            return [(at, {attr.HOST_NAME: name}) for name, at in boards]
        return []

    def _report(self) -> Report:
        assessment = Assessment()
        with suppress(sqlite3.Error), closing(read_only(self._database)) as db:
            assessment = History(db).assessment()
        return Report(assessment, readable_decisions(self._database.parent), time.time_ns())

    def _silent(self, label: str) -> _Readings:
        """Return 1 for each board or model that has stopped reporting, and 0 for the others."""
        current = self._report()
        everyone = current.boards if label == attr.HOST_NAME else current.models
        silent = {one.name: one.silent for one in everyone if not one.retired}
        if label == attr.MODEL:
            silent |= {key.model: True for key, one in current.series.items() if one.silent}
        chosen = sorted(silent, key=lambda name: not silent[name])[:_MAX_SERIES]
        return [(int(silent[name]), {label: name}) for name in chosen]

    def _latest_runs(self) -> _Readings:
        current, labels = self._report(), (attr.HOST_NAME, attr.MODEL, attr.FORMAT)
        retired = {board.name for board in current.boards if board.retired}
        trends = (trend for trend in current.trends if trend.key.board not in retired)
        latest = sorted(trends, key=lambda trend: -trend.last_run_at_ns)[:_MAX_SERIES]
        return [(t.typicals_ns[-1] / 1e9, dict(zip(labels, t.key, strict=True))) for t in latest]

    def _changes(self) -> _Readings:
        """Yield the size of each confirmed change that is not accepted.

        A change is one series however many boards and models it has, so that it raises one alert.
        """
        for change in self._report().changes[:_MAX_SERIES]:
            if change.confirmed and not change.accepted:
                labels = {
                    "id": change.id,
                    "direction": change.direction,
                    "scope": change.scope.value,
                }
                for label, names in ((attr.HOST_NAME, change.boards), (attr.MODEL, change.models)):
                    labels[label] = names[0] if len(names) == 1 else _SEVERAL
                yield change.change, labels


_DESCRIPTIONS = {
    "npu.board.last_capture": "When a capture of this board last gave spans, in Unix time",
    "npu.board.silent": "1 while a board is overdue, going by how often it usually reports",
    "npu.model.silent": "1 while a model is overdue on a board that still reports",
    "npu.run.latency": "The typical latency of a model's latest run on a board",
    "npu.latency.change": "A confirmed change that is not accepted: 0.1 is 10% slower",
    "nputrace.files": "Reads of a capture, by outcome",
    "nputrace.files.waiting": "Captures that are settling, unfinished or waiting for a worker",
    "nputrace.spans": "Spans, by outcome",
    "nputrace.send.errors": "Requests that were not accepted whole",
    "nputrace.queue.spans": "Spans that wait for a destination",
    "nputrace.queue.size": "The size of a destination's queue",
    "nputrace.queue.limit": "The size at which reading pauses",
    "nputrace.paused": "1 while a full queue or disk keeps the daemon from reading",
}


def _label(value: str) -> str:
    """Shorten a label's value, and make it safe to print in a terminal."""
    return printable(value)[:_MAX_LABEL_CHARS]


def _labels(run: RunStats) -> dict[str, str]:
    board, model = run.board or UNKNOWN, run.model or model_in_title(run.captures[0])[0]
    return {attr.HOST_NAME: board, attr.MODEL: model, attr.FORMAT: run.format}


def _destination(sender: Sender) -> dict[str, str]:
    return {"destination": short_name(sender.destination.name)}


def _resource(database: Path) -> Resource:
    """Describe this daemon, with an instance id that is the same for each host and state.

    OTEL_RESOURCE_ATTRIBUTES is not used here, because it describes the boards.
    """
    instance = uuid5(NAMESPACE_URL, socket.gethostname() + database.as_uri())
    about = {"service.version": __version__, "service.instance.id": str(instance)}
    return Resource({attr.SERVICE_NAME: "nputrace", **about})
