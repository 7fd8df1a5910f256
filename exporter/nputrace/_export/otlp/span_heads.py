"""The fields that begin every OTLP span but a root: its three ids and its two times."""

from struct import Struct

from nputrace._export.bulk_integers import in_lanes
from nputrace._model.traces import Trace

# Field tags with their lengths, for trace_id, span_id and parent_span_id, then the two times.
TRACE_ID, SPAN_ID, PARENT_ID, START, END = b"\x0a\x10", b"\x12\x08", b"\x22\x08", 0x39, 0x41
_HEAD = Struct("<20sQ2sQBQBQ")
HEAD_BYTES = _HEAD.size
_NUMBER_OFFSETS = 20, 30, 39, 48


def span_head(trace_id: bytes, span_id: int, parent_id: int, start_ns: int, end_ns: int) -> bytes:
    ids = TRACE_ID + trace_id + SPAN_ID
    return _HEAD.pack(ids, span_id, PARENT_ID, parent_id, START, start_ns, END, end_ns)


def span_heads(trace: Trace) -> list[bytes]:
    """`span_head` of each row after the root. Each column is copied into every 56th byte."""
    tree, blank, heads = trace.tree, span_head(trace.trace_id, 0, 0, 0, 0), list[bytes]()
    for rows, lanes in in_lanes(range(1, len(tree)), 8):
        first_ids = lanes.ones * trace.first_span_id
        starts = lanes.pack(tree.starts_ns[rows]) + lanes.ones * trace.start_unix_ns
        columns = (
            first_ids + lanes.positions + lanes.ones * rows.start,
            first_ids + lanes.pack(tree.parents[rows]),
            starts,
            starts + lanes.pack(tree.durations_ns[rows]),
        )
        buffer = memoryview(bytearray(blank * lanes.count))
        for offset, column in zip(_NUMBER_OFFSETS, columns, strict=True):
            words = buffer[offset : len(buffer) - HEAD_BYTES + offset + 8].cast("Q")
            words[:: HEAD_BYTES // 8] = memoryview(lanes.to_bytes(column)).cast("Q")
        heads += lanes.split(buffer)
    return heads
