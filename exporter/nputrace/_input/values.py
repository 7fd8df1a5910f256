"""Parse text into exact times, attribute names and attribute values."""

import math
import re
import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import accumulate, repeat
from operator import mul, sub
from typing import Any

import orjson

from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.records import Value

NS_PER = {"ns": 1, "us": 1_000, "ms": 1_000_000}

_INT64 = range(-(2**63), 2**63)
_DECIMAL = re.compile(r"-?\d{1,20}(?:\.\d{0,40})?(?:[eE][+-]?0?\d{1,2})?", re.ASCII)
_PLACES = {"ns": 0, "us": 3, "ms": 6}
#: By a unit's decimal places, the whole part of a time whose nanoseconds fit in 64 bits.
_FITS = {n: rf"(?>[0-8][0-9]{{{18 - n}}}|[0-9]{{1,{18 - n}}})" for n in _PLACES.values()}
#: A time that needs no rounding.
_EXACT = {
    unit: re.compile(rf"({_FITS[places]})(?:\.([0-9]{{0,{places}}})0{{0,9}})?")
    for unit, places in _PLACES.items()
}
# Columns of times, by their unit's decimal places.
_FULL_PLACES = {
    places: re.compile(rf"(?:{_FITS[places]}{decimals}\n)+")
    for places, decimals in ((0, ""), (3, r"\.[0-9]{3}"), (6, r"\.[0-9]{6}"))
}
_WHOLE = {places: re.compile(rf"(?:{digits}\n)++") for places, digits in _FITS.items()}
_SHORT = {
    places: re.compile(rf"(?:[0-9]{{1,{14 - places}}}(?>\.[0-9]{{0,{places}}}0*)?\n)+")
    for places in (0, 3, 6)
}
_SURROGATE = re.compile("[\ud800-\udfff]")
_BLANK = frozenset({"", "N/A", "\\", "nan", "-nan"})
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,18})(\.\d{1,17})?", re.ASCII)


def to_ns(time: object, unit: str) -> int:
    """Parse a time exactly, from text or from a JSON number.

    A float would lose the nanoseconds of a large timestamp.
    """
    if type(time) is int or (type(time) is Decimal and -100 < time.adjusted() < 20):
        ns = round(time * NS_PER[unit])
    elif plain := _EXACT[unit].fullmatch(text := str(time)):
        return int(plain[1] + (plain[2] or "").ljust(_PLACES[unit], "0"))
    elif _DECIMAL.fullmatch(text):
        ns = round(Decimal(text) * NS_PER[unit])
    else:
        raise ValueError(f"{text!r} is not a number")
    if not -(2**63) <= ns < 2**63:
        raise ValueError(f"{time!s:.40} {unit} is out of range")
    return ns


def column_to_ns(cells: Sequence[str], unit: str) -> list[int]:
    """Parse a column of times exactly, as `to_ns` would but much faster. Cells may be padded."""
    text, places = "\n".join([*cells, ""]).replace("\t\n", "\n"), _PLACES[unit]
    if _FULL_PLACES[places].fullmatch(text):
        return whole_numbers(text[:-1].replace(".", "").replace("\n", ","))
    if _WHOLE[places].fullmatch(text):
        return list(map(mul, whole_numbers(text[:-1].replace("\n", ",")), repeat(NS_PER[unit])))
    if _SHORT[places].fullmatch(text):  # small enough for a double to be exact
        return list(map(round, map(mul, map(float, cells), repeat(NS_PER[unit]))))
    return [to_ns(cell.strip(' \t"'), unit) for cell in cells]


def whole_numbers(listed: str) -> list[int]:
    """Parse a text that is known to be integers of up to 64 bits, with commas between them."""
    try:
        numbers: list[int] = orjson.loads(f"[{listed}]")  # four times as fast as `int`
    except orjson.JSONDecodeError:  # for a leading zero
        return list(map(int, listed.split(",")))
    return numbers


def column_of_numbers(cells: Sequence[str], absent: str) -> list[Any] | None:
    """Parse a column into ints and floats, or return None if any cell is not a plain number.

    `absent` is the profiler's number for a missing value, and gives None too. orjson does the
    parsing, since it is six times as fast as `float`.
    """
    text = ",".join(cells)
    try:
        numbers: list[Any] = orjson.loads(f"[{text}]")
    except orjson.JSONDecodeError:
        return None
    # `u` and `l` are for true, false and null.
    non_numeric = any(sign in text for sign in ('"', "[", "{", "u", "l", absent))
    return None if non_numeric or len(numbers) != len(cells) else numbers


