"""Turn NPU profiler output into OpenTelemetry spans and Perfetto traces.

The names in `__all__` and the module `nputrace.formats` are public. Modules whose names start with
an underscore, and everything in them, are private and may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from nputrace._version import __version__

__all__ = ["ExportError", "ReadError", "__version__", "export", "read", "write_sidecar"]

if TYPE_CHECKING:
    from nputrace._api.sidecars import write_sidecar
    from nputrace._api.spans import ExportError, ReadError, export, read
else:

    def __getattr__(name: str) -> object:
        """Import on first use: the command starts quickly, and an application loads no reader."""
        if name not in __all__:
            raise AttributeError(f"module 'nputrace' has no attribute {name!r}")
        module = "sidecars" if name == "write_sidecar" else "spans"
        return getattr(import_module(f"nputrace._api.{module}"), name)

    def __dir__() -> list[str]:
        return __all__
