"""`nputrace watch`"""

import logging
import signal
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from nputrace._cli.options import Number, configuration_errors, settings_from, span_options
from nputrace._config import ConfigError, endpoint_from
from nputrace._diagnostics import printable

_DEFAULT_DIRECTORY_BYTES = 1 << 30
_DIRECTORY = click.Path(file_okay=False, resolve_path=True, path_type=Path)

_log = logging.getLogger("nputrace")


@click.command(short_help="Watch directories, and export every capture that appears.")
@click.argument(
    "directories",
    metavar="[DIR]...",
    nargs=-1,
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
)
@click.option("--chrome", type=_DIRECTORY, metavar="DIR", help="Write Chrome traces here.")
@click.option(
    "--otlp",
    metavar="URL",
    help="Send to this OTLP/HTTP endpoint.  [default: $OTEL_EXPORTER_OTLP_ENDPOINT]",
)
@click.option(
    "--state",
    type=_DIRECTORY,
    metavar="DIR",
    help="Keep progress and the queue here, on a local disk.  [default: ~/.local/state/nputrace]",
)
@click.option(
    "--settle",
    type=Number(0, 86_400),
    default=2.0,
    metavar="SECONDS",
    help="Read a file once it has not changed for this long.  [default: 2]",
)
@click.option("--once", is_flag=True, help="Handle what is there, deliver it, and exit.")
@span_options
def watch(
    directories: tuple[Path, ...],
    chrome: Path | None,
    otlp: str | None,
    state: Path | None,
    settle: float,
    once: bool,
    **span_flags: Any,
) -> None:
    """Watch each DIR (by default the current one) and all below it, and export every capture.

    With no destination, Chrome traces go to ~/.local/share/nputrace/traces.
    """
    import sqlite3

    import platformdirs

    from nputrace._daemon.loop import Daemon, Plan
    from nputrace._daemon.state import State
    from nputrace._sinks.chrome_directory import ChromeDirectory
    from nputrace._sinks.delivery import Destination

    _log_to_standard_error()
    roots = list(dict.fromkeys(directories or [Path.cwd().resolve()]))
    state = state or platformdirs.user_state_path("nputrace").resolve()
    with configuration_errors():
        settings, endpoint, cap = settings_from(**span_flags), endpoint_from(otlp), None
        if not (chrome or endpoint):
            chrome = platformdirs.user_data_path("nputrace").resolve() / "traces"
            cap = _DEFAULT_DIRECTORY_BYTES
        destinations: list[Destination] = []
        if chrome:
            _make_directory(chrome)
            destinations.append(ChromeDirectory(chrome, cap))
        if endpoint:
            from nputrace._sinks.otlp.http import OtlpHttp

            destinations.append(OtlpHttp(endpoint))
        database = State(state)

    own = {state, *state.glob("state.sqlite*"), state / "lock", *filter(None, [chrome])}
    with closing(database):
        try:
            daemon = Daemon(Plan(roots, destinations, settings, settle, frozenset(own)), database)
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: daemon.stop())
            _log.info("watching %s (state in %s)", ", ".join(map(str, roots)), state)
            if chrome:
                _log.info("Chrome traces go to %s; open them at https://ui.perfetto.dev", chrome)
            if endpoint:
                _log.info("spans go to %s", endpoint)
            if not once:
                daemon.run()
            elif not daemon.run_once():
                raise SystemExit(1)
        except sqlite3.Error as error:
            message = f"the state in {state} failed: {error}; check the free space on its disk"
            raise click.ClickException(message) from error


def _make_directory(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(
            f"cannot make {path}: {error.strerror}; choose another --chrome"
        ) from error


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def _log_to_standard_error() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    _log.handlers = [handler]
    _log.setLevel(logging.INFO)
