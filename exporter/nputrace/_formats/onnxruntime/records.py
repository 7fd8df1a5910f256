"""Read ONNX Runtime profiles: a record for each run, a few thousand events at a time."""

from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from nputrace._config import Settings
from nputrace._formats.common.console_log import assign_key
from nputrace._formats.common.replay import learn, replayed
from nputrace._formats.onnxruntime.events import EventKind, ProfileEvent, is_profile_event, parse
from nputrace._formats.onnxruntime.runs import ModelRuns, nest
from nputrace._formats.onnxruntime.spans import SpanBuilder
from nputrace._input.json_stream import JsonText, escaping_names
from nputrace._input.limits import MAX_HELD_BYTES, check_held, memory_of, scaled
from nputrace._input.source import Source
from nputrace._input.values import flattened, typed
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.identity import digest
from nputrace._model.records import Op, RawSpan, Record, RunStart, Tier, shared_op
from nputrace._model.trees import Tree

if TYPE_CHECKING:
    from nputrace._formats.onnxruntime.repeated import NextRun

_CAN_REPLAY = bool(find_spec("msgspec"))
_BATCH_EVENTS = 10_000
#: After so many runs in a row that were not replayed, only one in so many is tried.
_PATIENCE = 32
_INFERENCE, _SETUP = shared_op("inference", Tier.INFERENCE), shared_op("setup", Tier.SETUP)
_repair = escaping_names("args")


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    text = JsonText(source)
    for number, entries in enumerate(text.arrays(is_profile_event, diagnostics, _repair)):
        inferences = 0
        for record in _records(entries, text, source, diagnostics):
            record.clock = f"profile {number}"
            if record.root.op.tier is Tier.INFERENCE:
                if not inferences:
                    record.root.annotate({attr.RUN_START: RunStart.FIRST.value})
                inferences += 1
            if unfinished := text.cut and record.root.duration_ns is None:
                record.error = "the profile stops here"
            elif record.error:
                remedy = (
                    "give the whole profile; if it stopped at a million events, profile fewer runs"
                )
                diagnostics.warn(Code.CUT_SHORT, record.error, remedy, record.line)
            yield assign_key(record, record.root.start_ns or 0, may_grow=unfinished)
        if not (inferences or text.cut):
            remedy = "call run() before end_profiling()"
            diagnostics.warn(Code.NO_INFERENCE, "the profile holds no run", remedy)


def _events(
    entries: Iterator[dict[str, Any]], text: JsonText, diagnostics: Diagnostics
) -> Iterator[ProfileEvent]:
    position = 0
    for entry in entries:
        try:
            if event := parse(entry, text.line):
                event.position = position
                position = -1 if event.kind in (EventKind.RUN, EventKind.SETUP) else position
                yield event
        except (KeyError, ValueError):
            text.warn_of_entry(diagnostics)
        position += 1


