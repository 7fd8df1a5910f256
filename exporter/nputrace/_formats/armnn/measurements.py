"""Split an Arm NN JSON profile into runs. A run is one inference, or one stage of set-up.

The profile lists each event once, with arrays of times. Element i of each array is from run i.
"""

import re
from array import array
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from operator import add, sub

from nputrace._formats.armnn.events import TimedEvent, TopEvent, unwrap
from nputrace._formats.armnn.json_parser import JsonNode
from nputrace._formats.common.replay import Events, replayed
from nputrace._input.values import NS_PER, snake_case, to_ns, typed
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.identity import digest
from nputrace._model.records import Attributes, Value

_SUFFIX = re.compile(r"_#(\d{1,9})$")
_KERNEL = re.compile(r"\w*KernelTimer/(\d{1,9}):")
_WALL_CLOCKS = ("wall clock time", "wall clock time (start)", "wall clock time (stop)")
_SETUP_SECTIONS = {"optimize_measurements": "optimize", "loaded_network_measurements": "load"}
_SECTIONS = (*_SETUP_SECTIONS, "inference_measurements")
_MAY_BE_MISNAMED = (
    "Arm NN matches later runs to the first by position, so their events may be misnamed; "
    "the text event log is not affected"
)


@dataclass(slots=True)
class _Series:
    name: str
    #: The numbers as text, or else as thousandths.
    raw: "list[JsonNode | str] | array[int]"
    unit: str

    def at(self, index: int) -> int | None:
        try:
            value = self.raw[index]
            if isinstance(value, int):
                return to_ns(f"{value // 1000}.{value % 1000:03}", self.unit)
            return to_ns(value, self.unit) if isinstance(value, str) else None
        except (IndexError, ValueError):
            return None


@dataclass(slots=True)
class _EventSeries:
    """One event of the profile, with its times in every run and its child events."""

    name: str
    line: int
    details: Attributes | None = None
    duration: _Series | None = None
    stamps: tuple[_Series, _Series] | None = None
    kernels: list[_Series] = field(default_factory=list)
    children: list["_EventSeries"] = field(default_factory=list)

    @property
    def count(self) -> int:
        if self.duration:
            return len(self.duration.raw)
        return max((child.count for child in self.children), default=0)

    def duration_at(self, index: int) -> int | None:
        return self.duration.at(index) if self.duration else None


def runs(document: JsonNode, skip: Container[str], diagnostics: Diagnostics) -> Iterator[TopEvent]:
    """Yield the runs of a document, except those whose keys are in `skip`."""
    details = dict(_layer_details(document))
    top = _event_series("excerpt", document, details, diagnostics)
    sections = [section for section in top.children if section.name in _SECTIONS]
    if not sections and top.children:
        sections = [top]  # workloads that someone cut out of a profile
    for section in sections:
        yield from _section_runs(section, section is top, skip, diagnostics)
    if not any(s.count for s in sections if s.name not in _SETUP_SECTIONS):
        if details and not sections:
            cause, remedy = "the profile has layer details but no times", "turn on event profiling"
        else:
            cause, remedy = "the profile holds no inference", "print it after the network has run"
        diagnostics.warn(Code.NO_INFERENCE, cause, remedy, document.line)


def _section_runs(
    section: _EventSeries, synthetic: bool, skip: Container[str], diagnostics: Diagnostics
) -> Iterator[TopEvent]:
    count, is_inference = section.count, section.name not in _SETUP_SECTIONS
    starts = [section.stamps[0].at(n) if section.stamps else None for n in range(count)]
    # Only a 32-bit clock that has gone round is ever negative.
    wrapped = any(start < 0 for start in starts if start is not None)
    seen: Counter[str] = Counter()
    table = _SoundSection.of(section) if is_inference and not (synthetic or wrapped) else None
    for index, start_ns in enumerate(starts):
        key = f"{index}.{digest(list(_figures(section, index)))}" if start_ns is None else start_ns
        seen[str(key)] += 1  # the entries of one document are always distinct
        run_key = f"{key}.{seen[str(key)]}"
        if run_key in skip:
            continue
        numbers = table.run(index) if table else None
        if table and numbers and (spans := replayed(table.key, numbers)):
            event = TimedEvent("inference", section.duration_at(index), start_ns)
            yield TopEvent(event, is_inference, run_key, section.line, replayed=spans)
            continue
        event = _event(section, index, count, diagnostics)
        event.name = _SETUP_SECTIONS.get(section.name, "inference")
        if event.start_ns is None and not synthetic:
            for inner in event.walk():
                inner.start_ns = None  # there is nothing for them to count from
        wrapped |= unwrap(event)
        run = TopEvent(event, is_inference, run_key, section.line, wrapped, synthetic)
        run.lesson = (table.key, numbers) if table and numbers else None
        yield run


