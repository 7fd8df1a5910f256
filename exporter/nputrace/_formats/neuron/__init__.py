"""Read the output of MediaTek's Neuron Runtime Profiler. docs/formats/neuron.md describes it."""

from nputrace._formats.interface import FormatEntry, Layout, deferred
from nputrace._formats.neuron.hints import HINTS

FORMAT = FormatEntry(
    name="neuron",
    hints=HINTS,
    profiler="MediaTek Neuron Runtime",
    reads="profiler reports in a console or logcat log; execution_result.json with dla_info.json",
    layouts=(
        Layout(
            "report",
            ("=description=", "initial status", "(level 1)"),
            deferred(__name__, "records.read"),
        ),
        Layout(
            "flows",
            ('"dlaid"', '"endcycle"', '"opindices"'),
            deferred(__name__, "execution_result.read"),
        ),
    ),
)
