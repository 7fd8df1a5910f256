"""The page at `/`."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any
from xml.etree.ElementTree import Element

from nputrace._analysis.units import counted
from nputrace._config.listen import TRACE_ID
from nputrace._export.delivery import short_name
from nputrace._state.runs import Capture, Latency
from nputrace._version import __version__
from nputrace._web.pages import Content, page, tag
from nputrace._web.server import Response

_MAX_LISTED = 20
_COUNTS = ("accepted", "rejected", "left_out", "queued")


def overview(
    status: dict[str, Any], captures: list[Capture], written: set[str] | None, trace_url: str | None
) -> Response:
    """`written` has the captures that have a Chrome trace, and is None if none are written."""
    now = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}"
    exported = counted(status["exported_files"], "file")
    body: list[Content] = [
        tag("h1", "nputrace"),
        tag("p", f"Version {__version__}. {exported} exported, as of {now} UTC.", class_="faint"),
        status["paused"] and tag("p", f"Paused: {status['paused']}", class_="bad"),
        tag("h2", "Destinations"),
        _table(
            [
                "Name",
                "Address",
                "#Accepted spans",
                "#Rejected",
                "#Left out",
                "#Queued",
                "Last error",
            ],
            list(map(_destination, status["destinations"])),
        ),
    ]
    for key, title in (("failed", "Failed"), ("unfinished", "Waiting for their end")):
        body += _problems(title, status[key])
    body.append(tag("h2", "Recent captures"))
    if captures:
        headings = ["Read (UTC)", "Capture", "Board", "Service", "#Inferences", "#Latency", ""]
        body.append(_table(headings, [_capture(one, written, trace_url) for one in captures]))
    else:
        body.append(tag("p", "None yet."))
    if written is None:
        body.append(tag("p", "With --chrome, captures open in Perfetto from here.", class_="faint"))
    if not trace_url and any(short_name(d["name"]) != "chrome" for d in status["destinations"]):
        body.append(tag("p", "With --trace-url, they link to Jaeger or Grafana.", class_="faint"))
    body += _problems("Not recognised", status["unrecognised"])
    return page("nputrace", body)


def _table(headings: list[str], rows: list[list[Element]]) -> Element:
    """A heading that begins with # is over numbers."""
    cells = [tag("th", h.lstrip("#"), class_="number" * h.startswith("#")) for h in headings]
    body = tag("tbody", *(tag("tr", *row) for row in rows))
    return tag("table", tag("thead", tag("tr", *cells)), body)


def _destination(one: dict[str, Any]) -> list[Element]:
    counts = [tag("td", f"{one[key]:,}", class_="number") for key in _COUNTS]
    if one["queued"]:
        counts[-1].append(tag("small", f"{one['queued_bytes'] / 2**20:.1f} MiB"))
    # Times of this form sort as text.
    is_current = (one["last_error_at"] or "") >= (one["last_accepted_at"] or "")
    error = one["last_error"], tag("small", one["last_error_at"])
    return [
        tag("td", short_name(one["name"]), "" if one["configured"] else " (not in use)"),
        tag("td", one["address"]),
        *counts,
        tag("td", *error, class_="bad" if is_current else "faint"),
    ]


def _capture(one: Capture, written: set[str] | None, trace_url: str | None) -> list[Element]:
    warnings = tag(
        "details",
        tag("summary", counted(len(one.warnings), "warning")),
        tag("ul", *(tag("li", warning) for warning in one.warnings)),
    )
    links = []
    if written and one.capture_id in written:
        viewer = f"{one.capture_id}.html"
        links.append(tag("a", "Open in Perfetto", href=viewer, target="_blank", class_="button"))
    if trace_url:
        backend = trace_url.replace(TRACE_ID, one.trace_id)
        links.append(tag("a", "Trace", href=backend, target="_blank", title=one.trace_id))
    return [
        tag("td", f"{datetime.fromtimestamp(one.read_at, UTC):%Y-%m-%d %H:%M:%S}", class_="short"),
        tag("td", one.title, warnings if one.warnings else None),
        tag("td", one.board, class_="name"),
        tag("td", one.service, class_="name"),
        tag("td", f"{one.inferences:,}", class_="number"),
        tag("td", *_latency(one.latency), class_="number"),
        tag("td", *links, class_="short"),
    ]


def _latency(latency: Latency) -> Iterator[Content]:
    if latency.count:
        mean = "mean " * (latency.count > 1)
        yield f"{mean}{_milliseconds(latency.total_ns / latency.count)} ms"
        if latency.least_ns != latency.most_ns:
            yield tag("small", " to ".join(map(_milliseconds, (latency.least_ns, latency.most_ns))))
        yield tag("small", latency.kind) if latency.kind else None


def _milliseconds(time_ns: float) -> str:
    return f"{time_ns / 1e6:,.3f}"


def _problems(title: str, problems: list[dict[str, Any]]) -> Iterator[Element]:
    if problems:
        items = [tag("li", f"{one['path']}: {one['cause']}") for one in problems[:_MAX_LISTED]]
        if more := len(problems) - len(items):
            items.append(tag("li", f"and {more:,} more, which `nputrace status --json` lists"))
        yield from (tag("h2", f"{title} ({len(problems):,})"), tag("ul", *items))