def doubles(numbers: Sequence[float]) -> "array[float]":
    return array("d", struct.pack(f"{len(numbers)}d", *numbers))  # twice as fast as from a list


def length_ns(value: object, unit: str) -> int:
    """Parse a duration from text or from a JSON number. Raise ValueError if it is negative."""
    if (ns := to_ns(value, unit)) < 0:
        raise ValueError(f"{value!s:.40} {unit} is not a duration")
    return ns


def shares_ns(total_ns: int, weights: Sequence[int], whole: int) -> list[int]:
    """Divide a time by weights out of `whole`. If they add up to it, rounding loses nothing."""
    ends_ns = [total_ns * end // (whole or 1) for end in accumulate(weights, initial=0)]
    return list(map(sub, ends_ns[1:], ends_ns))


def cycles_to_ns(cycles: int, clock_mhz: float) -> int:
    cycles_per, microseconds = clock_mhz.as_integer_ratio()
    ns, rest = divmod(cycles * 1000 * microseconds, cycles_per)
    return ns + (2 * rest + ns % 2 > cycles_per)  # a half goes to the even number, as in `round`


def clock_or_assumed(
    given_mhz: float | None, assumed_mhz: float, diagnostics: Diagnostics
) -> float:
    """Return the given clock frequency, or else the assumed one with a warning."""
    if not given_mhz:
        cause = f"the file counts cycles and names no clock, so {assumed_mhz:g} MHz was assumed"
        diagnostics.warn(Code.ASSUMED_CLOCK, cause, "give the NPU's clock with --clock-mhz")
    return given_mhz or assumed_mhz


def integer(value: object) -> int:
    """Return a JSON value as a whole number, even if another tool saved it as `7.0` or `"7"`."""
    if isinstance(value, (Decimal, str)):
        text = str(value)
        if _DECIMAL.fullmatch(text) and Decimal(text) == int(Decimal(text)):
            value = int(Decimal(text))
    if type(value) is not int or value not in _INT64:
        raise ValueError(f"{value!s:.40} is not a whole number")
    return value


def flattened(prefix: str, value: object) -> Iterator[tuple[str, Value]]:
    """Yield a JSON value's leaves as attributes with dotted names, except the empty ones."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from flattened(_attribute_name(prefix, key), inner)
    elif isinstance(value, list):
        if value:
            yield prefix, tuple(map(str, value))
    elif isinstance(value, int):
        yield prefix, value if int(value) in _INT64 else str(value)
    elif isinstance(value, (Decimal, float)):
        if math.isfinite(value):
            yield prefix, float(value)
    elif value not in (None, "", "N/A"):
        yield prefix, str(value)


def encodable(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot encode."""
    return _SURROGATE.sub("\ufffd", text)


@lru_cache(maxsize=4096)
def typed(text: str) -> Value:
    """Convert a cell to a number or a truth value if it plainly is one, or else keep its text."""
    if match := _PLAIN_NUMBER.fullmatch(text):
        if match[1]:
            return float(text)
        if int(text) in _INT64:
            return int(text)
    return {"true": True, "false": False}.get(text, text)


def cell_attributes(prefix: str, cells: Iterable[tuple[str, str]]) -> dict[str, Value]:
    """Turn a row's pairs of heading and cell into attributes, except the empty cells."""
    return {
        _attribute_name(prefix, name): typed(cell) for name, cell in cells if cell not in _BLANK
    }


@lru_cache(maxsize=1024)
def _attribute_name(prefix: str, heading: str) -> str:
    """Return the attribute name for a heading. It is cached, so that all rows share one string."""
    return f"{prefix}.{snake_case(heading)}"


@lru_cache(maxsize=1024)
def snake_case(heading: str) -> str:
    """Turn a heading into a name: `Stride(X,Y)` gives `stride_x_y`, and `DataType` `data_type`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", heading).lower()
    return re.sub(r"[\W_]+", "_", words).strip("_") or "unnamed"
