"""`nputrace watch`: run the daemon."""

import logging
import signal
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from nputrace._cli import options
from nputrace._cli.options import DIRECTORY, Number
from nputrace._config import precedence

_log = logging.getLogger("nputrace")


@click.command(short_help="Watch directories, and export every capture that appears.")
@click.argument("directories", metavar="[DIR]...", nargs=-1, type=DIRECTORY)
@click.option("--chrome", type=DIRECTORY, metavar="DIR", help="Write traces for Perfetto here.")
@options.trace_format_option
@click.option(
    "--otlp",
    metavar="URL",
    multiple=True,
    help="Send to this OTLP endpoint; repeat it for more.  [default: $OTEL_EXPORTER_OTLP_ENDPOINT]",
)
@options.pace_option
@options.state_options
@click.option("--include", metavar="PATTERN", multiple=True, help="Read only what matches.")
@click.option("--exclude", metavar="PATTERN", multiple=True, help="Skip what matches.")
@click.option(
    "--settle",
    "settle_seconds",
    type=Number(0, 86_400),
    metavar="SECONDS",
    help="Read a file once it has not changed for this long.  [default: 2]",
)
@click.option(
    "--unfinished-after",
    "unfinished_after_seconds",
    type=Number(0, 10**9),
    metavar="SECONDS",
    help="Send an inference whose end is missing after this long.  [default: 3600]",
)
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    metavar="N",
    help="Read this many captures at once.  [default: one a core, up to 4]",
)
@click.option("--once", is_flag=True, help="Handle what is there, deliver it, and exit.")
@click.option(
    "--listen",
    "address",
    metavar="[HOST:]PORT",
    help="Serve a page, /metrics, /healthz and /readyz; on loopback unless HOST is given.",
)
@click.option(
    "--trace-url",
    metavar="URL",
    help="For that page's links, such as http://localhost:16686/trace/{trace_id}.",
)
@options.perfetto_option
@click.option("--metrics", is_flag=True, help="Send metrics to the OTLP endpoint too.")
@click.option("--log-format", type=click.Choice(["text", "json"]), help="[default: text]")
@options.span_options
@options.export_options
def watch(config: Path | None, once: bool, **flags: Any) -> None:
    """Watch each DIR (by default the current one) and all below it, and export every capture.

    With no destination, Chrome traces go to ~/.local/share/nputrace/traces.
    """
    # Caught from the first moment, so that an early signal is not a crash.
    early_signals: list[int] = []
    _on_stop_signal(early_signals.append)

    from nputrace._cli.logs import log_to_standard_error
    from nputrace._cli.monitoring import Monitoring
    from nputrace._daemon.loop import Daemon
    from nputrace._daemon.plan import build_plan
    from nputrace._state.database import State

    with options.configuration_errors():
        file = precedence.read_file(config)
        directory = precedence.state_directory(flags["state"], file)
        log_to_standard_error(flags["log_format"] or file.get("log_format", "text"))
        plan = build_plan(flags, file, directory)
        for root in plan.roots:
            options.check_format(
                root.settings.format, "'--from'" if flags["format"] else "'format'"
            )
        monitoring = Monitoring(flags, file)
    with (
        options.state_errors(),
        closing(State(directory)) as database,
        closing(Daemon(plan, database)) as daemon,
        monitoring.running(plan, database, daemon.health, once),
    ):
        _on_stop_signal(lambda _: daemon.stop())
        if early_signals:
            daemon.stop()
        roots = ", ".join(str(root.path) for root in plan.roots)
        _log.info("watching %s (state in %s)", roots, directory)
        for target in plan.destinations:
            if (kind := target.name.partition(":")[0].title()) != "Otlp":
                _log.info("%s traces go to %s; open them at https://ui.perfetto.dev", kind, target)
            else:
                _log.info("spans go to %s", target)
        if not once:
            daemon.run()
        elif not daemon.run_once():
            raise SystemExit(1)


def _on_stop_signal(handler: Callable[[int], None]) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda number, _: handler(number))
