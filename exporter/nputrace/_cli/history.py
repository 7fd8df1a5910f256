"""`nputrace history`: report the changes in a lab's runs over time."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nputrace._cli.analysis import (
    GATE_FAILED,
    PERCENT,
    check_form,
    complain,
    print_view,
    top_option,
)
from nputrace._cli.options import (
    DIRECTORY,
    Command,
    jobs_option,
    settings_from,
    state_directory,
    state_errors,
)
from nputrace._model.diagnostics import printable

if TYPE_CHECKING:
    import sqlite3

    from nputrace._analysis.history.assessment import Assessment
    from nputrace._analysis.history.decisions import Decisions
    from nputrace._analysis.history.figures import Figures
    from nputrace._analysis.history.report import Report
    from nputrace._analysis.runs.stats import RunStats
    from nputrace._config import Settings
    from nputrace._state.history import History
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
@click.option("--json", "as_json", is_flag=True, help="Print all as one JSON object.")
@click.option("--markdown", is_flag=True, help="Print Markdown.")
@click.option("--html", is_flag=True, help="Print one self-contained HTML page.")
@top_option(6, "How many entries each list shows.")
@click.option("--from", "format", metavar="FORMAT", help="In PATH, look only for this format.")
@jobs_option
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
    as_json: bool,
    markdown: bool,
    html: bool,
    top: int,
    jobs: int | None,
    **flags: Any,
) -> None:
    """Show the run history of a daemon's --state, or of the trees of captures at each PATH."""
    from nputrace._analysis.history.report import report
    from nputrace._state.history import History
    from nputrace._state.history_joined import JoinedHistory
    from nputrace._state.status import snapshot

    check_form(as_json, markdown, html)
    if paths and (states or configs):
        raise click.UsageError("give a PATH, or a daemon's --state or --config, but not both")
    if not paths and any(flags.values()):
        raise click.UsageError("--path-template and --from are for a PATH; a state has its names")
    with state_errors(), ExitStack() as stack:
        if paths:
            db, unreadable, failed = _read_trees(paths, settings_from(**flags), jobs)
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
        decisions = _decisions(histories, store, assessment, accept, retire, undo)
        current = report(assessment, decisions, time.time_ns(), boards, models)
        source = ", ".join(paths or map(str, histories))
        if not current.trends:
            _explain_emptiness(assessment, source)
        if current.boards or as_json:
            _print(current, store, top, as_json, markdown, html)
    _check_gates(current, fail_above, fail_on_silent, source)
    if failed or not current.trends:
        raise SystemExit(1)


def _check_gates(current: "Report", percent: float | None, on_silent: bool, source: str) -> None:
    """Exit if a gate fails, or if it cannot be decided."""
    too_slow = [
        one
        for one in current.slowed
        if percent is not None and (one.change * 100 > percent or not percent)
    ]
    measured = [one for one in too_slow if one.timing != "estimated" and one.basis != "off_device"]
    if worst := max(measured, key=lambda one: one.change, default=None):
        cause = f"{worst.key.name} is {worst.change:.1%} slower, and the limit is {percent:g}%"
        complain(source, f"the gate failed: {cause}")
    if measured or (on_silent and current.silent):
        raise SystemExit(GATE_FAILED)
    if too_slow:
        cause = f"the slowdown of {too_slow[0].key.name} is estimated, not measured"
        complain(source, f"the gate is inconclusive: {cause}; measure it, or accept it")
        raise SystemExit(1)
    if current.catching_up and (percent is not None or on_silent):
        cause = "the gate cannot be checked while the daemon is catching up; try again when it has"
        complain(source, f"{cause} read every capture")
        raise SystemExit(1)


