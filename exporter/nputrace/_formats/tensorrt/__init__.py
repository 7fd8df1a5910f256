"""NVIDIA TensorRT's trtexec. docs/formats/tensorrt.md describes the files and the mapping."""

from nputrace._formats.interface import Format, Layout, deferred
from nputrace._formats.tensorrt.hints import HINTS

FORMAT = Format(
    name="tensorrt",
    hints=HINTS,
    profiler="NVIDIA TensorRT",
    reads="trtexec's --exportProfile and --exportTimes files; the table that --dumpProfile prints",
    layouts=(
        Layout("profile", ('"averagems"',), deferred(__name__, "exports.read_profile")),
        Layout("times", ('"startcomputems"',), deferred(__name__, "exports.read_times")),
        Layout("printed", ("=== profile (",), deferred(__name__, "console.read")),
    ),
)
