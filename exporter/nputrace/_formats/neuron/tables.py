"""Parse the Neuron Runtime Profiler's tables.

                    Runtime Status (LEVEL 1) - Summary
     ===Time===, ==Ratio==, =ExeTimes=, =Time/Inf.=, ===Description===
          4.800,    100.0%,          2,       2.400, Inference
          4.800,    100.0%,        ---,       2.400, Total
                    Runtime Status (LEVEL 1) - History List
        Inference: average 2.400000 ms over 2 times execution.
     ==CPUTimestamp==, =ExeOrder=, ===Time===, ===Description===
     1790000000000000,         #0,      2.500, Inference

The dialects order their columns differently, so columns are found by name. Rules, the averages
in headings, and lines outside any table are ignored.
"""

import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from math import trunc

import orjson

from nputrace._input.limits import check_held
from nputrace._input.lines import Line
from nputrace._input.values import length_ns, snake_case, typed
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.records import Value

_TITLE = re.compile(r"(.*\S) - (summary|breakdown|history list)", re.IGNORECASE)
_HEADER = re.compile(r"(?=.*=time=)=.*,\s*=+description=+", re.IGNORECASE)
_COUNT = re.compile(r"(.*): [^:]* ms over (\d{1,12}) times (inference|execution)\.?", re.IGNORECASE)
_AVERAGE_SUFFIX = re.compile(r": avg time/inf\.$", re.IGNORECASE)
_LEVEL = re.compile(r"\(level (\d)\)")
_OP_CORE = re.compile(r"core-(\d{1,9}) per-op")
_ELISION = re.compile(r"(?:\.\.\.|…)[.…,\s]*")
_PROMPT = re.compile(r"[$#>`]$")
_RULE = re.compile(r"-{8,}")
# It matches a row even if the row's first cell is damaged.
_LIKE_A_ROW = re.compile(r"[\d.]+\s*,|[^\s,]*\s*,\s*(?:[\d.]+%|#\d+|-+)\s*,")
_EMPTY_CELL = re.compile(r"-*|[+-]?(?:nan|inf)\s*%?|n/a", re.IGNORECASE)
_TIMED_COLUMNS = [
    ["cputimestamp", order, "time", "description"] for order in ("exeorder", "exeidx")
]
_PLAIN_HISTORY = re.compile(
    r"\n(?: *+[1-8]\d{0,15}+, *+#(?:0|[1-9]\d{0,8}+), *+(?:0|[1-9]\d{0,6}+)\.\d{3}e6,\n)++",
    re.ASCII,
)
_ROW_SHAPES = [
    (re.compile(shape.replace(",", r"\s*,\s*")), f"{columns} Description")
    for shape, columns in (
        (r"\d+\.\d+,[-\w. ]+%,[-\d]+,[-\d.]+,", "Time Ratio ExeTimes Time/Inf."),
        (r"\d+\.\d+,[-\w. ]+%,[-\d]+,", "Time Ratio ExeTimes"),
        (r"\d+,#\d+,\d+\.\d+,", "CPUTimestamp ExeOrder Time"),
        (r"\d+\.\d+,(?:#\d+|-+),#\d+,", "Time GraphIdx ExeIdx"),
    )
]
_MAX_TITLE_CHARS = 300
_ROW_BYTES = 450


@dataclass(slots=True)
class StepRow:
    line: int
    description: str
    time_ns: int
    # Only summaries have these.
    calls: int | None = None
    mean_ns: int | None = None  # None for a step that runs once, outside any inference
    # Only histories have these.
    order: int | None = None
    graph: int | None = None
    timestamp_ns: int | None = None
    #: The ratio, and any column that this reader does not know.
    other: dict[str, Value] = field(default_factory=dict)
    #: Its step's position among the report's histories, which becomes `RawSpan.event`.
    event: int | None = None


@dataclass(slots=True)
class StepHistory:
    """The rows of one step's history table, stored as arrays of timestamps and durations.

    Row n is the step's call number n, and is on line `first_line + n` of the log.
    """

    first_line: int
    description: str
    timestamps_ns: "array[int]"
    times_ns: "array[int]"

    def __len__(self) -> int:
        return len(self.times_ns)

    def __getitem__(self, order: int) -> StepRow:
        order = range(len(self))[order]
        row = StepRow(self.first_line + order, self.description, self.times_ns[order])
        row.order, row.timestamp_ns = order, self.timestamps_ns[order]
        return row

    def __iter__(self) -> Iterator[StepRow]:
        return map(self.__getitem__, range(len(self)))


@dataclass(slots=True)
class RowGroup:
    """The rows under one header: a whole summary, or the history of one step."""

    line: int
    columns: list[str]
    step: str | None
    announced: int | None
    rows: list[StepRow] | StepHistory = field(default_factory=list)


