"""`nputrace summary`"""

from typing import Any

import click

from nputrace._cli.analysis import analysis_options, check_form, complain, print_json, print_pages
from nputrace._cli.options import configuration_errors, settings_from


@click.command(short_help="Show what is slow in a capture, why, and what to try.")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@analysis_options
def summary(
    paths: tuple[str, ...], as_json: bool, markdown: bool, top: int, strict: bool, **flags: Any
) -> None:
    """Summarise each PATH: a capture, a directory tree of captures, or - for standard input."""
    from nputrace._analysis.summary import summarise
    from nputrace._cli.profiling import read_profiles
    from nputrace._cli.render.summary import summary_page

    check_form(as_json, markdown)
    with configuration_errors():
        settings = settings_from({}, **flags)
    profiles, failed = read_profiles(paths, settings, strict, pool_by_model=bool(settings.model))
    summaries = map(summarise, profiles)
    if as_json:
        print_json("profiles", summaries)
    else:
        print_pages(
            [summary_page(one, top, n, len(profiles)) for n, one in enumerate(summaries, 1)],
            markdown,
        )
    if not (profiles or failed):
        complain(", ".join(paths), "there is no inference to summarise")
    if failed or not profiles:
        raise SystemExit(1)
