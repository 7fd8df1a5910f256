"""Lay out an icicle chart, a top-down flame graph of an inference's time by tier, module and op.

A box's width is its share of the latency, unless its band's title says that it is enlarged. Boxes
are not in time order: a box's position says nothing about when it ran.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import NamedTuple

from nputrace._analysis.inference.roles import Path
from nputrace._analysis.inference.totals import least_certain
from nputrace._analysis.reports.common import mark, op_named
from nputrace._analysis.runs.modules import module_tree
from nputrace._analysis.runs.summary import Breakdown, OpTime
from nputrace._model.records import Timing
from nputrace._model.units import Unit, percent

#: Siblings with a smaller share are drawn as one box.
_LEAST_SHARE = 0.004
#: Siblings may exceed their parent by this share before they count as having run in parallel.
_ROUNDING = 0.002
_MOST_ROWS = 6
#: Where levels leave the ops a smaller share than this, the ops' bands are enlarged.
_ENLARGED_BELOW = 0.25
_ACCELERATOR_COLOURS = ("blue", "violet", "gold", "pink")


class Device(NamedTuple):
    name: str | None
    is_fallback: bool = False

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.name, "fallback" if self.is_fallback else None)))


#: Of a part whose ops do not all name the same device.
_NO_DEVICE = Device(None)


@dataclass(slots=True)
class Part:
    name: str
    share: float
    #: Its time and share, as the tables print them. A box of several small parts has none.
    figures: str = ""
    timing: Timing = Timing.MEASURED
    device: Device = _NO_DEVICE
    children: list["Part"] = field(default_factory=list)
    is_gap: bool = False

    @property
    def mark(self) -> str | None:
        return mark(self.timing)


class Box(NamedTuple):
    part: Part
    #: The shares of the boxes to its left.
    left: float
    row: int


class Band(NamedTuple):
    title: str
    boxes: list[Box]
    rows: int


class Icicle:
    """An icicle chart: its top box, the bands below that, and what its legend must explain."""

    def __init__(self, root: Part, bands: list[Band]) -> None:
        self.root, self.bands = root, bands
        boxes = [Box(root, 0, 0), *(box for band in bands for box in band.boxes)]
        #: The share that the full width stands for. It is above 1 if a level outlasts the root.
        self.extent = max(box.left + box.part.share for box in boxes)
        self.colours = _colours({box.part.device for box in boxes})
        self.names_devices = any(device.name for device in self.colours)
        #: The kinds of inferred time that it has.
        self.marks = sorted({box.part.mark for box in boxes if box.part.mark})
        self.has_gap = any(box.part.is_gap for box in boxes)
        #: Whether it has a box whose ops do not all name one device.
        self.has_grey = any(box.part.device == _NO_DEVICE and not box.part.is_gap for box in boxes)


def icicle(
    breakdown: Breakdown, name: str, devices: Collection[str], unit: Unit, sum_repeated: bool
) -> Icicle | None:
    """Return the icicle chart of a breakdown, or None if there is nothing to draw.

    That is so if it has no ops or levels, or is only a fragment of an inference.
    """
    if not (breakdown.time_ns and breakdown.has_shares):
        return None
    levels, types = _levels(breakdown, devices, unit), _types(breakdown, unit)
    # A delegate's level may have run on a device that none of the listed ops did.
    device = _shared(part.device for part in types) if len(devices) <= 1 else _NO_DEVICE
    modules, note = _modules(breakdown, unit, sum_repeated), ""
    share = breakdown.unexplained_ns / breakdown.time_ns
    if share >= _LEAST_SHARE and (types or levels):
        figures = _figures(breakdown.unexplained_ns, share, unit)
        (types or levels).append(Part("unattributed", share, figures, is_gap=True))
    ops_share = sum(part.share for part in types)
    if levels and _LEAST_SHARE <= ops_share < _ENLARGED_BELOW:
        note = f", enlarged from {percent(ops_share)}"
        _enlarge([*modules, *types], 1 / ops_share)
    trees = {"By tier": levels, f"By module{note}": modules, f"By op type and op{note}": types}
    bands = []
    for title, parts in trees.items():
        boxes = [box for box in _laid_out(parts, 0, 1, 0) if box.row < _MOST_ROWS]
        # One box as wide as the root would only repeat it.
        if len(boxes) > 1 or any(note or box.part.share < 1 - _LEAST_SHARE for box in boxes):
            bands.append(Band(title, boxes, 1 + max(box.row for box in boxes)))
    root = Part(name, 1, unit(breakdown.time_ns), breakdown.timing, device)
    return Icicle(root, bands) if bands else None


def _enlarge(parts: Iterable[Part], factor: float) -> None:
    for part in parts:
        part.share *= factor
        _enlarge(part.children, factor)


def _figures(time_ns: int, share: float | None, unit: Unit) -> str:
    return f"{unit(time_ns)}, {percent(share or 0)}"


def _device_of(op: OpTime) -> Device:
    return Device(op.device, bool(op.fallback))


def _shared(devices: Iterable[Device]) -> Device:
    distinct = set(devices)
    return distinct.pop() if len(distinct) == 1 else _NO_DEVICE


def _levels(breakdown: Breakdown, devices: Collection[str], unit: Unit) -> list[Part]:
    """Return the chart's tree of levels. One that is named after a device gets its colour."""
    fallbacks = {op.device for op in breakdown.ops if op.fallback}
    fallbacks -= {op.device for op in breakdown.ops if not op.fallback}
    children: dict[Path, list[Part]] = {(): []}
    for level in breakdown.levels:
        name, figures = level.path[-1], _figures(level.time_ns, level.share, unit)
        device = Device(name, name in fallbacks) if name in devices else _NO_DEVICE
        part = Part(name, level.share or 0, figures, level.timing, device)
        children[level.path[:-1]].append(part)
        children[level.path] = part.children
    return children[()]


