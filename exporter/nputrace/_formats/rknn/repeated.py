"""Read a layer table quickly if only its times and MAC usages differ from an earlier table."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from nputrace._formats.common.repeated_rows import RepeatedRows, RepeatedTable
from nputrace._formats.common.replay import Events, replay
from nputrace._formats.rknn.layer_table import RowPattern, single_spaced
from nputrace._formats.rknn.spans import MAC_USAGE, LayerRow, layer_spans
from nputrace._input.limits import check_spans
from nputrace._input.lines import Line
from nputrace._input.values import column_to_ns, typed
from nputrace._model.records import RawSpan

_Row = dict[str, str]
_USAGE = r"\d++\.[\d./]++"


@dataclass(slots=True)
class RepeatedFrame:
    constants: RepeatedTable[_Row]
    durations_ns: list[int]
    usages: Sequence[str]

    def rows(self) -> list[_Row]:
        rows = zip(self.constants.rows, self.durations_ns, self.usages, strict=True)
        return [{"macusage": usage, **row, "time": str(ns // 1000)} for row, ns, usage in rows]

    def spans(self) -> Iterable[RawSpan]:
        # A cell with one usage for each core stays text, and is not worth passing to `typed`.
        usages = [typed(cell) if cell and "/" not in cell else cell or None for cell in self.usages]
        events = Events(self.durations_ns, counters={MAC_USAGE: usages})
        return replay(self.constants, events, self._build, recurs=True)

    def _build(self) -> Iterable[RawSpan]:
        return layer_spans(list(map(LayerRow.of, self.rows())))


def repeated_table(header: Line, text: str, pattern: RowPattern) -> RepeatedFrame | None:
    if not (found := _ROWS.after(header, text, partial(_parse, pattern), pattern.headings)):
        return None
    constants, (times, usages) = found
    check_spans(len(times), "profile a smaller model", header.number)
    return RepeatedFrame(constants, column_to_ns(times, "us"), usages)


def _parse(pattern: RowPattern, line: str) -> tuple[_Row, tuple[str, ...]] | None:
    if not line.strip("=- "):
        return None
    if not (row := pattern.match(single_spaced(line))) or "id" not in row:
        raise ValueError(line)
    usage = row.get("macusage", "")
    if usage.strip("\\") and not re.fullmatch(_USAGE, usage):
        raise ValueError(line)
    if " " in row.get("fullname", ""):  # cells do not show how many spaces a name has
        raise ValueError(line)
    return row, (row.pop("time"), row.pop("macusage", "").strip("\\"))


def _is_one_frame(rows: Sequence[_Row]) -> bool:
    return all(int(row["id"]) < int(following["id"]) for row, following in pairwise(rows))


_ROWS: RepeatedRows[_Row] = RepeatedRows(
    "Total Operator Elapsed", (r"\d{1,12}", _USAGE), accepts=_is_one_frame
)
