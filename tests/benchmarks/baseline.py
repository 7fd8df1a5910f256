"""The yardstick: the SDK's tracer and its own OTLP encoder, making the spans that nputrace made.

It is given them ready, so it pays for no reading, no start-up and no output.
"""

import time
from itertools import islice

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.trace import set_span_in_context

import nputrace

_SPANS = 6_000


class _Keeper(SpanProcessor):
    def __init__(self):
        self.ended = []

    def on_end(self, span):
        self.ended.append(span)


def sdk_timer(capture):
    """A function that measures the SDK's CPU seconds a span, on this capture's largest trace."""
    spans = max(islice(nputrace.read(capture), 4), key=len)[:_SPANS]
    parents = {span.parent.span_id for span in spans if span.parent}
    rows = [
        (s.context.span_id, s.parent and s.parent.span_id, s.name, dict(s.attributes), s)
        for s in spans
    ]
    (provider := TracerProvider(shutdown_on_exit=False)).add_span_processor(keeper := _Keeper())
    tracer = provider.get_tracer("baseline")

    def measure():
        began, rounds = time.process_time(), _SPANS // len(rows)
        for _ in range(rounds):
            contexts = {}
            for own, parent, name, attributes, times in rows:
                span = tracer.start_span(
                    name, contexts.get(parent), attributes=attributes, start_time=times.start_time
                )
                if own in parents:
                    contexts[own] = set_span_in_context(span)
                span.end(times.end_time)
            encode_spans(keeper.ended).SerializeToString()
            keeper.ended.clear()
        return (time.process_time() - began) / (rounds * len(rows))

    return measure
