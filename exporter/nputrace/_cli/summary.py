"""`nputrace summary`: show where a run's time goes, and what to try."""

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
    from nputrace._analysis.reports.summary import summaries_view
    from nputrace._analysis.runs.summary import summarise

    analysis = Analysis(**flags)
    runs, failed = analysis.read(paths, is_diff=False)
    summaries = [summarise(run, budgets_ms, sum_repeated=not each_block) for run in runs]
    if not (runs or failed):
        analysis.complain(", ".join(paths), "there is no inference to summarise")
    unchecked = [analysis.report_unchecked(found.captures, found.gates) for found in summaries]
    if flags["html"]:
        from nputrace._web.reports import summary_reports

        reports = summary_reports(runs, summaries, top, top, sum_repeated=not each_block)
        analysis.print_html("Summary", reports)
    else:
        analysis.show(summaries_view(summaries, top), profiles=summaries)
    outcomes = {gate.outcome for found in summaries for gate in found.gates}
    if not failed and (
        "failed" in outcomes or ("inconclusive" in outcomes and fail_on_inconclusive)
    ):
        raise SystemExit(GATE_FAILED)
    if failed or not runs or any(unchecked):
        raise SystemExit(1)
