"""Print a view for a terminal."""

import io
import sys
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace

from rich import table as rich_table
from rich.cells import cell_len, set_cell_size
from rich.console import Console, RenderableType
from rich.text import Text

from nputrace._analysis.reports.blocks import Block, Heading, Name, Paragraph, ReportTable, Words
from nputrace._model.diagnostics import printable

_MAX_NAME_CHARS = 120
_NARROWEST_NAME_CELLS = 12
#: Rather than leave a name less room than this, its tags go on a line of their own.
_ROOMY_NAME_CELLS = 60
_GAP_CELLS = 2


def print_text(blocks: Iterable[Block]) -> None:
    survive_any_encoding()
    console = Console(markup=False, emoji=False, highlight=False)
    for number, block in enumerate(blocks):
        if number:
            console.line()
        for line in _text(block, console):
            console.print(line, crop=False)


def _text(block: Block, console: Console) -> Iterator[RenderableType]:
    match block:
        case Heading(words):
            yield from _wrapped(words, console, "bold underline")
        case Paragraph(words, details, strong):
            yield from _wrapped(words, console, "bold" if strong else "")
            for line in details:
                yield from _wrapped(line, console, indent=2)
        case ReportTable():
            for pieces in console.render_lines(_text_table(block, console.width), pad=False):
                text = Text.assemble(*((piece.text, piece.style or "") for piece in pieces))
                text.rstrip()
                yield text
            yield from _wrapped([block.footnote], console, "dim") if block.more else ()


def _wrapped(words: Words, console: Console, style: str = "", indent: int = 0) -> Iterator[Text]:
    text = Text("".join(plain(word) if isinstance(word, Name) else word for word in words))
    for line in text.wrap(console, max(console.width - indent, 1)):
        yield Text(" " * indent + line.plain.rstrip(), style)


def _text_table(table: ReportTable, width: int) -> rich_table.Table:
    """Build a table that fits the terminal.

    Only names are shortened, by cutting out their middles.
    """
    columns = zip(table.headers, *(row.cells for row in table.rows), strict=True)
    room = width - sum(max(map(cell_len, column)) + _GAP_CELLS for column in columns)
    grid = rich_table.Table(box=None, pad_edge=False, header_style="bold")
    grid.add_column(table.title, overflow="fold")
    for header in table.headers:
        grid.add_column(header, justify="right", overflow="fold", no_wrap=room > 0)
    for row in table.rows:
        indent, name = "  " * row.depth, plain(row.name)
        suffix = replace(row, tags=[tag and plain(tag) for tag in row.tags]).suffix
        cells = max(room - len(indent), _NARROWEST_NAME_CELLS)
        if cells - cell_len(suffix) >= min(cell_len(name), _ROOMY_NAME_CELLS):
            name = _shortened(name, cells - cell_len(suffix)) + suffix
        else:
            tags = textwrap.wrap(suffix.strip(), cells - 2, break_on_hyphens=False)
            name = f"\n{indent}  ".join([_shortened(name, cells), *tags])
        grid.add_row(indent + name, *row.cells)
    return grid


def plain(name: str) -> str:
    return _shortened(printable(name), _MAX_NAME_CHARS)


def _shortened(text: str, cells: int) -> str:
    if cell_len(text) <= cells:
        return text
    tail = set_cell_size(text[::-1], (cells - 1) // 2)[::-1]
    return f"{set_cell_size(text, cells // 2)}…{tail}"


def survive_any_encoding() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
