"""The tables of a summary that show where the time of the mean inference goes."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import filterfalse
from math import inf
from operator import attrgetter

from nputrace._analysis.inference.totals import least_certain
from nputrace._analysis.reports.blocks import Block, Name, Paragraph, ReportTable, Share, TableRow
from nputrace._analysis.reports.common import largest, mark, marked_table, op_named, sentence
from nputrace._analysis.runs.summary import Breakdown, LevelTime, ModuleTime, OpTime, TypeTime
from nputrace._model.hints import is_weighted_layer
from nputrace._model.records import Timing
from nputrace._model.units import Unit, count, quantity, rate

_UNKNOWN = "-"
_WORK = ("MACs", "GMAC/s")
#: A table's only row says nothing if it has this much of the time.
_NEARLY_ALL = 0.99
#: With so many types for each op, their table only repeats that of the ops.
_HARDLY_FEWER = 0.95


def breakdown_tables(breakdown: Breakdown, unit: Unit, top: int) -> Iterator[Block]:
    """Yield the tables without their empty columns. A table of one row becomes a sentence."""
    for table in (*_places(breakdown, unit, top), *_work(breakdown, unit, top)):
        if breakdown.is_total:
            table = replace(table, title=table.title.replace("(averaged)", "(totals)"))
        columns = zip(*(row.cells for row in table.rows), strict=True)
        kept = [n for n, cells in enumerate(columns) if set(cells) != {_UNKNOWN}]
        headers = [table.headers[n] for n in kept]
        rows = [replace(row, cells=[row.cells[n] for n in kept]) for row in table.rows]
        if len(rows) > 1 or table.more:
            yield replace(table, headers=headers, rows=rows)
        elif rows:
            figures = ", ".join(map(" ".join, zip(headers, rows[0].cells, strict=True)))
            name = Name(rows[0].name + rows[0].suffix)
            yield Paragraph([f"{table.title}: only ", name, f". {sentence(figures)}"])


def _share(share: float | None) -> str:
    return _UNKNOWN if share is None else Share(share)


def _times(part: TypeTime | OpTime | ModuleTime, unit: Unit) -> list[str]:
    calls = _UNKNOWN if part.calls is None else count(part.calls)
    return [calls, unit(part.own_ns), _share(part.share)]


def _rate(part: ModuleTime | OpTime) -> list[str]:
    return [
        quantity(part.macs) if part.macs else _UNKNOWN,
        rate(part.gmacs) if part.gmacs else _UNKNOWN,
    ]


def _telling(levels: list[LevelTime], top: int) -> list[LevelTime]:
    """Choose the levels that are worth a row in the table, leaving out those that take no time.

    If more than `top` remain, mere wrappers go too: levels that fill their parent, and have almost
    no self time.
    """
    times_ns = {level.path: level.time_ns for level in levels}
    outer = {level.path[:-1] for level in levels}

    def passes_on(level: LevelTime) -> bool:
        is_all_of_parent = level.time_ns >= _NEARLY_ALL * times_ns.get(level.path[:-1], inf)
        is_hollow = level.path in outer and level.own_ns <= (1 - _NEARLY_ALL) * level.time_ns
        return is_all_of_parent and is_hollow

    levels = [level for level in levels if level.time_ns]
    return levels if len(levels) <= top else list(filterfalse(passes_on, levels))


def _places(breakdown: Breakdown, unit: Unit, top: int) -> Iterator[ReportTable]:
    """Yield the tables of time by level, by core and by module.

    A table is left out if its only row would have all of the time.
    """
    levels, cores, modules = _telling(breakdown.levels, top), breakdown.cores, breakdown.modules
    paths = {level.path for level in levels}
    if len(levels) != 1 or levels[0].own_ns or (levels[0].share or 0) < _NEARLY_ALL:
        rows = []
        for level in largest(levels, top, attrgetter("time_ns")):
            self_time = unit(level.own_ns) if level.own_ns else _UNKNOWN
            cells = [unit(level.time_ns), _share(level.share), self_time]
            depth = sum(level.path[:n] in paths for n in range(len(level.path)))
            rows.append(TableRow(Name(level.path[-1]), cells, [mark(level.timing)], depth))
        yield marked_table("Levels", ["time", "share", "self"], rows, len(levels))
    if len(cores) != 1 or (cores[0].share or 0) < _NEARLY_ALL:
        rows = [
            TableRow(Name(part.name), [unit(part.time_ns), _share(part.share)], [mark(part.timing)])
            for part in largest(cores, top, attrgetter("time_ns"))
        ]
        yield marked_table("Cores", ["time", "share"], rows, len(cores))
    if breakdown.has_modules:
        rows, timing = [], mark(least_certain(op.timing for op in breakdown.ops))
        for module in largest(modules, top, attrgetter("own_ns")):
            cells = [*_times(module, unit), *_rate(module)]
            rows.append(TableRow(Name(module.path[-1]), cells, [timing], len(module.path) - 1))
        yield marked_table("Modules", ["calls", "time", "share", *_WORK], rows, len(modules))


def _work(breakdown: Breakdown, unit: Unit, top: int) -> Iterator[ReportTable]:
    """Yield the tables of time by op type, by op and by graph node.

    A table is left out if it would only repeat the rows of the next one.
    """
    types, ops, nodes = breakdown.op_types, breakdown.ops, breakdown.nodes
    headers, has_devices = ["calls", "self", "share"], len({op.device for op in ops}) > 1
    is_one_type = len(types) == 1 and ops
    has_same_types = {part.name for part in types} == {op.type for op in ops}
    if not (is_one_type or (has_same_types and len(types) > _HARDLY_FEWER * len(ops))):
        rows = [TableRow(Name(t.name), _times(t, unit), [mark(t.timing)]) for t in types[:top]]
        yield marked_table("Op types", headers, rows, len(types))
    if {op.name for op in ops} != {part.name for part in nodes}:
        rows = [
            TableRow(_op_name(op), [*_times(op, unit), *_rate(op)], _tags(op, has_devices))
            for op in ops[:top]
        ]
        title = "Slowest ops" if len(ops) > 1 else "Ops"
        yield marked_table(title, [*headers, *_WORK], rows, len(ops))
    rows = []
    for node in nodes[:top]:
        dram = _traffic(node.dram_read_bytes, node.dram_write_bytes)
        sram = _traffic(node.sram_read_bytes, node.sram_write_bytes)
        cells = [count(node.cycles), _share(node.share), dram, sram]
        rows.append(TableRow(Name(node.name), cells, [mark(Timing.ESTIMATED)]))
    yield marked_table("Nodes", ["cycles", "share", "DRAM bytes", "SRAM bytes"], rows, len(nodes))


def _op_name(op: OpTime) -> Name:
    """Name an op by its layer if that is known, and add its type unless the name implies it."""
    says_type = op.macs and is_weighted_layer((op.main_layer or "").rpartition("/")[2])
    return op_named(op.main_layer or op.name, None if says_type else op.type)


def _tags(op: OpTime, with_device: bool) -> list[str | None]:
    traits = op.device if with_device else None, op.data_type, op.shape
    names = [Name(trait) for trait in traits if trait]
    return [
        op.place and Name(op.place),
        "fallback" if op.fallback else None,
        *names,
        mark(op.timing),
    ]


def _traffic(read: int | None, written: int | None) -> str:
    return _UNKNOWN if read is written is None else count((read or 0) + (written or 0))
