"""Read Chrome traces: a record for each step, and set-up for the work outside them."""

from collections.abc import Iterator
from contextlib import suppress

from nputrace._config import Settings
from nputrace._formats.chrome.events import PREFIX, Events, Slice
from nputrace._formats.chrome.privacy import Redactor
from nputrace._formats.chrome.spans import build_spans
from nputrace._formats.chrome.steps import PROFILER_STEP, divide, find_launchers, find_steps
from nputrace._formats.common.console_log import assign_key
from nputrace._input.json_stream import JsonText, member
from nputrace._input.limits import check_spans
from nputrace._input.source import Source
from nputrace._input.values import integer
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.identity import digest
from nputrace._model.records import UNIX_CLOCK, Record, Span, Tier, Value, shared_op

_INFERENCE = shared_op("inference", Tier.INFERENCE)


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    text = JsonText(source)
    for entries in text.arrays(lambda e: "ph" in e and ("ts" in e or "pid" in e), diagnostics):
        events, line = Events(Redactor(source.head()), _base_ns(source)), text.line
        for entry in entries:
            try:
                events.feed(entry)
            except (KeyError, ValueError):
                text.warn_of_entry(diagnostics)
            check_spans(len(events), "record a shorter trace", line)
        if not (slices := events.slices(diagnostics)) and not text.cut:
            cause, remedy = "the trace has no event with a length", "record it while the model runs"
            diagnostics.warn(Code.NO_INFERENCE, cause, remedy, line)
        # A bare array need not be closed. In an object it must, and any step may lack its events.
        broken = text.cut and '"traceEvents"' in source.head()
        for record in _records(slices, events, settings.split_on, diagnostics) if slices else ():
            record.line, record.error = line, "the trace stops early" if broken else None
            yield assign_key(record, record.root.start_ns or 0, may_grow=text.cut)


def _base_ns(source: Source) -> int:
    """PyTorch writes it before or after the events."""
    with suppress(ValueError):
        return integer(member(source, "baseTimeNanoseconds"))
    return 0


def _records(
    slices: list[Slice], events: Events, split_on: str | None, diagnostics: Diagnostics
) -> Iterator[Record]:
    steps, launched_by = find_steps(slices, split_on), find_launchers(slices)
    if split_on and not steps:
        cause = f"no event has the name {split_on!r}, so the trace was not divided by it"
        diagnostics.warn(Code.MISSING_DETAIL, cause, "check --split-on")
        steps = find_steps(slices, None)
    members, outside = divide(slices, steps, launched_by)
    if outside:
        op = shared_op("outside steps", Tier.SETUP) if steps else _INFERENCE
        children = build_spans(outside, events, launched_by, None)
        root = Span(op, None, children[0].start_ns, children)
        if not steps:
            root.annotate({attr.INFERENCE_SYNTHETIC: True})
        # More events only revise it.
        key = digest(op.name, outside[0].name, outside[0].start_ns, outside[0].end_ns)
        yield Record(root, key, UNIX_CLOCK)
    for step in steps:
        about: dict[str, Value] = dict(zip(step.keys, step.values, strict=True))
        if numbered := PROFILER_STEP.fullmatch(step.name):
            about[attr.INFERENCE_ID] = numbered[1]
        else:
            about[f"{PREFIX}.split_on"] = step.name
        children = build_spans(members.pop(step), events, launched_by, step)
        root = Span(_INFERENCE, step.end_ns - step.start_ns, step.start_ns, children, about)
        yield Record(root, digest(step.track, step.end_ns), UNIX_CLOCK)
