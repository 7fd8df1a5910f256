"""Headings, lines and tables, printed for a terminal or as Markdown.

Text from a user's file is a `Name`, and nothing in one is ever acted on.
"""

import io
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import click
from rich import table as rich_table
from rich.cells import cell_len, set_cell_size
from rich.console import Console, RenderableType
from rich.text import Text

from nputrace._model.diagnostics import printable

_MAX_NAME_CHARS = 120
_NARROWEST_NAME_CELLS = 12
_GAP_CELLS = 2


class Name(str):
    __slots__ = ()


#: Pieces that are printed one after another.
Words = Sequence[str]


@dataclass(frozen=True, slots=True)
class Heading:
    words: Words


@dataclass(frozen=True, slots=True)
class Paragraph:
    words: Words
    #: Lines that belong to it.
    details: Sequence[Words] = ()
    strong: bool = False


@dataclass(frozen=True, slots=True)
class Row:
    name: str
    cells: Sequence[str]
    #: What follows the name, and is never cut.
    tags: Sequence[str | None] = ()
    depth: int = 0

    @property
    def suffix(self) -> str:
        return f" ({', '.join(filter(None, self.tags))})" if any(self.tags) else ""


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Row]
    #: How many more rows there are.
    more: int = 0

    @property
    def footnote(self) -> str:
        return f"and {self.more:,} more, which --top shows" if self.more else ""


Block = Heading | Paragraph | Table


def print_text(blocks: Iterable[Block]) -> None:
    _survive_any_encoding()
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
        case Table():
            yield _text_table(block, console.width)
            yield from _wrapped([block.footnote], console, "dim") if block.more else ()


def _wrapped(words: Words, console: Console, style: str = "", indent: int = 0) -> Iterator[Text]:
    text = Text("".join(_plain(word) if isinstance(word, Name) else word for word in words))
    for line in text.wrap(console, max(console.width - indent, 1)):
        yield Text(" " * indent + line.plain.rstrip(), style)


def _text_table(table: Table, width: int) -> rich_table.Table:
    """Only names give way to a narrow terminal, and they lose their middles, which say least."""
    columns = zip(table.headers, *(row.cells for row in table.rows), strict=True)
    room = width - sum(max(map(cell_len, column)) + _GAP_CELLS for column in columns)
    grid = rich_table.Table(box=None, pad_edge=False, header_style="bold")
    grid.add_column(table.title, overflow="fold")
    for header in table.headers:
        grid.add_column(header, justify="right", overflow="fold", no_wrap=room > 0)
    for row in table.rows:
        indent, suffix = "  " * row.depth, row.suffix
        cells = max(room - len(indent + suffix), _NARROWEST_NAME_CELLS)
        grid.add_row(indent + _shortened(_plain(row.name), cells) + suffix, *row.cells)
    return grid


def _plain(name: str) -> str:
    return _shortened(printable(name), _MAX_NAME_CHARS)


def _shortened(text: str, cells: int) -> str:
    if cell_len(text) <= cells:
        return text
    tail = set_cell_size(text[::-1], (cells - 1) // 2)[::-1]
    return f"{set_cell_size(text, cells // 2)}…{tail}"


def print_markdown(blocks: Iterable[Block]) -> None:
    _survive_any_encoding()
    for number, block in enumerate(blocks):
        click.echo("\n" * bool(number) + "\n".join(_markdown(block)))


def _markdown(block: Block) -> Iterator[str]:
    match block:
        case Heading(words):
            yield f"### {_inline(words)}"
        case Paragraph(words, details, strong):
            yield f"**{_inline(words)}**" if strong else _inline(words)
            yield from [""] * bool(details) + [f"- {_inline(line)}" for line in details]
        case Table():
            yield _markdown_row([block.title, *block.headers])
            yield f"|---|{'--:|' * len(block.headers)}"
            for row in block.rows:
                name = "&emsp;" * row.depth + _inline([row.name, row.suffix])
                yield _markdown_row([name, *map(_inline, zip(row.cells))])
            yield from ["", block.footnote] if block.more else ()


def _markdown_row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _inline(words: Words) -> str:
    return "".join(_code(w) if isinstance(w, Name) else w.replace("<", "&lt;") for w in words)


def _code(name: str) -> str:
    """Escapes would not do: GitHub finds mentions, links and emoji in text after undoing them."""
    text = _plain(name) or " "
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"


def _survive_any_encoding() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
