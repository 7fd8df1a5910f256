"""Read `<capture>.nputrace.json`. It is a stored format, which docs/guides/sidecar.md defines.

An invalid member is ignored with a warning: the capture is converted regardless.
"""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import orjson

from nputrace._config import Settings, as_text
from nputrace._config.precedence import for_capture
from nputrace._config.trace_context import caller_from, is_tracestate
from nputrace._input.source import ReadContext, open_file
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import SIDECAR_SUFFIX, SIDECAR_VERSION, Pairs, Value
from nputrace._model.traces import Caller, ModelCall
from nputrace._timeline.anchor import PLAUSIBLE_UNIX_NS

#: Without its calls a sidecar must be small, since its attributes are repeated on every root.
_MAX_BYTES, _MAX_BYTES_WITH_CALLS = 1 << 15, 1 << 23
_Warn = Callable[[str, str], None]
_TIME = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)(?:[.,](\d+))?(Z|[+-]\d\d:?\d\d)", re.ASCII)


def find(captures: Iterable[Path]) -> Path | None:
    """Return the sidecar of the first of these captures that has one.

    `run7.log` and `run7.log.gz` have `run7.log.nputrace.json`, or `run7.nputrace.json`.
    """
    for capture in captures:
        plain = re.sub(r"\.(?:gz|bz2|xz)$", "", capture.name)
        for name in dict.fromkeys((capture.name, plain, Path(plain).stem)):
            if os.path.lexists(path := capture.parent / (name + SIDECAR_SUFFIX)):
                return path
    return None


def with_sidecar(
    settings: Settings, path: Path | None, context: ReadContext, diagnostics: Diagnostics
) -> Settings:
    values = read(path, context, diagnostics) if path else {}
    if resource := dict(values.get("resource", ())):
        for name in resource.keys() & {attr.HOST_NAME, attr.SERVICE_NAME}:
            resource[name] = str(resource[name])  # backends take these two only as text
        if board := resource.pop(attr.HOST_NAME, None):
            values.setdefault("board", board)
        values["resource"] = resource
    if path and (named := values.pop("graph", None)):
        graph = Path(os.path.realpath(path.parent / named))
        if not settings.watched_tree or graph.is_relative_to(settings.watched_tree):
            values["graph"] = graph
    return for_capture(settings, values)


def read(path: Path, context: ReadContext, diagnostics: Diagnostics) -> dict[str, Any]:
    """Return the members of `Settings` that a sidecar gives."""
    from nputrace._config.sidecar_keys import SIDECAR_KEYS

    def warn(cause: str, remedy: str) -> None:
        diagnostics.warn(Code.SIDECAR, f"its sidecar {as_text(path.name)} {cause}", remedy)

    try:
        document = _document(path, context)
    except (OSError, CaptureError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        warn(f"cannot be used ({cause})", "the capture is converted without it")
        return {}
    if "\ufffd" in str(document):
        warn("has bytes that are not UTF-8, so a name is garbled", "save it as UTF-8")
    found = _valid_members(document, SIDECAR_KEYS, warn)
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
    from voluptuous import Invalid

    from nputrace._config.schema import nearest_key

    found: dict[str, Any] = {}
    for key, value in document.items():
        if key not in rules:
            nearest = nearest_key(key, rules)
            remedy = f"did you mean {nearest}?" if nearest else 'your own keys go in "attributes"'
            warn(f"has the unknown key {key!r}", f"it is ignored; {remedy}")
        elif value is not None:
            with suppress(Invalid):
                value = rules[key](value)
                if (value := _PARSERS[key](value) if key in _PARSERS else value) is not None:
                    found[key] = value
            if key not in found:
                warn(f"has a wrong {key}", f"it is ignored; {key} must be {rules[key].msg}")
    return found


def _calls(entries: list[Any], warn: _Warn) -> tuple[ModelCall, ...]:
    """Return the calls in the order of their starts.

    One faulty call voids them all, since its neighbour would otherwise take its inference.
    """
    from nputrace._config.sidecar_keys import CALL_KEYS

    calls = []
    faults: list[tuple[str, str]] = []
    for number, entry in enumerate(entries, 1):
        members = entry if isinstance(entry, dict) else {}
        found = _valid_members(members, CALL_KEYS, lambda *fault: faults.append(fault))
        if "start_unix_ns" not in found:
            faults.append(("has no start_unix_ns", "each call is an object that has one"))
        if faults:
            cause, remedy = faults[0]
            remedy = remedy.removeprefix("it is ignored; ")
            warn(f"{cause} in call {number}", f"its calls are ignored; {remedy}")
            return ()
        start_ns, end_ns = found["start_unix_ns"], found.get("end_unix_ns")
        calls.append(ModelCall(start_ns, end_ns, found.get("thread"), _caller(found)))
    return tuple(sorted(calls, key=lambda call: call.start_unix_ns))


def _caller(members: dict[str, Any]) -> Caller | None:
    return caller_from(members.get("traceparent", ""), members.get("tracestate", ""))


def _document(path: Path, context: ReadContext) -> dict[str, Any]:
    with open_file(path, context) as source:
        if len(source.first_bytes(_MAX_BYTES_WITH_CALLS + 1)) > _MAX_BYTES_WITH_CALLS:
            raise ValueError(f"it is larger than {_MAX_BYTES_WITH_CALLS >> 20} MiB")
        document = orjson.loads("".join(source.chunks()))
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    if len(str({**document, "calls": None})) > _MAX_BYTES:
        raise ValueError(f"it is larger than {_MAX_BYTES >> 10} KiB, not counting its calls")
    if document.get("version") not in (None, SIDECAR_VERSION, str(SIDECAR_VERSION)):
        raise ValueError(f"this nputrace reads only version {SIDECAR_VERSION}")
    return document


def _unix_ns(text: str) -> int | None:
    """Parse an RFC 3339 time. `datetime` alone would drop the nanoseconds."""
    if not (match := _TIME.fullmatch(text.upper())):
        return None
    try:
        seconds = int(datetime.fromisoformat(match[1] + match[3]).timestamp())
    except ValueError:
        return None
    time_ns = seconds * 10**9 + int((match[2] or "").ljust(9, "0")[:9])
    return time_ns if time_ns in PLAUSIBLE_UNIX_NS else None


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


#: What the schema's types cannot express. None means that the value is invalid.
_PARSERS: dict[str, Callable[[Any], object]] = {
    "traceparent": lambda text: caller_from(text) and text,
    "tracestate": lambda text: text if is_tracestate(text) else None,
    "start_time": _unix_ns,
    **dict.fromkeys(("resource", "attributes"), _pairs),
}
