"""The OTLP/HTTP transport.

The SDK's exporter will not do: it reports success for redirects, web pages and rejected spans.
"""

import ssl
from typing import Any
from urllib.parse import urlsplit

import urllib3
from google.protobuf.json_format import Parse, ParseError
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from nputrace._config.endpoints import Endpoint, checked_url, login_header
from nputrace._export.delivery import Answer, Verdict
from nputrace._export.otlp import tls
from nputrace._export.otlp.compression import compressed, plain
from nputrace._export.otlp.jsonl import json_line, metrics_json
from nputrace._export.otlp.responses import CHECK_CREDENTIALS, NOT_OTLP, accepted, says_too_large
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
_MAX_RESPONSE_BYTES = 1 << 16
_CONNECTIONS = 16


class HttpTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._pool = endpoint, _pool(endpoint)
        self._as_json = endpoint.protocol == "http/json"
        self._to_json = json_line if endpoint.signal == "traces" else metrics_json
        self._headers = {
            "user-agent": f"nputrace/{__version__}",
            **endpoint.headers,
            "content-type": "application/json" if self._as_json else "application/x-protobuf",
            **({"content-encoding": "gzip"} if endpoint.gzip else {}),
        }

    def export(self, request: bytes) -> Answer:
        body = self._to_json(plain(request)) if self._as_json else request
        body = compressed(body) if self._endpoint.gzip else plain(body)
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
        except urllib3.exceptions.HTTPError as error:
            return _failure(error)
        return _answer(response, content)


def _pool(endpoint: Endpoint) -> urllib3.PoolManager:
    from urllib.request import getproxies_environment, proxy_bypass

    options: dict[str, Any] = {"retries": False, "timeout": endpoint.timeout_s}
    target, proxy = urlsplit(endpoint.url), endpoint.proxy
    if target.scheme == "https":
        options["ssl_context"] = tls.context(endpoint)
    if proxy is None and not proxy_bypass(target.netloc):
        proxy = getproxies_environment().get(target.scheme)
    if not proxy:
        return urllib3.PoolManager(maxsize=_CONNECTIONS, **options)
    complaint = "the proxy must be a URL such as http://proxy:3128"
    parts = checked_url(proxy if "://" in proxy else f"http://{proxy}", complaint)
    return urllib3.ProxyManager(
        f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}",
        proxy_headers=login_header(parts, "proxy-authorization"),
        maxsize=_CONNECTIONS,
        **options,
    )


def _failure(error: Exception) -> Answer:
    """Only the cause is shown: urllib3's own text repeats the URL, which may hold a key."""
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
    status = response.status
    if 200 <= status < 300:
        return _success(response.headers.get("content-type", ""), content)
    if status in _RETRYABLE:
        return Answer(Verdict.RETRY, f"answered {status}", retry_after_s=_retry_after_s(response))
    if status == 413 or (status == 400 and says_too_large(content.decode(errors="replace"))):
        return Answer(Verdict.TOO_LARGE, f"answered {status}: the request is too large")
    if status in _REMEDIES or status < 400:
        remedy = _REMEDIES.get(status, "give the URL that it redirects to")
        return Answer(Verdict.BLOCKED, f"answered {status}; {remedy}")
    if status == 400 and b"HTTPS" in content:  # a TLS port's reply to plain HTTP
        return Answer(Verdict.BLOCKED, "answered 400; begin its URL with https")
    return Answer(Verdict.REFUSED, f"answered {status}; its own log may say why")


def _success(content_type: str, content: bytes) -> Answer:
    if "html" in content_type:
        return NOT_OTLP
    try:
        if "json" in content_type and content.strip():
            return accepted(Parse(content, ExportTraceServiceResponse(), True))
        return accepted(ExportTraceServiceResponse.FromString(content))
    except (DecodeError, ParseError, ValueError):
        return NOT_OTLP


def _retry_after_s(response: urllib3.BaseHTTPResponse) -> float | None:
    try:
        return urllib3.Retry().get_retry_after(response)
    except urllib3.exceptions.InvalidHeader:
        return None
