"""`nputrace retry`: have the daemon send failed work, or named captures, again."""

import os
from contextlib import closing
from pathlib import Path

import click

from nputrace._cli.options import state_directory, state_errors, state_options
from nputrace._model.diagnostics import printable
from nputrace._model.units import counted


@click.command(short_help="Have the daemon send failed work, or named captures, again.")
@click.argument("captures", metavar="[CAPTURE]...", nargs=-1)
@state_options
def retry(captures: tuple[str, ...], state: Path | None, config: Path | None) -> None:
    """Queue the batches that were set aside, and read the files that failed, again.

    A CAPTURE is a file, a directory or a capture id. It is sent again whole, to every destination.
    """
    from nputrace._daemon import retry_requests
    from nputrace._state.checkpoints import Checkpoints
    from nputrace._state.database import running_daemon
    from nputrace._state.status import snapshot

    with state_errors():
        directory, paths = state_directory(state, config), list[str]()
        with closing(snapshot(directory)) as db:
            for name in captures:
                known = Checkpoints(db).named(os.path.realpath(name)) or Checkpoints(db).named(name)
                if not (present := list(filter(os.path.lexists, known))):
                    cause = "is gone" if known else "is not a capture that the daemon has read"
                    raise click.ClickException(printable(f"{name} {cause}"))
                paths += present
        retry_requests.request(directory, paths)
        when = "now" if running_daemon(directory) else "when it next runs"
    what = counted(len(paths), "capture") if paths else "failed work"
    click.echo(f"the daemon will send {what} again {when}", err=True)
