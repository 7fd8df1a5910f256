"""Print a report as Markdown."""

import re
from collections.abc import Iterable, Iterator

import click

from nputrace._analysis.reports.blocks import Block, Heading, Name, Paragraph, ReportTable, Words
from nputrace._cli.render.terminal import plain

#: GitHub refuses a comment of over 65,536 characters. This leaves room for the job's own words.
_MOST_CHARS = 60_000


def print_markdown(blocks: Iterable[Block], is_comment: bool = False) -> None:
    """Print a report as Markdown. With `is_comment`, cut it to fit in a pull-request comment."""
    text = "\n\n".join("\n".join(_markdown(block)) for block in blocks)
    if is_comment and len(text) > _MOST_CHARS:
        kept = text[:_MOST_CHARS].rpartition("\n")[0].rstrip()
        text = f"{kept}\n\nThe rest does not fit in a comment. --html and --json have it."
    click.echo(text, nl=bool(text))


def _markdown(block: Block) -> Iterator[str]:
    match block:
        case Heading(words):
            yield f"### {_inline(words)}"
        case Paragraph(words, details, strong):
            yield f"**{_inline(words)}**" if strong else _inline(words)
            yield from [""] * bool(details) + [f"- {_inline(line)}" for line in details]
        case ReportTable():
            yield _markdown_row([block.title, *block.headers])
            yield f"|---|{'--:|' * len(block.headers)}"
            for row in block.rows:
                tags = ", ".join(_inline([tag]) for tag in row.tags if tag)
                name = "&emsp;" * row.depth + _inline([row.name]) + f" ({tags})" * bool(tags)
                yield _markdown_row([name, *(_inline([cell]) for cell in row.cells)])
            yield from ["", block.footnote] if block.more else ()


def _markdown_row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _inline(words: Words) -> str:
    return "".join(_code(w) if isinstance(w, Name) else w.replace("<", "&lt;") for w in words)


def _code(name: str) -> str:
    """Wrap a name from a capture in backticks, so that Markdown shows it literally.

    Escaping would not be enough, since GitHub finds mentions, links and emoji even in escaped text.
    """
    text = plain(name) or " "
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"
