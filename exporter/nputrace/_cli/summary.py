"""`nputrace summary`: show where a run's time goes, and what to try."""

from functools import partial
from typing import Any

import click

from nputrace._cli.options import analysis_options


@click.command(short_help="Show what is slow in a capture, why, and what to try.")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@analysis_options
def summary(
    paths: tuple[str, ...],
    budgets_ms: dict[str, float],
    fail_on_inconclusive: bool,
    each_block: bool,
    top: int,
    **flags: Any,
) -> None:
    """Summarise each PATH: a capture, a directory tree of captures, or - for standard input."""
    from nputrace._analysis.reports.summary import summary_view, worst_first
    from nputrace._analysis.runs.gates import run_gates
    from nputrace._analysis.runs.summary import summarise
    from nputrace._cli.analysis import Analysis

    analysis, outcomes = Analysis(**flags), set[str]()
    runs = analysis.read(paths, is_diff=False)
    for run in runs:
        analysis.report_unchecked(run.captures, gates := run_gates(run, budgets_ms))
        outcomes.update(gate.outcome for gate in gates)
    if analysis.form == "html":
        from nputrace._web.reports import summary_reports

        reports = summary_reports(runs, budgets_ms, top, top, sum_repeated=not each_block)
        analysis.print_html("Summary", reports)
    else:
        summary_of = partial(summarise, budgets_ms=budgets_ms, sum_repeated=not each_block)
        view = worst_first(
            runs, budgets_ms, top, lambda run, n: summary_view(summary_of(run), top, n, len(runs))
        )
        analysis.show(view, is_comment=False, profiles=map(summary_of, runs))
    analysis.exit("failed" in outcomes or ("inconclusive" in outcomes and fail_on_inconclusive))
