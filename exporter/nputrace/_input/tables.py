"""Read CSV and other delimited tables, as profilers write them and spreadsheets save them.

`tables` streams the tables of a file. One begins at any line that its reader recognises as a
header, so titles and console output may come before it, and a file may hold several.

A reader whose tables have banners and footers that matter goes line by line instead, with
`find_header`, `split_row` and `normalise_numbers`.
"""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, groupby, islice
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from nputrace._input.lines import Line, parse_line, whole_lines
from nputrace._input.log_prefixes import chunks_by_writer, strip_prefixes
from nputrace._input.source import Source
from nputrace._input.spreadsheets import are_plain, number_cleaners
from nputrace._model.diagnostics import Code, Diagnostics

#: How many rows a table's units and number format are judged by.
_SAMPLE_ROWS = 200

_DELIMITERS = ",;\t|"
#: Valid rows are split this much at a time, so that their cells stay in the processor's cache.
_BATCH_CHARS = 1 << 15
_MAX_HEADER_CHARS = 1 << 16
_NUMBER_CELL = re.compile(r"""(?:^|[,;\t|])["'= ]*-?\d""")
_PROSE = re.compile(r"[^\s,;]+ [^\s,;]+ ")
_TOTAL = re.compile(
    r"(?:(?:sub|grand )?totale?s?|sum(?:me)?|gesamt|average|mean|合计|总计|小计|平均)[:.]?",
    re.IGNORECASE,
)
_MAX_LINES_IN_A_ROW = 20
_SPACES = " \u00a0"
PADDING = f'{_SPACES}\t"'

_Line = tuple[int, str]
_Cleaners = dict[int, Callable[[str], str]]


class Schema(Protocol):
    """What a reader has learnt from a table's header, and the table's rows must fit."""

    @property
    def required_cells(self) -> int:
        """How many cells a row needs. A row with fewer is damaged."""

    @property
    def number_columns(self) -> list[int]: ...

    @property
    def key_column(self) -> int | None:
        """The index of a column that has a number in every valid row, which speeds up reading."""


class PlainSchema(NamedTuple):
    """A `Schema` for a reader that finds its cells by their headings."""

    headings: list[str]
    required_cells: int
    number_columns: list[int]
    key_column: int | None = None


S = TypeVar("S", bound=Schema)
T = TypeVar("T")


class Row(NamedTuple):
    line: int
    #: One for each heading, stripped.
    cells: list[str]


class ColumnBatch(NamedTuple):
    """Consecutive rows, stored as columns. Cells may still be padded with `PADDING`."""

    lines: Sequence[int]
    columns: list[Sequence[str]]

    def rows(self) -> Iterator[Row]:
        for line, *cells in zip(self.lines, *self.columns, strict=True):
            yield Row(line, [cell.strip(PADDING) for cell in cells])

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "ColumnBatch":
        return cls([row.line for row in rows], list(zip(*(row.cells for row in rows), strict=True)))


@dataclass(slots=True)
class Table(Generic[S]):
    schema: S
    line: int
    sample: list[Row]
    #: All the rows, including the sample's. Use them before taking the next table.
    batches: Iterator[ColumnBatch]

    @property
    def rows(self) -> Iterator[Row]:
        return chain.from_iterable(map(ColumnBatch.rows, self.batches))

    @classmethod
    def of(cls, schema: S, line: int, batches: Iterator[ColumnBatch]) -> "Table[S]":
        first: list[ColumnBatch] = []
        while sum(len(b.lines) for b in first) < _SAMPLE_ROWS and (batch := next(batches, None)):
            first.append(batch)
        sample = islice(chain.from_iterable(map(ColumnBatch.rows, first)), _SAMPLE_ROWS)
        return cls(schema, line, list(sample), chain(first, batches))


@dataclass(slots=True)
class Header(Generic[T]):
    schema: T = field(compare=False)
    headings: list[str]
    delimiter: str
    line: int = field(compare=False)
    #: The kinds of prefix that the header's line has. Its rows are stripped of those only.
    prefixes: tuple[str, ...] = ()

    def number_cleaners(self, rows: list[Row], columns: Sequence[int]) -> _Cleaners:
        cells = {column: [row.cells[column] for row in rows] for column in columns}
        return number_cleaners(cells, self.headings, self.delimiter, self.line)


