"""Limits on the time and memory that a file can take. docs/reference/diagnostics.md lists them."""

from sys import getsizeof

from nputrace._model.diagnostics import CaptureError, Code

# Each is set so that reaching it, and so any refusal, takes less than 1 GB.
MAX_LINE_CHARS = 64 << 20
#: Of one JSON value that must be held whole. An array of events may be of any length.
MAX_JSON_VALUE_CHARS, MAX_JSON_VALUE_ITEMS = 64 << 20, 4_000_000
#: Of the events that a reader must hold before it can yield any, by the reader's own estimate.
MAX_HELD_BYTES = 700 << 20
MAX_JSON_DEPTH = 64
#: Of spans in spans. Python call stacks are the deepest that profilers record.
MAX_SPAN_DEPTH = 200
MAX_SPANS_PER_INFERENCE = 5_000_000
MAX_INFLATED_BYTES = 64 << 30
#: Past the first size, gzip data may not grow by more than the ratio. Deflate's best is 1032.
FREELY_INFLATED_BYTES, MAX_INFLATION = 64 << 20, 500


class LongLine(CaptureError):
    """No reader of lines can go on. A reader of JSON can, since it needs no line breaks."""

    def __init__(self, line: int) -> None:
        cause = f"the line is longer than {MAX_LINE_CHARS >> 20} MiB"
        super().__init__(Code.LIMIT, cause, "save the output with line breaks", line)


def memory_of(value: object) -> int:
    """About the bytes that an attribute's value takes, with the pointer to it."""
    items = sum(map(getsizeof, value)) + 8 * len(value) if isinstance(value, tuple) else 0
    return 16 + getsizeof(value) + items


def check_held(estimated_bytes: int, remedy: str, line: int | None = None) -> None:
    if estimated_bytes > MAX_HELD_BYTES:
        cause = f"its events must be read together, and take more than {MAX_HELD_BYTES >> 20} MiB"
        raise CaptureError(Code.LIMIT, cause, remedy, line)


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
