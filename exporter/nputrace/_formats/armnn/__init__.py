"""Arm NN's profiler. docs/formats/armnn.md describes the layouts, their defects and the mapping."""

from nputrace._formats.armnn.hints import HINTS
from nputrace._formats.interface import Format, Layout, deferred

FORMAT = Format(
    name="armnn",
    hints=HINTS,
    profiler="Arm NN",
    reads="profile JSON, alone or inside console output; the text event log",
    layouts=(
        Layout(
            "profile",
            ('"armnn"', '"wall clock time', '_execute"', "duration (ms)", "enqueueworkload "),
            deferred(__name__, "records.read"),
            headers=(
                '"armnn"',
                '"wall clock time',
                '_execute"',
                "event sequence",
                "enqueueworkload ",
            ),
        ),
    ),
)
