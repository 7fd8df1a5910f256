"""From a file's text to exact times, attribute names and attribute values."""

import hashlib
import re
from decimal import Decimal
from fractions import Fraction

from nputrace._model import Value

NS_PER = {"ns": 1, "us": 1_000, "ms": 1_000_000}

_INT64 = range(-(2**63), 2**63)
_DECIMAL = re.compile(r"-?\d{1,20}(?:\.\d{0,30})?(?:[eE][+-]?\d{1,2})?", re.ASCII)
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,18})(\.\d{1,17})?", re.ASCII)


def to_ns(text: str, unit: str) -> int:
    """Parse a decimal time exactly: a float would lose the nanoseconds of a large timestamp."""
    if not _DECIMAL.fullmatch(text):
        raise ValueError(f"{text!r} is not a number")
    if (value := round(Decimal(text) * NS_PER[unit])) not in _INT64:
        raise ValueError(f"{text} {unit} is out of range")
    return value


def cycles_to_ns(cycles: int, clock_mhz: float) -> int:
    return round(cycles * 1000 / Fraction(clock_mhz))


def typed(text: str) -> Value:
    """A cell as a number or a truth value where it plainly is one."""
    if match := _PLAIN_NUMBER.fullmatch(text):
        if match[1]:
            return float(text)
        if int(text) in _INT64:
            return int(text)
    return {"true": True, "false": False}.get(text, text)


def snake_case(heading: str) -> str:
    """`Stride(X,Y)` gives `stride_x_y`, and `DataType` gives `data_type`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", heading).lower()
    return re.sub(r"[\W_]+", "_", words).strip("_") or "unnamed"


def digest(*content: object) -> str:
    """A short fingerprint of plain values, for the key of a record that has no timestamp."""
    return hashlib.blake2b(ascii(content).encode(), digest_size=12).hexdigest()
