"""What exporters and analyses consume: a `Trace`, whose spans are placed and held as columns."""

import atexit
import gc
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import add
from typing import NamedTuple

from nputrace._model.hints import DEFAULT_HINTS, Hints
from nputrace._model.records import Attributes, Column, Link, Op, Pairs, Tier
from nputrace._model.templates import Template

#: Tempo acknowledges a trace of over 5 MB, and then discards the excess.
MAX_TRACE_BYTES = 4_000_000

#: How every Chrome trace that nputrace writes begins, so that it is never taken for a capture.
OWN_OUTPUT_MARK = '{"otherData":{"producer":"nputrace"}'
#: The same for Perfetto's own format: a packet with a marker that says so.
OWN_PFTRACE_MARK = b"\x0a\x0b\xa2\x02\x08nputrace"


def usable_bytes(max_trace_bytes: int) -> int:
    """Reserve 5% for the resource and for placeholder parents."""
    return max_trace_bytes * 19 // 20


def reduce_gc_frequency() -> None:
    """Spans are many and have no reference cycles, so collections find nothing."""
    gc.freeze()
    gc.set_threshold(100_000, 20, 20)
    atexit.register(gc.freeze)  # the interpreter's last collections would visit everything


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
class Tree:
    """Placed spans as columns, depth first. Row 0 is the root, and starts count from its start."""

    ops: list[Op] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    starts_ns: list[int] = field(default_factory=list)
    durations_ns: list[int] = field(default_factory=list)
    attributes: list[Attributes | None] = field(default_factory=list)
    #: For the few rows that have a launcher, its row.
    launchers: dict[int, int] = field(default_factory=dict)
    #: Further attributes of the rows that came as `Leaves`, by the first of those rows.
    counters: dict[int, Mapping[str, Column]] = field(default_factory=dict)
    #: First row to end row of each run of leaves that neither overlap nor overrun their parent.
    in_order: dict[int, int] = field(default_factory=dict)
    #: If set, the ops, the parents and the attributes below the root are shared with other trees,
    #: and every span lies inside its parent.
    template: Template | None = None

    def __len__(self) -> int:
        return len(self.ops)

    def add(
        self, op: Op, parent: int, start_ns: int, duration_ns: int, attributes: Attributes | None
    ) -> int:
        self.ops.append(op)
        self.parents.append(parent)
        self.starts_ns.append(start_ns)
        self.durations_ns.append(duration_ns)
        self.attributes.append(attributes)
        return len(self.ops) - 1

    def annotate(self, row: int, attributes: Attributes) -> None:
        self.attributes[row] = {**(self.attributes[row] or {}), **attributes}

    def extent_ns(self) -> tuple[int, int]:
        """The first start and the last end, which overrunning spans take beyond the root."""
        if self.template:
            return 0, self.durations_ns[0]
        return min(self.starts_ns), max(map(add, self.starts_ns, self.durations_ns))


@dataclass(slots=True)
class Trace:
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
    hints: Hints = DEFAULT_HINTS
    #: On a revision, the roots of all the traces that it replaces.
    replaces: tuple[Link, ...] = ()
    #: Whether the model's name is the user's, and which of the root's attributes are.
    is_named: bool = False
    user_attributes: Pairs = ()

    @property
    def tier(self) -> Tier:
        return self.tree.ops[0].tier

    @property
    def about(self) -> Attributes:
        """All attributes of the root."""
        return {**dict(self.tree.ops[0].attributes), **(self.tree.attributes[0] or {})}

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
