"""Read `<capture>.nputrace.json`. It is a stored format, which docs/guides/sidecar.md defines.

A fault in it costs only what it touches, and a warning: the capture is converted regardless.
"""

import difflib
import os
import re
from collections.abc import Callable, Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import orjson

from nputrace._config import CLOCKS_MHZ, as_text
from nputrace._config.trace_context import TRACEPARENT_FORM, caller_from, is_tracestate
from nputrace._input.source import ReadContext, open_file
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import SIDECAR_SUFFIX, SIDECAR_VERSION, Pairs, Value
from nputrace._timeline.anchor import PLAUSIBLE_UNIX_NS

_MAX_BYTES = 1 << 15
_TIME = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)(?:[.,](\d+))?(Z|[+-]\d\d:?\d\d)", re.ASCII)


def find(captures: Iterable[Path]) -> Path | None:
    """`run7.log` and `run7.log.gz` have `run7.log.nputrace.json`, or `run7.nputrace.json`."""
    for capture in captures:
        plain = capture.name.removesuffix(".gz")
        for name in dict.fromkeys((capture.name, plain, Path(plain).stem)):
            if os.path.lexists(path := capture.parent / (name + SIDECAR_SUFFIX)):
                return path
    return None


def read(path: Path, others: ReadContext, diagnostics: Diagnostics) -> dict[str, Any]:
    """The members of `Settings` that it gives."""

    def warn(cause: str, remedy: str) -> None:
        diagnostics.warn(Code.SIDECAR, f"its sidecar {as_text(path.name)} {cause}", remedy)

    try:
        document = _document(path, others)
    except (OSError, CaptureError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        warn(f"cannot be used ({cause})", "the capture is converted without it")
        return {}
    found: dict[str, Any] = {}
    for key, value in document.items():
        if key not in _MEMBERS:
            [nearest] = difflib.get_close_matches(key.lower(), _MEMBERS, n=1, cutoff=0)
            warn(f"has the unknown key {key!r}", f"it is ignored; did you mean {nearest}?")
        elif value is not None:
            parse, wanted = _MEMBERS[key]
            if (parsed := parse(value)) is None:
                warn(f"has a wrong {key}", f"it is ignored; {key} must be {wanted}")
            else:
                found[key] = parsed
    if "traceparent" in found:
        found["caller"] = caller_from(found["traceparent"], found.get("tracestate", ""))
    if "start_time" in found:
        found["start_unix_ns"] = found["start_time"]
    used_up = ("version", "traceparent", "tracestate", "start_time")
    return {key: value for key, value in found.items() if key not in used_up}


def _document(path: Path, others: ReadContext) -> dict[str, Any]:
    with open_file(path, others) as source:
        if len(source.first_bytes(_MAX_BYTES + 1)) > _MAX_BYTES:
            raise ValueError(f"it is larger than {_MAX_BYTES >> 10} KiB")
        document = orjson.loads("".join(source.chunks()))
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    if document.get("version") not in (None, SIDECAR_VERSION, str(SIDECAR_VERSION)):
        raise ValueError(f"this nputrace reads only version {SIDECAR_VERSION}")
    return document


def _name(value: object) -> str | None:
    return str(value) if type(value) in (str, int) else None


def _traceparent(value: object) -> str | None:
    return value if isinstance(value, str) and caller_from(value) else None


def _tracestate(value: object) -> str | None:
    return value if isinstance(value, str) and is_tracestate(value) else None


def _clock_mhz(value: Any) -> float | None:
    least, most = CLOCKS_MHZ
    return float(value) if type(value) in (int, float) and least <= value <= most else None


def _unix_ns(value: object) -> int | None:
    """`datetime` alone would drop the nanoseconds."""
    if not (match := _TIME.fullmatch(str(value).upper())):
        return None
    try:
        seconds = int(datetime.fromisoformat(match[1] + match[3]).timestamp())
    except ValueError:
        return None
    time_ns = seconds * 10**9 + int((match[2] or "").ljust(9, "0")[:9])
    return time_ns if time_ns in PLAUSIBLE_UNIX_NS else None


def _pairs(value: object) -> Pairs | None:
    if not isinstance(value, dict):
        return None
    return tuple((key, _value(inner)) for key, inner in value.items() if key and inner is not None)


def _value(value: Any) -> Value:
    """What an attribute cannot hold stays as its JSON text."""

    def is_integer(number: Any) -> bool:
        return type(number) is int and -(2**63) <= number < 2**63

    if type(value) in (str, bool, float) or is_integer(value):
        return value  # type: ignore[no-any-return]
    if isinstance(value, list) and (
        all(map(is_integer, value)) or all(isinstance(item, str) for item in value)
    ):
        return tuple(value)
    return orjson.dumps(value).decode()


_MEMBERS: dict[str, tuple[Callable[[Any], object], str]] = {
    "version": (_name, "1"),
    "traceparent": (_traceparent, f"like {TRACEPARENT_FORM}"),
    "tracestate": (_tracestate, "like vendor=value,other=value"),
    "link": (lambda value: value if isinstance(value, bool) else None, "true or false"),
    "start_time": (_unix_ns, "a time after 2001 with its zone, like 2026-09-21T14:13:02.5Z"),
    "clock_mhz": (_clock_mhz, "a number from {:,} to {:,}".format(*CLOCKS_MHZ)),
    "board": (_name, "text"),
    "model": (_name, "text"),
    "run": (_name, "text"),
    "resource": (_pairs, "an object"),
    "attributes": (_pairs, "an object"),
}
