"""Encode traces as Chrome trace JSON. A file is `beginning(first batch)`, the others, and TAIL.

Perfetto reads times as doubles, which cannot hold Unix nanoseconds, and drops negative ones. So
times count from a base that the process's metadata records. A trace before that base, or too far
after it to stay exact, begins another process.
"""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import count, groupby, repeat
from operator import add, attrgetter, truediv
from typing import Any

import orjson

from nputrace._export.delivery import BATCH_BYTES, Batch
from nputrace._export.labels import constant_attributes, error_and_events, shown_title, span_name
from nputrace._export.rows import RowEncoder
from nputrace._export.tracks import Track, Tracks
from nputrace._model import attributes as attr
from nputrace._model.columns import Column
from nputrace._model.records import OP_CACHE_SIZE, Attributes, Op
from nputrace._model.shapes import Shape, memoised
from nputrace._model.traces import OWN_OUTPUT_MARK, PlacedTrace

_HEAD = f'{OWN_OUTPUT_MARK},"displayTimeUnit":"ns","traceEvents":['.encode()
TAIL = b"\n]}\n"

# Above every track number: Perfetto moves a thread whose id is its process's to the top.
FIRST_PID = 1001
_EXACT_FOR_NS = 86_400 * 10**9
#: A number of 15 digits is printed from a double as it was.
_EXACT_AS_DOUBLE_NS = 10**15


def beginning(body: bytes) -> bytes:
    return _HEAD + body.removeprefix(b",")


class ChromeEncoder:
    """Encodes one capture. Every batch names its process and tracks, so it can start a file."""

    def __init__(self, title: str, memo: bytes | None = None) -> None:
        saved = orjson.loads(memo) if memo else {}
        self._title = title
        self._pid: int = saved.get("pid", 0)
        self._pids = count(max(self._pid + 1, FIRST_PID))
        self._base_ns: int | None = saved.get("base_ns")
        self._tracks = Tracks([Track(**track) for track in saved.get("tracks", ())])
        self._events: list[bytes] = []
        self._named: set[int] = set()
        self._bytes = self._spans = 0

    def memo(self) -> bytes:
        tracks = self._tracks.tracks
        return orjson.dumps({"pid": self._pid, "base_ns": self._base_ns, "tracks": tracks})

    def add(self, trace: PlacedTrace) -> Iterator[Batch]:
        tree = trace.tree
        first_ns = trace.start_unix_ns + min(tree.starts_ns)
        if self._base_ns is None or not 0 <= first_ns - self._base_ns <= _EXACT_FOR_NS:
            self._pid, self._base_ns = next(self._pids), first_ns
            self._tracks, self._named = Tracks(), set()
        tracks = self._tracks.assign(trace)
        self._name(trace, tracks)

        members = _ROWS.encode(tree)
        members[0] = _constant_part(tree.ops[0]) + _members(_root_arguments(trace))
        offset_ns, pid = trace.start_unix_ns - self._base_ns, self._pid
        columns = (
            map(attrgetter("number"), tracks),
            _microseconds(list(map(add, tree.starts_ns, repeat(offset_ns)))),
            _microseconds(tree.durations_ns),
            members,
        )
        event = b',\n{"ph":"X","pid":%d,"tid":%%d,"ts":%%b,"dur":%%b,%%b}}' % pid
        events = list(map(event.__mod__, zip(*columns, strict=True)))
        events[0] = b'%b,"outline":%b}' % (events[0][:-1], _outline(tree.shape))
        for row, flow in _flows(trace).items():
            events[row] = b"%b,%b}" % (events[row][:-1], flow)
        self._events += events
        self._spans += len(events)
        self._bytes += sum(map(len, events))
        if self._bytes >= BATCH_BYTES:
            yield from self.flush()

    def flush(self) -> Iterator[Batch]:
        if self._events:
            batch = Batch(b"".join(self._events), self._spans)
            self._events, self._named, self._bytes, self._spans = [], set(), 0, 0
            yield batch

    def _name(self, trace: PlacedTrace, tracks: Sequence[Track]) -> None:
        if not self._named:
            resource = dict(trace.resource)
            name = f"{resource[attr.SERVICE_NAME]}: {shown_title(self._title, trace)}"
            self._metadata(
                "process_name", 0, name=name, base_unix_ns=self._base_ns, resource=resource
            )
        for number, name in {track.number: track.name for track in tracks}.items():
            if number not in self._named:
                self._named.add(number)
                self._metadata("thread_name", number, name=name)
                self._metadata("thread_sort_index", number, sort_index=number)

    def _metadata(self, kind: str, tid: int, /, **args: object) -> None:
        event = {"ph": "M", "name": kind, "pid": self._pid, "tid": tid, "args": args}
        self._events.append(b",\n" + orjson.dumps(event))


