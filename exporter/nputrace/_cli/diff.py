"""`nputrace diff`"""

from typing import TYPE_CHECKING, Any

import click

from nputrace._cli.analysis import (
    analysis_options,
    check_form,
    complain,
    print_json,
    print_pages,
    read_runs,
)
from nputrace._cli.options import Number, configuration_errors, settings_from

if TYPE_CHECKING:
    from nputrace._analysis.stats import RunStats

_REGRESSION = 3


class _Percent(Number):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(str(value).removesuffix("%"), param, ctx)


@click.command(short_help="Show what got slower or faster between two runs.")
@click.argument("base")
@click.argument("new")
@click.option(
    "--fail-above",
    type=_Percent(0, 10**9),
    metavar="PERCENT",
    help="Exit with status 3 if NEW is slower by more than this, and noise does not explain it.",
)
@analysis_options
def diff(
    base: str,
    new: str,
    fail_above: float | None,
    as_json: bool,
    markdown: bool,
    top: int,
    strict: bool,
    **flags: Any,
) -> None:
    """Compare NEW with BASE. Each is a capture, a directory of them, or - for standard input."""
    from nputrace._analysis.diff import compare, pairs
    from nputrace._analysis.views.diff import diff_view

    check_form(as_json, markdown)
    if base == new == "-":
        raise click.UsageError("only one side can be standard input")
    (before, base_failed), (after, new_failed) = (_side(p, strict, flags) for p in (base, new))
    failed, comparisons = base_failed or new_failed, []
    for ours, theirs in pairs(before, after) if before and after else ():
        if ours and theirs:
            comparisons.append(compare(ours, theirs, fail_above))
        elif lone := ours or theirs:
            failed = True
            cause = f"this {lone.format} model has no counterpart in {new if ours else base}"
            remedy = "give its captures the same path on both sides, or pool them with --model"
            complain(lone.captures[0], f"{cause}; {remedy}")
    if as_json:
        print_json("comparisons", comparisons)
    else:
        paths = (base, new) if len(before) == len(after) == 1 else None
        print_pages((diff_view(one, top, paths, fail_above) for one in comparisons), markdown)
    if failed or any(one.regression for one in comparisons):
        raise SystemExit(1 if failed else _REGRESSION)


def _side(path: str, strict: bool, flags: dict[str, Any]) -> tuple[list["RunStats"], bool]:
    from nputrace._analysis.diff import comparable

    with configuration_errors():
        settings = settings_from({}, **flags)
    runs, failed = read_runs((path,), settings, strict, by_model=True)
    runs = comparable(runs)
    if not (runs or failed):
        complain(path, "no inference finished and took any time, so there is nothing to compare")
    return runs, failed or not runs
