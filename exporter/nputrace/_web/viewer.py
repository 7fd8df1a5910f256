"""Build the page that shows a trace in the Perfetto UI.

Perfetto is in an iframe, since browsers open a new window only after a click.
"""

import json
from io import RawIOBase
from pathlib import Path
from urllib.parse import quote, urlencode

import bottle

from nputrace._export.trace_format import TraceFormat, Window
from nputrace._web.rendering import render
from nputrace._web.server import application, download

#: In Perfetto's own format, tracks nest and start collapsed.
_EXPAND = [{"id": "dev.perfetto.ExpandTracksByRegex", "args": ["^(?!counters$|System$)"]}]


def viewer_page(
    title: str, name: str, format: TraceFormat, window: Window | None, perfetto_url: str
) -> str:
    """Return a page that fetches the trace from the URL `name`, and shows it zoomed to `window`."""
    options: dict[str, object] = {}
    if window:
        # With no margin, since Perfetto ignores a window that reaches outside the trace.
        options["visStart"], options["visEnd"] = window
    if format.name == "perfetto":
        options["startupCommands"] = json.dumps(_EXPAND)
    address = perfetto_url if "#" in perfetto_url else f"{perfetto_url}#!/viewer"
    if options:
        address += "&" if "?" in address.partition("#")[2] else "?"
        address += urlencode(options, quote_via=quote)
    return render("viewer.html", title=title, trace=name, address=address, home=perfetto_url)


def single_trace(
    prefix: str, trace: Path, format: TraceFormat, title: str, perfetto_url: str
) -> bottle.Bottle:
    """Return the application of `view`, which serves one trace and its viewer."""
    app = application(prefix)
    with trace.open("rb") as file:
        page = viewer_page(title, trace.name, format, format.typical_window(file), perfetto_url)

    def content() -> RawIOBase:
        return download(trace.open("rb"), trace.stat().st_size, format, Path(title).name)

    app.get(prefix)(lambda: page)
    app.get(prefix + trace.name)(content)
    return app
