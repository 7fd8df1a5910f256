"""Delimited tables, as their writers print them and as spreadsheets save them again.

A table begins at any line that its reader recognises as a header, so titles and console output
may come before it, and one file may hold several.
"""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, groupby, islice, repeat
from operator import itemgetter
from typing import Generic, NamedTuple, Protocol, TypeVar

from nputrace._input.columns import split_columns
from nputrace._input.lines import plain_chunks, whole_lines
from nputrace._input.source import Source
from nputrace._input.spreadsheets import number_cleaners
from nputrace._model.diagnostics import Code, Diagnostics

#: How many rows a table's units and number format are judged by.
_SAMPLE_ROWS = 200

_DELIMITERS = ",;\t|"
_MAX_HEADER_CHARS = 1 << 16
_NUMBER_CELL = re.compile(r"""(?:^|[,;\t|])["'= ]*-?\d""")
_PROSE = re.compile(r"[^\s,;]+ [^\s,;]+ ")
_TOTAL = re.compile(
    r"(?:(?:sub|grand )?totale?s?|sum(?:me)?|gesamt|average|mean|合计|总计|小计|平均)[:.]?",
    re.IGNORECASE,
)
_MAX_LINES_IN_A_ROW = 20
PADDING = ' \t"\u00a0\0'

_Line = tuple[int, str, bool]


class Schema(Protocol):
    """What a reader makes of a header."""

    @property
    def required_cells(self) -> int:
        """A row with fewer is damaged."""

    @property
    def number_columns(self) -> list[int]: ...

    @property
    def key_column(self) -> int | None:
        """One that has a number in every sound row. With it, a large table is read faster."""


S = TypeVar("S", bound=Schema)


class Row(NamedTuple):
    line: int
    #: One for each heading, stripped. Numbers have a decimal point and no grouping.
    cells: list[str]


class Block(NamedTuple):
    """Neighbouring rows, as columns. Cells may still be padded with `PADDING`."""

    lines: Sequence[int]
    columns: list[Sequence[str]]

    def rows(self) -> Iterator[Row]:
        for line, *cells in zip(self.lines, *self.columns, strict=True):
            yield Row(line, [cell.strip(PADDING) for cell in cells])

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Block":
        return cls([row.line for row in rows], list(zip(*(row.cells for row in rows), strict=True)))


@dataclass(slots=True)
class Table(Generic[S]):
    schema: S
    line: int
    sample: list[Row]
    #: All rows, the sample's too. Use them before taking the next table.
    blocks: Iterator[Block]

    @property
    def rows(self) -> Iterator[Row]:
        return chain.from_iterable(map(Block.rows, self.blocks))

    @classmethod
    def of(cls, schema: S, line: int, blocks: Iterator[Block]) -> "Table[S]":
        first: list[Block] = []
        while sum(len(b.lines) for b in first) < _SAMPLE_ROWS and (block := next(blocks, None)):
            first.append(block)
        sample = islice(chain.from_iterable(map(Block.rows, first)), _SAMPLE_ROWS)
        return cls(schema, line, list(sample), chain(first, blocks))


@dataclass(slots=True, eq=False)
class _Header(Generic[S]):
    schema: S
    headings: list[str]
    delimiter: str
    line: int


def tables(
    source: Source, recognise: Callable[[list[str]], S | None], diagnostics: Diagnostics
) -> Iterator[Table[S]]:
    for header, run in groupby(_blocks(source, recognise, diagnostics), key=itemgetter(0)):
        table = Table.of(header.schema, header.line, (block for _, block in run if block))
        columns = {n: [row.cells[n] for row in table.sample] for n in header.schema.number_columns}
        if cleaners := number_cleaners(columns, header.headings, header.delimiter, header.line):
            table = Table.of(header.schema, header.line, _cleaned(table.blocks, cleaners))
        yield table


def _cleaned(blocks: Iterator[Block], cleaners: dict[int, Callable[[str], str]]) -> Iterator[Block]:
    for block in blocks:
        for column, clean in cleaners.items():
            block.columns[column] = [clean(cell.strip(PADDING)) for cell in block.columns[column]]
        yield block


