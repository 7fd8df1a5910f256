"""What `summary` and `diff` share: their options, reading runs, and printing an answer."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import click

from nputrace._cli.options import (
    Command,
    Number,
    combined,
    configuration_errors,
    jobs_option,
    path_template_option,
    say,
    settings_from,
    span_options,
)
from nputrace._model.diagnostics import Severity

if TYPE_CHECKING:
    from nputrace._analysis.reports.blocks import Block
    from nputrace._analysis.runs.gates import GateResult
    from nputrace._analysis.runs.stats import RunStats


#: The exit status when a gate fails.
GATE_FAILED = 3


class _Percent(Number):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(str(value).removesuffix("%"), param, ctx)


PERCENT = _Percent(0, 10**9)


def _budgets(
    ctx: click.Context, param: click.Parameter, given: tuple[str, ...]
) -> dict[str, float]:
    budgets_ms = {}
    for text in given:
        statistic, _, number = text.rpartition("=")
        name = click.Choice(["typical", "p90", "p99"]).convert(statistic or "typical", param, ctx)
        budgets_ms[name] = Number(0, 10**9, min_open=True).convert(number, param, ctx)
    return budgets_ms


def top_option(default: int, text: str) -> Callable[[Command], Command]:
    rows = click.IntRange(1, 10**9)
    return click.option(
        "--top", type=rows, default=default, show_default=True, metavar="N", help=text
    )


analysis_options = combined(
    click.option(
        "--budget-ms",
        "budgets_ms",
        metavar="[p90=|p99=]MS",
        multiple=True,
        callback=_budgets,
        help="Exit with status 3 if the typical latency, or that percentile, is above this.",
    ),
    click.option(
        "--fail-on-inconclusive",
        is_flag=True,
        help="Exit with status 3 if the runs cannot tell whether a limit or a budget is kept.",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print all as one JSON object."),
    click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request."),
    click.option("--html", is_flag=True, help="Print one self-contained HTML page."),
    top_option(10, "How many rows a table shows, and how many runs are shown in full."),
    click.option(
        "--each-block", is_flag=True, help="List repeated modules one by one, and do not sum them."
    ),
    path_template_option,
    span_options,
    jobs_option,
    click.option("--strict", is_flag=True, help="Exit with status 1 after any warning."),
)


def check_form(as_json: bool, markdown: bool, html: bool) -> None:
    if as_json + markdown + html > 1:
        raise click.UsageError("give only one of --json, --markdown and --html")


class Analysis:
    """One run of `summary` or `diff`, set up from the values of `analysis_options`."""

    def __init__(
        self,
        as_json: bool,
        markdown: bool,
        html: bool,
        strict: bool,
        jobs: int | None,
        **flags: Any,
    ) -> None:
        check_form(as_json, markdown, html)
        self._as_json, self._markdown, self._strict = as_json, markdown, strict
        self._jobs = jobs
        self._problems: list[tuple[Severity, str]] = []
        with configuration_errors():
            # The findings are those of the mean inference, so each one's own are not needed.
            self._settings = replace(settings_from(**flags), events=False)

    def read(self, paths: tuple[str, ...], is_diff: bool) -> tuple[list["RunStats"], bool]:
        """Read the runs in these paths, and print any faults.

        Also return whether an input failed.
        """
        from nputrace._cli.conversion import Conversion
        from nputrace._pipeline.runs import pool_for

        pool = pool_for(self._settings, is_diff)
        conversion = Conversion(self._settings, [], pool)
        conversion.run(paths, self._jobs)
        self._problems += conversion.problems
        return pool.runs(), conversion.failed or (self._strict and conversion.warned)

    def show(
        self, view: Iterable["Block"], is_comment: bool = False, **members: Iterable[Any]
    ) -> None:
        """Print JSON, Markdown or text. The JSON is ASCII, so no name can act on a terminal."""
        if self._as_json:
            rows = {name: list(map(asdict, results)) for name, results in members.items()}
            click.echo(json.dumps(rows, indent=2))
        else:
            print_view(view, self._markdown, is_comment)

    def complain(self, path: str, cause: str) -> None:
        self._problems.append((Severity.ERROR, complain(path, cause)))

    def report_unchecked(self, captures: list[str], gates: Iterable["GateResult"]) -> bool:
        """Print an error for each gate that could not be checked. Return whether there was any."""
        unchecked = [gate for gate in gates if gate.outcome == "unavailable"]
        for gate in unchecked:
            figure = f"{gate.statistic} latency" if gate.statistic else "full list of its ops"
            if gate.reason == "no-latency":
                figure = "latency that compares with the base's"
            cause = f"a gate cannot be checked, since the capture has no {figure}"
            self.complain(captures[0], cause)
        return bool(unchecked)

    def print_html(self, title: str, reports: Iterable[object]) -> None:
        """Print a page. It repeats the errors and warnings, since it is read without the log."""
        from nputrace._web.rendering import render_file

        problems = sorted(self._problems, key=lambda problem: problem[0] is not Severity.ERROR)
        page = render_file("report.html", title=title, reports=reports, problems=problems)
        click.echo(page.encode())


def complain(path: str, cause: str) -> str:
    """Print an error, and return its text."""
    message = f"{path}: error: {cause}"
    say(message)
    return message


def print_view(blocks: Iterable["Block"], markdown: bool, is_comment: bool = False) -> None:
    from nputrace._cli.render.markdown import print_markdown
    from nputrace._cli.render.terminal import print_text

    if markdown:
        print_markdown(blocks, is_comment)
    else:
        print_text(blocks)