def _modules(breakdown: Breakdown, unit: Unit, sum_repeated: bool) -> list[Part]:
    """Return the chart's tree of modules. Each gets a device only if all its ops share that."""
    if not breakdown.has_modules:
        return []
    kinds = list(dict.fromkeys((_device_of(op), op.timing) for op in breakdown.ops))
    ops = (
        (*op.named_by(breakdown.work), [kind == (_device_of(op), op.timing) for kind in kinds])
        for op in breakdown.ops
    )
    counts = {module.path: module.sums for module in module_tree(ops, sum_repeated)}
    children: dict[Path, list[Part]] = {(): []}
    for module in breakdown.modules:
        held = [kind for kind, number in zip(kinds, counts[module.path], strict=True) if number]
        devices, timings = zip(*held, strict=True)
        share, figures = module.share or 0, _figures(module.own_ns, module.share, unit)
        part = Part(module.path[-1], share, figures, least_certain(timings), _shared(devices))
        children[module.path[:-1]].append(part)
        children[module.path] = part.children
    return children[()]


def _types(breakdown: Breakdown, unit: Unit) -> list[Part]:
    ops_by_type = defaultdict(list)
    for op in breakdown.ops:
        name = op_named(op.main_layer or op.name, op.type) + (f" ({op.place})" if op.place else "")
        figures = _figures(op.own_ns, op.share, unit)
        ops_by_type[op.type].append(Part(name, op.share or 0, figures, op.timing, _device_of(op)))
    parts = []
    for row in breakdown.op_types:
        ops, share = ops_by_type[row.name], row.share or 0
        part = Part(row.name, share, _figures(row.own_ns, row.share, unit), row.timing)
        # A capture may list only some of a type's ops, and the device of the others is unknown.
        if sum(op.share for op in ops) > share * (1 - _ROUNDING):
            part.device = _shared(op.device for op in ops)
        if [op.name for op in ops] != [row.name]:
            part.children = ops
        parts.append(part)
    return parts


def _laid_out(parts: Sequence[Part], left: float, width: float, row: int) -> Iterator[Box]:
    """Yield the boxes of sibling parts, placed side by side, and those of their children below.

    A sibling that does not fit in `width` must have run in parallel, so it begins a new row.
    """
    position, free_row = left, row
    for part in _large_enough(parts):
        if position > left and position + part.share > left + width + _ROUNDING:
            position, row = left, free_row
        boxes = [Box(part, position, row), *_laid_out(part.children, position, part.share, row + 1)]
        yield from boxes
        position, free_row = position + part.share, max(free_row, *(box.row + 1 for box in boxes))


def _large_enough(parts: Sequence[Part]) -> list[Part]:
    """Return the parts that are wide enough to see, with one box for all the others."""
    large = [part for part in parts if part.share >= _LEAST_SHARE]
    small = [part for part in parts if part.share < _LEAST_SHARE]
    if (share := sum(part.share for part in small)) >= _LEAST_SHARE:
        timing, device = least_certain(p.timing for p in small), _shared(p.device for p in small)
        large.append(Part(f"{len(small):,} smaller", share, "", timing, device))
    return sorted(large, key=lambda part: part.is_gap)


def _colours(devices: set[Device]) -> dict[Device, str]:
    """Name each device's colour. The CPU and fallbacks have the same ones in every chart."""
    colours, spare = {}, cycle(_ACCELERATOR_COLOURS)
    for device in sorted(devices - {_NO_DEVICE}, key=str):
        is_cpu = (device.name or "").upper().startswith("CPU")
        colours[device] = "orange" if device.is_fallback else "teal" if is_cpu else next(spare)
    return colours
