"""The OTLP/gRPC transport. The SDK's exporter ignores `RetryInfo` and rejected spans."""

import os
from typing import Any
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from nputrace._config import ConfigError
from nputrace._config.endpoints import Endpoint
from nputrace._export.delivery import Answer, Verdict
from nputrace._export.otlp.connection import proxy_for, tls_context
from nputrace._export.otlp.responses import (
    CHECK_CREDENTIALS,
    NOT_OTLP,
    accepted,
    answered,
    says_too_large,
)
from nputrace._model.compression import plain
from nputrace._version import __version__

_METHODS = {
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "metrics": "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
}
_RETRYABLE = {
    "CANCELLED",
    "DEADLINE_EXCEEDED",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNAVAILABLE",
    "DATA_LOSS",
}
#: gRPC's own, Rotel's, and a Collector's for its backend's 400 and 413.
_MAY_MEAN_TOO_LARGE = {
    "RESOURCE_EXHAUSTED",
    "OUT_OF_RANGE",
    "INVALID_ARGUMENT",
    "UNKNOWN",
    "INTERNAL",
}
_REMEDIES = {
    "UNAUTHENTICATED": CHECK_CREDENTIALS,
    "PERMISSION_DENIED": CHECK_CREDENTIALS,
    "UNIMPLEMENTED": "check the port (usually 4317) and the compression",
    "NOT_FOUND": "check the port (usually 4317)",
}


class GrpcTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._call: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        self._call = _channel(endpoint).unary_unary(_METHODS[endpoint.signal])

    def export(self, request: bytes) -> Answer:
        endpoint = self._endpoint
        try:
            response = self._call(
                plain(request),
                timeout=endpoint.timeout_s,
                metadata=tuple(endpoint.headers.items()),
                compression=grpc.Compression.Gzip if endpoint.gzip else None,
            )
            return accepted(ExportTraceServiceResponse.FromString(response))
        except grpc.RpcError as error:
            return _failure(error)
        except DecodeError:
            return NOT_OTLP


def _channel(endpoint: Endpoint) -> grpc.Channel:
    url = urlsplit(endpoint.url)
    target = url.netloc if url.port else f"{url.netloc}:{443 if url.scheme == 'https' else 4317}"
    options: list[tuple[str, object]] = [
        ("grpc.primary_user_agent", f"nputrace/{__version__}"),
        # The delivery policy does the waiting. gRPC's own would add up to two minutes.
        ("grpc.initial_reconnect_backoff_ms", 200),
        ("grpc.max_reconnect_backoff_ms", 2000),
    ]
    if proxy := proxy_for(endpoint):
        if proxy.scheme != "http":
            raise ConfigError("gRPC cannot use an https:// proxy; give an http:// one")
        os.environ["no_grpc_proxy"] = ""  # noqa: SIM112 (keeps gRPC from reading no_proxy)
        options.append(("grpc.http_proxy", f"http://{proxy.netloc}{'' if proxy.port else ':80'}"))
    options.append(("grpc.enable_http_proxy", int(bool(proxy))))
    if url.scheme == "http":
        return grpc.insecure_channel(target, options)
    tls_context(endpoint)
    key = endpoint.client_key or endpoint.client_certificate
    paths = endpoint.certificate, key, endpoint.client_certificate
    contents = (path.read_bytes() if path else None for path in paths)
    return grpc.secure_channel(target, grpc.ssl_channel_credentials(*contents), options)


def _failure(error: grpc.RpcError) -> Answer:
    code, details = error.code().name, error.details() or ""
    message, delay_s = answered(code, details), _retry_delay_s(error)
    if code in _MAY_MEAN_TOO_LARGE and says_too_large(details):
        return Answer(Verdict.TOO_LARGE, message)
    if "http1.x server" in details:
        return Answer(
            Verdict.BLOCKED, "answered in HTTP/1, not gRPC; check the port (usually 4317)"
        )
    # A Collector passes its backend's 429 on without `RetryInfo`.
    throttled = delay_s is not None or "HTTP Status Code 429" in details
    if code in _RETRYABLE or (code == "RESOURCE_EXHAUSTED" and throttled):
        return Answer(Verdict.RETRY, message, retry_after_s=delay_s)
    if code in _REMEDIES:
        return Answer(Verdict.BLOCKED, f"{message}; {_REMEDIES[code]}")
    if "http2 header with status" in details:  # a web server, or a proxy's own page
        return NOT_OTLP
    return Answer(
        Verdict.SERVER_ERROR if code in ("INTERNAL", "UNKNOWN") else Verdict.REFUSED, message
    )


def _retry_delay_s(error: grpc.RpcError) -> float | None:
    metadata: Any = error.trailing_metadata()
    for key, value in metadata or ():
        if key == "grpc-status-details-bin":
            try:
                for detail in Status.FromString(value).details:
                    if detail.Unpack(info := RetryInfo()):
                        return float(info.retry_delay.ToTimedelta().total_seconds())
            except (DecodeError, OverflowError):
                return None
    return None
