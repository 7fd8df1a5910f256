"""`nputrace status`"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from nputrace._cli.options import state_directory, state_errors, state_options
from nputrace._model.diagnostics import printable

_MAX_LISTED = 20


@click.command(short_help="Show what the daemon has delivered, queued and failed to read.")
@state_options
@click.option("--json", "as_json", is_flag=True, help="Print everything as one JSON object.")
def status(state: Path | None, config: Path | None, as_json: bool) -> None:
    """Show each destination's counts, queue and last error, and the files that need a look."""
    from nputrace._state.status import report

    with state_errors():
        found = report(state_directory(state, config))
    if as_json:
        click.echo(json.dumps(found, indent=2))
    else:
        click.echo("\n".join(map(printable, _lines(found))))


def _lines(found: dict[str, Any]) -> Iterator[str]:
    from nputrace._analysis.units import counted

    daemon = f"running as process {found['pid']}" if found["running"] else "not running"
    yield f"The daemon is {daemon}. Its state is in {found['state']}."
    if found["paused"]:
        yield f"PAUSED: {found['paused']}"
    yield f"{counted(found['exported_files'], 'file')} exported."
    for one in found["destinations"]:
        yield ""
        yield from _destination(one)
    waiting = [
        f"{one['path']}:{one['line']}: {one['cause']} (since {one['since']})"
        for one in found["unfinished"]
    ]
    yield from _section("Waiting for their end", waiting)
    for title, key in (("Failed", "failed"), ("Not recognised", "unrecognised")):
        lines = [
            f"{one['path']}{' (gone)' if one['gone'] else ''}: {one['cause']} [{one['code']}]"
            for one in found[key]
        ]
        yield from _section(title, lines)


def _destination(one: dict[str, Any]) -> Iterator[str]:
    from nputrace._export.delivery import short_name

    name = short_name(one["name"])
    yield f"{name}: {one['address']}{'' if one['configured'] else ' (not in use)'}"
    counts = ", ".join(f"{one[key]:,} {key}" for key in ("read", "accepted", "rejected", "queued"))
    left_out = f", {one['left_out']:,} left out" if one["left_out"] else ""
    yield f"  spans: {counts} ({one['queued_bytes'] / 2**20:.1f} MiB){left_out}"
    if one["last_accepted_at"]:
        yield f"  last accepted: {one['last_accepted_at']}"
    if one["last_error"]:
        yield f"  last error: {one['last_error_at']} {one['last_error']}"
    aside = [f"{a['capture']}: {a['spans']:,} spans: {a['cause']}" for a in one["set_aside"]]
    lines = _section("set aside, until `nputrace retry`", aside)
    yield from (f"  {line}" for line in lines if line)


def _section(title: str, lines: list[str]) -> Iterator[str]:
    if lines:
        yield from ("", f"{title} ({len(lines):,}):", *(f"  {one}" for one in lines[:_MAX_LISTED]))
    if len(lines) > _MAX_LISTED:
        yield f"  and {len(lines) - _MAX_LISTED:,} more, which --json lists"
