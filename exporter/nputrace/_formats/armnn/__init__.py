"""Read the output of Arm NN's profiler, which docs/formats/armnn.md describes."""

from nputrace._formats.armnn.hints import HINTS
from nputrace._formats.interface import FormatEntry, Layout, deferred

_IN_JSON = ('"armnn"', '"wall clock time', '_execute"')

FORMAT = FormatEntry(
    name="armnn",
    hints=HINTS,
    profiler="Arm NN",
    reads="profile JSON, alone or inside console output; the text event log",
    layouts=(
        Layout(
            "profile",
            (*_IN_JSON, "duration (ms)", "enqueueworkload "),
            deferred(__name__, "records.read"),
            headers=(*_IN_JSON, "event sequence", "enqueueworkload "),
        ),
    ),
)
