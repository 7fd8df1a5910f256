"""Print a report's headings, paragraphs and tables as text for a terminal, or as Markdown."""

import io
import sys
from collections.abc import Iterable

from nputrace._analysis.reports.blocks import Block


def print_view(blocks: Iterable[Block], form: str, is_comment: bool = False) -> None:
    from nputrace._cli.render import markdown, terminal  # rich is slow to import

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # its encoding may lack a character
    if form == "markdown":
        markdown.print_markdown(blocks, is_comment)
    else:
        terminal.print_text(blocks)
