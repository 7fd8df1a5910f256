"""Print a report as text that fits the terminal's width."""

import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from nputrace._analysis.reports.blocks import (
    Block,
    Heading,
    Name,
    Paragraph,
    ReportTable,
    TableRow,
    Words,
)
from nputrace._model.diagnostics import printable

_MAX_NAME_CHARS = 120
_NARROWEST_NAME_CELLS = 12
#: Rather than leave a name less room than this, its tags go on a line of their own.
_ROOMY_NAME_CELLS = 60
_GAP_CELLS = 2


def print_text(blocks: Iterable[Block]) -> None:
    console = Console(soft_wrap=True)
    for number, block in enumerate(blocks):
        if number:
            console.line()
        console.print(Text("\n").join(_lines(block, console)))


def _lines(block: Block, console: Console) -> Iterator[Text]:
    match block:
        case Heading(words):
            yield from _wrapped(words, console, "bold underline")
        case Paragraph(words, details, strong):
            yield from _wrapped(words, console, "bold" if strong else "")
            for line in details:
                yield from _wrapped(line, console, indent=2)
        case ReportTable():
            yield from _table(block, console.width)
            yield from _wrapped([block.footnote], console, "dim") if block.more else ()


def _wrapped(words: Words, console: Console, style: str = "", indent: int = 0) -> Iterator[Text]:
    text = Text("".join(plain(word) if isinstance(word, Name) else word for word in words))
    for line in text.wrap(console, max(console.width - indent, 1)):
        yield Text(" " * indent + line.plain.rstrip(), style)


def _table(table: ReportTable, width: int) -> Iterator[Text]:
    """Fit a table to the terminal by shortening its names. A figure is never cut or split."""
    columns = zip(table.headers, *(row.cells for row in table.rows), strict=True)
    widths = [max(map(len, column)) + _GAP_CELLS for column in columns]
    room = max(width - sum(widths), _NARROWEST_NAME_CELLS)
    *above, title = textwrap.wrap(table.title, room, break_on_hyphens=False)
    lines = [(title, table.headers, "bold")]
    for row in table.rows:
        name, *tags = _label(row, room)
        lines += [(name, row.cells, ""), *((line, (), "") for line in tags)]
    name_width = max(map(cell_len, [*above, *(name for name, _, _ in lines)]))
    yield from (Text(line, "bold") for line in above)
    for name, cells, style in lines:
        figures = "".join(map(str.rjust, cells, widths))
        yield Text((set_cell_size(name, name_width) + figures).rstrip(), style)


def _label(row: TableRow, room: int) -> list[str]:
    """Return the lines of a table row's first column: its name and tags, within `room` cells.

    The tags move to lines of their own if they would leave too little room for the name.
    """
    indent, name = "  " * row.depth, plain(row.name)
    suffix = replace(row, tags=[tag and plain(tag) for tag in row.tags]).suffix
    cells = max(room - len(indent), _NARROWEST_NAME_CELLS)
    if cells - cell_len(suffix) >= min(cell_len(name), _ROOMY_NAME_CELLS):
        return [indent + _shortened(name, cells - cell_len(suffix)) + suffix]
    tags = textwrap.wrap(suffix.strip(), cells - 2, break_on_hyphens=False)
    return [indent + _shortened(name, cells), *(f"{indent}  {line}" for line in tags)]


def plain(name: str) -> str:
    return _shortened(printable(name), _MAX_NAME_CHARS)


def _shortened(text: str, cells: int) -> str:
    """Cut the middle out of a text that is wider than this many terminal cells."""
    if cell_len(text) <= cells:
        return text
    tail = set_cell_size(text[::-1], (cells - 1) // 2)[::-1]
    return f"{set_cell_size(text, cells // 2)}…{tail}"
