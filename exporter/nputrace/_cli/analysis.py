"""What `summary` and `diff` share: their options, reading runs, and printing an answer."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, TypeVar

import click

from nputrace._cli.options import Number, span_options
from nputrace._model.diagnostics import printable
from nputrace._model.traces import reduce_gc_frequency

if TYPE_CHECKING:
    from nputrace._analysis.gates import GateResult
    from nputrace._analysis.stats import RunStats
    from nputrace._analysis.views.blocks import Block
    from nputrace._config import Settings

_Command = TypeVar("_Command", bound=Callable[..., None])


#: The exit status when a gate fails.
GATE_FAILED = 3


class Percent(Number):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(str(value).removesuffix("%"), param, ctx)


def _budgets(
    ctx: click.Context, param: click.Parameter, given: tuple[str, ...]
) -> dict[str, float]:
    budgets_ms = {}
    for text in given:
        statistic, _, number = text.rpartition("=")
        name = click.Choice(["typical", "p90", "p99"]).convert(statistic or "typical", param, ctx)
        budgets_ms[name] = Number(0, 10**9, min_open=True).convert(number, param, ctx)
    return budgets_ms


def analysis_options(command: _Command) -> _Command:
    as_json = click.option("--json", "as_json", is_flag=True, help="Print all as one JSON object.")
    markdown = click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request.")
    html = click.option("--html", is_flag=True, help="Print one self-contained HTML page.")
    top = click.option(
        "--top",
        type=click.IntRange(1, 10**9),
        default=10,
        show_default=True,
        metavar="N",
        help="How many rows a table shows, and how many runs are shown in full.",
    )
    strict = click.option("--strict", is_flag=True, help="Exit with status 1 after any warning.")
    budget = click.option(
        "--budget-ms",
        "budgets_ms",
        metavar="[p90=|p99=]MS",
        multiple=True,
        callback=_budgets,
        help="Exit with status 3 if the typical latency, or that percentile, is above this.",
    )
    each_block = click.option(
        "--each-block", is_flag=True, help="List repeated modules one by one, and do not sum them."
    )
    template = click.option(
        "--path-template",
        "path_templates",
        metavar="TEMPLATE",
        multiple=True,
        help="Take names from each capture's path, as in {board}/{model}/{run}/*.",
    )
    return budget(as_json(markdown(html(top(each_block(template(span_options(strict(command)))))))))


def check_form(as_json: bool, markdown: bool, html: bool) -> None:
    if as_json + markdown + html > 1:
        raise click.UsageError("give only one of --json, --markdown and --html")


def read_runs(
    paths: tuple[str, ...], settings: "Settings", strict: bool, is_diff: bool
) -> tuple[list["RunStats"], bool]:
    """With the messages that `convert` gives. Also returns whether an input failed."""
    from nputrace._cli.conversion import Conversion
    from nputrace._pipeline.runs import pool_for

    reduce_gc_frequency()
    # The findings are those of the mean inference, so each one's own are not needed.
    conversion = Conversion(
        replace(settings, events=False), [], pool := pool_for(settings, is_diff)
    )
    conversion.run(paths)
    return pool.runs(), conversion.failed or (strict and conversion.warned)


def complain(path: str, cause: str) -> None:
    click.echo(printable(f"{path}: error: {cause}"), err=True)


def report_unchecked(captures: list[str], gates: Iterable["GateResult"]) -> bool:
    """A gate that cannot be checked must not pass."""
    unchecked = [gate for gate in gates if gate.outcome == "unavailable"]
    for gate in unchecked:
        figure = f"{gate.statistic} latency" if gate.statistic else "ops"
        complain(captures[0], f"a gate cannot be checked, since the capture has no {figure}")
    return bool(unchecked)


def print_json(members: Mapping[str, Iterable[Any]]) -> None:
    """In ASCII, so that no name can act on a terminal."""
    import json

    click.echo(
        json.dumps({name: list(map(asdict, rows)) for name, rows in members.items()}, indent=2)
    )


def print_view(blocks: Iterable["Block"], markdown: bool, html: bool = False) -> None:
    if html:
        from nputrace._web.rendering import blocks_file

        title = str(click.get_current_context().info_name).capitalize()
        click.echo(blocks_file(title, blocks).encode())
        return
    from nputrace._cli.render.markdown import print_markdown
    from nputrace._cli.render.terminal import print_text

    (print_markdown if markdown else print_text)(blocks)
