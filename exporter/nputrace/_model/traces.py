"""What exporters and analyses consume: a `PlacedTrace`, whose spans are held as columns."""

import atexit
import gc
from dataclasses import dataclass
from typing import NamedTuple

from nputrace._model.hints import DEFAULT_HINTS, FormatHints
from nputrace._model.records import Attributes, Link, Pairs, Tier
from nputrace._model.trees import Tree

#: Tempo acknowledges a trace of over 5 MB, and then discards the excess.
MAX_TRACE_BYTES = 4_000_000

#: How every Chrome trace that nputrace writes begins, so that it is never taken for a capture.
OWN_OUTPUT_MARK = '{"otherData":{"producer":"nputrace"}'
#: The same for Perfetto's own format: a packet with a marker that says so.
OWN_PFTRACE_MARK = b"\x0a\x0b\xa2\x02\x08nputrace"


def usable_bytes(max_trace_bytes: int) -> int:
    """Return the room for a trace's spans. The resource and any placeholder parents get 5%."""
    return max_trace_bytes * 19 // 20


def tune_memory_management() -> None:
    """Make the garbage collector and the allocator suit a process that mostly converts captures."""
    # Spans are many and have no cycles, so frequent collections find nothing.
    gc.freeze()
    gc.set_threshold(100_000, 20, 20)
    atexit.register(gc.freeze)  # the interpreter's last collections would visit everything
    # Once glibc has freed a block of this size, it keeps twice as much free memory. Otherwise it
    # returns each buffer to the system, which has to zero its pages again for the next.
    bytes(4 << 20)


class Caller(NamedTuple):
    """The application's span, on whose behalf the model ran."""

    span: Link
    tracestate: str = ""
    #: If not, no backend has that span.
    sampled: bool = True


class ModelCall(NamedTuple):
    """One call of the model by the application, as a sidecar lists it."""

    start_unix_ns: int
    #: Without one, the call lasts until the next on its thread.
    end_unix_ns: int | None = None
    thread: int | None = None
    caller: Caller | None = None


class SpanEvent(NamedTuple):
    """A span event on the root, at its start."""

    name: str
    attributes: Pairs


@dataclass(slots=True)
class PlacedTrace:
    """A tree with its ids and its place in wall-clock time."""

    tree: Tree
    start_unix_ns: int
    trace_id: bytes
    first_span_id: int  # row n has the id first_span_id + n
    resource: Pairs
    capture_id: str
    format: str
    key: str
    error: str | None = None
    link: Link | None = None
    part: int = 0
    events: tuple[SpanEvent, ...] = ()
    #: The root is its child if they share their trace id, and otherwise links to it.
    caller: Caller | None = None
    #: In OTLP, what is larger continues in linked traces.
    max_bytes: int = MAX_TRACE_BYTES
    #: How many of its spans the detail budget has left out.
    left_out: int = 0
    hints: FormatHints = DEFAULT_HINTS
    #: On a revision, the roots of all the traces that it replaces.
    replaces: tuple[Link, ...] = ()
    #: Whether the model's name is the user's, and which of the root's attributes are.
    is_named: bool = False
    user_attributes: Pairs = ()

    @property
    def tier(self) -> Tier:
        return self.tree.ops[0].tier

    @property
    def is_inference(self) -> bool:
        """Whether it counts as an inference, which the later parts of a large one do not."""
        return self.tier is Tier.INFERENCE and not self.part

    @property
    def about(self) -> Attributes:
        """All attributes of the root."""
        return {**dict(self.tree.ops[0].attributes), **self.tree.about}

    @property
    def parent(self) -> Caller | None:
        return self.caller if self.caller and self.caller.span.trace_id == self.trace_id else None

    @property
    def links(self) -> list[Link]:
        """The root's links."""
        caller = self.caller.span if self.caller and not self.parent else None
        return [link for link in dict.fromkeys((self.link, *self.replaces, caller)) if link]

    def link_to(self, row: int) -> Link:
        return Link(self.trace_id, (self.first_span_id + row).to_bytes(8, "little"))
