"""What `--listen` serves. It reads the state through connections of its own, and writes nothing."""

import re
import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing
from http import HTTPStatus
from pathlib import Path

from prometheus_client import generate_latest

from nputrace._config import ConfigError
from nputrace._config.listen import Listening
from nputrace._daemon.health import Health
from nputrace._export.directory import TraceDirectory
from nputrace._state.runs import Recent
from nputrace._state.status import report, snapshot
from nputrace._web import pages
from nputrace._web.overview import overview
from nputrace._web.server import Response

_CAPTURE = re.compile(r"/([0-9a-f]{16})(\.html|\.perfetto\.json)")


class Routes:
    def __init__(
        self, listening: Listening, state: Path, health: Health, chrome: TraceDirectory | None
    ) -> None:
        self._listening, self._state, self._health, self._chrome = listening, state, health, chrome
        self._scraping = threading.Lock()

    def __call__(self, path: str) -> Response | None:
        if path == "/healthz":
            return _verdict(self._health.why_unhealthy)
        if path == "/readyz":
            return _verdict(self._health.why_not_ready)
        if path == "/metrics":
            with self._scraping:  # two at once would each take a part of the other's figures
                return Response("text/plain; version=0.0.4; charset=utf-8", generate_latest())
        try:
            if path == "/":
                return self._overview()
            if match := _CAPTURE.fullmatch(path):
                return self._capture(*match.groups())
        except (ConfigError, sqlite3.Error) as error:
            cause = f"the state cannot be read: {error}"
            return Response.text(cause, HTTPStatus.SERVICE_UNAVAILABLE)
        return pages.asset(path[1:])

    def _overview(self) -> Response:
        with closing(snapshot(self._state)) as db:
            captures = Recent(db).captures()
        written = None
        if chrome := self._chrome:
            written = {one.capture_id for one in captures if chrome.has(one.title, one.capture_id)}
        return overview(report(self._state), captures, written, self._listening.trace_url)

    def _capture(self, capture_id: str, ending: str) -> Response | None:
        """The request names no file: only an id, which the daemon must have recorded."""
        with closing(snapshot(self._state)) as db:
            capture = Recent(db).find(capture_id)
        if not (capture and self._chrome):
            return None
        if ending == ".html":
            trace = f"{capture_id}.perfetto.json"
            return pages.viewer(capture.title, trace, self._listening.perfetto_url)
        if not (found := self._chrome.snapshot(capture.title, capture_id)):
            return None
        file, size, tail = found
        return Response("application/json", tail, file=file, file_bytes=size)


def _verdict(why_not: Callable[[], str | None]) -> Response:
    cause = why_not()
    return Response.text(cause, HTTPStatus.SERVICE_UNAVAILABLE) if cause else Response.text("ok")
