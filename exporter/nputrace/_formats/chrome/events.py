"""Parse Chrome trace events into slices, and the names of their tracks.

    {"traceEvents": [
    {"ph": "M", "name": "thread_name", "pid": 0, "tid": 7, "args": {"name": "stream 7"}},
    {"ph": "X", "cat": "cpu_op", "name": "aten::linear", "pid": 9, "tid": 9, "ts": 10.5, "dur": 40},
    {"ph": "B", "name": "decode", "pid": 9, "tid": 9, "ts": 60}, {"ph": "E", "pid": 9, ...

Events come in any order, so all are held. Of the instants, only PyTorch's memory totals are used.
Counters, flows and samples are ignored, and so are the events that only repeat others.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any

from nputrace._formats.chrome.levels import OLD_TORCH_DEVICE, Levels
from nputrace._formats.common.privacy import Redactor, without_directories
from nputrace._formats.interface import own_output
from nputrace._input.limits import memory_of
from nputrace._input.values import flattened, length_ns, to_ns
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.records import OP_CACHE_SIZE, Value

PREFIX = "npu.chrome"
#: The number that ties work on a device to the call that launched it, and JAX's step number.
CORRELATION, STEP_NUMBER = f"{PREFIX}.correlation", f"{PREFIX}.step_num"

#: PyTorch's frame around the whole recording, and its copies of annotations on a device.
_RESTATED = ("Trace", "gpu_user_annotation")
#: Kernels under CUPTI's range profiler. PyTorch gives each an equal share of the recording's time.
COUNTED_KERNEL = "cuda_profiler_range"
#: What PyTorch writes at each allocation, with `profile_memory`.
_MEMORY = "[memory]"
_ON_A_DEVICE = frozenset({
    "kernel", "gpu_memcpy", "gpu_memset", "Kernel", "Memcpy", "Memset", "cuda_sync",
    "mtia_ccp_events", COUNTED_KERNEL,
})  # fmt: skip
_DEVICE = re.compile(r"[cgtn]pu:\w", re.IGNORECASE)
#: TensorFlow 1 shows the work of all streams again on these.
_ALL_STREAMS = re.compile(r"/(?:stream:all|memcpy)\b")
_DERIVED_TRACK = re.compile(
    r"Steps|XLA (?:Modules|TraceMe)|(?:TensorFlow|Framework) (?:Ops|Name Scope)|Source code"
    r"|Launch Stats.*"
)

#: A process and a thread.
Track = tuple[str, str]


@dataclass(frozen=True, slots=True, eq=False)
class SliceKind:
    """What the slices have in common that differ only in their times and attributes' values."""

    name: str
    category: str
    track: Track
    #: The names of the attributes.
    keys: tuple[str, ...]
    is_on_a_device: bool


@dataclass(slots=True, eq=False)
class Slice:
    kind: SliceKind
    start_ns: int
    end_ns: int
    values: tuple[Value, ...]
    #: The position of its event in the file.
    position: int

    def get(self, key: str) -> Value | None:
        keys = self.kind.keys
        return self.values[keys.index(key)] if key in keys else None

    @property
    def track(self) -> Track:
        return self.kind.track


@lru_cache(maxsize=OP_CACHE_SIZE)
def _shared_kind(name: str, category: str, track: Track, keys: tuple[str, ...]) -> SliceKind:
    return SliceKind(name, category, track, keys, category in _ON_A_DEVICE)


