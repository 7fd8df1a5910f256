"""Encode traces as OTLP export requests, in batches of a bounded size."""

from collections.abc import Iterator

from nputrace._export.delivery import BATCH_BYTES, Batch, runs_within
from nputrace._export.otlp.parts import encode_in_parts
from nputrace._export.otlp.wire import PIECES_PER_SPAN, encode_request
from nputrace._model.compression import compressed
from nputrace._model.records import Pairs
from nputrace._model.traces import PlacedTrace

#: Smaller batches gain too little.
_COMPRESS_FROM_BYTES = 1 << 14


class OtlpEncoder:
    def __init__(self, memo: bytes | None = None, compress: bool = False) -> None:
        self._compress = compress
        self._resource: Pairs = ()
        self._encoded: list[bytes] = []
        self._spans = self._bytes = 0
        #: How many linked traces the current inference has been split into so far.
        self._parts = int(memo or 0)

    def memo(self) -> bytes:
        return b"%d" % self._parts

    def parts(self, trace: PlacedTrace) -> Iterator[list[bytes]]:
        """Yield the pieces of the spans of each linked trace that this one is split into."""
        self._parts = max(self._parts, 1) if trace.part else 0
        for spans in encode_in_parts(trace, self._parts):
            self._parts += 1
            yield spans

    def add(self, trace: PlacedTrace) -> Iterator[Batch]:
        if trace.resource != self._resource:
            yield from self.flush()
        self._resource = trace.resource
        for pieces in self.parts(trace):
            for encoded, spans in _within_a_batch(pieces):
                if self._bytes + len(encoded) > BATCH_BYTES:
                    yield from self.flush()
                self._encoded.append(encoded)
                self._spans, self._bytes = self._spans + spans, self._bytes + len(encoded)
                if self._bytes + len(encoded) > BATCH_BYTES:  # the next is likely to be as large
                    yield from self.flush()

    def flush(self) -> Iterator[Batch]:
        if self._spans:
            body = encode_request(self._resource, self._encoded)
            if self._compress and len(body) >= _COMPRESS_FROM_BYTES:
                body = compressed(body)
            batch = Batch(body, self._spans)
            self._encoded, self._spans, self._bytes = [], 0, 0
            yield batch


def _within_a_batch(pieces: list[bytes]) -> Iterator[tuple[bytes, int]]:
    """Divide encoded spans into runs that each fit in a batch, and yield each with its count."""
    if len(encoded := b"".join(pieces)) <= BATCH_BYTES:
        yield encoded, len(pieces) // PIECES_PER_SPAN
        return
    spans = list(map(b"".join, zip(*[iter(pieces)] * PIECES_PER_SPAN, strict=True)))
    for run in runs_within(map(len, spans), BATCH_BYTES):
        yield b"".join(spans[run]), len(spans[run])


def for_sending(title: str, memo: bytes | None) -> OtlpEncoder:
    """Compress in the worker, which saves space in the queue and CPU in the main process."""
    return OtlpEncoder(memo=memo, compress=True)