@dataclass
class StepTable:
    title: str
    is_summary: bool
    first_line: int
    last_line: int
    groups: list[RowGroup] = field(default_factory=list)
    total: StepRow | None = None
    inferences: int | None = None
    damaged_lines: list[int] = field(default_factory=list)
    cut_row: int | None = None
    cut_title: int | None = None  # the line at which the next table's title was cut
    #: Whether it lacks a header, which means that someone picked its rows out by hand.
    is_excerpt: bool = False
    #: Whether `...` stands for some of its rows.
    elided: bool = False

    @property
    def rows(self) -> list[StepRow]:
        return [row for group in self.groups for row in group.rows]

    @cached_property
    def is_multicore(self) -> bool:
        return "multicore" in self.title.lower()

    @cached_property
    def is_setup(self) -> bool:
        return self.opens_report or "preprocess dla" in self.title.lower()

    @property
    def opens_report(self) -> bool:
        return "initial status" in self.title.lower()

    @cached_property
    def op_core(self) -> int | None:
        """The core whose ops this table lists, or None unless it is a per-op table of MDLA 3.0."""
        match = _OP_CORE.search(self.title.lower())
        return int(match[1]) if match else None

    @cached_property
    def level(self) -> int:
        """The table's level: 1 is the runtime, 2 its steps, 3 the driver and 4 the hardware."""
        title = self.title.lower()
        if match := _LEVEL.search(title):
            return min(max(int(match[1]), 1), 4)
        if self.op_core is not None or "ip time" in title:
            return 4
        return 3 if self.is_multicore else 2


class TableParser:
    """Parses the lines that one process or thread printed into tables, and ignores other text."""

    def __init__(self, diagnostics: Diagnostics) -> None:
        self._diagnostics = diagnostics
        self._table: StepTable | None = None
        self._group: RowGroup | None = None
        self._heading: tuple[str | None, int | None] = (None, None)
        self._title: Line | None = None
        self._after_rule = False
        self._rule_lengths: set[int] = set()
        self._rows = 0

    def begin_report(self) -> None:
        self._rows = 0

    @property
    def open_line(self) -> int | None:
        return self._table.first_line if self._table else None

    def feed(self, line: Line) -> StepTable | None:
        """Parse one line. If it is a new table's title, return the table that has just ended."""
        text, table = line.text, self._table
        self._note_rules(line)
        if table and not self._group and not table.total and line.whole:
            self._open_group_without_header(table, line)
        if table and self._group and self._take_row(table, self._group, line):
            table.last_line = line.number
        elif len(text) > _MAX_TITLE_CHARS:
            pass
        elif title := _TITLE.fullmatch(text):
            finished, self._title = self.finish(), line
            is_summary = title[2].lower() == "summary"
            self._table = StepTable(title[1], is_summary, line.number, line.number)
            return finished
        elif _HEADER.fullmatch(text):
            if not table and "exetimes" in text.lower():  # it was pasted without its title
                self._table = StepTable("", True, line.number, line.number)
            self._open_group(line)
        elif table and (count := _COUNT.fullmatch(line.under(self._title or line))):
            table.last_line = line.number
            if count[3].lower() == "inference":
                table.inferences = int(count[2])
            if not table.is_summary:
                self._heading = (_AVERAGE_SUFFIX.sub("", count[1]), int(count[2]))
        elif _RULE.fullmatch(text) and self._group and self._group.rows:
            self._group = None
        return None

    def finish(self) -> StepTable | None:
        table, self._table, self._group, self._heading = self._table, None, None, (None, None)
        if table and not table.title and not _name_by_rows(table):
            self._warn_of_lost_title(table.first_line)
            return None
        return table

    def _note_rules(self, line: Line) -> None:
        """Set the open table's `cut_title` if this line suggests that the log was cut in a heading.

        A row of dashes closes a table, and a second such row opens the next table's title. So the
        log was cut if it ends right after the second row. It was also cut if its last line is
        unterminated and is a header, a title, or a row of dashes of a length not seen before.
        """
        is_rule = not line.text.strip("-")
        if is_rule:
            is_new = len(line.text) not in self._rule_lengths
            is_cut = self._after_rule or (is_new and not line.whole and bool(self._rule_lengths))
            self._rule_lengths.add(min(len(line.text), _MAX_TITLE_CHARS))
        else:
            is_heading = self._after_rule and not _PROMPT.search(line.text)
            is_cut = not line.whole and (is_heading or line.text.startswith("="))
        if self._table and (is_cut or is_rule or line.whole):
            self._table.cut_title = line.number if is_cut else None
        self._after_rule = is_rule

    def _open_group(self, line: Line) -> None:
        columns = [cell.strip("= \t") for cell in line.text.split(",")]
        names = {column.lower() for column in columns}
        table, self._group = self._table, None
        # A header of the wrong kind, or a summary's second, means that a title was lost.
        is_summary = "exetimes" in names
        if table and table.is_summary == is_summary and not (is_summary and table.groups):
            self._group = RowGroup(line.number, columns, *self._heading)
            table.groups.append(self._group)
            self._group.rows = _take_history(self._group, line) or []
            table.last_line = line.number + len(self._group.rows)
        else:
            self._warn_of_lost_title(line.number)
        self._heading = (None, None)

    def _warn_of_lost_title(self, line: int) -> None:
        cause = "this table has lost its title, so its rows were left out"
        remedy = "capture the log from the report's start"
        self._diagnostics.warn(Code.DAMAGED, cause, remedy, line)

    def _open_group_without_header(self, table: StepTable, row: Line) -> None:
        """Begin reading a table that has no header line, if this row's layout shows its columns.

        The header is lost when a user filters the log with `grep`.
        """
        if (table.groups and not table.is_excerpt) or "," not in row.text:
            return
        for shape, columns in _ROW_SHAPES:
            if ("ExeTimes" in columns) == table.is_summary and shape.match(row.text):
                self._group = RowGroup(row.number, columns.split(), None, None)
                table.groups.append(self._group)
                table.is_excerpt = True
                return

    def _take_row(self, table: StepTable, group: RowGroup, line: Line) -> bool:
        if _ELISION.fullmatch(line.text):
            table.elided = True
            return True
        if not (_LIKE_A_ROW.match(line.text) or (not line.whole and line.text[0].isdigit())):
            return False
        row = _parse_row(group, line)
        is_total = row is not None and table.is_summary and row.description.lower() == "total"
        ratio = row.other.get("ratio_percent") if row else None
        # A step may be called Total too, but then its ratio is below 100%.
        if row and is_total and not (isinstance(ratio, float) and ratio < 99):
            table.total, self._group = row, None
        elif not line.whole and not (row and (group.step or table.is_multicore)):
            table.cut_row = line.number  # nothing shows that the description is whole
        elif row:
            group.rows = group.rows if isinstance(group.rows, list) else list(group.rows)
            group.rows.append(row)
            self._rows += 1
            check_held(self._rows * _ROW_BYTES, "profile fewer inferences", line.number)
        else:
            table.damaged_lines.append(line.number)
        return True


