"""`nputrace view`: convert captures, and serve them to Perfetto."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from nputrace._cli import options


@click.command(short_help="Convert captures, and open them in Perfetto.")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@options.trace_format_option
@options.perfetto_option
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    default=0,
    metavar="N",
    help="Serve on this port of 127.0.0.1.  [default: any free one]",
)
@options.span_options
def view(
    paths: tuple[str, ...], to: str | None, perfetto_url: str | None, port: int, **span_flags: Any
) -> None:
    """Open each PATH in Perfetto. The trace is served on loopback until Ctrl-C, not uploaded."""
    import secrets
    import tempfile

    from nputrace._cli.conversion import Conversion
    from nputrace._cli.outputs import TraceFile
    from nputrace._config import as_text
    from nputrace._config.listen import PERFETTO_URL, listening_from
    from nputrace._export.format_lookup import trace_format
    from nputrace._web.server import serving
    from nputrace._web.viewer import single_trace

    settings = options.settings_from(span_flags)
    with options.configuration_errors():
        listening = listening_from(str(port), perfetto_url=perfetto_url or PERFETTO_URL)
    format = trace_format(to or "chrome")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the trace is removed
    with tempfile.TemporaryDirectory(prefix="nputrace-") as directory:
        trace = Path(directory, f"trace{format.suffix}")
        output = TraceFile(str(trace), format.name, announce=False)
        is_read = Conversion(settings, [output]).run(paths)
        if trace.exists():
            # Other users of this machine can reach the port, but cannot guess the path.
            prefix, title = f"/{secrets.token_urlsafe(12)}/", as_text(", ".join(paths))
            site = single_trace(prefix, trace, format, title, listening.perfetto_url)
            with (
                suppress(KeyboardInterrupt),
                options.configuration_errors(),
                serving(listening, site) as url,
            ):
                _show(url + prefix, url.rpartition(":")[2])
                while True:
                    time.sleep(3600)
    if not is_read:
        raise SystemExit(1)


def _show(url: str, port: str) -> None:
    """Open the page in a browser, or say how to reach it from another machine."""
    import webbrowser

    click.echo(f"serving {url} until Ctrl-C", err=True)
    # Without a display, `webbrowser` would start a text browser, which cannot run Perfetto.
    has_display = sys.platform in ("darwin", "win32") or any(
        map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))
    )
    if not (has_display and webbrowser.open(url)):
        click.echo(
            "No browser can be opened here. On a machine that has one, run\n"
            f"    ssh -N -L {port}:127.0.0.1:{port} <this machine>\n"
            "and open that address there. Or write a file with `nputrace convert`, copy it over,\n"
            "and drag it into https://ui.perfetto.dev.",
            err=True,
        )
