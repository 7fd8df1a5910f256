"""The OTLP destination: sends batches over HTTP or gRPC, and splits those that are too large."""

from collections.abc import Callable
from importlib.util import find_spec

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from nputrace._config import ConfigError
from nputrace._config.endpoints import Endpoint
from nputrace._export.delivery import Answer, Batch, Encoding
from nputrace._export.otlp.encoder import for_sending
from nputrace._export.protobuf import text
from nputrace._model.attributes import CAPTURE_ID
from nputrace._model.compression import plain
from nputrace._model.diagnostics import printable
from nputrace._model.identity import digest

_MAX_MESSAGE_CHARS = 500
#: The key of an attribute that every root has, and no other span.
_ROOT_MARK = text(1, CAPTURE_ID)


class Otlp:
    ordered = False

    def __init__(self, endpoint: Endpoint, name: str = "otlp") -> None:
        self.name = name  # not the URL, so that correcting the URL keeps the queue
        self.max_traces_per_s = endpoint.max_traces_per_s
        self.encoding: Encoding = for_sending
        query, certificate = endpoint.url.partition("?")[2], str(endpoint.client_certificate or "")
        secrets = sorted(endpoint.headers.items()), query, certificate
        self.credentials = digest(*secrets) if any(secrets) else ""
        self._endpoint, self._export = endpoint, _transport(endpoint)

    def __str__(self) -> str:
        return str(self._endpoint)

    def directions(self, title: str, capture_id: str, search: str) -> str:
        return f"{self} ({search})"

    def send(self, batch: Batch, title: str = "", capture_id: str = "") -> Answer:
        answer = self._export(batch.body)
        return answer._replace(
            message=_shortened(printable(self._endpoint.scrubbed(answer.message))),
            rejected_spans=min(max(answer.rejected_spans, 0), batch.spans),
        )

    def traces_in(self, batch: Batch) -> int:
        return plain(batch.body).count(_ROOT_MARK) if self.max_traces_per_s else 0

    def halves(self, batch: Batch) -> list[Batch]:
        """Split a batch in two. It must be a single request, and not several joined together."""
        if not (middle := batch.spans // 2):
            return []
        halves = []
        for dropped in (slice(middle, None), slice(middle)):
            request = ExportTraceServiceRequest.FromString(plain(batch.body))
            spans = request.resource_spans[0].scope_spans[0].spans
            del spans[dropped]
            halves.append(Batch(request.SerializeToString(), len(spans)))
        return halves


def _shortened(message: str) -> str:
    """Cut the middle out of a receiver's long reason, since our advice follows it."""
    half = _MAX_MESSAGE_CHARS // 2
    return message if len(message) <= 2 * half else f"{message[:half]}…{message[-half:]}"


def _transport(endpoint: Endpoint) -> Callable[[bytes], Answer]:
    if endpoint.protocol != "grpc":
        from nputrace._export.otlp.http import HttpTransport

        return HttpTransport(endpoint).export
    if not (find_spec("grpc") and find_spec("google.rpc")):
        raise ConfigError("gRPC needs the extra: run `pip install '.[grpc]'` in nputrace's clone")
    from nputrace._export.otlp.grpc import GrpcTransport

    return GrpcTransport(endpoint).export
