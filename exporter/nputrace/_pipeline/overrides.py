"""Whose capture is this? Flags decide first, then its sidecar, its path, and the fixed values."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from nputrace._config import Settings, as_text
from nputrace._config.path_templates import values_in
from nputrace._input.source import ReadContext
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Diagnostics
from nputrace._pipeline import sidecar


def with_path(settings: Settings, relative: str, is_directory: bool) -> Settings:
    values = values_in(relative, is_directory, settings.path_templates)
    return _with(settings, {name: as_text(value) for name, value in values.items()})


def with_sidecar(
    settings: Settings, path: Path | None, others: ReadContext, diagnostics: Diagnostics
) -> Settings:
    if not path:
        return settings
    given = sidecar.read(path, others, diagnostics)
    resource = dict(given.get("resource", ()))
    for name in resource.keys() & {attr.HOST_NAME, attr.SERVICE_NAME}:
        resource[name] = str(resource[name])  # backends take these two only as text
    if board := resource.pop(attr.HOST_NAME, None):
        given.setdefault("board", board)
    given["resource"] = tuple((dict(settings.resource) | resource).items())
    return _with(settings, given)


def _with(settings: Settings, given: dict[str, Any]) -> Settings:
    changes = {k: value for k, value in given.items() if k not in settings.pinned and value != ""}
    return replace(settings, **changes) if changes else settings