def _blocks(
    source: Source, recognise: Callable[[list[str]], S | None], diagnostics: Diagnostics
) -> Iterator[tuple[_Header[S], Block | None]]:
    header = None
    for first, text, whole in whole_lines(plain_chunks(source)):
        if header and whole and (block := _sound_block(first, text, header)):
            yield header, block
            continue
        rows: list[Row] = []
        for line in _joined(zip(count(first), text.split("\n"), repeat(whole))):
            number, text, _ = line
            if not header or not _NUMBER_CELL.search(text):
                found = _header(text, number, recognise)
                if found and not (header and _shape(found) == _shape(header)):
                    if header and rows:
                        yield header, Block.of(rows)
                    header, rows = found, []
                    yield header, None
                if found or not header or whole or header.delimiter not in text:
                    continue
            rows += _row(line, header, diagnostics)
        if header and rows:
            yield header, Block.of(rows)


def _sound_block(first: int, text: str, header: _Header[S]) -> Block | None:
    """The lines all at once, if every one is plainly a row."""
    if (key := header.schema.key_column) is None:
        return None
    if not (columns := split_columns(text, header.delimiter, len(header.headings))):
        return None
    totals = any(not cell or _TOTAL.fullmatch(cell.strip(PADDING)) for cell in set(columns[0]))
    if totals or not "0" <= min(columns[key]) <= max(columns[key]) < ":":  # begin with digits
        return None
    return Block(range(first, first + len(columns[0])), list(columns))


def _row(line: _Line, header: _Header[S], diagnostics: Diagnostics) -> Iterator[Row]:
    number, text, whole = line
    cells, width = _cells(text, header.delimiter), len(header.headings)
    if header.schema.required_cells <= len(cells) and not any(cells[width:]):
        if any(cells) and not _is_total(cells):
            yield Row(number, cells[:width] + [""] * (width - len(cells)))
    elif not whole:
        cause = "the table ends in the middle of a row"
        diagnostics.warn(Code.CUT_SHORT, cause, "copy it again once it is written", number)
    elif not (0 < len(cells) < width // 2 and _PROSE.search(text)):  # someone else's line
        cause = f"this row does not fit the table's {width} columns, and was left out"
        diagnostics.warn(Code.DAMAGED, cause, "export the table again", number)


def _joined(lines: Iterator[_Line]) -> Iterator[_Line]:
    """Join the lines of a quoted cell. A stray quote must not swallow the rows after it."""
    held: list[_Line] = []
    for line in lines:
        _, text, whole = line
        odd = text.count('"') % 2
        if held and odd:
            yield held[0][0], " ".join([*(one[1] for one in held), text]), whole
            held = []
            continue
        if held and (_NUMBER_CELL.search(text) or len(held) == _MAX_LINES_IN_A_ROW):
            yield from held
            held = []
        if held or odd:
            held.append(line)
        else:
            yield line
    yield from held


def _is_total(cells: list[str]) -> bool:
    """A row that someone added in a spreadsheet."""
    return "" in cells and bool(_TOTAL.fullmatch(next(filter(None, cells))))


def _shape(header: _Header[S]) -> tuple[list[str], str]:
    return header.headings, header.delimiter


def _header(text: str, line: int, recognise: Callable[[list[str]], S | None]) -> _Header[S] | None:
    if len(text) > _MAX_HEADER_CHARS:
        return None
    for delimiter in _DELIMITERS:
        headings = _cells(text, delimiter) if delimiter in text else []
        while headings and not headings[-1]:
            headings.pop()
        if len(headings) > 1 and (schema := recognise(headings)):
            return _Header(schema, headings, delimiter, line)
    return None


def _cells(text: str, delimiter: str) -> list[str]:
    """No cells at all if the quotes are broken."""
    if '"' not in text:
        cells = text.split(delimiter)
    elif text.count('"') % 2:
        return []
    else:
        try:
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            return []
    return [cell.strip(PADDING) for cell in cells]