@dataclass(slots=True)
class _SoundSection:
    """The times of all inferences in a profile, as columns, so that spans can be built quickly.

    It exists only if the profile has no defect: every measurement has a plain number for every run,
    and each event's start and stop agree with its duration.
    """

    key: str
    count: int
    #: The times of all runs of the first span below the root, then of the second, and so on.
    starts_ns: "array[int]" = field(default_factory=lambda: array("q"))
    durations_ns: "array[int]" = field(default_factory=lambda: array("q"))

    @classmethod
    def of(cls, section: _EventSeries) -> "_SoundSection | None":
        table = cls(repr(_outline(section)), section.count)
        try:
            table._clocks(section)
            for child in section.children:
                table._add(child)
        except ValueError:
            return None
        return None if section.kernels else table

    def run(self, index: int) -> Events | None:
        """Return the starts and durations of the run at this index, or None if a duration is 0.

        Arm NN writes 0 for a kernel that did not run, which only the slower, general code handles.
        """
        durations_ns, starts_ns = self.durations_ns[index :: self.count], self.starts_ns
        return None if 0 in durations_ns else Events(durations_ns, starts_ns[index :: self.count])

    def _add(self, event: _EventSeries) -> None:
        starts_ns, durations_ns = self._clocks(event)
        self.starts_ns += starts_ns
        self.durations_ns += durations_ns
        for kernel in event.kernels:
            self.starts_ns += starts_ns
            self.durations_ns += self._nanoseconds(kernel)
        for child in event.children:
            self._add(child)

    def _clocks(self, event: _EventSeries) -> tuple["array[int]", "array[int]"]:
        starts, stops = map(self._nanoseconds, event.stamps or (None, None))
        durations = self._nanoseconds(event.duration)
        if not set(map(sub, map(add, starts, durations), stops)) <= {-2, -1, 0, 1, 2}:
            raise ValueError(event.name)
        return starts, durations

    def _nanoseconds(self, series: _Series | None) -> "array[int]":
        raw = series.raw if series and series.unit == "us" else None
        if not (isinstance(raw, array) and len(raw) == self.count):
            raise ValueError(series)
        return raw


def _outline(event: _EventSeries) -> list[object]:
    kernels = [kernel.name for kernel in event.kernels]
    return [event.name, event.details, kernels, *map(_outline, event.children)]


def _figures(measured: _EventSeries, index: int) -> Iterator[int | None]:
    yield measured.duration_at(index)
    for child in measured.children:
        yield from _figures(child, index)


def _event_series(
    name: str, node: JsonNode, details: dict[str, Attributes], diagnostics: Diagnostics
) -> _EventSeries:
    measured = _EventSeries(name, node.line, duration=_series(name, node, diagnostics))
    if isinstance(guid := node.get("GUID"), str):
        measured.details = {"npu.armnn.guid": typed(guid), **details.get(guid, {})}
    clocks: dict[str, _Series] = {}
    kernels: list[tuple[int, _Series]] = []
    children: list[tuple[int, _EventSeries]] = []
    for key, value in node.items():
        if not isinstance(value, JsonNode) or not ("type" in value.keys or "raw" in value.keys):
            continue
        label = _SUFFIX.sub("", key)
        kernel = _KERNEL.match(label)
        if label.lower() in _WALL_CLOCKS or kernel or value.get("type") == "Measurement":
            if not (series := _series(label, value, diagnostics)):
                continue
            if label.lower() in _WALL_CLOCKS:
                clocks[label.lower()] = series
            else:
                kernels.append((int(kernel[1]) if kernel else len(kernels), series))
        else:
            number = _SUFFIX.search(key)
            child = _event_series(label, value, details, diagnostics)
            children.append((int(number[1]) if number else 0, child))
    duration, start, stop = map(clocks.get, _WALL_CLOCKS)
    measured.duration = duration or measured.duration
    measured.stamps = (start, stop) if start and stop else None
    # The numbers restore the order when a tool has sorted the keys.
    measured.kernels = [series for _, series in sorted(kernels, key=lambda pair: pair[0])]
    measured.children = [child for _, child in sorted(children, key=lambda pair: pair[0])]
    return measured


def _series(name: str, node: JsonNode, diagnostics: Diagnostics) -> _Series | None:
    raw, unit = node.get("raw"), node.get("unit")
    if raw is None and node.get("type") != "Measurement":
        return None
    if not (isinstance(raw, JsonNode) and isinstance(unit, str) and unit in NS_PER):
        cause = f"{name!r} has no list of times in ns, us or ms, and was left out"
        diagnostics.warn(Code.DAMAGED, cause, "capture the profile again", node.line)
        return None
    return _Series(name, raw.thousandths or raw.values, unit)


