"""Check a sidecar's members, and convert them to settings. A new key needs a field of `Settings`.

Import this only when there is a sidecar, since voluptuous costs start-up time.
"""

import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

import orjson
from voluptuous import All, Coerce, Invalid, Match, Range, truth

from nputrace._config.schema import FLAG, exactly, nearest_key, number
from nputrace._config.settings import CLOCKS_MHZ, PEAKS
from nputrace._config.trace_context import TRACEPARENT_FORM, caller_from, is_tracestate
from nputrace._model.records import Pairs, Value
from nputrace._model.traces import Caller, ModelCall
from nputrace._timeline.anchor import PLAUSIBLE_UNIX_NS

_Warn = Callable[[str, str], None]
_TIME = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)(?:[.,](\d+))?(Z|[+-]\d\d:?\d\d)", re.ASCII)


def _unix_ns(text: str) -> int:
    """Parse an RFC 3339 time. `datetime` alone would drop the nanoseconds."""
    if not (match := _TIME.fullmatch(text.upper())):
        raise ValueError(text)
    seconds = int(datetime.fromisoformat(match[1] + match[3]).timestamp())
    time_ns = seconds * 10**9 + int((match[2] or "").ljust(9, "0")[:9])
    if time_ns not in PLAUSIBLE_UNIX_NS:
        raise ValueError(text)
    return time_ns


def _pairs(value: dict[str, Any]) -> Pairs:
    return tuple((key, _value(inner)) for key, inner in value.items() if key and inner is not None)


def _value(value: Any) -> Value:
    """Convert JSON to an attribute's value. What an attribute cannot hold stays as JSON text."""

    def is_integer(number: Any) -> bool:
        return type(number) is int and -(2**63) <= number < 2**63

    if type(value) in (str, bool, float) or is_integer(value):
        return value  # type: ignore[no-any-return]
    if isinstance(value, list) and (
        all(map(is_integer, value)) or all(isinstance(item, str) for item in value)
    ):
        return tuple(value)
    return orjson.dumps(value).decode()


_NAME = All(exactly(str, int), Coerce(str), msg="text")
_UNIX_NS = All(exactly(int), Range(10**18, 7 * 10**18), msg="a Unix time in whole nanoseconds")
_CALL_KEYS = {
    **dict.fromkeys(("start_unix_ns", "end_unix_ns"), _UNIX_NS),
    "thread": All(exactly(int), msg="a whole number"),
    "traceparent": All(str, truth(caller_from), msg=f"like {TRACEPARENT_FORM}"),
    "tracestate": All(str, truth(is_tracestate), msg="like vendor=value,other=value"),
}
_SIDECAR_KEYS = {
    "version": All(_NAME, msg="1"),
    **{key: _CALL_KEYS[key] for key in ("traceparent", "tracestate")},
    "link": FLAG,
    "start_time": All(
        str, _unix_ns, msg="a time after 2001 with its zone, like 2026-09-21T14:13:02.5Z"
    ),
    "clock_zero_unix_ns": _UNIX_NS,
    "calls": All(list, msg="a list"),
    "clock_mhz": number(*CLOCKS_MHZ),
    "graph": All(str, Match(r"[^\x00]+\Z"), msg="the path of a model file"),
    **dict.fromkeys(("peak_gmacs", "peak_gbps"), number(*PEAKS)),
    **dict.fromkeys(("board", "model", "run"), _NAME),
    **dict.fromkeys(("resource", "attributes"), All(dict, _pairs, msg="an object")),
}


def settings_in(document: dict[str, Any], warn: _Warn) -> dict[str, Any]:
    """Return the members of `Settings` that a sidecar's valid members give."""
    found = _valid_members(document, _SIDECAR_KEYS, warn)
    if "calls" in found:
        found["calls"] = calls = _calls(found["calls"], warn)
        found["caller"] = None  # TRACEPARENT is only for a sidecar that names no caller
        found["start_unix_ns"] = calls[-1].start_unix_ns if calls else None
    if "traceparent" in found:
        found["caller"] = _caller(found)
    if "start_time" in found:
        found["start_unix_ns"] = found["start_time"]
    used_up = ("version", "traceparent", "tracestate", "start_time")
    return {key: value for key, value in found.items() if key not in used_up}


def _valid_members(document: dict[str, Any], rules: dict[str, Any], warn: _Warn) -> dict[str, Any]:
    """Return the members that keep to their rules, and warn of the others."""
    found: dict[str, Any] = {}
    for key, value in document.items():
        if key not in rules:
            nearest = nearest_key(key, rules)
            remedy = f"did you mean {nearest}?" if nearest else 'your own keys go in "attributes"'
            warn(f"has the unknown key {key!r}", f"it is ignored; {remedy}")
        elif value is not None:
            try:
                found[key] = rules[key](value)
            except Invalid:
                warn(f"has a wrong {key}", f"it is ignored; {key} must be {rules[key].msg}")
    return found


def _calls(entries: list[Any], warn: _Warn) -> tuple[ModelCall, ...]:
    """Return the calls in the order of their starts.

    One faulty call voids them all, since its neighbour would otherwise take its inference.
    """
    calls = []
    faults: list[tuple[str, str]] = []
    for position, entry in enumerate(entries, 1):
        members = entry if isinstance(entry, dict) else {}
        found = _valid_members(members, _CALL_KEYS, lambda *fault: faults.append(fault))
        if "start_unix_ns" not in found:
            faults.append(("has no start_unix_ns", "each call is an object that has one"))
        if faults:
            cause, remedy = faults[0]
            remedy = remedy.removeprefix("it is ignored; ")
            warn(f"{cause} in call {position}", f"its calls are ignored; {remedy}")
            return ()
        start_ns, end_ns = found["start_unix_ns"], found.get("end_unix_ns")
        calls.append(ModelCall(start_ns, end_ns, found.get("thread"), _caller(found)))
    return tuple(sorted(calls, key=lambda call: call.start_unix_ns))


def _caller(members: dict[str, Any]) -> Caller | None:
    return caller_from(members.get("traceparent", ""), members.get("tracestate", ""))
