"""A read-only HTTP server, on threads of its own."""

import ipaddress
import logging
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, BinaryIO
from urllib.parse import urlsplit

from nputrace._config import ConfigError
from nputrace._config.listen import Listening

_MAX_CONNECTIONS, _TIMEOUT_S = 64, 30

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Response:
    content_type: str
    body: bytes = b""
    status: HTTPStatus = HTTPStatus.OK
    #: So many bytes of this file come before the body. It is closed afterwards.
    file: BinaryIO | None = None
    file_bytes: int = 0

    @classmethod
    def text(cls, line: str, status: HTTPStatus = HTTPStatus.OK) -> "Response":
        return cls("text/plain; charset=utf-8", f"{line}\n".encode(errors="replace"), status)


#: From a request's path, as it was sent, to its answer if it has one.
Routes = Callable[[str], Response | None]


@contextmanager
def serving(listening: Listening, routes: Routes) -> Iterator[str]:
    """Yield the URL of its root, without the last slash."""
    host = f"[{listening.host}]" if ":" in listening.host else listening.host
    try:
        server = _Server(listening, routes)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"cannot listen on {host}:{listening.port}: {cause}") from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{host}:{server.server_address[1]}"
        finally:
            server.shutdown()


class _Server(ThreadingTCPServer):
    allow_reuse_address = sys.platform != "win32"  # there it would share a port that is in use
    daemon_threads, block_on_close, request_queue_size = True, False, _MAX_CONNECTIONS

    def __init__(self, listening: Listening, routes: Routes) -> None:
        self.address_family = socket.AF_INET6 if ":" in listening.host else socket.AF_INET
        super().__init__((listening.host, listening.port), _Handler)
        self.routes = routes
        self._free = threading.Semaphore(_MAX_CONNECTIONS)
        self._only_loopback = ipaddress.ip_address(self.socket.getsockname()[0]).is_loopback
        own = [] if self._only_loopback else [socket.gethostname()]
        names = ("localhost", listening.host, *own, *listening.allowed_hosts)
        self._names = set(map(_name_in, names)) - {""}
        perfetto = urlsplit(listening.perfetto_url)
        self.policy = (
            "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
            f"img-src data:; base-uri 'none'; frame-src {perfetto.scheme}:"
        )

    def is_called(self, host: str) -> bool:
        """Any site can point a name of its own at this address, and would then read the pages."""
        with suppress(ValueError):
            if ipaddress.ip_address(_name_in(host)).is_loopback or not self._only_loopback:
                return True
        return _name_in(host) in self._names

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._free.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._free.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(error := sys.exception(), OSError):  # a client may leave at any time
            _log.error("a web request hit a bug in nputrace (%r)", error)


def _name_in(host: str) -> str:
    try:
        return "" if "@" in host else (urlsplit(f"//{host}").hostname or "").rstrip(".")
    except ValueError:
        return ""


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = _TIMEOUT_S

    def do_GET(self) -> None:
        if self.server.is_called(self.headers.get("Host", "")):
            missing = Response.text("there is no such page", HTTPStatus.NOT_FOUND)
            self._send(self.server.routes(self.path.partition("?")[0]) or missing)
        else:
            cause = "this Host is not known here; use the address, or set listen.allowed_hosts"
            self._send(Response.text(cause, HTTPStatus.FORBIDDEN))

    def _refuse(self) -> None:
        self._send(Response.text("this is read-only", HTTPStatus.METHOD_NOT_ALLOWED))

    do_HEAD = do_GET
    do_POST = do_PUT = do_PATCH = do_DELETE = _refuse

    def _send(self, response: Response) -> None:
        self.send_response_only(response.status)
        for name, value in {
            "Content-Type": response.content_type,
            "Content-Length": str(response.file_bytes + len(response.body)),
            "Content-Security-Policy": self.server.policy,
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "no-referrer",
            "Cache-Control": "no-store",
            "Allow": "GET, HEAD",
        }.items():
            self.send_header(name, value)
        with response.file or nullcontext():
            self.end_headers()
            if self.command != "HEAD":
                if response.file:
                    self.connection.sendfile(response.file, 0, response.file_bytes)
                self.wfile.write(response.body)

    def log_message(self, format: str, *args: Any) -> None:
        """Probes and scrapes would drown the log."""
