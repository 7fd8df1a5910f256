"""`nputrace status`: show what the daemon has read, queued and delivered."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from nputrace._cli.options import state_directory, state_errors, state_options
from nputrace._model.diagnostics import printable
from nputrace._model.units import counted

_MAX_LISTED = 20


@click.command(short_help="Show what the daemon has delivered, queued and failed to read.")
@state_options
@click.option("--json", "as_json", is_flag=True, help="Print everything as one JSON object.")
def status(state: Path | None, config: Path | None, as_json: bool) -> None:
    """Show each destination's counts, queue and last error, and the files that need a look."""
    from nputrace._state.status import report as read_report

    with state_errors():
        report = read_report(state_directory(state, config))
    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        click.echo("\n".join(map(printable, _lines(report))))


def _lines(report: dict[str, Any]) -> Iterator[str]:
    daemon = f"running as process {report['pid']}" if report["running"] else "not running"
    yield f"The daemon is {daemon}. Its state is in {report['state']}."
    if report["paused"]:
        yield f"PAUSED: {report['paused']}"
    yield f"{counted(report['exported_files'], 'file')} exported."
    for entry in report["destinations"]:
        yield ""
        yield from _destination(entry)
    unlisted = [f"{d['path']}: {d['cause']} (since {d['since']})" for d in report["unlisted"]]
    yield from _section("Cannot be listed", unlisted)
    suspects = [f"{s['path']}: {counted(s['interruptions'], 'time')}" for s in report["suspects"]]
    yield from _section("Being read during a kill or a timeout, and so read last", suspects)
    waiting = [
        f"{entry['path']}:{entry['line'] or ''}".removesuffix(":")
        + f": {entry['cause']} (since {entry['since']})"
        for entry in report["unfinished"]
    ]
    yield from _section("Waiting for their end", waiting)
    for title, key in (("Failed", "failed"), ("Not recognised", "unrecognised")):
        lines = [
            f"{file['path']}{' (gone)' if file['gone'] else ''}: {file['cause']} [{file['code']}]"
            for file in report[key]
        ]
        yield from _section(title, lines)


def _destination(entry: dict[str, Any]) -> Iterator[str]:
    from nputrace._export.delivery import short_name

    name = short_name(entry["name"])
    yield f"{name}: {entry['address']}{'' if entry['configured'] else ' (not in use)'}"
    counts = ", ".join(
        f"{entry[key]:,} {key}" for key in ("read", "accepted", "rejected", "queued")
    )
    left_out = f", {entry['left_out']:,} left out" if entry["left_out"] else ""
    yield f"  spans: {counts} ({entry['queued_bytes'] / 2**20:.1f} MiB){left_out}"
    if entry["last_accepted_at"]:
        yield f"  last accepted: {entry['last_accepted_at']}"
    if entry["last_error"]:
        yield f"  last error: {entry['last_error_at']} {entry['last_error']}"
    aside = [f"{a['capture']}: {a['spans']:,} spans: {a['cause']}" for a in entry["set_aside"]]
    lines = _section("set aside, and `nputrace retry` sends those that are not damaged", aside)
    yield from (f"  {line}" for line in lines if line)


def _section(title: str, lines: list[str]) -> Iterator[str]:
    if lines:
        yield from ("", f"{title} ({len(lines):,}):")
        yield from (f"  {line}" for line in lines[:_MAX_LISTED])
    if len(lines) > _MAX_LISTED:
        yield f"  and {len(lines) - _MAX_LISTED:,} more, which --json lists"
