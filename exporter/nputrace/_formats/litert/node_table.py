"""Parse the rows of a table of nodes or of node types, in text or CSV.

    Convolution (NHWC, F32) IGEMM, 0.8, 0.75, 75%, 75%, 0, 1, Delegate/Convolution:0

Nothing is quoted. A type may hold commas and spaces, and a name anything at all, so the two
percentages are the anchor for the other cells.
"""

import re
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property, lru_cache
from itertools import repeat
from typing import NamedTuple

from nputrace._formats.common.console_log import warn_of_damaged_row
from nputrace._formats.common.printed_stats import printed_stats
from nputrace._input.limits import check_spans
from nputrace._input.lines import Line
from nputrace._input.tables import Header, Row, fold_heading, normalise_numbers, split_row
from nputrace._input.values import cell_attributes, integer, length_ns
from nputrace._model import attributes as attr
from nputrace._model.columns import Column
from nputrace._model.diagnostics import Diagnostics
from nputrace._model.records import OP_CACHE_SIZE, Value

PREFIX = "npu.litert"

#: LiteRT 2 has these in place of names.
_UNNAMED = ("[Builtin]", "[Delegate]", "[Unknown]")
_PARTITION = re.compile(
    r"(?!Delegate/|DelegateOpInvoke).*delegate|DISPATCH_OP$|LITERT_|edgetpu-custom-op|ethos-u$",
    re.IGNORECASE,
)
_SHARE = re.compile(r"(?:[\d.,]++(?:e[+-]\d++)?|-?nan|-?inf) ?%", re.IGNORECASE)
_TWO_SHARES = re.compile(r"%\W{1,40}+[^%\s]{1,20} ?%")
_HEADINGS = ["node type", "start", "first", "avg ms", "%", "cdf%", "mem KB", "times called", "name"]
_SHARE_AT, _CDF_AT = 4, 5
_WHOLE_NAME = re.compile(r":\d+$|\]$")


class Columns(Enum):
    """The layouts that a table can have. Each value is its header, as `fold_heading` gives it."""

    NODES = "nodetypefirstavgms%cdf%memkbtimescalledname"
    NODES_WITH_START = "nodetypestartfirstavgms%cdf%memkbtimescalledname"
    TYPES = "nodetypecountavgmsavg%cdf%memkbtimescalled"


class Node(NamedTuple):
    """What stays the same about a row from one run to the next."""

    op_type: str
    printed_name: str
    #: The two parts of a printed name such as `[scores]:41`.
    name: str
    index_in_graph: int | None
    is_unnamed: bool
    #: Whether it stands for a part of the graph that a delegate runs.
    is_partition: bool


@lru_cache(maxsize=OP_CACHE_SIZE)
def _node(op_type: str, printed_name: str) -> Node:
    numbered = re.fullmatch(r"(.*):(\d{1,9})", printed_name, re.DOTALL)
    name, index = (numbered[1], int(numbered[2])) if numbered else (printed_name, None)
    is_partition = bool(_PARTITION.match(op_type)) and not printed_name.startswith("Delegate/")
    return Node(op_type, printed_name, name, index, name in _UNNAMED, is_partition)


@dataclass(slots=True)
class NodeStats:
    """A row of a table. Rows are equal if they have the same node, mean duration and calls."""

    node: Node
    #: The mean duration of one call.
    average_ns: int
    calls: int
    #: Its text under each of `_HEADINGS`.
    cells: list[str] = field(compare=False)

    @property
    def percent(self) -> float:
        return _percent(self.cells[_SHARE_AT])


