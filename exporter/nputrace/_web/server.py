"""Serve a web application with waitress, allowing only GET and HEAD for known host names."""

import io
import ipaddress
import logging
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from importlib.resources import files
from typing import Any, BinaryIO
from urllib.parse import quote, urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import bottle
import waitress
from waitress import wasyncore

from nputrace._config import ConfigError
from nputrace._config.listen import Listening
from nputrace._export.trace_format import TraceFormat, file_stem

_BLOCK_BYTES = 1 << 17
_OPTIONS = {
    "threads": 8,
    "connection_limit": 256,
    "channel_timeout": 30,
    "ident": "nputrace",
    "asyncore_use_poll": True,
    "max_request_body_size": 1 << 16,
}
#: The system drops a client that has taken nothing for this long. waitress itself never would.
_PAUSED_CLIENT_MS = 120_000
_STATIC = {"style.css": "text/css", "viewer.js": "text/javascript", "page.js": "text/javascript"}

_log = logging.getLogger(__name__)


def application(prefix: str = "/") -> bottle.Bottle:
    """Return an application that serves the static files, and gives its errors as plain text."""
    app = bottle.Bottle()
    app.install(_logging_bugs)
    app.error(404)(lambda _: text("there is no such page", 404))
    for name, content_type in _STATIC.items():
        body = files("nputrace._web").joinpath("static", name).read_bytes()
        headers = {"Content-Type": f"{content_type}; charset=utf-8"}
        app.get(prefix + name)(lambda b=body, h=headers: bottle.HTTPResponse(b, headers=h))
    return app


def text(line: str, status: int = 200) -> bottle.HTTPResponse:
    body = f"{line}\n".encode(errors="replace")
    return bottle.HTTPResponse(body, status, {"Content-Type": "text/plain; charset=utf-8"})


def download(
    file: BinaryIO, size: int, format: TraceFormat, title: str, tail: bytes = b""
) -> io.RawIOBase:
    """Return a response body of the first `size` bytes of a trace file, followed by `tail`.

    The file may grow during the download. The body is a file object, which waitress sends from its
    event loop. A generator would occupy one of its few threads for as long as the client pauses.
    """
    name = quote((file_stem(title) or "trace") + format.suffix)
    bottle.response.set_header("Content-Disposition", f"attachment; filename*=UTF-8''{name}")
    bottle.response.content_type = format.media_type
    bottle.response.content_length = size + len(tail)
    return _Download(file, size, tail)


class _Download(io.RawIOBase):
    """Reads as the first `size` bytes of a file, followed by `tail`."""

    def __init__(self, file: BinaryIO, size: int, tail: bytes) -> None:
        self._file, self._size, self._tail, self._position = file, size, tail, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = (0, self._position, self._size + len(self._tail))[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        size = min(size, _BLOCK_BYTES) if size >= 0 else _BLOCK_BYTES
        if self._position < self._size:
            self._file.seek(self._position)
            block = self._file.read(min(size, self._size - self._position))
        else:
            block = self._tail[self._position - self._size :][:size]
        self._position += len(block)
        return block

    def close(self) -> None:
        self._file.close()
        super().close()


@contextmanager
def serving(listening: Listening, app: WSGIApplication) -> Iterator[str]:
    """Serve an application from a thread, and yield its URL, without a last slash."""
    is_ipv6 = ":" in listening.host
    host = f"[{listening.host}]" if is_ipv6 else listening.host
    try:
        listener = socket.create_server(
            (listening.host, listening.port),
            family=socket.AF_INET6 if is_ipv6 else socket.AF_INET,
            dualstack_ipv6=is_ipv6 and socket.has_dualstack_ipv6(),
        )
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise ConfigError(f"cannot listen on {host}:{listening.port}: {cause}") from None
    with suppress(AttributeError, OSError):  # only Linux has it
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _PAUSED_CLIENT_MS)
    address, port, *_ = listener.getsockname()
    logging.getLogger("waitress").setLevel(logging.ERROR)  # it warns of every short queue
    channels: dict[int, Any] = {}
    guarded = _Guard(app, listening, ipaddress.ip_address(address).is_loopback)
    server: Any = waitress.create_server(guarded, channels, sockets=[listener], **_OPTIONS)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        yield f"http://{host}:{port}"
    finally:
        server.task_dispatcher.shutdown(timeout=0.5)
        # Its loop is not thread-safe, so it must close its own sockets.
        with suppress(OSError):
            server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))
        thread.join(1)


class _Guard:
    """WSGI middleware that refuses other methods and unknown hosts, and adds security headers."""

    def __init__(self, app: WSGIApplication, listening: Listening, only_loopback: bool) -> None:
        self._app, self._only_loopback = app, only_loopback
        own = [] if only_loopback else [socket.gethostname()]
        names = ("localhost", listening.host, *own, *listening.allowed_hosts)
        self._names = set(map(_host_name, names)) - {""}
        policy = (
            "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
            "img-src data:; base-uri 'none'; form-action 'self'; "
            f"frame-src {urlsplit(listening.perfetto_url).scheme}:"
        )
        self._headers = [
            ("Content-Security-Policy", policy),
            ("X-Content-Type-Options", "nosniff"),
            ("Referrer-Policy", "no-referrer"),
            ("Cache-Control", "no-store"),
            ("Allow", "GET, HEAD"),
        ]

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        def start(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            return start_response(status, headers + self._headers, *error)

        method = environ["REQUEST_METHOD"]
        if method not in ("GET", "HEAD"):
            refusal = text("this is read-only", 405)
        elif not self._is_own(_host_name(environ.get("HTTP_HOST", ""))):
            cause = "this Host is not known here; use the address, or set listen.allowed_hosts"
            refusal = text(cause, 403)
        else:
            return self._app(environ, start)
        refusal.content_length = len(refusal.body)
        start(refusal.status_line, refusal.headerlist)
        return [] if method == "HEAD" else [refusal.body]

    def _is_own(self, name: str) -> bool:
        """Decide whether a request's host name is this server's. That defeats DNS rebinding."""
        with suppress(ValueError):
            if ipaddress.ip_address(name).is_loopback or not self._only_loopback:
                return True
        return name in self._names


def _host_name(host: str) -> str:
    try:
        return "" if "@" in host else (urlsplit(f"//{host}").hostname or "").rstrip(".")
    except ValueError:
        return ""


def _logging_bugs(route: Callable[..., object]) -> Callable[..., object]:
    @wraps(route)
    def logged(**arguments: object) -> object:
        try:
            return route(**arguments)
        except bottle.HTTPResponse:
            raise
        except Exception as error:
            _log.error("a web request hit a bug in nputrace (%r)", error)
            return text("this hit a bug in nputrace; its log has the error", 500)

    return logged
