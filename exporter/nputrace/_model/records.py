"""What readers produce: a `Record`, which is a tree of `RawSpan`s. Times are in nanoseconds."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from nputrace._model.hints import DEFAULT_HINTS, FormatHints

Value = str | bool | int | float | tuple[str, ...] | tuple[int, ...]
Attributes = Mapping[str, Value]
Pairs = tuple[tuple[str, Value], ...]

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")

#: How many distinct ops each cache holds, here and in the encoders.
OP_CACHE_SIZE = 16_384
#: Begins a `file.name` from which a reader has cut a host's name.
WITHHELD = "…"

#: The `Record.clock` whose zero is 1970-01-01T00:00:00Z.
UNIX_CLOCK = "unix"

SIDECAR_SUFFIX, SIDECAR_VERSION = ".nputrace.json", 1


class Tier(StrEnum):
    INFERENCE = "inference"
    SETUP = "setup"
    SUMMARY = "summary"
    LEVEL = "level"
    SUBGRAPH = "subgraph"
    CORE = "core"
    OP = "op"


#: Tiers below the root, outermost first.
INNER_TIERS = (Tier.LEVEL, Tier.SUBGRAPH, Tier.CORE, Tier.OP)
RANK = dict.fromkeys(Tier, 0) | {tier: rank for rank, tier in enumerate(INNER_TIERS, 1)}


class Timing(StrEnum):
    MEASURED = "measured"
    PLACED = "placed"
    AVERAGED = "averaged"
    ESTIMATED = "estimated"
    DERIVED = "derived"


class Basis(StrEnum):
    """What an inference's duration measures, from the most informative basis to the least."""

    END_TO_END = "end_to_end"  # the tool timed the whole inference
    OPS = "ops"  # the sum of its ops, or the time from the first to the last if they have starts
    OFF_DEVICE = "off_device"  # nothing ran on the device: a compiler or a PC stood in for it
    LAUNCH = "launch"  # the host's time to launch work that it does not wait for
    FRAGMENT = "fragment"  # the part of it that a cut capture holds


class RunStart(StrEnum):
    """How a reader marks the first inference of a run, or the set-up before it."""

    FIRST = "first"
    ONLY = "only"  # the run has no other inference


class Schedule(StrEnum):
    """Where a span goes when the file gives it no start that can be used."""

    SEQUENTIAL = auto()  # after its previous sibling
    PARALLEL = auto()  # at its parent's start, beside its siblings
    QUEUED = auto()  # asynchronous: once its parent has begun and its lane is free
    ASIDE = auto()  # context, such as a host call: it may lie outside its parent, and adds no time
    OWN_CLOCK = auto()  # at its parent's start, since its times are from an unrelated clock


@dataclass(frozen=True, slots=True, eq=False)
class Op:
    """What stays the same about a piece of work, of any tier, from one inference to the next.

    Get one from `shared_op`. Ops compare by identity, so encoders can cache bytes per op.
    """

    name: str
    tier: Tier
    timing: Timing
    lane: str | None  # the hardware that ran it; None means the same as its parent
    schedule: Schedule
    attributes: Pairs

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickled_op, (
            self.name,
            self.tier,
            self.timing,
            self.lane,
            self.schedule,
            self.attributes,
        )


def typed_cache(function: Callable[[*_Arguments], _Result]) -> Callable[[*_Arguments], _Result]:
    """Cache a function like `lru_cache`, but tell equal values of different types apart.

    That also holds inside `Pairs`, where 0.0 differs from -0.0 too.
    """
    cached = lru_cache(OP_CACHE_SIZE, typed=True)(lambda _, *arguments: function(*arguments))

    def call(*arguments: *_Arguments) -> _Result:
        types: list[object] = [
            type(value) if value else repr(value)
            for pairs in arguments
            if type(pairs) is tuple
            for _, value in pairs
        ]
        return cached(tuple(types), *arguments)

    return call


_interned = typed_cache(Op)


def _unpickled_op(*fields: Any) -> Op:
    return _interned(*fields)


def shared_op(
    name: str,
    tier: Tier,
    timing: Timing = Timing.MEASURED,
    *,
    lane: str | None = None,
    schedule: Schedule = Schedule.SEQUENTIAL,
    attributes: Attributes | None = None,
) -> Op:
    """Return the one op with these properties.

    Readers may leave `timing` at MEASURED for any figure taken straight from the file: the
    timeline lowers it to PLACED or DERIVED for a span that lacks a start or a length.
    """
    pairs = tuple(attributes.items()) if attributes else ()
    return _interned(name, tier, timing, lane, schedule, pairs)


@lru_cache(maxsize=OP_CACHE_SIZE)
def retimed(op: Op, timing: Timing) -> Op:
    return _interned(op.name, op.tier, timing, op.lane, op.schedule, op.attributes)


@dataclass(slots=True)
class RawSpan:
    """One run of an op, as the file reports it. Children are in the order in which they ran."""

    op: Op
    duration_ns: int | None  # None: as long as its children
    start_ns: int | None = None  # on the record's clock
    #: A list, or for speed a `Tree` of columns.
    children: "Iterable[RawSpan]" = ()
    attributes: Attributes | None = None
    #: The span of the same record that set this one going, if that is not its parent.
    launcher: "RawSpan | None" = None
    #: Which of its inference's events gave it its numbers, so that it can be replayed.
    event: int | None = None

    def annotate(self, attributes: Attributes) -> None:
        self.attributes = {**(self.attributes or {}), **attributes}


@dataclass(slots=True)
class Record:
    """One inference, set-up or summary."""

    root: RawSpan
    #: The same when the file is read again after growing. The registry makes it unique.
    key: str
    #: Records that name the same clock keep their distances. None when there are no starts.
    clock: str | None = None
    line: int | None = None
    error: str | None = None
    #: Set when more input could still change this record, to a token that changes with it.
    pending: str | None = None
    #: The key that this record had while it was unfinished, if its key depends on its content.
    draft_key: str | None = None
    #: 1, 2, ... on the continuations of an inference that is too large to hold. They follow it.
    part: int = 0
    #: The model's name, where the capture has it.
    model: str | None = None
    #: The step to which the file rounds its times. What that explains is no overrun to warn of.
    resolution_ns: int = 0
    # The registry fills these in.
    format: str = ""
    index: int | None = None
    hints: FormatHints = DEFAULT_HINTS
    # The daemon fills these in when it exports an altered record again.
    revision: int = 0
    link: "Link | None" = None


class Link(NamedTuple):
    trace_id: bytes
    span_id: bytes
