"""Samsung Trinity (TRIV2). docs/formats/trinity.md describes the layouts and the dump."""

from nputrace._formats.interface import Binary, Format, Layout, deferred
from nputrace._formats.trinity import simulator, tvn
from nputrace._formats.trinity.hints import HINTS

DUMP_MARKER = "trinity-npu-profile"

FORMAT = Format(
    name="trinity",
    hints=HINTS,
    profiler="Samsung Trinity",
    reads="the JSON dump or the driver's kernel log, with the model's .tvn; ONE's Chrome trace",
    layouts=(
        Layout("dump", (DUMP_MARKER,), deferred(__name__, "dump.read")),
        Layout("kernel_log", ("] opcode:", "total ops:"), deferred(__name__, "kernel_log.read")),
        Layout("one_trace", ('"origin"',), deferred(__name__, "one_trace.read")),
    ),
    binaries=(Binary(tvn.claims, tvn.decline), Binary(simulator.claims, simulator.decline)),
)
