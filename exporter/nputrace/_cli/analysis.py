"""What `summary` and `diff` share: their options, reading runs, and printing an answer."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, TypeVar

import click

from nputrace._cli.options import span_options
from nputrace._model.diagnostics import printable
from nputrace._model.traces import reduce_gc_frequency

if TYPE_CHECKING:
    from nputrace._analysis.stats import RunStats
    from nputrace._analysis.views.blocks import Block
    from nputrace._config import Settings

_Command = TypeVar("_Command", bound=Callable[..., None])


def analysis_options(command: _Command) -> _Command:
    as_json = click.option("--json", "as_json", is_flag=True, help="Print all as one JSON object.")
    markdown = click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request.")
    top = click.option(
        "--top",
        type=click.IntRange(1, 10**9),
        default=10,
        show_default=True,
        metavar="N",
        help="How many rows a table shows.",
    )
    strict = click.option("--strict", is_flag=True, help="Exit with status 1 after any warning.")
    return as_json(markdown(top(span_options(strict(command)))))


def check_form(as_json: bool, markdown: bool) -> None:
    if as_json and markdown:
        raise click.UsageError("give --json or --markdown, but not both")


def read_runs(
    paths: tuple[str, ...], settings: "Settings", strict: bool, by_model: bool
) -> tuple[list["RunStats"], bool]:
    """With the messages that `convert` gives. Also returns whether an input failed."""
    from nputrace._analysis.pooling import Pool
    from nputrace._cli.conversion import Conversion

    reduce_gc_frequency()
    # The findings are those of the mean inference, so each one's own are not needed.
    conversion = Conversion(replace(settings, events=False), [], pool := Pool(by_model))
    conversion.run(paths)
    return pool.runs(), conversion.failed or (strict and conversion.warned)


def complain(path: str, cause: str) -> None:
    click.echo(printable(f"{path}: error: {cause}"), err=True)


def print_json(name: str, answers: Iterable[Any]) -> None:
    """In ASCII, so that no name can act on a terminal."""
    import json

    click.echo(json.dumps({name: list(map(asdict, answers))}, indent=2))


def print_pages(pages: Iterable[Iterable["Block"]], markdown: bool) -> None:
    from nputrace._cli.render.markdown import print_markdown
    from nputrace._cli.render.terminal import print_text

    (print_markdown if markdown else print_text)(block for page in pages for block in page)
