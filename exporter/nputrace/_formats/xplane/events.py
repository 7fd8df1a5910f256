"""Turn the events of an XSpace into spans, each with the line that it ran on.

An op is an event on a device's line. In a profile without device work, it is a host event that
names an HLO instruction or a TensorFlow op. Every other host event is a level. Markers are left
out, and so are the lines that show a device's work again by framework op, scope or source line.
"""

import math
import re
from dataclasses import dataclass
from functools import cache, partial
from sys import intern
from typing import NamedTuple

from nputrace._formats.common.names import call_name, kernel_name
from nputrace._formats.common.privacy import Redactor, is_personal
from nputrace._formats.xplane.xspace import XLine, XPlane, XSpace
from nputrace._input.values import snake_case
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import Op, RawSpan, Tier, Value, shared_op

PREFIX = "npu.xplane"
HLO_OP, HLO_MODULE = f"{PREFIX}.hlo_op", f"{PREFIX}.hlo_module"

_MODULES_LINE = "XLA Modules"
_DERIVED_LINE = re.compile(
    r"Steps|(?:Async )?XLA \w+|(?:TensorFlow|Framework) (?:Ops|Name Scope)|Source code|Launch Stats"
)
_MARKERS = ("end: ", "ThreadpoolListener::")
_PROFILERS_FRAME = re.compile(r"\$profiler\.py:\d+ (?:start|stop)_trace")
_TENSORFLOW_OP = re.compile(r"([\w./>-]+):(_?[A-Z]\w*)")
#: XLA numbers its instructions, as in `fusion.12` and `dot.3.clone`, and its programs.
_HLO_NUMBER = re.compile(r"\.\d+(?:\.\w+)*$|\(-?\d+\)$")
_THREAD_ID = re.compile(r"/-?\d+$")
#: Stats that begin with `_` are the profiler's own links, and the others lead to source files.
_UNWANTED_STAT = re.compile(r"_|source|$")
_MAX_TEXT_CHARS = 1000
_HELD_BYTES_PER_STAT, _HELD_BYTES_PER_NEW_STAT = 40, 250
#: A line that starts before this counts from the start of profiling.
_YEAR_2001_NS = 10**18


class XplaneTrack(NamedTuple):
    """Names a host's thread, or a line of a device."""

    device: str | None
    id: int
    name: str


@dataclass(slots=True, eq=False)
class TrackEvent:
    span: RawSpan
    track: XplaneTrack
    start_ns: int
    end_ns: int
    #: As the file has it, for --split-on.
    name: str

    @property
    def is_frame(self) -> bool:
        """Whether this is a Python function call, which is named like `$model.py:12 forward`."""
        return self.name.startswith("$")

    def get(self, attribute: str) -> Value | None:
        return (self.span.attributes or {}).get(attribute)


def read_events(space: XSpace, redactor: Redactor, diagnostics: Diagnostics) -> list[TrackEvent]:
    """Return the events of all planes, in Unix time if the file says when profiling began."""
    environments = [plane for plane in space.planes if plane.name == "Task Environment"]
    if len(environments) > 1:
        cause = "the file holds several XPlanes, one after another"
        raise CaptureError(Code.UNSUPPORTED, cause, "give each as a file of its own")
    base_ns = environments[0].stats().get("profile_start_time") if environments else None
    devices = [plane for plane in space.planes if plane.device is not None]
    host_has_ops = not any(line.events for plane in devices for line in _work_lines(plane))
    events = []
    for plane in space.planes:
        reader = _PlaneReader(plane, redactor, diagnostics, host_has_ops)
        for line in _work_lines(plane) if plane.device is not None else plane.lines:
            is_relative = isinstance(base_ns, int) and line.start_ns < _YEAR_2001_NS
            events += reader.events(line, line.start_ns + (int(base_ns or 0) if is_relative else 0))
    return events


def _work_lines(device: XPlane) -> list[XLine]:
    """Return the lines that hold a device's work, without those that show it a second time."""
    return (
        [line for line in device.lines if line.name.startswith("Stream #")]
        or [line for line in device.lines if line.name in ("XLA Ops", _MODULES_LINE)]
        or [line for line in device.lines if not _DERIVED_LINE.match(line.name)]
    )


