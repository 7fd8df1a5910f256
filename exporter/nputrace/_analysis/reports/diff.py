"""Lay out the text and tables that `diff` prints."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from nputrace._analysis.comparison.changed_rows import Status
from nputrace._analysis.comparison.context_changes import Difference
from nputrace._analysis.comparison.diff import Comparison, Diff, Side
from nputrace._analysis.comparison.input_shapes import ShapeChange
from nputrace._analysis.inference.llm_phases import Phase
from nputrace._analysis.reports.blocks import (
    Block,
    Heading,
    Name,
    Paragraph,
    ReportTable,
    TableRow,
    Words,
)
from nputrace._analysis.reports.changed_rows import has_paired_ops, rows_view
from nputrace._analysis.reports.common import (
    captures_named,
    details_note,
    largest,
    listed,
    subjects,
    whose,
)
from nputrace._analysis.reports.verdict import verdict_view, verdict_word
from nputrace._model.units import Unit, count, counted, percent

_MOST_NAMES = 3

_Shown = TypeVar("_Shown")


def worst_first(
    found: Diff,
    top: int,
    paths: tuple[str, str] | None,
    in_full: Callable[[Comparison, int, tuple[str, str] | None], Iterable[_Shown]],
) -> Iterator[Block | _Shown]:
    """Yield the whole report of a diff, using `in_full` to lay out one comparison.

    If several models were compared, an overview with a row for each comes first, and then the worst
    `top` in full.
    """
    comparisons = found.comparisons
    # A language model's decode follows its prefill, and has the same subject.
    firsts = [c.new for c in comparisons if c.phase is not Phase.DECODE]
    if len(firsts) <= 1:
        yield from (block for c in comparisons for block in in_full(c, top, paths))
        yield from _unmatched(found) if comparisons else ()
        return
    names, lines, subject = iter(subjects(firsts)), [], Name()
    for comparison in comparisons:
        if comparison.phase is not Phase.DECODE:
            subject = next(names)
        lines.append((comparison, _line(comparison, subject)))
    lines.sort(key=lambda line: _badness(line[0]), reverse=True)
    ranked, rows = zip(*lines, strict=True)
    yield from _unmatched(found)
    yield ReportTable("Model and board, worst first", ["base", "new", "change"], rows)
    if _may_be_repeats(comparisons):
        yield Paragraph(["If these are runs of one model, give --model to judge them together."])
    shown = ranked if len(ranked) <= top else [c for c in ranked if _is_news(c)][:top]
    yield from (block for comparison in shown for block in in_full(comparison, top, None))
    yield from details_note(len(ranked) - len(shown))


def _may_be_repeats(comparisons: list[Comparison]) -> bool:
    """Whether these comparisons look like repeated runs of one model, to combine with `--model`.

    Judging each pair separately gives noise more chances to fail a gate.
    """
    kinds = {
        (c.new.format, c.new.model, c.new.board, c.new.rank, c.shared_ops) for c in comparisons
    }
    return len(kinds) == 1 and all(c.shared_ops and c.new.runs == 1 for c in comparisons)


def _unmatched(found: Diff) -> Iterator[Paragraph]:
    """Yield a paragraph that names the runs which only one side has.

    The error on standard error is not enough, since a pull-request comment does not show it.
    """
    for side, label in (("base", "the base"), ("new", "the new run")):
        if paths := [lone.captures[0] for lone in found.unmatched if lone.side == side]:
            names = listed(paths, _MOST_NAMES)
            yield Paragraph([f"Not compared, since only {label} has it: ", *names, "."])


def _badness(comparison: Comparison) -> tuple[bool, bool, bool, bool, float]:
    fell_back = bool(comparison.lost_devices or comparison.new_fallbacks)
    is_slower, change = comparison.status is Status.SLOWER, comparison.change or 0
    return comparison.regression, fell_back, is_slower, comparison.inconclusive, change


def _is_news(comparison: Comparison) -> bool:
    return any(_badness(comparison)[:-1]) or comparison.status is Status.FASTER


def _line(comparison: Comparison, subject: Name) -> TableRow:
    times_ns = comparison.base.typical_ns, comparison.new.typical_ns
    if comparison.pairing:  # which the change rests on
        times_ns = comparison.pairing.base_ns, comparison.pairing.new_ns
    change = "-" if comparison.change is None else percent(comparison.change, signed=True)
    cells = [*map(Unit.for_latency(max(times_ns)), times_ns), change]
    tags = [
        comparison.phase,
        "shape by shape" if comparison.shapes else None,
        "regression" if comparison.regression else verdict_word(comparison).lower(),
        *(Name(f"lost {device}") for device in comparison.lost_devices),
        "new fallback" if comparison.new_fallbacks and not comparison.lost_devices else None,
    ]
    return TableRow(subject, cells, tags)


def diff_view(
    comparison: Comparison, top: int, paths: tuple[str, str] | None = None
) -> Iterator[Block]:
    """Lay out one comparison. Without `paths`, the sides are named by their captures."""
    base, new = comparison.base, comparison.new
    unit = unit_of(comparison)
    captures = ([paths[0]], [paths[1]]) if paths else (base.captures, new.captures)
    before, after = map(captures_named, captures)
    sides = after if before == after and not paths else ["From ", *before, " to ", *after]
    phase = [f": {comparison.phase}"] if comparison.phase else []
    yield Heading([*sides, *(() if paths else whose(new)), *phase])
    if lost := listed(comparison.lost_devices, _MOST_NAMES):
        words = ["An accelerator is lost: nothing runs on ", *lost, " any more."]
        yield Paragraph(words, strong=True)
    yield verdict_view(comparison, unit)
    if causes := list(_causes(comparison)):
        yield Paragraph(["What is different"], causes, strong=True)
    if comparison.shapes:
        yield _shapes(comparison.shapes, unit, top)
    elif base.latency and new.latency and comparison.interval:
        yield _latency(base, new, unit)
    yield from rows_view(comparison, unit, top)
    if notes := list(_notes(comparison)):
        yield Paragraph(["Notes"], [[note] for note in notes], strong=True)


def unit_of(comparison: Comparison) -> Unit:
    return Unit.for_latency(max(comparison.base.typical_ns, comparison.new.typical_ns))


def _causes(comparison: Comparison) -> Iterator[Words]:
    base, new = comparison.base, comparison.new
    if base.format != new.format:
        yield [f"The sides ran on different runtimes, {base.format} and {new.format}."]
    if comparison.shared_ops == 0:
        how = " Ops are paired only by their type and order." * has_paired_ops(comparison)
        yield [f"The sides share no ops by name, so they may be different models.{how}"]
    if (shapes := comparison.input) and comparison.shapes:
        mix = f"The mix of inputs has {shapes.ratio:.3g} times the elements."
        yield [f"{mix} The times of ops include that, but the verdict does not."]
    elif shapes:
        size = "longer" if shapes.ratio > 1 else "shorter" if shapes.ratio < 1 else "another shape"
        agrees = comparison.status is (Status.SLOWER if shapes.ratio > 1 else Status.FASTER)
        cause = "The likely cause: the" if agrees and shapes.ratio != 1 else "The"
        usual = [", from ", Name(shapes.before), " to ", Name(shapes.after)]
        ratio = f", with {shapes.ratio:.3g} times the elements."
        yield [f"{cause} input is {size}", *usual * (shapes.before != shapes.after), ratio]
    if names := list(dict.fromkeys(comparison.new_fallbacks)):
        yield ["New fallback: ", *listed(names, _MOST_NAMES), "."]
    differences = [d for change in comparison.ops or () for d in change.differences]
    for name, ops in Counter(d.name for d in differences if d.name != "fallback").items():
        [(commonest, times)] = Counter(d for d in differences if d.name == name).most_common(1)
        lead = f"{counted(ops, 'op')} changed {name.replace('_', ' ')}"
        yield [lead, ", " if times == ops else f", {times:,} of them ", *_from_to(commonest), "."]
    for attribute in comparison.attributes:
        yield [Name(attribute.name), " changed ", *_from_to(attribute), "."]


def _from_to(difference: Difference) -> Words:
    values = difference.before, difference.after
    before, after = ("nothing" if value is None else Name(value) for value in values)
    return ["from ", before, " to ", after]


def _latency(base: Side, new: Side, unit: Unit) -> ReportTable:
    fewest = min(side.latency.inferences for side in (base, new) if side.latency)
    rows = []
    for name, side in (("base", base), ("new", new)):
        assert side.latency
        cells = {"inferences": count(side.latency.inferences)}
        if base.failed or new.failed:
            cells["failed"] = count(side.failed)
        cells["typical"] = unit(side.typical_ns)
        if base.best_ns and new.best_ns:
            cells["best case"] = unit(side.best_ns or 0)
        cells |= {tail: unit(time_ns) for tail, time_ns in side.latency.tails_ns(fewest).items()}
        rows.append(TableRow(name, list(cells.values())))
    return ReportTable("Latency", list(cells), rows)


def _shapes(shapes: list[ShapeChange], unit: Unit, top: int) -> ReportTable:
    """Build the table of latency by input shape, for the shapes whose total time changed most."""

    def effect_ns(row: ShapeChange) -> int:
        change_ns = row.new_ns - row.base_ns if row.base_ns and row.new_ns else 0
        return abs(change_ns) * row.new_inferences

    rows = []
    for row in largest(shapes, top, effect_ns):
        times = [unit(time_ns) if time_ns else "-" for time_ns in (row.base_ns, row.new_ns)]
        change = percent(row.new_ns / row.base_ns - 1, True) if row.base_ns and row.new_ns else "-"
        inferences = f"{row.base_inferences:,} and {row.new_inferences:,}"
        rows.append(TableRow(Name(row.shape), [inferences, *times, change]))
    headers = ["inferences", "base", "new", "change"]
    return ReportTable("Typical latency by input", headers, rows, len(shapes) - len(rows))


def _notes(comparison: Comparison) -> Iterator[str]:
    base, new = comparison.base, comparison.new
    for label, side, other in (("Base", base, new), ("New", new, base)):
        if side.failed:
            yield f"{label}: {side.failed:,} of its inferences failed, and are left out."
        yield from (f"{label}: {note}" for note in side.notes if note not in other.notes)
    yield from (note for note in base.notes if note in new.notes)
    is_within_spread = comparison.interval and comparison.interval[0] < 0
    is_one_average = any(side.printed and side.runs == 1 for side in (base, new))
    if comparison.status is Status.SLOWER and is_within_spread and is_one_average:
        yield "A profiler's average is held against the limit as it stands, whatever its spread."
    if (base.separate_pass or new.separate_pass) and comparison.op_types:
        yield "The ops were timed in a separate pass, so their effects do not add up to the change."
    if comparison.ops is None and comparison.op_types:
        yield "Ops are compared by type, since a side does not list them all."
    changes = [*comparison.levels, *comparison.op_types]
    if comparison.interval and not all(change.interval_ns for change in changes):
        yield "A side has only one figure for each row of the tables, so they may show noise."
