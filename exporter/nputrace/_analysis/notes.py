"""What a reader must know so as not to misread a run. No note holds text from a file."""

from collections.abc import Iterator

from nputrace._analysis.stats import Kind, RunStats
from nputrace._model.records import Timing

_KIND_NOTES = {
    Kind.AVERAGED: "The capture lists no single inference, only the profiler's averages, "
    "so there are no percentiles.",
    Kind.SYNTHETIC: "The capture marks no inferences. This is the whole capture, not a latency.",
    Kind.FAILED: "The inference failed, or the capture is cut short, so this is only part of it.",
    Kind.TOTALS: "These are totals over the whole run, from tables that count more ops than the "
    "capture lists.",
}
_TIMING_NOTES = {
    Timing.DERIVED: "The latency is derived from the spans inside it, and not measured itself.",
    Timing.ESTIMATED: "The latency is estimated, not measured.",
}


def notes(run: RunStats) -> Iterator[str]:
    totals, hints = run.totals, run.hints
    if run.is_total and run.kind is not Kind.TOTALS:
        yield "These are totals over an unknown number of inferences, and no latency."
    elif run.kind in _KIND_NOTES:
        yield _KIND_NOTES[run.kind]
    if run.kind is Kind.SYNTHETIC and hints.synthetic_note:
        yield hints.synthetic_note
    if not totals.types and len(totals.levels) == 1:
        yield "The capture has no detail below the inference."
    if not totals.types and hints.no_ops_note:
        yield hints.no_ops_note
    if run.kind is Kind.LISTED and run.timing in _TIMING_NOTES:
        yield _TIMING_NOTES[run.timing]
    if run.kind is Kind.LISTED and run.uses_average:
        yield (
            f"The profiler's averages say more than the {run.inferences:,} inferences that it "
            "lists, so the breakdown is from those, warm-up included."
        )
    elif totals.inferences < len(run.latencies_ns):
        yield f"The capture has the ops of only {totals.inferences:,} of its inferences."
    if totals.by_type and totals.ops:
        yield "Only some ops are listed one by one. The totals by type cover them all."
    if totals.overlap:
        yield "Some ops overlap, and divide that time equally among their shares."
    if totals.overrun:
        yield "The ops outlast their inference, so their shares are scaled down to fit it."
    if hints.cores_note and totals.cores:
        yield hints.cores_note
    if not totals.latency_ns:
        yield "Every time is 0."
