"""Write the notes that keep a summary from being misread, such as that a latency is estimated.

The notes contain no text from a capture, so they need no escaping.
"""

from collections.abc import Iterator

from nputrace._analysis.runs.stats import Kind, RunStats
from nputrace._model.records import Basis, Timing

_KIND_NOTES = {
    Kind.SYNTHETIC: "The capture marks no inferences. This is the whole capture, not a latency.",
    Kind.FAILED: "Ops may be missing from an inference that did not finish.",
    Kind.TOTALS: "These are totals over the whole run, from tables that count more ops than the "
    "capture lists.",
}
_BASIS_NOTES = {
    Basis.OPS: "The capture has no end-to-end time. The real latency includes whatever the runtime "
    "does around the ops.",
    Basis.OFF_DEVICE: "Nothing ran on the device, so this is no measurement of it.",
    Basis.LAUNCH: "The host only launches the work, and the device finishes it long after each "
    "step has ended. So a step's duration is no latency, and ops have no shares of it.",
    Basis.FRAGMENT: "The capture holds only part of an inference, so there is no latency, and "
    "there are no shares or findings.",
}


def notes(run: RunStats) -> Iterator[str]:
    totals, hints = run.inference_totals, run.hints
    has_ops = bool(totals.types or run.separate_pass.inferences)
    if run.is_total and run.kind is not Kind.TOTALS:
        yield "These are totals over an unknown number of inferences, and no latency."
    elif run.kind in _KIND_NOTES and run.basis is not Basis.FRAGMENT:
        yield _KIND_NOTES[run.kind]
    basis = run.basis or (Basis.OPS if run.timing is Timing.DERIVED else None)
    if basis in _BASIS_NOTES and (run.has_latency or not run.is_whole):
        yield _BASIS_NOTES[basis]
        is_off_device = run.basis is Basis.OFF_DEVICE
        note = hints.off_device_note if is_off_device else hints.no_latency_note
        if note and run.basis is not Basis.FRAGMENT:
            yield note
    if run.kind is Kind.SYNTHETIC and hints.synthetic_note:
        yield hints.synthetic_note
    if not has_ops and len(totals.levels) == 1:
        yield "The capture has no detail below the inference."
    if not has_ops and (note := hints.without_options(hints.no_ops_note or "", run.options)):
        yield note
    if run.has_latency and run.timing is Timing.ESTIMATED and basis is not Basis.OFF_DEVICE:
        at = f" from a count at {run.estimated_at_mhz:g} MHz" if run.estimated_at_mhz else ""
        yield f"The latency is estimated{at}, not measured."
    if run.estimated_at_mhz and basis is Basis.OFF_DEVICE:
        yield f"The capture names no clock, so {run.estimated_at_mhz:g} MHz was assumed."
    if run.kind is Kind.LISTED and run.has_fuller_average:
        yield (
            f"The profiler's averages say more than the {run.inferences:,} inferences that it "
            "lists, so the breakdown is from those, warm-up included."
        )
    elif totals.inferences < len(run.latencies_ns):
        yield f"The capture has the ops of only {totals.inferences:,} of its inferences."
    if totals.by_type and totals.ops:
        yield "Only some ops are listed one by one. The totals by type cover them all."
    if totals.overlap and run.is_whole:
        yield "Some ops overlap, and divide that time equally among their shares."
    if totals.overrun and run.is_whole:
        yield "The ops outlast their inference, so their shares are scaled down to fit it."
    if hints.separate_pass_note and run.separate_pass.inferences:
        yield hints.separate_pass_note
    if hints.cores_note and totals.cores:
        yield hints.cores_note
    if hints.memory_note and run.peak_memory_bytes:
        yield hints.memory_note
    if not totals.latency_ns:
        yield "Every time is 0."
