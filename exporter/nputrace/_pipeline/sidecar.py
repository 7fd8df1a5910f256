"""Read `<capture>.nputrace.json`. It is a stored format, which docs/guides/sidecar.md defines.

An invalid member is ignored with a warning: the capture is converted regardless.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import orjson

from nputrace._config import Settings, as_text
from nputrace._config.precedence import for_capture
from nputrace._input.source import ReadContext, open_file
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import SIDECAR_SUFFIX, SIDECAR_VERSION

#: Without its calls a sidecar must be small, since its attributes are repeated on every root.
_MAX_BYTES, _MAX_BYTES_WITH_CALLS = 1 << 15, 1 << 23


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
    from nputrace._pipeline.sidecar_members import settings_in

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
    return settings_in(document, warn)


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
