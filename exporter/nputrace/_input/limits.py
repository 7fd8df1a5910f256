"""Limits on the time and memory that a file can take. docs/reference/diagnostics.md lists them."""

import os
from sys import getsizeof

from nputrace._model.diagnostics import CaptureError, Code

MEMORY_VARIABLE = "NPUTRACE_MEMORY_MIB"
_DEFAULT_MEMORY_MIB = 1024

# Reaching one of these, and so any refusal, takes less than 1 GB. See `scaled` for more memory.
MAX_LINE_CHARS = 64 << 20
#: The limits for one JSON value that is held whole. An array of events may be of any length.
MAX_JSON_VALUE_CHARS, MAX_JSON_VALUE_ITEMS = 64 << 20, 4_000_000
#: The limit for the events that a reader holds before it can yield any, by its own estimate.
MAX_HELD_BYTES = 700 << 20
MAX_SPANS_PER_INFERENCE = 5_000_000
MAX_TVN_TABLE_BYTES = 16 << 20
MAX_ETDUMP_BYTES, MAX_XPLANE_BYTES = 256 << 20, 512 << 20

# These do not depend on the memory.
MAX_JSON_DEPTH = 64
#: How deep spans may nest. Python call stacks are the deepest that profilers record.
MAX_SPAN_DEPTH = 200
#: A tar's extended header and a zip's index are read whole, and may be this large.
MAX_READ_BYTES = 64 << 20
#: Of one event, stat or name in an XPlane.
MAX_XPLANE_MESSAGE_BYTES = 4 << 20
MAX_INFLATED_BYTES = 64 << 30
#: Past the first size, gzip data may not grow by more than the ratio. Deflate's best is 1032.
FREELY_INFLATED_BYTES, MAX_INFLATION = 64 << 20, 500


def _memory_mib() -> int:
    text = os.environ.get(MEMORY_VARIABLE, "").strip() or "0"
    if not text.isdecimal():
        cause = f"it is too large for the default limits, and {MEMORY_VARIABLE} is {text!r}"
        raise CaptureError(Code.LIMIT, cause, "set that to a whole number of MiB, such as 4096")
    return max(int(text), _DEFAULT_MEMORY_MIB)


def scaled(limit: int) -> int:
    """Return a limit, raised in proportion to the memory that the user allows."""
    return limit * _memory_mib() // _DEFAULT_MEMORY_MIB


def exceeds(amount: int, limit: int) -> bool:
    """Return whether an amount is over a scaled limit. It is cheap enough to call for each row."""
    return amount > limit and amount > scaled(limit)


def more_memory() -> str:
    """Return the advice on how to allow more memory, for a message that refuses a large input."""
    return f"set {MEMORY_VARIABLE}, or the daemon's worker_memory_mib, above {_memory_mib()}"


def too_large(cause: str, remedy: str, line: int | None) -> CaptureError:
    return CaptureError(Code.LIMIT, cause, f"{remedy}, or {more_memory()}", line)


class LongLine(CaptureError):
    """Raised for a line that is too long to hold. A JSON reader can still read such a file."""

    def __init__(self, line: int) -> None:
        cause = f"the line is longer than {scaled(MAX_LINE_CHARS) >> 20} MiB"
        remedy = f"save the output with line breaks, or {more_memory()}"
        super().__init__(Code.LIMIT, cause, remedy, line)


def memory_of(value: object) -> int:
    """Estimate the bytes that an attribute's value takes, with the pointer to it."""
    items = sum(map(getsizeof, value)) + 8 * len(value) if isinstance(value, tuple) else 0
    return 16 + getsizeof(value) + items


def check_held(estimated_bytes: int, remedy: str, line: int | None = None) -> None:
    if exceeds(estimated_bytes, MAX_HELD_BYTES):
        size = f"{scaled(MAX_HELD_BYTES) >> 20:,} MiB"
        raise too_large(f"its events must be read together, and take over {size}", remedy, line)


def check_spans(count: int, remedy: str, line: int | None = None) -> None:
    if exceeds(count, MAX_SPANS_PER_INFERENCE):
        cause = f"one inference has more than {scaled(MAX_SPANS_PER_INFERENCE):,} spans"
        raise too_large(cause, remedy, line)


def checked_read(size: int) -> int:
    """Return the size of one read from an archive, or refuse it if it is too large."""
    if size > MAX_READ_BYTES:
        cause = f"it has a header or an index of more than {MAX_READ_BYTES >> 20} MiB"
        raise CaptureError(Code.LIMIT, cause, "unpack it yourself, and give the directory")
    return size


def check_inflation(stored_bytes: int, inflated_bytes: int) -> None:
    if inflated_bytes > MAX_INFLATED_BYTES:
        cause = f"it decompresses to more than {MAX_INFLATED_BYTES >> 30} GiB"
    elif inflated_bytes > max(FREELY_INFLATED_BYTES, stored_bytes * MAX_INFLATION):
        cause = f"it decompresses to more than {MAX_INFLATION} times its size"
    else:
        return
    raise CaptureError(Code.LIMIT, cause, "if it really is a capture, unpack it first")
