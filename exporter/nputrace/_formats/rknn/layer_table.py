"""Split the rows of a layer table into cells.

Long cells push the later ones to the right and some are blank, so neither offsets nor plain
splitting will do. Each heading has a pattern, and a header's patterns together match its rows.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from nputrace._input.spreadsheets import plain_number
from nputrace._input.tables import fold_heading, split_row

_HEADING = re.compile(r"Layer ID|(?:DDR|NPU|Total) Cycles|\w+ (?:Number|Size)\b|\S+", re.IGNORECASE)
_SHAPE, _DECIMAL = r"[(\\]\S*+", r"\d++(?:[.,]\d++)?+"
#: Maps the beginning of a folded heading to its cells' pattern, and whether one may be blank.
_COLUMNS = {
    "layerid": (r"\d{1,9}", False),
    "id": (r"\d{1,9}", False),
    "name": (r"\S.{0,200}?", False),
    "optype": (r"\S++", False),
    "operator": (r"[A-Za-z]\S*+", True),
    "uid": (r"-?\d++", True),
    "datatype": (r"\w++", False),
    "target": (r"[A-Za-z]++", False),
    "inputshape": (_SHAPE, True),
    "outputshape": (_SHAPE, True),
    "cycles": (r"\d++/\d++/\d++", False),
    "time": (r"\d{1,12}", False),
    "macusage": (r"\\++|\d++[.,][\d.,/]++|\d++(?= \S+%)", True),
    "workload": (rf"{_DECIMAL}%(?:/{_DECIMAL}%)*+(?: - Up:\S++)?", True),
    "rw": (_DECIMAL, False),
    "fullname": (r"\S.*", True),
}
_COUNT, _UNKNOWN = (r"\d++", False), (r"[\d\\][\d.,%/]*+", True)
_CYCLES = re.compile(r" \d+/\d+/\d+ \d+ ")
_DELIMITED = re.compile(r'\|? *"?(?:\d+(?:\.0+)?|ID)"? *([;\t,|])', re.IGNORECASE)

#: The columns of the eval_perf.csv of 1.5.0, which has no header.
_HEADER_OF_CSV = (
    "ID OpType DataType Target InputShape OutputShape DDR Cycles NPU Cycles Total Cycles Time(us) "
    "MacUsage(%) WorkLoad(0/1/2) Task Number Lut Number RW(KB) FullName"
)
_HEADER_OF_2X = (
    "ID OpType DataType Target InputShape OutputShape Cycles(DDR/NPU/Total) Time(us) "
    "MacUsage(%) WorkLoad(0/1/2) RW(KB) FullName"
)


class RowPattern(NamedTuple):
    headings: tuple[str, ...]
    #: `first` matches the cells up to the time, and `rest` those after it.
    first: re.Pattern[str]
    rest: re.Pattern[str]

    def match(self, text: str) -> dict[str, str] | None:
        """Split a line into a dict of cells by column name, or return None if it is not a row.

        Known columns are named by their keys in `_COLUMNS`, and others by their headings. If the
        cells after the time column do not match their patterns, their whole text is returned under
        `rest`.
        """
        if not (first := self.first.match(f" {text}")):
            return None
        tail = first.string[first.end() :]
        rest = self.rest.fullmatch(tail)
        found = zip(self.headings, first.groups() + (rest.groups() if rest else ()), strict=False)
        row = {heading: cell for heading, cell in found if cell}
        return row if rest else {**row, "rest": tail.strip()}


def restore_spacing(row: dict[str, str], line: str) -> dict[str, str]:
    """Return the row with its `fullname` cell spaced exactly as in the original line.

    Rows are parsed after runs of spaces have been collapsed, which would otherwise alter a name.
    """
    if " " in (name := row.get("fullname", "")):
        spelt = re.findall(r"\s+".join(map(re.escape, name.split(" "))), line)
        row["fullname"] = spelt[-1] if spelt else name
    return row


def is_header(text: str) -> bool:
    folded = fold_heading(text[:200])
    return folded.startswith(("idoptypedatatypetarget", "layeridname"))


def is_delimited(text: str) -> bool:
    return bool(_DELIMITED.match(text))


@lru_cache(maxsize=16)
def row_pattern(text: str) -> RowPattern | None:
    """Build the pattern that splits the rows under this header line into cells.

    Return None if the header has no time column.
    """
    headings, patterns = [], []
    for heading in _HEADING.findall(text)[:40]:
        folded = fold_heading(heading)
        key = next((key for key in _COLUMNS if folded.startswith(key)), None)
        counts = folded.endswith(("cycles", "number", "size"))
        pattern, may_be_blank = _COLUMNS[key] if key else _COUNT if counts else _UNKNOWN
        headings.append(key or heading)
        patterns.append(rf"(?: ({pattern})){'?' if may_be_blank else ''}")
    if "time" not in headings:
        return None
    split = headings.index("time") + 1
    first, rest = "".join(patterns[:split]), "".join(patterns[split:])
    first += r"(?!\S)" if rest else "$"
    return RowPattern(tuple(headings), re.compile(first, re.ASCII), re.compile(rest, re.ASCII))


def headerless_pattern(text: str, delimited: bool) -> RowPattern | None:
    """Return the pattern for splitting a row whose table has no header, or None if it is unknown.

    Two layouts can be recognised from a row alone: the CSV of release 1.5.0, and the text table of
    1.6 and later, in which the time follows a cell of three cycle counts.
    """
    if delimited and " - Up:" in text:
        pattern = row_pattern(_HEADER_OF_CSV)
        return pattern if pattern and pattern.match(text) else None
    pattern = row_pattern(_HEADER_OF_2X) if _CYCLES.search(text) else None
    row = pattern and pattern.match(text)
    return pattern if row and "rest" not in row else None


def single_spaced(text: str) -> str:
    """Return a line of a text or CSV table with exactly one space between its cells."""
    if delimited := _DELIMITED.match(text):
        cells = split_row(text, delimited[1])
        name = [] if "," in cells[-1] else [cells.pop()]  # it may look like a number
        text = " ".join([*(plain_number(cell, delimited[1]) for cell in cells), *name])
    return " ".join(text.split())
