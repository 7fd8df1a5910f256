"""NVIDIA TensorRT's trtexec. docs/formats/tensorrt.md describes the files and the mapping."""

from nputrace._formats.interface import Format, Layout, deferred
from nputrace._formats.tensorrt.hints import HINTS

FORMAT = Format(
    name="tensorrt",
    hints=HINTS,
    profiler="NVIDIA TensorRT",
    reads="trtexec's --exportProfile and --exportTimes files; the table that --dumpProfile prints",
    layouts=(
        Layout(('"averagems"',), deferred(__name__, "profile.read")),
        Layout(('"startcomputems"',), deferred(__name__, "times.read")),
        Layout(("=== profile (",), deferred(__name__, "printed.read")),
    ),
)
