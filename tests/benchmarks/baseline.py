"""The yardstick: the SDK's tracer and its own OTLP encoder, making the spans that nputrace made.

It is given them ready, so it pays for no reading, no start-up and no output.
"""

import time

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.trace import set_span_in_context

import nputrace

_SPANS = 1_000


class _Keeper(SpanProcessor):
    def __init__(self):
        self.ended = []

    def on_end(self, span):
        self.ended.append(span)


def _first_traces(capture):
    """Yield enough traces to reach one with ops, which may follow many that have none."""
    spans = 0
    for trace in nputrace.read(capture):
        yield trace
        if (spans := spans + len(trace)) >= 2 * _SPANS:
            return


class SdkTimer:
    """Makes a capture's largest trace again and again, and times that."""

    def __init__(self, capture):
        spans = max(_first_traces(capture), key=len)[:_SPANS]
        self._parents = {span.parent.span_id for span in spans if span.parent}
        self._rows = [
            (s.context.span_id, s.parent and s.parent.span_id, s.name, dict(s.attributes), s)
            for s in spans
        ]
        self._keeper, provider = _Keeper(), TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(self._keeper)
        self._tracer = provider.get_tracer("baseline")
        self._cpu_s = self._spans = 0

    @property
    def seconds_a_span(self):
        return self._cpu_s / self._spans

    def make_trace(self):
        began, contexts = time.process_time(), {}
        for own, parent, name, attributes, times in self._rows:
            span = self._tracer.start_span(
                name, contexts.get(parent), attributes=attributes, start_time=times.start_time
            )
            if own in self._parents:
                contexts[own] = set_span_in_context(span)
            span.end(times.end_time)
        encode_spans(self._keeper.ended).SerializeToString()
        self._keeper.ended.clear()
        self._cpu_s += time.process_time() - began
        self._spans += len(self._rows)
