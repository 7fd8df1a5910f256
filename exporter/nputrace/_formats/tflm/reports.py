"""Parse the lines of `MicroProfiler`'s three reports.

    CONV_2D took 249561 ticks (9 ms).

    "Event","Tag","Ticks"
    0,CONV_2D,7892

    "Unique Tag","Total ticks across all events with that tag."
    CONV_2D, 123
    "total number of ticks", 123

The first has neither a header nor a total, so a report of that kind is any unbroken run of rows.
"""

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from nputrace._input.lines import Line
from nputrace._input.tables import find_header, split_row

_WRAP = 2**32
_TOOK = re.compile(r" took (-?\d{1,10}) ticks \((-?\d{1,13}) ms\)")
_TICKS = re.compile(r"-?\d{1,10}|\d{1,3}(?:[,. ']\d{3}){1,3}")
_OPERATOR = re.compile(r"(?<!\w)(?<!::)[A-Z][A-Z\d_]+$")
_BEFORE_TAG = re.compile(r".*[]:|>] ")
_TOTAL = "total number of ticks"


class TickRow(NamedTuple):
    tag: str
    #: None for an event that never ended.
    ticks: int | None
    line: int
    milliseconds: int | None = None
    #: The rows that ran inside a control-flow operator, and how deeply they nest.
    body: "tuple[TickRow, ...]" = ()
    depth: int = 0


class Style(Enum):
    LOG = auto()
    CSV = auto()
    PER_TAG = auto()


@dataclass(slots=True)
class Printout:
    """The rows that one call of the profiler printed. `Log()` calls in a row share a printout."""

    style: Style
    line: int
    rows: list[TickRow] = field(default_factory=list)
    delimiter: str = ","
    #: Whether it came right after a row in the style `LOG`.
    follows_row: bool = False
    #: Whether a table has ended, and whether it is known to lack rows.
    has_ended: bool = False
    lacks_rows: bool = False
    next_number: int = 0


@lru_cache(maxsize=1024)
def is_operator(tag: str) -> bool:
    """Return whether a tag names a built-in operator, rather than a custom op or an event."""
    return bool(_OPERATOR.match(tag))


def log_row(line: Line) -> TickRow | None:
    if not (took := _TOOK.search(line.text)):
        return None
    tag = _tag(line.text[max(took.start() - 200, 0) : took.start()])
    return TickRow(tag, _unsigned(int(took[1])), line.number, int(took[2])) if tag else None


@lru_cache(maxsize=1024)
def _tag(text: str) -> str:
    """Remove what a logger or a noisy console put before a tag."""
    operator = _OPERATOR.search(text)
    return operator[0] if operator else _BEFORE_TAG.sub("", text).strip()


def _unsigned(ticks: int) -> int | None:
    ticks %= _WRAP
    return None if ticks == _WRAP - 1 else ticks


def table_begun_by(line: Line) -> Printout | None:
    if "icks" not in line.text:
        return None
    if header := find_header(line, ("event", "tag", "ticks")):
        return Printout(Style.CSV, line.number, delimiter=header.delimiter)
    if header := find_header(line, ("uniquetag", "totalticksacrossalleventswiththattag")):
        return Printout(Style.PER_TAG, line.number, delimiter=header.delimiter)
    return None


def add_table_row(table: Printout, line: Line) -> bool:
    """Add a line to a table that has not ended, and return whether it was one of its rows."""
    cells = split_row(line.text, table.delimiter)
    if table.style is Style.CSV:
        del cells[3:]  # columns that a user has added
    if len(cells) != (3 if table.style is Style.CSV else 2) or not _TICKS.fullmatch(cells[-1]):
        return False
    tag, ticks = cells[-2].strip('"'), int(re.sub("[,. ']", "", cells[-1]))
    if table.style is Style.CSV:
        if not re.fullmatch(r"\d{1,5}", cells[0], re.ASCII) or not tag[:1].isalpha():
            return False
        table.lacks_rows |= int(cells[0]) != table.next_number
        table.next_number = int(cells[0]) + 1
    elif tag == _TOTAL:
        listed = sum(_WRAP - 1 if row.ticks is None else row.ticks for row in table.rows)
        table.has_ended, table.lacks_rows = True, bool((ticks - listed) % _WRAP)
        return True
    elif not tag[:1].isalpha():
        return False
    table.rows.append(TickRow(tag, _unsigned(ticks), line.number))
    return True