def _event(measured: _EventSeries, index: int, count: int, diagnostics: Diagnostics) -> TimedEvent:
    event = TimedEvent(measured.name, measured.duration_at(index), details=measured.details)
    kernels = [k.at(index) for k in measured.kernels if index < len(k.raw)]
    if measured.duration and measured.stamps:
        kernels = _read_clocks(event, measured, index, diagnostics)
    elif measured.duration and event.duration_ns is None:
        _warn_unusable(measured, diagnostics)
    event.kernels = list(_kernels(measured, kernels, index, diagnostics))

    for child in measured.children:
        if index >= child.count:
            cause = f"{child.name!r} has figures for {child.count} of {count} runs"
            diagnostics.warn(Code.INCONSISTENT, cause, _MAY_BE_MISNAMED, child.line)
        elif (inner := _event(child, index, count, diagnostics)).duration_ns is not None:
            event.children.append(inner)
        else:
            event.children += inner.children
    return event


def _read_clocks(
    event: TimedEvent, measured: _EventSeries, index: int, diagnostics: Diagnostics
) -> list[int | None]:
    """Set the event's start and duration for the run at `index`, and return its kernels' times.

    This also repairs a bug in Arm NN before 22.11. If a kernel runs only in the first inference,
    later values are written into the wrong arrays, though in the right order. So the last three
    values are taken as the duration, the start and the stop, if they agree with one another.
    """
    series = [*measured.kernels, *filter(None, [measured.duration]), *(measured.stamps or ())]
    values = [column.at(index) for column in series if index < len(column.raw)]
    shifted = len({len(column.raw) for column in series}) > 1
    match values:
        case [*kernels, int(duration), int(start), int(stop)] if _agree(duration, start, stop):
            if duration != event.duration_ns:
                event.printed_ns, event.duration_ns = event.duration_ns, duration
                _warn_shifted(measured, diagnostics)
            event.start_ns = start
            return kernels
        case [*kernels, None, int(start), int(stop)] if not shifted:
            event.start_ns, event.duration_ns = start, stop - start
            cause = f"the duration of {measured.name!r} is damaged"
            remedy = "it was taken from the start and the stop"
            diagnostics.warn(Code.REPAIRED, cause, remedy, measured.line)
            return kernels
    if shifted or event.duration_ns is None:
        event.duration_ns = None
        _warn_unusable(measured, diagnostics)
        return []
    cause = f"the start and stop of {measured.name!r} do not match its duration"
    remedy = "the duration was kept and the start inferred"
    diagnostics.warn(Code.INCONSISTENT, cause, remedy, measured.line)
    return values[: len(measured.kernels)]


def _agree(duration_ns: int, start_ns: int, stop_ns: int) -> bool:
    # The writer prints doubles, which resolve less as the clock rises.
    return abs(stop_ns - start_ns - duration_ns) <= 2 + (abs(stop_ns) >> 51)


def _kernels(
    measured: _EventSeries, values: list[int | None], index: int, diagnostics: Diagnostics
) -> Iterator[TimedEvent]:
    # Like Arm NN from 22.11, take the kernels that a later run lacks to be the leading ones.
    named = measured.kernels[len(measured.kernels) - len(values) :]
    leading = index > 0
    for series, value in zip(named, values, strict=True):
        if leading and value == 0 and series.at(0):
            continue  # padding for a kernel that did not run
        leading = False
        if value is None or value < 0:
            _warn_unusable(measured, diagnostics)
        elif (printed := series.at(index)) == value:
            yield TimedEvent(series.name, value)
        else:
            _warn_shifted(measured, diagnostics)
            yield TimedEvent(series.name, value, printed_ns=printed)


def _warn_shifted(measured: _EventSeries, diagnostics: Diagnostics) -> None:
    cause = f"Arm NN wrote the later runs of {measured.name!r} into the wrong arrays"
    remedy = "they were moved back, assuming that the kernels that they lack are the leading ones"
    diagnostics.warn(Code.REPAIRED, cause, remedy, measured.line)


def _warn_unusable(measured: _EventSeries, diagnostics: Diagnostics) -> None:
    cause = f"a figure of {measured.name!r} is damaged, and was left out"
    diagnostics.warn(Code.DAMAGED, cause, "capture the profile again", measured.line)


def _layer_details(document: JsonNode) -> Iterator[tuple[str, Attributes]]:
    graph = document.get("Graph")
    # 21.08 prints each layer straight into the document, after its name and without a key.
    keyless = [value for key, value in document.items() if not key]
    layers = graph.values if isinstance(graph, JsonNode) else keyless
    for layer in layers:
        if isinstance(layer, JsonNode) and isinstance(guid := layer.get("GUID"), str):
            yield guid, dict(_flatten("npu.armnn", layer))


def _flatten(prefix: str, node: JsonNode) -> Iterator[tuple[str, Value]]:
    for position, (key, value) in enumerate(node.items()):
        name = f"{prefix}.{snake_case(key) if key else position}"
        if isinstance(value, JsonNode):
            yield from _flatten(name, value)
        elif value:
            yield name, typed(value)
