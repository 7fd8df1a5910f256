"""A comparison, for people."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import starmap

from nputrace._analysis.causes import Difference
from nputrace._analysis.diff import Change, Comparison, Diff, ModuleChange, Side, Status
from nputrace._analysis.gates import GateResult, Outcome
from nputrace._analysis.significance import CONFIDENCE
from nputrace._analysis.units import Unit, count, counted, percent
from nputrace._analysis.views.blocks import Block, Heading, Name, Paragraph, Row, Table, Words
from nputrace._analysis.views.parts import (
    budget_words,
    captures_named,
    details_note,
    largest,
    listed,
    mark,
    marked_table,
    op_named,
    subjects,
    whose,
)
from nputrace._model.hints import FindingCode

_MOST_NAMES = 3
#: An op that differs in one of these is shown even beyond `top`.
_ALWAYS_SHOWN = ("device", "fallback", "kernel")


def diffs_view(found: Diff, top: int, paths: tuple[str, str] | None = None) -> Iterator[Block]:
    """Of several, a line for each, and then in full the worst `top` that have something to say."""
    comparisons = found.comparisons
    if len(comparisons) == 1:
        yield from diff_view(comparisons[0], top, paths)
        yield from _unmatched(found)
    elif comparisons:
        named = zip(comparisons, subjects([c.new for c in comparisons]), strict=True)
        lines = sorted(named, key=lambda line: _badness(line[0]), reverse=True)
        ranked, rows = [comparison for comparison, _ in lines], list(starmap(_line, lines))
        yield Table("Model and board, worst first", ["base", "new", "change"], rows)
        yield from _unmatched(found)
        shown = ranked if len(ranked) <= top else [c for c in ranked if _is_news(c)][:top]
        yield from (block for comparison in shown for block in diff_view(comparison, top))
        yield from details_note(len(ranked) - len(shown))


def _unmatched(found: Diff) -> Iterator[Paragraph]:
    """Standard error says so too, but a pull request shows only this."""
    for side, label in (("base", "the base"), ("new", "the new run")):
        if paths := [lone.captures[0] for lone in found.unmatched if lone.side == side]:
            yield Paragraph(
                [f"Not compared, since only {label} has it: ", *listed(paths, _MOST_NAMES), "."]
            )


def _badness(comparison: Comparison) -> tuple[bool, bool, bool, bool, float]:
    fell_back = bool(comparison.lost_devices or comparison.new_fallbacks)
    is_slower = comparison.status is Status.SLOWER
    return comparison.regression, fell_back, is_slower, comparison.inconclusive, comparison.change


def _is_news(comparison: Comparison) -> bool:
    return any(_badness(comparison)[:-1]) or comparison.status is Status.FASTER


def _line(comparison: Comparison, subject: Name) -> Row:
    times_ns = comparison.base.typical_ns, comparison.new.typical_ns
    cells = [*map(Unit.for_latency(max(times_ns)), times_ns), percent(comparison.change, True)]
    tags = [
        "regression" if comparison.regression else _verdict(comparison).lower(),
        *(Name(f"lost {device}") for device in comparison.lost_devices),
        "new fallback" if comparison.new_fallbacks and not comparison.lost_devices else None,
    ]
    return Row(subject, cells, tags)


def diff_view(
    comparison: Comparison, top: int, paths: tuple[str, str] | None = None
) -> Iterator[Block]:
    """Without `paths`, the sides are named by their captures."""
    base, new = comparison.base, comparison.new
    unit = Unit.for_latency(max(base.typical_ns, new.typical_ns))
    captures = ([paths[0]], [paths[1]]) if paths else (base.captures, new.captures)
    before, after = map(captures_named, captures)
    sides = after if before == after and not paths else ["From ", *before, " to ", *after]
    yield Heading([*sides, *(() if paths else whose(new))])
    if lost := listed(comparison.lost_devices, _MOST_NAMES):
        words = ["An accelerator is lost: nothing runs on ", *lost, " any more."]
        yield Paragraph(words, strong=True)
    times = f"from {unit(base.typical_ns)} to {unit(new.typical_ns)}"
    verdict = f"{_verdict(comparison)}:"
    if comparison.regression and comparison.status is not Status.SLOWER:
        verdict = "A gate fails. The typical latency goes"
    headline = f"{verdict} {times}, {percent(comparison.change, signed=True)}"
    gates = (_gate(gate, comparison.change) for gate in comparison.gates)
    yield Paragraph([headline], [[_noise(comparison)], *gates, *_findings(comparison)], strong=True)
    if causes := list(_causes(comparison)):
        yield Paragraph(["What is different"], causes, strong=True)
    if base.latency and new.latency and comparison.interval:
        headers = ["inferences", "typical", "median", "p90", "p99"]
        yield Table("Latency", headers, [_latency("base", base, unit), _latency("new", new, unit)])
    if comparison.modules:
        yield _modules(comparison.modules, unit, top)
    tables = {"Levels": comparison.levels, "Op types": comparison.op_types, "Ops": comparison.ops}
    for title, changes in tables.items():
        if changes:
            # Beside ops, the levels have only their own times, and are not meant to add up.
            is_whole = changes is not comparison.levels or not comparison.op_types
            total_ns = comparison.mean_change_ns if is_whole else None
            yield from _changes(title, changes, total_ns, unit, top)
    if notes := list(_notes(comparison)):
        yield Paragraph(["Notes"], [[note] for note in notes], strong=True)


def _verdict(comparison: Comparison) -> str:
    if comparison.status is not Status.SAME:
        return comparison.status.value.capitalize()
    if comparison.inconclusive:
        return "Inconclusive"
    return "Within noise" if comparison.interval else "No change"


def _noise(comparison: Comparison) -> str:
    if comparison.interval:
        low, high = (percent(edge, signed=True) for edge in comparison.interval)
        is_open = comparison.inconclusive and all(g.gate != "change" for g in comparison.gates)
        advice = " Run more inferences; --fail-above says how many." * is_open
        return f"With {CONFIDENCE:.0%} confidence, the change is between {low} and {high}.{advice}"
    sides = {"the base": comparison.base, "the new run": comparison.new}
    lone = [name for name, side in sides.items() if not _has_spread(side)]
    who = lone[0] if len(lone) == 1 else "each side"
    return f"There is only one figure for {who}, so noise cannot be told from a change."


def _has_spread(side: Side) -> bool:
    stats = side.latency or side.printed
    return bool(stats and (stats.inferences or 0) > 1 and stats.stdev_ns is not None)


def _gate(gate: GateResult, change: float) -> Words:
    if gate.gate == "budget":
        return budget_words(gate)
    if gate.gate == "fallback":
        return {
            Outcome.FAILED: ["This is a regression: no new fallback is allowed."],
            Outcome.UNAVAILABLE: ["Fallback cannot be checked: the new run lists no ops."],
        }.get(gate.outcome, ["There is no new fallback."])
    limit = f"+{gate.limit * 100:g}%"
    if gate.value is None:
        return [f"The {gate.statistic} cannot be checked: a side lists no single inferences."]
    tail, value = "", percent(gate.value, signed=True)
    if gate.statistic != "typical":
        tail = f"The {gate.statistic} changed by {value}. "
    elif gate.value != change:
        tail = f"The quick inferences and the slow ones each changed by {value} or more. "
    if gate.outcome is Outcome.FAILED:
        return [f"{tail}This is a regression: the limit is {limit}."]
    if gate.outcome is Outcome.PASSED:
        return [f"{tail}It is within the limit of {limit}."]
    needed = f"About {gate.inferences_needed:,} inferences a side would settle it."
    return [f"{tail}It is inconclusive: both no change and the limit of {limit} fit. {needed}"]


def _findings(comparison: Comparison) -> Iterator[Words]:
    """A run that is wholly on the CPU has no fallback finding, and that is no good news."""
    before, after = comparison.base.findings, comparison.new.findings
    after_all = [*after, FindingCode.FALLBACK] if comparison.lost_devices else after
    for label, here, there in (
        ("Findings that are gone", before, after_all),
        ("New findings", after, before),
    ):
        if codes := [code for code in here if code not in there]:
            yield [f"{label}: {', '.join(codes)}."]


def _causes(comparison: Comparison) -> Iterator[Words]:
    if shapes := comparison.input:
        size = "longer" if shapes.ratio > 1 else "shorter" if shapes.ratio < 1 else "another shape"
        agrees = comparison.status is (Status.SLOWER if shapes.ratio > 1 else Status.FASTER)
        cause = "The likely cause: the" if agrees and shapes.ratio != 1 else "The"
        usual = [", from ", Name(shapes.before), " to ", Name(shapes.after)]
        ratio = f", with {shapes.ratio:.3g} times the elements."
        yield [f"{cause} input is {size}", *usual * (shapes.before != shapes.after), ratio]
    if names := comparison.new_fallbacks:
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


def _latency(name: str, side: Side, unit: Unit) -> Row:
    latency = side.latency
    assert latency
    times_ns = side.typical_ns, latency.median_ns, latency.p90_ns, latency.p99_ns
    return Row(name, [count(latency.inferences), *map(unit, times_ns)])


def _modules(modules: list[ModuleChange], unit: Unit, top: int) -> Table:
    """Changes inside a module may cancel out, so each ranks with the largest one inside it."""
    sizes: dict[tuple[str, ...], int] = {}
    for module in modules:
        for depth in range(1, len(module.path) + 1):
            path = module.path[:depth]
            sizes[path] = max(sizes.get(path, 0), abs(module.effect_ns))
    rows = [
        Row(
            Name(m.path[-1]),
            [unit(m.base_ns), unit(m.new_ns), unit(m.effect_ns, True)],
            depth=len(m.path) - 1,
        )
        for m in largest(modules, top, lambda module: sizes[module.path])
    ]
    return marked_table("Modules", ["base", "new", "effect"], rows, len(modules))


def _changes(
    title: str, changes: list[Change], total_ns: int | None, unit: Unit, top: int
) -> Iterator[Block]:
    shown = changes[:top] + _beyond_top(changes[top:], top)
    is_tested = any(change.interval_ns for change in changes)
    rows = []
    for change in shown:
        base = "-" if change.status is Status.APPEARED else unit(change.base_ns)
        new = "-" if change.status is Status.VANISHED else unit(change.new_ns)
        cells = [base, new, unit(change.effect_ns, signed=True)]
        if change.interval_ns:
            cells.append(unit((change.interval_ns[1] - change.interval_ns[0]) / 2))
        rows.append(Row(op_named(change.name, change.type), cells, list(_tags(change))))
    table = marked_table(title, ["base", "new", "effect", *["±"] * is_tested], rows, len(changes))
    rest_ns = 0 if total_ns is None else total_ns - sum(change.effect_ns for change in shown)
    if unit(abs(rest_ns), signed=True) != unit(0, signed=True):
        rest = Row("everything else", ["", "", unit(rest_ns, signed=True), *[""] * is_tested])
        table = replace(table, rows=[*table.rows, rest])
    yield table
    if fusions := [_fusion(change) for change in shown if change.members]:
        yield Paragraph(["Fused and split"], fusions, strong=True)


def _beyond_top(changes: list[Change], top: int) -> list[Change]:
    """Those that run differently. When very many do, the list of causes has counted them."""
    differing = [change for change in changes if change.differences]
    if len(differing) <= top:
        return differing
    return [c for c in differing if any(d.name in _ALWAYS_SHOWN for d in c.differences)][:top]


def _tags(change: Change) -> Iterable[str | None]:
    """The sign of the effect says slower or faster."""
    yield change.place and Name(change.place)
    if change.status not in (Status.SLOWER, Status.FASTER, Status.SAME):
        yield change.status.value
        yield change.new_device and Name(f"on {change.new_device}")
    elif change.base_calls != change.new_calls:
        yield f"{count(change.base_calls)} to {count(change.new_calls)} calls"
    for difference in change.differences:
        if difference.name == "fallback":
            yield "new fallback" if difference.after == "true" else "no longer fallback"
        elif difference.name == "type":
            yield Name(f"was {difference.before}")
        else:
            yield Name(f"{difference.before} to {difference.after}")
    yield "uncertain" if change.uncertain else None
    yield mark(change.timing)


def _fusion(change: Change) -> Words:
    verb = " was " if change.status is Status.FUSED else " is now "
    return [Name(change.name), verb, *listed(change.members)]


def _notes(comparison: Comparison) -> Iterator[str]:
    base, new = comparison.base, comparison.new
    for label, side, other in (("Base", base, new), ("New", new, base)):
        if side.failed:
            yield f"{label}: {side.failed:,} of its inferences failed, and are left out."
        yield from (f"{label}: {note}" for note in side.notes if note not in other.notes)
    yield from (note for note in base.notes if note in new.notes)
    is_within_spread = comparison.interval and comparison.interval[0] < 0
    if comparison.status is Status.SLOWER and is_within_spread and (base.printed or new.printed):
        yield "A profiler's average is held against the limit as it stands, whatever its spread."
    if comparison.ops is None and comparison.op_types:
        yield "Ops are compared by type, since a side does not list them all."
    changes = [*comparison.levels, *comparison.op_types]
    if comparison.interval and not all(change.interval_ns for change in changes):
        yield "A side has only one figure for each row of the tables, so they may show noise."
