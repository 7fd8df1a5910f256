"""Parse the rows of a Run Order table, in text or CSV.

    Convolution (NHWC, F32) IGEMM, 0.8, 0.75, 75%, 75%, 0, 1, Delegate/Convolution:0

Nothing is quoted. A type may hold commas and spaces, and a name anything at all, so the two
percentages are the anchor for the other cells.
"""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from nputrace._formats.common.console_log import warn_of_damaged_row
from nputrace._input.limits import check_spans
from nputrace._input.lines import Line
from nputrace._input.tables import Header, Row, fold_heading, normalise_numbers, split_row
from nputrace._input.values import integer, length_ns
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics

_SHARE = re.compile(r"(?:[\d.,]++(?:e[+-]\d++)?|-?nan|-?inf) ?%", re.IGNORECASE)
_TWO_SHARES = re.compile(r"%\W{1,40}+[^%\s]{1,20} ?%")
_HEADER = re.compile("nodetype(start)?firstavgms%cdf%memkbtimescalledname")
_HEADINGS = ["node type", "start", "first", "avg ms", "%", "cdf%", "mem KB", "times called", "name"]
_OTHER_CELLS = ("start_ms", "first_ms", "percent", "mem_kb")


class NodeStats(NamedTuple):
    op_type: str
    name: str
    #: Of one call.
    average_ns: int
    calls: int
    #: Its other cells, by heading.
    other_cells: tuple[tuple[str, str], ...]


@dataclass(slots=True)
class RunOrder:
    """A table's rows as text. Its number format is inferred once all are there."""

    #: Its schema is whether there is a `start` column. A tab stands for any white space.
    header: Header[bool]
    rows: list[Row] = field(default_factory=list)

    @classmethod
    def from_header(cls, line: Line) -> "RunOrder | None":
        folded = fold_heading(line.text[:300])
        if not ("nodetype" in folded and "first" in folded):
            return None
        if not (header := _HEADER.match(folded)):
            cause = "these are not the columns of a Run Order table, or not in their order"
            raise CaptureError(Code.DAMAGED, cause, "use the profiler's own output", line.number)
        delimiter = next((sign for sign in ";,|" if sign in line.text), "\t")
        return cls(Header(bool(header[1]), _HEADINGS, delimiter, line.number))

    def add(self, line: Line, diagnostics: Diagnostics) -> None:
        if row := self._cells(line.text):
            self.rows.append(Row(line.number, row))
            check_spans(len(self.rows), "profile a smaller model", line.number)
        elif _TWO_SHARES.search(line.text) or line.text.count(self.header.delimiter) > 4:
            warn_of_damaged_row(diagnostics, line.number)

    def _cells(self, text: str) -> list[str] | None:
        """One for each of `_HEADINGS`. The two percentages show where the numbers are."""
        is_csv, before = self.header.delimiter != "\t", 3 if self.header.schema else 2
        words = split_row(text, self.header.delimiter) if is_csv else text.split()
        shares = [n for n, word in enumerate(words) if word[-1:] == "%" and _SHARE.fullmatch(word)]
        at = next((n for n, after in pairwise(shares) if after == n + 1 and n > before), None)
        if at is None or len(words) < at + 5:
            return None
        op_type = (", " if is_csv else " ").join(words[: at - before])
        # In CSV, the writer has made a tab of each comma in a name.
        name = " ".join(words[at + 4 :]).replace("\t ", ", ").replace("\t", ",")
        return [op_type, *[""] * (3 - before), *words[at - before : at + 4], name]

    def parse(self, diagnostics: Diagnostics) -> list[NodeStats]:
        for _, cells in self.rows:
            cells[4:6] = (share.rstrip("% ") for share in cells[4:6])
        normalise_numbers(self.rows, range(1, 7), self.header)
        rows = []
        for line, (op_type, start, first, average, share, _, memory, calls, name) in self.rows:
            other_cells = tuple(zip(_OTHER_CELLS, (start, first, share, memory), strict=True))
            try:
                average_ns = length_ns(average, "ms")
                rows.append(NodeStats(op_type, name, average_ns, _count(calls), other_cells))
            except ValueError:
                warn_of_damaged_row(diagnostics, line)
        return rows


def _count(text: str) -> int:
    if (count := integer(text)) not in range(10**9):
        raise ValueError(text)
    return count
