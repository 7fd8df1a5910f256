"""The OTLP/HTTP transport.

The SDK's exporter will not do: it reports success for redirects, web pages and rejected spans.
"""

import re
import ssl
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import orjson
import urllib3
from google.protobuf.json_format import Parse, ParseError
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from nputrace._config.endpoints import Endpoint, login_header
from nputrace._export.delivery import Answer, Verdict
from nputrace._export.otlp.connection import proxy_for, tls_context
from nputrace._export.otlp.jsonl import metrics_json, traces_json
from nputrace._export.otlp.responses import (
    CHECK_CREDENTIALS,
    NOT_OTLP,
    accepted,
    answered,
    says_too_large,
)
from nputrace._model.compression import compressed, plain
from nputrace._version import __version__

_RETRYABLE = {429, 502, 503, 504}
_REMEDIES = {
    401: CHECK_CREDENTIALS,
    403: CHECK_CREDENTIALS,
    404: "check the URL",
    405: "check the URL",
    407: "check the proxy's credentials",
    415: "check the protocol and the compression",
}
#: How Go, nginx and Apache answer plain HTTP on a TLS port.
_WANTS_TLS = re.compile(r"HTTPS (?:server|port|scheme)")
_MAX_RESPONSE_BYTES = 1 << 16
_CONNECTIONS = 16


class HttpTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._pool = endpoint, _pool(endpoint)
        self._as_json = endpoint.protocol == "http/json"
        self._to_json = traces_json if endpoint.signal == "traces" else metrics_json
        self._headers = {
            "user-agent": f"nputrace/{__version__}",
            **endpoint.headers,
            "content-type": "application/json" if self._as_json else "application/x-protobuf",
            **({"content-encoding": "gzip"} if endpoint.gzip else {}),
        }

    def export(self, request: bytes) -> Answer:
        body = self._to_json(plain(request)) if self._as_json else request
        body = compressed(body) if self._endpoint.gzip else plain(body)
        # A socket's timeout starts again with every byte, and does not cover name resolution. So
        # the request runs on a thread, which is left to end by itself when the time is up.
        answer: Future[Answer] = Future()
        threading.Thread(target=self._post, args=(body, answer), daemon=True).start()
        try:
            return answer.result(self._endpoint.timeout_s)
        except TimeoutError:
            return Answer(Verdict.RETRY, f"did not answer within {self._endpoint.timeout_s:g} s")

    def _post(self, body: bytes, answer: Future[Answer]) -> None:
        try:
            response = self._pool.request(
                "POST",
                self._endpoint.url,
                body=body,
                headers=self._headers,
                redirect=False,
                preload_content=False,
            )
            content = response.read(_MAX_RESPONSE_BYTES)
            if len(content) == _MAX_RESPONSE_BYTES:
                response.close()
            response.release_conn()
            answer.set_result(_answer(response, content))
        except urllib3.exceptions.HTTPError as error:
            answer.set_result(_failure(error))
        except Exception as error:
            answer.set_exception(error)


def _pool(endpoint: Endpoint) -> urllib3.PoolManager:
    options: dict[str, Any] = {"retries": False, "timeout": endpoint.timeout_s}
    if urlsplit(endpoint.url).scheme == "https":
        options["ssl_context"] = tls_context(endpoint)
    if not (proxy := proxy_for(endpoint)):
        return urllib3.PoolManager(maxsize=_CONNECTIONS, **options)
    return urllib3.ProxyManager(
        f"{proxy.scheme}://{proxy.netloc.rpartition('@')[2]}",
        proxy_headers=login_header(proxy, "proxy-authorization"),
        maxsize=_CONNECTIONS,
        **options,
    )


def _failure(error: Exception) -> Answer:
    """Explain a failed request by its root cause.

    The text of urllib3's error repeats the URL, which may hold a key.
    """
    cause: BaseException = error
    while inner := cause.__cause__ or cause.__context__:
        cause = inner
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
        reason = getattr(cause, "verify_message", None) or cause.reason
        advice = "check the URL and the certificates"
        return Answer(Verdict.BLOCKED, f"failed the TLS handshake ({reason}); {advice}")
    if isinstance(cause, OSError):
        reason = cause.strerror or str(cause)
    else:
        reason = "the answer was not HTTP"
    if isinstance(error, urllib3.exceptions.ProxyError):
        return Answer(Verdict.RETRY, f"cannot be reached through the proxy ({reason})")
    hint = "is an OTLP/HTTP collector listening there (usually on port 4318)?"
    return Answer(Verdict.RETRY, f"cannot be reached ({reason}); {hint}")


def _answer(response: urllib3.BaseHTTPResponse, content: bytes) -> Answer:
    status, content_type = response.status, response.headers.get("content-type", "").lower()
    text = content.decode("utf-8-sig", errors="replace")
    is_page = text.lstrip().startswith("<") or ("html" in content_type and "</" in text)
    if 200 <= status < 300:
        return _success(content_type, content, is_page)
    reason = _reason(content, "" if is_page else text)
    message = answered(status, reason)
    if status == 413 or (status in (400, 500) and says_too_large(reason or text)):
        return Answer(Verdict.TOO_LARGE, answered(status, reason or "the request is too large"))
    if status in _RETRYABLE:
        return Answer(Verdict.RETRY, message, retry_after_s=_retry_after_s(response))
    if status in _REMEDIES or status < 400:
        remedy = _REMEDIES.get(status, "give the URL that it redirects to")
        return Answer(Verdict.BLOCKED, f"{message}; {remedy}")
    if status == 400 and _WANTS_TLS.search(text):
        return Answer(Verdict.BLOCKED, f"{message}; begin its URL with https")
    # Only these two blame the batch. 402, 410 or 431 would answer any other the same.
    verdict = Verdict.REFUSED if status in (400, 422) else Verdict.SERVER_ERROR
    return Answer(verdict, message if reason else f"{message}; its own log may say why")


def _success(content_type: str, content: bytes, is_page: bool) -> Answer:
    """Interpret a 2xx response.

    A web page means a login form or the wrong port, and any other body, such as `OK`, means
    success.
    """
    with suppress(DecodeError, ParseError, ValueError):
        if content.startswith(b"{") or "json" in content_type:
            return accepted(Parse(content, ExportTraceServiceResponse(), True))
        if "protobuf" in content_type or not is_page:  # a length of 60 looks like a `<`
            return accepted(ExportTraceServiceResponse.FromString(content))
    return NOT_OTLP if is_page else Answer(Verdict.ACCEPTED)


def _reason(content: bytes, text: str) -> str:
    """Extract the message from an error response.

    OTLP's is a `google.rpc.Status`, in protobuf or JSON. Any other text is quoted as it is.
    """
    with suppress(DecodeError, ValueError, LookupError, TypeError):
        if content.startswith((b"\x08", b"\x12")):  # the tags of its code and its message
            # That class is in the gRPC extra. A span's status has its message in the same field.
            return Status.FromString(content).message
        if isinstance(message := orjson.loads(content)["message"], str) and message:
            return message
    return "" if "\0" in text else text


def _retry_after_s(response: urllib3.BaseHTTPResponse) -> float | None:
    try:
        return urllib3.Retry().get_retry_after(response)
    except urllib3.exceptions.InvalidHeader:
        return None
