"""Read the profiles of Arm's Ethos-N driver, which docs/formats/ethosn.md describes."""

from nputrace._formats.ethosn.hints import HINTS
from nputrace._formats.interface import FormatEntry, Layout, deferred

FORMAT = FormatEntry(
    name="ethosn",
    hints=HINTS,
    profiler="Arm Ethos-N",
    reads="the driver's profiling dump; the profiling converter's trace.json; the 2020 trace.json",
    layouts=(
        Layout(
            "profile",
            ('"metadata_category"', '"ts_start"'),
            deferred(__name__, "records.read"),
            reads_events=True,
        ),
    ),
)
