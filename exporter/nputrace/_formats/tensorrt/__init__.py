"""NVIDIA TensorRT's trtexec. docs/formats/tensorrt.md describes the files and the mapping."""

from nputrace._formats.interface import Format, Layout, deferred
from nputrace._formats.tensorrt.hints import HINTS

_PRINTED = (
    *("=== profile (", "avg. time (ms)", "avg.(ms)"),
    *("latency: min = ", "compute time: min = ", "ms (end to end", "total compute time: "),
)

FORMAT = Format(
    name="tensorrt",
    hints=HINTS,
    profiler="NVIDIA TensorRT",
    reads="trtexec's --exportProfile and --exportTimes files; its log's layer table or latency",
    layouts=(
        Layout("profile", ('"averagems"',), deferred(__name__, "exports.read_profile")),
        Layout("times", ('"startcomputems"',), deferred(__name__, "exports.read_times")),
        Layout("printed", _PRINTED, deferred(__name__, "console.read")),
    ),
)
