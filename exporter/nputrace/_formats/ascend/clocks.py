"""Work out the unit of a table's times, and convert its timestamps to the clock of the ops.

A heading may name no unit, and such columns have changed their unit and their clock between
releases of the profiler.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise, product
from math import log
from operator import itemgetter

from nputrace._formats.ascend.schemas import AscendTable
from nputrace._input.spreadsheets import step_of_rounded
from nputrace._input.values import NS_PER, to_ns
from nputrace._model.diagnostics import Code

#: Converts a cell to nanoseconds on the ops' clock, or raises ValueError.
Converter = Callable[[str], int]

_UNIX_NS = 10**18
#: Doubles resolve 250 ns at Unix microseconds, and some releases write no better.
_COARSEST_STEP_NS = 1000
_FROM_A_DOUBLE = re.compile(r"\d{16}(?:\.(?:0|25?|5|75|8)0*)?")


@dataclass(slots=True)
class Clocks:
    """The readings that relate a run's clocks: Unix time, time since boot, and device ticks.

    They come from small files that the profiler writes beside its data, such as `start_info`.
    """

    #: What must be added to a time since boot to get Unix time.
    offset_ns: int = 0
    began_ns: int | None = None
    #: For each device, its tick count and the host's clock at one moment, and its ticks' MHz.
    ticks: dict[str | None, dict[str, Fraction]] = field(default_factory=dict)
    #: The unit of the ops' starts, and one of those starts.
    op_unit: str | None = None
    op_start_ns: int | None = None

    def add(self, name: str, device: str | None, text: str) -> None:
        """Record the clock readings in one metadata file, such as `start_info`, given its text."""

        def number(key: str) -> Fraction | None:
            match = re.search(rf'\b{key}"?\s*:\s*"?(\d{{1,19}}(?:\.\d{{1,9}})?)', text)
            return Fraction(match[1]) if match else None

        if name.startswith("start_info"):
            unix_us, monotonic_ns = number("collectionTimeBegin"), number("clockMonotonicRaw")
            if unix_us and monotonic_ns and not self.offset_ns and unix_us * 1000 < 7 * _UNIX_NS:
                self.offset_ns = int(unix_us * 1000 - monotonic_ns)
                self.began_ns = int(unix_us * 1000)
        for prefix, key in _TICK_FILES.items():
            if name.startswith(prefix) and (value := number(key)):
                self.ticks.setdefault(device, {})[key] = value

    def on_timeline(self, time_ns: int) -> int:
        """Return a timestamp as Unix time, by adding the boot time if it counts from boot.

        If the boot time is unknown, the timestamp is returned unchanged.
        """
        return time_ns if time_ns >= _UNIX_NS else time_ns + self.offset_ns

    def all_on_timeline(self, times_ns: list[int]) -> list[int]:
        moved = self.offset_ns and min(times_ns) < _UNIX_NS
        return list(map(self.on_timeline, times_ns)) if moved else times_ns

    def op_units(self, table: AscendTable) -> tuple[str | None, str]:
        """Return the unit of an op table's start times, and the unit of its durations.

        A unit that the heading lacks is inferred from the rows. The first unit is None if the start
        times are missing or too coarsely rounded to use.
        """
        schema = table.schema
        start_unit, unit = schema.unit("task_start_time"), schema.unit("task_duration")
        starts = table.sample_cells("task_start_time")
        if not (start_unit and unit):
            whole = not any("." in cell for cell in starts)
            likely = self.op_unit or ("ns" if whole else "us")
            start_units = [start_unit] if start_unit else [likely, "ns", "us"]
            choices = list(product(start_units, [unit] if unit else ["us", "ns", "ms"]))
            if not (start_unit or unit) and whole:
                choices.remove(("us", "us"))  # it fits just as well as nanoseconds for both
            start_unit, best_fit = max(choices, key=lambda units: _fit(table, *units))
            unit = table.duration_unit("task_duration", best_fit)
        if not _usable(starts, start_unit, table):
            return None, unit
        self.op_unit = start_unit
        return start_unit, unit

    def starts(self, table: AscendTable, name: str, device: str | None = None) -> Converter | None:
        """Return a function that converts the timestamps in the column `name` to nanoseconds.

        If the heading has no unit, the unit that puts the timestamps nearest to the ops' start
        times is chosen. Return None if the column is empty, too coarsely rounded, or on another
        clock.
        """
        cells = table.sample_cells(name)
        unit = table.schema.unit(name)
        likely = unit or self.op_unit or ("us" if any("." in cell for cell in cells) else "ns")
        if not _usable(cells, likely, table):
            return None
        if unit or self.op_start_ns is None:
            return self._converter(likely)
        choices = [self._converter(candidate) for candidate in (likely, "ns", "us")]
        if len(ticks := self.ticks.get(device, {})) == len(_TICK_FILES):
            choices.append(lambda cell: self.on_timeline(_from_ticks(ticks, to_ns(cell, "ns"))))
        best = min(choices, key=lambda convert: self._distance_ns(convert, cells))
        if self._distance_ns(best, cells) > _SAME_RUN_NS:
            cause = f"the times under {name!r} are on another clock than the ops, and were not used"
            remedy = "copy the whole device_N directory, whose small files relate the clocks"
            table.diagnostics.warn(Code.INCONSISTENT, cause, remedy, table.line)
            return None
        return best

    def _converter(self, unit: str) -> Converter:
        return lambda cell: self.on_timeline(to_ns(cell, unit))

    def _distance_ns(self, convert: Converter, cells: list[str]) -> float:
        distances = [float("inf")]
        for cell in cells:
            with suppress(ValueError):
                distances.append(abs(convert(cell) - (self.op_start_ns or 0)))
        return min(distances)


_TICK_FILES = {
    "dev_start.log": "cntvct",
    "host_start.log": "clock_monotonic_raw",
    "info.json": "hwts_frequency",
}
_SAME_RUN_NS = 600 * 10**9


def _from_ticks(known: dict[str, Fraction], ticks: int) -> int:
    elapsed_ns = (ticks - known["cntvct"]) * 1000 / known["hwts_frequency"]
    return round(elapsed_ns + known["clock_monotonic_raw"])


def start_resolution_ns(table: AscendTable) -> int:
    """Return the precision of an op table's start times: 250 ns, or 0 if they are exact.

    Some releases hold Unix microseconds in a double before printing them, which rounds to 250 ns.
    """
    cells = table.sample_cells("task_start_time")
    return 250 if cells and all(map(_FROM_A_DOUBLE.fullmatch, cells)) else 0


def _usable(cells: list[str], unit: str, table: AscendTable) -> bool:
    if step_of_rounded(cells) * NS_PER[unit] > _COARSEST_STEP_NS:
        cause = f"a spreadsheet has rounded the timestamps ({cells[0]}), so they were not used"
        remedy = "durations are still exact; for the true timeline, use the profiler's own file"
        table.diagnostics.warn(Code.LOST_PRECISION, cause, remedy, table.sample[0].line)
        return False
    return bool(cells)


def _fit(table: AscendTable, start_unit: str, unit: str) -> int:
    """Score how well a guess at the units of starts and durations fits a table. Higher is better.

    On one stream, the time from one op's start to the next should be about the first op's duration
    plus the second op's wait. The score is the number of pairs of ops for which that holds.
    """
    schema, streams = table.schema, dict[object, list[tuple[int, int, int]]]()
    wait_unit = schema.unit("task_wait_time") or unit
    for row in table.sample:
        try:
            start_ns = to_ns(schema.text(row, "task_start_time"), start_unit)
            duration_ns = to_ns(schema.text(row, "task_duration"), unit)
            wait_ns = to_ns(schema.text(row, "task_wait_time") or 0, wait_unit)
        except ValueError:
            continue
        stream = schema.text(row, "device_id"), schema.text(row, "stream_id")
        streams.setdefault(stream, []).append((start_ns, duration_ns, wait_ns))
    fits = 0
    for runs in streams.values():
        runs.sort(key=itemgetter(0))
        for (start, duration, _), (following, _, wait) in pairwise(runs):
            expected = duration + wait
            if following > start and expected > 0:
                # A wrong unit is out by a factor of 1000, so the test can be loose.
                fits += abs(log((following - start) / expected)) < 3
    return fits
