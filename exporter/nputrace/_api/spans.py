"""Read captures as the SDK's spans, and hand them to its exporters."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from nputrace._config import CLOCKS_MHZ, Settings, resource_from_environment
from nputrace._export.otlp.encoder import OtlpEncoder
from nputrace._export.sdk import readable_spans
from nputrace._formats.registry import FORMATS
from nputrace._model.diagnostics import Diagnostic, Severity
from nputrace._pipeline.reading import Reading

_BATCH_SPANS = 512  # as the SDK's own processor, which exporters are sized for
_LEVELS = {Severity.SKIPPED: logging.INFO, Severity.WARNING: logging.WARNING}

_log = logging.getLogger("nputrace")


class ReadError(Exception):
    """An input could not be read, or not to its end. The message has a line for each."""

    __module__ = "nputrace"


class ExportError(Exception):
    """The exporter reported a failure."""

    __module__ = "nputrace"


def read(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    model: str | None = None,
    board: str | None = None,
    run: str | None = None,
    clock_mhz: float | None = None,
    full_hierarchy: bool = False,
) -> Iterator[list[ReadableSpan]]:
    """Yield the spans of each trace in a capture, or in a tree of them, with its root first.

    The arguments are the flags of `nputrace convert`. Warnings go to the logger "nputrace".
    `ReadError` comes last, after everything that could be read.
    """
    if format not in (None, *FORMATS):
        raise ValueError(f"format {format!r} is not one of {', '.join(FORMATS)}")
    if clock_mhz is not None and not CLOCKS_MHZ[0] <= clock_mhz <= CLOCKS_MHZ[1]:
        raise ValueError("clock_mhz must be from {:,} to {:,}".format(*CLOCKS_MHZ))
    names: dict[str, Any] = {"model": model, "board": board, "run": run}
    names["clock_mhz"] = clock_mhz and float(clock_mhz)
    settings = Settings(
        format,
        full_hierarchy=full_hierarchy,
        resource=resource_from_environment(),
        pinned=frozenset(name for name, value in names.items() if value),
        **names,
    )
    return _traces(os.fspath(path), settings)


def _traces(path: str, settings: Settings) -> Iterator[list[ReadableSpan]]:
    errors: list[str] = []

    def report(diagnostic: Diagnostic) -> None:
        if diagnostic.severity is Severity.ERROR:
            errors.append(str(diagnostic))
        else:
            _log.log(_LEVELS[diagnostic.severity], "%s", diagnostic)

    reading, encoder, found = Reading((path,), settings, report), OtlpEncoder(), False
    for trace in chain.from_iterable(map(reading.traces, reading.inputs)):
        found = True
        yield from (readable_spans(trace, part) for part in encoder.parts(trace))
    reading.finish()
    if errors or not found:
        raise ReadError("\n".join(errors) or f"{path}: error: no capture found")


def export(traces: Iterable[Sequence[ReadableSpan]], exporter: SpanExporter) -> int:
    """Hand what `read` gives to any exporter of the SDK, and return the number of spans.

    Unlike `BatchSpanProcessor`, this waits for each batch, and so drops nothing. It stops with
    `ExportError` at the first failure. The exporter is left open.
    """
    exported, batch = 0, list[ReadableSpan]()

    def send() -> None:
        nonlocal exported
        if batch and exporter.export(tuple(batch)) is not SpanExportResult.SUCCESS:
            raise ExportError(f"{type(exporter).__name__} failed, after taking {exported:,} spans")
        exported += len(batch)
        batch.clear()

    try:
        for span in chain.from_iterable(traces):
            batch.append(span)
            if len(batch) == _BATCH_SPANS:
                send()
    except ReadError:
        send()
        raise
    send()
    return exported
