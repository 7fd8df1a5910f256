"""What one read of a capture gave, for the line that tells the user."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from nputrace._analysis.units import counted
from nputrace._model import attributes as attr
from nputrace._model.records import Tier, Timing
from nputrace._model.traces import Trace


def has_latency(trace: Trace) -> bool:
    """Whether it is one whole run of a model, which has not been counted before."""
    if trace.tier is not Tier.INFERENCE or trace.part or trace.error:
        return False
    odd = trace.about.keys() & {attr.INFERENCE_SYNTHETIC, attr.REVISION}
    return not odd and trace.tree.ops[0].timing is not Timing.AVERAGED


@dataclass(slots=True)
class Latency:
    """Of single inferences; or, where a capture has none, of what stands in for them."""

    #: Empty, or the word that must qualify the figures.
    kind: str = ""
    count: int = 0
    total_ns: int = 0
    least_ns: int = 0
    most_ns: int = 0

    @classmethod
    def of(cls, trace: Trace) -> "Latency":
        timing, length_ns = trace.tree.ops[0].timing, trace.tree.durations_ns[0]
        if has_latency(trace):
            kind = timing.value if timing is Timing.ESTIMATED else ""
        elif trace.tier is Tier.INFERENCE and timing is Timing.AVERAGED:
            kind = timing.value
        elif trace.about.get(attr.INFERENCE_SYNTHETIC) and not trace.part:
            kind = "all its work"
        else:
            return cls()
        return cls(kind, 1, length_ns, length_ns, length_ns)

    def __add__(self, other: "Latency") -> "Latency":
        if not (self.count and other.count):
            return self if self.count else other
        if self.kind != other.kind:
            return min(self, other, key=lambda one: bool(one.kind))
        sums = self.count + other.count, self.total_ns + other.total_ns
        ends = min(self.least_ns, other.least_ns), max(self.most_ns, other.most_ns)
        return Latency(self.kind, *sums, *ends)


@dataclass(slots=True)
class Tally:
    formats: list[str] = field(default_factory=list)
    inferences: int = 0
    averaged: int = 0
    spans: int = 0
    left_out: int = 0
    capture_id: str = ""
    #: How to find the first inference in a backend, or else the first trace of any kind.
    search: str = ""
    #: Of that same trace.
    trace_id: str = ""
    service: str = ""
    board: str = ""
    latency: Latency = field(default_factory=Latency)

    def add(self, trace: Trace) -> None:
        if trace.format not in self.formats:
            self.formats.append(trace.format)
        if not self.search or (
            trace.tier is Tier.INFERENCE and not (self.inferences or trace.part)
        ):
            resource = dict(trace.resource)
            self.search, self.trace_id = _search(trace), trace.trace_id.hex()
            self.service = str(resource[attr.SERVICE_NAME])
            self.board = str(resource.get(attr.HOST_NAME, ""))
        if trace.tier is Tier.INFERENCE and not trace.part:
            self.inferences += 1
            self.averaged += trace.tree.ops[0].timing is Timing.AVERAGED
        self.spans += len(trace.tree)
        self.left_out += trace.left_out
        self.latency += Latency.of(trace)
        self.capture_id = trace.capture_id

    def __str__(self) -> str:
        averaged = f" ({self.averaged:,} averaged)" if self.averaged else ""
        inferences = counted(self.inferences, "inference") + averaged
        spans = counted(self.spans, "span")
        spans += f" ({self.left_out:,} more left out)" if self.left_out else ""
        return f"{' and '.join(self.formats)}, {inferences}, {spans}"


def _search(trace: Trace) -> str:
    """What to type into a trace backend. Its default search covers only the last hour."""
    service = dict(trace.resource)[attr.SERVICE_NAME]
    tags = f"{attr.CAPTURE_ID}={trace.capture_id} {attr.TIER}={trace.tier}"
    start = datetime.fromtimestamp(trace.start_unix_ns // 10**9, UTC)
    return (
        f'search service "{service}" for "{tags}" from {start:%Y-%m-%d %H:%M} UTC, '
        f"or open trace {trace.trace_id.hex()}"
    )
