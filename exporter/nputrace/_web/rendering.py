"""Render the HTML templates. Every value is escaped, with its control characters made visible."""

from datetime import datetime
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nputrace._analysis.history import view
from nputrace._analysis.reports.blocks import Name, ReportTable, Share
from nputrace._model.diagnostics import printable
from nputrace._model.units import counted, percent
from nputrace._version import __version__
from nputrace._web import charts

_NARROW_NAME_CHARS = 34


def render(template: str, /, **values: Any) -> str:
    """Render a page to serve. Its links are relative, so it works behind any proxy prefix."""
    return _environment(served=True).get_template(template).render(values)


def render_file(template: str, /, **values: Any) -> str:
    """Render a page that stands alone, with its style inside it, no script and no link out."""
    return _environment(served=False).get_template(template).render(values)


@cache
def _environment(served: bool) -> Environment:
    environment = Environment(
        loader=PackageLoader("nputrace._web"),
        autoescape=True,
        auto_reload=False,
        undefined=StrictUndefined,
        lstrip_blocks=True,
        finalize=_printable,
    )
    style = files("nputrace._web").joinpath("static", "style.css").read_text(encoding="utf-8")
    environment.globals |= {
        "served": served,
        "style": Markup(style),
        "version": __version__,
        "url": _url,
        "view": view,
        "charts": charts,
    }
    environment.filters |= {
        "counted": counted,
        "latency": view.latency,
        "number": "{:,}".format,
        "percent": percent,
        "unix_ns": unix_ns,
    }
    environment.tests |= {
        "name": lambda word: isinstance(word, Name),
        "share": lambda cell: isinstance(cell, Share),
        "narrow": _is_narrow,
        "block": lambda block, kind: type(block).__name__ == kind,
    }
    return environment


def unix_ns(rfc3339: str) -> int:
    return round(datetime.fromisoformat(rfc3339).timestamp()) * 10**9


def _is_narrow(table: ReportTable) -> bool:
    """Decide whether a table is narrow enough to share a row of the page with another."""
    widths = (2 * row.depth + len(row.name + row.suffix) for row in table.rows)
    return len(table.headers) <= 3 and max(widths, default=0) <= _NARROW_NAME_CHARS


def _printable(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _url(page: str, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{page}?{urlencode(given, errors='replace')}" if given else page
