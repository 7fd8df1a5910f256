"""Spans as a backend receives them, held against the span contract."""

from dataclasses import dataclass, field

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

RANK = {"inference": 0, "setup": 0, "summary": 0, "level": 1, "subgraph": 2, "core": 3, "op": 4}
TIMINGS = {"measured", "placed", "averaged", "estimated", "derived"}


@dataclass
class Received:
    trace_id: str
    span_id: str
    parent_id: str
    name: str
    start: int
    end: int
    attributes: dict
    #: The resource's attributes: the capture's own, and apart from them `telemetry.*`.
    resource: dict
    telemetry: dict
    error: str
    links: list
    size: int
    events: list
    state: str
    children: list = field(default_factory=list)

    def __getitem__(self, key):
        return self.attributes[key]

    @property
    def duration(self):
        return self.end - self.start

    @property
    def tier(self):
        return self["npu.tier"]

    def walk(self):
        yield self
        for child in self.children:
            yield from child.walk()

    def named(self, name):
        """The spans at or below this one with this name, whatever mark follows it."""
        return [span for span in self.walk() if span.name.split(" (")[0] == name]

    def one(self, name):
        [span] = self.named(name)
        return span

    def outline(self, origin=None, depth=0):
        """Tier, name, start and length in microseconds; one line a span."""
        origin = self.start if origin is None else origin
        times = f"{(self.start - origin) / 1000:.10g}+{self.duration / 1000:.10g}"
        overrun = " overruns" if self.attributes.get("npu.overruns_parent") else ""
        lines = [f"{'  ' * depth}{self.tier}: {self.name} {times}{overrun}"]
        return "\n".join(lines + [child.outline(origin, depth + 1) for child in self.children])


def _value(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in value.array_value.values]
    return getattr(value, kind)


def _attributes(pairs):
    found = {pair.key: _value(pair.value) for pair in pairs}
    assert len(found) == len(pairs), "an attribute repeats"
    return found


def _split(pairs):
    found = _attributes(pairs)
    telemetry = {key: found.pop(key) for key in list(found) if key.startswith("telemetry.")}
    return found, telemetry


def decode(request):
    return [
        Received(
            span.trace_id.hex(),
            span.span_id.hex(),
            span.parent_span_id.hex(),
            span.name,
            span.start_time_unix_nano,
            span.end_time_unix_nano,
            _attributes(span.attributes),
            *_split(resource.resource.attributes),
            span.status.message if span.status.code == 2 else "",
            [(link.trace_id.hex(), link.span_id.hex()) for link in span.links],
            span.ByteSize(),
            [(event.name, _attributes(event.attributes)) for event in span.events],
            span.trace_state,
        )
        for resource in ExportTraceServiceRequest.FromString(request).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


def roots_of(request):
    """Build the trees of an encoded request, and check what the contract promises of them."""
    spans = decode(request)
    by_id = {span.span_id: span for span in spans}
    assert len(by_id) == len(spans), "span ids repeat"
    roots = [span for span in spans if not span.parent_id]
    assert len({root.trace_id for root in roots}) == len(roots)
    for span in spans:
        assert span["npu.timing"] in TIMINGS
        assert 10**18 < span.start <= span.end
        assert 0 < len(span.name) <= 64
        assert bool(span.parent_id) == bool(RANK[span.tier])
        if span.parent_id:
            parent = by_id[span.parent_id]
            parent.children.append(span)
            assert parent.trace_id == span.trace_id
            assert RANK[parent.tier] <= RANK[span.tier]
            inside = parent.start <= span.start and span.end <= parent.end
            assert inside or span["npu.overruns_parent"]
        else:
            assert {"npu.format", "npu.capture.id", "npu.time_source"} <= span.attributes.keys()
    return roots