def _records(
    entries: Iterator[dict[str, Any]], text: JsonText, source: Source, diagnostics: Diagnostics
) -> Iterator[Record]:
    @cache
    def has_late_events() -> bool:
        """Whether a provider appended its own events after all the others."""
        return source.contains('"Kernel"', '"Api"')

    held: list[ProfileEvent] = []
    loading: list[ProfileEvent] = []
    callers: set[str] = set()
    due, ahead = _BATCH_EVENTS, _RunsAhead(text)
    for event in _events(entries, text, diagnostics):
        if event.kind is EventKind.SETUP:
            loading.append(event)
            is_ready = event.name == "session_initialization" and not (held or has_late_events())
            for record in ahead.replay(callers) if is_ready else ():
                yield from [_derived_record(_SETUP, loading, ""), record] if loading else [record]
                loading = []
            continue
        if loading:
            yield _derived_record(_SETUP, loading, "")
            loading = []
        if event.kind is EventKind.RUN:
            callers.add(event.thread)
        held.append(event)
        if event.kind is EventKind.RUN and _is_one_run(held) and not has_late_events():
            [record] = _inferences(ModelRuns(held, callers), [event], diagnostics)
            ahead.learn(record, event)
            yield record
            held = []
            yield from ahead.replay(callers)
        elif len(held) >= due:
            runs = ModelRuns(held, callers)
            if not (has_late_events() or runs.has_workers_beside_a_caller()):
                # Whether events are in the order of their starts or of their ends, these are whole.
                ended = [run for run in runs.runs if run.end_ns < held[len(held) // 2].start_ns]
                yield from _inferences(runs, ended, diagnostics)
                done = {*ended, *(event for run in ended for event in runs.members[run])}
                held = [event for event in held if event not in done]
            each_bytes = _mean_bytes(held[:: len(held) // 100 + 1])
            check_held(len(held) * each_bytes, "profile fewer runs", event.line)
            at_limit = MAX_HELD_BYTES // each_bytes
            if len(held) > at_limit:
                at_limit = scaled(at_limit)
            due = max(_BATCH_EVENTS, min(2 * len(held), at_limit + _BATCH_EVENTS))
    if loading:
        yield _derived_record(_SETUP, loading, "")
    runs = ModelRuns(held, callers)
    yield from _inferences(runs, runs.runs, diagnostics)
    yield from _strays(runs.strays, callers)


def _mean_bytes(events: list[ProfileEvent]) -> int:
    values = (value for event in events for value in event.changing.values())
    return 700 + sum(map(memory_of, values)) // (len(events) or 1)


def _is_one_run(events: list[ProfileEvent]) -> bool:
    """Whether the last event is a run that holds all the others, on one thread.

    No later event can then join it.
    """
    *members, run = events
    return bool(members) and all(
        event.thread == run.thread
        and event.kind is not EventKind.RUN
        and run.start_ns <= event.start_ns <= event.end_ns <= run.end_ns
        for event in members
    )


class _RunsAhead:
    """Takes the next runs from the text for as long as they repeat an earlier one."""

    def __init__(self, text: JsonText) -> None:
        self._text = text
        self._missed: NextRun | None = None
        self._misses = 0

    def replay(self, callers: set[str]) -> Iterator[Record]:
        self._misses += 1
        is_hopeless = self._misses > _PATIENCE and self._misses % _PATIENCE  # shapes never repeat
        if is_hopeless or not _CAN_REPLAY:
            return
        from nputrace._formats.onnxruntime.repeated import peek_run

        while (run := peek_run(self._text)) and (children := replayed(run.key, run.events)):
            self._text.skip()
            event, self._misses = parse(run.last, self._text.line), 0
            assert event
            callers.add(event.thread)
            yield _inference(event, children)
        self._missed = run

    def learn(self, record: Record, event: ProfileEvent) -> None:
        run, self._missed = self._missed, None
        if run and event.position == len(run.events.starts_ns) - 1:
            learn(run.key, run.events, record.root.children)


def _inferences(
    runs: ModelRuns, ended: list[ProfileEvent], diagnostics: Diagnostics
) -> Iterator[Record]:
    if runs.ambiguous:
        cause = "runs overlap in parallel mode, and the file does not say whose a worker's node is"
        remedy = "each went to the run that began last; use ORT_SEQUENTIAL to be sure"
        diagnostics.warn(Code.INCONSISTENT, cause, remedy)
    for run in ended:
        yield _inference(run, _spans(runs.members[run], run.thread))


def _inference(run: ProfileEvent, children: list[RawSpan] | Tree) -> Record:
    attributes = {**run.changing, **dict(flattened(attr.PROCESS_PID, run.pid))}
    attributes[attr.THREAD_ID] = typed(run.thread)
    root = RawSpan(_INFERENCE, run.end_ns - run.start_ns, run.start_ns, children, attributes)
    return Record(root, digest(run.thread, run.end_ns), line=run.line)


def _strays(events: list[ProfileEvent], callers: set[str]) -> Iterator[Record]:
    """Yield records for work outside any run, and for runs whose `model_run` event is missing."""
    unfinished: dict[str, list[ProfileEvent]] = {}
    others: list[ProfileEvent] = []
    for event in events:
        if event.kind in (EventKind.NODE, EventKind.EXECUTOR):
            unfinished.setdefault(event.thread if len(callers) > 1 else "", []).append(event)
        else:
            others.append(event)
    if others:
        record = _derived_record(shared_op("outside runs", Tier.SETUP), others, "")
        record.root.annotate({attr.BETWEEN_INFERENCES: True})
        yield record
    for members in unfinished.values():
        caller = next(iter(callers)) if len(callers) == 1 else members[-1].thread
        record = _derived_record(_INFERENCE, members, caller)
        record.error = "a run has no model_run event, so its duration is unknown"
        yield record


def _derived_record(op: Op, events: list[ProfileEvent], caller: str) -> Record:
    children = _spans(events, caller)
    return Record(RawSpan(op, None, children[0].start_ns, children), "", line=events[0].line)


def _spans(events: list[ProfileEvent], caller: str) -> list[RawSpan]:
    return SpanBuilder(events, caller).spans(
        sorted(nest(events, caller), key=attrgetter("start_ns"))
    )