class _PlaneReader:
    def __init__(
        self, plane: XPlane, redactor: Redactor, diagnostics: Diagnostics, host_has_ops: bool
    ) -> None:
        self._space, self._plane, self._redactor = plane.space, plane, redactor
        self._diagnostics, self._host_has_ops = diagnostics, host_has_ops
        self._device = plane.device and redactor.text(plane.device)
        # Most stats and ops recur in every step.
        self._attribute, self._kind = cache(self._new_attribute), cache(self._new_kind)
        self._op = cache(self._new_op)

    def events(self, line: XLine, line_start_ns: int) -> list[TrackEvent]:
        track = XplaneTrack(
            self._device, line.id, self._redactor.text(_THREAD_ID.sub("", line.name))
        )
        op_of, events = partial(self._op, line.name == _MODULES_LINE), []
        for event in self._plane.events(line):
            name, _, common = self._kind(event.metadata_id)
            if name.startswith(_MARKERS):
                continue
            offset_ps, duration_ps, stats = event.offset_ps, event.duration_ps, event.stats
            # Rounding both ends down keeps each event inside the one that it was in.
            start_ns = line_start_ns + offset_ps // 1000
            end_ns = line_start_ns + (offset_ps + duration_ps) // 1000
            if event.num_occurrences or not -(2**62) < start_ns <= end_ns < 2**62:
                self._warn_of(event.num_occurrences)
                continue
            self._space.hold(_HELD_BYTES_PER_STAT * (len(stats) + len(common)))
            attributes = dict(filter(None, map(self._attribute, stats)), **common)
            op = op_of(event.metadata_id, attributes.pop(HLO_OP, None))
            span = RawSpan(op, end_ns - start_ns, start_ns, (), attributes or None)
            events.append(TrackEvent(span, track, start_ns, end_ns, name))
        return _without_the_profiler(events)

    def _warn_of(self, occurrences: int) -> None:
        if occurrences:
            cause = "an event is a total of several calls without a start, and was left out"
            self._diagnostics.warn(Code.MISSING_DETAIL, cause, "give the profiler's own file")
        else:
            cause = "an event has impossible times, and was left out"
            self._diagnostics.warn(Code.DAMAGED, cause, "profile it again")

    def _new_attribute(self, stat: bytes) -> tuple[str, Value] | None:
        self._space.hold(_HELD_BYTES_PER_NEW_STAT + 2 * len(stat))
        name, value = self._plane.stat(stat)
        if value in (None, "") or _UNWANTED_STAT.match(name):
            return None
        if isinstance(value, str):
            if is_personal(name):
                return None
            value = self._redactor.text(value[:_MAX_TEXT_CHARS])
        elif value is None or not math.isfinite(value):
            return None
        elif isinstance(value, int) and value >= 2**63:
            value = str(value)
        return _attribute_name(name), value

    def _new_kind(self, metadata_id: int) -> tuple[str, str, dict[str, Value]]:
        name, display_name, stats = self._plane.kind(metadata_id)
        self._space.hold(_HELD_BYTES_PER_STAT * len(stats))
        common = dict(filter(None, map(self._attribute, stats)))
        return name[:_MAX_TEXT_CHARS], display_name[:_MAX_TEXT_CHARS], common

    def _new_op(self, is_module: bool, metadata_id: int, hlo_op: Value | None) -> Op:
        full_name, display_name, _ = self._kind(metadata_id)
        if full_name.startswith("$"):
            return shared_op(full_name.rpartition(" ")[2], Tier.LEVEL)
        name = self._redactor.text(display_name or full_name)
        if is_module:
            attributes = {attr.DEVICE: attr.device_kind(self._device), attr.OP_NAME: name}
            return shared_op(_HLO_NUMBER.sub("", name), Tier.SUBGRAPH, attributes=attributes)
        tensorflow_op = _TENSORFLOW_OP.fullmatch(full_name)
        if not (self._device or (self._host_has_ops and (hlo_op or tensorflow_op))):
            about = {HLO_OP: hlo_op} if hlo_op else None
            return shared_op(call_name(name), Tier.LEVEL, attributes=about)
        if tensorflow_op:
            node, op_type = self._redactor.text(tensorflow_op[1]), tensorflow_op[2]
            return _typed_op(op_type, {attr.OP_NAME: node})
        instruction = name.removeprefix("%").partition(" = ")[0]
        # A GPU's event is a kernel, and an instruction may launch several.
        kernel = instruction.removesuffix(".kd")
        op_type = _HLO_NUMBER.sub("", kernel)
        if hlo_op in (None, instruction) and op_type != kernel:
            return _typed_op(op_type, {attr.OP_NAME: instruction})
        about = {} if hlo_op in (None, instruction) else {f"{PREFIX}.kernel": name}
        return _typed_op(kernel_name(kernel), {attr.OP_NAME: hlo_op or kernel, **about})


def _without_the_profiler(events: list[TrackEvent]) -> list[TrackEvent]:
    """Leave out the Python frames in and around the profiler's start and stop, which take long."""
    own = [event for event in events if event.is_frame and _PROFILERS_FRAME.fullmatch(event.name)]
    for frame in own[:1] + own[-1:]:
        events = [event for event in events if not (event.is_frame and _overlap(event, frame))]
    return events


def _overlap(one: TrackEvent, other: TrackEvent) -> bool:
    return one.start_ns < other.end_ns and other.start_ns < one.end_ns


def _typed_op(op_type: str, attributes: dict[str, Value]) -> Op:
    return shared_op(op_type, Tier.OP, attributes={attr.OP_TYPE: op_type, **attributes})


def _attribute_name(stat: str) -> str:
    return intern(f"{PREFIX}.{snake_case(stat[:100])}")