def split_row(text: str, delimiter: str, width: int = 0, text_column: int = -1) -> list[str]:
    """Split a line into stripped cells, without the empty ones at its end.

    With `width`, exactly that many are returned. Profilers rarely quote, so surplus cells are
    joined back into `text_column`, whose text is taken to contain the delimiter.
    """
    cells = _split(text, delimiter, strict=True)
    while cells and not cells[-1].strip(_SPACES):
        cells.pop()
    if width and (surplus := len(cells) - width) > 0:
        parts = slice(text_column % width, text_column % width + surplus + 1)
        cells[parts] = [delimiter.join(cells[parts])]
    return [cell.strip(_SPACES) for cell in cells] + [""] * (width - len(cells))


@lru_cache(maxsize=256)
def fold_heading(heading: str) -> str:
    """Reduce a heading to its lower-case letters and `%`: `realTime (ms)` gives `realtimems`."""
    return re.sub(r"[^a-z%]+", "", heading.lower())


def find_header(line: Line, required: Sequence[str]) -> Header[bool] | None:
    """Return the line as a header if it has all of these folded headings, or else None."""
    if not all(map(fold_heading(line.text[:1000]).__contains__, required)):
        return None
    return _header(line, lambda row: {*map(fold_heading, row)} >= {*required})


def normalise_numbers(rows: list[Row], columns: Sequence[int], header: Header[Any]) -> None:
    """Undo decimal commas and thousands separators in these columns of a whole table."""
    if are_plain(row.cells[column] for row in rows for column in columns):
        return
    for column, clean in header.number_cleaners(rows, columns).items():
        for row in rows:
            row.cells[column] = clean(row.cells[column])


def tables(
    source: Source,
    recognise: Callable[[list[str]], S | None],
    diagnostics: Diagnostics,
    *,
    each_header: bool = False,
) -> Iterator[Table[S]]:
    """Yield each table of a file whose headings `recognise` returns a schema for.

    A header that is repeated begins a new table only with `each_header`.
    """
    batches = _batches(source, recognise, diagnostics, each_header)
    for (header, _), run in groupby(batches, key=lambda pair: (pair[0], pair[0].line)):
        table = Table.of(header.schema, header.line, (batch for _, batch in run if batch))
        if cleaners := header.number_cleaners(table.sample, header.schema.number_columns):
            table = Table.of(header.schema, header.line, _clean_numbers(table.batches, cleaners))
        yield table


def _clean_numbers(batches: Iterator[ColumnBatch], cleaners: _Cleaners) -> Iterator[ColumnBatch]:
    for batch in batches:
        for column, clean in cleaners.items():
            batch.columns[column] = [clean(cell.strip(PADDING)) for cell in batch.columns[column]]
        yield batch


def _batches(
    source: Source,
    recognise: Callable[[list[str]], S | None],
    diagnostics: Diagnostics,
    each_header: bool,
) -> Iterator[tuple[Header[S], ColumnBatch | None]]:
    header: Header[S] | None = None
    for first, text, whole in whole_lines(chunks_by_writer(source)):
        while header and whole and text:
            end = text.find("\n", _BATCH_CHARS)
            head, rest = (text, "") if end < 0 else (text[:end], text[end + 1 :])
            if not (batch := _whole_batch(first, head, header)):
                break
            yield header, batch
            first, text = first + len(batch.columns[0]), rest
        if not text:
            continue
        rows: list[Row] = []
        for number, raw in _join_quoted_lines(enumerate(text.split("\n"), first)):
            line = parse_line(number, raw, whole)
            has_number = _NUMBER_CELL.search(line.text)
            if not (header and has_number) and (found := _header(line, recognise)):
                if found != header or each_header:
                    if header and rows:
                        yield header, ColumnBatch.of(rows)
                    header, rows = found, []
                    yield header, None
            elif header:
                row = strip_prefixes(raw, header.prefixes)
                # Titles and notes have no number, and too few cells to be taken for a row.
                enough = max(header.schema.required_cells - 1, 1) if whole else 1
                if has_number or row.count(header.delimiter) >= enough:
                    rows += _row(number, row, whole, header, diagnostics)
        if header and rows:
            yield header, ColumnBatch.of(rows)


