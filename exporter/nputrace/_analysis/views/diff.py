"""A comparison, for people."""

from collections.abc import Iterator

from nputrace._analysis.diff import Change, Comparison, Side, Status, is_above
from nputrace._analysis.significance import CONFIDENCE
from nputrace._analysis.units import Unit, count, percent
from nputrace._analysis.views.blocks import Block, Heading, Name, Paragraph, Row, Table, Words
from nputrace._analysis.views.summary import captures_named, mark, marked_table, op_named


def diff_view(
    comparison: Comparison,
    top: int,
    paths: tuple[str, str] | None = None,
    fail_above: float | None = None,
) -> Iterator[Block]:
    """Without `paths`, the sides are named by their captures."""
    base, new = comparison.base, comparison.new
    unit = Unit.for_latency(max(base.typical_ns, new.typical_ns))
    before, after = map(captures_named, zip(paths) if paths else (base.captures, new.captures))
    yield Heading(["From ", *before, " to ", *after])
    details = [_noise(comparison), *_gate(comparison, fail_above), *_findings(base, new)]
    yield Paragraph([_verdict(comparison, unit)], [[line] for line in details], strong=True)
    if comparison.interval:
        headers = ["inferences", "typical", "median", "p90", "p99"]
        yield Table("Latency", headers, [_latency("base", base, unit), _latency("new", new, unit)])
    tables = {"Levels": comparison.levels, "Op types": comparison.op_types, "Ops": comparison.ops}
    for title, changes in tables.items():
        if changes:
            yield from _changes(title, changes, unit, top)
    if notes := list(_notes(comparison)):
        yield Paragraph(["Notes"], [[note] for note in notes], strong=True)


def _verdict(comparison: Comparison, unit: Unit) -> str:
    verdict = {Status.SLOWER: "Slower", Status.FASTER: "Faster"}.get(comparison.status)
    verdict = verdict or ("Within noise" if comparison.interval else "No change")
    before, after = (unit(side.typical_ns) for side in (comparison.base, comparison.new))
    return f"{verdict}: from {before} to {after}, {percent(comparison.change, signed=True)}"


def _noise(comparison: Comparison) -> str:
    if comparison.interval:
        low, high = (percent(edge, signed=True) for edge in comparison.interval)
        return f"With {CONFIDENCE:.0%} confidence, the change is between {low} and {high}."
    sides = {"the base": comparison.base, "the new run": comparison.new}
    lone = [name for name, side in sides.items() if not side.latency or side.latency.inferences < 2]
    who = lone[0] if len(lone) == 1 else "each side"
    return f"There is only one figure for {who}, so noise cannot be told from a change."


def _gate(comparison: Comparison, fail_above: float | None) -> Iterator[str]:
    if comparison.regression:
        yield f"This is a regression: the limit is +{fail_above:g}%."
    elif is_above(comparison.change, fail_above):
        yield f"It is above the limit of +{fail_above:g}%, but within noise. Run more inferences."
    elif fail_above is not None:
        yield f"It is within the limit of +{fail_above:g}%."


def _findings(base: Side, new: Side) -> Iterator[str]:
    for label, here, there in (("Findings that are gone", base, new), ("New findings", new, base)):
        if codes := [code for code in here.findings if code not in there.findings]:
            yield f"{label}: {', '.join(codes)}."


def _latency(name: str, side: Side, unit: Unit) -> Row:
    latency = side.latency
    assert latency
    times_ns = side.typical_ns, latency.median_ns, latency.p90_ns, latency.p99_ns
    return Row(name, [count(latency.inferences), *map(unit, times_ns)])


def _changes(title: str, changes: list[Change], unit: Unit, top: int) -> Iterator[Block]:
    is_tested = any(one.interval_ns for one in changes)
    rows = []
    for one in changes[:top]:
        base = "-" if one.status is Status.APPEARED else unit(one.base_ns)
        new = "-" if one.status is Status.VANISHED else unit(one.new_ns)
        cells = [base, new, unit(one.effect_ns, signed=True)]
        if one.interval_ns:
            cells.append(unit((one.interval_ns[1] - one.interval_ns[0]) / 2))
        tags = [one.place, _event(one), mark(one.timing)]
        rows.append(Row(op_named(one.name, one.type), cells, tags))
    yield marked_table(title, ["base", "new", "effect", *["±"] * is_tested], rows, len(changes))
    if fusions := [_fusion(one) for one in changes[:top] if one.members]:
        yield Paragraph(["Fused and split"], fusions, strong=True)


def _event(change: Change) -> str | None:
    """The sign of the effect says slower or faster."""
    if change.status not in (Status.SLOWER, Status.FASTER, Status.SAME):
        return change.status.value
    if change.base_calls != change.new_calls:
        return f"{count(change.base_calls)} to {count(change.new_calls)} calls"
    return None


def _fusion(change: Change) -> Words:
    members = [piece for name in change.members for piece in (", ", Name(name))][1:]
    return [Name(change.name), " was " if change.status is Status.FUSED else " is now ", *members]


def _notes(comparison: Comparison) -> Iterator[str]:
    base, new = comparison.base, comparison.new
    for label, side, other in (("Base", base, new), ("New", new, base)):
        if side.failed:
            yield f"{label}: {side.failed:,} of its inferences failed, and are left out."
        yield from (f"{label}: {note}" for note in side.notes if note not in other.notes)
    yield from (note for note in base.notes if note in new.notes)
    if comparison.ops is None and comparison.op_types:
        yield "Ops are compared by type, since a side does not list them all."
    changes = [*comparison.levels, *comparison.op_types]
    if comparison.interval and not all(one.interval_ns for one in changes):
        yield "A side has only one figure for each row of the tables, so they may show noise."
