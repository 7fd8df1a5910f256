"""Encode a capture's traces as slices, counters and flows on Perfetto's tracks.

A slice is a begin and an end event, and an end closes whatever began last on its track. Perfetto
sorts events by time, and keeps the file's order among equal times. So all of a trace's ends are
written first, and then its begins, parents before children. A span without length is an instant.

A batch is a few deflated blocks of packets, and then the time range of its median inference. In a
block, track descriptors come first, and a marker comes before each trace's events.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from itertools import chain, compress, repeat, starmap
from operator import add

from nputrace._export.delivery import BATCH_BYTES, Batch
from nputrace._export.labels import constant_attributes, error_and_events, named_by_layer, span_name
from nputrace._export.perfetto import counters, packets
from nputrace._export.perfetto.layout import TrackLayout
from nputrace._export.protobuf import pair_columns, pairs
from nputrace._export.rows import RowEncoder
from nputrace._export.trace_format import Window, median_window
from nputrace._model.records import OP_CACHE_SIZE, Op
from nputrace._model.traces import PlacedTrace

#: Labels of markers. Each is followed by the span id of a trace's root.
TRACE, REPLACES = b"trace", b"replaces"
#: Packets are deflated in blocks of about this size.
_BLOCK_BYTES = 1 << 18
_ROWS_AT_ONCE = 1024
_KIND_BY_HAS_LENGTH = (packets.INSTANT, packets.BEGIN)


class PerfettoEncoder:
    def __init__(self, title: str, memo: bytes | None = None) -> None:
        self._layout = TrackLayout(title, memo)
        self._block: list[bytes] = []
        self._batch: list[bytes] = []
        self._windows: list[Window] = []
        self._block_bytes = self._inflated_bytes = self._spans = 0

    def memo(self) -> bytes:
        return self._layout.memo()

    def add(self, trace: PlacedTrace) -> Iterator[Batch]:
        tree = trace.tree
        self._batch += (packets.marker(REPLACES + old.span_id) for old in trace.replaces)
        self._block.append(marker := packets.marker(TRACE + trace.link_to(0).span_id))
        for content in self._events(trace):
            if not self._block:
                self._block.append(marker)
            self._block.append(content)
            self._block_bytes += len(content)
            if self._block_bytes >= _BLOCK_BYTES:
                self._deflate()
        if trace.is_inference and not trace.error:
            self._windows.append((trace.start_unix_ns, trace.start_unix_ns + tree.durations_ns[0]))
        self._spans += len(tree)
        if self._inflated_bytes >= 4 * BATCH_BYTES:
            yield from self.flush()

    def flush(self) -> Iterator[Batch]:
        if self._spans:
            self._deflate()
            if window := median_window(self._windows):
                self._batch.append(packets.window(*window))
            batch = Batch(b"".join(self._batch), self._spans)
            self._batch, self._windows, self._inflated_bytes, self._spans = [], [], 0, 0
            self._layout.start_batch()
            yield batch

    def _deflate(self) -> None:
        if self._block:
            content = b"".join([*self._layout.take_descriptors(), *self._block])
            self._batch.append(packets.deflated_packet(content))
            self._inflated_bytes += len(content)
            self._block, self._block_bytes = [], 0

    def _events(self, trace: PlacedTrace) -> Iterator[bytes]:
        tree, layout = trace.tree, self._layout
        tracks = layout.assign(trace)
        uuids = {number: layout.slices(number) for number in dict.fromkeys(tracks)}
        starts_ns = list(map(add, tree.starts_ns, repeat(trace.start_unix_ns)))
        starts = packets.stamps(starts_ns)
        ends = packets.stamps(map(add, starts_ns, tree.durations_ns))

        end_heads = {n: packets.event_head(packets.END, uuid) for n, uuid in uuids.items()}
        end_events = zip(map(end_heads.__getitem__, tracks), ends, strict=True)
        yield _joined(compress(end_events, tree.durations_ns))

        fields = _fields(trace)
        kinds = map(_KIND_BY_HAS_LENGTH.__getitem__, map(bool, tree.durations_ns))
        heads = list(
            map(packets.event_head, kinds, map(uuids.__getitem__, tracks), map(len, fields))
        )
        for first in range(0, len(tree), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            yield _joined(zip(heads[rows], fields[rows], starts[rows], strict=True))

        yield counters.latency(trace, layout, tracks[0], starts[0])
        yield from counters.op_counters(trace, layout, tracks, starts, ends)


def _joined(events: Iterable[Iterable[bytes]]) -> bytes:
    return b"".join(chain.from_iterable(events))


def _fields(trace: PlacedTrace) -> list[bytes]:
    """Encode each row's name, category, arguments and flows."""
    fields = _ROWS.encode(trace.tree)
    details = {"trace_id": trace.trace_id.hex(), **error_and_events(trace)}
    fields[0] += b"".join(starmap(packets.argument, trace.resource))
    fields[0] += b"".join(starmap(packets.nested_argument, details.items()))
    for row, launcher in trace.tree.launchers.items():
        flow = packets.flow(trace.first_span_id + row)
        fields[launcher] += flow
        fields[row] += flow
    return fields


@lru_cache(maxsize=OP_CACHE_SIZE)
def _constant_fields(op: Op) -> bytes:
    name = packets.slice_name(span_name(named_by_layer(op)), op.tier.value)
    return name + _arguments(constant_attributes(op))


_arguments = partial(pairs, packets.argument)
_ROWS = RowEncoder(_constant_fields, _arguments, partial(pair_columns, packets.argument))
