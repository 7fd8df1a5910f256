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
from nputrace._timeline.anchor import PLAUSIBLE_UNIX_NS

_MAX_BYTES = 1 << 15
_TIME = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)(?:[.,](\d+))?(Z|[+-]\d\d:?\d\d)", re.ASCII)


def find(captures: Iterable[Path]) -> Path | None:
    """`run7.log` and `run7.log.gz` have `run7.log.nputrace.json`, or `run7.nputrace.json`."""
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
    return for_capture(settings, values)


def read(path: Path, context: ReadContext, diagnostics: Diagnostics) -> dict[str, Any]:
    """The members of `Settings` that it gives."""
    from voluptuous import Invalid

    from nputrace._config.schema import nearest_key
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
    found: dict[str, Any] = {}
    for key, value in document.items():
        if key not in SIDECAR_KEYS:
            nearest = nearest_key(key, SIDECAR_KEYS)
            remedy = f"did you mean {nearest}?" if nearest else 'your own keys go in "attributes"'
            warn(f"has the unknown key {key!r}", f"it is ignored; {remedy}")
        elif value is not None:
            with suppress(Invalid):
                value = SIDECAR_KEYS[key](value)
                if (value := _PARSERS[key](value) if key in _PARSERS else value) is not None:
                    found[key] = value
            if key not in found:
                warn(f"has a wrong {key}", f"it is ignored; {key} must be {SIDECAR_KEYS[key].msg}")
    if "traceparent" in found:
        found["caller"] = caller_from(found["traceparent"], found.get("tracestate", ""))
    if "start_time" in found:
        found["start_unix_ns"] = found["start_time"]
    used_up = ("version", "traceparent", "tracestate", "start_time")
    return {key: value for key, value in found.items() if key not in used_up}


def _document(path: Path, context: ReadContext) -> dict[str, Any]:
    with open_file(path, context) as source:
        if len(source.first_bytes(_MAX_BYTES + 1)) > _MAX_BYTES:
            raise ValueError(f"it is larger than {_MAX_BYTES >> 10} KiB")
        document = orjson.loads("".join(source.chunks()))
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    if document.get("version") not in (None, SIDECAR_VERSION, str(SIDECAR_VERSION)):
        raise ValueError(f"this nputrace reads only version {SIDECAR_VERSION}")
    return document


def _unix_ns(text: str) -> int | None:
    """`datetime` alone would drop the nanoseconds."""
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


#: What the schema's types cannot express. None means that the value is invalid.
_PARSERS: dict[str, Callable[[Any], object]] = {
    "traceparent": lambda text: caller_from(text) and text,
    "tracestate": lambda text: text if is_tracestate(text) else None,
    "start_time": _unix_ns,
    **dict.fromkeys(("resource", "attributes"), _pairs),
}
