"""Turn NPU profiler output into OpenTelemetry spans and Perfetto traces.

The `nputrace` command is the interface. Modules whose names start with an underscore, and
everything in them, are private and may change in any release.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
