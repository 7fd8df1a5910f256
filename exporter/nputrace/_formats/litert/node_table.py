"""Parse the rows of a table of nodes or of node types, in text or CSV.

    Convolution (NHWC, F32) IGEMM, 0.8, 0.75, 75%, 75%, 0, 1, Delegate/Convolution:0

Nothing is quoted. A type may hold commas and spaces, and a name anything at all, so the two
percentages are the anchor for the other cells.
"""

import re
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property, lru_cache
from typing import NamedTuple

from nputrace._formats.common.console_log import warn_of_damaged_row
from nputrace._input.limits import check_spans
from nputrace._input.lines import Line
from nputrace._input.tables import Header, Row, fold_heading, normalise_numbers, split_row
from nputrace._input.values import cell_attributes, integer, length_ns
from nputrace._model.diagnostics import Diagnostics
from nputrace._model.records import OP_CACHE_SIZE, Value

PREFIX = "npu.litert"
TIMES_CALLED = f"{PREFIX}.times_called"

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
    """The layouts that a table can have. Each value is that layout's folded header."""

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
    name, colon, digits = printed_name.rpartition(":")
    has_index = colon and digits.isdecimal() and len(digits) < 10
    name, index = (name, int(digits)) if has_index else (printed_name, None)
    is_partition = bool(_PARTITION.match(op_type)) and not printed_name.startswith("Delegate/")
    return Node(op_type, printed_name, name, index, name in _UNNAMED, is_partition)


@dataclass(slots=True)
class NodeStats:
    """One row. Two are equal if they have the same node, mean duration and calls."""

    node: Node
    #: The mean duration of one call.
    average_ns: int
    calls: int
    percent: float = field(compare=False)
    first_ms: str | None = field(compare=False)
    #: Its other cells, as attributes.
    figures: dict[str, Value] = field(compare=False)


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
        """The share of the time that no row has, unless rounding to 0.001% explains it."""
        missing = 100 - sum(_percent(cells[_SHARE_AT]) for _, cells in self.rows)
        return missing if missing > 0.05 + 0.001 * len(self.rows) else 0

    def _cells(self, text: str) -> list[str] | None:
        """Split a row into one cell for each of `_HEADINGS`, by where its two percentages are."""
        before = 3 if self.columns is Columns.NODES_WITH_START else 2
        after = 4 if self.columns is Columns.TYPES else 5
        is_csv = self.delimiter != "\t"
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
        figures = [word.rstrip("% ") for word in words[at - before : at + 4]]
        return [op_type, *[""] * (3 - before), *figures, name]

    def parse(self, diagnostics: Diagnostics) -> list[NodeStats]:
        header = Header(True, _HEADINGS, self.delimiter, self.line)
        normalise_numbers(self.rows, range(1, 7), header)
        by_type, rows = self.columns is Columns.TYPES, []
        first_name = "nodes" if by_type else "first_ms"
        for line, (op_type, start, first, average, share, _, memory, calls, name) in self.rows:
            try:
                average_ns, count = _average_ns(average), _count(calls)
            except ValueError:
                warn_of_damaged_row(diagnostics, line)
                continue
            cells = ("start_ms", start), (first_name, first), ("percent", share), ("mem_kb", memory)
            node, figures = _node(op_type, name), cell_attributes(PREFIX, cells)
            rows.append(NodeStats(node, average_ns, count, _percent(share), first, figures))
        if by_type:
            _adapt_types(rows)
        return rows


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
        row.first_ms = None
        if is_of_calls:
            row.node = _node(row.node.op_type, _UNNAMED[-1])
        else:
            row.figures[TIMES_CALLED], row.calls = row.calls, 0


def _percent(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return 0


@lru_cache(maxsize=4096)
def _average_ns(cell: str) -> int:
    return length_ns(cell, "ms")


@lru_cache(maxsize=256)
def _count(text: str) -> int:
    if (count := integer(text)) not in range(10**9):
        raise ValueError(text)
    return count
