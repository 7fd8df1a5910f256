"""Read an XPlane as one run: a record for each step, and set-up for the work outside them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from google.protobuf.message import DecodeError

from nputrace._config import Settings
from nputrace._formats.common.console_log import assign_key
from nputrace._formats.common.jax_twins import json_twin, without_host_name
from nputrace._formats.common.privacy import Redactor
from nputrace._formats.common.steps import find_steps
from nputrace._formats.common.whole_file import read_whole
from nputrace._formats.xplane.events import HLO_MODULE, PREFIX, TrackEvent, read_events
from nputrace._formats.xplane.spans import build_spans
from nputrace._formats.xplane.steps import (
    STEP_NUMBER,
    divide,
    find_launches,
    is_op,
    marked_steps,
    steps_that_only_launch,
)
from nputrace._formats.xplane.xspace import COPY_AGAIN, SHORTER_RUN, XSpace
from nputrace._input.limits import MAX_XPLANE_BYTES
from nputrace._input.source import Source
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import (
    UNIX_CLOCK,
    Basis,
    Op,
    RawSpan,
    Record,
    RunStart,
    Tier,
    shared_op,
)

_INFERENCE = shared_op("inference", Tier.INFERENCE)
_OUTSIDE = shared_op("outside steps", Tier.SETUP)
#: What a tool that takes a file for UTF-8 puts in place of most bytes above 127.
_REPLACEMENT = "\ufffd".encode()
_MAX_FAULTS = 10


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    twin = json_twin(source)
    if twin and source.others.is_input(twin) and not settings.format:
        cause = f"this XPlane holds the same run as {twin.name}"
        raise CaptureError(Code.COMPANION, cause, "that is read in its place")
    events = _decode(source, diagnostics)
    if not any(event.end_ns > event.start_ns and not event.is_frame for event in events):
        cause = "the XPlane has no events of a model"
        raise CaptureError(Code.NO_INFERENCE, cause, "run the model while the profiler is on")
    modules = {event.get(HLO_MODULE) for event in events if is_op(event)}
    model = modules.pop() if len(modules) == 1 else None
    mark = {attr.RUN_START: RunStart.FIRST.value}
    for record in _records(events, settings.split_on, diagnostics):
        record.root.annotate(mark | without_host_name(source))
        record.model, mark = model if isinstance(model, str) else None, {}
        # Nothing marks the end of the file, and JAX writes the twin after it.
        yield assign_key(record, record.root.start_ns or 0, may_grow=True)


def _decode(source: Source, diagnostics: Diagnostics) -> list[TrackEvent]:
    if _REPLACEMENT in source.first_bytes(12):
        cause = "the XPlane was saved as text, which replaced many of its bytes"
        raise CaptureError(Code.DAMAGED, cause, COPY_AGAIN)
    try:
        space = XSpace(read_whole(source, MAX_XPLANE_BYTES, SHORTER_RUN))
        redactor = Redactor(space.host_names)
        events = read_events(space, redactor, diagnostics)
    except (ValueError, DecodeError) as error:
        how = error if isinstance(error, ValueError) else "a message cannot be decoded"
        raise CaptureError(Code.DAMAGED, f"the XPlane is damaged ({how})", COPY_AGAIN) from error
    for fault in space.faults[:_MAX_FAULTS]:
        cause = f"the profiler reported: {redactor.text(fault[:300])}"
        diagnostics.warn(Code.MISSING_DETAIL, cause, "events may be missing")
    return events


def _records(events: list[TrackEvent], split_on: str | None, faults: Diagnostics) -> list[Record]:
    """Return the records in the order of their starts."""
    steps = find_steps(partial(marked_steps, events), split_on, faults)
    launched_by = find_launches(events)
    if not steps:
        root = _around(_INFERENCE, build_spans(events, launched_by, None))
        root.annotate({attr.INFERENCE_SYNTHETIC: True})
        return [Record(root, "", UNIX_CLOCK)]
    members, outside = divide(events, steps, launched_by)
    launching = steps_that_only_launch(members, outside)
    roots = []
    for step in steps:
        children = build_spans(members[step], launched_by, step)
        root = replace(step.span, op=_INFERENCE, children=children)
        basis = Basis.LAUNCH if step in launching else Basis.END_TO_END
        root.annotate({attr.BASIS: basis.value, f"{PREFIX}.step_name": step.span.op.name})
        if (number := step.get(STEP_NUMBER)) is not None:
            root.annotate({attr.INFERENCE_ID: str(number)})
        roots.append(root)
    before = [e for e in outside if launched_by.get(e, e).end_ns <= steps[0].start_ns]
    later = [e for e in outside if launched_by.get(e, e).end_ns > steps[0].start_ns]
    for part, mark in ((before, {}), (later, {attr.BETWEEN_INFERENCES: True})):
        # Python frames alone are only the loop around the steps.
        if not all(event.is_frame for event in part):
            roots.append(_around(_OUTSIDE, build_spans(part, launched_by, None)))
            roots[-1].annotate(mark)
    roots.sort(key=lambda root: root.start_ns or 0)
    return [Record(root, "", UNIX_CLOCK) for root in roots]


def _around(op: Op, children: list[RawSpan]) -> RawSpan:
    return RawSpan(op, None, children[0].start_ns, children)