class TraceEvents:
    def __init__(self, redactor: Redactor, base_ns: int, unit: str, levels: Levels) -> None:
        self._redactor, self._base_ns, self._unit, self.levels = redactor, base_ns, unit, levels
        #: About how much memory the events take.
        self.held_bytes = 0
        #: The position of the next event in the file.
        self.position = 0
        #: When each allocation was, and how many bytes its device then had in use.
        self.allocated: list[tuple[int, int]] = []
        self._slices: list[Slice] = []
        self._names: dict[tuple[str, ...], str] = {}
        #: The halves of pairs, each with whether it begins one, by what ties them together.
        self._halves: dict[object, list[tuple[Slice, bool]]] = defaultdict(list)

    def scratch(self) -> "TraceEvents":
        """Return an empty collection with the same settings, to see what one event would give."""
        return TraceEvents(self._redactor, self._base_ns, self._unit, self.levels)

    def only_slice(self) -> Slice | None:
        return self._slices[0] if self._slices else None

    @property
    def has_copies(self) -> bool:
        return bool(self._copying_processes() or self._derived_tracks() or self.levels.has_gpu_copy)

    def feed(self, event: dict[str, Any]) -> None:
        """Take in one event. Raise KeyError or ValueError if it is damaged."""
        phase, track = event.get("ph"), (str(event.get("pid", "")), str(event.get("tid", "")))
        self.position += 1
        args = event["args"] if isinstance(event.get("args"), dict) else {}
        if attr.TIER in args and attr.TIMING in args:
            raise own_output()
        if phase == "X" and event.get("cat") not in _RESTATED:
            self._slices.append(
                self._slice(event, track, args, length_ns(event["dur"], self._unit))
            )
        elif phase in ("B", "E"):
            self._halves[track].append((self._slice(event, track, args, 0), phase == "B"))
        elif phase in ("b", "e"):  # asynchronous, and so on no thread
            half = self._slice(event, (track[0], f"async {event.get('cat', '')}".strip()), args, 0)
            self._halves[half.track, str(event.get("id", event.get("id2")))].append(
                (half, phase == "b")
            )
        elif event.get("name") == _MEMORY and type(size := args.get("Total Allocated")) is int:
            at_ns = self._base_ns + to_ns(event["ts"], self._unit)
            self.add_allocations([(at_ns, size)])
        elif phase == "M" and (text := args.get("name", args.get("labels"))):
            kind = str(event.get("name"))
            key = (kind, *track) if kind == "thread_name" else (kind, track[0])
            self._names[key] = str(text).strip()
            self.held_bytes += 400

    def add_allocations(self, allocated: list[tuple[int, int]]) -> None:
        self.allocated += allocated
        self.held_bytes += 130 * len(allocated)

    def _slice(self, event: dict[str, Any], track: Track, args: Any, duration_ns: int) -> Slice:
        start_ns = self._base_ns + to_ns(event["ts"], self._unit)
        if abs(start_ns) + duration_ns >= 2**63:
            raise ValueError(start_ns)
        found = dict(flattened(PREFIX, self._redactor.arguments(args)))
        for key in sorted(key for key, value in found.items() if type(value) is int):
            found[key] = found.pop(key)  # counters go last, for `replay`
        self.held_bytes += 260 + sum(map(memory_of, found.values()))
        self.levels.note(str(event.get("name")), str(event.get("cat")), track, "hlo_op" in args)
        name, category = without_directories(str(event.get("name", ""))), str(event.get("cat", ""))
        kind = _shared_kind(name, category, track, tuple(found))
        values = tuple(found.values())
        return Slice(kind, start_ns, start_ns + duration_ns, values, self.position - 1)

    def add(self, slices: list[Slice]) -> None:
        self._slices = in_file_order(self._slices, slices)

    def slices(self, diagnostics: Diagnostics) -> list[Slice]:
        """Return all slices in file order, followed by those that came as begin and end pairs."""
        unpaired = 0
        for halves in self._halves.values():
            begun: list[Slice] = []
            for half, begins in sorted(halves, key=lambda pair: pair[0].start_ns):
                if begins:
                    begun.append(half)
                elif begun:
                    self._slices.append(
                        _joined(begun.pop(), half, self.position + len(self._slices))
                    )
                else:
                    unpaired += 1
            unpaired += len(begun)
        if unpaired:
            cause = f"{unpaired:,} events begin or end a slice that has no other half"
            remedy = "was the trace cut off, or begun in the middle of a call?"
            diagnostics.warn(Code.CUT_SHORT, f"{cause}, and were left out", remedy)
        slices, derived = self._without_copies(self._slices), self._derived_tracks()
        repeats = {
            kind
            for kind in kinds_of(slices)
            if kind.track in derived or (kind.track[0] == OLD_TORCH_DEVICE and self.is_level(kind))
        }
        return [event for event in slices if event.kind not in repeats]

    def is_level(self, kind: SliceKind) -> bool:
        has_hlo_op = f"{PREFIX}.hlo_op" in kind.keys
        return self.levels.is_level(kind.name, kind.category, kind.track, has_hlo_op)

    def _derived_tracks(self) -> set[tuple[str, ...]]:
        """Find the tracks on which XLA repeats a device's work by module, framework op or scope."""
        tracks = {key[1:]: name for key, name in self._names.items() if key[0] == "thread_name"}
        with_streams = {track[0] for track, name in tracks.items() if name.startswith("Stream #")}
        return {
            track
            for track, name in tracks.items()
            if _DERIVED_TRACK.fullmatch(name) or (name == "XLA Ops" and track[0] in with_streams)
            if _DEVICE.match(self._name("process_name", track[0]))
        }

    def _copying_processes(self) -> set[str]:
        names = (item for item in self._names.items() if item[0][0] == "process_name")
        return {key[1] for key, name in names if _ALL_STREAMS.search(name)}

    def _without_copies(self, slices: list[Slice]) -> list[Slice]:
        if not (copies := self._copying_processes()):
            return slices
        same = attrgetter("kind.name", "start_ns", "end_ns")
        seen = {same(event) for event in slices if event.track[0] not in copies}
        kept = []
        for event in slices:
            if event.track[0] not in copies or same(event) not in seen:
                kept.append(event)
                seen.add(same(event))
        return kept

    def device_of(self, kind: SliceKind) -> str | None:
        process = self._name("process_name", kind.track[0])
        if _DEVICE.match(process):
            return process.removesuffix(" Compute")
        if kind.track[0] == OLD_TORCH_DEVICE:
            return "GPU"
        if kind.is_on_a_device:
            return self._name("process_labels", kind.track[0]) or f"device {kind.track[0]}"
        return None

    def thread_name(self, track: Track) -> str:
        return self._name("thread_name", *track)

    def lane_of(self, track: Track) -> str:
        process = self._name("process_name", track[0]) or self._redactor.text(track[0])
        return f"{process} {self.thread_name(track) or self._redactor.text(track[1])}".strip()

    def _name(self, *key: str) -> str:
        return self._redactor.track(self._names.get(key, ""))


def in_file_order(slices: list[Slice], more: list[Slice]) -> list[Slice]:
    return sorted([*slices, *more], key=attrgetter("position")) if more else slices


def kinds_of(slices: Iterable[Slice]) -> set[SliceKind]:
    return set(map(attrgetter("kind"), slices))


def _joined(begin: Slice, end: Slice, position: int) -> Slice:
    first = begin.kind
    both = dict(zip(first.keys + end.kind.keys, begin.values + end.values, strict=True))
    kind = _shared_kind(first.name, first.category, first.track, tuple(both))
    return Slice(kind, begin.start_ns, end.end_ns, tuple(both.values()), position)
