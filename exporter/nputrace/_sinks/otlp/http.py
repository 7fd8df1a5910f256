"""OTLP/HTTP. The SDK's exporter reports success for redirects, web pages and rejected spans."""

import gzip
from dataclasses import replace

import urllib3
from google.protobuf.json_format import Parse, ParseError
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from nputrace import __version__
from nputrace._config import Endpoint
from nputrace._sinks.delivery import Answer, Batch, Encoder, Verdict
from nputrace._sinks.otlp.encoder import OtlpEncoder
from nputrace._sinks.tally import Tally

_RETRYABLE = {429, 502, 503, 504}
_MENDABLE = {
    401: "check OTEL_EXPORTER_OTLP_HEADERS",
    403: "check OTEL_EXPORTER_OTLP_HEADERS",
    404: "check the URL",
    405: "check the URL",
    407: "check the proxy's credentials",
    415: "it must accept protobuf, and gzip unless OTEL_EXPORTER_OTLP_COMPRESSION is none",
}
_TOO_LARGE = Answer(Verdict.REFUSED, "answered 413: a single span is too large for it")
_MAX_RESPONSE_BYTES = 1 << 16
_LONGEST_RETRY_AFTER_S = 3600


class OtlpHttp:
    name = "otlp"  # not the URL, so that correcting the URL keeps the queue

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._pool = urllib3.PoolManager(retries=False, timeout=endpoint.timeout_s)
        self._headers = {
            "user-agent": f"nputrace/{__version__}",
            **endpoint.headers,
            "content-type": "application/x-protobuf",
            **({"content-encoding": "gzip"} if endpoint.gzip else {}),
        }

    def __str__(self) -> str:
        return str(self._endpoint)

    def encoder(self, title: str, memo: bytes | None) -> Encoder:
        return OtlpEncoder()

    def directions(self, title: str, tally: Tally) -> str:
        return f"{self} ({tally.search()})"

    def send(self, batch: Batch, title: str = "", capture_id: str = "") -> Answer:
        return self._send(batch.body)

    def _send(self, body: bytes) -> Answer:
        answer = self._post(body)
        if answer is not _TOO_LARGE or not (halves := _halves(body)):
            return answer
        outcome = Answer(Verdict.ACCEPTED)
        for half in halves:
            answer = self._send(half.body)
            if answer.verdict is Verdict.REFUSED:
                answer = Answer(Verdict.ACCEPTED, answer.message, half.spans)
            if answer.verdict is not Verdict.ACCEPTED:
                return answer  # the next try repeats what got through, with the same ids
            rejected = outcome.rejected_spans + answer.rejected_spans
            outcome = replace(
                outcome, message=answer.message or outcome.message, rejected_spans=rejected
            )
        return outcome

    def _post(self, body: bytes) -> Answer:
        if self._endpoint.gzip:
            body = gzip.compress(body, compresslevel=1, mtime=0)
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
        except urllib3.exceptions.SSLError as error:
            return Answer(Verdict.BLOCKED, f"failed the TLS handshake ({error}); check the URL")
        except urllib3.exceptions.HTTPError as error:
            hint = "is an OTLP/HTTP collector listening there (usually on port 4318)?"
            return Answer(Verdict.RETRY, f"cannot be reached ({_reason(error)}); {hint}")
        return _answer(response, content)


def _reason(error: Exception) -> str:
    """The cause alone: urllib3's own text repeats the URL, which may hold a key."""
    cause = error.__cause__ or error.__context__
    if isinstance(cause, OSError):
        return cause.strerror or str(cause)
    return (
        "the answer was not HTTP"
        if isinstance(error, urllib3.exceptions.ProtocolError)
        else "timed out"
    )


def _answer(response: urllib3.BaseHTTPResponse, content: bytes) -> Answer:
    status = response.status
    if 200 <= status < 300:
        return _success(response.headers.get("content-type", ""), content)
    if status in _RETRYABLE:
        return Answer(Verdict.RETRY, f"answered {status}", retry_after_s=_retry_after_s(response))
    if status == 413:
        return _TOO_LARGE
    if status in _MENDABLE or status < 400:
        remedy = _MENDABLE.get(status, "give the URL that it redirects to")
        return Answer(Verdict.BLOCKED, f"answered {status}; {remedy}")
    return Answer(Verdict.REFUSED, f"answered {status}; its own log may say why")


def _success(content_type: str, content: bytes) -> Answer:
    not_otlp = Answer(Verdict.BLOCKED, "answered, but not as an OTLP receiver; check the port")
    if "html" in content_type:
        return not_otlp
    try:
        if "json" in content_type and content.strip():
            message = Parse(content, ExportTraceServiceResponse(), ignore_unknown_fields=True)
        else:
            message = ExportTraceServiceResponse.FromString(content)
    except (DecodeError, ParseError, ValueError):
        return not_otlp
    partial = message.partial_success
    return Answer(Verdict.ACCEPTED, partial.error_message[:300], partial.rejected_spans)


def _retry_after_s(response: urllib3.BaseHTTPResponse) -> float | None:
    try:
        seconds = urllib3.Retry().get_retry_after(response)
    except urllib3.exceptions.InvalidHeader:
        return None
    return seconds and min(seconds, _LONGEST_RETRY_AFTER_S)


def _halves(body: bytes) -> list[Batch]:
    halves = []
    for keep_first in (True, False):
        request = ExportTraceServiceRequest.FromString(body)
        spans = request.resource_spans[0].scope_spans[0].spans
        if not (middle := len(spans) // 2):
            return []
        del spans[slice(middle, None) if keep_first else slice(middle)]
        halves.append(Batch(request.SerializeToString(), len(spans)))
    return halves
