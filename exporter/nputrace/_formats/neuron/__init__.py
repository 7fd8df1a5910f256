"""MediaTek Neuron Runtime Profiler. docs/formats/neuron.md describes the layouts."""

from nputrace._formats.interface import Format, Layout, deferred

FORMAT = Format(
    name="neuron",
    profiler="MediaTek Neuron Runtime",
    reads="profiler reports in a console or logcat log; execution_result.json with dla_info.json",
    layouts=(
        Layout(
            ("=description=", "initial status", "(level 1)"), deferred(__name__, "records.read")
        ),
        Layout(('"dlaid"', '"endcycle"', '"opindices"'), deferred(__name__, "flows.read")),
    ),
)