@dataclass
class NodeTable:
    """A table's rows as text. Its number format is inferred once all are there."""

    columns: Columns
    #: A tab stands for any white space.
    delimiter: str
    line: int
    #: Whether someone has added columns after the name.
    has_notes: bool
    rows: list[Row] = field(default_factory=list)

    @classmethod
    def from_header(cls, line: Line) -> "NodeTable | None":
        if "%" not in line.text:
            return None
        folded = fold_heading(line.text[:300])
        if not (columns := next((c for c in Columns if folded.startswith(c.value)), None)):
            return None
        delimiter = next((sign for sign in ";,|" if sign in line.text), "\t")
        return cls(columns, delimiter, line.number, has_notes=folded != columns.value)

    def add(self, line: Line) -> bool:
        """Add a line if it is a row, and return whether it is.

        A last line without a line end may have been cut, so it is kept only if it completes the
        table.
        """
        if not (cells := self._cells(line.text)):
            return False
        if line.whole or self._is_last(cells):
            self.rows.append(Row(line.number, cells))
            check_spans(len(self.rows), "profile a smaller model", line.number)
        return True

    def _is_last(self, cells: list[str]) -> bool:
        has_name = self.columns is Columns.TYPES or _WHOLE_NAME.search(cells[-1])
        return bool(has_name) and _percent(cells[_CDF_AT]) > 99.99

    def is_damaged_row(self, text: str) -> bool:
        return bool(_TWO_SHARES.search(text)) or text.count(self.delimiter) > 4

    def reaches_its_end(self) -> bool:
        return any(_percent(cells[_CDF_AT]) > 99.99 for _, cells in reversed(self.rows))

    @cached_property
    def missing_percent(self) -> float:
        """The percentage of the time that no row accounts for, or 0 if rounding explains it."""
        missing = 100 - sum(_percent(cells[_SHARE_AT]) for _, cells in self.rows)
        return missing if missing > 0.05 + 0.001 * len(self.rows) else 0

    @cached_property
    def _widths(self) -> tuple[int, int]:
        """The number of figures before a row's first percentage, and of cells from there on."""
        return {Columns.NODES_WITH_START: (3, 5), Columns.TYPES: (2, 4)}.get(self.columns, (2, 5))

    def _cells(self, text: str) -> list[str] | None:
        """Split a row into one cell for each of `_HEADINGS`, by where its two percentages are."""
        (before, after), is_csv = self._widths, self.delimiter != "\t"
        words = split_row(text, self.delimiter) if is_csv else text.split()
        for at in range(before + 1, len(words) - after + 1):
            if _SHARE.fullmatch(words[at]) and _SHARE.fullmatch(words[at + 1]):
                break
        else:
            return None
        op_type = (", " if is_csv else " ").join(words[: at - before])
        if is_csv:  # the writer has made a tab of each comma in a name
            name = " ".join(words[at + 4 : at + 5 if self.has_notes else None]).replace("\t", ",")
        else:
            name = "".join(text.split(maxsplit=at + 4)[at + 4 :])
        figures = map(str.rstrip, words[at - before : at + 4], repeat("% "))
        return [op_type, *[""] * (3 - before), *figures, name]

    def parse(self, diagnostics: Diagnostics) -> list[NodeStats]:
        header = Header(True, _HEADINGS, self.delimiter, self.line)
        normalise_numbers(self.rows, range(1, 7), header)
        rows = []
        for line, cells in self.rows:
            op_type, _, _, average, _, _, _, calls, name = cells
            try:
                node = _node(op_type, name)
                rows.append(NodeStats(node, _ms_to_ns(average), _count(calls), cells))
            except ValueError:
                warn_of_damaged_row(diagnostics, line)
        if self.columns is Columns.TYPES:
            _adapt_types(rows)
        return rows


def figure_columns(rows: list[NodeStats], by_type: bool) -> dict[str, Column]:
    """Return the rows' attributes that change from one run to the next."""
    _, start, first, _, share, _, memory, calls, _ = zip(*(row.cells for row in rows), strict=True)
    counts = list(map(_count, calls))
    printed = {"start_ms": start, "nodes" if by_type else "first_ms": first}
    printed |= {"percent": share, "mem_kb": memory}
    columns = {f"{PREFIX}.{name}": list(map(_figure, cells)) for name, cells in printed.items()}
    if by_type and not rows[0].node.is_unnamed:
        columns[f"{PREFIX}.times_called"] = list(counts)
    columns[f"{PREFIX}.avg_ms"] = [row.average_ns / 1e6 for row in rows]
    columns[attr.CALLS] = [count or None for count in counts]
    columns[attr.FIRST_NS] = [] if by_type else list(map(_first_ns, first))
    return {name: column for name, column in columns.items() if column.count(None) < len(column)}


def _adapt_types(rows: list[NodeStats]) -> None:
    """Adapt the rows of a table by type, so that they can stand for nodes.

    A type's `avg ms` is for one run in benchmark_model, but for one call in LiteRT 2. The
    percentages show which it is.
    """
    shares = [row.percent for row in rows]

    def misfit(weights: list[int]) -> float:
        scale = sum(shares) / (sum(weights) or 1)
        return sum(abs(w * scale - share) for w, share in zip(weights, shares, strict=True))

    of_runs = misfit([row.average_ns for row in rows])
    is_of_calls = misfit([row.average_ns * row.calls for row in rows]) + 1 < of_runs
    for row in rows:
        if is_of_calls:
            row.node = _node(row.node.op_type, _UNNAMED[-1])
        else:
            row.calls = 0


def _percent(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return 0


@lru_cache(maxsize=4096)
def _figure(cell: str) -> Value | None:
    return next(iter(cell_attributes(PREFIX, [("", cell)]).values()), None)


@lru_cache(maxsize=4096)
def _first_ns(cell: str) -> Value | None:
    return printed_stats("ms", first=cell).get(attr.FIRST_NS)


@lru_cache(maxsize=4096)
def _ms_to_ns(cell: str) -> int:
    return length_ns(cell, "ms")


@lru_cache(maxsize=256)
def _count(text: str) -> int:
    if (count := integer(text)) not in range(10**9):
        raise ValueError(text)
    return count
