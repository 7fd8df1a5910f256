"""Count what one read of a capture gave, for the line that tells the user."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from nputrace._model import attributes as attr
from nputrace._model.records import Tier, Timing
from nputrace._model.traces import PlacedTrace
from nputrace._model.units import counted


@dataclass(slots=True)
class CaptureStats:
    inferences: int = 0
    averaged: int = 0
    formats: list[str] = field(default_factory=list)
    spans: int = 0
    left_out: int = 0
    capture_id: str = ""
    #: How to find the first inference in a backend, or else the first trace of any kind.
    search: str = ""
    #: The tier, id, service and board of that same trace.
    tier: Tier | None = None
    trace_id: str = ""
    service: str = ""
    board: str = ""

    def add(self, trace: PlacedTrace) -> None:
        is_inference = trace.is_inference
        self.inferences += is_inference
        self.averaged += is_inference and trace.tree.ops[0].timing is Timing.AVERAGED
        if trace.format not in self.formats:
            self.formats.append(trace.format)
        if not self.tier or (is_inference and self.tier is not Tier.INFERENCE):
            resource = dict(trace.resource)
            self.search, self.tier, self.trace_id = _search(trace), trace.tier, trace.trace_id.hex()
            self.service = str(resource[attr.SERVICE_NAME])
            self.board = str(resource.get(attr.HOST_NAME, ""))
        self.spans += len(trace.tree)
        self.left_out += trace.left_out
        self.capture_id = trace.capture_id

    def __str__(self) -> str:
        inferences = counted(self.inferences, "inference")
        inferences += f" ({self.averaged:,} averaged)" if self.averaged else ""
        spans = counted(self.spans, "span")
        spans += f" ({self.left_out:,} more left out)" if self.left_out else ""
        return f"{' and '.join(self.formats)}, {inferences}, {spans}"


def _search(trace: PlacedTrace) -> str:
    """Return the words that tell a user how to find this trace in a backend such as Jaeger.

    They include the date, since a default search covers only the last hour.
    """
    service = dict(trace.resource)[attr.SERVICE_NAME]
    tags = f"{attr.CAPTURE_ID}={trace.capture_id} {attr.TIER}={trace.tier}"
    start = datetime.fromtimestamp(trace.start_unix_ns // 10**9, UTC)
    return (
        f'search service "{service}" for "{tags}" from {start:%Y-%m-%d %H:%M} UTC, '
        f"or open trace {trace.trace_id.hex()}"
    )
