"""HTML. It is built as a tree, so that no text can become markup."""

from collections.abc import Iterable
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from nputrace._model.diagnostics import printable
from nputrace._web.server import Response

_ASSETS = {"style.css": "text/css", "viewer.js": "text/javascript"}

Content = Element | str | None


def tag(name: str, /, *content: Content, **attributes: str) -> Element:
    """`class_` gives `class`, and `data_x` gives `data-x`."""
    named = {key.rstrip("_").replace("_", "-"): printable(v) for key, v in attributes.items() if v}
    element = Element(name, named)
    for item in content:
        if isinstance(item, Element):
            element.append(item)
        elif item and len(element):
            element[-1].tail = (element[-1].tail or "") + printable(item)
        elif item:
            element.text = (element.text or "") + printable(item)
    return element


def page(title: str, body: Iterable[Content], *more_head: Element, class_: str = "") -> Response:
    """Its links are relative, so it works under any prefix. All pages are in one directory."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("link", rel="icon", href="data:,"),
        tag("link", rel="stylesheet", href="style.css"),
        *more_head,
    )
    html = tag("html", head, tag("body", *body, class_=class_), lang="en")
    text = "<!doctype html>\n" + tostring(html, encoding="unicode", method="html")
    return Response("text/html; charset=utf-8", text.encode())


def viewer(title: str, trace: str, perfetto_url: str) -> Response:
    """Perfetto in a frame, which needs no click, as a new window would."""
    download = tag("a", "download the trace", href=trace, download=trace)
    waiting = f"Waiting for Perfetto at {perfetto_url}. If it does not come, "
    address = perfetto_url if "#" in perfetto_url else f"{perfetto_url}#!/viewer"
    body = [
        tag("p", waiting, download, " and open it in any Perfetto UI.", id="notice"),
        tag("iframe", src=address, title="Perfetto", data_trace=trace, data_title=title),
    ]
    return page(title, body, tag("script", src="viewer.js", type="module"), class_="viewer")


def asset(name: str) -> Response | None:
    if name not in _ASSETS:
        return None
    return Response(_ASSETS[name], files("nputrace._web").joinpath(name).read_bytes())
