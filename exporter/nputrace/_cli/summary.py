"""`nputrace summary`"""

from typing import Any

import click

from nputrace._cli.analysis import (
    analysis_options,
    check_form,
    complain,
    print_json,
    print_pages,
    read_runs,
)
from nputrace._cli.options import configuration_errors, settings_from


@click.command(short_help="Show what is slow in a capture, why, and what to try.")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@analysis_options
def summary(
    paths: tuple[str, ...], as_json: bool, markdown: bool, top: int, strict: bool, **flags: Any
) -> None:
    """Summarise each PATH: a capture, a directory tree of captures, or - for standard input."""
    from nputrace._analysis.summary import summarise
    from nputrace._analysis.views.summary import summary_view

    check_form(as_json, markdown)
    with configuration_errors():
        settings = settings_from({}, **flags)
    runs, failed = read_runs(paths, settings, strict, by_model=bool(settings.model))
    summaries = map(summarise, runs)
    if as_json:
        print_json("profiles", summaries)
    else:
        print_pages(
            [summary_view(one, top, n, len(runs)) for n, one in enumerate(summaries, 1)],
            markdown,
        )
    if not (runs or failed):
        complain(", ".join(paths), "there is no inference to summarise")
    if failed or not runs:
        raise SystemExit(1)