def _read_trees(
    paths: tuple[str, ...], settings: "Settings", jobs: int | None
) -> tuple["sqlite3.Connection", dict[str, int], bool]:
    """Read captures into a temporary state, as the daemon would.

    Also return the boards that have files which gave no run, and whether an input failed.
    """
    import sqlite3
    from dataclasses import replace
    from itertools import count

    from nputrace._cli.conversion import read_inputs
    from nputrace._config.precedence import boards_of
    from nputrace._model.diagnostics import Diagnostic, Severity
    from nputrace._model.units import counted
    from nputrace._pipeline.steps import Finished, Opened, ReadStep, Work
    from nputrace._state.history import History
    from nputrace._state.history_updates import Update
    from nputrace._state.schema import SCHEMA

    warnings: list[Diagnostic] = []
    # Every night's capture tends to have the same fault, so each warning is printed once.
    by_kind: dict[object, dict[str, Diagnostic]] = {}
    unreadable: dict[str, int] = {}

    def take(step: ReadStep) -> None:
        if isinstance(step, Opened):
            warnings.clear()
        elif isinstance(step, Diagnostic):
            warnings.append(step)
            kind = str(step) if step.severity is Severity.ERROR else (step.code, step.remedy)
            by_kind.setdefault(kind, {}).setdefault(step.file, step)
        elif isinstance(step, Finished) and step.result:
            update = Update(str(next(numbers)), "", step.title, step.result)
            store.store("", update, warnings, time.time())
        elif isinstance(step, Finished) and step.input.path:
            with suppress(OSError):
                unreadable[step.input.relative] = step.input.path.stat().st_mtime_ns

    db = sqlite3.connect("")
    db.executescript(SCHEMA)
    store, numbers = History(db), count()
    read_inputs(paths, replace(settings, events=False), Work(conclude=_figures), take, jobs)
    has_failed = False
    for first, *others in map(dict.values, by_kind.values()):
        more = f" (and {counted(len(others), 'more file')})" if others else ""
        click.echo(printable(f"{first}{more}"), err=True)
        has_failed |= first.severity is Severity.ERROR
    return db, boards_of(unreadable, settings), has_failed


def _figures(runs: list["RunStats"], title: str) -> "Figures | None":
    from nputrace._analysis.history.figures import Figures

    return Figures.of(runs, title, is_final=True) if runs else None


def _decisions(
    histories: dict[Path, "History"],
    store: "JoinedHistory",
    assessment: "Assessment",
    *requests: tuple[str, ...],
) -> "Decisions":
    """Return all that was decided, after storing what --accept, --retire and --undo request.

    Each directory keeps its decisions under the names that its own daemon gives the series.
    """
    from nputrace._analysis.history.decisions import Decisions
    from nputrace._state.history_decisions import read_decisions, write_decisions
    from nputrace._state.upgrade.decisions import upgrade_decisions

    decided = {}
    for home, history in histories.items():
        upgrade_decisions(own := read_decisions(home), history, assessment.changes)
        decided[home] = own.renamed(store.renamed[history])
    if any(requests):
        _decide(list(decided.values()), assessment, store, *requests)
        for home, history in histories.items():
            own_keys = {joined: key for key, joined in store.renamed[history].items()}
            write_decisions(home, decided[home].renamed(own_keys))
    return Decisions.joined(decided.values())


def _decide(
    of_each_state: list["Decisions"],
    assessment: "Assessment",
    store: "JoinedHistory",
    accept: tuple[str, ...],
    retire: tuple[str, ...],
    undo: tuple[str, ...],
) -> None:
    changes = {change.id: change for change in assessment.changes}
    names = [*assessment.boards, *assessment.models, *(one.key.name for one in assessment.trends)]
    decided = [
        name
        for one in of_each_state
        for name in (
            *one.accepted,
            *one.retired,
            *(id for id in changes if one.accepts(changes[id])),
        )
    ]
    for flag, given, choices, cause in (
        ("--accept", accept, changes, "no change that holds has the id"),
        ("--retire", retire, names, "no board or model is called"),
        ("--undo", undo, decided, "nothing was decided about"),
    ):
        if unknown := [name for name in given if name not in choices]:
            raise click.BadParameter(f"{cause} {unknown[0]!r}.", param_hint=f"'{flag}'")
    all_series = store.series() if accept else []
    for decisions in of_each_state:
        for id in accept:
            decisions.accept(changes[id], all_series, time.time_ns(), assessment.changes)
        decisions.retired |= dict.fromkeys(retire, time.time_ns())
        for name in undo:
            decisions.undo(name, assessment.changes)


def _explain_emptiness(assessment: "Assessment", source: str) -> None:
    cause = "there is no run with a latency yet, or none within a daemon's keep_history_days"
    if assessment.trends:
        boards, models = (", ".join(list(n)[:8]) for n in (assessment.boards, assessment.models))
        cause = f"no series matches; its boards include {boards}, and its models {models}"
    complain(source, cause)


def _print(
    current: "Report", store: "JoinedHistory", top: int, as_json: bool, markdown: bool, html: bool
) -> None:
    if as_json:
        import json

        click.echo(json.dumps(current.as_json(store.series()), indent=2))  # in ASCII
    elif html:
        from nputrace._web.lab import history_file

        click.echo(history_file(current, store, top).encode())
    else:
        from nputrace._analysis.history.view import history_view

        print_view(history_view(current, top), markdown)
