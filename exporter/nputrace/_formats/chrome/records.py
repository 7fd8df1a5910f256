"""Read Chrome traces: a record for each step, and set-up for the work outside them."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial

from nputrace._config import Settings
from nputrace._formats.chrome import header
from nputrace._formats.chrome.events import (
    COUNTED_KERNEL,
    PREFIX,
    STEP_NUMBER,
    Slice,
    TraceEvents,
    in_file_order,
    kinds_of,
)
from nputrace._formats.chrome.levels import Levels
from nputrace._formats.chrome.packed import PackedSlices
from nputrace._formats.chrome.spans import build_spans
from nputrace._formats.chrome.steps import (
    PROFILER_STEP,
    divide,
    find_launchers,
    launched_before_recording,
    marked_steps,
    only_launch,
)
from nputrace._formats.common.console_log import assign_key
from nputrace._formats.common.jax_twins import without_host_name, xplane_twin
from nputrace._formats.common.privacy import Redactor, names_in_header
from nputrace._formats.common.replay import replay
from nputrace._formats.common.steps import find_steps
from nputrace._input.json_stream import JsonText
from nputrace._input.limits import check_held
from nputrace._input.siblings import nearest_siblings
from nputrace._input.source import Source
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.identity import digest
from nputrace._model.records import (
    UNIX_CLOCK,
    Basis,
    RawSpan,
    Record,
    RunStart,
    Tier,
    Timing,
    Value,
    shared_op,
)

#: A trace without steps that has more slices than the first is given in parts of the second.
_WHOLE_SLICES, _PART_SLICES = 100_000, 10_000
_INFERENCE = shared_op("inference", Tier.INFERENCE)


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    _refuse_jax_copy(source)
    if twin := xplane_twin(source):
        source.companions.append(twin)  # if it was exported alone, this trace replaces it
    file_name, text, about = without_host_name(source), JsonText(source), None
    for entries in text.arrays(lambda e: "ph" in e and ("ts" in e or "pid" in e), diagnostics):
        about = header.text_of(source) if about is None else about
        line, base_ns, unit = text.line, header.base_ns(source), header.declared_unit(about) or "us"
        redactor = Redactor(names_in_header(source.head()))
        events = TraceEvents(redactor, base_ns, unit, Levels(bool(base_ns)))
        packed = PackedSlices(events, base_ns, settings.split_on)
        for entry in entries:
            try:
                events.feed(entry)
            except (KeyError, ValueError):
                text.warn_of_entry(diagnostics)
            if unit == "us":
                packed.take_from(text)
            check_held(events.held_bytes + packed.held_bytes, "record a shorter trace", line)
        events.add(packed.unpack(all_rows=events.has_copies))
        if not ((slices := events.slices(diagnostics)) or packed or text.cut):
            cause, remedy = (
                "the trace has no event with a duration",
                "record it while the model runs",
            )
            diagnostics.warn(Code.NO_INFERENCE, cause, remedy, line)
        if any(kind.category == COUNTED_KERNEL for kind in kinds_of(slices)):
            cause = "the kernels' times are equal shares of the recording, not measurements"
            remedy = "profile without experimental_config's profiler_metrics to time them"
            diagnostics.warn(Code.MISSING_DETAIL, cause, remedy, line)
        # A bare array need not be closed. In an object it must, and any step may lack its events.
        broken, rank = text.cut and '"traceEvents"' in source.head(), header.rank(about)
        mark = {attr.RUN_START: RunStart.FIRST.value}
        events.allocated.sort()
        for record in _records(slices, packed, events, settings.split_on, diagnostics):
            if record.root.op.tier is Tier.INFERENCE and not record.part:
                record.root.annotate(mark | _peak_memory(record.root, events.allocated))
                mark = {}
            record.line, record.error = line, "the trace stops early" if broken else None
            if file_name:
                record.root.annotate(file_name)
            if rank is not None:
                record.root.annotate({f"{PREFIX}.rank": rank})
            yield assign_key(record, record.root.start_ns or 0, may_grow=text.cut)


def _peak_memory(root: RawSpan, allocated: list[tuple[int, int]]) -> dict[str, int]:
    """Return the most bytes that any one device had in use during an inference, as an attribute."""
    if root.start_ns is not None and root.duration_ns is not None:
        edges_ns = root.start_ns, root.start_ns + root.duration_ns
        first, end = (bisect_left(allocated, (edge_ns, 0)) for edge_ns in edges_ns)
        allocated = allocated[first:end]
    peak = max((size for _, size in allocated), default=0)
    return {attr.PEAK_MEMORY_BYTES: peak} if 0 < peak < 2**62 else {}


def _refuse_jax_copy(source: Source) -> None:
    """Refuse `perfetto_trace.json.gz` if the trace that JAX copied it from is an input too."""
    if source.path and source.path.name == "perfetto_trace.json.gz":
        for original in nearest_siblings(source, r"\.trace\.json\.gz$", 1):
            if source.others.is_input(original):
                cause = f"this is JAX's copy of {original.name}"
                raise CaptureError(Code.COMPANION, cause, "that is read in its place")


def _records(
    slices: list[Slice],
    packed: PackedSlices,
    events: TraceEvents,
    split_on: str | None,
    diagnostics: Diagnostics,
) -> Iterator[Record]:
    steps = find_steps(partial(marked_steps, slices), split_on, diagnostics)
    launched_by = find_launchers(slices)
    if not (steps or launched_by) and len(packed) > _WHOLE_SLICES:
        yield from _parts(packed, slices, events)
        return
    packed_rows, unpacked = packed.divide(steps)
    members, outside = divide(in_file_order(slices, unpacked), steps, launched_by)
    waiting = _outside_steps(outside, steps, events, launched_by) if outside else []
    basis = Basis.LAUNCH if only_launch(members) else Basis.END_TO_END

    def spans_of(step: Slice, own: list[Slice], rows: Sequence[int]) -> list[RawSpan]:
        return build_spans(in_file_order(own, packed.slices(rows)), events, launched_by, step)

    for step in steps:
        # Records go in the order of their starts, since a Chrome trace counts from the first.
        while waiting and (waiting[0].root.start_ns or 0) <= step.start_ns:
            yield waiting.pop(0)
        about: dict[str, Value] = dict(zip(step.kind.keys, step.values, strict=True))
        if numbered := PROFILER_STEP.fullmatch(step.kind.name):
            about[attr.INFERENCE_ID] = numbered[1]
        elif (number := step.get(STEP_NUMBER)) is not None:
            about |= {attr.INFERENCE_ID: str(number), f"{PREFIX}.step_name": step.kind.name}
        else:
            about[f"{PREFIX}.split_on"] = step.kind.name
        about[attr.BASIS] = basis.value
        own, rows = members.pop(step), packed_rows.pop(step, ())
        build = partial(spans_of, step, own, rows)
        is_plain = rows and not own and packed.end_ns(rows) <= step.end_ns
        spans = replay(*packed.events(rows), build) if is_plain else build()
        root = RawSpan(_INFERENCE, step.end_ns - step.start_ns, step.start_ns, spans, about)
        yield Record(root, digest(step.track, step.end_ns), UNIX_CLOCK)
    yield from waiting


def _outside_steps(
    slices: list[Slice], steps: list[Slice], events: TraceEvents, launched_by: dict[Slice, Slice]
) -> list[Record]:
    """Return the work before the first step and the rest, or the whole trace if it has no steps."""
    op = shared_op("outside steps", Tier.SETUP) if steps else _INFERENCE
    # More events only revise it.
    key = digest(op.name, slices[0].kind.name, slices[0].start_ns, slices[0].end_ns)
    before: list[Slice] = []
    later: list[Slice] = []
    for event in slices:
        is_later = steps and launched_by.get(event, event).end_ns > steps[0].start_ns
        (later if is_later else before).append(event)
    # Neither the profiler's own frames nor the end of an earlier step is set-up.
    has_only_frames = all(event.kind.category == "python_function" for event in before)
    if steps and (has_only_frames or launched_before_recording(before, launched_by)):
        before, later = [], slices
    marks = {} if steps else {attr.INFERENCE_SYNTHETIC: True}, {attr.BETWEEN_INFERENCES: True}
    records = []
    for part, mark in zip((before, later), marks, strict=True):
        if part:
            children = build_spans(part, events, launched_by, None)
            root = RawSpan(op, None, children[0].start_ns, children, mark or None)
            records.append(Record(root, key, UNIX_CLOCK))
    return sorted(records, key=lambda record: record.root.start_ns or 0)


def _parts(packed: PackedSlices, others: list[Slice], events: TraceEvents) -> Iterator[Record]:
    """Yield a trace that has no steps, and is too large to hold as one tree, in parts."""
    end_ns = max([packed.end_ns(), *(event.end_ns for event in others)])
    for part, slices in enumerate(packed.parts(others, _PART_SLICES)):
        children = build_spans(slices, events, {}, None)
        start_ns = children[0].start_ns or 0
        if part:
            op = shared_op("inference", Tier.INFERENCE, lane="parts of a large inference")
            root = RawSpan(op, None, start_ns, children)
        else:
            op = shared_op("inference", Tier.INFERENCE, Timing.DERIVED)
            root = RawSpan(op, end_ns - start_ns, start_ns, children)
        root.annotate({attr.INFERENCE_SYNTHETIC: True})
        key = digest(op.name, slices[0].kind.name, slices[0].start_ns, slices[0].end_ns)
        yield Record(root, key, UNIX_CLOCK, part=part)
