"""Limits on the time and memory that a file can take. docs/reference/diagnostics.md lists them."""

from nputrace._model.diagnostics import CaptureError, Code

MAX_LINE_CHARS = 256 << 20
#: Of one JSON value that must be held whole. An array of events may be of any length.
MAX_JSON_VALUE_CHARS = 256 << 20
MAX_JSON_DEPTH = 64
#: Of spans in spans. Python call stacks are the deepest that profilers record.
MAX_SPAN_DEPTH = 200
MAX_SPANS_PER_INFERENCE = 5_000_000
MAX_INFLATED_BYTES = 64 << 30
#: Past the first size, gzip data may not grow by more than the ratio. Deflate's best is 1032.
FREELY_INFLATED_BYTES, MAX_INFLATION = 64 << 20, 500


def check_spans(count: int, remedy: str, line: int | None = None) -> None:
    if count > MAX_SPANS_PER_INFERENCE:
        cause = f"one inference has more than {MAX_SPANS_PER_INFERENCE:,} spans"
        raise CaptureError(Code.LIMIT, cause, remedy, line)


def check_inflation(stored_bytes: int, inflated_bytes: int) -> None:
    if inflated_bytes > MAX_INFLATED_BYTES:
        cause = f"it decompresses to more than {MAX_INFLATED_BYTES >> 30} GiB"
    elif inflated_bytes > max(FREELY_INFLATED_BYTES, stored_bytes * MAX_INFLATION):
        cause = f"it decompresses to more than {MAX_INFLATION} times its size"
    else:
        return
    raise CaptureError(Code.LIMIT, cause, "if it really is a capture, unpack it first")