def _name_by_rows(table: StepTable) -> bool:
    """Infer the title of a table that was pasted without one, and return whether that succeeded.

    The names of the rows identify the runtime's tables, which are levels 1 and 2. The tables of
    driver times and hardware times cannot be told apart.
    """
    descriptions = [row.description.lower() for row in table.rows]
    if "inference" in descriptions:
        table.title = "Runtime Status (LEVEL 1)"
    elif any(text.startswith(("execute on device", "execute - ")) for text in descriptions):
        table.title = "Device Status (LEVEL 2)"
    return bool(table.title)


def _take_history(group: RowGroup, header: Line) -> StepHistory | None:
    """Read all the rows under a history table's header at once, which is faster than one by one.

    Return None, and consume nothing, if any row is unusual or damaged.
    """
    if not (header.ahead and group.step and "," not in group.step):
        return None
    if [column.lower() for column in group.columns] not in _TIMED_COLUMNS:
        return None
    description, block = " ".join(group.step.split()), header.ahead.peek(header.text, "-" * 8)
    # Parsing `2.500e6` gives the nanoseconds, and a double holds them exactly at this size.
    numbers = f"{block}\n".replace(f", {description}\n", "e6,\n")
    if "e6,\n" in f"{block}\n" or not _PLAIN_HISTORY.fullmatch(numbers):
        return None
    cells = orjson.loads(f"[{numbers.replace('#', ' ')[:-2]}]")
    if cells[1::3] != list(range(len(cells) // 3)):
        return None
    header.ahead.skip()
    timestamps_ns = array("q", [time_us * 1000 for time_us in cells[::3]])
    times_ns = array("q", list(map(trunc, cells[2::3])))
    return StepHistory(header.number + 1, description, timestamps_ns, times_ns)


def _parse_row(group: RowGroup, line: Line) -> StepRow | None:
    cells = line.text.split(",", len(group.columns) - 1)
    if len(cells) != len(group.columns):
        return None
    row = StepRow(line.number, " ".join(cells[-1].split()), -1)
    try:
        for column, cell in zip(group.columns[:-1], map(str.strip, cells), strict=False):
            if not _EMPTY_CELL.fullmatch(cell):
                _set_cell(row, column, cell)
    except ValueError:
        return None
    named = row.description and (not group.step or row.description == " ".join(group.step.split()))
    return row if named and row.time_ns >= 0 else None


def _set_cell(row: StepRow, column: str, cell: str) -> None:
    match column.lower():
        case "time":
            row.time_ns = length_ns(cell, "ms")
        case "time/inf.":
            row.mean_ns = length_ns(cell, "ms")
        case "cputimestamp":
            row.timestamp_ns = length_ns(cell, "us")
        case "exetimes":
            row.calls = _whole_number(cell)
        case "exeidx" | "exeorder":
            row.order = _whole_number(cell.removeprefix("#"))
        case "graphidx":
            row.graph = _whole_number(cell.removeprefix("#"))
        case "ratio":
            row.other["ratio_percent"] = typed(cell.rstrip("% "))
        case _:
            row.other[snake_case(column)] = typed(cell)


def _whole_number(cell: str) -> int:
    if not 0 <= (number := int(cell)) < 10**12:
        raise ValueError(f"{cell} is out of range")
    return number
