"""What the functions that read captures share: their options, and how they report faults."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict, Unpack

from nputrace._config import CLOCKS_MHZ, PEAKS, ConfigError, Settings
from nputrace._config.precedence import settings_from
from nputrace._formats.registry import FORMATS
from nputrace._model.diagnostics import Diagnostic, Severity
from nputrace.formats import ReadError

_LEVELS = {
    Severity.SKIPPED: logging.INFO,
    Severity.WARNING: logging.WARNING,
    Severity.ERROR: logging.ERROR,
}
_RANGES = {"clock_mhz": CLOCKS_MHZ, "peak_gmacs": PEAKS, "peak_gbps": PEAKS}

_log = logging.getLogger("nputrace")


class Options(TypedDict, total=False):
    """The keyword arguments of the Python API that match the flags of `nputrace convert`."""

    format: str | None
    model: str | None
    board: str | None
    run: str | None
    clock_mhz: float | None
    full_hierarchy: bool
    split_on: str | None
    path_template: str | Sequence[str]
    graph: str | os.PathLike[str] | None
    peak_gmacs: float | None
    peak_gbps: float | None


def settings_for(**options: Unpack[Options]) -> Settings:
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(f"{unknown[0]!r} is not one of {', '.join(Options.__annotations__)}")
    if (format := options.get("format")) not in (None, *FORMATS):
        raise ValueError(f"format {format!r} is not one of {', '.join(FORMATS)}")
    graph, templates = options.get("graph"), options.get("path_template") or ()
    flags: dict[str, Any] = {
        **options,
        "graph": Path(graph) if graph else None,
        "path_templates": (templates,) if isinstance(templates, str) else tuple(templates),
    }
    for name, (least, most) in _RANGES.items():
        if flags.get(name) is not None:
            if not least <= flags[name] <= most:
                raise ValueError(f"{name} must be from {least:,} to {most:,}")
            flags[name] = float(flags[name])
    try:
        return settings_from(flags, {})
    except ConfigError as error:
        raise ValueError(str(error)) from None


@dataclass(slots=True)
class Faults:
    """Logs warnings at once, and collects errors for `check` to raise after the reading."""

    ignore_errors: bool = False
    _errors: list[str] = field(default_factory=list)

    def report(self, diagnostic: Diagnostic) -> None:
        if diagnostic.severity is Severity.ERROR:
            self._errors.append(str(diagnostic))
        if diagnostic.severity is not Severity.ERROR or self.ignore_errors:
            _log.log(_LEVELS[diagnostic.severity], "%s", diagnostic)

    def check(self, path: str, found: object, lack: str = "no capture found") -> None:
        if not found or (self._errors and not self.ignore_errors):
            raise ReadError("\n".join(self._errors) or f"{path}: error: {lack}")
