"""`nputrace summary`: show where a run's time goes, and what to try."""

from functools import partial
from typing import Any

import click

from nputrace._cli.analysis import GATE_FAILED, Analysis, analysis_options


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

    analysis = Analysis(**flags)
    runs, failed = analysis.read(paths, is_diff=False)
    if not (runs or failed):
        analysis.complain(", ".join(paths), "there is no inference to summarise")
    gates = {run: run_gates(run, budgets_ms) for run in runs}
    unchecked = [analysis.report_unchecked(run.captures, gates[run]) for run in runs]
    if flags["html"]:
        from nputrace._web.reports import summary_reports

        reports = summary_reports(runs, budgets_ms, top, top, sum_repeated=not each_block)
        analysis.print_html("Summary", reports)
    else:
        summary_of = partial(summarise, budgets_ms=budgets_ms, sum_repeated=not each_block)
        view = worst_first(
            runs, budgets_ms, top, lambda run, n: summary_view(summary_of(run), top, n, len(runs))
        )
        analysis.show(view, profiles=map(summary_of, runs))
    outcomes = {gate.outcome for run in runs for gate in gates[run]}
    if not failed and (
        "failed" in outcomes or ("inconclusive" in outcomes and fail_on_inconclusive)
    ):
        raise SystemExit(GATE_FAILED)
    if failed or not runs or any(unchecked):
        raise SystemExit(1)