def _microseconds(times_ns: Sequence[int]) -> list[bytes]:
    if max(times_ns) < _EXACT_AS_DOUBLE_NS:
        return orjson.dumps(list(map(truediv, times_ns, repeat(1000))))[1:-1].split(b",")
    return [b"%d.%03d" % divmod(time_ns, 1000) for time_ns in times_ns]


def _root_arguments(trace: PlacedTrace) -> dict[str, Any]:
    root: dict[str, Any] = {**trace.tree.about, "trace_id": trace.trace_id.hex()}
    if trace.parent:  # it shares the application's trace id
        root["span_id"] = trace.link_to(0).span_id.hex()
    if trace.replaces:
        shared = trace.caller and trace.caller.span.trace_id
        ids = (old.span_id if old.trace_id == shared else old.trace_id for old in trace.replaces)
        root["replaces"] = list(map(bytes.hex, ids))
    return root | error_and_events(trace)


def _members(attributes: Attributes) -> bytes:
    """Encode attributes as members of `args`, with a comma before each."""
    return b"," + orjson.dumps(attributes)[1:-1] if attributes else b""


def _member_columns(counters: Mapping[str, Column]) -> list[list[bytes]]:
    return list(map(_member_column, counters, counters.values()))


def _member_column(name: str, column: Column) -> list[bytes]:
    key = b",%b:" % orjson.dumps(name)
    if isinstance(column, array) or set(map(type, column)) <= {int, type(None)}:
        members = key + orjson.dumps(list(column))[1:-1].replace(b",", b"\n" + key)
        return members.replace(key + b"null", b"").split(b"\n")
    return [b"" if value is None else key + orjson.dumps(value) for value in column]


def _flows(trace: PlacedTrace) -> dict[int, bytes]:
    """Return the members that draw an arrow from each launcher to what it launched.

    They go on the slices themselves, since a separate flow event can miss its slice.
    """
    flows = {}
    for row, launcher in trace.tree.launchers.items():
        flow = b'"bind_id":"0x%x"' % (trace.first_span_id + launcher)
        flows[launcher], flows[row] = flow + b',"flow_out":true', flow + b',"flow_in":true'
    return flows


@memoised
def _outline(shape: Shape) -> bytes:
    """Encode the nesting and the other details that `summary` needs to read a trace back.

    Consecutive spans that share them form one entry: their count, their parent, and `_unshown`.
    """
    places = groupby(zip(shape.parents, map(_unshown, shape.ops), strict=True))
    return orjson.dumps([(len(list(run)), parent, *unshown) for (parent, unshown), run in places])


@lru_cache(maxsize=OP_CACHE_SIZE)
def _unshown(op: Op) -> tuple[str | None, str, str | None]:
    """Return what an op's event lacks: its lane, its schedule, and a shortened name in full."""
    return op.lane, op.schedule.name, None if span_name(op).startswith(op.name) else op.name


@lru_cache(maxsize=OP_CACHE_SIZE)
def _constant_part(op: Op) -> bytes:
    """Encode an event's members from its name on, and leave `args` open for more."""
    members = {"name": span_name(op), "cat": op.tier.value, "args": constant_attributes(op)}
    return orjson.dumps(members)[1:-2]


_ROWS = RowEncoder(_constant_part, _members, _member_columns)
