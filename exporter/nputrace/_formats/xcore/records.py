"""From blocks to records. Class rows and the total are sums of the node rows, not measurements."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import count

from nputrace._config import Settings
from nputrace._formats.common.console_log import CAPTURE_AGAIN, read_log
from nputrace._formats.interface import Resumable
from nputrace._formats.xcore.blocks import NODE_ROWS, Block, BlockParser
from nputrace._formats.xcore.spans import TICK_NS, WRAP, Graph, class_spans, unwrapped
from nputrace._input.lines import lines
from nputrace._input.source import Source
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.identity import Named, digest, digest_of_numbers
from nputrace._model.records import Record, Span, Tier, Timing, shared_op


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Resumable:
    ended: int = source.start.state or 0
    positions, graph = count(ended), None

    def to_records(block: Block, is_open: bool) -> Iterator[Record]:
        nonlocal ended, graph
        ended, block.open = ended + 1, is_open
        if block.ticks or block.classes or block.error:
            invoking = block.phase in (None, "invoke")
            if not (graph and graph.fits(block, invoking)):
                graph = Graph(block, invoking)
            yield from _records(block, graph, diagnostics)
        elif block.convs:
            cause = "there is only a Conv section, whose times cannot be trusted"
            remedy = "build the model with TFLMC_XCORE_PROFILE too"
            diagnostics.warn(Code.NO_INFERENCE, cause, remedy, block.line)
        elif block.total_ticks is None:
            cause = f"{block.phase}() stops before its first row"
            diagnostics.warn(Code.CUT_SHORT, cause, CAPTURE_AGAIN, block.line)

    parser = partial(BlockParser, positions, diagnostics)
    return read_log(lines(source, NODE_ROWS), parser, to_records, lambda: ended)


def _records(block: Block, graph: Graph, diagnostics: Diagnostics) -> Iterator[Record]:
    phase = block.phase or "invoke"
    name, tier = ("inference", Tier.INFERENCE) if phase == "invoke" else (phase, Tier.SETUP)
    _check_ticks(block, diagnostics)
    sums = Counter({o: sum(map(block.ticks.__getitem__, rows)) for o, rows in graph.rows.items()})
    total_ns, rows_missing = (
        _total_ticks(block) * TICK_NS,
        _rows_missing(block, graph, sums, diagnostics),
    )
    classes = class_spans(block.classes or []) if rows_missing or not block.ticks else []
    if not block.ticks and classes:
        root = Span(shared_op(name, tier, Timing.AVERAGED), total_ns, children=classes)
    else:
        length_ns = total_ns if rows_missing else None
        root = Span(shared_op(name, tier), length_ns, children=graph.spans(block))
    if block.total_ticks is not None:
        root.annotate({"npu.xcore.printed_ticks": block.total_ticks})
    if block.pid is not None:
        root.annotate({attr.PROCESS_PID: block.pid})

    summary_rows = block.classes and [
        Named("Class", operator=c.operator, calls=c.calls, ticks=c.ticks) for c in block.classes
    ]
    content = digest_of_numbers(block.ticks) if block.ticks else digest(summary_rows)
    record = Record(root, f"{block.position}.{phase}.{content}", line=block.line, error=block.error)
    record.draft_key = f"{block.position}.open"
    if not (block.error or block.total_ticks is not None or _summary_is_whole(block, sums)):
        _mark_unfinished(record, block, diagnostics)
    yield record
    if rows_missing and block.ticks and classes:
        op = shared_op(f"{phase} by operator", Tier.SUMMARY, Timing.AVERAGED)
        summary = Span(op, total_ns, children=classes)
        yield Record(
            summary, f"{record.key}.summary", None, block.line, record.error, record.pending
        )


def _mark_unfinished(record: Record, block: Block, diagnostics: Diagnostics) -> None:
    """Only 0.2.0 prints no total. Before 1.4.1, a node that fails just ends the block."""
    phase = block.phase or "invoke"
    if block.classes is None:
        record.error = f"{phase}() stops without its summary: it failed, or the log was cut"
    if block.open or block.classes is None:
        cause = f"{phase}() stops before its {'summary' if record.error else 'total'}"
        diagnostics.warn(Code.CUT_SHORT, cause, CAPTURE_AGAIN, block.last_line)
    if block.open:
        record.pending = f"{record.key}.{len(block.classes or ())}"
    if block.open and (record.error or not block.ticks):
        record.key = f"{block.position}.open"


def _total_ticks(block: Block) -> int:
    """The total adds up signed class rows in 64 bits, so it is short by each one that wrapped."""
    classes = block.classes or []
    if block.total_ticks is None:
        return sum(unwrapped(row.ticks) for row in classes)
    return max(block.total_ticks + WRAP * sum(row.ticks < 0 for row in classes), 0)


def _summary_is_whole(block: Block, sums: Counter[str]) -> bool:
    """Whether the class rows account for every node row."""
    printed = {row.operator: row.ticks for row in block.classes or ()}
    return bool(sums) and all(
        o in printed and (t - printed[o]) % WRAP == 0 for o, t in sums.items()
    )


def _rows_missing(block: Block, graph: Graph, sums: Counter[str], diagnostics: Diagnostics) -> bool:
    """Whether the summary covers more than the node rows do. Other disagreement is a warning."""
    # The last row of a log that ends here may have been cut.
    classes = (block.classes or [])[: -1 if block.open else None]
    differing = [row for row in classes if (row.ticks - sums[row.operator]) % WRAP]
    missing = any((row.calls or 0) > len(graph.rows.get(row.operator, ())) for row in classes)
    adds_up = block.total_ticks is None or (block.total_ticks - sums.total()) % WRAP == 0
    if adds_up and not (differing or missing):
        return False
    counted = bool(classes) and all(row.calls is not None for row in classes)
    if _total_ticks(block) >= sum(map(unwrapped, block.ticks)) and (missing or not counted):
        if block.ticks and not block.elided:
            cause = "the summary counts nodes that have no row, so their time is a gap"
            remedy = "check that the console drops no lines"
            diagnostics.warn(Code.MISSING_DETAIL, cause, remedy, block.line)
        return True
    what = differing[0].operator if differing else "the total"
    cause = f"the node rows do not add up to the summary's figure for {what}"
    diagnostics.warn(Code.INCONSISTENT, cause, "the node rows were used", block.line)
    return False


def _check_ticks(block: Block, diagnostics: Diagnostics) -> None:
    ticks = block.ticks or [row.ticks for row in block.classes or ()]
    if ticks and not any(ticks):
        cause = "every tick count is 0, as in a build for a PC, which reads no timer"
        diagnostics.warn(Code.MISSING_DETAIL, cause, "run the model on an xcore", block.line)
    if min(ticks, default=0) < 0:
        cause = "a count of over 21.47 s overflowed, and was printed as negative"
        remedy = "2^32 ticks were added, which is right up to 42.95 s"
        diagnostics.warn(Code.REPAIRED, cause, remedy, block.line)
