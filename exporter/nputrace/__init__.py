"""Turn NPU profiler output into OpenTelemetry spans and Perfetto traces.

The names in `__all__` and the module `nputrace.formats` are public. Modules whose names start with
an underscore, and everything in them, are private and may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from nputrace._version import __version__

__all__ = [
    "Comparison",
    "Diff",
    "ExportError",
    "ReadError",
    "Summary",
    "__version__",
    "diff",
    "export",
    "instrument",
    "read",
    "summary",
    "table",
    "write_sidecar",
]

if TYPE_CHECKING:
    from nputrace._api.analysis import Comparison, Diff, Summary, diff, summary, table
    from nputrace._api.instrumentation import instrument
    from nputrace._api.sidecars import write_sidecar
    from nputrace._api.spans import ExportError, export, read
    from nputrace.formats import ReadError
else:
    _HOMES = {
        **dict.fromkeys(("Comparison", "Diff", "Summary", "diff", "summary", "table"), "analysis"),
        **dict.fromkeys(("ExportError", "export", "read"), "spans"),
        "ReadError": "options",
        "instrument": "instrumentation",
        "write_sidecar": "sidecars",
    }

    def __getattr__(name: str) -> object:
        """Import on first use: the command starts quickly, and an application loads no reader."""
        if name not in _HOMES:
            raise AttributeError(f"module 'nputrace' has no attribute {name!r}")
        return getattr(import_module(f"nputrace._api.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
