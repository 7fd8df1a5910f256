"""Write the part of a summary that needs a model file: the work, and the time ops could save."""

from collections.abc import Iterator
from operator import attrgetter

from nputrace._analysis.reports.blocks import Block, Name, Paragraph, Share, TableRow, Words
from nputrace._analysis.reports.common import mark, marked_table
from nputrace._analysis.runs.roofline import WorkSummary
from nputrace._analysis.runs.summary import Breakdown
from nputrace._model.units import Unit, counted, percent, quantity, rate

#: With less of the time in ops, as beside a delegate's partition, the report says so.
_MOSTLY = 0.9


def work_view(breakdown: Breakdown, unit: Unit, top: int) -> Iterator[Block]:
    if not (work := breakdown.work):
        return
    words = [Name(work.graph), ": the work is unknown."]
    if breakdown.macs is not None:
        words[1] = f": {quantity(breakdown.macs)} multiply-accumulates"
        words.append(f", at {rate(work.gmacs)} GMAC/s" if work.gmacs else "")
        if work.gmacs and work.peak_gmacs:
            words.append(f", which is {percent(work.gmacs / work.peak_gmacs)} of the peak")
        words.append(".")
    yield Paragraph(["Work in ", *words], list(_coverage(breakdown, work, unit)), strong=True)
    ranked = [op for op in breakdown.ops if op.saving_ns]
    ranked.sort(key=attrgetter("saving_ns"), reverse=True)
    title, headers = "Against the best", ["self", "GMAC/s", "of best", "could save"]
    if work.has_peaks:
        title, headers = "Against the roofline", ["self", "bound", "of limit", "could save"]
    rows = []
    for op in ranked[:top]:
        limit = (op.bound or "-") if work.has_peaks else rate(op.gmacs or 0)
        cells = [unit(op.own_ns), limit, Share(op.efficiency or 0), unit(op.saving_ns or 0)]
        rows.append(TableRow(Name(op.main_layer or op.name), cells, [mark(op.timing)]))
    if rows:
        yield marked_table(title, headers, rows, len(ranked))


def _coverage(breakdown: Breakdown, work: WorkSummary, unit: Unit) -> Iterator[Words]:
    """Yield notes on how much op time was matched to layers, and which limit the rates use."""
    total_ns = work.matched_ns + work.inserted_ns + work.unmatched_ns
    if not total_ns:
        yield ["The capture lists no single ops, so it may not show whether this is its model."]
        return

    def part(time_ns: int) -> str:
        return f"{percent(time_ns / total_ns)} ({unit(time_ns)})"

    text = f"Ops with {percent(work.matched_ns / total_ns)} of the ops' time have their layers."
    if not work.matched_ns:
        text = "No op names a layer, so nothing shows that this is the capture's model."
    if work.inserted_ns:
        copies = part(work.inserted_ns)
        text += f" Copies that the runtime added, which run no layer, take {copies}."
    if work.unmatched_ns and work.matched_ns:
        text += f" Ops that match no layer take {part(work.unmatched_ns)}."
    elif work.inserted_ns and work.matched_ns:
        text += " No op is unmatched."
    if work.uncounted_ns:
        text += f" The work of {unit(work.uncounted_ns)} could not be counted."
    if total_ns < _MOSTLY * breakdown.time_ns:
        text += f" The other {unit(breakdown.time_ns - total_ns)} are in no listed op."
    yield [text]
    if breakdown.macs is None:
        yield [
            "The model has a layer that cannot be counted, or an input of unknown shape. A sidecar "
            'can give shapes, as in "attributes": {"npu.input_shapes": "ids[1,128],mask[1,128]"}.'
        ]
    if not work.has_peaks and any(op.saving_ns for op in breakdown.ops):
        yield [
            "Each op is compared with the best of its kind in this run. Give --peak-gmacs and "
            "--peak-gbps to compare it with the chip's limit."
        ]
    elif work.has_peaks and not (work.peak_gmacs and work.peak_gbps):
        yield ["Give both --peak-gmacs and --peak-gbps to see which of them bounds each op."]
    elif work.has_peaks and any(op.macs and not op.bytes for op in breakdown.ops):
        yield ["Where an op's data type is unknown, its limit is that of computing alone."]
    above = sum((op.efficiency or 0) > 1 for op in breakdown.ops) if work.has_peaks else 0
    if above:
        yield [
            f"The roofline is beaten by {counted(above, 'op')}. Data may stay in a cache, or an op "
            "such as a reshape may move none, or the peaks may be too low."
        ]
