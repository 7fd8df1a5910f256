"""`nputrace diff`: compare two runs, and fail if the change exceeds the user's limits."""

from typing import Any

import click

from nputrace._cli.options import PERCENT, analysis_options, typed_flags

#: How many rows a table has in Markdown by default, so that a comment can be read at a glance.
_MARKDOWN_TOP = 5


@click.command(short_help="Show what got slower or faster between two runs.")
@click.argument("base")
@click.argument("new")
@click.option(
    "--fail-above",
    type=PERCENT,
    metavar="PERCENT",
    help="Exit with status 3 if NEW is slower by more than this, and noise does not explain it.",
)
@click.option("--fail-p90-above", type=PERCENT, metavar="PERCENT", help="The same, for p90.")
@click.option("--fail-p99-above", type=PERCENT, metavar="PERCENT", help="The same, for p99.")
@click.option(
    "--fail-on-fallback",
    is_flag=True,
    help="Exit with status 3 if more ops miss the accelerator, or it is lost.",
)
@analysis_options
def diff(
    base: str,
    new: str,
    fail_above: float | None,
    fail_p90_above: float | None,
    fail_p99_above: float | None,
    fail_on_fallback: bool,
    fail_on_inconclusive: bool,
    budgets_ms: dict[str, float],
    each_block: bool,
    top: int,
    **flags: Any,
) -> None:
    """Compare NEW with BASE. Each is a capture, a directory of them, or - for standard input.

    For a gate that noise seldom fails, give each side a directory of five runs, and --model.
    """
    from nputrace._analysis.comparison.diff import compare_all
    from nputrace._analysis.reports.diff import diff_view, worst_first
    from nputrace._analysis.runs.gates import Gates
    from nputrace._cli.analysis import Analysis

    analysis = Analysis(**flags)
    if base == new == "-":
        raise click.UsageError("only one side can be standard input")
    limits = {"typical": fail_above, "p90": fail_p90_above, "p99": fail_p99_above}
    percents = {statistic: limit for statistic, limit in limits.items() if limit is not None}
    if fail_on_inconclusive and not (percents or budgets_ms):
        raise click.UsageError("--fail-on-inconclusive needs a limit, such as --fail-above 5")
    before, after = (analysis.read((path,), is_diff=True) for path in (base, new))
    gates = Gates(percents, budgets_ms, fail_on_fallback)
    found = compare_all(before, after, gates, sum_repeated=not each_block)
    for lone in found.unmatched if before and after else ():
        other = new if lone.side == "base" else base
        cause = f"this {lone.format} model has no counterpart in {other}"
        remedy = "give its captures the same path on both sides, or pool them with --model"
        others = {(run.model, run.board) for run in (after if lone.side == "base" else before)}
        if flags["model"] or (lone.model and lone.board and (lone.model, lone.board) in others):
            remedy = "its ops, input, threads or basis differ from those of the other runs"
        elif lone.model and lone.board:
            remedy = f"check that {lone.model} ran on {lone.board} both times"
        analysis.complain(", ".join(lone.captures[:5]), f"{cause}; {remedy}")
    for comparison in found.comparisons:
        analysis.report_unchecked(comparison.new.captures, comparison.gates)
    if analysis.form == "markdown" and not typed_flags("top"):
        top = _MARKDOWN_TOP
    paths = (base, new) if len(before) == len(after) == 1 else None
    if analysis.form == "html":
        from nputrace._web.reports import diff_report

        analysis.print_html("Diff", list(worst_first(found, top, paths, diff_report)))
    else:
        view = worst_first(found, top, paths, diff_view)
        analysis.show(view, True, comparisons=found.comparisons, unmatched=found.unmatched)
    is_open = fail_on_inconclusive and any(c.inconclusive for c in found.comparisons)
    analysis.exit(is_open or any(c.regression for c in found.comparisons))
