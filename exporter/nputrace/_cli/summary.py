"""`nputrace summary`"""

from typing import Any

import click

from nputrace._cli.analysis import (
    GATE_FAILED,
    analysis_options,
    check_form,
    complain,
    print_json,
    print_view,
    read_runs,
    report_unchecked,
)
from nputrace._cli.options import configuration_errors, settings_from


@click.command(short_help="Show what is slow in a capture, why, and what to try.")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@analysis_options
def summary(
    paths: tuple[str, ...],
    budgets_ms: dict[str, float],
    each_block: bool,
    as_json: bool,
    markdown: bool,
    html: bool,
    top: int,
    strict: bool,
    **flags: Any,
) -> None:
    """Summarise each PATH: a capture, a directory tree of captures, or - for standard input."""
    from nputrace._analysis.summary import summarise_all
    from nputrace._analysis.views.summary import summaries_view

    check_form(as_json, markdown, html)
    with configuration_errors():
        settings = settings_from(**flags)
    runs, failed = read_runs(paths, settings, strict, is_diff=False)
    summaries = summarise_all(runs, budgets_ms, sum_repeated=not each_block)
    if as_json:
        print_json({"profiles": summaries})
    else:
        print_view(summaries_view(summaries, top), markdown, html)
    if not (runs or failed):
        complain(", ".join(paths), "there is no inference to summarise")
    unchecked = [report_unchecked(found.captures, found.gates) for found in summaries]
    if not failed and any(gate.outcome == "failed" for found in summaries for gate in found.gates):
        raise SystemExit(GATE_FAILED)
    if failed or not runs or any(unchecked):
        raise SystemExit(1)
