"""The tables of a comparison: the modules, levels, op types and ops that changed."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from nputrace._analysis.comparison.changed_rows import (
    MUCH,
    UNATTRIBUTED,
    ModuleChange,
    RowChange,
    Status,
)
from nputrace._analysis.comparison.diff import Comparison
from nputrace._analysis.inference.totals import least_certain
from nputrace._analysis.reports.blocks import Block, Name, Paragraph, ReportTable, TableRow, Words
from nputrace._analysis.reports.common import largest, listed, mark, marked_table, op_named
from nputrace._model.units import Unit, count, counted

#: An op that differs in one of these is shown even beyond `top`.
_ALWAYS_SHOWN = ("device", "fallback", "kernel")
_MOST_MEMBERS = 8
#: A module is shown if it changed by this much of what the most changed one did.
_LEAST_MODULE = 0.05


class Listing(NamedTuple):
    """One table of a diff report: the changed levels, op types or ops that it shows."""

    title: str
    shown: list[RowChange]
    out_of: int
    #: The change of the mean latency, if the effects of all the rows add up to it.
    total_ns: int | None
    has_best: bool

    @property
    def rest_ns(self) -> int:
        """The part of the change in mean latency that the shown rows do not account for."""
        return 0 if self.total_ns is None else self.total_ns - sum(c.effect_ns for c in self.shown)


def rows_view(comparison: Comparison, unit: Unit, top: int) -> Iterator[Block]:
    if _comparable_ops(comparison) and not comparison.ops_changed_alike:
        timing = mark(least_certain(op.timing for op in comparison.ops or ()))
        yield from _modules(comparison.modules, timing, unit, top)
    for listing in listings(comparison, top):
        if listing.out_of == 1:
            yield Paragraph([f"{listing.title}: ", *_sentence(listing.shown[0], unit)])
        else:
            yield _table(listing, _columns(comparison, listing), unit)
        if fusions := [_fusion(change) for change in listing.shown if change.members]:
            yield Paragraph(["Fused and split"], fusions, strong=True)


def listings(comparison: Comparison, top: int) -> Iterator[Listing]:
    """Yield a diff's tables of changed levels, op types and ops.

    The op types are left out if they would only repeat the ops.
    """
    levels = [
        replace(level, name="unattributed") if level.name == UNATTRIBUTED else level
        for level in comparison.levels
        # A partition's time is all in its ops, so its row would show it as taking none.
        if level.base_ns or level.new_ns
    ]
    types, ops = comparison.op_types, _comparable_ops(comparison)
    is_by_layers = any(op.layers for op in ops)
    # Two runtimes have different names for the same types.
    is_translated = is_by_layers and comparison.base.format != comparison.new.format
    if is_translated or _repeats_ops(types, ops):
        types = []
    tables = {"Levels": levels, "Op types": types, "Layers" if is_by_layers else "Ops": ops}
    for title, changes in tables.items():
        # Beside ops, the levels have only their self times, and are not meant to add up.
        is_whole = changes is not levels or not (types or ops)
        is_whole &= not (comparison.base.separate_pass or comparison.new.separate_pass)
        total_ns = comparison.mean_change_ns if is_whole else None
        if worth := _worth_showing(changes, comparison, top):
            shown = worth[:top] + _beyond_top(worth[top:], top)
            yield Listing(title, shown, len(worth), total_ns, changes is not types or not ops)


def _comparable_ops(comparison: Comparison) -> list[RowChange]:
    is_related = comparison.shared_ops or has_paired_ops(comparison)
    return (comparison.ops or []) if is_related else []


def has_paired_ops(comparison: Comparison) -> bool:
    return any(op.status not in (Status.APPEARED, Status.VANISHED) for op in comparison.ops or ())


def _repeats_ops(types: list[RowChange], ops: list[RowChange]) -> bool:
    def times(rows: list[RowChange]) -> list[tuple[str, int, int]]:
        return sorted((row.type or row.name, row.base_ns, row.new_ns) for row in rows)

    return times(types) == times(ops) or len(types) == len(ops) == 1


def _worth_showing(changes: list[RowChange], comparison: Comparison, top: int) -> list[RowChange]:
    """Leave out the rows that noise could explain, unless they account for much of the change.

    Ops whose type, shape or the like changed are kept too, if they are few or together account for
    much of a real change.
    """

    def is_much(*rows: RowChange) -> bool:
        return abs(sum(row.effect_ns for row in rows)) > MUCH * abs(comparison.mean_change_ns)

    differing = [change for change in changes if change.differences]
    is_real = comparison.status is not Status.SAME
    shows_differing = len(differing) <= top or (is_real and is_much(*differing))
    return [
        change
        for change in changes
        if not change.uncertain
        or (change.status is not Status.SAME and is_much(change))
        or (shows_differing and change.differences)
        or change.members
        or _is_always_shown(change)
    ]


def _is_always_shown(change: RowChange) -> bool:
    return any(difference.name in _ALWAYS_SHOWN for difference in change.differences)


def _beyond_top(changes: list[RowChange], top: int) -> list[RowChange]:
    """Choose the rows to show although `--top` cut them off: ops whose type, shape or such changed.

    If there are more than `top` of those, only ops with another device, kernel or fallback are
    shown.
    """
    differing = [change for change in changes if change.differences]
    return differing if len(differing) <= top else list(filter(_is_always_shown, differing))[:top]


def _columns(comparison: Comparison, listing: Listing) -> list[str]:
    """Choose a table's columns.

    The margin of error is shown only if each side has several runs, since the spread within one run
    says nothing of how two builds differ.
    """
    columns = ["base", "new"]
    if listing.has_best and any(c.base_best_ns or c.new_best_ns for c in listing.shown):
        columns += ["base best", "new best"]
    is_between_runs = min(comparison.base.runs, comparison.new.runs) > 1
    return [*columns, "effect", "±"] if is_between_runs else [*columns, "effect"]


def _cells(change: RowChange, unit: Unit) -> dict[str, str]:
    times_ns = {
        "base": None if change.status is Status.APPEARED else change.base_ns,
        "new": None if change.status is Status.VANISHED else change.new_ns,
        "base best": change.base_best_ns,
        "new best": change.new_best_ns,
        "±": None,
    }
    if change.interval_ns and None not in (times_ns["base"], times_ns["new"]):
        times_ns["±"] = round((change.interval_ns[1] - change.interval_ns[0]) / 2)
    cells = {name: "-" if ns is None else unit(ns) for name, ns in times_ns.items()}
    return cells | {"effect": unit(change.effect_ns, signed=True)}


def change_row(change: RowChange, columns: list[str], unit: Unit) -> TableRow:
    name, cells = op_named(change.name, change.type), _cells(change, unit)
    return TableRow(name, [cells[column] for column in columns], list(_tags(change)))


def _table(listing: Listing, columns: list[str], unit: Unit) -> ReportTable:
    rows = [change_row(change, columns, unit) for change in listing.shown]
    table = marked_table(listing.title, columns, rows, listing.out_of)
    if not (rest_ns := listing.rest_ns):
        return table
    cells = [unit(rest_ns, signed=True) if column == "effect" else "" for column in columns]
    return replace(table, rows=[*table.rows, TableRow("everything else", cells)])


def _sentence(change: RowChange, unit: Unit) -> Words:
    """Say in words what would be a table of one row."""
    cells, words = _cells(change, unit), list[str]([op_named(change.name, change.type)])
    if tags := [word for tag in _tags(change) if tag for word in (", ", tag)]:
        words += [" (", *tags[1:], ")"]
    if "-" in (cells["base"], cells["new"]):
        return [*words, f" has an effect of {cells['effect']}."]
    words.append(f" went from {cells['base']} to {cells['new']}")
    if change.base_best_ns is not None and change.new_best_ns is not None:
        words.append(f", and at best from {cells['base best']} to {cells['new best']}")
    return [*words, f". Its effect is {cells['effect']}."]


def _modules(
    modules: list[ModuleChange], timing: str | None, unit: Unit, top: int
) -> Iterator[ReportTable]:
    """Yield the table of the modules that changed most.

    Changes inside a module may cancel out, so each ranks by the largest change inside it.
    """
    sizes: dict[tuple[str, ...], int] = {}
    for module in modules:
        for depth in range(1, len(module.path) + 1):
            path = module.path[:depth]
            sizes[path] = max(sizes.get(path, 0), abs(module.effect_ns))
    least_ns = _LEAST_MODULE * max(sizes.values(), default=0)
    modules = [module for module in modules if sizes[module.path] > least_ns]
    rows = []
    for module in largest(modules, top, lambda module: sizes[module.path]):
        cells = [unit(module.base_ns), unit(module.new_ns), unit(module.effect_ns, signed=True)]
        rows.append(TableRow(Name(module.path[-1]), cells, [timing], len(module.path) - 1))
    if len(rows) > 1:
        yield marked_table("Modules", ["base", "new", "effect"], rows, len(modules))


def _tags(change: RowChange) -> Iterable[str | None]:
    """Yield the notes after a changed row's name, such as "fused", "new fallback" or "uncertain".

    There is no note for slower or faster, since the sign of the effect shows that.
    """
    yield change.place and Name(change.place)
    if change.status not in (Status.SLOWER, Status.FASTER, Status.SAME):
        yield change.status.value
        yield change.new_device and Name(f"on {change.new_device}")
    elif len(change.base_ops) != len(change.new_ops):
        yield f"{len(change.base_ops):,} to {counted(len(change.new_ops), 'op')}"
    elif change.base_calls and change.new_calls and change.base_calls != change.new_calls:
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


def _fusion(change: RowChange) -> Words:
    verb = " was " if change.status is Status.FUSED else " is now "
    return [Name(change.name), verb, *listed(change.members, _MOST_MEMBERS)]
