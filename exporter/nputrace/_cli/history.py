"""`nputrace history`: report the changes in a lab's runs over time."""

import json
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nputrace._cli import options
from nputrace._cli.options import DIRECTORY, GATE_FAILED, PERCENT, Command, say, state_directory

if TYPE_CHECKING:
    from nputrace._analysis.history.assessment import Assessment
    from nputrace._analysis.history.report import Report
    from nputrace._state.history_joined import JoinedHistory


def _repeatable(
    flag: str, name: str, metavar: str, text: str, type: click.Path | None = None
) -> Callable[[Command], Command]:
    return click.option(flag, name, metavar=metavar, multiple=True, help=text, type=type)


@click.command(short_help="Show what got slower in a lab, since when, and what has stopped.")
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@_repeatable("--state", "states", "DIR", "A daemon's state. Several are joined.", DIRECTORY)
@_repeatable("--config", "configs", "FILE", "A daemon's TOML file.", click.Path(path_type=Path))
@_repeatable("--path-template", "path_templates", "TEMPLATE", "As in {board}/{model}/{run}/*.")
@_repeatable("--board", "boards", "PATTERN", "Show only these boards.")
@_repeatable("--model", "models", "PATTERN", "Show only these models.")
@_repeatable("--accept", "accept", "ID", "Acknowledge a change, so that it raises no alert.")
@_repeatable("--retire", "retire", "NAME", "Expect no more runs of this board, model or series.")
@_repeatable("--undo", "undo", "ID|NAME", "Take back an --accept or a --retire.")
@click.option(
    "--fail-above",
    type=PERCENT,
    metavar="PERCENT",
    help="Exit with status 3 if any series has a confirmed, unaccepted slowdown above this.",
)
@click.option("--fail-on-silent", is_flag=True, help="Exit with status 3 if anything is silent.")
@options.form_options
@options.top_option(6, "How many entries each list shows.")
@click.option("--from", "format", metavar="FORMAT", help="In PATH, look only for this format.")
@options.jobs_option
def history(
    paths: tuple[str, ...],
    states: tuple[Path, ...],
    configs: tuple[Path, ...],
    boards: tuple[str, ...],
    models: tuple[str, ...],
    accept: tuple[str, ...],
    retire: tuple[str, ...],
    undo: tuple[str, ...],
    fail_above: float | None,
    fail_on_silent: bool,
    top: int,
    jobs: int | None,
    **flags: Any,
) -> None:
    """Show the run history of a daemon's --state, or of the trees of captures at each PATH."""
    from nputrace._analysis.history.report import Report
    from nputrace._cli.history_decisions import decide
    from nputrace._state.history import History
    from nputrace._state.history_joined import JoinedHistory
    from nputrace._state.status import snapshot

    form = options.form_of(flags)
    if paths and (states or configs):
        raise click.UsageError("give a PATH, or a daemon's --state or --config, but not both")
    if not paths and (flags["path_templates"] or flags["format"]):
        raise click.UsageError("--path-template and --from are for a PATH; a state has its names")
    with options.state_errors(), ExitStack() as stack:
        if paths:
            from nputrace._cli.history_trees import read_trees

            db, unreadable, failed = read_trees(paths, options.settings_from(flags), jobs)
            databases = {Path(paths[0]) if Path(paths[0]).is_dir() else Path(paths[0]).parent: db}
        else:
            homes = [state_directory(state, None) for state in states]
            homes = homes or [state_directory(None, config) for config in configs or [None]]
            databases, failed = {home: snapshot(home) for home in dict.fromkeys(homes)}, False
            unreadable = {}
        histories = {
            home: History(stack.enter_context(closing(db)), is_writer=bool(paths))
            for home, db in databases.items()
        }
        store = JoinedHistory(list(histories.values()))
        assessment = store.assessment(is_live=not paths, unreadable=unreadable)
        decisions = decide(histories, store, assessment, accept, retire, undo)
        current = Report(assessment, decisions, time.time_ns(), boards, models)
        source = ", ".join(paths or map(str, histories))
        if not current.trends:
            _explain_emptiness(assessment, source)
        if current.boards or form == "json":
            _print(current, store, top, form)
    _check_gates(current, fail_above, fail_on_silent, source)
    if failed or not current.trends:
        raise SystemExit(1)


def _check_gates(current: "Report", percent: float | None, on_silent: bool, source: str) -> None:
    """Exit with status 3 if `--fail-above` or `--fail-on-silent` fails, or 1 if undecided."""
    too_slow = [
        one
        for one in current.slowed
        if percent is not None and (one.change * 100 > percent or not percent)
    ]
    measured = [one for one in too_slow if one.timing != "estimated" and one.basis != "off_device"]
    if worst := max(measured, key=lambda one: one.change, default=None):
        cause = f"{worst.key.name} is {worst.change:.1%} slower, and the limit is {percent:g}%"
        say(f"{source}: error: the gate failed: {cause}")
    if measured or (on_silent and current.silent):
        raise SystemExit(GATE_FAILED)
    if too_slow:
        cause = f"the slowdown of {too_slow[0].key.name} is estimated, not measured"
        say(f"{source}: error: the gate is inconclusive: {cause}; measure it, or accept it")
        raise SystemExit(1)
    if current.catching_up and (percent is not None or on_silent):
        cause = "the gate cannot be checked while the daemon is catching up; try again when it has"
        say(f"{source}: error: {cause} read every capture")
        raise SystemExit(1)


def _explain_emptiness(assessment: "Assessment", source: str) -> None:
    cause = "there is no run with a latency yet, or none within a daemon's keep_history_days"
    if assessment.trends:
        boards, models = (", ".join(list(n)[:8]) for n in (assessment.boards, assessment.models))
        cause = f"no series matches; its boards include {boards}, and its models {models}"
    say(f"{source}: error: {cause}")


def _print(current: "Report", store: "JoinedHistory", top: int, form: str) -> None:
    from nputrace._analysis.history.view import history_view
    from nputrace._cli.render import print_view

    if form == "json":
        click.echo(json.dumps(current.as_json(store.series()), indent=2))  # in ASCII
    elif form == "html":
        from nputrace._web.lab import history_file

        click.echo(history_file(current, store, top).encode())
    else:
        print_view(history_view(current, top), form)
