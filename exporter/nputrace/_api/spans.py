"""Read captures as the SDK's spans, and hand them to its exporters."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Unpack

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from nputrace._api.options import Faults, Options, settings_for
from nputrace._config import Settings
from nputrace._export.otlp.encoder import OtlpEncoder
from nputrace._export.sdk import readable_spans
from nputrace._pipeline.reading import Reading
from nputrace.formats import ReadError

_BATCH_SPANS = 512  # as the SDK's own processor, which exporters are sized for


class ExportError(Exception):
    """The exporter reported a failure."""

    __module__ = "nputrace"


def read(path: str | os.PathLike[str], **options: Unpack[Options]) -> Iterator[list[ReadableSpan]]:
    """Yield the spans of each trace in a capture, or in a tree of them, with its root first.

    The options are the flags of `nputrace convert`. Warnings go to the logger "nputrace".
    `ReadError` comes last, after everything that could be read.
    """
    return _traces(os.fspath(path), settings_for(**options))


def _traces(path: str, settings: Settings) -> Iterator[list[ReadableSpan]]:
    faults, encoder, found = Faults(), OtlpEncoder(), False
    reading = Reading((path,), settings, faults.report)
    for trace in chain.from_iterable(map(reading.traces, reading.inputs)):
        found = True
        yield from (readable_spans(trace, part) for part in encoder.parts(trace))
    faults.check(path, found)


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