def _whole_batch(first: int, text: str, header: Header[S]) -> ColumnBatch | None:
    """Split many lines at once, which is fast. Return None unless every one is a valid row."""
    if (key := header.schema.key_column) is None or header.prefixes:
        return None
    lines = text.split("\n")
    if '"' in text and any(line.count('"') % 2 for line in lines):
        return None
    rows = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    try:
        columns: list[Sequence[str]] = list(zip(*rows, strict=True))
    except (csv.Error, ValueError):  # a stray quote, or rows of unequal widths
        return None
    if len(columns) != len(header.headings) or len(columns[0]) != len(lines):
        return None
    totals = any(not cell or _TOTAL.fullmatch(cell.strip(PADDING)) for cell in set(columns[0]))
    if totals or not "0" <= min(columns[key]) <= max(columns[key]) < ":":  # begin with digits
        return None
    return ColumnBatch(range(first, first + len(columns[0])), columns)


def _row(number: int, text: str, whole: bool, header: Header[S], faults: Diagnostics) -> list[Row]:
    width = len(header.headings)
    cells = [] if text.count('"') % 2 else _cells(text, header.delimiter)
    if header.schema.required_cells <= len(cells) and not any(cells[width:]):
        cells = cells[:width] + [""] * (width - len(cells))
        if any(cells[1:]) and not _is_total(cells, header.schema.number_columns):
            return [Row(number, cells)]
    elif not whole:
        cause = "the table ends in the middle of a row"
        faults.warn(Code.CUT_SHORT, cause, "copy it again once it is written", number)
    elif not (0 < len(cells) < width // 2 and _PROSE.search(text)):  # someone else's line
        cause = f"this row does not fit the table's {width} columns, and was left out"
        faults.warn(Code.DAMAGED, cause, "export the table again", number)
    return []


def _join_quoted_lines(lines: Iterator[_Line]) -> Iterator[_Line]:
    """Join the lines of a quoted cell. A stray quote must not swallow the rows after it."""
    held: list[_Line] = []
    for number, text in lines:
        odd = text.count('"') % 2
        if held and odd:
            yield held[0][0], " ".join([*(part[1] for part in held), text])
            held = []
            continue
        if held and (_NUMBER_CELL.search(text) or len(held) == _MAX_LINES_IN_A_ROW):
            yield from held
            held = []
        if held or odd:
            held.append((number, text))
        else:
            yield number, text
    yield from held


def _is_total(cells: list[str], number_columns: list[int]) -> bool:
    """Decide whether a row is a total that someone added in a spreadsheet.

    An op may be named `Mean`, so the label alone proves nothing.
    """
    label = next(n for n, cell in enumerate(cells) if cell)
    if not _TOTAL.fullmatch(cells[label]):
        return False
    other_text = [cell for n, cell in enumerate(cells) if n != label and n not in number_columns]
    if label in number_columns or other_text:
        return label in number_columns or not any(other_text)
    return 3 * cells.count("") >= len(cells)


def _header(line: Line, recognise: Callable[[list[str]], T | None]) -> Header[T] | None:
    if len(line.text) > _MAX_HEADER_CHARS:
        return None
    text = strip_prefixes(line.raw, line.prefixes)  # unlike `line.text`, it keeps a leading tab
    for delimiter in _DELIMITERS:
        headings = _cells(text, delimiter) if delimiter in text else []
        while headings and not headings[-1]:
            headings.pop()
        if len(headings) > 1 and (schema := recognise(headings)):
            return Header(schema, headings, delimiter, line.number, line.prefixes)
    return None


def _cells(text: str, delimiter: str) -> list[str]:
    return [cell.strip(PADDING) for cell in _split(text, delimiter, strict=False)]


def _split(text: str, delimiter: str, strict: bool) -> list[str]:
    if '"' in text:
        rows = csv.reader([text], delimiter=delimiter, skipinitialspace=not strict, strict=strict)
        with suppress(csv.Error):  # then the quotes are a part of the text
            return next(rows)
    return text.split(delimiter)
